"""Arrays of fixed-size records, whose columns go by name."""

from typing import Any

import numpy as np

from streamfraud.primitives.compiled import Array


def records(dtype: np.dtype[Any], count: int, **columns: Any) -> Array:
    """A column that is not given is 0."""
    made = np.zeros(count, dtype)
    for name, values in columns.items():
        made[name] = values
    return made

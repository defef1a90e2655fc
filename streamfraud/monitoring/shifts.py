"""Notices when the mean of a stream of values has moved, with river's ADWIN."""

from collections import deque

import numpy as np
from river.drift import ADWIN

from streamfraud.primitives.compiled import Array

_REMEMBERED = 4096


class ShiftDetector:
    """Keeps its latest values: they show which way a change went, and outlive a restart."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._adwin = ADWIN()
        self._values: deque[float] = deque(maxlen=_REMEMBERED)

    def update(self, values: Array) -> list[tuple[float, float]]:
        """The mean before and after each change that these values reveal."""
        changes = []
        for value in values[np.isfinite(values)].tolist():  # One NaN would disable ADWIN for good.
            self._adwin.update(value)
            self._values.append(value)
            if self._adwin.drift_detected:
                seen = np.array(self._values)
                changes.append(_split(seen))
                self.reset()
        return changes

    def state(self) -> Array:
        return np.array(self._values, np.float64)

    def restore(self, values: Array) -> None:
        self.reset()
        self.update(values)


def _split(values: Array) -> tuple[float, float]:
    """The means on either side of the cut that separates them most clearly."""
    before = np.arange(1, len(values))
    sums = np.cumsum(values)[:-1]
    old, new = sums / before, (values.sum() - sums) / before[::-1]
    cut = ((old - new) ** 2 * before * before[::-1]).argmax()
    return float(old[cut]), float(new[cut])

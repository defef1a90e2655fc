"""Why rows of a batch cannot be used. A reason names the field, and never the value."""

import numpy as np

from streamfraud.primitives.compiled import Array

SKIPPED = "skipped"  # In place of a reason, where `schema.where` does not hold.


class Problems(dict[int, str]):
    """The first thing wrong with each rejected row."""

    def note(self, rows: Array, reason: str) -> None:
        for row in rows.nonzero()[0].tolist():
            self.setdefault(row, reason)

    def spared(self, rows: int) -> Array:
        keep = np.ones(rows, bool)
        keep[list(self)] = False
        return keep

"""A paired bootstrap over stretches of time, since frauds come in bursts.

Each function returns the figure on the rows as they are, followed by its value in each resample.
"""

import numpy as np
import pandas as pd

from streamfraud.primitives.compiled import Array

_RESAMPLES = 1000


class Bootstrap:
    """Rows are placed by their index, so learners that scored different rows stay paired."""

    def __init__(self, start: int, stop: int, stretches: int) -> None:
        self._start, self._stop, self._stretches = start, stop, stretches
        rng = np.random.default_rng(start)
        draws = rng.multinomial(stretches, np.full(stretches, 1 / stretches), _RESAMPLES)
        self._draws = np.vstack([np.ones(stretches), draws])

    def total(self, rows: pd.DataFrame, values: Array, level: Array | int = 0) -> Array:
        """The weighted sum of the values at each level."""
        levels = np.max(level) + 1
        stretch = (rows.index - self._start) * self._stretches // (self._stop - self._start)
        sums = np.bincount(
            stretch * levels + level, values * rows["weight"], self._stretches * levels
        )
        return self._draws @ sums.reshape(self._stretches, levels)

    def average_precision(self, rows: pd.DataFrame, column: str = "score") -> Array:
        level = np.searchsorted(np.unique(-rows[column][rows["fraud"]]), -rows[column])
        frauds, alerts = self.total(rows, rows["fraud"], level), self.total(rows, 1, level)
        precision = frauds.cumsum(axis=1) / alerts.cumsum(axis=1).clip(1)
        return (frauds * precision).sum(axis=1) / frauds.sum(axis=1).clip(1)

    def f_measure(self, rows: pd.DataFrame) -> Array:
        caught = self.total(rows, rows["fraud"] & rows["alert"])
        return (2 * caught / self.total(rows, rows["fraud"].astype(int) + rows["alert"]))[:, 0]


def interval(difference: Array) -> str:
    low, high = np.quantile(difference[1:], [0.025, 0.975])
    return f"{difference[0]:+.3f} ({low:+.3f} to {high:+.3f})"

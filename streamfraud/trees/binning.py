"""Turns feature values into the small integer codes that trees are grown and scored on.

Code 0 is a missing value. A numeric feature's codes rise with its value. A nominal feature has one
code per known value, and a last one for every other value.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfraud.compiled import Array, kernel

MISSING = 0
MAX_BINS = 255


@dataclass(frozen=True)
class Bins:
    """Feature f owns `edges[starts[f]:starts[f + 1]]`: its cuts, or its known nominal values."""

    edges: Array
    starts: Array
    nominal: Array

    @classmethod
    def fit(cls, X: Array, y: Array, nominal: Array, max_bins: int | None = MAX_BINS) -> "Bins":
        """Share each feature's bins equally among the classes; `None` keeps every threshold.

        Plain quantiles would spend nearly all their edges where the rare class is not.
        """
        limit = len(X) if max_bins is None else max_bins - 1
        classes = [np.ascontiguousarray(X[y == label].T) for label in np.unique(y)]
        edges = []
        for feature, is_nominal in enumerate(nominal):
            columns = [np.sort(rows[feature]) for rows in classes]
            columns = [column[: np.searchsorted(column, np.nan)] for column in columns]
            edges.append((_known_values if is_nominal else _cuts)(columns, limit))
        starts = np.cumsum([0, *map(len, edges)])
        return cls(np.concatenate(edges).astype(np.float64), starts, np.array(nominal, bool))

    @cached_property
    def sizes(self) -> Array:
        """The number of codes of each feature."""
        return np.diff(self.starts) + 2

    def encode(self, X: Array) -> Array:
        codes = np.empty(X.shape, np.uint8 if self.sizes.max() <= 256 else np.uint32)
        _encode(
            np.require(X, requirements=["C", "W"]), self.edges, self.starts, self.nominal, codes
        )
        return codes

    def is_sound(self, features: int) -> bool:
        """Whether every search stays in bounds. The kernel does not check."""
        return bool(
            [a.dtype.name for a in (self.edges, self.starts, self.nominal)]
            == ["float64", "int64", "bool"]
            and (self.starts.shape, self.nominal.shape) == ((features + 1,), (features,))
            and (self.starts[0], self.edges.shape) == (0, (self.starts[-1],))
            and np.all(self.starts[1:] >= self.starts[:-1])
        )


def _cuts(classes: list[Array], limit: int) -> Array:
    ordered = np.sort(np.concatenate(classes))
    distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]).astype(np.float64)
    gaps = np.arange(len(distinct) - 1)
    if len(gaps) > limit:
        chosen: list[Array] = []
        classes = sorted((column for column in classes if len(column)), key=len)
        for done, column in enumerate(classes):  # What a small class cannot use goes to the rest.
            share = (limit - sum(map(len, chosen))) // (len(classes) - done)
            quantiles = column[np.linspace(0, len(column) - 1, share).astype(np.int64)]
            above = np.searchsorted(distinct, quantiles)
            above[:1] -= 1  # The first cut goes below the class's least value.
            chosen.append(np.unique(above))
        gaps = np.unique(np.concatenate(chosen).clip(0, len(gaps) - 1))
    low, high = distinct[gaps], distinct[gaps + 1]
    with np.errstate(invalid="ignore"):  # Between the two infinities.
        middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


def _known_values(classes: list[Array], limit: int) -> Array:
    values, which = np.unique(np.concatenate(classes), return_inverse=True)
    shares = np.concatenate([np.ones(len(column)) / max(len(column), 1) for column in classes])
    commonest = np.argsort(-np.bincount(which, shares), kind="stable")[:limit]
    return np.sort(values[commonest])


@kernel
def _encode(X: Array, edges: Array, starts: Array, nominal: Array, codes: Array) -> None:
    block = 64  # Searching many rows in step keeps the processor busy while each waits on a load.
    values = np.empty(block, np.float64)
    below = np.empty(block, np.uint64)
    for first in range(0, len(X), block):
        rows = min(block, len(X) - first)
        for feature in range(X.shape[1]):
            start, count = starts[feature], starts[feature + 1] - starts[feature]
            for i in range(rows):
                values[i] = X[first + i, feature]
                below[i] = start
            left = count
            while left > 0:
                probe, step = np.uint64((left - 1) // 2), np.uint64((left + 1) // 2)
                for i in range(rows):
                    below[i] += step * np.uint64(edges[below[i] + probe] < values[i])
                left //= 2
            for i in range(rows):
                rank = np.int64(below[i]) - start
                if nominal[feature] and rank < count and edges[start + rank] != values[i]:
                    rank = count
                codes[first + i, feature] = MISSING if np.isnan(values[i]) else rank + 1

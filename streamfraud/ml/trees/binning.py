"""Turns feature values into the small integer codes that trees are grown and scored on.

Code 0 is a missing value. A numeric feature's codes rise with its value. A nominal feature has one
code per known value, and a last one for every other value.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfraud.primitives.compiled import Array, inner, lean_kernel
from streamfraud.primitives.program import Program

MISSING = 0
MAX_BINS = 255
_FEATURES = 64  # The features that are sorted at a time, which bounds the copy.
_BLOCK = 64


@dataclass(frozen=True)
class Bins:
    """The bin edges. Feature f's cuts, or nominal values, are `edges[starts[f]:starts[f + 1]]`."""

    edges: Array
    starts: Array
    nominal: Array

    @classmethod
    def fit(cls, X: Array, y: Array, nominal: Array, max_bins: int | None = MAX_BINS) -> "Bins":
        """Share each feature's bins equally among the classes. `max_bins=None` keeps every cut.

        Plain quantiles would put nearly all their edges where the rare class has no rows.
        """
        X = _floats(X)
        limit, nan = len(X) if max_bins is None else max_bins - 1, X.dtype.type("nan")
        classes, edges = [np.flatnonzero(y == label) for label in np.unique(y)], []
        for first in range(0, len(nominal), _FEATURES):
            block = slice(first, first + _FEATURES)
            by_class = [transposed(X[:, block], rows) for rows in classes]
            for table in by_class:
                table.sort()
            for is_nominal, *columns in zip(nominal[block], *by_class, strict=True):
                known = [values[: values.searchsorted(nan)] for values in columns]
                edges.append((_known_values if is_nominal else _cuts)(known, limit))
        starts = np.cumsum([0, *map(len, edges)])
        return cls(np.concatenate(edges).astype(np.float64), starts, np.array(nominal, bool))

    @cached_property
    def sizes(self) -> Array:
        """The number of codes of each feature."""
        return np.diff(self.starts) + 2

    def encode(self, X: Array) -> Array:
        if X.shape[1:] != self.nominal.shape:
            raise ValueError(f"expected rows of {len(self.nominal)} features, not shape {X.shape}")
        codes: Array = np.empty(X.shape, self._code)
        places = np.empty(_BLOCK, np.uint64)
        _encode(_floats(X), self._heaps, self.edges, self.starts, self.nominal, places, codes)
        return codes

    def plan(self, program: Program, row: Array) -> Array:
        """Has a program encode one row of float32. Returns its codes, of shape (1, features)."""
        codes: Array = np.zeros((1, len(row)), self._code)
        bins = self._heaps, self.edges, self.starts, self.nominal
        program.call(_encode_row, row, *bins, np.empty(len(row), np.uint64), codes[0])
        return codes

    @cached_property
    def _code(self) -> type:
        return np.uint8 if self.sizes.max() <= 256 else np.uint32

    @cached_property
    def _heaps(self) -> Array:
        """Each feature's edges as a full search tree, where place i has children 2i and 2i + 1."""
        size = 1 << int(self.sizes.max() - 2).bit_length()
        heaps = np.full((len(self.nominal), size), np.inf)
        ranks = np.arange(1, size)
        places = (size + ranks) // (2 * (ranks & -ranks))
        for heap, edges in zip(heaps, np.split(self.edges, self.starts[1:-1]), strict=True):
            heap[places[: len(edges)]] = edges
        return heaps

    def is_sound(self, features: int) -> bool:
        """Check that `encode` will stay in bounds, since its kernel checks no index."""
        return bool(
            [a.dtype.name for a in (self.edges, self.starts, self.nominal)]
            == ["float64", "int64", "bool"]
            and (self.starts.shape, self.nominal.shape) == ((features + 1,), (features,))
            and (self.starts[0], self.edges.shape) == (0, (self.starts[-1],))
            and np.all(self.starts[1:] >= self.starts[:-1])
        )


def transposed(X: Array, rows: Array | None = None) -> Array:
    """Copy to shape (features, rows) in chunks. numpy's own way keeps missing the CPU cache."""
    columns = np.empty((X.shape[1], len(X if rows is None else rows)), X.dtype)
    for first in range(0, columns.shape[1], 512):
        part = slice(first, first + 512)
        columns[:, part] = X[part if rows is None else rows[part]].T
    return columns


def _floats(X: Array) -> Array:
    """Convert to contiguous float32 or float64, the two types that the kernel is compiled for."""
    return np.require(X, np.float32 if X.dtype == np.float32 else np.float64, ["C", "W"])


def _cuts(classes: list[Array], limit: int) -> Array:
    ordered = np.sort(np.concatenate(classes))
    distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]).astype(np.float64)
    gaps = np.arange(len(distinct) - 1)
    if len(gaps) > limit:
        chosen: list[Array] = []
        classes = sorted((column for column in classes if len(column)), key=len)
        for done, column in enumerate(classes):  # Larger classes get the cuts left unused.
            share = (limit - sum(map(len, chosen))) // (len(classes) - done)
            quantiles = column[np.linspace(0, len(column) - 1, share).astype(np.int64)]
            above = np.searchsorted(distinct, quantiles)
            above[:1] -= 1  # The first cut goes below the class's least value.
            chosen.append(np.unique(above))
        gaps = np.unique(np.concatenate(chosen).clip(0, len(gaps) - 1))
    low, high = distinct[gaps], distinct[gaps + 1]
    with np.errstate(invalid="ignore"):  # The midpoint of -inf and inf is NaN.
        middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


def _known_values(classes: list[Array], limit: int) -> Array:
    values, which = np.unique(np.concatenate(classes), return_inverse=True)
    shares = np.concatenate([np.ones(len(column)) / max(len(column), 1) for column in classes])
    commonest = np.argsort(-np.bincount(which, shares), kind="stable")[:limit]
    return np.sort(values[commonest])


@lean_kernel
def _encode(
    X: Array, heaps: Array, edges: Array, starts: Array, nominal: Array, places: Array, codes: Array
) -> None:
    """Find each value's bin. A block of rows searches together, so the CPU can overlap steps."""
    size = heaps.shape[1]
    for first in range(0, len(X), _BLOCK):
        block, out = X[first : first + _BLOCK], codes[first : first + _BLOCK]
        for feature in range(len(heaps)):
            heap, own, level = heaps[feature], edges[starts[feature] : starts[feature + 1]], 1
            for row in range(len(block)):
                places[row] = 1
            while level < size:
                for row in range(len(block)):
                    places[row] += places[row] + (heap[places[row]] < block[row, feature])
                level *= 2
            for row in range(len(block)):
                rank = np.int64(places[row]) - size
                out[row, feature] = _code(block[row, feature], rank, own, nominal[feature])


@lean_kernel
def _encode_row(
    row: Array, heaps: Array, edges: Array, starts: Array, nominal: Array, places: Array, out: Array
) -> None:
    """Do the same for one row. Its features search together, so their cache misses overlap."""
    size, level = heaps.shape[1], 1
    for feature in range(len(row)):
        places[feature] = 1
    while level < size:
        for feature in range(len(row)):
            places[feature] += places[feature] + (heaps[feature, places[feature]] < row[feature])
        level *= 2
    for feature in range(len(row)):
        own, rank = edges[starts[feature] : starts[feature + 1]], np.int64(places[feature]) - size
        out[feature] = _code(row[feature], rank, own, nominal[feature])


@inner
def _code(value: float, rank: int, edges: Array, is_nominal: bool) -> int:
    if is_nominal and rank < len(edges) and edges[rank] != value:
        rank = len(edges)
    return (rank + 1) * (value == value)

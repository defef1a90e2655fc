"""How each column of some rows is distributed, and how far other rows are from that."""

from dataclasses import dataclass

import numpy as np

from streamfraud.features.layout import Layout
from streamfraud.primitives.compiled import Array, kernel

LEAST_ROWS = 500  # With fewer, chance alone gives an index near the alarm's.
_EDGES = 9
_BINS = 2 * _EDGES + 2  # Between the edges, exactly on each, and missing.
_FLOOR = 1e-3  # Added to each share, so that an empty bin gives a finite index.
_HASH_BUCKETS = 64


def watched_names(layout: Layout) -> list[str]:
    return [layout.names[at] for at in [*layout.inputs, *layout.nominals, *layout.histories]]


def watched_columns(layout: Layout, numbers: Array, keys: Array) -> Array:
    """The columns of `watched_names`. A nominal value stands as a bucket of its hash."""
    hashes = keys[:, keys.shape[1] - len(layout.nominals) :]
    buckets = np.where(hashes == 0, np.nan, hashes % _HASH_BUCKETS).astype(np.float32)
    return np.hstack([numbers[:, layout.inputs], buckets, numbers[:, layout.histories]])


@dataclass(frozen=True)
class Profile:
    """Per column: its deciles, the weight in each bin, and how many values that rests on."""

    edges: Array
    weights: Array
    present: Array
    names: list[str] | None = None  # Of the columns, in a model's.

    @classmethod
    def of(cls, X: Array, weight: Array, edges: Array | None = None) -> "Profile":
        columns = np.array(X.T, np.float32, order="C")
        present = (~np.isnan(columns)).sum(axis=1)
        if edges is None:
            padded = np.sort(np.pad(columns, [(0, 0), (0, 1)], constant_values=np.nan))
            places = present[:, None] * np.arange(1, _EDGES + 1) // (_EDGES + 1)
            edges = np.take_along_axis(padded, places, axis=1)
        weights = np.zeros((len(columns), _BINS))
        _tally(columns, weight.astype(np.float64), np.ascontiguousarray(edges), weights)
        return cls(edges, weights, present)

    def select(self, names: list[str]) -> "Profile":
        """These columns. Of one that it lacks, it has seen no row."""
        if names == self.names:
            return self
        own = {name: at for at, name in enumerate(self.names or ())}
        at = np.array([own.get(name, -1) for name in names], int)
        parts = (np.pad(p, [(0, 1), (0, 0)])[at] for p in (self.edges, self.weights))
        return Profile(next(parts), next(parts), np.append(self.present, 0)[at], names)

    @property
    def missing(self) -> Array:
        """NaN for a column without a row."""
        with np.errstate(invalid="ignore"):
            return np.asarray(self.weights[:, -1] / self.weights.sum(axis=1))

    def compare(self, X: Array, weight: Array) -> tuple[Array, Array]:
        """The rows' population stability index and missing rate; NaN for not enough data."""
        other = Profile.of(X, weight, self.edges)
        p, q = (
            w[:, :-1] / np.maximum(w[:, :-1].sum(axis=1, keepdims=True), 1e-300) + _FLOOR
            for w in (self.weights, other.weights)
        )
        index = ((q - p) * np.log(q / p)).sum(axis=1)
        enough = np.minimum(self.present, other.present) >= LEAST_ROWS
        missing = np.where(len(X) >= LEAST_ROWS, other.missing, np.nan)
        return np.where(enough, index, np.nan), missing

    def is_sound(self) -> bool:
        columns = len(self.present)
        shapes = (self.edges.shape, self.weights.shape) == ((columns, _EDGES), (columns, _BINS))
        return shapes and len(self.names or ()) == columns and self.edges.dtype == np.float32


@kernel
def _tally(columns: Array, weight: Array, edges: Array, weights: Array) -> None:
    places = np.empty(columns.shape[1], np.uint8)
    for column in range(len(columns)):
        values = columns[column]
        for row in range(len(values)):
            places[row] = (_BINS - 1) * np.isnan(values[row])
        for edge in edges[column]:  # Edge by edge, the comparisons vectorise.
            for row in range(len(values)):
                places[row] += (values[row] > edge) + (values[row] >= edge)
        for row in range(len(values)):
            weights[column, places[row]] += weight[row]

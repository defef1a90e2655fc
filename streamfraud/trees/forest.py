"""A fitted forest as flat arrays, and the walks that score and explain rows with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamfraud.compiled import Array, in_threads, kernel
from streamfraud.trees.growing import ANY_CODE, CHILD, FEATURE, LOW, WIDTH

_ROWS_PER_THREAD = 4096


@dataclass(frozen=True)
class Forest:
    """`values` holds each node's Laplace estimate for every class but the first."""

    nodes: Array
    values: Array
    roots: Array
    importances: Array

    @classmethod
    def join(cls, forests: Sequence["Forest"]) -> "Forest":
        """One forest in which every tree has the same vote."""
        sizes = [len(forest.nodes) for forest in forests]
        offsets = np.cumsum([0, *sizes[:-1]]).astype(np.uint32)
        nodes = np.concatenate([forest.nodes for forest in forests])
        nodes[:, CHILD] += np.repeat(offsets, sizes)
        return cls(
            nodes,
            np.concatenate([forest.values for forest in forests]),
            np.concatenate([f.roots + offset for f, offset in zip(forests, offsets, strict=True)]),
            np.sum([forest.importances for forest in forests], axis=0),
        )

    def predict(self, codes: Array, threads: int = 1) -> Array:
        """The trees' mean estimate. A row's result does not depend on the rows beside it."""
        sums = np.zeros((len(codes), self.values.shape[1]))

        def walk(first: int) -> None:
            part = slice(first, first + _ROWS_PER_THREAD)
            _add_leaves(codes[part], self.nodes, self.values, self.roots, sums[part])

        parts = range(0, len(codes), _ROWS_PER_THREAD)
        in_threads(walk, parts, threads if len(parts) > 1 else 1)
        return sums / len(self.roots)

    @property
    def baseline(self) -> float:
        """The last class's estimate before any feature is looked at."""
        return float(self.values[self.roots, -1].mean())

    def contributions(self, codes: Array) -> Array:
        """What each feature's splits add to the last class's estimate along the row's paths.

        With `baseline`, a row's contributions add up to `predict`.
        """
        sums = np.zeros(codes.shape)
        _add_steps(codes, self.nodes, self.values, self.roots, sums)
        return sums / len(self.roots)

    def is_sound(self, features: int) -> bool:
        """Whether every walk stays in bounds and ends. The kernels check neither."""
        nodes, count = self.nodes, len(self.nodes)
        if not nodes.dtype == self.roots.dtype == np.uint32 or self.values.dtype != np.float64:
            return False
        if nodes.shape != (count, 4) or self.values.shape != (count, 1) or self.roots.ndim != 1:
            return False
        child, own = nodes[:, CHILD].astype(np.int64), np.arange(count)
        leaf = (child == own) & (nodes[:, LOW] == 0) & (nodes[:, WIDTH] == ANY_CODE)
        return bool(
            np.all(leaf | ((child > own) & (child + 1 < count)))
            and np.all(nodes[:, FEATURE] < features)
            and np.all((self.values > 0) & (self.values < 1))
            and 0 <= self.roots.max(initial=0) < count * bool(len(self.roots))
            and self.importances.shape == (features,)
        )


@kernel
def _step(codes: Array, row: int, nodes: Array, at: np.uint64) -> np.uint64:
    offset = np.uint64(codes[np.uint64(row), nodes[at, FEATURE]]) - np.uint64(nodes[at, LOW])
    return np.uint64(nodes[at, CHILD]) + np.uint64(offset > np.uint64(nodes[at, WIDTH]))


@kernel
def _add_leaves(codes: Array, nodes: Array, values: Array, roots: Array, sums: Array) -> None:
    # A block of rows descends a tree level by level, so that their loads overlap and no branch
    # depends on the data. Rows that have reached a leaf drop out of the list.
    block = 256
    places, walking = np.empty(block, np.uint32), np.empty(block, np.uint32)
    for first in range(0, len(codes), block):
        rows = min(block, len(codes) - first)
        for root in roots:
            for i in range(rows):
                places[i], walking[i] = root, i
            left = rows
            while left:
                still = np.uint64(0)
                for j in range(left):
                    i = walking[j]
                    at = _step(codes, first + i, nodes, np.uint64(places[i]))
                    to = _step(codes, first + i, nodes, at)
                    places[i], walking[still] = to, i
                    still += np.uint64(to != at)
                left = int(np.int64(still))
            for output in range(values.shape[1]):
                for i in range(rows):
                    sums[first + i, output] += values[places[i], output]


@kernel
def _add_steps(codes: Array, nodes: Array, values: Array, roots: Array, sums: Array) -> None:
    for root in roots:
        for row in range(len(codes)):
            at = np.uint64(root)
            while nodes[at, CHILD] != at:
                to = _step(codes, row, nodes, at)
                sums[row, nodes[at, FEATURE]] += values[to, -1] - values[at, -1]
                at = to

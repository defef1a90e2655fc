"""A fitted forest as flat arrays, and the walks that score and explain rows with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from scipy.special import expit, logit

from streamfraud.ml.trees.growing import ANY_CODE, CHILD, FEATURE, LOW, WIDTH
from streamfraud.primitives.compiled import Array, in_threads, inner, lean_kernel, trailing_zeros

_ROWS_PER_THREAD = 4096
BAGGED_SHARE = 1 / 3  # In a blend. Bagging is rarely much better, and sometimes much worse.
MAX_LOG_ODDS = 30  # Much beyond this, a probability would round to 1.
LEAST_TOTAL = 1e-12  # Steps that add up to less are scaled as if they made this.
_BLOCK = 64  # Rows that go down the trees together: one for each bit of an int64.


@dataclass(frozen=True)
class Forest:
    """Fitted trees as flat arrays. `nodes` is (nodes, 4), and `values` is (nodes, classes - 1).

    A bagged tree's values are Laplace estimates for every class but the first. The last `boosted`
    trees hold steps in log-odds, which add up. A blend has both kinds, and averages their log-odds
    by fixed weights.
    """

    nodes: Array
    values: Array
    roots: Array
    importances: Array
    boosted: int = 0

    @classmethod
    def join(cls, forests: Sequence["Forest"]) -> "Forest":
        """Concatenate forests into one. Bagged forests must come before boosted ones."""
        sizes = [len(forest.nodes) for forest in forests]
        offsets = np.cumsum([0, *sizes[:-1]]).astype(np.uint32)
        nodes = np.concatenate([forest.nodes for forest in forests])
        nodes[:, CHILD] += np.repeat(offsets, sizes)
        return cls(
            nodes,
            np.concatenate([forest.values for forest in forests]),
            np.concatenate([f.roots + offset for f, offset in zip(forests, offsets, strict=True)]),
            np.sum([forest.importances for forest in forests], axis=0),
            sum(forest.boosted for forest in forests),
        )

    @classmethod
    def blend(cls, bagged: "Forest", boosted: "Forest") -> "Forest":
        parts = bagged, boosted
        return cls.join(
            [replace(f, importances=f.importances / (f.importances.sum() or 1)) for f in parts]
        )

    def head(self, trees: int) -> "Forest":
        """Return the first `trees` trees of a boosted forest, as a forest."""
        stop, share = np.append(self.roots, len(self.nodes))[trees], trees / len(self.roots)
        nodes, values = self.nodes[:stop], self.values[:stop]
        return Forest(nodes, values, self.roots[:trees], self.importances * share, trees)

    def predict(self, codes: Array, threads: int = 1) -> Array:
        """Return probabilities, shaped (rows, classes - 1). No row affects another's result."""

        def walk(first: int) -> Array:
            part = codes[first : first + _ROWS_PER_THREAD]
            blocks = in_blocks(part)
            return self._estimate(*(self.sums(blocks, roots, len(part)).T for roots in self.parts))

        starts = range(0, len(codes), _ROWS_PER_THREAD)
        return np.concatenate(in_threads(walk, starts, threads)) if len(starts) > 1 else walk(0)

    def sums(self, blocks: Array, roots: Array, rows: int) -> Array:
        """Sum the leaf values that each row reaches from `roots`. Shape: (classes - 1, rows)."""
        sums = np.zeros((self.values.shape[1], rows))
        if len(roots):
            lists = np.empty((3, 2 * _BLOCK * len(roots) + 2), np.int64)
            _add_leaves(blocks, self.nodes, self.values, roots, lists, sums)
        return sums

    @property
    def baseline(self) -> float:
        """The last class's estimate before any feature is looked at."""
        return float(self._estimate(*self.starts))

    def contributions(self, codes: Array) -> Array:
        """Return how much each feature adds to the last class's estimate: (rows, features).

        A row's contributions and `baseline` add up to `predict`. To make that so, a row's steps in
        log-odds are all scaled by one factor.
        """
        steps = np.zeros((2, *codes.shape))
        for roots, sums in zip(self.parts, steps, strict=True):
            add_steps(codes, self.nodes, self.values, roots, sums)
        bagged = len(self.roots) - self.boosted
        votes, odds = steps[0] / max(bagged, 1), steps[1]
        if not self.boosted:
            return np.asarray(votes)
        vote, start = self.starts
        if bagged:
            vote, share = vote / bagged, BAGGED_SHARE
            odds = share * _rescaled(votes, vote, logit) + (1 - share) * odds
            start = share * logit(vote) + (1 - share) * start
        return _rescaled(odds, start, _probability)

    @cached_property
    def starts(self) -> list[Any]:
        """The sums of the bagged roots' values, and of the boosted ones'."""
        return [self.values[roots, -1].sum() for roots in self.parts]

    @property
    def parts(self) -> tuple[Array, Array]:
        """The roots of the bagged trees, and those of the boosted ones."""
        bagged = len(self.roots) - self.boosted
        return self.roots[:bagged], self.roots[bagged:]

    def _estimate(self, votes: Array, odds: Array) -> Array:
        if not (bagged := len(self.roots) - self.boosted):
            return _probability(odds)
        return blended(votes / bagged, _probability(odds)) if self.boosted else votes / bagged

    def is_sound(self, features: int) -> bool:
        """Check that every path stays in bounds and ends. The kernels check neither."""
        nodes, count = self.nodes, len(self.nodes)
        if not nodes.dtype == self.roots.dtype == np.uint32 or self.values.dtype != np.float64:
            return False
        if nodes.shape != (count, 4) or self.values.shape != (count, 1) or self.roots.ndim != 1:
            return False
        child, index = nodes[:, CHILD].astype(np.int64), np.arange(count)
        leaf = (child == index) & (nodes[:, LOW] == 0) & (nodes[:, WIDTH] == ANY_CODE)
        if type(self.boosted) is not int or not 0 <= self.boosted <= len(self.roots):
            return False
        votes = self.values[: self.parts[1].min(initial=count)]
        return bool(
            np.all(leaf | ((child > index) & (child + 1 < count)))
            and np.all(nodes[:, FEATURE] < features)
            and np.all((votes > 0) & (votes < 1))
            and np.isfinite(self.values).all()
            and 0 <= self.roots.max(initial=0) < count * bool(len(self.roots))
            and self.importances.shape == (features,)
        )


def blended(bagged: Array, boosted: Array) -> Array:
    return _probability(BAGGED_SHARE * logit(bagged) + (1 - BAGGED_SHARE) * logit(boosted))


def in_blocks(codes: Array) -> Array:
    """Rearrange codes to shape (blocks, features, 64 rows), which the scoring kernel takes."""
    blocks = np.zeros((-(-len(codes) // _BLOCK), codes.shape[1], _BLOCK), codes.dtype)
    _fill_blocks(codes, blocks)
    return blocks


def _probability(odds: Array) -> Array:
    return np.asarray(expit(np.minimum(np.maximum(odds, -MAX_LOG_ODDS), MAX_LOG_ODDS)))


def _rescaled(steps: Array, start: float, function: Callable[[Any], Array]) -> Array:
    """Scale each row's steps to add up to `function(start + their sum) - function(start)`."""
    total = steps.sum(axis=1, keepdims=True)
    total[np.abs(total) < LEAST_TOTAL] = LEAST_TOTAL
    return np.asarray(steps * (function(start + total) - function(start)) / total)


@lean_kernel
def _fill_blocks(codes: Array, blocks: Array) -> None:
    for row in range(len(codes)):
        block = blocks[row // _BLOCK]
        for feature in range(len(block)):
            block[feature, np.uint64(row % _BLOCK)] = codes[row, feature]


@intrinsic  # type: ignore[untyped-decorator]
def _going_left(_: Any, codes: Any, low: Any, width: Any) -> Any:
    """Return a mask with one bit for each code of a block, set if `0 <= code - low <= width`.

    This uses LLVM's portable vector operations, because no loop compiles to so few instructions.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(context.get_data_type(codes.dtype), _BLOCK)

        def repeated(number: Any) -> Any:
            one = builder.insert_element(
                vector(None), builder.trunc(number, vector.element), ir.IntType(32)(0)
            )
            return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), _BLOCK)(None))

        address = context.make_array(codes)(context, builder, arguments[0]).data
        block = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        offsets = builder.sub(block, repeated(arguments[1]))
        left = builder.icmp_unsigned("<=", offsets, repeated(arguments[2]))
        return builder.bitcast(left, ir.IntType(_BLOCK))

    return types.int64(codes, types.int64, types.int64), generate


@lean_kernel
def _add_leaves(
    blocks: Array, nodes: Array, values: Array, roots: Array, lists: Array, sums: Array
) -> None:
    """Add leaf values to `sums`. Each block of rows descends all trees at once, level by level.

    Each of the `lists` holds pairs: a node, and a bit mask of the rows that reached it. Most rows
    take the same few paths, so this visits far fewer nodes than going row by row. A pair is always
    written, but counted only if it has rows, so that no branch depends on the data.
    """
    level, below, leaves = lists[0], lists[1], lists[2]
    for first in range(0, sums.shape[1], _BLOCK):
        block, everyone = blocks[first // _BLOCK], 0
        for row in range(min(_BLOCK, sums.shape[1] - first)):
            everyone |= 1 << row
        walking = arrived = 0
        for tree in range(len(roots)):
            walking = _append(level, walking, np.int64(roots[tree]), everyone)
        while walking:
            going = 0
            for i in range(walking >> 1):
                at, rows = np.uint64(level[np.uint64(2 * i)]), level[np.uint64(2 * i + 1)]
                child = np.int64(nodes[at, CHILD])
                left = _going_left(block[nodes[at, FEATURE]], nodes[at, LOW], nodes[at, WIDTH])
                ending = rows * (child == np.int64(at))
                arrived = _append(leaves, arrived, child, ending)
                going = _append(below, going, child, (rows ^ ending) & left)
                going = _append(below, going, child + 1, (rows ^ ending) & ~left)
            level, below, walking = below, level, going
        for output in range(len(sums)):
            out = sums[output, first:]
            for i in range(arrived >> 1):
                value = values[np.uint64(leaves[np.uint64(2 * i)]), output]
                rows = leaves[np.uint64(2 * i + 1)]
                while rows:
                    out[np.uint64(trailing_zeros(rows))] += value
                    rows &= rows - 1


@inner
def _append(entries: Array, size: int, node: Any, rows: Any) -> int:
    entries[np.uint64(size)], entries[np.uint64(size + 1)] = node, rows
    return size + (2 if rows else 0)


@lean_kernel
def add_steps(codes: Array, nodes: Array, values: Array, roots: Array, sums: Array) -> None:
    for tree in range(len(roots)):
        for row in range(len(codes)):
            at = np.int64(roots[tree])
            while nodes[at, CHILD] != at:
                feature = nodes[at, FEATURE]
                offset = np.int64(codes[row, feature]) - np.int64(nodes[at, LOW])
                to = np.int64(nodes[at, CHILD]) + (not 0 <= offset <= nodes[at, WIDTH])
                sums[row, feature] += values[to, -1] - values[at, -1]
                at = to

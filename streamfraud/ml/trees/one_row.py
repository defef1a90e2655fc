"""Walks a forest with one row, and gives the very same bits as `Forest` does for a batch."""

from collections.abc import Callable
from math import copysign

import numpy as np

from streamfraud.ml.trees.forest import BAGGED_SHARE, LEAST_TOTAL, MAX_LOG_ODDS, Forest, add_steps
from streamfraud.ml.trees.growing import CHILD, FEATURE, LOW, WIDTH
from streamfraud.primitives.compiled import Array, lean_kernel
from streamfraud.primitives.odds import one_expit, one_logit
from streamfraud.primitives.program import Program


class RowForest:
    """A forest that a `program` walks with the row of `codes`, which has shape (1, features)."""

    def __init__(self, forest: Forest, program: Program, codes: Array) -> None:
        self._bagged, self._boosted = map(len, forest.parts)
        self._sums, self._steps = np.zeros(2), np.zeros((2, codes.size))
        self._starts, self._explaining = list(map(float, forest.starts)), Program()
        trees = forest.nodes, forest.values
        for at, roots in enumerate(forest.parts):
            lists = np.empty((2, len(roots) + 1), np.uint64)
            program.call(_sum_leaves, codes[0], *trees, roots, lists, self._sums[at:])
            self._explaining.call(add_steps, codes, *trees, roots, self._steps[at : at + 1])

    def prediction(self) -> float:
        """Returns the probability, once the program has run."""
        votes, odds = self._sums.tolist()
        if not self._boosted:
            return float(votes / self._bagged)
        boosted = _probability(odds)
        if not self._bagged:
            return boosted
        bagged = one_logit(votes / self._bagged)
        return _probability(BAGGED_SHARE * bagged + (1 - BAGGED_SHARE) * one_logit(boosted))

    def contributions(self) -> Array:
        self._steps.fill(0)
        self._explaining.run()
        votes, odds = self._steps[0] / max(self._bagged, 1), self._steps[1]
        if not self._boosted:
            return np.asarray(votes)
        vote, start = self._starts
        if self._bagged:
            vote, share = vote / self._bagged, BAGGED_SHARE
            odds = share * _rescaled(votes, vote, one_logit) + (1 - share) * odds
            start = share * one_logit(vote) + (1 - share) * start
        return _rescaled(odds, start, _probability)


def _probability(odds: float) -> float:
    return one_expit(odds if abs(odds) < MAX_LOG_ODDS else copysign(MAX_LOG_ODDS, odds))


def _rescaled(steps: Array, start: float, function: Callable[[float], float]) -> Array:
    total = float(np.add.reduce(steps))
    total = LEAST_TOTAL if abs(total) < LEAST_TOTAL else total
    return steps * (function(start + total) - function(start)) / total


@lean_kernel
def _sum_leaves(
    codes: Array, nodes: Array, values: Array, roots: Array, lists: Array, out: Array
) -> None:
    """Descends all trees at once, and so adds up the leaves in the same order as a batch does."""
    level, leaves, walking, arrived = lists[0], lists[1], np.uint64(len(roots)), np.uint64(0)
    for tree in range(len(roots)):
        level[tree] = roots[tree]
    while walking:
        going = np.uint64(0)
        for i in range(walking):
            at = level[i]
            child = np.uint64(nodes[at, CHILD])
            offset = np.uint64(codes[nodes[at, FEATURE]]) - np.uint64(nodes[at, LOW])
            level[going], leaves[arrived] = child + np.uint64(offset > nodes[at, WIDTH]), at
            going += np.uint64(child != at)
            arrived += np.uint64(child == at)
        walking = going
    out[0] = 0
    for i in range(arrived):
        out[0] += values[leaves[i], 0]

"""Cuts a stream's rows into blocks. Random folds would let a candidate train on the future."""

from itertools import pairwise

import numpy as np

from streamfraud.primitives.compiled import Array


def time_blocks(fraud: Array, start: int, count: int) -> list[slice]:
    """Cut the rows from `start` on, which are in time order, into slices of equal fraud counts.

    Frauds come in bursts, so slices of equal duration could hold none.
    """
    frauds = start + np.flatnonzero(fraud[start:])
    ends = frauds[np.arange(1, count) * len(frauds) // count - 1] + 1
    return [slice(a, b) for a, b in pairwise([start, *ends.tolist(), len(fraud)])]

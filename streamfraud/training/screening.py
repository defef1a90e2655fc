"""Leaves out the long-memory features that say nothing about fraud in this window.

There are many of them, and in any one stream most are noise. A tree that draws a few features at
each split would waste its draws on those.
"""

from dataclasses import replace

import numpy as np

from streamfraud.features.layout import Layout
from streamfraud.ml.trees.binning import transposed
from streamfraud.primitives.compiled import Array
from streamfraud.training.window import Window

_ROWS = 20_000  # Of each class.
_LEAST_SURENESS = 4.0  # In standard errors, at the best of all thresholds.
_MOST_TREND = 0.8  # A feature that follows time more closely is only a way to tell the date.


def screened(window: Window, layout: Layout) -> Window:
    """Add to `window.unused` the unsharded and found entities' features that trees can spare."""
    classes = (np.flatnonzero(window.fraud == is_fraud) for is_fraud in (False, True))
    rows = np.sort(np.concatenate([at[:: len(at) // _ROWS + 1] for at in classes]))
    fraud, first = window.fraud[rows], layout.first_unsharded
    weights = [window.learning[rows] * is_own for is_own in (~fraud, fraud)]
    names, columns = window.rows.names[first:], transposed(window.rows.numbers[:, first:], rows)
    if not all(own.any() for own in weights):
        return replace(window, unused=window.unused | set(names[: len(columns)]))
    shares = [own / own.sum() for own in weights]
    spare = {
        name
        for name, values in zip(names, columns, strict=False)
        if not (_parts_classes(values, *shares) and _trend(values[~fraud]) < _MOST_TREND)
    }
    return replace(window, unused=window.unused | spare)


def _parts_classes(values: Array, good: Array, fraud: Array) -> bool:
    """Whether some threshold parts the classes beyond chance, given each row's share of each."""
    order = np.argsort(np.where(np.isnan(values), np.inf, values))  # NaN is slow.
    ordered = values[order]
    if not len(cuts := np.flatnonzero((ordered[1:] != ordered[:-1]) & ~np.isnan(ordered[:-1]))):
        return False
    below = [own[order].cumsum()[cuts] for own in (good, fraud)]
    mean, variance = (below[0] + below[1]) / 2, good @ good + fraud @ fraud
    sureness = np.abs(below[1] - below[0]) / np.sqrt(variance * (mean * (1 - mean) + variance))
    return bool(sureness.max() >= _LEAST_SURENESS)


def _trend(values: Array) -> float:
    """The size of the rank correlation between the values and their order."""
    present = np.flatnonzero(~np.isnan(values))
    _, level, counts = np.unique(values[present], return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return 0.0
    return float(abs(np.corrcoef((counts.cumsum() - counts / 2)[level], present)[0, 1]))

"""Grows a forest: one tree per seed, each on its own bootstrap sample."""

from dataclasses import dataclass

import numpy as np

from streamfraud.compiled import Array, in_threads
from streamfraud.trees.binning import Bins
from streamfraud.trees.forest import Forest
from streamfraud.trees.growing import FEATURE, bootstrap, grow

CRITERIA = ("hellinger", "gain_ratio")


@dataclass(frozen=True)
class Growth:
    """`max_features` are drawn at each split (`None`: all). `min_leaf` is a sum of weights.

    Weights count as rows, here and in the leaves' Laplace estimates, so their scale matters.
    """

    max_features: int | None = None
    min_leaf: float = 2
    resample: bool = True
    threads: int = 1
    criterion: str = "hellinger"

    def __post_init__(self) -> None:
        if self.criterion not in CRITERIA:
            raise ValueError(f"criterion must be one of {CRITERIA}, not {self.criterion!r}")


def grow_forest(
    bins: Bins, codes: Array, y: Array, weight: Array, seeds: Array, growth: Growth
) -> Forest:
    """`y` numbers the classes from 0. A tree depends on its seed alone, not on the threads."""
    order = np.argsort(y, kind="stable")
    class_starts = np.cumsum([0, *np.bincount(y, minlength=2)])
    columns, weight = np.ascontiguousarray(codes[order].T), weight[order].astype(np.float64)
    features, hellinger = len(columns), growth.criterion == "hellinger"

    def grow_tree(seed: int) -> Forest:
        nodes, totals, gains = grow(
            columns,
            bins.sizes,
            bins.nominal,
            class_starts,
            weight * bootstrap(len(weight), seed) if growth.resample else weight,
            min(growth.max_features or features, features),
            float(growth.min_leaf),
            seed + 1,
            None if hellinger else True,
        )
        laplace = (totals[:, 1:] + 1) / (totals.sum(axis=1, keepdims=True) + totals.shape[1])
        # Like its criterion, a Hellinger split's importance counts each class equally.
        mass = totals / np.maximum(totals[0] if hellinger else totals[0].mean(), 1e-300)
        importances = np.bincount(nodes[:, FEATURE], mass.mean(axis=1) * gains, features)
        return Forest(nodes, laplace, np.zeros(1, np.uint32), importances)

    return Forest.join(in_threads(grow_tree, seeds.tolist(), growth.threads))


def draw_seeds(rng: np.random.Generator, trees: int) -> Array:
    return rng.integers(2**62, size=trees)

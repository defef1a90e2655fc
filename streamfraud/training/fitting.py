"""Fits bagged Hellinger trees to a window under one recipe."""

from dataclasses import dataclass

import numpy as np

from streamfraud.balancing.cleaning import TrainingSet
from streamfraud.balancing.samplers import Sample
from streamfraud.balancing.strategies import MEMBERS, STRATEGIES
from streamfraud.events import Rows
from streamfraud.features.layout import Layout
from streamfraud.primitives.compiled import Array
from streamfraud.scoring.card import Recipe
from streamfraud.scoring.encoding import Encoding
from streamfraud.training.window import Window
from streamfraud.trees.bagging import Growth, draw_seeds, grow_forest
from streamfraud.trees.binning import Bins
from streamfraud.trees.forest import Forest


@dataclass(frozen=True)
class Fitted:
    encoding: Encoding
    bins: Bins
    forest: Forest

    def predict(self, rows: Rows, threads: int = 1) -> Array:
        return self.forest.predict(self.bins.encode(self.encoding.matrix(rows)), threads)[:, 0]


class Prepared:
    """A window, encoded and binned once for any number of recipes."""

    def __init__(self, window: Window, layout: Layout) -> None:
        self.encoding = Encoding.fit(window.rows, window.time, layout, window.new)
        X, nominal = self.encoding.matrix(window.rows), self.encoding.nominal
        # A weight counts as rows in a leaf, so it is scaled to make a fraud one row.
        weight = window.learning / (window.weight[window.fraud].mean() if window.fraud.any() else 1)
        self.source = TrainingSet(X, window.fraud, nominal, weight)
        self.bins = Bins.fit(X, window.fraud, nominal)
        self.codes = self.bins.encode(X)

    def encode(self, rows: Rows) -> Array:
        return self.bins.encode(self.encoding.matrix(rows))

    def fit(self, recipe: Recipe, trees: int, threads: int, rng: np.random.Generator) -> Forest:
        growth = Growth(recipe.max_features, recipe.min_leaf, threads=threads)
        fitter = _TreeFitter(self, growth, draw_seeds(rng, trees))
        strategy, members = STRATEGIES[recipe.strategy], min(MEMBERS, trees)
        return Forest.join(strategy.fit(self.source, fitter, recipe.ratio, rng, members))


@dataclass(frozen=True)
class _TreeFitter:
    """Members divide the trees among them, so every strategy gives a forest of the same size."""

    prepared: Prepared
    growth: Growth
    seeds: Array

    def fit(self, sample: Sample, member: int, members: int) -> Forest:
        bins, source = self.prepared.bins, sample.source
        rows, made = sample.rows, len(sample.synthetic)
        return grow_forest(
            bins,
            np.concatenate([self.prepared.codes[rows], bins.encode(sample.synthetic)]),
            np.append(source.fraud[rows], np.ones(made, np.uint8)),
            np.append(sample.weight[rows], np.full(made, sample.each_made)),
            self.seeds[member::members],
            self.growth,
        )

    def score(self, model: Forest, rows: Array) -> Array:
        return model.predict(self.prepared.codes[rows], self.growth.threads)[:, 0]


def recent_part(window: Window, history: float) -> Window:
    return window.take(slice(int(len(window) * (1 - history)), None))

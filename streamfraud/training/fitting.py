"""Fits bagged Hellinger trees to a window under one recipe."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.balancing.cleaning import TrainingSet
from streamfraud.balancing.samplers import Sample
from streamfraud.balancing.strategies import MEMBERS, STRATEGIES
from streamfraud.compiled import Array
from streamfraud.durations import DAY
from streamfraud.events import Rows
from streamfraud.features.layout import Layout
from streamfraud.training.card import Recipe
from streamfraud.training.window import Window
from streamfraud.trees.bagging import Growth, draw_seeds, grow_forest
from streamfraud.trees.binning import MAX_BINS, Bins
from streamfraud.trees.forest import Forest

_FEW_VALUES = 16


@dataclass(frozen=True)
class Encoding:
    """The numeric columns that a model uses, and the nominal values that it knows by name."""

    columns: Array
    vocabularies: list[pa.Array]

    @classmethod
    def fit(cls, window: Window, layout: Layout) -> "Encoding":
        """Leave out the columns that could only tell a tree when a row happened."""
        numbers, vocabularies = window.rows.numbers, []
        gaps = np.isnan(numbers)
        used = ((numbers != numbers[0]) & ~(gaps & gaps[0])).any(axis=0)
        days = (window.time[-1] - window.time[0]) / DAY
        used[layout.weekday] &= days >= 14
        used[layout.hour] = days >= 2 or not np.delete(used, layout.hour).any()
        for values, *history in zip(window.rows.nominals, layout.shares, layout.rates, strict=True):
            names, counts = pc.value_counts(pc.utf8_lower(values.drop_null())).flatten()
            commonest = np.argsort(-counts.to_numpy(), stable=True)[: MAX_BINS - 2]
            vocabularies.append(names.take(commonest))
            used[history] &= len(names) > _FEW_VALUES  # Trees learn a few values better by name.
        return cls(np.flatnonzero(used), vocabularies)

    @property
    def nominal(self) -> Array:
        return np.arange(len(self.columns) + len(self.vocabularies)) >= len(self.columns)

    def matrix(self, rows: Rows) -> Array:
        X = np.empty((len(rows), len(self.nominal)), np.float32)
        X[:, : len(self.columns)] = rows.numbers.take(self.columns, axis=1)
        for at, (values, known) in enumerate(zip(rows.nominals, self.vocabularies, strict=True)):
            codes = pc.index_in(pc.utf8_lower(values), known).fill_null(len(known)).to_numpy()
            missing = values.is_null().to_numpy(zero_copy_only=False)
            X[:, len(self.columns) + at] = np.where(missing, np.nan, codes)
        return X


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
        self.encoding = Encoding.fit(window, layout)
        X, nominal = self.encoding.matrix(window.rows), self.encoding.nominal
        self.source = TrainingSet(X, window.fraud, nominal)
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
        repeats = np.bincount(np.concatenate([sample.legitimate, sample.frauds]))
        rows, made = np.flatnonzero(repeats), len(sample.synthetic)
        return grow_forest(
            bins,
            np.concatenate([self.prepared.codes[rows], bins.encode(sample.synthetic)]),
            np.append(source.fraud[rows], np.ones(made, np.uint8)),
            np.append(repeats[rows], np.ones(made)),
            self.seeds[member::members],
            self.growth,
        )

    def score(self, model: Forest, rows: Array) -> Array:
        return model.predict(self.prepared.codes[rows], self.growth.threads)[:, 0]


def recent_part(window: Window, history: float) -> Window:
    return window.take(slice(int(len(window) * (1 - history)), None))

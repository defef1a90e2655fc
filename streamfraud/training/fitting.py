"""Fits a forest to a window under one recipe: bagged Hellinger trees, boosted trees, or both."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from streamfraud.balancing.cleaning import TrainingSet
from streamfraud.balancing.samplers import Sample
from streamfraud.balancing.strategies import MEMBERS, STRATEGIES
from streamfraud.events import Rows
from streamfraud.features.layout import Layout
from streamfraud.primitives.compiled import Array
from streamfraud.scoring.card import BAGGING, BLEND, BOOSTING, Recipe
from streamfraud.scoring.encoding import Encoding
from streamfraud.training.window import Window
from streamfraud.trees.bagging import Growth, draw_seeds, grow_forest
from streamfraud.trees.binning import Bins
from streamfraud.trees.boosting import Boosting, Lesson, boost
from streamfraud.trees.forest import Forest

_ROUNDS_PER_TREE = 5  # A bagged tree costs about as much as this many boosted ones.
_REACH = 12  # Rounds times their rate, so that a few long steps get as far as many short ones.
_RATES = (0.05, 0.3)
_LEAST_ROUNDS = 25  # For each member of an ensemble.
_TRIAL_TREES = 12  # The fewest that show how a whole bagged forest's output is spread.


@dataclass(frozen=True)
class Prepared:
    """A window, encoded and binned once for any number of recipes."""

    encoding: Encoding
    bins: Bins
    X: Array
    codes: Array
    fraud: Array
    weight: Array

    @classmethod
    def of(cls, window: Window, layout: Layout) -> "Prepared":
        encoding = Encoding.fit(window.rows, window.time, layout, window.new)
        X = encoding.matrix(window.rows)
        bins = Bins.fit(X, window.fraud, encoding.nominal)
        whole = cls(encoding, bins, X, bins.encode(X), window.fraud, window.learning)
        return whole.part(slice(None))

    def part(self, rows: Array | slice, chance: Array | float = 1.0) -> "Prepared":
        """These rows, each kept with this chance, on the same bins.

        A weight counts as rows in a leaf, so they are scaled to make a fraud one row.
        """
        fraud, weight = self.fraud[rows], self.weight[rows] / chance
        weight /= weight[fraud].mean() if fraud.any() else 1
        return replace(self, X=self.X[rows], codes=self.codes[rows], fraud=fraud, weight=weight)

    @cached_property
    def source(self) -> TrainingSet:
        return TrainingSet(self.X, self.fraud, self.encoding.nominal, self.weight)

    def encode(self, rows: Rows) -> Array:
        return self.bins.encode(self.encoding.matrix(rows))

    def bag(self, recipe: Recipe, trees: int, threads: int, rng: Generator) -> Forest:
        growth = Growth(recipe.max_features, recipe.min_leaf, threads=threads)
        fitter = _Bagger(self, growth, draw_seeds(rng, trees))
        strategy, members = STRATEGIES[recipe.strategy], min(MEMBERS, trees)
        return Forest.join(strategy.fit(self.source, fitter, recipe.ratio, rng, members))

    def boost(
        self,
        recipe: Recipe,
        trees: int,
        rng: Generator,
        check: "Prepared | None" = None,
        trial: Forest | None = None,
        kept: float = 0.5,
    ) -> Forest:
        """Stop early by the rows of `check`, or go as far as a `trial` that did, keeping some.

        In a blend, the strategy is the bagged trees' alone.
        """
        strategy = STRATEGIES[recipe.strategy if recipe.learner == BOOSTING else "none"]
        rounds = trees * _ROUNDS_PER_TREE
        members = min(max(rounds // _LEAST_ROUNDS, 1), MEMBERS) if strategy.each else 1
        rate = float(np.clip(_REACH * members / rounds, *_RATES))
        how, start = Boosting(rounds // members, rate, recipe.leaves, recipe.l2), None
        if trial and members == 1:
            how = replace(how, rounds=trial.boosted * 9 // 8)
            start = trial.head(max(int(trial.boosted * kept), 1))
        fitter = _Booster(self, how, rng, check if members == 1 else None, start)
        forest = Forest.join(strategy.fit(self.source, fitter, recipe.ratio, rng, members))
        return replace(forest, values=forest.values / members)

    def fit(
        self, recipe: Recipe, held: Array, trees: int, threads: int, rng: Generator
    ) -> tuple[Forest, Forest]:
        """A trial forest that has not seen the `held` rows, and the real one, which has.

        The trial is no more work than it must be: a few bagged trees, and boosted ones of which
        the real forest keeps the first. The fewer frauds were held out, the more it keeps.
        """
        rest, trials, finals = self.part(~held), [], []
        if recipe.learner in (BAGGING, BLEND):
            count = (
                trees if recipe.learner == BAGGING else -(-trees // 3)
            )  # It has a third of the say.
            trials.append(rest.bag(recipe, min(count, max(count // 3, _TRIAL_TREES)), threads, rng))
            finals.append(self.bag(recipe, count, threads, rng))
        if recipe.learner in (BOOSTING, BLEND):
            trials.append(rest.boost(recipe, trees, rng, check=self.part(held)))
            kept = max(1 - 2 * held[self.fraud].mean(), 0.5)
            finals.append(self.boost(recipe, trees, rng, trial=trials[-1], kept=kept))
        if recipe.learner == BLEND:
            return Forest.blend(*trials), Forest.blend(*finals)
        return trials[0], finals[0]

    def table(self, sample: Sample) -> tuple[Array, Array, Array]:
        """A sample's codes, classes and weights."""
        rows, made = sample.rows, len(sample.synthetic)
        if len(rows) == len(self.codes) and not made:
            return self.codes, self.fraud.view(np.uint8), sample.weight
        return (
            np.concatenate([self.codes[rows], self.bins.encode(sample.synthetic)]),
            np.append(self.fraud[rows], np.ones(made, np.uint8)),
            np.append(sample.weight[rows], np.full(made, sample.each_made)),
        )


@dataclass(frozen=True)
class _Bagger:
    """Members divide the trees among them, so every strategy gives a forest of the same size."""

    prepared: Prepared
    growth: Growth
    seeds: Array

    def fit(self, sample: Sample, member: int, members: int) -> Forest:
        table, seeds = self.prepared.table(sample), self.seeds[member::members]
        return grow_forest(self.prepared.bins, *table, seeds, self.growth)

    def score(self, model: Forest, rows: Array) -> Array:
        return model.predict(self.prepared.codes[rows], self.growth.threads)[:, 0]


@dataclass(frozen=True)
class _Booster:
    prepared: Prepared
    how: Boosting
    rng: Generator
    check: Prepared | None
    start: Forest | None

    def fit(self, sample: Sample, member: int, members: int) -> Forest:
        lesson, check = Lesson(*self.prepared.table(sample)), None
        if rows := self.check:  # Its frauds are made as common as the strategy has made them.
            prior = (
                self.prepared.weight
                @ self.prepared.fraud
                / (self.prepared.weight @ ~self.prepared.fraud)
            )
            weight = rows.weight * np.where(rows.fraud, np.exp(lesson.base) / prior, 1)
            check = Lesson(rows.codes, rows.fraud, weight)
        return boost(self.prepared.bins, lesson, self.how, self.rng, check, self.start)

    def score(self, model: Forest, rows: Array) -> Array:
        return model.predict(self.prepared.codes[rows])[:, 0]

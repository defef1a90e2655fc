"""Races recipes on a window: each block is scored by forests trained only on the rows before it."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from streamfraud.balancing.samplers import over, smote, under
from streamfraud.balancing.strategies import STRATEGIES
from streamfraud.errors import UntrainableError
from streamfraud.features.layout import Layout
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY
from streamfraud.racing.blocks import time_blocks
from streamfraud.racing.frace import frace
from streamfraud.scoring.card import Heat, Line, Recipe
from streamfraud.scoring.curve import Curve, f_measure
from streamfraud.settings import Settings
from streamfraud.training.fitting import Prepared, recent_part
from streamfraud.training.sampling import Quota, worth
from streamfraud.training.window import Window

_MOST_BLOCKS = 10
_FRAUDS_PER_BLOCK = 10
_SAMPLED_FRAUDS = 300


class Blocks:
    """The blocks of one window, and every prediction made on them so far.

    A candidate trains on the rows before a block, with the labels that they had by then. The blocks
    begin once a third of the frauds were known. Block 0 is not ranked: it gives each candidate the
    predictions from which its first threshold is chosen.
    """

    def __init__(self, window: Window, settings: Settings, layout: Layout, seed: int) -> None:
        # Labels are as far ahead of each block's past as they are of the whole window.
        self._lead = window.knowledge.now - window.through if window.knowledge else 0
        known = np.sort(np.maximum(window.time, window.known - self._lead)[window.fraud])
        start = int(window.time.searchsorted(known[len(known) // 3]))
        frauds = window.evidence / window.weight
        count = min(int(frauds[start:].sum() // _FRAUDS_PER_BLOCK), _MOST_BLOCKS + 1)
        if count <= settings.race.first_test:
            needed = (settings.race.first_test + 1) * _FRAUDS_PER_BLOCK
            raise UntrainableError(
                f"too few frauds to race: {frauds[start:].sum():.0f} to judge by, of {needed}"
            )
        self._blocks = time_blocks(frauds, start, count)
        self._window, self._settings, self._layout, self._seed = window, settings, layout, seed
        self._amounts, self._traffic, self._evidence = (
            window.amounts,
            window.traffic,
            window.evidence,
        )
        self._predictions: dict[tuple[Recipe, int], Array] = {}
        self._prepared: dict[tuple[int, float], tuple[Prepared, Array]] = {}

    def race(self, subject: str, field: dict[str, Recipe]) -> Heat:
        """The first candidate is the incumbent, and wins unless the race drops it.

        Among survivors the best mean is mostly luck, and a change of recipe unsettles the scores.
        """
        race, ranked = self._settings.race, range(1, len(self._blocks))
        result = frace(
            lambda name, block: self.evaluate(field[name], block),
            field,
            ranked,
            race.first_test,
            race.confidence,
        )
        table = [
            Line(e.candidate, e.scores, e.mean if e.scores else None, e.left_at, e.reason)
            for e in result.table
        ]
        first, most = next(iter(field)), len(field) * len(ranked)
        winner = first if first in result.survivors else result.winner
        return Heat(subject, race.metric, winner, result.blocks, result.evaluations, most, table)

    def evaluate(self, recipe: Recipe, block: int) -> float:
        metric, alerts = self._settings.race.metric, self._settings.alerts
        window, rows, scores = self._window, self._blocks[block], self._predict(recipe, block)
        traffic, frauds = self._traffic, self._evidence
        if window.fraud[rows].all() or not frauds[rows].any():
            return float("nan")
        if metric in ("ap", "auc", "precision_at_k"):
            curve = Curve.of_counts(scores, traffic[rows], frauds[rows])
            if metric == "precision_at_k":
                days = np.ptp(window.time[rows]) / DAY * window.chance[rows].mean()
                return curve.precision_at(max(alerts.top_k * days, 1))
            return curve.average_precision() if metric == "ap" else curve.auc()

        past = slice(self._blocks[0].start, rows.start)
        earlier = np.concatenate([self._predict(recipe, before) for before in range(block)])
        if metric == "savings":
            gain = frauds * self._amounts - traffic * (alerts.review_cost or 0)
            curve = Curve.of_counts(earlier * self._amounts[past], traffic[past], gain[past])
            alert = scores * self._amounts[rows] >= curve.threshold(curve.caught.argmax())
            return float(gain[rows] @ alert)
        beta = 1.0 if metric == "f1" else alerts.beta
        curve = Curve.of_counts(earlier, traffic[past], frauds[past])
        alert = scores >= curve.threshold(curve.f_measure(beta).argmax())
        caught = frauds[rows] @ alert
        return float(f_measure(caught, traffic[rows] @ alert, frauds[rows].sum(), beta))

    def _predict(self, recipe: Recipe, block: int) -> Array:
        if (recipe, block) not in self._predictions:
            prepared, codes = self._prepare(block, recipe.history)
            # Candidates share their random numbers, so those that do the same thing tie.
            rng = np.random.default_rng([self._seed, block])
            threads = self._settings.training.threads
            forest = prepared.fit(recipe, self._settings.race.trees, threads, rng)
            self._predictions[recipe, block] = forest.predict(codes, threads)[:, 0]
        return self._predictions[recipe, block]

    def _prepare(self, block: int, history: float) -> tuple[Prepared, Array]:
        if (block, history) not in self._prepared:
            rows = self._blocks[block]
            past = recent_part(self._window.take(slice(rows.start)), history)
            past = past.as_of(int(self._window.time[rows.start]) + self._lead)
            prepared = Prepared(self._sample(past, block), self._layout)
            self._prepared = {
                key: kept for key, kept in self._prepared.items() if key[0] >= block - 1
            }
            self._prepared[block, history] = prepared, prepared.encode(self._window.take(rows).rows)
        return self._prepared[block, history]

    def _sample(self, past: Window, block: int) -> Window:
        """Thin both classes alike, as the imbalance is what is raced on, but keep enough frauds."""
        rows, quota = self._settings.race.max_rows, Quota()
        frauds = max(rows * int(past.fraud.sum()) // len(past), min(_SAMPLED_FRAUDS, rows // 2))
        worths = worth(past.learning, past.fraud, past.served)
        quota.count(worths, past.fraud)
        chance = quota.chances(worths, past.fraud, max(rows, frauds + 1), frauds)
        kept = np.random.default_rng([self._seed, block]).random(len(past)) < chance
        return dataclasses.replace(past.take(kept), weight=past.weight[kept] / chance[kept])


def variations(recipe: Recipe, features: int) -> Iterator[tuple[str, Recipe]]:
    """The recipe, and each one that differs from it in a single setting."""
    yield "as configured", recipe
    for count in sorted({max(recipe.max_features // 2, 1), min(recipe.max_features * 2, features)}):
        if count != recipe.max_features:
            yield f"{count} features per split", replace(recipe, max_features=count)
    yield f"leaves of {4 * recipe.min_leaf}", replace(recipe, min_leaf=4 * recipe.min_leaf)
    yield "newer half of the window", replace(recipe, history=0.5)
    strategy = STRATEGIES[recipe.strategy]
    if {under, over, smote} & {*strategy.first, *strategy.each}:
        for ratio in sorted({recipe.ratio / 4, min(recipe.ratio * 4, 1)} - {recipe.ratio}):
            yield f"ratio {ratio:g}", replace(recipe, ratio=ratio)

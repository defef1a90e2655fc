"""Races recipes on a window: each block is scored by forests trained only on the rows before it."""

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
from streamfraud.training.window import Window

_MOST_BLOCKS = 10
_FRAUDS_PER_BLOCK = 10
_SAMPLED_FRAUDS = 300


class Blocks:
    """The blocks of one window, and every prediction made on them so far.

    The oldest third of the frauds only trains. Block 0 is not ranked: it gives each candidate the
    predictions from which its first threshold is chosen.
    """

    def __init__(self, window: Window, settings: Settings, layout: Layout, seed: int) -> None:
        frauds = np.flatnonzero(window.fraud)
        count = min((len(frauds) - len(frauds) // 3) // _FRAUDS_PER_BLOCK, _MOST_BLOCKS + 1)
        if count <= settings.race.first_test:
            needed = (settings.race.first_test + 1) * _FRAUDS_PER_BLOCK * 3 // 2
            raise UntrainableError(f"too few frauds to race: {len(frauds)} of {needed}")
        self._blocks = time_blocks(window.fraud, frauds[len(frauds) // 3], count)
        self._window, self._settings, self._layout, self._seed = window, settings, layout, seed
        self._amounts = window.amounts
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
        fraud, weight = window.fraud[rows], window.weight[rows]
        if fraud.all() or not fraud.any():
            return float("nan")
        if metric in ("ap", "auc", "precision_at_k"):
            curve, days = Curve.of(scores, fraud, weight), np.ptp(window.time[rows]) / DAY
            if metric == "precision_at_k":
                return curve.precision_at(max(alerts.top_k * days, 1))
            return curve.average_precision() if metric == "ap" else curve.auc()

        past = slice(self._blocks[0].start, rows.start)
        earlier = np.concatenate([self._predict(recipe, before) for before in range(block)])
        if metric == "savings":
            gain = window.fraud * self._amounts - (alerts.review_cost or 0)
            curve = Curve.of(earlier * self._amounts[past], gain[past], window.weight[past])
            alert = scores * self._amounts[rows] >= curve.threshold(curve.caught.argmax())
            return float((weight * gain[rows]) @ alert)
        beta = 1.0 if metric == "f1" else alerts.beta
        curve = Curve.of(earlier, window.fraud[past], window.weight[past])
        alert = scores >= curve.threshold(curve.f_measure(beta).argmax())
        return float(f_measure((alert & fraud).sum(), weight @ alert, fraud.sum(), beta))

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
            prepared = Prepared(past.take(self._sample(past.fraud, block)), self._layout)
            self._prepared = {
                key: kept for key, kept in self._prepared.items() if key[0] >= block - 1
            }
            self._prepared[block, history] = prepared, prepared.encode(self._window.take(rows).rows)
        return self._prepared[block, history]

    def _sample(self, fraud: Array, block: int) -> Array:
        """Thin both classes alike, as the imbalance is what is raced on, but keep enough frauds."""
        share = self._settings.race.max_rows / len(fraud)
        shares = np.where(fraud, max(share, _SAMPLED_FRAUDS / max(fraud.sum(), 1)), share)
        return np.flatnonzero(
            np.random.default_rng([self._seed, block]).random(len(fraud)) < shares
        )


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

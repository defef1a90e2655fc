"""One training job. The same job on the same ledger gives the same model."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from streamfraud.balancing.strategies import STRATEGIES
from streamfraud.errors import UntrainableError
from streamfraud.features.layout import Layout
from streamfraud.features.profile import Profile, watched_columns, watched_names
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY
from streamfraud.scoring.calibration import Calibration
from streamfraud.scoring.card import Card, Gate, Heat, Recipe
from streamfraud.scoring.curve import f_measure
from streamfraud.scoring.encoding import Encoding
from streamfraud.scoring.model import Model
from streamfraud.scoring.policy import choose_threshold, plan_budget
from streamfraud.settings import Settings
from streamfraud.training.delays import DelayCurve
from streamfraud.training.fitting import Fitted, Prepared, recent_part
from streamfraud.training.gate import gate
from streamfraud.training.holdout import hold_out
from streamfraud.training.registry import Registry
from streamfraud.training.sampling import read_traffic, read_window
from streamfraud.training.schedule import SURPRISE
from streamfraud.training.window import Knowledge, Window


@dataclass(frozen=True)
class Job:
    """`latest` is the card of the last model trained, whether or not it became the champion.

    `hold` says what is wrong with the label feed, if anything. `frauds` is the schedule's count.
    """

    settings: Settings
    id: int
    now: int
    cause: str
    race: bool
    champion: Model | None
    latest: Card | None
    delays: DelayCurve | None = None
    hold: str = ""
    frauds: int = 0

    @classmethod
    def after(cls, models: Registry, settings: Settings, now: int, cause: str, race: bool) -> "Job":
        return cls(settings, models.next_id, now, cause, race, models.champion(), models.latest)

    def run(self, ledger: Ledger) -> Model:
        settings, layout = self.settings, Layout(self.settings)
        start = self.now - settings.labels.maturity - settings.window.span
        knowledge, rows = (
            Knowledge(settings.labels, self.delays, self.now),
            settings.window.max_rows,
        )
        window, fresh = read_window(ledger, layout, start, rows, knowledge), None
        if settings.alerts.policy == "budget":
            with suppress(UntrainableError):
                fresh = read_traffic(ledger, layout, self.now - 7 * DAY, rows)
        return self.train(window, fresh)

    def train(self, window: Window, fresh: Window | None = None) -> Model:
        """`fresh` is the newest traffic, whose outcomes are not known."""
        settings, frauds = self.settings, round(float(window.weight @ window.fraud))
        if (counted := round(window.evidence.sum())) < settings.training.min_frauds:
            raise UntrainableError(f"the window holds only {counted} frauds")

        # The threshold, the calibration and the gate need rows that a full-size forest has not
        # seen. So a trial forest is fitted without some before the real one is.
        rng = np.random.default_rng([settings.seed, self.id])
        out = hold_out(window, bool(settings.fields.entities), rng)
        older, newest = window.take(~out), window.take(out & (window.chance > 0))
        if older.fraud.all() or newest.fraud.all() or not newest.fraud.any():
            raise UntrainableError("the window's legitimate rows are all at one end of it")
        recipe, heats, notes = self._choose(window)
        try:
            trial, final = self._fit(older, recipe), self._fit(window, recipe)
        except UntrainableError as error:
            notes.append(f"{recipe.strategy} failed on the whole window ({error}); used none")
            recipe = replace(recipe, strategy="none", history=1.0)
            trial, final = self._fit(older, recipe), self._fit(window, recipe)

        raw = trial.predict(newest.rows, settings.training.threads)
        weight = np.where(newest.reviewed, newest.traffic, newest.weight)
        chance = np.where(newest.reviewed, 1, newest.chance)
        calibration = Calibration.fit(raw, newest.fraud, weight, chance)
        scores = calibration(raw)
        if settings.alerts.policy == "budget":
            traffic, weight = self._traffic(fresh, final, calibration, scores, newest)
            seen = window.chance > 0
            per_day = float(window.weight[seen].sum() * DAY / max(np.ptp(window.time[seen]), 1))
            budget = plan_budget(settings.alerts, traffic, weight, per_day)
            threshold = float(np.median(budget.thresholds))
        else:
            budget, threshold = None, choose_threshold(settings.alerts, scores, newest.traffic)
        at_stake = newest.amounts if settings.alerts.policy == "cost" else 1

        last, layout, counted = self.latest, Layout(settings), self.frauds or frauds
        if self.delays and self.delays.is_guessed(settings.labels) and window.chance.min() < 1:
            notes.append("the slowest reports have had no time to come, so their share is a guess")
        card = Card(
            id=self.id,
            cause=self.cause,
            trained_at=self.now,
            trained_through=window.through,
            raced_at=last.raced_at if last and not self.race else self.now,
            raced_frauds=last.raced_frauds if last and not self.race else counted * bool(heats),
            raced_by=self.id if heats else self.champion.card.raced_by if self.champion else None,
            replaces=self.champion.card.id if self.champion else None,
            recipe=recipe,
            rows=len(window),
            frauds=frauds,
            policy=settings.alerts.policy,
            threshold=threshold,
            budget=budget,
            held_out=_figures(newest, scores, scores * at_stake >= threshold),
            gate=self._gate(window, newest, scores),
            heats=heats,
            notes=notes,
            features=layout.names,
            configured=self._configured,
            counted=counted,
        )
        watched = watched_columns(layout, newest.rows.numbers, newest.keys)
        reference = dataclasses.replace(
            Profile.of(watched, newest.traffic), names=watched_names(layout)
        )
        return Model(card, final.encoding, final.bins, final.forest, calibration, reference)

    @property
    def _configured(self) -> list[float | None]:
        training = self.settings.training
        return [training.ratio, training.max_features, training.min_leaf]

    def _choose(self, window: Window) -> tuple[Recipe, list[Heat], list[str]]:
        from streamfraud.training.race import Blocks, variations  # scipy.stats is slow to import.

        training, race, layout = self.settings.training, self.settings.race, Layout(self.settings)
        names = list(race.strategies or STRATEGIES)
        features = len(Encoding.fit(window.rows, window.time, layout, window.new).nominal)
        count = max(round(features * (training.max_features or features**-0.5)), 1)
        plain = incumbent = Recipe(names[0], training.ratio, count, training.min_leaf)
        if (old := self.champion and self.champion.card) and old.recipe.strategy in names:
            plain = incumbent = replace(plain, strategy=old.recipe.strategy)
            if race.tune and old.raced_by and old.configured == self._configured:
                incumbent = old.recipe
        if not self.race:
            return incumbent, [], []
        try:
            blocks = Blocks(window, self.settings, layout, self.settings.seed + (self.id << 32))
            field = {name: replace(plain, strategy=name) for name in [plain.strategy, *names]}
            heats = [blocks.race("strategy", field)]
            if race.tune:
                field = dict(variations(field[heats[0].winner], features))
                heats.append(blocks.race("tuning", field))
        except UntrainableError as error:
            return incumbent, [], [f"{error}; kept {incumbent.strategy}"]
        return field[heats[-1].winner], heats, []

    def _fit(self, window: Window, recipe: Recipe) -> Fitted:
        training, rng = self.settings.training, np.random.default_rng([self.settings.seed, self.id])
        prepared = Prepared(recent_part(window, recipe.history), Layout(self.settings))
        forest = prepared.fit(recipe, training.trees, training.threads, rng)
        return Fitted(prepared.encoding, prepared.bins, forest)

    def _traffic(
        self,
        fresh: Window | None,
        final: Fitted,
        calibration: Calibration,
        scores: Array,
        held: Window,
    ) -> tuple[Array, Array]:
        """A budget needs no labels, so it is set by the real forest on the newest traffic.

        If that is less than a day's, the held-out scores make up the rest of the daily cycle.
        """
        if fresh is None:
            return scores, held.traffic
        fresh_scores = calibration(final.predict(fresh.rows, self.settings.training.threads))
        if np.ptp(fresh.time) >= DAY:
            return fresh_scores, fresh.weight
        return np.append(fresh_scores, scores), np.append(fresh.weight, held.traffic)

    def _gate(self, window: Window, newest: Window, scores: Array) -> Gate:
        if self.champion is None:
            return Gate(True, "there is no champion")
        if self.hold:
            return Gate(False, self.hold, held=True)
        least, seed = self.settings.training.min_frauds / 4, [self.settings.seed, self.id]
        return gate(self.champion, window, newest, scores, least, self.cause == SURPRISE, seed)


def _figures(window: Window, scores: Array, alerts: Array) -> dict[str, float]:
    curve, caught = window.curve(scores), float(window.evidence @ alerts)
    raised = float(window.traffic @ alerts)
    return {
        "frauds": float(window.fraud.sum()),
        "ap": curve.average_precision(),
        "auc": min(curve.auc(), 1),
        "f_measure": float(f_measure(caught, max(raised, caught), curve.caught[-1])),
        "alert_rate": raised / float(window.traffic.sum()),
    }

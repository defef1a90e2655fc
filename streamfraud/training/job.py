"""One training job. The same job on the same ledger gives the same model."""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from streamfraud.config import Settings
from streamfraud.domain.events import UNKNOWN
from streamfraud.errors import UntrainableError
from streamfraud.features.layout import Layout
from streamfraud.features.lifetime import lifetime_names
from streamfraud.features.pipeline import usable
from streamfraud.features.profile import Profile, watched_columns, watched_names
from streamfraud.ledger.ledger import Ledger
from streamfraud.model.calibration import Calibration
from streamfraud.model.card import Budget, Gate, ModelCard
from streamfraud.model.curve import f_measure
from streamfraud.model.model import Model
from streamfraud.policy.thresholds import aim, choose_threshold, plan_budget, spread_of
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, NEVER
from streamfraud.training.anchors import anchors, needs_anchors
from streamfraud.training.challenges import Challenges
from streamfraud.training.choice import Choice, choose, configured, standing_span
from streamfraud.training.completing import backfilled
from streamfraud.training.delays import DelayCurve
from streamfraud.training.discovery import Findings, discover
from streamfraud.training.fitting import BinnedWindow
from streamfraud.training.gate import gate
from streamfraud.training.holdout import hold_out
from streamfraud.training.patterns import Fitting, with_news
from streamfraud.training.registry import Registry
from streamfraud.training.sampling import read_traffic, read_window
from streamfraud.training.schedule import SURPRISE
from streamfraud.training.screening import screened
from streamfraud.training.verdicts import thinned
from streamfraud.training.window import LabelCompleteness, Window

_GROWN = 1.3


@dataclass(frozen=True)
class Job:
    """The inputs of one training. `latest` is the last model's card, whether promoted or not.

    `hold` says what is wrong with the label feed, if anything, and `sound_since` is when it was
    last faulty. `frauds` is the schedule's count of the window's frauds.
    """

    settings: Settings
    id: int
    now: int
    cause: str
    race: bool
    champion: Model | None
    latest: ModelCard | None
    delays: DelayCurve | None = None
    hold: str = ""
    frauds: int = 0
    last_fault_end: int = NEVER

    @classmethod
    def after(cls, models: Registry, settings: Settings, now: int, cause: str, race: bool) -> "Job":
        return cls(settings, models.next_id, now, cause, race, models.champion(), models.latest)

    def run(self, ledger: Ledger) -> Model:
        settings, findings, fresh = self.settings, self._standing, None
        span = None if self.race else standing_span(settings, self._champion_card)
        window = self.window(ledger, span)
        if self._searches(window):
            findings = discover(ledger, window, findings, self.id)
        choice = self._choose(window := self._with_found(window, ledger, findings))
        if choice.recipe.span != span:
            window = self._with_found(self.window(ledger, choice.recipe.span), ledger, findings)
        if choice.recipe.span and window.evidence.sum() < settings.training.min_frauds:
            choice.notes.append("the history that was chosen has too few frauds now; used all")
            choice.recipe = replace(choice.recipe, span=None)
            window = self._with_found(self.window(ledger, None), ledger, findings)
        if settings.alerts.policy == "budget" or settings.decline.policy == "rate":
            with suppress(UntrainableError):
                fresh = read_traffic(
                    ledger, findings.parts, self.now - 7 * DAY, settings.window.max_rows
                )
        model = self._train(window, choice, fresh, self._fitting(window, ledger, findings))
        found = {"found": list(findings.entities), "search": findings.search}
        card = replace(model.card, features=Layout(settings, findings.parts).names, **found)
        card = replace(card, challenges=self._challenges(ledger).results)
        return dataclasses.replace(model, card=card)

    def train(self, window: Window) -> Model:
        """Train on a window that the caller has built, without a ledger."""
        return self._train(window, self._choose(window), None, Fitting(window))

    def window(self, ledger: Ledger, span: int | None) -> Window:
        """Read the young rows, and `span` of mature history (`None`: all that is allowed)."""
        settings = self.settings
        after = self.now - settings.labels.maturity - (span or settings.longest_span)
        # Read no further back than it takes to fill the window's room for frauds.
        full = settings.window.span * (settings.window.max_rows // 2) // max(self.frauds, 1)
        floor = max(self.last_fault_end, self.now - settings.labels.maturity - full)
        after = max(after, min(floor, self.now - settings.reach))
        knowledge = LabelCompleteness(settings.labels, self.delays, self.now)
        sample = self._standing.parts, after, settings.window.max_rows
        return thinned(read_window(ledger, *sample, knowledge, self._challenges(ledger)))

    def _anchors(self, window: Window, ledger: Ledger, findings: Findings) -> Window | None:
        """Rows from before the window that give real labels for what is now declined."""
        if not self.champion or not needs_anchors(window):
            return None
        knowledge = LabelCompleteness(self.settings.labels, self.delays, self.now)
        sample = self._standing.parts, self.last_fault_end, self.settings.window.max_rows // 2
        try:
            older = read_window(ledger, *sample, knowledge, until=int(window.time[0]))
        except UntrainableError:
            return None
        kept = anchors(older, window, self.champion)
        return self._with_found(kept, ledger, findings) if len(kept) else None

    def _fitting(self, window: Window, ledger: Ledger, findings: Findings) -> Fitting:
        """Put anchors before the window's rows, and look-alikes of new fraud after them."""

        def read_since(time: int) -> tuple[Window, Array]:
            traffic = read_traffic(ledger, findings.parts, time - 1, self.settings.window.max_rows)
            assert traffic.position is not None
            return traffic, ledger.state_of(traffic.position)["outcome"] == UNKNOWN

        rng, layout = np.random.default_rng([self.settings.seed, self.id, 1]), Layout(self.settings)
        fitting = with_news(window, layout, read_since, rng)
        if older := self._anchors(window, ledger, findings):
            return dataclasses.replace(fitting, rows=fitting.rows.after(older), first=len(older))
        return fitting

    def _challenges(self, ledger: Ledger) -> Challenges:
        settings = self.settings
        knowledge = LabelCompleteness(settings.labels, self.delays, self.now)
        return Challenges(ledger, settings.challenge, self.now - settings.reach, knowledge)

    @property
    def _champion_card(self) -> ModelCard | None:
        return self.champion.card if self.champion else None

    @property
    def _standing(self) -> Findings:
        """The champion's found entities, as far as the config still allows them."""
        if not (card := self._champion_card):
            return Findings()
        allowed = usable(card.found_parts, self.settings)
        return Findings([entity for entity in card.found if entity.parts in allowed], card.search)

    def _searches(self, window: Window) -> bool:
        """Each race has a search. So has a young window, whenever it has many more frauds.

        A model that verdicts have called for is wanted soon, so it does not wait for that.
        """
        last = self._standing.search
        has_grown = not last or window.fraud.sum() >= _GROWN * last.frauds
        has_grown &= self.cause != SURPRISE
        return self.settings.features.searches and not self.hold and bool(self.race or has_grown)

    def _with_found(self, window: Window, ledger: Ledger, findings: Findings) -> Window:
        """Add the new entities' features. Those of dropped ones come last, for the gate alone."""
        dropped = [parts for parts in self._standing.parts if parts not in findings.parts]
        exact_from = dict.fromkeys(window.rows.names, 0)
        window = backfilled(window, ledger, [*findings.parts, *dropped], exact_from)
        unused = {name for parts in dropped for name in lifetime_names(self.settings, parts)}
        return screened(
            dataclasses.replace(window, unused=window.unused | unused), Layout(self.settings)
        )

    def _choose(self, window: Window) -> Choice:
        window = window.real() if window.fraud[~window.imputed].any() else window
        race = (
            self.race
            and not window.imputed.any()
            and window.evidence.sum() >= self.settings.training.min_frauds
        )
        return choose(self.settings, self._champion_card, window, self.id, bool(race))

    def _train(
        self, window: Window, choice: Choice, fresh: Window | None, fitting: Fitting
    ) -> Model:
        """Fit, calibrate and gate a model. `fresh` is the newest traffic, without labels."""
        settings, layout, training = self.settings, Layout(self.settings), self.settings.training
        if (frauds := round(window.evidence.sum())) < training.min_frauds:
            raise UntrainableError(f"the window holds only {frauds} frauds")

        # The threshold, the calibration and the gate need rows that a forest has not seen.
        rng = np.random.default_rng([settings.seed, self.id])
        out = hold_out(window, bool(settings.fields.entities), rng)
        held = window.take(judged := out & (window.chance > 0))
        if window.fraud[~out].all() or held.fraud.all() or not held.fraud.any():
            raise UntrainableError("the window's legitimate rows are all at one end of it")
        if len(set(held.fraud[~held.imputed])) < 2:
            raise UntrainableError("too few frauds were let through to judge a model by")
        prepared = BinnedWindow.of(fitting.rows, layout)
        out, judged = fitting.padded(out, checks=True), fitting.padded(judged, checks=False)
        choice.notes += fitting.notes
        try:
            trial, final = prepared.fit(choice.recipe, out, training.trees, training.threads, rng)
        except UntrainableError as error:
            failed, choice.recipe = choice.recipe.strategy, replace(choice.recipe, strategy="none")
            choice.notes.append(f"{failed} failed on the whole window ({error}); used none")
            trial, final = prepared.fit(choice.recipe, out, training.trees, training.threads, rng)

        raw = trial.predict(prepared.codes[judged], training.threads)[:, 0]
        weight = np.where(held.reviewed, held.traffic, held.weight)
        labelled_chance = np.where(held.reviewed, 1, held.chance)
        calibration = Calibration.fit(raw, held.fraud, weight, labelled_chance)
        scores = calibration(raw)
        ahead = calibration(final.predict(prepared.encode(fresh.rows))[:, 0]) if fresh else None
        traffic = self._traffic(window, held, scores, fresh, ahead)
        reported = float(window.weight @ window.fraud / window.weight.sum())
        if settings.alerts.policy == "budget":
            budget = plan_budget(settings.alerts, *traffic)
            threshold = float(np.median(budget.thresholds))
        else:
            budget = None
            threshold = choose_threshold(settings.alerts, scores, held.traffic, reported)

        verdict = self._gate(window, held, scores, fitting.are_like_new_fraud(held.rows))
        card = self._card(window, held, scores, choice, threshold, budget, verdict)
        spread = replace(spread_of(*traffic), reported=reported)
        card = replace(card, aim=aim(settings.alerts), spread=spread)
        profile = Profile.of(watched_columns(layout, held.rows), held.traffic)
        reference = dataclasses.replace(profile, names=watched_names(layout))
        return Model(card, prepared.encoding, prepared.bins, final, calibration, reference)

    def _traffic(
        self, window: Window, held: Window, scores: Array, fresh: Window | None, ahead: Array | None
    ) -> tuple[Array, Array, float]:
        """Return the scores that a budget is set from, their weights, and the rows per day.

        A budget needs no labels, so it uses `ahead`, the final forest's scores on the newest
        traffic. If that covers less than a day, the held-out scores fill in the daily cycle.
        """
        weight, seen = held.traffic, window.chance > 0
        if fresh is not None and ahead is not None:
            rest = slice(0 if np.ptp(fresh.time) >= DAY else None)
            scores, weight = np.append(ahead, scores[rest]), np.append(fresh.weight, weight[rest])
        per_day = float(window.weight[seen].sum() * DAY / max(np.ptp(window.time[seen]), 1))
        return scores, weight, per_day

    def _card(
        self,
        window: Window,
        held: Window,
        scores: Array,
        choice: Choice,
        threshold: float,
        budget: Budget | None,
        verdict: Gate,
    ) -> ModelCard:
        settings, old, last = self.settings, self._champion_card, None if self.race else self.latest
        frauds = round(float(window.weight @ window.fraud))
        counted = self.frauds or frauds
        if self.delays and self.delays.is_guessed(settings.labels) and window.chance.min() < 1:
            choice.notes.append("the slowest reports are not due yet, so their share is a guess")
        if imputed := int(window.imputed.sum()):
            which = "declined or stopped" if settings.challenges else "declined"
            choice.notes.append(f"{imputed:,} {which} rows were imputed from their scores")
        at_stake = held.amounts if settings.alerts.policy == "cost" else 1
        history = (choice.recipe.span or settings.longest_span) / settings.longest_span
        return ModelCard(
            id=self.id,
            cause=self.cause,
            trained_at=self.now,
            trained_through=window.through,
            raced_at=last.raced_at if last else self.now,
            raced_frauds=last.raced_frauds if last else counted * bool(choice.heats),
            raced_by=self.id if choice.heats else old.raced_by if old else None,
            replaces=old.id if old else None,
            recipe=replace(choice.recipe, history=history),
            rows=len(window),
            frauds=frauds,
            policy=settings.alerts.policy,
            threshold=threshold,
            budget=budget,
            held_out=_figures(held, scores, scores * at_stake >= threshold),
            gate=verdict,
            heats=choice.heats,
            notes=choice.notes,
            features=window.rows.names,
            configured=configured(settings),
            counted=counted,
            change=choice.change,
        )

    def _gate(self, window: Window, held: Window, scores: Array, like_new: Array) -> Gate:
        if self.champion is None:
            return Gate(True, "there is no champion")
        if self.hold:
            return Gate(False, self.hold, held=True)
        least, seed = self.settings.training.min_frauds / 4, [self.settings.seed, self.id]
        verdict = gate(self.champion, window, held, scores, least, self.cause == SURPRISE, seed)
        if verdict.passed or not like_new.any():
            return verdict
        # The held-out rows have the good payments that once looked like a new kind of fraud, but
        # little of that fraud. So the challenger need only hold its own among the other rows.
        others = held.take(~like_new)
        apart = gate(self.champion, window, others, scores[~like_new], least, True, seed)
        reason = f"apart from the new kind of fraud, {apart.reason}"
        return replace(apart, reason=reason) if apart.passed else verdict


def _figures(window: Window, scores: Array, alerts: Array) -> dict[str, float]:
    """Compute the held-out metrics. Only the alert rate counts the imputed (declined) rows."""
    rate, real = float(window.traffic @ alerts / window.traffic.sum()), ~window.imputed
    window, scores, alerts = window.real(), scores[real], alerts[real]
    curve, caught = window.curve(scores), float(window.evidence @ alerts)
    raised = float(window.traffic @ alerts)
    return {
        "frauds": float(window.fraud.sum()),
        "ap": curve.average_precision(),
        "auc": min(curve.auc(), 1),
        "f_measure": float(f_measure(caught, max(raised, caught), curve.caught[-1])),
        "alert_rate": rate,
    }

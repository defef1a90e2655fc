"""Turns steps of transactions and labels into decisions. It runs on event time alone."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.config import Settings
from streamfraud.domain.actions import BLOCKS
from streamfraud.domain.decisions import DecisionBatch, Decisions, count_decisions
from streamfraud.domain.events import Erasure, Outcomes, Step, Transactions
from streamfraud.engine.scorer import Scorer
from streamfraud.features.events import Series, series_in, within_limit
from streamfraud.features.layout import Layout
from streamfraud.features.pipeline import usable
from streamfraud.features.stages import Batch
from streamfraud.intake.rule_compiler import ATTACK
from streamfraud.ledger.following import Follower
from streamfraud.ledger.joining import Changes, Joiner
from streamfraud.ledger.ledger import Ledger
from streamfraud.ledger.numbers import unpacked
from streamfraud.ledger.segments import SegmentStore
from streamfraud.model.model import Model
from streamfraud.monitoring.monitors import Monitors
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.training.backfill import Backfill


class Engine:
    """The state machine that a backtest and a daemon both drive.

    The `scorer` has the entity state and decides. The `ledger` keeps each decision, the `joiner`
    joins labels to them, the `follower` their other events, and the `monitors` watch quality and
    drift.
    """

    outcomes: Outcomes  # Those of the last step.

    def __init__(self, settings: Settings, store: SegmentStore) -> None:
        self.settings, self.counts = settings, Counter[str]()
        self.scorer, self.ledger = Scorer(settings), Ledger(settings, store)
        self.ledger.exact_from = dict.fromkeys(self.scorer.names, 0)
        self.joiner = Joiner(settings, self.ledger, self.counts)
        self.follower = Follower(settings, self.ledger, self.counts)
        self.monitors = Monitors(settings, self.ledger, self.counts)
        self.checked = NEVER  # The last interval in which a training was looked for.
        # In a backtest, this marks the ledger rows that a simulated challenge stops.
        self.stops: Callable[[Array], Array] | None = None

    @property
    def watermark(self) -> int:
        """The event time up to which all labels have been applied."""
        return self.monitors.watermark

    def step(self, step: Step) -> pa.Table:
        """Decides on a batch, and has the monitors see it at once."""
        served = self.take(step)
        self.monitors.watch()
        return served.table

    def take(self, step: Step, served: Decisions | None = None) -> Decisions:
        """Decides on a batch. Recovery passes the decisions that were `served`, to keep those."""
        if step.erasure:
            self._erase(step.erasure)
        if step.judged:
            self.monitors.attacks.judge(*step.judged)
        if len(step.events) or step.activities:
            step = self._prepare_for_events(step)
        declines = self.scorer.playbook.settings.declines or self.joiner.blind
        if served is not None:
            declines = bool(BLOCKS[served.lines["action"]].any())
        # If the journal decided every row as a new payment, recovery does not look for repeats.
        all_new = served is not None and not step.remote and len(served) == len(step.transactions)
        if len(pieces := self._pieces(step, declines)) == 1:
            return self._take(pieces[0], served, all_new)
        parts, outcomes = zip(
            *((self._take(p, served, all_new), self.outcomes) for p in pieces), strict=True
        )
        fields = zip(*(vars(each).values() for each in outcomes), strict=True)
        self.outcomes = Outcomes(*map(np.concatenate, fields))
        return DecisionBatch.join(parts) if served is None else served

    def enter(self, step: Step, served: Decisions) -> None:
        """Gives the ledger and the monitors the payments that a `Plan` has decided and counted."""
        batch, changes = self.admit(step, all_new=True)
        self.record(batch, changes, served)
        self.counts.subtract(count_decisions(served))

    def empty_step(self, erasure: Erasure | None = None) -> Step:
        fields = self.settings.fields
        none = Transactions.none(*map(len, [fields.numbers, fields.categorical, fields.key_names]))
        return Step(none, self.watermark, caught_up=False, erasure=erasure)

    def _prepare_for_events(self, step: Step) -> Step:
        """Adds the features that the step's events feed. Returns it with the activities to keep."""
        if activities := step.activities:
            activities = activities.take(fits := within_limit(activities, self.settings))
            self.counts["activities dropped"] += len(fits) - len(activities)
            keys = self.scorer.aliases.stored(activities.keys.ravel())
            step = replace(
                step, activities=replace(activities, keys=keys.reshape(activities.keys.shape))
            )
        if new := series_in(step.events, step.activities) - self.settings.event_series:
            old, ledger = set(self.scorer.names), self.ledger
            self._count_series(new)
            added = (name for name in self.scorer.names if name not in old)
            ledger.exact_from = ledger.exact_from | dict.fromkeys(added, ledger.rows.stop)
        return step

    def _count_series(self, series: Iterable[Series]) -> None:
        self.settings = self.ledger.settings = self.settings.with_event_series(series)
        self.scorer.count_series(self.settings)

    def _pieces(self, step: Step, declines: bool) -> list[Step]:
        """Cuts a step so that no row matures or is labelled before it is decided.

        Nor does a row mature before it is known whether it was part of an attack.
        """
        transactions, attacks = step.transactions, self.monitors.attacks
        is_long = step.watermark - attacks.patience >= self.ledger.max_event_time
        if not (declines or (attacks.withholds and is_long)):
            return [step]
        latest = np.maximum.accumulate(transactions.time).clip(self.ledger.max_event_time)
        due = latest + (attacks.patience if attacks.withholds else self.settings.labels.maturity)
        if self.joiner.blind:
            due = np.minimum(due, self.joiner.first_due(step))
            due = np.minimum(due, self.follower.first_due(step))
        pieces, first = [], 0
        bare = Step(transactions, step.watermark, caught_up=step.caught_up, remote=step.remote)
        while first < len(due) and due[first:].min() <= step.watermark:
            too_late = latest[first + 1 :] >= np.minimum.accumulate(due[first:-1])
            stop = first + 1 + int(np.append(too_late, True).argmax())
            watermark = min(int(latest[stop - 1]), step.watermark)
            rows = transactions.take(np.arange(first, stop))
            pieces.append(replace(step, transactions=rows, watermark=watermark, caught_up=False))
            first, step = stop, bare
        rest = transactions.take(np.arange(first, len(due))) if first else transactions
        return [*pieces, replace(step, transactions=rest)]

    def _take(self, step: Step, served: Decisions | None, all_new: bool) -> Decisions:
        batch, changes = self.admit(step, all_new)
        transactions, self.outcomes = batch.transactions, batch.outcomes
        if served is None:
            rows = self.scorer.features(batch)
            if ATTACK in self.scorer.playbook.rules.facts:
                self.ledger.keep_earlier(rows)
                facts = transactions.facts | {
                    ATTACK: self.monitors.attacks.flag(transactions) * 1.0
                }
                batch = replace(batch, transactions=replace(transactions, facts=facts))
            served = self.scorer.serve(batch, rows)
        else:
            if len(served) > len(transactions):  # A piece, or a repeat that workers did not catch.
                served = served.take(pc.index_in(transactions.id, served.id).to_numpy())
            if not step.remote:
                declined = BLOCKS[served.lines["action"]]
                self.scorer.features(replace(batch, declined=declined) if declined.any() else batch)
                self.scorer.recall(batch, served)
                exact, stop = self.ledger.exact_from, self.ledger.rows.stop
                if len(served) and (lacking := exact.keys() - set(served.rows.names)):
                    # They were decided under another config or model, so training backfills them.
                    self.ledger.exact_from = exact | dict.fromkeys(lacking, stop)
        self.record(batch, changes, served)
        return served

    def admit(self, step: Step, all_new: bool = False) -> tuple[Batch, Changes]:
        """Drops repeated ids, and works out which outcomes fall between the other transactions."""
        transactions = step.transactions
        new = np.ones(len(transactions), bool) if all_new else self.ledger.earlier(transactions) < 0
        if not new.all():
            transactions = transactions.take(np.flatnonzero(new))
        self.counts["duplicates"] += len(new) - len(transactions)
        if len(in_doubt := self.monitors.attacks.maturing(max(self.watermark, step.watermark))):
            self.monitors.watch()  # Nobody disputes a card test, but it is no good payment.
            self.monitors.correct([self.joiner.void(in_doubt)])
        start, self.monitors.watermark = self.watermark, max(self.watermark, step.watermark)
        clock = self.ledger.admit(transactions, start, self.watermark)
        step, events = replace(step, transactions=transactions, watermark=self.watermark), None
        is_following = self.follower.has_work(step)
        if news := self.follower.read(step, start) if is_following else None:
            step = replace(step, labels=np.concatenate([step.labels, news.labels]))
            outcomes, changes = self.joiner.join(step, clock, start, news.changes)
        else:
            outcomes, changes = self.joiner.join(step, clock, start)
        if is_following:
            self.follower.keep(news, step)
            events = self.follower.due(clock, self.watermark, self.joiner.blind)
        self.ledger.outcomes.keep(outcomes, self.ledger.rows.stop - len(transactions))
        return Batch(transactions, clock, outcomes, start, events=events), changes

    def record(self, batch: Batch, changes: Changes, served: Decisions) -> None:
        """Completes the ledger's new rows with their decisions."""
        rows, changed = self.ledger.record(served, batch.transactions), [changes]
        self.counts.update(count_decisions(served))
        if self.stops:
            rows["declined"] |= self.stops(rows)
        if len(declined := np.flatnonzero(rows["declined"])):
            changed.append(self.joiner.void(declined + self.ledger.rows.stop - len(rows)))
        self.monitors.record(rows, served, batch.clock, changed, self.scorer.champion)

    def _erase(self, erasure: Erasure) -> None:
        self.monitors.watch()
        rows = self.ledger.rows.take(erasure.positions)
        ids = np.array([] if erasure.entity else [erasure.key], np.uint64)
        self.joiner.drop(ids := np.concatenate([rows["key"], ids]))
        self.follower.matcher.drop(ids)
        for name, (positions, _) in erasure.traces.items():
            self.ledger.logs[name].erase(positions)
        self.ledger.erase(erasure.positions)
        self.monitors.attacks.forget(erasure)
        for key in erasure.history_keys:
            self.scorer.forget(key, rows["keys"])
        # Other customers may share a found entity, so a backfill gives them their history again.
        for name in self.scorer.forget_payments(rows["keys"], unpacked(rows), rows["time"]):
            self.ledger.exact_from.pop(name, None)

    def relabel(self, positions: Array, labels: Array, labelled: Array) -> list[Outcomes]:
        """Replaces these rows' labels, as `Joiner.relabel` does, and corrects the monitors."""
        steps = self.joiner.relabel(positions, labels, labelled, self.watermark)
        self.monitors.correct(changes for _, changes in steps)
        return [outcomes for outcomes, _ in steps]

    def backfill_for(self, model: Model | None) -> Backfill | None:
        """Returns what the scorer must adopt before it serves this model, if anything."""
        scorer, exact = self.scorer, self.ledger.exact_from
        found = usable(model.card.found_parts, self.settings) if model else []
        if found == scorer.found and len(exact) == len(scorer.names):
            return None
        return Backfill(self.ledger, found, set(Layout(self.settings, found).names) - exact.keys())

    def adopt(self, backfill: Backfill) -> None:
        """Brings a backfill up to the last row, and serves its stages from the next."""
        ledger, rebuilt = self.ledger, backfill.stages
        backfill.catch_up(ledger)
        if ledger.rows.first and self.settings.features.spans[-1] > self.settings.retention:
            # A stage that was there before remembers more than the ledger does, so it stays.
            rebuilt = [stage for stage in rebuilt if stage.names[0] not in ledger.exact_from]
        self.scorer.arrange(backfill.found, rebuilt)
        ledger.exact_from = {
            n: ledger.exact_from.get(n, ledger.rows.stop) for n in self.scorer.names
        }

    def promote(self, model: Model) -> None:
        self.monitors.watch()
        if backfill := self.backfill_for(model):
            self.adopt(backfill)
        self.scorer.champion = model
        self.monitors.drift.champion_changed()

    def under(self, settings: Settings) -> "Engine":
        """Returns an engine that goes on from this one with other settings. Drop this one."""
        self.monitors.watch()
        settings = settings.with_event_series(self.settings.event_series)
        self.ledger.seal(early=Layout(settings).names != Layout(self.settings).names)
        engine = Engine(settings, self.ledger.store)
        engine.restore(self.state())
        engine.scorer.champion = self.scorer.champion
        return engine

    def take_counts(self) -> Counter[str]:
        """Returns what has been dropped, joined or evicted since the last call."""
        counts = self.counts + self.scorer.take_counts()
        self.counts.clear()
        return counts

    def state(self, scorer: dict[str, Any] | None = None) -> dict[str, Any]:
        """Returns all that there is to store. The `scorer`'s part may have been taken before."""
        monitors = self.monitors.state()
        learner = {"ledger": self.ledger.state(), "labels": self.joiner.state()} | monitors
        learner |= {"events": self.follower.state(), "series": sorted(self.settings.event_series)}
        return {"scorer": scorer or self.scorer.state(), "learner": learner}

    def restore(self, state: dict[str, Any]) -> None:
        if series := state["learner"].get("series"):
            self._count_series((subject, kind) for subject, kind in series)
        self.scorer.restore(state["scorer"])
        self.ledger.restore(stored := state["learner"]["ledger"])
        exact, names = self.ledger.exact_from, self.scorer.names
        if not self.ledger.rows.stop:
            exact = dict.fromkeys(names, 0)
        elif "exact_from" not in stored:  # It is from before format 3.
            exact = dict.fromkeys(Layout(self.settings).sharded_names, 0)
        self.ledger.exact_from = {name: exact[name] for name in names if name in exact}
        self.joiner.restore(state["learner"]["labels"])
        self.follower.restore(state["learner"].get("events"))
        self.monitors.restore(state["learner"])

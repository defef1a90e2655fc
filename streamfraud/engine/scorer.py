"""Turns transactions into features, scores and actions."""

from collections import Counter
from copy import deepcopy
from typing import Any, cast

import msgspec
import numpy as np
import pandas as pd

from streamfraud.config import Settings
from streamfraud.domain.actions import APPROVE, BLOCKS
from streamfraud.domain.decisions import DECISION_ROW, DecisionBatch, Decisions
from streamfraud.domain.events import FeatureRows, Transactions
from streamfraud.engine.aliases import Aliases
from streamfraud.features.events import EventStage
from streamfraud.features.found import Parts
from streamfraud.features.layout import Layout
from streamfraud.features.lifetime import LifetimeStage
from streamfraud.features.pipeline import Stage, all_stages, usable
from streamfraud.features.stages import Batch
from streamfraud.intake.deriving import BAD_VALUES
from streamfraud.intake.intake import RULES
from streamfraud.model.model import Model
from streamfraud.policy.paces import Paces
from streamfraud.policy.policy import Lists, Policy, PolicyInput
from streamfraud.policy.unread import with_unread_amounts
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, HOUR


class Scorer:
    """The part of the engine that holds entity state, the champion, the policy and the lists."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.stages: list[Stage] = []
        self.arrange([], [])
        self.aliases = Aliases()
        self.champion: Model | None = None
        self.playbook, self.pace = Policy(settings), Paces()
        self.lists: Lists = {}

    def arrange(self, found: list[Parts], rebuilt: list[Stage]) -> None:
        """Serves these found entities from now on. The `rebuilt` stages replace their like."""
        for stage in [*self.stages, *rebuilt]:
            if isinstance(stage, EventStage):
                stage.follow(self._settings)
        held = {stage.names[0]: stage for stage in [*self.stages, *rebuilt]}
        self.found, self.names = found, Layout(self._settings, found).names
        self.stages = [held.get(new.names[0], new) for new in all_stages(self._settings, found)]
        self.tables = {name: table for s in self.stages for name, table in s.tables.items()}

    def count_series(self, settings: Settings) -> None:
        """Serves the series of events that these settings have. Nothing else in them is new."""
        self._settings = settings
        self.arrange(self.found, [])

    def with_stored_keys(self, transactions: Transactions) -> Transactions:
        """Gives each entity the key that its history is stored under. It changes no state."""
        tables = [self.tables[name] for name in self._settings.fields.entities]
        return self.aliases.applied(transactions, tables)

    def features(self, batch: Batch) -> FeatureRows:
        """Folds the batch into the state. Each row's features are as of its own arrival."""
        if batch.is_empty:
            histories = [np.empty((0, len(stage.names)), np.float32) for stage in self.stages]
            return self.rows(batch.transactions, histories)
        self.aliases.learn(batch.transactions)
        return self.rows(batch.transactions, [stage.roll(batch) for stage in self.stages])

    def rows(self, transactions: Transactions, histories: list[Array]) -> FeatureRows:
        columns = [transactions.numbers, self._calendar(transactions.own_time), *histories]
        return FeatureRows(
            np.ascontiguousarray(np.concatenate(columns, axis=1)),
            transactions.nominals,
            self.names,
        )

    def serve(self, batch: Batch, rows: FeatureRows) -> DecisionBatch:
        """Decides a batch, given its `features`, as if its payments came one at a time.

        A decline counts at once in its entities' history, so it may change later rows of the batch.
        Those are scored again until none changes. Each turn settles at least the first of them.
        """
        playbook = self.playbook
        if not len(rows):
            hits = np.empty((len(playbook.names), 0), bool)
            return self._explained(batch.transactions, rows, hits, np.empty(0, DECISION_ROW))
        case = self._case(batch.transactions, batch.clock, rows)
        lifetimes = [stage for stage in self.stages if isinstance(stage, LifetimeStage)]
        may_change = len(rows) > 1 and lifetimes and playbook.settings.declines
        before, assumed = (self.pace, playbook.bad), np.zeros(len(rows), bool)
        while True:
            if may_change:
                self.pace, playbook.bad = deepcopy(before)
            lines = playbook.decide(case, hits := playbook.match(case, self.lists), self.pace)
            declined = BLOCKS[lines["action"]]
            if not may_change or np.array_equal(declined, assumed):
                break
            assumed, changed = declined, np.zeros(len(rows), bool)
            for stage in lifetimes:
                new = stage.with_declines(batch, declined, keep=False)
                old = rows.numbers[:, self.names.index(stage.names[-new.shape[1]]) :][
                    :, : new.shape[1]
                ]
                changed |= (old.view(np.uint32) != new.view(np.uint32)).any(axis=1)
                old[:] = new
            if not changed.any():
                break
            if self.champion:
                case.scores[changed] = self.champion.score(rows.take(np.flatnonzero(changed)))
        for stage in lifetimes if declined.any() else ():
            stage.with_declines(batch, declined, keep=True)
        return self._explained(batch.transactions, rows, hits, lines)

    def decide(self, transactions: Transactions, clock: Array, rows: FeatureRows) -> DecisionBatch:
        """Decides on features that a fleet's stages have computed."""
        case = self._case(transactions, clock, rows)
        hits = self.playbook.match(case, self.lists)
        lines = self.playbook.decide(case, hits, self.pace)
        return self._explained(transactions, rows, hits, lines)

    def _case(self, transactions: Transactions, clock: Array, rows: FeatureRows) -> PolicyInput:
        champion = self.champion
        scores = champion.score(rows) if champion else np.full(len(rows), np.nan)
        keys = [k for k in (transactions.keys, transactions.canonical_keys) if k is not None]
        card = champion.card if champion else None
        return PolicyInput(transactions.facts, rows, clock, scores, card, keys)

    def _explained(
        self, transactions: Transactions, rows: FeatureRows, hits: Array, lines: Array
    ) -> DecisionBatch:
        """Returns the decisions, with their reasons and all that each was made on."""
        champion, playbook, reasons = self.champion, self.playbook, None
        lines["time"] = transactions.own_time
        if champion and (alerts := lines["action"] != APPROVE).any():
            reasons = champion.reasons(rows, alerts, playbook.settings.alerts.reasons)
        if (unread := playbook.lacks_amount(rows) & (lines["action"] != APPROVE)).any():
            reasons = with_unread_amounts(reasons, unread, transactions, self._settings.fields)
        rules = hits[: len(playbook.names)].T, playbook.names, playbook.text
        rest = transactions.copied, playbook.segments, transactions.shown
        return DecisionBatch(transactions.id, lines, reasons, *rules, rows, *rest)

    def recall(self, batch: Batch, served: Decisions) -> None:
        if self.champion:
            self.playbook.recall(self.champion.card, served, batch.clock, self.pace)

    def restart_budget(self) -> None:
        """Forgets how far the alerts so far have been over or under their budget."""
        self.pace = Paces()

    def forget(self, key: int, met: Array) -> None:
        """Drops an entity's history and pairs. `met` has the keys of each row that it was in."""
        self.aliases.forget(np.array([key], np.uint64))
        for stage in self.stages:
            stage.forget(np.uint64(key), met)

    def forget_payments(self, keys: Array, numbers: Array, time: Array) -> list[str]:
        """Drops the history of these payments' found entities. Returns the features affected."""
        stages = cast(list[LifetimeStage], self.stages[len(self.stages) - len(self.found) :])
        for stage in stages:
            stage.forget_payments(keys, numbers, time)
        return [name for stage in stages for name in stage.names]

    def take_counts(self) -> Counter[str]:
        counts, self.playbook.bad = Counter({BAD_VALUES + RULES: self.playbook.bad}), 0
        counts["keys evicted"] = sum(table.take_evicted() for table in self.tables.values())
        return counts

    def state(self, frozen: bool = False) -> dict[str, Any]:
        tables = {name: table.state(frozen) for name, table in self.tables.items()}
        state = {"tables": tables, "pace": self.pace.state(), "aliases": self.aliases.state()}
        return state | {"found": msgspec.to_builtins(self.found)}

    def restore(self, state: dict[str, Any]) -> None:
        found = msgspec.convert(state.get("found", []), list[Parts])
        self.arrange(usable(found, self._settings), [])
        for name, table in self.tables.items():
            table.restore(state["tables"].get(name) or table.state())
        self.pace = Paces.from_state(state["pace"])
        self.aliases.restore(state.get("aliases"))

    def _calendar(self, time: Array) -> Array:
        """Returns the hour, and the day from Monday as 0, in the schema's time zone."""
        if (zone := self._settings.fields.timezone) != "UTC" and len(time):
            moments = pd.DatetimeIndex(time.view("M8[us]"), tz="UTC")
            time = moments.tz_convert(zone).tz_localize(None).asi8
        return np.column_stack([time % DAY // HOUR, (time // DAY + 3) % 7]).astype(np.float32)

"""Wires the scorer and the learner together in one process. It runs on event time alone."""

from collections import Counter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.engine.learner import Learner
from streamfraud.engine.scorer import Scorer
from streamfraud.events import Outcomes, Rows, Step
from streamfraud.features.layout import Layout
from streamfraud.ledger.segments import SegmentStore
from streamfraud.scoring.model import Model
from streamfraud.settings import Settings


class Engine:
    outcomes: Outcomes  # Of the last step.

    def __init__(self, settings: Settings, store: SegmentStore) -> None:
        self.settings = settings
        self.scorer, self.learner = Scorer(settings), Learner(settings, store)

    def step(self, step: Step, served: pa.Table | None = None) -> pa.Table:
        """Decide on a batch. Recovery passes what was `served`, so that the ledger holds that."""
        batch, changes = self.learner.admit(step)
        transactions, self.outcomes = batch.transactions, batch.outcomes
        if served is None:
            rows = self.scorer.features(batch)
            served = self.scorer.decide(transactions, batch.clock, rows)
        elif step.remote:
            if len(served) > len(transactions):  # A repeat that the workers could not catch.
                served = served.take(pc.index_in(transactions.id, served["id"].combine_chunks()))
            rows = Rows.from_struct(served["features"])
        else:
            rows = self.scorer.features(batch)
            self.scorer.recall(batch, served)
        self.learner.record(batch, changes, served, rows.numbers, self.scorer.champion)
        return served

    def promote(self, model: Model) -> None:
        self.scorer.champion = model
        self.learner.drift.champion_changed()

    def under(self, settings: Settings) -> "Engine":
        """An engine that goes on from this one with other settings. This one is spent."""
        ledger = self.learner.ledger
        ledger.seal(early=Layout(settings).names != Layout(self.settings).names)
        engine = Engine(settings, ledger.store)
        engine.restore(self.state())
        engine.scorer.champion = self.scorer.champion
        return engine

    def take_counts(self) -> Counter[str]:
        """What has been dropped, joined or evicted since the last call."""
        counts = self.learner.counts.copy()
        self.learner.counts.clear()
        for table in self.scorer.tables.values():
            counts["keys evicted"] += table.take_evicted()
        return counts

    def state(self) -> dict[str, Any]:
        return {"scorer": self.scorer.state(), "learner": self.learner.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.scorer.restore(state["scorer"])
        self.learner.restore(state["learner"])

"""The half of the engine that keeps the ledger, watches quality and drift, and starts training."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from streamfraud.events import FRAUD, Step
from streamfraud.features.layout import Layout
from streamfraud.features.stages import Batch
from streamfraud.ledger.joining import Joiner, MatureChanges
from streamfraud.ledger.ledger import Ledger
from streamfraud.ledger.segments import SegmentStore
from streamfraud.monitoring.drift import DriftLog
from streamfraud.monitoring.inputs import Expectation, InputMonitor
from streamfraud.monitoring.quality import Quality
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.scoring.model import Model
from streamfraud.settings import Settings
from streamfraud.training.job import Job
from streamfraud.training.registry import Registry
from streamfraud.training.schedule import check_interval, plan


class Learner:
    def __init__(self, settings: Settings, store: SegmentStore) -> None:
        self._settings, self.watermark = settings, NEVER
        self.counts: Counter[str] = Counter()
        self.ledger = Ledger(settings, store)
        self.joiner = Joiner(settings, self.ledger, self.counts)
        self.quality, self.drift = Quality(settings), DriftLog()
        self.inputs = InputMonitor(settings, Layout(settings))
        self._checked = NEVER

    def admit(self, step: Step) -> tuple[Batch, MatureChanges]:
        """Drop repeated ids, and work out which outcomes fall between the other transactions."""
        transactions, new = step.transactions, self.ledger.is_new(step.transactions)
        if not new.all():
            transactions = transactions.take(np.flatnonzero(new))
        self.counts["duplicates"] += len(new) - len(transactions)
        start, self.watermark = self.watermark, max(self.watermark, step.watermark)
        clock = self.ledger.admit(transactions).clip(start, self.watermark)
        step = Step(transactions, self.watermark, step.labels, step.caught_up)
        outcomes, matured = self.joiner.join(step, clock, start)
        return Batch(transactions, clock, outcomes, start), matured

    def record(
        self,
        batch: Batch,
        matured: MatureChanges,
        served: pa.Table,
        numbers: Array,
        model: Model | None,
    ) -> None:
        alerts = self.ledger.record(served)
        self.counts.update(decisions=len(alerts), alerts=int((alerts == 1).sum()))
        rows = self.ledger.rows.take(matured.position)
        self.quality.count(rows["time"], rows["alert"], matured.was, -1)
        self.quality.count(rows["time"], rows["alert"], matured.now, 1)
        self.quality.forget(self.watermark)
        outcomes = batch.outcomes
        self.quality.delays.observe((outcomes.clock - outcomes.time)[outcomes.now == FRAUD])
        self.drift.observe_outcomes(rows["alert"], matured.now, self.watermark)
        self.drift.observe_scores(served["score"].to_numpy(), self.watermark)
        expected = None
        if model:
            rate = model.card.held_out["alert_rate"]
            expected = Expectation(model.reference, rate, model.card.trained_through)
        keys = batch.transactions.keys
        for time, name in self.inputs.observe(numbers, keys, batch.clock, alerts, expected):
            self.drift.note(time, f"feature {name}")

    def due(self, models: Registry) -> Job | None:
        """The training to start now, if any. One that fails is offered again at the next check."""
        now, tick = self.watermark, self.watermark // check_interval(self._settings)
        if tick == self._checked:
            return None
        self._checked = tick
        latest = models.latest
        due = plan(self._settings, latest, now, self.quality.window_frauds, self.drift.worsened_at)
        return due and Job.after(models, self._settings, now, *due)

    def check_again(self) -> None:
        self._checked = NEVER

    def state(self) -> dict[str, Any]:
        return {"watermark": self.watermark} | {k: v.state() for k, v in self._parts().items()}

    def restore(self, state: dict[str, Any]) -> None:
        self.watermark = state["watermark"]
        for name, part in self._parts().items():
            part.restore(state[name])

    def _parts(self) -> dict[str, Ledger | Joiner | Quality | DriftLog | InputMonitor]:
        return {
            "ledger": self.ledger,
            "labels": self.joiner,
            "quality": self.quality,
            "drift": self.drift,
            "inputs": self.inputs,
        }

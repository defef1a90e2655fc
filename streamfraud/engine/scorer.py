"""The half of the engine that holds entity state and the champion, and makes decisions."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from streamfraud.events import DECISION, REASON, TIME, Rows, Transactions
from streamfraud.features.layout import Layout
from streamfraud.features.stages import Batch, history_stages
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, HOUR
from streamfraud.scoring.model import Model
from streamfraud.scoring.pacing import Pace
from streamfraud.settings import Settings


class Scorer:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._names = settings, Layout(settings).names
        self._stages = history_stages(settings)
        self.tables = {name: table for s in self._stages for name, table in s.tables.items()}
        self.champion: Model | None = None
        self._pace = Pace()

    def features(self, batch: Batch) -> Rows:
        """Fold the batch into the state. Each row's features are as of its own arrival."""
        return self.rows(batch.transactions, [stage.roll(batch) for stage in self._stages])

    def rows(self, transactions: Transactions, histories: list[Array]) -> Rows:
        columns = [transactions.numbers, self._calendar(transactions.own_time), *histories]
        return Rows(np.ascontiguousarray(np.hstack(columns)), transactions.nominals, self._names)

    def decide(self, transactions: Transactions, clock: Array, rows: Rows) -> pa.Table:
        """The decisions, with the threshold and the features that each was made on."""
        count, champion = len(rows), self.champion
        thresholds = np.full(count, champion.card.threshold if champion else np.nan)
        if champion:
            scores = champion.score(rows)
            if budget := champion.card.budget:
                thresholds = self._pace.thresholds(budget, scores, clock)
            alerts = champion.alerts(rows, scores, thresholds)
            reasons = champion.reasons(rows, alerts, self._settings.alerts.reasons)
            decided = [scores, alerts, np.full(count, champion.card.id), reasons]
        else:
            reasons = pa.ListArray.from_arrays(np.zeros(count + 1, np.int32), pa.array([], REASON))
            decided = [pa.nulls(count), np.zeros(count, bool), pa.nulls(count), reasons]
        columns = [transactions.id, pa.array(transactions.own_time, TIME), *decided]
        decisions = pa.table(columns, schema=DECISION).append_column("threshold", [thresholds])
        return decisions.append_column("features", rows.to_struct())

    def recall(self, batch: Batch, served: pa.Table) -> None:
        """Count decisions that were made before a restart against the budget."""
        if self.champion and (budget := self.champion.card.budget):
            certain = np.where(served["alert"].to_numpy(), np.inf, -np.inf)
            self._pace.thresholds(budget, certain, batch.clock)

    def state(self) -> dict[str, Any]:
        tables = {name: table.state() for name, table in self.tables.items()}
        return {"tables": tables, "pace": vars(self._pace)}

    def restore(self, state: dict[str, Any]) -> None:
        for name, table in self.tables.items():
            table.restore(state["tables"].get(name) or table.state())
        self._pace = Pace(**state["pace"])

    def _calendar(self, time: Array) -> Array:
        """The hour, and the day from Monday as 0, in the schema's time zone."""
        if (zone := self._settings.fields.timezone) != "UTC":
            moments = pd.DatetimeIndex(time.view("M8[us]"), tz="UTC")
            time = moments.tz_convert(zone).tz_localize(None).asi8
        return np.column_stack([time % DAY // HOUR, (time // DAY + 3) % 7]).astype(np.float32)

"""Rows as served, in arrival order, and the labels given to them."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamfraud.events import APPROVE, DECLINE, REVIEW, UNKNOWN, Transactions
from streamfraud.ledger.log import Log
from streamfraud.ledger.outcomes import STATE, outcome
from streamfraud.ledger.segments import SegmentStore
from streamfraud.ledger.served import TEXT, completed, playbook_number
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.records import Column, conformed, records
from streamfraud.settings import Settings

UNSCORED = -1
_SMALL_TABLE = 1024  # Below this many rows, a table's own weight counts, so it takes in the next.

# `key` is the row's position plus 1, and `time` its labels' rank. The rest are as in `STATE`.
_JOINED = {
    "key": Column("u8"),
    "time": Column("i8"),
    "since": Column("i8"),
    "label": Column("i1"),
    "reported": Column("i8", blank=-1),
    "reviewed": Column("?"),
}
_ROW = {
    "key": Column("u8"),
    "time": Column("i8"),
    "frontier": Column("i8"),
    "alert": Column("i1"),
    "score": Column("f4", blank=UNSCORED),
    "declined": Column("?"),
    "reviewed": Column("?"),
    "flagged": Column("?"),  # By its score, whatever a rule said.
    "chance": Column("f4", blank=1),
}


class Ledger:
    """`rows` holds what joining a label needs. The decisions and features lie beside it as tables.

    A row ages from its `frontier`, the newest event time seen by its arrival. That never falls, so
    the mature rows are simply those before the position `mature`.
    """

    def __init__(self, settings: Settings, store: SegmentStore) -> None:
        keys = Column("u8", [settings.fields.key_names])
        self.rows = Log("rows", _ROW | {"keys": keys}, store, hashed=True)
        self.labels = Log("labels", _JOINED, store, hashed=False)
        self.frontier, self.mature = NEVER, 0
        self.store, self.settings = store, settings
        self._served: list[pa.Table] = []
        self.playbooks: dict[int, str] = {}

    def is_new(self, transactions: Transactions) -> Array:
        """Look among recent rows, and among those of the same date, however old."""
        horizon = self.frontier - self.settings.limits.duplicate_horizon
        times = np.sort(transactions.time)
        runs = [
            run
            for run in self.rows.index.runs
            if run.latest >= horizon
            or times.searchsorted(run.earliest) < times.searchsorted(run.latest + 1)
        ]
        new, found = np.zeros(len(transactions), bool), self.rows.find(transactions.key, runs)
        new[np.unique(transactions.key, return_index=True)[1]] = True
        # By the row's own time, since a replay may find the runs merged otherwise.
        known = np.flatnonzero(found >= 0)
        time = self.rows.take(found[known])["time"]
        new[known] &= (time < horizon) & (time != transactions.time[known])
        return new

    def admit(self, transactions: Transactions) -> Array:
        """Open a row for each transaction, to be completed by `record`. Returns their frontiers."""
        rows = np.empty(len(transactions), self.rows.dtype)
        rows["key"], rows["time"] = transactions.key, transactions.time
        rows["keys"], rows["alert"], rows["score"] = transactions.keys, UNSCORED, UNSCORED
        rows["declined"] = False
        rows["frontier"] = np.maximum.accumulate(transactions.time).clip(self.frontier)
        self.frontier = int(rows["frontier"].max(initial=self.frontier))
        self.rows.append(rows)
        return rows["frontier"]

    def take_playbooks(self, served: pa.Table) -> pa.Table:
        """Keep each playbook once, and give the decisions without it."""
        if TEXT not in served.column_names:
            return served
        for text in served[TEXT].drop_null().to_pylist():
            self.playbooks[playbook_number(text)] = text
        return served.drop_columns(TEXT)

    def record(self, served: pa.Table, actions: Array) -> Array:
        """Complete the rows last admitted, and return them."""
        rows = self.rows.tail[len(self.rows.tail) - len(served) :]
        if len(served):
            scores = served["score"].to_numpy()
            rows["alert"] = np.where(unscored := np.isnan(scores), UNSCORED, actions != APPROVE)
            rows["score"] = np.where(unscored, UNSCORED, scores)
            rows["declined"], rows["reviewed"] = actions == DECLINE, actions == REVIEW
            rows["flagged"], rows["chance"] = served["own"].to_numpy(), served["chance"].to_numpy()
            if self._served and len(self._served[-1]) < _SMALL_TABLE:
                served = pa.concat_tables([self._served.pop(), served]).combine_chunks()
            self._served.append(served)
        return rows

    def advance(self, watermark: int) -> Array:
        """The positions of the rows that mature by `watermark`."""
        start, limit = self.mature, watermark - self.settings.labels.maturity
        for first, part in self.rows.parts(start, self.rows.stop):
            self.mature = max(start, first + bisect_right(part["frontier"], limit))
            if self.mature < first + len(part):
                break
        return np.arange(start, self.mature)

    def label(self, positions: Array, states: Array) -> None:
        """Keep what is now known of these rows."""
        columns = {name: states[name] for name in _JOINED if name not in ("key", "time")}
        columns |= {"key": positions + 1, "time": states["rank"]}
        self.labels.append(records(self.labels.dtype, len(states), **columns))

    def state_of(self, positions: Array) -> Array:
        """What is known of each row. The label of one that has none is UNKNOWN."""
        at = self.labels.find((positions + 1).astype(np.uint64))
        states = records(STATE, len(at), label=UNKNOWN, rank=NEVER, reported=NEVER)
        found = self.labels.take(at[at >= 0])
        known = conformed(found, STATE)
        known["rank"] = found["time"]
        # Labels stored without a source were all reports.
        undated = found["reported"] == _JOINED["reported"].blank
        known["reported"][undated] = found["since"][undated]
        states[at >= 0], states["mature"] = known, positions < self.mature
        states["outcome"] = outcome(
            states["label"], states["mature"], self.settings.labels.presumed
        )
        return states

    def chunks(self, after: int) -> Iterator[tuple[int, Array]]:
        """The runs of rows, each with its first position, that hold any dated after this time."""
        for segment in self.rows.segments:
            if segment.latest > after:
                yield segment.first, self.rows.records(segment)
        if self._served:
            yield self.rows.sealed, self.rows.tail

    def served(self, position: int) -> tuple[int, pa.Table]:
        """The decisions and features of the run that holds this row, and its first position."""
        if position < self.rows.sealed:
            segment = self.rows.segments[self.rows.segment_at(position)]
            return segment.first, completed(self.store.table(f"{segment.name}.parquet"))
        return self.rows.sealed, pa.concat_tables(self._served)

    def features(self, position: int) -> list[str]:
        """The names of those that were served with this row."""
        if position < self.rows.sealed:
            schema = self.store.schema(
                f"{self.rows.segments[self.rows.segment_at(position)].name}.parquet"
            )
        else:
            schema = self._served[0].schema
        return list(schema.field("features").type.names)

    @property
    def is_full(self) -> bool:
        return max(len(self.rows.tail), len(self.labels.tail)) >= self.settings.ledger.segment_rows

    def seal(self, early: bool = False) -> None:
        """Move full tails to the store, and forget the segments that are past the retention.

        The rows' must go `early` before the features change, so that a table has one set of them.
        """
        rows, labels, size = self.rows, self.labels, self.settings.ledger.segment_rows
        if len(rows.tail) >= (1 if early else size):
            _, served = self.served(rows.sealed)
            self.store.put_table(f"{rows.seal().name}.parquet", served)
            self._served = []
        if len(labels.tail) >= size:
            labels.seal()
        oldest = self.frontier - self.settings.retention
        rows.forget_while(lambda segment: segment.stop <= self.mature and segment.latest < oldest)
        labels.forget_while(lambda segment: segment.greatest_key <= rows.first)

    def state(self) -> dict[str, Any]:
        return {
            "rows": self.rows.state(),
            "labels": self.labels.state(),
            "served": [pa.concat_tables(self._served)] if self._served else [],
            "frontier": self.frontier,
            "mature": self.mature,
            "playbooks": list(self.playbooks.items()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.rows.restore(state["rows"])
        self.labels.restore(state["labels"])
        self._served = list(map(completed, state["served"]))
        self.playbooks = dict(state.get("playbooks", ()))
        self.frontier, self.mature = state["frontier"], state["mature"]

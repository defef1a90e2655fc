"""The ledger: every scored transaction in arrival order, with its decision and its labels."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfraud.config import Settings
from streamfraud.domain.actions import APPROVE, BLOCKS, CHALLENGE, QUEUES
from streamfraud.domain.decisions import (
    SENT,
    SERVED,
    DecisionBatch,
    Decisions,
    completed,
    playbook_number,
    stacked,
)
from streamfraud.domain.events import EARLIER_PAYMENTS, FIRST_COMPUTED, FeatureRows, Transactions
from streamfraud.domain.timeline import is_unpaid
from streamfraud.ledger.blanking import blanked
from streamfraud.ledger.labels import LabelLog
from streamfraud.ledger.log import Log, are_erased
from streamfraud.ledger.numbers import packed
from streamfraud.ledger.outcome_log import OutcomeLog
from streamfraud.ledger.outcomes import if_paid, outcome
from streamfraud.ledger.segments import SegmentStore
from streamfraud.ledger.suspects import Suspects
from streamfraud.ledger.timeline import ActivityLog, CountedLog, Links, Timeline
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.program import Program
from streamfraud.primitives.records import RecordColumn

UNSCORED = -1
_SMALL_TABLE = 1024  # Smaller tables are merged with the next, to save Arrow's overhead per table.
_FRESH_STEPS = 64
_LOGS = ("rows", "labels", "outcomes", "timeline", "links", "activities", "counted", "suspects")

_ROW = {
    "key": RecordColumn("u8"),
    "time": RecordColumn("i8"),
    "frontier": RecordColumn("i8"),
    "alert": RecordColumn("i1"),
    "score": RecordColumn("f4", blank=UNSCORED),
    "declined": RecordColumn("?"),
    "reviewed": RecordColumn("?"),
    "challenged": RecordColumn("?"),  # Also `declined` where a backtest had the challenge stop it.
    "flagged": RecordColumn("?"),  # The score reached a threshold, whatever a rule decided.
    "chance": RecordColumn("f4", blank=1),
    "amount": RecordColumn("f4"),
    "digest": RecordColumn("u4"),
    "basis": RecordColumn("u4"),
    "stated": RecordColumn("i8", blank=NEVER),  # The record's own time, which may be after `time`.
    "clock": RecordColumn("i8", blank=NEVER),  # The event time at which it reached the engine.
}


class Ledger:
    """The stored transactions. `rows` has what a label join needs; tables hold the decisions.

    A row's age counts from the max event time when it arrived, stored as `frontier`. That never
    falls, so the mature rows are those before the position `mature`.

    The rows before the position `simulated` were decided by a backtest. Those actions never took
    effect: a payment among them that is marked as declined was really paid. The rows before
    `restored` have their real labels, which the backtest hid while it ran.

    `exact_from` has, for each feature that is served, the first row that had it with its whole
    history. A feature that still waits for a backfill is not in it.
    """

    def __init__(self, settings: Settings, store: SegmentStore) -> None:
        keys = RecordColumn("u8", [settings.fields.key_names])
        numbers = RecordColumn("u4", [settings.fields.numbers])  # See `numbers.packed`.
        earlier = RecordColumn("u1", [list(settings.fields.entities)])  # See `keep_earlier`.
        columns = _ROW | {"keys": keys, "numbers": numbers, "earlier": earlier}
        self.rows, self.suspects = Log("rows", columns, store, hashed=True), Suspects(store)
        self.labels, self.outcomes = LabelLog(store), OutcomeLog(store)
        self.timeline, self.links, self.counted = Timeline(store), Links(store), CountedLog(store)
        self.activities = ActivityLog(store, list(settings.fields.entities))
        self.logs: dict[str, Log] = {name: getattr(self, name) for name in _LOGS}
        self.exact_from: dict[str, int] = {}
        self.max_event_time, self.mature, self.erased = NEVER, 0, 0
        self.simulated = self.restored = 0
        self.store, self.settings = store, settings
        self._served: list[pa.Table] = []
        self._last_lookup: tuple[Transactions | None, int, Array] = None, 0, np.empty(0)
        self._fresh: list[DecisionBatch] = []
        self.playbooks: dict[int, str] = {}

    @property
    def names(self) -> list[str]:
        """The names of the ledger's files in the store, without their extensions."""
        return [name for log in self.logs.values() for name in log.names]

    def earlier(self, transactions: Transactions) -> Array:
        """For each transaction, the position of the earlier row with its id, or -1.

        A position past the ledger's end is in this batch. The search covers rows within the
        duplicate horizon, and older rows that have the same time.
        """
        keys = transactions.key
        horizon = self.max_event_time - self.settings.limits.duplicate_horizon
        if self._last_lookup[0] is transactions and self._last_lookup[1] == self.rows.stop:
            return self._last_lookup[2]
        times = np.sort(transactions.own_time)
        runs = [
            run
            for run in self.rows.index.runs
            if run.latest >= horizon
            or times.searchsorted(run.earliest) < times.searchsorted(run.latest + 1)
        ]
        found = self.rows.find(keys, runs)
        if len(known := np.flatnonzero(found >= 0)):
            # Check the row itself, since index runs may be merged differently in a replay.
            rows, time = self.rows.take(found[known]), transactions.own_time[known]
            is_other = (
                (rows["frontier"] < horizon) & (rows["time"] != time) & (rows["stated"] != time)
            )
            found[known[is_other]] = -1
        _, firsts, same = np.unique(keys, return_index=True, return_inverse=True)
        again, first = firsts[same] != np.arange(len(keys)), firsts[same]
        found[again] = np.where(found[first] < 0, self.rows.stop + first, found[first])[again]
        self._last_lookup = transactions, self.rows.stop, found
        return found

    def plan_earlier(self, program: Program, key: Array, out: Array) -> int:
        """Has a program set `out[0]` to -1 unless `earlier` may find `key[0]`.

        Returns the latest time of the rows that it leaves out, as past the duplicate horizon.
        """
        horizon = self.max_event_time - self.settings.limits.duplicate_horizon
        runs = self.rows.index.runs
        self.rows.plan_find(program, key, [run for run in runs if run.latest >= horizon], out)
        return max((run.latest for run in runs if run.latest < horizon), default=NEVER)

    def admit(self, transactions: Transactions, start: int, watermark: int) -> Array:
        """Open rows for `record` to complete. Returns each one's clock, from `start` on."""
        rows = np.empty(len(transactions), self.rows.dtype)
        rows["key"], rows["time"] = transactions.key, transactions.time
        rows["keys"], rows["alert"], rows["score"] = transactions.keys, UNSCORED, UNSCORED
        rows["declined"], rows["stated"] = False, transactions.own_time
        rows["frontier"] = np.maximum(np.maximum.accumulate(transactions.time), self.max_event_time)
        self.max_event_time = int(rows["frontier"].max(initial=self.max_event_time))
        rows["numbers"], rows["earlier"] = packed(transactions.numbers), 0
        rows["clock"] = clock = rows["frontier"].clip(start, watermark)
        self.rows.append(rows)
        return np.asarray(clock)

    def record(self, served: Decisions, transactions: Transactions) -> Array:
        """Complete the rows last admitted, and return them."""
        rows, lines = self.rows.tail[len(self.rows.tail) - len(served) :], served.lines
        if not len(served):
            return rows
        unscored, actions = np.isnan(lines["score"]), lines["action"]
        rows["alert"] = np.where(unscored, UNSCORED, actions != APPROVE)
        rows["score"] = np.where(unscored, UNSCORED, lines["score"])
        rows["declined"], rows["reviewed"] = BLOCKS[actions], QUEUES[actions]
        rows["challenged"] = actions == CHALLENGE
        rows["flagged"], rows["chance"] = lines["own"], lines["chance"]
        rows["amount"] = served.rows.numbers[:, 0] if self.settings.fields.amount else 1
        rows["digest"], rows["basis"] = transactions.digest, transactions.basis
        self.keep_earlier(served.rows)
        for text in served.playbooks:
            self.playbooks[playbook_number(text)] = text
        if self._fresh and not _are_alike(served, self._fresh[0]):
            self._tables()
        if isinstance(served, DecisionBatch) and len(served) < _SMALL_TABLE:
            self._fresh.append(served)
        else:
            self._tables().append(served.table)
        if len(self._fresh) >= _FRESH_STEPS:
            self._tables()
        return rows

    def keep_earlier(self, features: FeatureRows) -> None:
        """Give the last rows each entity's count of earlier payments plus 1, or 0 if unknown."""
        earlier = self.rows.tail["earlier"][len(self.rows.tail) - len(features) :]
        for at, entity in enumerate(self.settings.fields.entities):
            if (name := EARLIER_PAYMENTS + entity) in self.exact_from and name in features.names:
                counts = features.numbers[:, features.names.index(name)]
                earlier[:, at] = np.minimum(np.fmax(counts + 1, 0), 255)

    def _tables(self) -> list[pa.Table]:
        """The decision tables of the unsealed rows, after converting any fresh batches."""
        if self._fresh:
            table, self._fresh = DecisionBatch.join(self._fresh).table, []
            if self._served and len(self._served[-1]) < _SMALL_TABLE:
                table = stacked([self._served.pop(), table]).combine_chunks()
            self._served.append(table)
        return self._served

    def decisions(self, start: int, stop: int) -> Callable[[], pa.Table]:
        """Return a function that reads these rows' decisions. It may run on another thread."""
        first, parts = self.rows.sealed, []
        segments = [s for s in self.rows.segments[self.rows.segment_at(start) :] if s.first < stop]
        for table in self._tables() if stop > first else ():
            if first < stop and first + len(table) > start:
                parts.append(table.select(SENT)[max(start - first, 0) : stop - first])
            first += len(table)

        def read() -> pa.Table:
            sealed = [
                completed(self.store.table(f"{s.name}.parquet", SENT)).select(SENT)[
                    max(start - s.first, 0) : stop - s.first
                ]
                for s in segments
            ]
            return pa.concat_tables([*sealed, *parts] or [SERVED.empty_table().select(SENT)])

        return read

    def advance(self, watermark: int) -> Array:
        """Mature the rows that are old enough at `watermark`, and return their positions."""
        start, self.mature = self.mature, self.mature_at(watermark)
        return np.arange(start, self.mature)

    def mature_at(self, watermark: int) -> int:
        """The position of the first row that is still too young at `watermark`."""
        start = stop = self.mature
        limit = watermark - self.settings.labels.maturity
        for first, part in self.rows.parts(start, self.rows.stop):
            frontiers = part["frontier"]
            if start >= first and frontiers[start - first] > limit:
                break
            stop = max(start, first + bisect_right(frontiers, limit))
            if stop < first + len(part):
                break
        return stop

    def state_of(self, positions: Array) -> Array:
        """The `STATE` of each row. A row without a label has the label UNKNOWN."""
        states = self.labels.states(positions)
        states["mature"] = positions < self.mature
        presumed = self.settings.labels.presumed
        states["outcome"] = outcome(states["label"], states["mature"], presumed)
        if self.timeline.stop:
            states["unpaid"] = is_unpaid(self.timeline.seen(positions))
            states["outcome"] = if_paid(states["outcome"], states["unpaid"], states["reviewed"])
        return states

    def first_at(self, times: Array) -> Array:
        """For each time, the position of the first row that arrived then or later."""
        positions = np.full(len(times), self.rows.first)
        for _, rows in self.rows.runs(self.rows.first):
            positions += clocks_of(rows).searchsorted(times)
        return positions

    def chunks(self, after: int) -> Iterator[tuple[int, Array]]:
        """Yield (first position, rows) for each segment with rows after this time, then the tail.

        A restored row is shown as it really went: not declined, and with a `chance` of 1.
        """
        for segment in self.rows.segments:
            if segment.latest > after:
                yield segment.first, self._as_paid(segment.first, self.rows.records(segment))
        if len(self.rows.tail):
            yield self.rows.sealed, self._as_paid(self.rows.sealed, self.rows.tail)

    def _as_paid(self, first: int, rows: Array) -> Array:
        if (count := self.restored - first) > 0:
            rows = rows.copy()
            rows["declined"][:count], rows["chance"][:count] = False, 1
        return rows

    def served(self, position: int) -> tuple[int, pa.Table]:
        """The first position, and the decisions and features, of this row's segment or tail."""
        if position < self.rows.sealed:
            segment = self.rows.segments[self.rows.segment_at(position)]
            return segment.first, completed(self.store.table(f"{segment.name}.parquet"))
        return self.rows.sealed, stacked(self._tables())

    def fields_at(self, position: int) -> tuple[list[str], list[str]]:
        """The names of the numbers and of the keys that this row's record has."""
        columns = self.rows.columns_at(position)
        return columns["numbers"].axes[0] if "numbers" in columns else [], columns["keys"].axes[0]

    def clear_fields(self, position: int) -> list[str]:
        """The numeric and nominal fields that were served with this row, except for hashed ones."""
        if position < self.rows.sealed:
            segment = self.rows.segments[self.rows.segment_at(position)]
            schema = self.store.schema(f"{segment.name}.parquet")
        else:
            schema = self._tables()[-1].schema
        features, keys = schema.field("features").type, self.fields_at(position)[1]
        hashed = self.settings.fields.hidden | {key.removeprefix("entity ") for key in keys}
        texts = [f.name for f in features if f.type == pa.string() and f.name not in hashed]
        return [*features.names[: features.names.index(FIRST_COMPUTED)], *texts]

    def fields_of(self, position: int, names: list[str]) -> tuple[pa.Table, Array]:
        """These fields, and the times, of the rows in this row's sealed segment."""
        segment = self.rows.segments[self.rows.segment_at(position)]
        columns = ["time", *(f"features.{name}" for name in names)]
        table = self.store.table(f"{segment.name}.parquet", columns)
        fields = pa.Table.from_struct_array(table["features"]) if names else pa.table({})
        return fields, table["time"].cast(pa.int64()).to_numpy()

    def rules_of(self, policy: int, table: str = "rules") -> list[dict[str, Any]]:
        """The rules, or the segments, of the policy with this number, as the config had them."""
        return list(msgspec.json.decode(self.playbooks.get(policy, "{}")).get(table, ()))

    def amounts(self, positions: Array) -> Array:
        """Each row's amount, or NaN if it has none or was stored without it."""
        rows = self.rows.take(positions)
        has_amount = bool(self.settings.fields.amount) & (rows["digest"] != 0)
        return np.where(has_amount, rows["amount"], np.nan)

    def erase(self, positions: Array) -> None:
        """Erase these rows. Rows in sealed segments are only hidden until `purge` runs."""
        rows, has_amount = self.rows, bool(self.settings.fields.amount)
        if len(positions) and positions[-1] >= rows.sealed:
            gone = np.isin(np.arange(rows.sealed, rows.stop), positions)
            self._served = [blanked(self.served(rows.sealed)[1], gone, has_amount)]
        rows.erase(positions)
        self.erased += len(positions)

    def purge(self) -> None:
        """Rewrite files with hidden rows. It may run beside the engine, but not during `seal`."""
        for segment, gone in self.rows.to_purge():
            table = self.store.table(name := f"{segment.name}.parquet")
            self.store.put_table(name, blanked(table, gone, bool(self.settings.fields.amount)))
        for log in self.logs.values():
            log.purge()

    @property
    def is_full(self) -> bool:
        longest = max(len(log.tail) for log in self.logs.values())
        return longest >= self.settings.ledger.segment_rows

    def seal(self, early: bool = False) -> None:
        """Move full tails to the store, and forget the segments that are past the retention.

        Seal `early` before the schema changes, so that each segment has a single set of fields.
        """
        rows, size = self.rows, self.settings.ledger.segment_rows
        if len(rows.tail) >= (1 if early else size):
            _, served = self.served(rows.sealed)
            self.store.put_table(f"{rows.seal().name}.parquet", served)
            self._served = []
        oldest = self.max_event_time - self.settings.retention
        rows.forget_while(lambda segment: segment.stop <= self.mature and segment.latest < oldest)
        for log in self.logs.values():
            if len(log.tail) >= size:
                log.seal()
        for log in (self.labels, self.outcomes, self.timeline, self.counted, self.suspects):
            log.forget_while(lambda segment: segment.greatest_key <= rows.first)
        for log in (self.links, self.activities):
            log.forget_while(lambda segment: segment.latest < oldest)

    def state(self) -> dict[str, Any]:
        return {
            **{name: log.state() for name, log in self.logs.items()},
            "exact_from": list(self.exact_from.items()),
            "served": [stacked(self._served)] if self._tables() else [],
            "frontier": self.max_event_time,
            "mature": self.mature,
            "erased": self.erased,
            "simulated": self.simulated,
            "restored": self.restored,
            "playbooks": list(self.playbooks.items()),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name in self.logs.keys() & state.keys():
            self.logs[name].restore(state[name])
        self._served = list(map(completed, state["served"]))
        self.playbooks = dict(state.get("playbooks", ()))
        self.max_event_time, self.mature = state["frontier"], state["mature"]
        self.erased = state.get("erased", 0)
        self.simulated = state.get("simulated", 0)
        self.restored = state.get("restored", 0)
        self.exact_from = dict(state.get("exact_from", ()))
        # Before format 3, records had no numbers, and outcomes had no log.
        if "outcomes" not in state and self.rows.stop:
            self.outcomes.is_whole, tail = False, self.rows.tail
            if len(tail) and (names := self.settings.fields.numbers):
                served = FeatureRows.from_struct(self._served[0]["features"])
                tail["numbers"] = packed(served.select(names, 0).numbers)
                tail["numbers"][are_erased(tail, np.arange(self.rows.sealed, self.rows.stop))] = 0


def clocks_of(rows: Array) -> Array:
    """Each row's clock. Before format 3 it was not stored, and the max event time stands in."""
    return np.where(rows["clock"] == NEVER, rows["frontier"], rows["clock"])


def _are_alike(new: Decisions, old: DecisionBatch) -> bool:
    """Whether two batches had the same policy and features, and so can be joined."""
    is_batch = isinstance(new, DecisionBatch)
    return is_batch and new.playbooks == old.playbooks and new.rows.names == old.rows.names

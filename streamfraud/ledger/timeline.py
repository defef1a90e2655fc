"""Stores what became of each payment, the other ids that name it, and customers' activities."""

from collections import Counter
from typing import Any

import numpy as np

from streamfraud.domain.timeline import KIND_NAME, Activities, Kind
from streamfraud.ledger.chains import links
from streamfraud.ledger.log import Log
from streamfraud.ledger.segments import SegmentStore
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.records import RecordColumn, carry_over, joined, records

MOST_EVENTS = 200  # Of one payment. Past that, only an event of a kind that it has not had is kept.

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TIMELINE = {
    "key": RecordColumn("u8"),  # The row's position plus 1.
    "stated": RecordColumn("i8"),  # The event's own time, or NEVER.
    "time": RecordColumn("i8"),  # When it counts as known, which is not before its payment.
    "kind": RecordColumn("i1"),
    "source": RecordColumn("i1"),
    "tag": RecordColumn("u4"),  # Tells the payment's events apart, as `dispute_tags` does labels.
    "is_repeat": RecordColumn("?"),  # It only gives an earlier time to an event before it.
    "seen": RecordColumn("u2"),  # A bit for each kind that the row has had, this one included.
    "previous": RecordColumn("i8"),  # The position of the row's record before this one, or -1.
}
_LINKS = {
    "key": RecordColumn("u8"),  # The hash of a processor's id.
    "row": RecordColumn("i8"),
    "time": RecordColumn("i8"),  # The row's, so that the link is kept for as long.
    "rank": RecordColumn("i8"),  # Of two links for one id, the one with the higher rank holds.
}
_ACTIVITIES = {
    "key": RecordColumn("u8"),
    "time": RecordColumn("i8"),
    "kind": RecordColumn(KIND_NAME),
}
_COUNTED = {
    "key": RecordColumn("u8"),  # The position of the first row that counted the event, plus 1.
    "time": RecordColumn("i8"),
    "status": RecordColumn("i1"),  # Its `Kind`, or 0 for an activity.
    "position": RecordColumn("i8"),  # Of the status's row, or of the activity.
}


class Timeline(Log):
    """A log of payments' events. A row's newest record has all its kinds, and links to the rest.

    It holds no id, so an erased row's events cannot be traced. `counts` has the total of each kind.
    """

    def __init__(self, store: SegmentStore) -> None:
        super().__init__("timeline", _TIMELINE, store, hashed=False)
        self.counts = Counter[str]()

    def seen(self, rows: Array) -> Array:
        """For the row at each position, a bit for each `Kind` of event that it has had."""
        seen = np.zeros(len(rows), np.uint16)
        if self.stop:
            at = self._newest_of(rows)
            if (has_any := at >= 0).any():
                seen[has_any] = self.take(at[has_any])["seen"]
        return seen

    def of(self, rows: Array) -> Array:
        """All the records of these distinct rows."""
        at, parts = self._newest_of(rows), [np.empty(0, self.dtype)]
        while len(at := at[at >= self.first]):
            parts.append(self.take(at))
            at = parts[-1]["previous"]
        return joined(parts)

    def news(self, events: Array) -> tuple[Array, Array]:
        """Picks out the records that add to what is stored, by time, and fills in their `seen`.

        Returns their indices in `events`, and what each one's row had seen before it.
        """
        rows, kinds = events["key"].astype(np.int64) - 1, events["kind"].astype(np.uint16)
        seen, bits = self.seen(rows), np.uint16(1) << kinds
        may_repeat = seen & bits != 0
        at = self._without_repeats(events, may_repeat)
        at = at[np.lexsort((events["kind"][at], events["time"][at], rows[at]))]
        rows, after, step = rows[at], seen[at] | bits[at], 1
        while (same := rows[step:] == rows[:-step]).any():
            after[step:] |= after[:-step] * same
            step *= 2
        events["seen"][at], before = after, seen[at]
        follows = np.flatnonzero(rows[1:] == rows[:-1])
        before[follows + 1] = after[follows]
        return at, before

    def _without_repeats(self, events: Array, may_repeat: Array) -> Array:
        """Returns the indices of the events to store, and fills in `is_repeat`."""
        stored = self.of(np.unique(events["key"][may_repeat]).astype(np.int64) - 1)
        both = joined([stored, events])
        names = both["key"] * _MIXER + (
            both["tag"].astype(np.uint64) << 8 | both["kind"].view("u1")
        )
        # Of an event's copies, the earliest that has a time stands. A stored one wins a tie.
        order = np.argsort(np.where(both["stated"] == NEVER, -NEVER, both["stated"]), stable=True)
        at = np.sort(order[np.unique(names[order], return_index=True)[1]]) - len(stored)
        at = at[at >= 0]
        events["is_repeat"] = np.isin(names[len(stored) :], names[: len(stored)])
        keys, lengths = np.unique(stored["key"], return_counts=True)
        is_full = may_repeat & np.isin(events["key"], keys[lengths >= MOST_EVENTS])
        return np.asarray(at[~is_full[at]])

    def keep(self, events: Array) -> None:
        """Stores the records that `news` picked out, in that order."""
        rows = events["key"].astype(np.int64) - 1
        events["previous"] = links(rows, self._newest_of(rows), self.stop)
        self.append(events)
        counts = np.bincount(events["kind"][~events["is_repeat"]]).tolist()
        self.counts.update({Kind(kind).word: count for kind, count in enumerate(counts) if count})

    def state(self) -> dict[str, Any]:
        return super().state() | {"counts": dict(self.counts)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.counts = Counter(state["counts"])

    def _newest_of(self, rows: Array) -> Array:
        return self.find((rows + 1).astype(np.uint64))


class Links(Log):
    """A log that leads from a processor's id for a payment to the payment's row."""

    def __init__(self, store: SegmentStore) -> None:
        super().__init__("links", _LINKS, store, hashed=True)

    def rows_of(self, keys: Array) -> Array:
        """The position of the row that each id is linked to, or -1."""
        at = self.find(keys)
        at[at >= 0] = self.take(at[at >= 0])["row"]
        return at

    def add(self, keys: Array, rows: Array, times: Array, ranks: Array) -> Array:
        """Links ids to rows, unless a link that ranks as high holds. Returns the newly linked."""
        new = records(self.dtype, len(keys), key=keys, row=rows, time=times, rank=ranks)
        new = new[np.lexsort((rows, ranks))[::-1]]
        new = new[np.unique(new["key"], return_index=True)[1]]
        at = self.find(new["key"])
        is_news, held = at < 0, self.take(at[at >= 0])
        is_news[at >= 0] = new["rank"][at >= 0] > held["rank"]
        self.append(new[is_news])
        return np.asarray(new["key"][at < 0])


class ActivityLog(Log):
    """A log of activities, with the hashes of their entities."""

    def __init__(self, store: SegmentStore, entities: list[str]) -> None:
        self._keys = {"keys": RecordColumn("u8", [[f"entity {name}" for name in entities]])}
        super().__init__("activities", _ACTIVITIES | self._keys, store, hashed=True)

    def add(self, activities: Activities) -> Array:
        """Stores the activities that are not repeats, and returns their records."""
        given = {"keys": RecordColumn("u8", [[f"entity {name}" for name in activities.entities]])}
        keys = carry_over({"keys": activities.keys}, len(activities), given, self._keys)
        columns = {"key": activities.key, "time": activities.time, "kind": activities.kind}
        new = records(self.dtype, len(activities), **columns, **keys)
        new = new[np.sort(np.unique(new["key"], return_index=True)[1])]
        self.append(new := new[self.find(new["key"]) < 0])
        return new


class CountedLog(Log):
    """A log of the events that features counted, in that order. Only a backfill reads it."""

    def __init__(self, store: SegmentStore) -> None:
        super().__init__("counted", _COUNTED, store, hashed=False, indexed=False)

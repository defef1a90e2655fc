"""Finds the ledger row of each payment's event, and holds the events whose payment is not known."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from streamfraud.config import Settings
from streamfraud.domain.events import Step
from streamfraud.domain.timeline import EVENT, IDS
from streamfraud.ledger.ledger import Ledger
from streamfraud.ledger.waiting import Orphans, patience, tells_the_time
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.records import conformed, joined

# An event that waits for the id `key`, since the time `due`.
_WAITING = np.dtype([("key", "u8"), *EVENT.descr, ("due", "i8")])
_NONE = np.empty(0, _WAITING)


class Matcher:
    """Matches events to rows by any of their ids, and links their other ids to those rows.

    An event without a row waits under each of its ids, until a payment or a link has that id.
    `dropped` counts those that have ever expired or been evicted.
    """

    def __init__(self, settings: Settings, ledger: Ledger, counts: Counter[str]) -> None:
        self._settings, self._ledger, self._counts = settings, ledger, counts
        self._orphans = {name: Orphans(_WAITING) for name in IDS}
        self.dropped = 0

    @property
    def waiting(self) -> int:
        return len(self._orphans[IDS[0]])

    @property
    def pools(self) -> list[Orphans]:
        return list(self._orphans.values())

    def match(self, step: Step, start: int) -> tuple[Array, Array]:
        """Returns the events that now have a row, maybe more than once, and those rows' positions.

        Admit the step's rows beforehand. `start` is the watermark before the step.
        """
        events = self._pop(step.transactions.key)
        if len(step.events):
            events = joined([conformed(step.events, _WAITING), events])
        matched, positions = [], np.empty(0, np.int64)
        while len(events):
            rows, is_direct = self._locate(events)
            self._wait(events[rows < 0])
            matched.append(events := events[rows >= 0])
            positions = rows[rows >= 0]
            events = self._pop(self._link(events, positions, is_direct[rows >= 0]))
        if self.waiting:
            self._age(step, start)
        events = joined([events, *matched]) if matched else events
        if events[IDS[1]].any():  # A link that found an event's row may have been moved since.
            positions = self._locate(events)[0]
        return events, positions

    def waiting_for(self, keys: Array) -> Array:
        return np.concatenate([pool.of(keys) for pool in self._orphans.values()])

    def drop(self, keys: Array) -> None:
        """Drops the events that wait for these ids, or for any id that those events tie to them."""
        while len(events := self._pop(keys)):
            keys = _ids(events).ravel()

    def state(self) -> dict[str, Any]:
        pools = {name: pool.state() for name, pool in self._orphans.items()}
        return pools | {"dropped": self.dropped}

    def restore(self, state: dict[str, Any]) -> None:
        for name, pool in self._orphans.items():
            pool.restore(conformed(state[name], _WAITING))
        self.dropped = state["dropped"]

    def _locate(self, events: Array) -> tuple[Array, Array]:
        """Returns each event's row or -1, and whether the event has that row's own id."""
        ledger, rows = self._ledger, np.full(len(events), -1)

        def look(find: Callable[[Array], Array]) -> None:
            for name in IDS:
                if len(at := np.flatnonzero((rows < 0) & (events[name] != 0))):
                    rows[at] = find(events[name][at])

        look(ledger.rows.find)
        is_direct = rows >= 0
        if ledger.links.stop and not is_direct.all():
            look(ledger.links.rows_of)
            rows[rows < ledger.rows.first] = -1
        return rows, is_direct

    def _link(self, events: Array, rows: Array, is_direct: Array) -> Array:
        """Links the events' ids to their rows. Returns the ids that had no link before.

        One intent may serve several payments. It then stands for the latest to name it.
        """
        if not events[IDS[1]].any():
            return events["key"][:0]
        ids = _ids(events)
        at, column = np.nonzero(ids * (events[IDS[1]] != 0)[:, None])
        keys = ids[at, column]
        is_foreign = self._ledger.rows.find(keys) < 0
        keys, at = keys[is_foreign], at[is_foreign]
        times = self._ledger.rows.take(rows[at])["time"]
        return self._ledger.links.add(keys, rows[at], times, np.where(is_direct[at], times, NEVER))

    def _wait(self, events: Array) -> None:
        if not len(events):
            return
        held = self._orphans[IDS[0]].of(events[IDS[0]])
        both = conformed(np.concatenate([held, events]), EVENT).view(f"V{EVENT.itemsize}")
        firsts = np.sort(np.unique(both, return_index=True)[1]) - len(held)
        events = events[firsts[firsts >= 0]]
        events["due"] = NEVER
        for name, pool in self._orphans.items():
            events["key"] = events[name]
            pool.add(events[events["key"] != 0])

    def _pop(self, keys: Array) -> Array:
        found = [pool.pop(keys) for pool in self._orphans.values() if len(pool) and len(keys)]
        return joined(found) if any(map(len, found)) else _NONE

    def _age(self, step: Step, start: int) -> None:
        oldest = step.watermark - patience(self._settings)
        for name, pool in self._orphans.items():
            if tells_the_time(step, start):
                pool.start_waiting(step.watermark)
            expired = pool.expire(oldest)
            evicted = pool.evict(self._settings.limits.waiting_labels)
            if name == IDS[0] and expired + evicted:
                self._counts.update({"events expired": expired, "events evicted": evicted})
                self.dropped += expired + evicted


def _ids(events: Array) -> Array:
    return np.column_stack([events[name] for name in IDS])

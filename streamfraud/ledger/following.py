"""Takes payments' events and activities into the ledger, and says when features count each."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfraud.config import Settings
from streamfraud.domain.events import FRAUD, LABEL, Step
from streamfraud.domain.timeline import (
    COUNTED,
    KIND_NAME,
    REPORTS,
    CountedEvents,
    Kind,
    is_unpaid,
)
from streamfraud.ledger.labels import dispute_tags
from streamfraud.ledger.ledger import Ledger
from streamfraud.ledger.matching import Matcher
from streamfraud.ledger.outcomes import STATUS_CHANGE
from streamfraud.ledger.waiting import Early
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.keys import KeyIndex
from streamfraud.primitives.records import conformed, records

# An event that is not counted yet, with the columns of a `CountedLog`. No one looks for its `key`.
_UNCOUNTED = np.dtype([("key", "u8"), ("due", "i8"), ("status", "i1"), ("position", "i8")])
_LINK, _IS_REPORT = int(Kind.LINK), np.isin(list(Kind), REPORTS)
_NAMES = np.array([COUNTED.get(kind, "") for kind in Kind], KIND_NAME)


@dataclass(frozen=True)
class News:
    """What a step's events add: timeline `records`, fraud `labels`, and `STATUS_CHANGE`s."""

    records: Array
    labels: Array
    changes: Array


class Follower:
    """Follows payments through their lives, and customers through their activities.

    An event is stored as soon as its payment is known. Features count it once event time has
    reached it, and never for its own payment.
    """

    def __init__(self, settings: Settings, ledger: Ledger, counts: Counter[str]) -> None:
        self._ledger, self._counts = ledger, counts
        self.matcher = Matcher(settings, ledger, counts)
        self._uncounted, self._most = Early(_UNCOUNTED), settings.limits.waiting_labels

    @property
    def held(self) -> int:
        """The number of events that wait for their payment, or for their time to be counted."""
        return self.matcher.waiting + len(self._uncounted)

    def has_work(self, step: Step) -> bool:
        return bool(self.held or len(step.events) or step.activities)

    def read(self, step: Step, start: int) -> News | None:
        """Works out what is new in the step's events. `start` is the watermark before the step.

        Admit the step's rows beforehand. The ledger's statuses do not change until `keep`.
        """
        ledger = self._ledger
        events, positions = self.matcher.match(step, start)
        if not (is_event := events["kind"] != _LINK).any():
            return None
        events, positions = events[is_event], positions[is_event]
        rows = ledger.rows.take(positions)
        labels = as_fraud_labels(events, rows["key"])
        new = records(ledger.timeline.dtype, len(rows), key=positions + 1, stated=events["time"])
        new["kind"], new["source"], new["tag"] = (
            events["kind"],
            events["source"],
            dispute_tags(labels),
        )
        is_dated = events["time"] != NEVER
        new["time"] = np.where(is_dated, events["time"], start).clip(rows["time"])

        at, seen_before = ledger.timeline.news(new)
        new, labels, unpaid = new[at], labels[at], is_unpaid(new["seen"][at])
        changes = records(STATUS_CHANGE, len(at), position=positions[at], unpaid=unpaid)
        changes["due"] = new["time"].clip(max=step.watermark)
        return News(new, labels[_IS_REPORT[new["kind"]]], changes[unpaid != is_unpaid(seen_before)])

    def keep(self, news: News | None, step: Step) -> None:
        """Stores the `news` and the step's activities, and queues them to be counted."""
        ledger = self._ledger
        if news and len(new := news.records):
            ledger.timeline.keep(new)
            self._counts["events joined"] += len(new := new[~new["is_repeat"]])
            new = new[_NAMES[new["kind"]] != b""]
            self._queue(new["time"], new["kind"], new["key"] - 1)
        if step.activities:
            first = ledger.activities.stop
            new = ledger.activities.add(step.activities)
            self._queue(new["time"], 0, first + np.arange(len(new)))
            self._counts["activities kept"] += len(new)

    def due(self, clock: Array, watermark: int, blind: bool) -> CountedEvents | None:
        """Returns what the ledger's last rows, which arrive at `clock`, are the first to count.

        If `blind`, as a backtest is, a declined payment never reached its issuer.
        """
        ledger, first = self._ledger, self._ledger.rows.stop - len(clock)
        if not len(clock) and len(self._uncounted) > self._most:  # No payment moves event time.
            watermark = -NEVER
        if not len(due := self._uncounted.pop_due(watermark)):
            return None
        is_fresh = (due["status"] != 0) & (due["position"] >= first)
        if blind:  # The events of this step's rows wait until it is known which were declined.
            self._uncounted.add(due[is_fresh])
            due, is_fresh = due[~is_fresh], is_fresh[~is_fresh]
        counted = conformed(due, ledger.counted.dtype)
        before = np.maximum(
            first + clock.searchsorted(due["due"]), (due["position"] + 1) * is_fresh
        )
        counted["key"], counted["time"] = before + 1, due["due"]
        ledger.counted.append(counted := counted[np.argsort(before, stable=True)])
        return counted_events(ledger, counted, first, range(ledger.rows.stop if blind else 0))

    def coming(self, most: int) -> tuple[CountedEvents | None, int]:
        """Returns the events that features count next, in order, and changes nothing.

        Also returns the event time before which there is no other, unless a step brings one.
        """
        if not len(self._uncounted):
            return None, -NEVER
        if len(self._uncounted) > 16 * most:
            return None, self._uncounted.first_due
        due = self._uncounted.state()
        counted = conformed(
            due := due[np.argsort(due["due"], stable=True)], self._ledger.counted.dtype
        )
        counted["time"] = due["due"]
        return counted_events(self._ledger, counted, 0, range(0)), -NEVER

    def first_due(self, step: Step) -> Array:
        """When features first count an event of each of the step's transactions."""
        keys, index = step.transactions.key, KeyIndex()
        slots, due = index.add(keys), np.full(len(keys), -NEVER)
        for events in (self.matcher.waiting_for(keys), step.events):
            found = index.find(events["id"])
            counts = (found >= 0) & np.isin(events["kind"], list(COUNTED))
            np.minimum.at(due, found[counts], events["time"][counts])
        return np.asarray(due[slots])

    def state(self) -> dict[str, Any]:
        return {"uncounted": self._uncounted.state(), "orphans": self.matcher.state()}

    def restore(self, state: dict[str, Any] | None) -> None:
        if state:
            self._uncounted.restore(state["uncounted"])
            self.matcher.restore(state["orphans"])

    def _queue(self, times: Array, statuses: Array | int, positions: Array) -> None:
        if len(times):
            columns = {"due": times, "status": statuses, "position": positions}
            self._uncounted.add(records(_UNCOUNTED, len(times), key=1, **columns))


def as_fraud_labels(events: Array, keys: Array) -> Array:
    """The `LABEL` that each event gives the payment with its key, if the event is a report."""
    labels = records(LABEL, len(events), key=keys, time=events["time"], label=FRAUD)
    labels["dispute"] = events["reference"] ^ events["kind"].astype(np.uint64)
    return labels


def counted_events(ledger: Ledger, counted: Array, first: int, simulated: range) -> CountedEvents:
    """Gives records of `ledger.counted` their entities, for a batch that starts at the row `first`.

    The statuses of declined rows are left out if those rows are among the `simulated`.
    """
    positions, is_status = counted["position"], counted["status"] != 0
    is_kept = positions >= np.where(is_status, ledger.rows.first, ledger.activities.first)
    counted, positions, is_status = counted[is_kept], positions[is_kept], is_status[is_kept]
    rows = ledger.rows.take(positions[is_status])
    activities = ledger.activities.take(positions[~is_status])

    entities = activities["keys"].shape[1]
    keys, kind = np.empty((len(counted), entities), np.uint64), _NAMES[counted["status"]]
    keys[is_status], keys[~is_status] = rows["keys"][:, :entities], activities["keys"]
    kind[~is_status] = activities["kind"]
    is_hidden = is_status & (positions >= simulated.start) & (positions < simulated.stop)
    is_hidden[is_status] &= rows["declined"]
    columns = counted["key"].astype(np.int64) - 1 - first, counted["time"], kind, keys
    return CountedEvents(*(column[~is_hidden] for column in columns))

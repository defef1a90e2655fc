"""Joins labels to their rows and matures rows, each at its exact event time within a batch."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfraud.config import Settings
from streamfraud.domain.events import LABEL, UNKNOWN, VOID, Outcomes, Step
from streamfraud.ledger.ledger import Ledger
from streamfraud.ledger.numbers import unpacked
from streamfraud.ledger.outcomes import EVENT, MATURES, PAID, STATE, STATUS_CHANGE, UNPAID, follow
from streamfraud.ledger.waiting import WAITING, Early, Orphans, patience, tells_the_time
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.keys import KeyIndex
from streamfraud.primitives.records import conformed, records

_SAME_STATUSES = np.empty(0, STATUS_CHANGE)


@dataclass(frozen=True)
class Changes:
    """A batch's label and maturity events, in order: each row and its `STATE` before and after."""

    position: Array
    was: Array
    now: Array


class Joiner:
    """Joins labels to ledger rows, and holds those that are not due or have no transaction yet.

    In a backtest, `blind` drops declined rows' labels, which would never have arrived in real life.
    """

    blind = False

    def __init__(self, settings: Settings, ledger: Ledger, counts: Counter[str]) -> None:
        self._settings, self._ledger, self._counts = settings, ledger, counts
        self._early, self._orphans = Early(), Orphans()
        self._newest = NEVER
        none, states = np.empty(0, np.int64), np.empty(0, STATE)
        no_changes = Changes(none, states, states)
        self._nothing = _outcomes(ledger.rows.tail[:0], none, none, no_changes), no_changes

    @property
    def waiting(self) -> int:
        return len(self._early) + len(self._orphans)

    @property
    def orphans(self) -> Orphans:
        return self._orphans

    def coming(self, most: int, watermark: int) -> tuple[Outcomes, int]:
        """Returns the outcomes that the next rows get as they mature, and changes nothing.

        Also returns the event time before which there is no other, unless a step brings one.
        """
        ledger, none = self._ledger, self._nothing[0].before
        position = np.arange(ledger.mature, min(ledger.mature + most + 1, ledger.rows.stop))
        horizon = self._early.first_due
        if len(position) > most:
            first_left_out = int(ledger.rows.take(position[-1:])["frontier"][0])
            horizon = min(horizon, first_left_out + self._settings.labels.maturity)
        labels = np.empty(0, WAITING)
        return self._apply(labels, position, ledger.mature, none, watermark, _SAME_STATUSES)[
            0
        ], horizon

    def join(
        self, step: Step, clock: Array, start: int, statuses: Array = _SAME_STATUSES
    ) -> tuple[Outcomes, Changes]:
        """Apply what is due from `start` to the watermark. Admit the step's rows beforehand."""
        labels, labelled = self._match(step, start)
        if len(labels):
            self._counts["labels joined"] += len(labels)
            self._counts["void labels"] += int((labels["label"] == VOID).sum())
            self._counts["verdicts"] += int(labels["review"].sum())
        mature_before = self._ledger.mature
        position = np.concatenate([labelled, self._ledger.advance(step.watermark)])
        return self._apply(labels, position, mature_before, clock, start, statuses)

    def relabel(
        self, positions: Array, labels: Array, labelled: Array, now: int
    ) -> list[tuple[Outcomes, Changes]]:
        """Replace all the labels of the rows at `positions` with these `WAITING` labels.

        `labelled` has each label's row. A label applies as of when it was due, or waits for then.
        """
        ledger, rows = self._ledger, self._ledger.rows.take(positions)
        self.drop(rows["key"])
        was = self._states(positions, rows)
        blank = records(STATE, len(was), label=UNKNOWN, reported=NEVER, unpaid=was["unpaid"])
        blank["outcome"] = np.where(blank["unpaid"], VOID, UNKNOWN)
        ledger.labels.keep_unlabelled(positions, blank)
        undoing = Changes(positions, was, blank)
        undone = _outcomes(rows, np.zeros(len(rows), np.int64), was["since"], undoing)

        is_due = labels["due"] <= now
        self._early.add(labels[~is_due])
        labels, labelled = labels[is_due], labelled[is_due]
        labels["due"] = labels["due"].clip(ledger.rows.take(labelled)["frontier"])
        position = np.concatenate([labelled, positions[positions < ledger.mature]])
        redone = self._apply(labels, position, 0, np.empty(0, np.int64), NEVER, _SAME_STATUSES)
        return [(undone, undoing), redone]

    def _apply(
        self,
        labels: Array,
        position: Array,
        mature_before: int,
        clock: Array,
        start: int,
        statuses: Array,
    ) -> tuple[Outcomes, Changes]:
        """Apply labels, maturity and `statuses`. `position` has labelled rows, then maturing ones.

        `clock` has the event time of each of the ledger's last rows, which are still to be scored.
        """
        if not len(position) and not len(statuses):
            return self._nothing
        ledger, count, stop = self._ledger, len(labels), len(position)
        position = np.concatenate([position, statuses["position"]])
        rows = ledger.rows.take(position)
        matures = rows["frontier"][count:stop] + self._settings.labels.maturity
        due = np.concatenate([labels["due"], matures, statuses["due"]]).clip(start)
        rank = np.concatenate([labels["rank"], matures, statuses["due"]])

        # Nothing about a transaction of this batch may apply until it has been scored.
        row = position - (ledger.rows.stop - len(clock))
        due[row >= 0] = np.maximum(due[row >= 0], clock[row[row >= 0]])
        before = np.maximum(np.searchsorted(clock, due), row + 1)
        order = np.lexsort((rank, np.arange(len(due)) >= count, due, before))
        position, rows, due, before = position[order], rows[order], due[order], before[order]

        stored = self._states(position, rows)
        stored["mature"] = position < mature_before
        events = records(EVENT, len(due), position=position, label=MATURES)
        if len(statuses):
            unpaid = statuses["unpaid"][order[order >= stop] - stop]
            events["label"][order >= stop] = np.where(unpaid, UNPAID, PAID)
        events["at"] = due.clip(rows["time"])
        if count:
            at = np.flatnonzero(order < count)
            was, now = self._follow_labels(events, stored, at, labels[order[at]])
        else:
            was, now = follow(events, stored, self._settings.labels.presumed)
        changes = Changes(position, was, now)
        return _outcomes(rows, before, due, changes), changes

    def _follow_labels(
        self, events: Array, stored: Array, at: Array, labels: Array
    ) -> tuple[Array, Array]:
        """Like `follow`, but the events at the indices `at` are `labels`. Stores the new ones."""
        log, position, joined_at = self._ledger.labels, events["position"][at], events["at"][at]
        winners, is_new = log.weigh(position, labels)
        events["label"][at] = winners["label"]
        events["reported"][at] = np.where(winners["review"], NEVER, joined_at.clip(labels["time"]))
        events["is_verdict"][at] = labels["review"] & (labels["label"] != VOID)
        was, now = follow(events, stored, self._settings.labels.presumed)
        log.keep(position[is_new], now[at[is_new]], labels[is_new], joined_at[is_new])
        return was, now

    def _states(self, positions: Array, rows: Array) -> Array:
        """Each row's `STATE`. For a row without a label, `since` is the time when it matures."""
        states = self._ledger.state_of(positions)
        matures = rows["frontier"] + self._settings.labels.maturity
        states["since"] = np.where(states["label"] == UNKNOWN, matures, states["since"])
        return states

    def void(self, positions: Array) -> Changes:
        """Mark declined rows as VOID, except those with a label, which always outranks this."""
        was = self._ledger.state_of(positions)
        positions, was = positions[was["label"] == UNKNOWN], was[was["label"] == UNKNOWN]
        now = was.copy()
        now["label"] = now["outcome"] = VOID
        now["since"] = self._ledger.rows.take(positions)["time"]
        self._ledger.labels.keep_unlabelled(positions, now)
        return Changes(positions, was, now)

    def drop(self, keys: Array) -> None:
        """Drop the labels that wait for these transactions."""
        self._early.pop(keys)
        self._orphans.pop(keys)

    def early(self, keys: Array | None = None) -> Array:
        """The labels that are not due yet: those of these transactions, or else all."""
        return self._early.state() if keys is None else self._early.of(keys)

    def first_due(self, step: Step) -> Array:
        """When the first label of each of the step's transactions applies, ignoring void ones."""
        keys = step.transactions.key
        held = [conformed(pool.of(keys), LABEL) for pool in (self._early, self._orphans)]
        labels = np.concatenate([*held, step.labels])
        labels, index = labels[labels["label"] != VOID], KeyIndex()
        slots, due = index.add(keys), np.full(len(keys), -NEVER)
        found = index.find(labels["key"])
        np.minimum.at(due, found[found >= 0], labels["time"][found >= 0])
        return np.asarray(due[slots])

    def state(self) -> dict[str, Any]:
        held = {"early": self._early.state(), "orphans": self._orphans.state()}
        return held | {"newest": self._newest}

    def restore(self, state: dict[str, Any]) -> None:
        for pool, stored in [(self._early, state["early"]), (self._orphans, state["orphans"])]:
            labels = conformed(stored, WAITING)
            if "rank" not in stored.dtype.names:  # Before format 3, the time was the rank.
                labels["rank"] = labels["time"]
            pool.restore(labels)
        self._newest = state["newest"]

    def _match(self, step: Step, start: int) -> tuple[Array, Array]:
        """Return the labels that are due and have a ledger row, and those rows' positions."""
        if len(step.labels):
            self._early.add(self._arrivals(step.labels, start))
        adopted, due = self._orphans.pop(step.transactions.key), self._early.pop_due(step.watermark)
        position = self._nothing[0].before
        if len(adopted) or len(due):
            due = np.concatenate([adopted, due])
            position = self._ledger.rows.find(due["key"])
            unmatched = due[position < 0]
            unmatched["due"] = NEVER
            self._orphans.add(unmatched)
            due, position = due[position >= 0], position[position >= 0]
        if len(self._orphans):
            self._age_orphans(step, start)
        if self.blind:  # Labels of this step's rows wait until it is known which were declined.
            fresh = position >= self._ledger.rows.stop - len(step.transactions)
            fresh &= due["label"] != VOID
            self._early.add(due[fresh])
            seen = ~fresh & ~self._ledger.rows.take(position)["declined"]
            return due[seen], position[seen]
        return due, position

    def _arrivals(self, labels: Array, now: int) -> Array:
        """Rank new labels. An undated one is due at once, and outranks its row's earlier labels.

        Labels of other rows that are dated after `now` do not raise its rank.
        """
        newest = np.maximum.accumulate(labels["time"]).clip(self._newest)
        untimed, self._newest = labels["time"] == NEVER, int(newest[-1])
        waiting = conformed(labels, WAITING)
        waiting["rank"] = np.where(untimed, newest.clip(max=now) + 1, labels["time"])
        waiting["due"] = labels["time"]
        if untimed.any():
            both = np.concatenate([self._early.of(labels["key"][untimed]), waiting])
            rivals = np.intersect1d(both["key"][both["due"] > now], labels["key"][untimed])
            latest: dict[int, int] = {}
            for at in np.flatnonzero(np.isin(both["key"], rivals)):
                key, due = int(both["key"][at]), int(both["due"][at])
                latest[key] = max(latest.get(key, NEVER), due)
                if due == NEVER:
                    both["rank"][at] = max(both["rank"][at], latest[key] + 1)
            waiting = both[-len(labels) :]
        return waiting

    def _age_orphans(self, step: Step, start: int) -> None:
        orphans = self._orphans
        if tells_the_time(step, start):
            orphans.start_waiting(step.watermark)
        self._counts["labels expired"] += orphans.expire(step.watermark - patience(self._settings))
        self._counts["labels evicted"] += orphans.evict(self._settings.limits.waiting_labels)


def _outcomes(rows: Array, before: Array, clock: Array, changes: Changes) -> Outcomes:
    """Select the changes of state that changed a row's outcome."""
    was, now = changes.was, changes.now
    changed = was["outcome"] != now["outcome"]
    return Outcomes(
        before[changed],
        clock[changed],
        rows["time"][changed],
        rows["keys"][changed],
        was["outcome"][changed].astype(np.int64),
        was["since"][changed],
        now["outcome"][changed].astype(np.int64),
        changes.position[changed],
        unpacked(rows)[changed],
    )

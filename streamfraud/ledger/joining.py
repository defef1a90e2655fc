"""Joins labels to their rows and matures the rest, each at its own instant within a batch."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfraud.events import LABEL, UNKNOWN, VOID, Outcomes, Step
from streamfraud.ledger.ledger import Ledger
from streamfraud.ledger.outcomes import EVENT, MATURES, STATE, follow
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, NEVER
from streamfraud.primitives.keys import KeyIndex
from streamfraud.primitives.records import conformed, records
from streamfraud.settings import Settings

# `time` ranks a transaction's labels; `due` is when this one applies, or began to wait for its row.
_WAITING = np.dtype([*LABEL.descr, ("due", "i8")])


@dataclass(frozen=True)
class Changes:
    """Each label and each maturing, in order: the row, and its `STATE` before and after."""

    position: Array
    was: Array
    now: Array


class Joiner:
    """Holds the labels that are not due yet, and the orphans, whose transaction has not come.

    One that is `blind` drops the labels of declined rows, which in a backtest could not have been.
    """

    blind = False

    def __init__(self, settings: Settings, ledger: Ledger, counts: Counter[str]) -> None:
        self._settings, self._ledger, self._counts = settings, ledger, counts
        self._early, self._orphans = np.empty(0, _WAITING), np.empty(0, _WAITING)
        self._newest = NEVER
        none, states, keys = np.empty(0, np.int64), np.empty(0, STATE), ledger.rows.tail["keys"][:0]
        self._nothing = (
            Outcomes(none, none, none, keys, none, none, none),
            Changes(none, states, states),
        )

    @property
    def waiting(self) -> int:
        return len(self._early) + len(self._orphans)

    def join(self, step: Step, clock: Array, start: int) -> tuple[Outcomes, Changes]:
        """Apply all that falls due from `start` to the step's watermark. Its rows are admitted."""
        ledger, maturity = self._ledger, self._settings.labels.maturity
        labels, labelled = self._match(step, start)
        mature_before = ledger.mature
        position = np.concatenate([labelled, ledger.advance(step.watermark)])
        if not len(position):
            return self._nothing
        rows, stored = ledger.rows.take(position), ledger.state_of(position)
        matures, ripe = rows["frontier"] + maturity, slice(len(labels), None)
        due = np.concatenate([labels["due"], matures[ripe]]).clip(start)
        label = np.concatenate([labels["label"], np.full(len(due[ripe]), MATURES)])
        rank = np.concatenate([labels["time"], matures[ripe]])

        # Nothing about a transaction of this batch may apply until it has been scored.
        own = position - (ledger.rows.stop - len(clock))
        due[own >= 0] = np.maximum(due[own >= 0], clock[own[own >= 0]])
        before = np.maximum(np.searchsorted(clock, due), own + 1)
        order = np.lexsort((rank, label == MATURES, due, before))

        events = records(
            EVENT, len(due), position=position, label=label, rank=rank, at=due.clip(rows["time"])
        )
        events["review"][: len(labels)] = labels["review"]
        stored["since"] = np.where(stored["label"] == UNKNOWN, matures, stored["since"])
        stored["mature"], events = position < mature_before, events[order]
        was, now, accepted = follow(events, stored[order], self._settings.labels.presumed)
        if len(labels):
            ledger.label(events["position"][accepted], now[accepted])
            self._counts.update(
                {"labels joined": len(labels), "verdicts": int(labels["review"].sum())}
            )

        changed = was["outcome"] != now["outcome"]
        at = order[changed]
        outcomes = Outcomes(
            before[at],
            due[at],
            rows["time"][at],
            rows["keys"][at],
            was["outcome"][changed].astype(np.int64),
            was["since"][changed],
            now["outcome"][changed].astype(np.int64),
        )
        return outcomes, Changes(events["position"], was, now)

    def void(self, positions: Array) -> Changes:
        """These rows were declined. Any label outranks this, and one may have come already."""
        was = self._ledger.state_of(positions)
        positions, was = positions[was["label"] == UNKNOWN], was[was["label"] == UNKNOWN]
        now = was.copy()
        now["label"] = now["outcome"] = VOID
        now["since"] = self._ledger.rows.take(positions)["time"]
        self._ledger.label(positions, now)
        return Changes(positions, was, now)

    def drop(self, keys: Array) -> None:
        """The labels that wait for these transactions."""
        self._early, self._orphans = (
            held[~np.isin(held["key"], keys)] for held in (self._early, self._orphans)
        )

    def awaits(self, keys: Array) -> Array:
        """Whether each has a label that is dated later than the stream has come."""
        return np.isin(keys, self._early["key"])

    def first_due(self, step: Step) -> Array:
        """When the first label of each of these transactions applies. A void one is no matter."""
        labels = np.concatenate(
            [conformed(held, LABEL) for held in (self._early, self._orphans)] + [step.labels]
        )
        labels, index = labels[labels["label"] != VOID], KeyIndex()
        slots, due = index.add(step.transactions.key), np.full(len(step.transactions), -NEVER)
        own = index.find(labels["key"])
        np.minimum.at(due, own[own >= 0], labels["time"][own >= 0])
        return np.asarray(due[slots])

    def state(self) -> dict[str, Any]:
        return {"early": self._early, "orphans": self._orphans, "newest": self._newest}

    def restore(self, state: dict[str, Any]) -> None:
        self._early, self._orphans = (conformed(state[k], _WAITING) for k in ("early", "orphans"))
        self._newest = state["newest"]

    def _match(self, step: Step, start: int) -> tuple[Array, Array]:
        """The labels that are due and have a row, with its position."""
        if len(step.labels):
            early = np.concatenate([self._early, self._arrivals(step.labels, start)])
            self._early = early[np.argsort(early["due"], stable=True)]
        if not len(self._orphans) and (
            not len(self._early) or self._early["due"][0] > step.watermark
        ):
            return self._orphans, self._nothing[0].before
        due, self._early = np.split(self._early, [bisect_right(self._early["due"], step.watermark)])
        arrived = KeyIndex()
        arrived.add(step.transactions.key)
        adopted = arrived.find(self._orphans["key"]) >= 0
        due = np.concatenate([self._orphans[adopted], due])
        position = self._ledger.rows.find(due["key"])
        unmatched = due[position < 0]
        unmatched["due"] = NEVER
        self._keep_orphans(np.concatenate([self._orphans[~adopted], unmatched]), step)
        due, position = due[position >= 0], position[position >= 0]
        if self.blind:  # Those of this step's rows wait until it is known which were declined.
            fresh = position >= self._ledger.rows.stop - len(step.transactions)
            fresh &= due["label"] != VOID
            due["due"][fresh] = due["due"][fresh].clip(max=step.watermark)
            self._early = np.concatenate([np.sort(due[fresh], order="due"), self._early])
            seen = ~fresh & ~self._ledger.rows.take(position)["declined"]
            return due[seen], position[seen]
        return due, position

    def _arrivals(self, labels: Array, now: int) -> Array:
        """A label without a time is due at once, and outranks those of its row that came before.

        It is dated no later than `now`, whatever other rows' labels are waiting for their time.
        """
        newest = np.maximum.accumulate(labels["time"]).clip(self._newest)
        untimed, self._newest = labels["time"] == NEVER, int(newest[-1])
        ranks = np.where(untimed, newest.clip(max=now) + 1, labels["time"])
        waiting = conformed(labels, _WAITING)
        waiting["time"], waiting["due"] = ranks, labels["time"]
        if untimed.any():
            both = np.concatenate([self._early, waiting])
            rivals = np.intersect1d(both["key"][both["due"] > now], labels["key"][untimed])
            latest: dict[int, int] = {}
            for at in np.flatnonzero(np.isin(both["key"], rivals)):
                key, due = int(both["key"][at]), int(both["due"][at])
                latest[key] = max(latest.get(key, NEVER), due)
                if due == NEVER:
                    both["time"][at] = max(both["time"][at], latest[key] + 1)
            waiting = both[len(self._early) :]
        return waiting

    def _keep_orphans(self, orphans: Array, step: Step) -> None:
        if step.caught_up:  # Patience runs only once no backlog could still hold the transaction.
            orphans["due"][orphans["due"] == NEVER] = step.watermark
        patience = max(self._settings.labels.maturity, 7 * DAY)
        kept = orphans[(orphans["due"] == NEVER) | (orphans["due"] >= step.watermark - patience)]
        self._orphans = kept[-self._settings.limits.waiting_labels :]
        self._counts["labels expired"] += len(orphans) - len(kept)
        self._counts["labels evicted"] += len(kept) - len(self._orphans)

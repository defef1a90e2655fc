"""Joins labels to their rows and matures the rest, each at its own instant within a batch."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfraud.events import LEGITIMATE, UNKNOWN, Outcomes, Step
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.compiled import Array, kernel
from streamfraud.primitives.durations import DAY, NEVER
from streamfraud.primitives.keys import KeyIndex
from streamfraud.settings import Settings

# `time` ranks a transaction's labels; `due` is when this one applies, or began to wait for its row.
_WAITING = np.dtype([("key", "u8"), ("time", "i8"), ("due", "i8"), ("label", "i1")])
_MATURES = 3  # In place of a label. It sorts after them: one due at that instant applies first.


@dataclass(frozen=True)
class MatureChanges:
    """Changes in the outcomes of mature rows, which are the only ones that measure quality."""

    position: Array
    was: Array
    now: Array


class Joiner:
    """Holds the labels that are not due yet, and the orphans, whose transaction has not come."""

    def __init__(self, settings: Settings, ledger: Ledger, counts: Counter[str]) -> None:
        self._settings, self._ledger, self._counts = settings, ledger, counts
        self._early, self._orphans = np.empty(0, _WAITING), np.empty(0, _WAITING)
        self._newest = NEVER

    @property
    def waiting(self) -> int:
        return len(self._early) + len(self._orphans)

    def join(self, step: Step, clock: Array, start: int) -> tuple[Outcomes, MatureChanges]:
        """Apply all that falls due from `start` to the step's watermark. Its rows are admitted."""
        ledger, maturity = self._ledger, self._settings.labels.maturity
        labels, labelled = self._match(step)
        mature_before = ledger.mature
        position = np.concatenate([labelled, ledger.advance(step.watermark)])
        rows, known = ledger.rows.take(position), ledger.label_of(position)
        matures, ripe = rows["frontier"] + maturity, slice(len(labels), None)
        due = np.concatenate([labels["due"], matures[ripe]]).clip(start)
        label = np.concatenate([labels["label"], np.full(len(due[ripe]), _MATURES)])
        rank = np.concatenate([labels["time"], matures[ripe]])

        # Nothing about a transaction of this batch may apply until it has been scored.
        own = position - (ledger.rows.stop - len(clock))
        due[own >= 0] = np.maximum(due[own >= 0], clock[own[own >= 0]])
        before = np.maximum(np.searchsorted(clock, due), own + 1)
        order = np.lexsort((rank, label == _MATURES, due, before))

        events = np.column_stack([position, label, rank, np.maximum(due, rows["time"])])
        since = np.where(known["label"] == UNKNOWN, matures, known["since"])
        states = np.column_stack([known["label"], known["time"], since, position < mature_before])
        default = LEGITIMATE if self._settings.labels.unlabelled == "legitimate" else UNKNOWN
        changes = _fold(order[np.argsort(position[order], stable=True)], events, states, default)
        was, now, was_since, now_since, was_mature, is_mature, accepted = changes[order].T

        records = np.empty(accepted.sum(), ledger.labels.dtype)
        kept = order[accepted == 1]
        records["key"], records["time"] = position[kept] + 1, rank[kept]
        records["label"], records["since"] = label[kept], now_since[accepted == 1]
        ledger.labels.append(records)
        self._counts["labels joined"] += len(labels)

        changed = was != now
        at = order[changed]
        outcomes = Outcomes(
            before[at],
            due[at],
            rows["time"][at],
            rows["keys"][at],
            was[changed],
            was_since[changed],
            now[changed],
        )
        was, now = np.where(was_mature, was, UNKNOWN), np.where(is_mature, now, UNKNOWN)
        return outcomes, MatureChanges(
            position[order][was != now], was[was != now], now[was != now]
        )

    def state(self) -> dict[str, Any]:
        return {"early": self._early, "orphans": self._orphans, "newest": self._newest}

    def restore(self, state: dict[str, Any]) -> None:
        self._early, self._orphans, self._newest = state["early"], state["orphans"], state["newest"]

    def _match(self, step: Step) -> tuple[Array, Array]:
        """The labels that are due and have a row, with its position."""
        if len(step.labels):
            early = np.concatenate([self._early, self._arrivals(step.labels)])
            self._early = early[np.argsort(early["due"], stable=True)]
        due, self._early = np.split(self._early, [bisect_right(self._early["due"], step.watermark)])
        arrived = KeyIndex()
        arrived.add(step.transactions.key)
        adopted = arrived.find(self._orphans["key"]) >= 0
        due = np.concatenate([self._orphans[adopted], due])
        position = self._ledger.rows.find(due["key"])
        unmatched = due[position < 0]
        unmatched["due"] = NEVER
        self._keep_orphans(np.concatenate([self._orphans[~adopted], unmatched]), step)
        return due[position >= 0], position[position >= 0]

    def _arrivals(self, labels: Array) -> Array:
        """A label without a time is due at once, and outranks every label that came before it."""
        waiting = np.empty(len(labels), _WAITING)
        waiting["key"], waiting["due"] = labels["key"], labels["time"]
        newest = np.maximum.accumulate(labels["time"]).clip(self._newest)
        waiting["time"] = np.where(labels["time"] == NEVER, newest + 1, labels["time"])
        waiting["label"], self._newest = labels["label"], int(newest[-1])
        return waiting

    def _keep_orphans(self, orphans: Array, step: Step) -> None:
        if step.caught_up:  # Patience runs only once no backlog could still hold the transaction.
            orphans["due"][orphans["due"] == NEVER] = step.watermark
        patience = max(self._settings.labels.maturity, 7 * DAY)
        kept = orphans[(orphans["due"] == NEVER) | (orphans["due"] >= step.watermark - patience)]
        self._orphans = kept[-self._settings.limits.waiting_labels :]
        self._counts["labels expired"] += len(orphans) - len(kept)
        self._counts["labels evicted"] += len(kept) - len(self._orphans)


@kernel
def _fold(order: Array, events: Array, states: Array, default: int) -> Array:
    """Follow each row through its events, which `order` groups by row."""
    changes = np.zeros((len(events), 7), np.int64)
    row = label = rank = since = mature = -1
    for e in order:
        if events[e, 0] != row:
            row = events[e, 0]
            label, rank, since, mature = states[e, 0], states[e, 1], states[e, 2], states[e, 3]
        was = default if label == UNKNOWN and mature else label
        changes[e, 0], changes[e, 2], changes[e, 4] = was, since, mature
        if events[e, 1] == _MATURES:
            mature = 1
        elif events[e, 2] >= rank:
            label, rank, changes[e, 6] = events[e, 1], events[e, 2], 1
        now = default if label == UNKNOWN and mature else label
        if now != was:
            since = events[e, 3]
        changes[e, 1], changes[e, 3], changes[e, 5] = now, since, mature
    return changes

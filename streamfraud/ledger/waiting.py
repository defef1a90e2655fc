"""Holds the labels, and the other events, that cannot be joined yet.

There may be millions. An operation costs in proportion to the labels that it adds or returns, and
not to those that are held.
"""

import heapq
from bisect import bisect_left, bisect_right
from typing import Any

import numpy as np

from streamfraud.config import Settings
from streamfraud.domain.events import LABEL, Step
from streamfraud.ledger.chains import links
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, NEVER
from streamfraud.primitives.keys import KeyIndex
from streamfraud.primitives.program import Program

# `rank` orders a payment's labels. It is the label's `time`, if it has one.
# `due` is when the label applies or, for an orphan, when it began to wait.
WAITING = np.dtype([*LABEL.descr, ("rank", "i8"), ("due", "i8")])

_SPARE_SLOTS = 1024


def patience(settings: Settings) -> int:
    """How long a label or an event waits for its payment."""
    return max(settings.labels.maturity, 7 * DAY)


def tells_the_time(step: Step, start: int) -> bool:
    """Whether a wait for a payment may be counted from this step's watermark, which was `start`.

    A backlog could still hold the payment. And event time stands still between payments, so after
    a quiet week it is a week old: the next payment would end a wait that had only just begun.
    """
    return step.caught_up and step.watermark > start


class _Pool:
    """Records with a `key` and a `due`, such as `WAITING` labels, in numbered slots, found by key.

    A label that leaves is only marked. The slots are packed again once half of them are empty.
    """

    _labels: Array
    _is_held: Array
    _previous: Array  # By slot: the slot before it with the same key, or -1.
    _newest: Array  # By a key's number in the index: its last slot.
    _index: KeyIndex
    _used: int
    _count: int

    def __init__(self, dtype: np.dtype[Any] = WAITING) -> None:
        self._none = np.empty(0, dtype)
        self.restore(self._none)

    def __len__(self) -> int:
        return self._count

    def add(self, labels: Array) -> None:
        if not len(labels):
            return
        first, stop = self._used, self._used + len(labels)
        if stop > len(self._labels):
            self._labels = _grown(self._labels, 2 * stop)
            self._is_held = _grown(self._is_held, 2 * stop)
            self._previous = _grown(self._previous, 2 * stop)
            self._newest = _grown(self._newest, 2 * stop)
        known = self._index.size
        numbers = self._index.add(labels["key"])
        self._newest[known : self._index.size] = -1
        self._labels[first:stop] = labels
        self._is_held[first:stop] = True
        self._previous[first:stop] = links(numbers, self._newest[numbers], first)
        np.maximum.at(self._newest, numbers, np.arange(first, stop))
        self._used = stop
        self._count += len(labels)

    def of(self, keys: Array) -> Array:
        """Return the labels of these payments without removing them."""
        return self._labels[self._slots_of(keys)]

    def plan_find(self, program: Program, key: Array, out: Array) -> None:
        """Has a program set `out[0]` to -1 unless a label may wait for `key[0]`."""
        self._index.plan(program, key, out)

    def pop(self, keys: Array) -> Array:
        """Remove and return the labels of these payments."""
        if self._count and self._index.find(keys).max(initial=-1) >= 0:
            return self._remove(self._slots_of(keys))
        return self._none

    def state(self) -> Array:
        """All the labels. If none has left since `restore`, they are a view and not a copy."""
        labels = self._labels[: self._used]
        return labels if self._count == self._used else labels.compress(self._is_held[: self._used])

    def restore(self, labels: Array) -> None:
        self._labels = self._none
        self._is_held = np.empty(0, bool)
        self._previous = np.empty(0, np.int64)
        self._newest = np.empty(0, np.int64)
        self._index = KeyIndex()
        self._used = self._count = 0
        self.add(labels)

    def _slots_of(self, keys: Array) -> Array:
        numbers, slots = self._index.find(keys), []
        for slot in set(self._newest[numbers[numbers >= 0]].tolist()):
            while slot >= 0:
                slots.append(slot)
                slot = self._previous.item(slot)
        found = np.array(sorted(slots), np.int64)
        return found[self._is_held[found]]

    def _remove(self, slots: Array) -> Array:
        """Remove and return the labels still in these slots. This may renumber the slots."""
        if not len(slots):
            return self._none
        slots = slots[self._is_held[slots]]
        labels = self._labels[slots]
        self._is_held[slots] = False
        self._count -= len(slots)
        if self._used > 2 * self._count + _SPARE_SLOTS:
            self.restore(self.state())
        return labels


class Early(_Pool):
    """The labels that are dated later than the stream's watermark.

    Each batch is stored as a run of slots sorted by `due`, and a heap orders the runs.
    """

    def add(self, labels: Array) -> None:
        if len(labels):
            labels = labels[np.argsort(labels["due"], stable=True)]
            run = int(labels["due"][0]), self._used, self._used + len(labels)
            heapq.heappush(self._runs, run)
            super().add(labels)

    @property
    def first_due(self) -> int:
        """No label is due before this time."""
        return self._runs[0][0] if self._runs else -NEVER

    def pop_due(self, watermark: int) -> Array:
        """Remove and return the labels that are due by this time, the earliest first."""
        parts = []
        while self._runs and self._runs[0][0] <= watermark:
            _, first, stop = heapq.heappop(self._runs)
            cut = bisect_right(self._labels["due"], watermark, first, stop)
            parts.append(np.arange(first, cut))
            if cut < stop:
                heapq.heappush(self._runs, (int(self._labels["due"][cut]), cut, stop))
        if not parts:
            return self._none
        labels = self._remove(np.sort(np.concatenate(parts)))
        return labels[np.argsort(labels["due"], stable=True)]

    def restore(self, labels: Array) -> None:
        self._runs: list[tuple[int, int, int]] = []
        super().restore(labels)


class Orphans(_Pool):
    """The labels whose payment has not come, the oldest first.

    An orphan's `due` is NEVER until `start_waiting` is next called.
    """

    _oldest: int  # Every slot before this one is empty.
    _dated: int  # The labels in the slots from this one on have not begun to wait.

    def start_waiting(self, now: int) -> None:
        if self._dated < self._used and now != NEVER:
            self._labels["due"][self._dated : self._used] = now
            self._dated = self._used

    def expire(self, before: int) -> int:
        """Drop the labels that began to wait before this time, and count them."""
        if self._oldest >= self._dated or self._labels["due"][self._oldest] >= before:
            return 0
        return self._drop_until(bisect_left(self._labels["due"], before, self._oldest, self._dated))

    def evict(self, limit: int) -> int:
        """Drop the oldest labels until `limit` are left, and count them."""
        evicted = 0
        while len(self) > limit:
            evicted += self._drop_until(self._oldest + len(self) - limit)
        return evicted

    def restore(self, labels: Array) -> None:
        self._oldest = 0
        self._dated = int(np.count_nonzero(labels["due"] != NEVER))
        super().restore(labels)

    def _drop_until(self, stop: int) -> int:
        slots, self._oldest = np.arange(self._oldest, stop), stop
        return len(self._remove(slots))


def _grown(values: Array, size: int) -> Array:
    grown = np.empty(size, values.dtype)
    grown[: len(values)] = values
    return grown

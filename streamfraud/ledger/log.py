"""An append-only list of fixed-size records, with lookup by key. Only its tail is in memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import numpy as np

from streamfraud.ledger.index import Index, Run
from streamfraud.ledger.segments import SegmentStore
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.keys import KeyIndex


@dataclass(frozen=True)
class Segment:
    name: str
    first: int
    stop: int
    greatest_key: int
    latest: int


class Log:
    """Records have at least a `key`, never 0, and a `time`. Positions count from the first ever.

    Keys that are not `hashed` rise with time, so their range tells which run to search.
    """

    _buffer: Array
    _newest: Array
    _slots: KeyIndex

    def __init__(self, name: str, dtype: np.dtype[Any], store: SegmentStore, hashed: bool) -> None:
        self._name, self.dtype, self._store = name, dtype, store
        self.segments: list[Segment] = []
        self.index = Index(name, store, merges=hashed)
        self._start_tail(0)

    @property
    def tail(self) -> Array:
        return self._buffer[: self.stop - self.sealed]

    @property
    def first(self) -> int:
        return self.segments[0].first if self.segments else self.sealed

    @property
    def names(self) -> list[str]:
        """What it needs in the store, without the endings."""
        return [segment.name for segment in self.segments] + self.index.names

    def append(self, records: Array) -> None:
        used = len(self.tail)
        if used + len(records) > len(self._buffer):
            room = 2 * (used + len(records))
            self._buffer = np.concatenate([self.tail, np.empty(room - used, self.dtype)])
            self._newest = np.resize(self._newest, room)
        self._buffer[used : used + len(records)] = records
        self._newest[self._slots.add(records["key"])] = self.stop + np.arange(len(records))
        self.stop += len(records)

    def find(self, keys: Array, runs: list[Run] | None = None) -> Array:
        """The position of each key's newest record, in the tail or the index's runs, or -1."""
        slots = self._slots.find(keys)
        positions, sealed = self._newest[slots], slots < 0
        positions[sealed] = self.index.find(keys[sealed], self.index.runs if runs is None else runs)
        return np.where(positions >= self.first, positions, -1)

    def take(self, positions: Array) -> Array:
        records, order = np.zeros(len(positions), self.dtype), np.argsort(positions)
        ordered, done = positions[order], 0
        while done < len(order):
            first, part = next(self.parts(ordered[done], self.stop))
            here = slice(done, done := int(ordered.searchsorted(first + len(part))))
            records[order[here]] = part[ordered[here] - first]
        return records

    def segment_at(self, position: int) -> int:
        """The place among `segments` of the first that ends after this position."""
        return bisect_right(self.segments, position, key=lambda segment: segment.stop)

    def parts(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """The segments, then the tail, that hold any of these positions, each with its first."""
        for at in range(self.segment_at(start), len(self.segments)):
            if (segment := self.segments[at]).first >= stop:
                return
            yield segment.first, self.records(segment)
        if self.sealed < stop and self.stop > start:
            yield self.sealed, self.tail

    def records(self, segment: Segment) -> Array:
        return self._store.records(f"{segment.name}.records", self.dtype)

    def seal(self) -> Segment:
        tail, name = self.tail, f"{self._name}-{self.sealed:012d}"
        self._store.put_records(f"{name}.records", tail)
        self.index.add(tail, self.sealed)
        bounds = int(tail["key"].max()), int(tail["time"].max())
        self.segments.append(Segment(name, self.sealed, self.stop, *bounds))
        self._start_tail(self.stop)
        return self.segments[-1]

    def forget_while(self, is_old: Callable[[Segment], bool]) -> None:
        self.segments = list(dropwhile(is_old, self.segments))
        self.index.forget_before(self.first)

    def state(self) -> dict[str, Any]:
        return {
            "segments": list(map(vars, self.segments)),
            "index": self.index.state(),
            "sealed": self.sealed,
            "tail": self.tail.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.segments = [Segment(**segment) for segment in state["segments"]]
        self.index.restore(state["index"])
        self._start_tail(state["sealed"])
        self.append(state["tail"])

    def _start_tail(self, first: int) -> None:
        self.sealed = self.stop = first
        self._buffer, self._newest = np.empty(1, self.dtype), np.zeros(1, np.int64)
        self._slots = KeyIndex()

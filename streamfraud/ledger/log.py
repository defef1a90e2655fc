"""An append-only list of fixed-size records, with lookup by key. Only its tail is in memory."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import msgspec
import numpy as np

from streamfraud.ledger.index import Index, Run
from streamfraud.ledger.segments import SegmentStore
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.keys import KeyIndex
from streamfraud.primitives.records import Columns, carry_over, dtype_of, records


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

    def __init__(self, name: str, columns: Columns, store: SegmentStore, hashed: bool) -> None:
        self._name, self._columns, self._store = name, columns, store
        self.dtype = dtype_of(columns)
        self._eras = {0: columns}  # From each of these positions on, records have those columns.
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

    def append(self, new: Array) -> None:
        used = len(self.tail)
        if used + len(new) > len(self._buffer):
            room = 2 * (used + len(new))
            self._buffer = np.concatenate([self.tail, np.empty(room - used, self.dtype)])
            self._newest = np.resize(self._newest, room)
        self._buffer[used : used + len(new)] = new
        self._newest[self._slots.add(new["key"])] = self.stop + np.arange(len(new))
        self.stop += len(new)

    def find(self, keys: Array, runs: list[Run] | None = None) -> Array:
        """The position of each key's newest record, in the tail or the index's runs, or -1."""
        slots = self._slots.find(keys)
        positions, sealed = self._newest[slots], slots < 0
        positions[sealed] = self.index.find(keys[sealed], self.index.runs if runs is None else runs)
        return np.where(positions >= self.first, positions, -1)

    def take(self, positions: Array) -> Array:
        taken, order = np.zeros(len(positions), self.dtype), np.argsort(positions)
        ordered, done = positions[order], 0
        while done < len(order):
            first, part = next(self.parts(ordered[done], self.stop))
            here = slice(done, done := int(ordered.searchsorted(first + len(part))))
            taken[order[here]] = self._current(part[ordered[here] - first], first)
        return taken

    def segment_at(self, position: int) -> int:
        """The place among `segments` of the first that ends after this position."""
        return bisect_right(self.segments, position, key=lambda segment: segment.stop)

    def parts(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """The segments, then the tail, that hold any of these positions, each with its first.

        They have the columns with which they were stored.
        """
        for at in range(self.segment_at(start), len(self.segments)):
            if (segment := self.segments[at]).first >= stop:
                return
            yield segment.first, self._stored(segment)
        if self.sealed < stop and self.stop > start:
            yield self.sealed, self.tail

    def records(self, segment: Segment) -> Array:
        return self._current(self._stored(segment), segment.first)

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
            "eras": msgspec.to_builtins(list(self._eras.items())),
            "tail": self.tail.copy().view(np.uint8),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.segments = [Segment(**segment) for segment in state["segments"]]
        self.index.restore(state["index"])
        self._start_tail(sealed := state["sealed"])
        self._eras = dict(msgspec.convert(state["eras"], list[tuple[int, Columns]]))
        self.append(self._current(state["tail"].view(dtype_of(self._era(sealed))), sealed))
        if self._era(sealed) != self._columns:
            self._eras[sealed] = self._columns

    def _era(self, position: int) -> Columns:
        return self._eras[max(first for first in self._eras if first <= position)]

    def _stored(self, segment: Segment) -> Array:
        columns = self._era(segment.first)
        dtype = self.dtype if columns == self._columns else dtype_of(columns)
        return self._store.records(f"{segment.name}.records", dtype)

    def _current(self, stored: Array, first: int) -> Array:
        """Records of the segment that starts at `first`, with today's columns."""
        if (columns := self._era(first)) == self._columns:
            return stored
        carried = carry_over(stored, len(stored), columns, self._columns)
        return records(self.dtype, len(stored), **carried)

    def _start_tail(self, first: int) -> None:
        self.sealed = self.stop = first
        self._buffer, self._newest = np.empty(1, self.dtype), np.zeros(1, np.int64)
        self._slots = KeyIndex()

"""An append-only list of fixed-size records, with lookup by key. Only its tail is in memory."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from streamfraud.compiled import Array
from streamfraud.keys import KeyIndex


class Shelf(Protocol):
    """Where sealed segments are kept. What is put there never changes."""

    def put_records(self, name: str, records: Array) -> None: ...

    def records(self, name: str, dtype: np.dtype[Any]) -> Array:
        """Without reading more than is then looked at."""

    def put_table(self, name: str, table: pa.Table) -> None: ...

    def table(self, name: str) -> pa.Table: ...


@dataclass(frozen=True)
class Segment:
    name: str
    first: int
    stop: int
    least_key: int
    greatest_key: int
    earliest: int
    latest: int


class Log:
    """Records have at least a `key`, never 0, and a `time`. Positions count from the first ever."""

    _buffer: Array
    _newest: Array
    _index: KeyIndex

    def __init__(self, name: str, dtype: np.dtype[Any], shelf: Shelf) -> None:
        self._name, self.dtype, self._shelf = name, dtype, shelf
        self.segments: list[Segment] = []
        self._start_tail(0)

    @property
    def tail(self) -> Array:
        return self._buffer[: self.stop - self.sealed]

    @property
    def first(self) -> int:
        return self.segments[0].first if self.segments else self.sealed

    def append(self, records: Array) -> None:
        used = len(self.tail)
        if used + len(records) > len(self._buffer):
            room = 2 * (used + len(records))
            self._buffer = np.concatenate([self.tail, np.empty(room - used, self.dtype)])
            self._newest = np.resize(self._newest, room)
        self._buffer[used : used + len(records)] = records
        self._newest[self._index.add(records["key"])] = self.stop + np.arange(len(records))
        self.stop += len(records)

    def find(self, keys: Array, segments: list[Segment] | None = None) -> Array:
        """The position of each key's newest record, in the tail or the segments, or -1."""
        slots = self._index.find(keys)
        positions = np.where(slots >= 0, self._newest[slots], -1)
        rows = np.flatnonzero(slots < 0)
        rows = rows[np.argsort(keys[rows])]
        for segment in reversed(self.segments if segments is None else segments):
            if not len(rows):
                break
            if keys[rows[0]] <= segment.greatest_key and keys[rows[-1]] >= segment.least_key:
                lookup = self._shelf.records(f"{segment.name}.keys", np.dtype("u8"))
                ordered, places = lookup.reshape(2, -1)
                at = np.searchsorted(ordered, keys[rows], side="right") - 1
                found = ordered[at] == keys[rows]
                positions[rows[found]], rows = places[at[found]], rows[~found]
        return positions

    def take(self, positions: Array) -> Array:
        records = np.zeros(len(positions), self.dtype)
        if len(positions):
            for first, part in self.parts(positions.min(), positions.max() + 1):
                here = (positions >= first) & (positions < first + len(part))
                records[here] = part[positions[here] - first]
        return records

    def parts(self, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """The segments, then the tail, that hold any of these positions, each with its first."""
        for segment in self.segments:
            if segment.first < stop and segment.stop > start:
                yield segment.first, self.records(segment)
        if self.sealed < stop and self.stop > start:
            yield self.sealed, self.tail

    def records(self, segment: Segment) -> Array:
        return self._shelf.records(f"{segment.name}.records", self.dtype)

    def seal(self) -> Segment:
        tail, name = self.tail, f"{self._name}-{self.sealed:012d}"
        order = np.argsort(tail["key"], stable=True)
        keys, times = tail["key"][order], tail["time"]
        self._shelf.put_records(f"{name}.records", tail)
        self._shelf.put_records(
            f"{name}.keys", np.stack([keys, (order + self.sealed).astype("u8")])
        )
        bounds = map(int, [keys[0], keys[-1], times.min(), times.max()])
        self.segments.append(Segment(name, self.sealed, self.stop, *bounds))
        self._start_tail(self.stop)
        return self.segments[-1]

    def state(self) -> dict[str, Any]:
        segments = [asdict(segment) for segment in self.segments]
        return {"segments": segments, "sealed": self.sealed, "tail": self.tail.copy()}

    def restore(self, state: dict[str, Any]) -> None:
        self.segments = [Segment(**segment) for segment in state["segments"]]
        self._start_tail(state["sealed"])
        self.append(state["tail"])

    def _start_tail(self, first: int) -> None:
        self.sealed = self.stop = first
        self._buffer, self._newest = np.empty(1, self.dtype), np.zeros(1, np.int64)
        self._index = KeyIndex()

"""Finds the records of sealed segments by key, using files of sorted keys.

Keys are hashes, so a search tries every file. Merging eight files of one level into one of the next
keeps their number near the logarithm of the rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from streamfraud.ledger.segments import SegmentStore
from streamfraud.primitives.compiled import Array, lean_kernel
from streamfraud.primitives.program import Program

GREATEST = 2**64 - 1
_FAN_IN = 8
_TIMES = ("time", "stated", "frontier")  # The columns that a run's time bounds cover.
_MOST_ROWS = 2**26  # Per file, which is then 1 GiB. A checkpoint has to wait for a merge.
_PART_ROWS = 2**15  # How many rows of each file a merge holds in memory at once.


@dataclass(frozen=True)
class Run:
    """An index file for the records from `first` to `stop`: sorted keys, then their positions."""

    name: str
    first: int
    stop: int
    level: int
    least_key: int
    greatest_key: int
    earliest: int
    latest: int


class Index:
    """A list of `runs`, oldest first. A merged run replaces its sources at the next `add`."""

    def __init__(self, name: str, store: SegmentStore, merges: bool) -> None:
        self._name, self._store, self._merges = name, store, merges
        self.runs: list[Run] = []
        self._merging: list[Run] = []

    @property
    def names(self) -> list[str]:
        return [run.name for run in self.runs + self._merging]

    def add(self, records: Array, first: int) -> None:
        for merged in self._merging:
            others = [run for run in self.runs if not merged.first <= run.first < merged.stop]
            self.runs = sorted([*others, merged], key=lambda run: run.first)
        order = np.argsort(records["key"], stable=True)
        kinds = [name for name in _TIMES if name in (records.dtype.names or ())]
        keys, times = records["key"][order], np.concatenate([records[name] for name in kinds])
        self.runs.append(run := self._run(first, first + len(keys), 0, keys, times))
        positions = (order + first).astype("u8")
        self._store.put_records(f"{run.name}.keys", np.stack([keys, positions]))
        self._merging = list(self._start_merges()) if self._merges else []

    def find(self, keys: Array, runs: list[Run]) -> Array:
        """The position of each key's newest record in these runs, or -1."""
        positions, rows = np.full(len(keys), -1), keys.argsort()
        for run in reversed(runs):
            if not len(rows):
                break
            if keys[rows[0]] <= run.greatest_key and keys[rows[-1]] >= run.least_key:
                ordered, places = self._read(run)
                at = ordered.searchsorted(wanted := keys[rows], "right") - 1
                if np.count_nonzero(found := ordered[at] == wanted):
                    positions[rows[found]], rows = places[at[found]], rows[~found]
        return positions

    def plan_find(self, program: Program, key: Array, runs: list[Run], out: Array) -> None:
        """Has a program set `out[0]` to 0 if any of these runs has `key[0]`."""
        for run in runs:
            ordered = self._read(run)[0].view()
            ordered.flags.writeable = False  # As a file's are, so that one kernel serves both.
            program.call(note_if_among, ordered, key, out)

    def forget_before(self, position: int) -> None:
        self.runs = [run for run in self.runs if run.stop > position]

    def widen(self) -> None:
        """Reset each run's key bounds, since a bound could be a key that is being erased."""
        self.runs, self._merging = (
            [replace(run, least_key=0, greatest_key=GREATEST) for run in runs]
            for runs in (self.runs, self._merging)
        )

    def purge(self, positions: Array) -> None:
        """Replace these records' keys with position + 1, which sorts before every real hash."""
        for run in self.runs + self._merging:
            if np.ptp(positions.searchsorted([run.first, run.stop])):
                keys, places = file = self._read(run)
                gone = np.isin(places.view(np.int64), positions) | (keys == places + 1)
                blank = np.sort(places[gone])
                whole = np.hstack([np.stack([blank + 1, blank]), file[:, ~gone]])
                self._store.put_records(f"{run.name}.keys", whole)

    def state(self) -> dict[str, Any]:
        return {"runs": list(map(vars, self.runs)), "coming": list(map(vars, self._merging))}

    def restore(self, state: dict[str, Any]) -> None:
        self.runs, self._merging = ([Run(**run) for run in state[k]] for k in ("runs", "coming"))

    def _start_merges(self) -> Iterator[Run]:
        for level, peers in groupby(self.runs, lambda run: run.level):
            sources = list(peers)[:_FAN_IN]
            first, stop = sources[0].first, sources[-1].stop
            if len(sources) == _FAN_IN and stop - first <= _MOST_ROWS:
                keys = np.array([(run.least_key, run.greatest_key) for run in sources], "u8")
                times = np.array([(run.earliest, run.latest) for run in sources])
                merged = self._run(first, stop, level + 1, keys, times)
                self._store.put_records(f"{merged.name}.keys", self._merged(sources))
                yield merged

    def _merged(self, sources: list[Run]) -> Iterator[Array]:
        """Yield the merged file in parts: keys, then positions. Equal keys stay oldest first."""
        files = [self._read(run) for run in sources]
        cuts = np.unique(np.concatenate([keys[::_PART_ROWS] for keys, _ in files]))
        divided = [np.split(file, file[0].searchsorted(cuts), axis=1) for file in files]
        for row in range(2):
            for parts in zip(*divided, strict=True):
                part = np.hstack(parts)
                yield part[row, np.argsort(part[0], stable=True)]

    def _read(self, run: Run) -> Array:
        return self._store.records(f"{run.name}.keys", np.dtype("u8")).reshape(2, -1)

    def _run(self, first: int, stop: int, level: int, keys: Array, times: Array) -> Run:
        bounds = map(int, [keys.min(), keys.max(), times.min(), times.max()])
        return Run(f"{self._name}-{first:012d}-{stop:012d}", first, stop, level, *bounds)


@lean_kernel
def note_if_among(ordered: Array, wanted: Array, out: Array) -> None:
    """Hashes are spread evenly, so it starts where the key should be, and widens from there."""
    key, step = wanted[0], 16
    low = high = min(int(key / 2.0**64 * len(ordered)), len(ordered) - 1)
    while low > 0 and ordered[low] > key:
        high, low, step = low, max(low - step, 0), 2 * step
    while high < len(ordered) - 1 and ordered[high] < key:
        low, high, step = high, min(high + step, len(ordered) - 1), 2 * step
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ordered[middle] < key else (low, middle)
    if ordered[low] == key:
        out[0] = 0

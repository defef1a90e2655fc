"""Watches many slices of traffic at once, for one that is far over its usual share.

A slice is one value of a column, a narrow band of a number, a tail of the amounts, or one of those
among an entity's first payments. Each has a CUSUM test (Page, 1954) that counts in payments rather
than in time. So a busy day, a sale or a backlog moves no slice, since none changes the mix.
"""

from copy import copy, deepcopy
from typing import NamedTuple

import numpy as np

from streamfraud.attacks.baseline import Baseline
from streamfraud.attacks.clauses import Clause, Rule, equal_to
from streamfraud.attacks.rows import Rows
from streamfraud.primitives.compiled import Array, lean_kernel
from streamfraud.primitives.durations import HOUR
from streamfraud.primitives.keys import KeyIndex
from streamfraud.primitives.program import Program

FEWEST_PAYMENTS, LONGEST_PAUSE = 20, 2 * HOUR
AT_ONCE = 1024  # The most rows to take in one call, which bounds the memory.
_LIFT, _EVIDENCE = 5.0, 20.0  # The test is for five times the usual share, at odds of e^20.
_RAREST, _COMMONEST = 0.0005, 0.15
_BUCKETS = 512  # Each number has this many for its exact values, and as many for its bands.
_BAND_BITS = 20  # Without these low bits, a float32 names a band about a tenth wide.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_RUN = np.dtype(
    [("time", "i8"), ("evidence", "f4"), ("usual", "f4")]
    + [(name, "i4") for name in ("first", "last", "count")]
)


class Surge(NamedTuple):
    """A slice whose run of payments began at the row `first`, and has come to the row `last`."""

    last: int
    first: int
    slice: int


class Screen:
    """The tests of all slices against one baseline. Rows are numbered from 0 as they come."""

    def __init__(self, baseline: Baseline) -> None:
        self._columns = columns = baseline.rows.columns
        self._tails, median = list[Clause](), baseline.median_amount
        if columns.amount and median > 0:
            self._tails += [Clause(columns.amount, high=median / 2**k) for k in range(1, 7)]
            self._tails += [Clause(columns.amount, low=median * 2**k) for k in range(1, 6)]
        bounds = [(tail.low or -np.inf, tail.high or np.inf) for tail in self._tails]
        self._bounds = np.array(bounds, np.float32).reshape(-1, 2)
        self._firsts = [Clause(name, 0.0, 0.0) for name in columns.earlier]
        self._numbers = len(columns.numbers) - len(columns.earlier)
        self._bucketed = 2 * self._numbers  # The first kinds of slice. The others have keys.
        self._keyed = (len(columns.keys) + len(self._tails) + 1) * (len(self._firsts) + 1)
        self._keys, self._rows = KeyIndex(), np.zeros(1, np.int64)
        self._runs = np.zeros(0, _RUN)
        for first in range(0, len(baseline), AT_ONCE):
            slots = self._slots(baseline.rows[first : first + AT_ONCE])
            _count(self._runs, slots, self._bucketed)
        self._runs["usual"] /= len(baseline)

    def take(self, rows: Rows) -> list[Surge]:
        """Returns the surges that are due to be looked at, by their last row."""
        slots = self._slots(rows)
        firsts, evidence = np.empty(slots.shape, np.int32), np.zeros(slots.shape, np.float32)
        start, times = self._rows.item(), np.ascontiguousarray(rows.time)
        if not _test(self._runs, slots, self._bucketed, times, self._rows, firsts, evidence):
            return []
        slices, lasts = np.nonzero(evidence)
        order = np.lexsort((-evidence[slices, lasts], lasts))
        found = lasts[order] + start, firsts[slices, lasts][order], slices[order]
        return list(map(Surge, *(each.tolist() for each in found)))

    def copy(self) -> "Screen":
        twin = copy(self)
        twin._keys, twin._rows, twin._runs = deepcopy((self._keys, self._rows, self._runs))
        return twin

    def plan(self, program: Program, row: Rows) -> Array:
        """Has a program `take` this row, up to `AT_ONCE` times. Returns its number of surges."""
        self._keys.reserve(AT_ONCE * self._keyed)
        self._make_room()
        slots, keys = self._buffers(1)
        program.call(_find_slices, row.numbers, row.keys, self._numbers, self._bounds, slots, keys)
        self._keys.plan(program, keys.ravel(), slots[self._bucketed :].ravel(), add=True)
        surges = np.empty(slots.shape, np.int32), np.empty(slots.shape, np.float32)
        return program.call(_test, self._runs, slots, self._bucketed, row.time, self._rows, *surges)

    def rule_of(self, slice: int, row: Rows) -> Rule:
        """Returns the clauses of a slice, given one row that is in it."""
        columns = self._columns
        if slice < 2 * self._numbers:
            is_band, at = divmod(slice, self._numbers)
            if not is_band:
                return (equal_to(columns.numbers[at], float(row.numbers[at, 0])),)
            bits = row.numbers[at].view(np.uint32) >> _BAND_BITS << _BAND_BITS
            low, high = sorted(np.append(bits, bits + 2**_BAND_BITS).view(np.float32).tolist())
            return (Clause(columns.numbers[at], low, high),)
        entity, at = divmod(slice - 2 * self._numbers, len(columns.keys) + len(self._tails) + 1)
        keys = (
            Clause(n, keys=(int(k),)) for n, k in zip(columns.keys, row.keys[:, 0], strict=True)
        )
        return (*[*keys, *self._tails][at : at + 1], *self._firsts[max(entity - 1, 0) : entity])

    def _slots(self, rows: Rows) -> Array:
        """Returns each row's bucket or key position in each kind of slice, or -1.

        Numbers share buckets. Keys do not, since which of them collide would depend on the secret.
        """
        slots, keys = self._buffers(len(rows))
        columns = np.ascontiguousarray(rows.numbers), np.ascontiguousarray(rows.keys)
        _find_slices(*columns, self._numbers, self._bounds, slots, keys)
        slots[self._bucketed :] = self._keys.add(keys.ravel()).reshape(keys.shape)
        self._make_room()
        return slots

    def _buffers(self, rows: int) -> tuple[Array, Array]:
        slots = np.empty((self._bucketed + self._keyed, rows), np.int64)
        return slots, np.empty((self._keyed, rows), np.uint64)

    def _make_room(self) -> None:
        """Gives a run to each key that the index has room for. One unused takes no memory."""
        if (wanted := self._bucketed * _BUCKETS + len(self._keys.keys)) > len(self._runs):
            runs = np.zeros(wanted, _RUN)
            runs.view(np.uint8)[: self._runs.nbytes], self._runs = self._runs.view(np.uint8), runs


@lean_kernel
def _find_slices(
    numbers: Array, keys: Array, plain: int, tails: Array, slots: Array, out: Array
) -> None:
    """Writes the buckets of the first `plain` numbers, and the keys of the other slices or 0."""
    rows, width = numbers.shape[1], len(keys) + len(tails) + 1
    for at in range(plain):
        for i in range(rows):
            bits = np.int64(np.float32(numbers[at, i]).view(np.uint32))
            is_known = not np.isnan(numbers[at, i])
            exact = ((bits ^ bits >> 15) * 0x9E3779B1 & 0xFFFFFFFF) >> 23
            band = bits >> _BAND_BITS & 255 | bits >> 31 << 8
            slots[at, i] = at * _BUCKETS + exact if is_known else -1
            slots[plain + at, i] = (plain + at) * _BUCKETS + band if is_known else -1
    for kind in range(len(out)):
        entity, at, salt = kind // width, kind % width, np.uint64(kind + 1) * _MIXER
        for i in range(rows):
            value = keys[at, i] if at < len(keys) else np.uint64(1)
            if len(keys) <= at < width - 1:
                low, high = tails[at - len(keys), 0], tails[at - len(keys), 1]
                value = np.uint64(low <= numbers[0, i] <= high)
            is_in = value != 0 and (entity == 0 or numbers[plain + entity - 1, i] == 0)
            out[kind, i] = value + salt if is_in else np.uint64(0)


@lean_kernel
def _count(runs: Array, slots: Array, bucketed: int) -> None:
    for kind in range(slots.shape[0]):
        for slot in slots[kind]:
            if slot >= 0:
                runs[slot + (kind >= bucketed) * bucketed * _BUCKETS].usual += 1


@lean_kernel
def _test(
    runs: Array, slots: Array, bucketed: int, times: Array, taken: Array, firsts: Array, out: Array
) -> int:
    """Updates each slice's run, and returns how many are due a look.

    For each of those it writes the run's first row and its evidence. `taken[0]` counts the rows.
    """
    start, looks = taken[0], 0
    taken[0] += slots.shape[1]
    gain = np.log(_LIFT)
    for kind in range(slots.shape[0]):
        for i in range(slots.shape[1]):
            if slots[kind, i] < 0:
                continue
            run = runs[slots[kind, i] + (kind >= bucketed) * bucketed * _BUCKETS]
            if run.usual > _COMMONEST:
                continue
            gap = start + i - run.last
            evidence = run.evidence - (_LIFT - 1) * max(run.usual, _RAREST) * gap
            has_stopped = run.count >= FEWEST_PAYMENTS and (
                gap * run.count > 20 * (run.last - run.first + 1)
            )
            if evidence <= 0 or has_stopped or times[i] - run.time > LONGEST_PAUSE:
                evidence, run.first, run.count = 0.0, start + i, 0
            run.evidence, run.last, run.time = evidence + gain, start + i, times[i]
            run.count += 1
            if run.evidence >= _EVIDENCE and run.count >= FEWEST_PAYMENTS:
                step = 4  # Looks come more rarely as a run grows.
                while run.count > 6 * step:
                    step *= 2
                if run.count % step == 0:
                    firsts[kind, i], out[kind, i] = run.first, run.evidence
                    looks += 1
    return looks

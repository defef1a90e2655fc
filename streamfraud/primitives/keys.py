"""A hash table from 64-bit keys to positions, which takes whole columns at a time."""

from copy import copy
from typing import Any

import numpy as np

from streamfraud.primitives.compiled import Array, inner, lean_kernel, prefetch
from streamfraud.primitives.program import Program

_MIXER = 0x9E3779B97F4A7C15
_AHEAD = 8


class KeyIndex:
    """A table that numbers keys from 0 as first seen. Key 0 means missing, and has position -1."""

    def __init__(self) -> None:
        self.keys = np.zeros(64, np.uint64)
        self._cells = np.full(128, -1, np.int32)
        self._size = np.zeros(1, np.int64)

    @property
    def size(self) -> int:
        return int(self._size.item())

    @property
    def room(self) -> int:
        """How many more keys fit in the arrays."""
        return len(self.keys) - self.size

    @property
    def nbytes(self) -> int:
        """The bytes in use. The room for keys to come takes no memory until it is written."""
        return self.keys[: self.size].nbytes + self._cells.nbytes

    def as_it_is(self) -> "KeyIndex":
        """Returns an index whose `size` and `keys` stay as they are now. Add nothing to it."""
        (same := copy(self))._size = self._size.copy()
        return same

    def find(self, keys: Array) -> Array:
        """Each key's position, or -1."""
        return self._probe(keys, add=False)

    def position(self, key: int) -> int:
        """One key's position, or -1."""
        mask = len(self._cells) - 1
        cell = key * _MIXER >> 32 & mask
        while (at := self._cells.item(cell)) >= 0 and self.keys.item(at) != key:
            cell = cell + 1 & mask
        return int(at)

    def add(self, keys: Array) -> Array:
        self.reserve(len(keys))
        return self._probe(keys, add=True)

    def reserve(self, count: int) -> None:
        """Makes room for so many more keys. A program that was made before keeps the old arrays."""
        if count > self.room:
            known, room = self.keys[: self.size], 1 << (self.size + count).bit_length()
            self.keys, self._cells = np.zeros(room, np.uint64), np.full(2 * room, -1, np.int32)
            self._size = np.zeros(1, np.int64)
            self._probe(known, add=True)

    def plan(self, program: Program, keys: Array, out: Array, add: bool = False) -> None:
        """Has a program write these keys' positions to `out`. Mind the `room` if it is to `add`."""
        program.call(_probe, self._cells, self.keys, self._size, keys, int(add), out)

    def plan_some(self, program: Program, keys: Array, count: Array) -> Array:
        """Has a program find only the first `count[0]` keys. Returns the array of positions."""
        out = np.full(len(keys), -1)
        program.call(_find_some, self._cells, self.keys, self._size, keys, count, out)
        return out

    def _probe(self, keys: Array, add: bool) -> Array:
        positions = np.empty(len(keys), np.int64)
        wanted = np.array(keys, np.uint64)
        _probe(self._cells, self.keys, self._size, wanted, int(add), positions)
        return positions


@inner
def _home(key: np.uint64, mask: np.uint64) -> np.uint64:
    return ((key * np.uint64(_MIXER)) >> np.uint64(32)) & mask


@lean_kernel
def _probe(cells: Array, keys: Array, sizes: Array, wanted: Array, add: int, out: Array) -> None:
    mask, size = np.uint64(len(cells) - 1), sizes[0]
    for i in range(-2 * _AHEAD if len(wanted) > 1 else 0, len(wanted)):
        # A large table is not in the cache, so a key's cell and then its entry are asked for early.
        if 0 <= i + 2 * _AHEAD < len(wanted):
            prefetch(cells, np.int64(_home(wanted[i + 2 * _AHEAD], mask)) * cells.itemsize)
        if 0 <= i + _AHEAD < len(wanted):
            prefetch(keys, cells[_home(wanted[i + _AHEAD], mask)] * keys.itemsize)
        if i < 0:
            continue
        key = wanted[i]
        cell = _home(key, mask)
        while cells[cell] >= 0 and keys[cells[cell]] != key:
            cell = (cell + np.uint64(1)) & mask
        if add and cells[cell] < 0 and key:
            cells[cell], keys[size] = size, key
            size += 1
        out[i] = cells[cell]
    if add:
        sizes[0] = size


@lean_kernel
def _find_some(
    cells: Array, keys: Array, sizes: Array, wanted: Array, count: Array, out: Array
) -> None:
    never: Any = np.int64(0)  # A literal would have `_probe` compiled again.
    _probe(cells, keys, sizes, wanted[: count[0]], never, out)

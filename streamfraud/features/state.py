"""A bounded table with one line of rolling state per key."""

from typing import Any

import numpy as np

from streamfraud.features.rolling import TOUCHED
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.keys import KeyIndex


class KeyedState:
    """Keys idle for `expiry` are dropped. Past `limit` keys, those idle longest are evicted."""

    def __init__(self, sums: Array, marks: int, expiry: int, limit: int) -> None:
        """`sums` is an empty array with the shape and type of the lines."""
        self.sums, self.marks = sums, np.empty((0, marks), np.int64)
        self._evicted = 0
        self._index, self._expiry, self._limit = KeyIndex(), expiry, limit

    def __len__(self) -> int:
        return self._index.size

    def slots(self, keys: Array, watermark: int) -> Array:
        """The line of each key, valid until the next call. Unknown keys get a fresh one."""
        wanted = len(self) + int((self._index.find(keys) < 0).sum())
        if wanted > min(len(self.marks), self._limit):
            self._make_room(keys, watermark)
        return self._index.add(keys)

    def take_evicted(self) -> int:
        evicted, self._evicted = self._evicted, 0
        return evicted

    def state(self) -> dict[str, Any]:
        used = slice(len(self))
        return {"keys": self._index.keys[used], "sums": self.sums[used], "marks": self.marks[used]}

    def restore(self, state: dict[str, Any]) -> None:
        self.sums, self.marks, self._index = state["sums"], state["marks"], KeyIndex()
        self._index.add(state["keys"])

    def _make_room(self, keys: Array, watermark: int) -> None:
        touched = self.marks[: len(self), TOUCHED]
        alive = np.flatnonzero(touched >= watermark - self._expiry)
        incoming = len(np.unique(keys[(keys != 0) & ~np.isin(self._index.find(keys), alive)]))
        if len(alive) + incoming > self._limit:
            # Evicting an eighth at once spreads the cost of the copy over many new keys.
            spared = max(self._limit * 7 // 8 - len(keys), 0)
            self._evicted += len(alive) - spared
            alive = np.sort(alive[np.argsort(-touched[alive], stable=True)[:spared]])
        room = min(2 * len(alive), self._limit) + len(keys)
        sums = np.zeros((room, *self.sums.shape[1:]), self.sums.dtype)
        marks = np.full((room, self.marks.shape[1]), NEVER)
        self.sums.take(alive, axis=0, out=sums[: len(alive)], mode="clip")
        marks[: len(alive)] = self.marks[alive]
        self.restore({"keys": self._index.keys[alive], "sums": sums, "marks": marks})

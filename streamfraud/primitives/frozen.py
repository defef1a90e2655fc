"""An array as it was at one moment, which another thread can read while it goes on changing."""

from collections.abc import Iterator

import numpy as np

from streamfraud.primitives.compiled import Array

_PART_BYTES = 2**20


class Frozen:
    """Whoever changes a line calls `keep` first. Only such lines are ever copied."""

    def __init__(self, live: Array) -> None:
        self.live, self.is_read = live, False
        # Old lines lie one after another from 1 on, so that they touch few pages.
        self._old, self._count = np.empty((len(live) + 1, *live.shape[1:]), live.dtype), 1
        self._places = np.zeros(len(live), np.int32)

    def keep(self, lines: Array) -> None:
        lines = lines[(lines >= 0) & (lines < len(self.live))]
        lines, first = np.unique(lines[self._places[lines] == 0]), self._count
        self._count += len(lines)
        self.live.take(lines, axis=0, out=self._old[first : self._count], mode="clip")
        self._places[lines] = np.arange(first, self._count)

    def parts(self) -> Iterator[Array]:
        """A line that changes while it is copied was kept before, and is put right after."""
        step = max(_PART_BYTES * len(self.live) // max(self.live.nbytes, 1), 1)
        for first in range(0, len(self.live), step):
            part = self.live[first : first + step].copy()
            changed = np.flatnonzero(places := self._places[first : first + step].copy())
            part[changed] = self._old[places[changed]]
            yield part
        self.is_read = True

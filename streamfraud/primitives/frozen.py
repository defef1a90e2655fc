"""An array as it was at one moment, which another thread can read while it goes on changing."""

import mmap
from collections.abc import Iterator

import numpy as np

from streamfraud.primitives.compiled import Array

_PART_BYTES = 2**20


class Frozen:
    """Whoever changes a line calls `keep` first. Only such lines are ever copied."""

    def __init__(self, live: Array) -> None:
        self.live, self.is_read = live, False
        self._kept = np.zeros(len(live), bool)
        # NumPy would ask for huge pages, and clear two megabytes for each line that is touched.
        room = np.frombuffer(
            mmap.mmap(-1, live.nbytes + 8, mmap.MAP_PRIVATE), live.dtype, live.size
        )
        self._old = room.reshape(live.shape)

    def keep(self, lines: Array) -> None:
        lines = lines[(lines >= 0) & (lines < len(self.live))]
        lines = lines[~self._kept[lines]]
        self._old[lines] = self.live[lines]
        self._kept[lines] = True

    def parts(self) -> Iterator[Array]:
        """A line that changes while it is copied was kept before, and is put right after."""
        step = max(_PART_BYTES * len(self.live) // max(self.live.nbytes, 1), 1)
        for first in range(0, len(self.live), step):
            part = self.live[first : first + step].copy()
            changed = np.flatnonzero(self._kept[first : first + step])
            part[changed] = self._old[first + changed]
            yield part
        self.is_read = True

"""Keeps a record that is dated far ahead of its stream from moving event time.

Time never goes back, so one such record in a replay would age every row and empty every span.
"""

from collections.abc import Hashable

import numpy as np

from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.settings import Settings

_WITNESSES = 25


class LeapGuard:
    """A leap is a real gap if most of the records behind it in its partition have leapt too.

    With none behind it yet, it is one if the record before it leapt too, or if as much time has
    passed between the writing of the two: a live stream has simply been quiet.
    """

    def __init__(self, settings: Settings) -> None:
        shortest = min(settings.labels.maturity, settings.features.spans[-1])
        self._leap = max(settings.limits.future, shortest // 8)  # A smaller one does little harm.
        self._newest: dict[Hashable, int] = {}
        self._suspect = NEVER
        self._written: int | None = None  # When the newest record was, in microseconds.

    def hear(self, time: int) -> None:
        """Of the time that partitions read elsewhere have reached."""
        self._newest[None] = time

    def times(self, partition: Hashable, stated: Array, produced_ms: Array, reached: int) -> Array:
        """Each record's time, or the stream's where it leaps alone. Time has `reached` so far."""
        if not len(stated):
            return stated
        reach, newest = max(self._newest.get(partition, NEVER), reached), int(stated.max())
        if newest <= reach + self._leap:
            self._suspect, self._written = NEVER, 1000 * int(produced_ms[-1])
            self._newest[partition] = max(reach, newest)
            return stated
        times = np.append(reach, stated)
        stream, at = max(reached, *self._newest.values(), NEVER), 0
        suspect, self._suspect = self._suspect, NEVER
        while (far := times[at + 1 :] > np.maximum.accumulate(times)[at:-1] + self._leap).any():
            at += int(far.argmax()) + 1
            before, behind = int(times[:at].max()), stated[at : at + _WITNESSES]
            if len(behind):
                if np.median(behind) < times[at] - self._leap:
                    times[at] = behind.min() if before == NEVER else before
                continue
            written = self._written if at == 1 else 1000 * produced_ms[-2]
            quiet = 0 if written is None else max(1000 * produced_ms[-1] - written, 0)
            known = max(before, stream)
            if known != NEVER and times[at] > known + quiet + self._leap:
                self._suspect = int(times[at])
                times[at] = times[at] if at == 1 and suspect != NEVER else known
        if times[-1] == stated[-1]:
            self._suspect, self._written = NEVER, 1000 * int(produced_ms[-1])
        self._newest[partition] = int(times.max())
        return times[1:]

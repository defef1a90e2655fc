"""Decides whether to believe the time that a record states.

Event time never goes back, so one wrong date would age every row and empty every span. A record
whose date is not believed is counted as of another time, and its decision keeps its own.
"""

from collections.abc import Hashable

import numpy as np

from streamfraud.config import Settings
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import HOUR, NEVER

_WITNESSES = 25
_LEAST_AGAINST_THE_CLOCK = 5  # Fewer old records behind a present one are taken for retries.


class TimestampGuard:
    """A guard against future timestamps. It gives each record the time to be counted at.

    No record is counted later than the wall clock. A record dated far ahead of its stream is
    believed if it is dated near the wall clock, or near the time at which Kafka stored it, unless
    a replay goes on behind it. Any other is believed only if its neighbours are as far ahead.
    """

    def __init__(self, settings: Settings) -> None:
        shortest = min(settings.labels.maturity, settings.features.spans[-1])
        self._jump = max(settings.limits.future, shortest // 8)  # A smaller one does little harm.
        self._near = max(self._jump, HOUR)
        self._newest: dict[Hashable, int] = {}
        self._last_doubted = False

    def hear(self, time: int) -> None:
        """Takes note of the time that partitions read by other workers have reached."""
        self._newest[None] = time

    def of_requests(self, stated: Array, reached: int, now: int) -> Array:
        """Returns requests' times. They share a batch by chance, so a present one is believed."""
        times = np.minimum(stated, now)
        old = times < now - self._near
        if old.any():
            times[old] = self.times("requests", times[old], np.zeros(old.sum()), reached, now)
        return times

    def of_request(self, stated: int, reached: int, now: int) -> int | None:
        """Returns one request's time, or None if `of_requests` must weigh it."""
        if stated >= now - self._near:
            return min(stated, now)
        reach = max(self._newest.get("requests", NEVER), reached)
        if stated > reach + self._jump:
            return None
        self._newest["requests"], self._last_doubted = max(reach, stated), False
        return stated

    def times(
        self, partition: Hashable, stated: Array, produced_ms: Array, reached: int, now: int
    ) -> Array:
        """Returns the times of a partition's next records. Event time has `reached` so far."""
        if not len(stated):
            return stated
        stated = np.minimum(stated, now)
        reach = max(self._newest.get(partition, NEVER), reached)
        times, at = np.append(reach, stated), 0
        stream = max(reached, *self._newest.values(), NEVER)
        while (far := times[at + 1 :] > np.maximum.accumulate(times)[at:-1] + self._jump).any():
            at += int(far.argmax()) + 1
            time, before = int(times[at]), int(times[:at].max())
            is_live = min(now - time, abs(1000 * produced_ms[at - 1] - time)) <= self._near
            following = stated[at : at + _WITNESSES]
            if len(following) >= (_LEAST_AGAINST_THE_CLOCK if is_live else 1):
                if np.median(following) < time - self._jump:
                    times[at] = following.min() if before == NEVER else before
                continue
            known = max(before, stream)
            is_second = at == 1 and self._last_doubted
            if not (is_live or is_second or known == NEVER or time <= known + self._jump):
                times[at] = known
        self._last_doubted = bool(times[-1] != stated[-1])
        self._newest[partition] = int(times.max())
        return times[1:]

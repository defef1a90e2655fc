"""One line of the table: ours and a peer's, timed in turn in this process."""

import time
from collections.abc import Callable
from statistics import median

_ENOUGH_S = 2.0
_LEAST_REPEATS, _MOST_REPEATS = 3, 2000
_SLOW_S = 10.0  # Anything slower is timed once: neither warmth nor noise would show in it.


def seconds(work: Callable[[], object]) -> float:
    """The median of the calls after the first."""
    times: list[float] = []
    while len(times) <= _LEAST_REPEATS or (
        sum(times[1:]) < _ENOUGH_S and len(times) < _MOST_REPEATS
    ):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
        if times[0] > _SLOW_S:
            return times[0]
    return median(times[1:])


def line(work: str, ours_s: float, peer: str, peer_s: float, target: float) -> list[object]:
    return [work, _spell(ours_s), peer, _spell(peer_s), f"{peer_s / ours_s:.3g}", f"{target:g}"]


def _spell(s: float) -> str:
    return f"{s:.3g} s" if s >= 1 else f"{s * 1e3:.3g} ms" if s >= 1e-3 else f"{s * 1e6:.3g} µs"

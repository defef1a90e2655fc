"""One line of the table: ours and a peer's, timed in turn in this process."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from statistics import median

from benchmarks.tables import print_table
from tests.command import COMMAND

_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_ENOUGH_S = 5.0
_LEAST_REPEATS, _MOST_REPEATS = 3, 2000


def once(work: Callable[[], object]) -> float:
    """Enough for a peer that takes tens of seconds, and compiles nothing."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def seconds(work: Callable[[], object]) -> float:
    """The median of the calls after the first."""
    work()
    times: list[float] = []
    while len(times) < _LEAST_REPEATS or (sum(times) < _ENOUGH_S and len(times) < _MOST_REPEATS):
        times.append(once(work))
    return median(times)


def line(work: str, ours_s: float, peer: str, peer_s: float, target: float) -> list[object]:
    ratio = float(f"{peer_s / ours_s:.3g}")
    return [work, _spell(ours_s), peer, _spell(peer_s), f"{ratio:,g}", f"{target:g}"]


def print_lines(title: str, lines: Iterable[list[object]]) -> None:
    print_table(title, ["Work", "Ours", "Peer", "Theirs", "Times faster", "Aim"], lines)


def process(*arguments: object) -> tuple[float, int]:
    """The seconds and the peak MiB of one streamfraud command."""
    began = time.perf_counter()
    # A child's peak starts from its parent's, so a small process stands between.
    command = [sys.executable, "-S", "-c", _PEAK, *COMMAND, *map(str, arguments)]
    kib = subprocess.run(command, check=True, capture_output=True).stdout
    return time.perf_counter() - began, int(kib) // 1024


def _spell(s: float) -> str:
    return f"{s:.3g} s" if s >= 1 else f"{s * 1e3:.3g} ms" if s >= 1e-3 else f"{s * 1e6:.3g} µs"

"""python -m benchmarks.simulation: seeded faults against the real daemon and fleet, in memory."""

import signal
import sys
import time
from collections import Counter
from functools import partial
from multiprocessing import get_context

import typer

from benchmarks.tables import print_table
from tests.harness.simulation.bugs import BUGS
from tests.harness.simulation.scenario import Scenario
from tests.harness.simulation.trial import Result, simulate


def clean_up_when_ended() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())


def timed(seed: int, pair: bool, seconds: int) -> tuple[Result, float]:
    began_s = time.process_time()
    (result := simulate(seed, pair, seconds)).events = []
    return result, time.process_time() - began_s


def search(first: int, wanted: int, pair: bool, seconds: int, jobs: int | None) -> int:
    """Runs one seed after another until so many faults have struck. Returns how many failed."""
    faults, runs = Counter[tuple[str, bool]](), Counter[bool]()
    failed, answers, spent_s = 0, 0, 0.0
    work = partial(timed, pair=pair, seconds=seconds)
    # Each seed gets a new process, as with --seed. One that has run others may take another course.
    with get_context("spawn").Pool(jobs, clean_up_when_ended, maxtasksperchild=1) as pool:
        for result, took_s in pool.imap(work, range(first, first + wanted)):
            fleet = Scenario.of(result.seed, pair).fleet
            faults.update({(kind, fleet): n for kind, n in result.faults.items()})
            runs[fleet] += 1
            answers, spent_s = answers + result.answers, spent_s + took_s
            print(
                f"Seed {result.seed}: {faults.total():,} faults in {spent_s:.0f} s", file=sys.stderr
            )
            if result.failure:
                failed += 1
                print(result, flush=True)
            if faults.total() >= wanted:
                break
    sites = {"Pair": False} if pair else {"Daemon": False, "Fleet": True}
    kinds = sorted({kind for kind, _ in faults})
    lines = [[kind, *(faults[kind, fleet] for fleet in sites.values())] for kind in kinds]
    print_table(
        f"{faults.total():,} faults in {runs.total()} runs, of which {failed} failed",
        ["Fault", *sites],
        [*lines, ["Runs", *(runs[fleet] for fleet in sites.values())]],
    )
    print(
        f"{answers:,} HTTP answers were checked, in {spent_s / 60:.1f} minutes of processor time."
    )
    return failed


def plant() -> bool:
    lines = []
    for name, bug in BUGS.items():
        with bug.planted():
            found = next((r for s in bug.seeds() if (r := simulate(s, bug.pair)).failure), None)
        lines.append(
            [name, *([found.seed, found.failure.splitlines()[-1][:90]] if found else ["", ""])]
        )
    print_table("Planted bugs", ["Bug", "First seed", "Shown as"], lines)
    return all(line[2] for line in lines)


def main(
    faults: int = 10_000,
    first: int = 0,
    seed: int | None = None,
    bugs: bool = False,
    pair: bool = False,
    seconds: int = 200,
    jobs: int | None = None,
) -> None:
    """With --seed, repeat that run and print all that happens in it.

    With --pair, each site is a primary and its standby. Faults strike a run for --seconds of
    its own clock. --jobs runs go on at once, by default one for each core.
    """
    if seed is not None:
        result = simulate(seed, pair, seconds)
        print(*result.events, result.failure or "It passed.", sep="\n")
        raise typer.Exit(bool(result.failure))
    raise typer.Exit(not plant() if bugs else bool(search(first, faults, pair, seconds, jobs)))


if __name__ == "__main__":
    typer.run(main)

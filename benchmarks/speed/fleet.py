"""Processor time per event, for a single daemon and for fleets. No wall-clock scaling is shown."""

from pathlib import Path

import numpy as np

from benchmarks.speed.daemon import CLIENTS
from benchmarks.speed.traffic import NO_TRAINING, Traffic
from benchmarks.tables import print_table
from tests.broker.deployment import Run
from tests.broker.server import Broker

_REPEATS = 3


def measure(folder: Path) -> None:
    with Broker(folder) as broker:
        traffic = Traffic(broker, folder, days=8)
        for client in CLIENTS:
            lines, totals = [], {}
            for workers in (0, 1, 2, 4):
                runs = [_event_us(traffic, client, workers) for _ in range(_REPEATS)]
                scoring, learning = np.median(runs, axis=0)
                totals[workers] = total = scoring + learning
                lines.append(
                    [
                        workers or "A single daemon",
                        *(f"{us:.1f}" if us else "" for us in (scoring, learning, total)),
                        *(f"{total / totals[n]:.2f}" if workers else "" for n in (0, 1)),
                    ]
                )
            header = ["Workers", "Scoring", "Learner", "Total", "Over single", "Over 1 worker"]
            print_table(f"µs of processor time per event, on {client}", header, lines)


def _event_us(traffic: Traffic, client: str, workers: int) -> tuple[float, float]:
    """From the moment when a backlog appears until every process has dealt with it."""
    with traffic.site(kafka={"client": client}, **NO_TRAINING) as site:
        if workers:
            site.found()
        scorers = [site.worker() for _ in range(workers)] or [site.start()]
        learners = [site.learner()] if workers else []
        if workers:
            site.await_members(workers)
        for run in scorers + learners:
            run.ready()
        traffic.release(site)
        before = [_cpu_s(scorers), _cpu_s(learners)]
        traffic.await_commit(site, *scorers)
        if workers:
            site.settle(*scorers, learner=learners[0])
        spent = np.array([_cpu_s(scorers), _cpu_s(learners)]) - before
        return tuple(spent / len(traffic.records) * 1e6)


def _cpu_s(runs: list[Run]) -> float:
    return sum(run.metric("process_cpu_seconds_total") for run in runs)

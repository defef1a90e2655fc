"""The daemon on a real broker: its rate, its latency and its start."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from pathlib import Path
from statistics import median

import msgspec
import numpy as np

from benchmarks.speed.timing import line, print_lines, process
from benchmarks.speed.traffic import NO_TRAINING, PARTITIONS, Traffic
from benchmarks.tables import print_table
from streamfraud.primitives.compiled import Array
from tests.harness.broker import Broker
from tests.harness.command import COMMAND
from tests.harness.deployment import Run
from tests.harness.fleet import Fleet

CLIENTS = ("kafka-python", "confluent-kafka")
_BARE = [sys.executable, "-m", "benchmarks.speed.bare"]
RACING = {"training": {"every": "1h"}, "race": {"every": "1h"}}
_RATE, _SECONDS, _SETTLING_S = 2000, 45, 5  # Long enough to seal a segment of the ledger.
_BURST = 20  # Records sent at once. One by one, the sender would need a core of its own.
_REPEATS = 3


def measure(folder: Path) -> None:
    with Broker(folder) as broker:
        traffic, starts = Traffic(broker, folder, days=6), []

        def record_s(client: str, command: list[str] = COMMAND) -> float:
            with traffic.site(kafka={"client": client}, **NO_TRAINING) as site:
                began, daemon = time.monotonic(), site.start(command=command)
                daemon.wait_for("ready")
                starts.extend([time.monotonic() - began] * (command is COMMAND))
                traffic.release(site)
                began = time.monotonic()
                traffic.await_commit(site, daemon)
                return (time.monotonic() - began) / len(traffic.records)

        runs = [
            [record_s(client, command) for client in CLIENTS for command in (_BARE, COMMAND)]
            for _ in range(_REPEATS)
        ]
        bare_s, ours_s, bare_confluent_s, confluent_s = np.median(runs, axis=0)
        print_lines(
            "The daemon",
            [
                line("The daemon, per record", ours_s, "A bare kafka-python loop", bare_s, 0.7),
                line("The same on confluent-kafka", confluent_s, "On kafka-python", ours_s, 3),
                line("The same", confluent_s, "A bare loop on it", bare_confluent_s, 0.5),
            ],
        )
        header = ["Client", "Idle p50", "Idle p99", "Racing p50", "Racing p99"]
        rows = ([client, *_percentiles(traffic, client)] for client in CLIENTS)
        print_table(f"Latency in ms at {_RATE:,} a second", header, rows)
    help_s = median(process("--help")[0] for _ in range(5))
    print_table("Seconds to start", ["--help", "A warm daemon"], [[help_s, median(starts)]])


def _percentiles(traffic: Traffic, client: str) -> Iterator[int]:
    for changes in (NO_TRAINING, RACING):
        with traffic.site(kafka={"client": client}, **changes) as site:
            sent, seen = _timed_flow(traffic, site, daemon := site.start().ready())
            counted = sent > sent[0] + _SETTLING_S
            if changes is RACING:
                counted &= is_training(daemon, sent)
            yield from (round(1000 * s) for s in np.percentile((seen - sent)[counted], [50, 99]))


def _timed_flow(traffic: Traffic, site: Fleet, daemon: Run) -> tuple[Array, Array]:
    """When each record was due to be sent, and when a `read_committed` reader saw its decision."""
    records, producer = traffic.records[: _RATE * _SECONDS], traffic.producer(**{"linger.ms": 1})
    places = {msgspec.json.decode(record)["id"].encode(): at for at, record in enumerate(records)}
    sent = time.time() + 1 + np.arange(len(records)) // _BURST * _BURST / _RATE
    seen = np.zeros(len(records))

    def send() -> None:
        for at, record in enumerate(records):
            if (early_s := sent[at] - time.time()) > 0:
                time.sleep(early_s)
            producer.produce(site.topics["transactions"], record, None, at % PARTITIONS)
        producer.flush()

    with ThreadPoolExecutor(1) as pool, closing(traffic.decisions(site)) as consumer:
        sending = pool.submit(send)
        while places:
            daemon.assert_running()
            messages = consumer.consume(1, 1) + consumer.consume(_RATE, 0)
            seen[[places.pop(message.key()) for message in messages]] = time.time()
        sending.result()
    return sent, seen


def is_training(daemon: Run, times: Array) -> Array:
    events = daemon.events("training", "model passed", "model rejected")
    assert events and all(event["race"] for event in events[::2])
    edges = [datetime.fromisoformat(event["time"]).timestamp() for event in events]
    return np.searchsorted(edges, times) % 2 == 1

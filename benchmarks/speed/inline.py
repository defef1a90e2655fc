"""Decisions over HTTP, on a workspace with a million cards, beside FastAPI and LightGBM."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import msgspec
import numpy as np

from benchmarks.speed import checkout
from benchmarks.speed.daemon import CLIENTS, RACING, is_training
from benchmarks.speed.load import percentiles, send
from benchmarks.speed.traffic import NO_TRAINING, PARTITIONS, release
from benchmarks.tables import print_table
from streamfraud.primitives.compiled import Array
from streamfraud.storage.archive import PARTIAL
from tests.harness.broker import Broker, free_ports
from tests.harness.command import COMMAND
from tests.harness.deployment import Deployment, Run, write_config

_RATE, _SECONDS, _STEP_S = 500, 20, 5
_RATES = (500, 750, 1000, 1250, 1500, 1750, 2000, 2500, 3000, 3500, 4000, 5000, 6000)
_SLOW_MS = 25
_WARM_UP = 10 * _RATE
_IDLE = NO_TRAINING | {"workspace": {"checkpoint_batches": 10**9}}
_RACING = RACING | {"race": RACING["race"] | {"strategies": ["none", "smote"], "tune": True}}
_SECRET = {"STREAMFRAUD_SECRET": checkout.SECRET}
_SYNC_EVERY_S = 0.02
_During = Callable[[Array], Array]  # Marks the moments that count.


def measure(folder: Path) -> None:
    folder = checkout.prepare(folder)
    records = checkout.records(_WARM_UP + _STEP_S * sum(_RATES) + _RATE * _SECONDS, _RATE)
    bodies, rest = records[_WARM_UP:][: _RATE * _SECONDS], records[_WARM_UP + _RATE * _SECONDS :]
    ours, lines, highest = partial(_ours, folder, records[:_WARM_UP]), [], []

    def load(
        name: str, server: Run, bodies: list[bytes], counts: _During = np.isfinite, port: int = 0
    ) -> None:
        """Adds a line for the payments. Twice as many `bodies` are from `with_outcomes`."""
        routes = ["decisions", "outcomes"][: len(bodies) // (_RATE * _SECONDS)]
        before_s = _processor_s(server)
        with _bare_syncs(folder) as syncs:
            results = send(port or server.port, bodies, _RATE * len(routes), routes)
        assert len(routes) == 1 or np.isfinite(results[1]).all()
        sent, ms = (each[:: len(routes)] for each in results)
        cost_us = round(1e6 * (_processor_s(server) - before_s) / len(ms))
        (due, sync_ms), ms = np.transpose(syncs), ms[counts(sent)]
        figures = *percentiles(ms, 50, 90, 99), *percentiles(sync_ms[counts(due)], 99), cost_us
        lines.append([name, len(ms), *map(str, figures)])
        print(*lines[-1], file=sys.stderr)

    ready_made = _ready_made(folder, len(rest))
    with _peer(folder) as (server, port):
        send(port, ready_made[:_WARM_UP], _RATE)
        load("FastAPI and LightGBM", server, ready_made[: len(bodies)], port=port)
        highest.append(["The peer", _highest(port, ready_made)])
    with ours(_IDLE) as server:
        load("Idle", server, bodies)
        highest.append(["Ours", _highest(server.port, rest)])
    with ours(_IDLE) as server:
        load("With an outcome for each", server, with_outcomes(records[_WARM_UP - _RATE :], bodies))
    quiet = checkout.records(_WARM_UP + len(bodies))
    with _ours(folder, quiet[:_WARM_UP], _IDLE) as server:
        load("A quiet shop's times", server, quiet[_WARM_UP:])
    with ours(_IDLE | {"attacks": {"action": "review"}}) as server:
        load("Acting on attacks", server, bodies)
    writing = folder / "serving" / "checkpoints"
    with ours(NO_TRAINING) as server, _sampled(lambda: any(writing.glob(f"*{PARTIAL}"))) as held:
        load("During a checkpoint", server, bodies, held)
    with _ours(folder, records[:_RATE], _IDLE | _RACING) as server:
        server.wait_for("training")
        load("During a race", server, bodies, partial(is_training, server))
    with TemporaryDirectory(dir=folder) as data, Broker(Path(data)) as broker:
        for client in CLIENTS:
            site = Deployment(broker, folder, {}, PARTITIONS)
            kafka = {"bootstrap_servers": broker.address, "group": site.group, "client": client}
            with ours(_IDLE | {"kafka": kafka | site.topics}) as server:
                release(broker, topic := site.topics["transactions"], rest)
                before = _from_kafka(server)
                load(f"During a backlog on {client}", server, bodies)
                assert server.metric("consumer_lag_records", topic=topic)
                read = (_from_kafka(server) - before) / _SECONDS
                lines[-1][0] += f", read at {read:.0f} a second"
    header = ["", "Requests", "p50", "p90", "p99", "A bare sync's p99", "Processor µs"]
    print_table(f"Latency in ms at {_RATE} a second", header, lines)
    print_table(f"Highest rate with a p99 under {_SLOW_MS} ms", ["", "A second"], highest)


def with_outcomes(earlier: list[bytes], payments: list[bytes]) -> list[bytes]:
    """Follows each payment with the issuer's answer to an `earlier` one."""
    ids = (msgspec.json.decode(record)["id"] for record in earlier)
    outcomes = (msgspec.json.encode({"id": id, "status": "authorized"}) for id in ids)
    return [body for pair in zip(payments, outcomes, strict=False) for body in pair]


def _processor_s(server: Run) -> float:
    """Returns the processor time of all the server's threads, without its training process."""
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _from_kafka(server: Run) -> float:
    return server.metric("decisions_total") - server.metric("inline_decisions_total")


def _ready_made(folder: Path, count: int) -> list[bytes]:
    """The peer is sent our features. It keeps no state, so it may get a body again."""
    rows = checkout.peer(folder)[1].round(4)
    pairs = zip(rows.index, rows.values.tolist(), strict=True)
    bodies = [msgspec.json.encode({"id": id, "features": row}) for id, row in pairs]
    return list(islice(cycle(bodies), count))


@contextmanager
def _peer(folder: Path) -> Iterator[tuple[Run, int]]:
    [port] = free_ports(1)
    command = [sys.executable, "-m", "benchmarks.speed.peer", folder / "peer.txt", str(port)]
    with closing(Run(command, folder / "peer.log")) as run:
        run.until(lambda: "Uvicorn running" in run.output, "the peer")
        yield run, port


@contextmanager
def _ours(folder: Path, warm_up: list[bytes], changes: dict[str, dict]) -> Iterator[Run]:
    path, keys = checkout.fresh_copy(folder), dict(checkout.CONFIG)
    places = {"workspace": {"path": path}, "http": {"port": 0}, "metrics": {"port": 0}}
    for layer in changes, places:
        keys |= {name: keys.get(name, {}) | own for name, own in layer.items()}
    config = write_config(folder / "serving.toml", keys)
    command = [*COMMAND, "run" if "kafka" in keys else "serve", "--config", config]
    os.sync()
    with closing(Run(command, folder / "serving.log", _SECRET)) as run:
        send(run.answering().port, warm_up, _RATE)
        yield run
    shutil.rmtree(path)


def _highest(port: int, bodies: Sequence[bytes]) -> int:
    """It goes up until two rates in a row are too slow."""
    best = misses = first = 0
    for rate in _RATES:
        own, first = bodies[first : first + rate * _STEP_S], first + rate * _STEP_S
        p50, p99 = percentiles(send(port, own, rate)[1], 50, 99)
        print(f"{rate} a second: p50 {p50}, p99 {p99}", file=sys.stderr)
        best, misses = (rate, 0) if p99 < _SLOW_MS else (best, misses + 1)
        if misses == 2:
            break
    return best


@contextmanager
def _sampled(holds: Callable[[], bool]) -> Iterator[_During]:
    """Gives what tells, afterwards, whether it held at the first look after each moment."""
    looks, ended = list[tuple[float, bool]](), list[bool]()

    def look() -> None:
        while not ended:
            time.sleep(0.05)
            looks.append((time.time(), holds()))

    def held(moments: Array) -> Array:
        times, found = map(np.array, zip(*looks, strict=True))
        return found[times.searchsorted(moments).clip(max=len(times) - 1)]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(look)
        try:
            yield held
        finally:
            ended.append(True)


@contextmanager
def _bare_syncs(folder: Path) -> Iterator[list[tuple[float, float]]]:
    """Appends to a file and syncs it, on a schedule. Gives when each was due, and its ms.

    As with the requests, one that is held up by the one before counts that wait.
    """
    syncs, ended = list[tuple[float, float]](), Event()

    def sync() -> None:
        due = done = time.time()
        with (folder / "synced").open("wb", buffering=0) as file:
            while not ended.wait((due := due + _SYNC_EVERY_S) - time.time()):
                waited, began = max(done - due, 0), time.time()
                file.write(bytes(4000))
                os.fsync(file.fileno())
                syncs.append((due, 1000 * (waited + (done := time.time()) - began)))

    with ThreadPoolExecutor(1) as pool:
        syncing = pool.submit(sync)
        try:
            yield syncs
        finally:
            ended.set()
        syncing.result()

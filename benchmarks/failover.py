"""python -m benchmarks.failover: a pair under load, in two network namespaces. It needs root.

It times the standby's cost, a `--replace`, and a failover after the primary's cable is pulled, and
checks that no answer is lost. The callers, HAProxy and Kafka are in the standby's namespace.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection, HTTPException
from io import FileIO
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import numpy as np
import typer

from benchmarks.tables import print_table
from tests.harness import payments
from tests.harness.broker import Broker, until
from tests.harness.command import COMMAND
from tests.harness.deployment import Deployment, Run, write_config

_FIRST, _SECOND = "10.0.0.1", "10.0.0.2"  # As in deploy/haproxy.cfg.
_PORT, _LONE_PORT, _BALANCER, _RELAY = 8080, 8081, 8000, 9000
_TOKEN = "the-benchmarks-token"
_ENV = {f"STREAMFRAUD_{name}": _TOKEN for name in ("HTTP_TOKEN", "ADMIN_TOKEN", "SECRET")}
_CALLERS, _PER_SECOND, _RECORD_BYTES = 4, 100, 1000
_HAPROXY = Path(__file__).parents[1] / "deploy" / "haproxy.cfg"


def ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True)


@contextmanager
def namespaces() -> Iterator[tuple[str, str]]:
    """Makes two namespaces that are joined by a cable, and by nothing to the machine's network."""
    first, second = names = [f"streamfraud-{os.getpid()}-{side}" for side in "ab"]
    with ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", first, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", second)
        for name, address in zip(names, (_FIRST, _SECOND), strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for device in ("lo", "cable"):
                ip("-n", name, "link", "set", device, "up")
        yield first, second


def ask(connection: HTTPConnection, method: str, path: str, body: object = None) -> Any:
    """Returns the answer, or None if there was none or it was a refusal."""
    try:
        headers = {"Authorization": f"Bearer {_TOKEN}"}
        connection.request(method, path, body and json.dumps(body), headers)  # type: ignore[arg-type]
        data = (response := connection.getresponse()).read()
    except (OSError, HTTPException):
        connection.close()
        return None
    return json.loads(data) if response.status == 200 else None


def ask_once(host: str, port: int, method: str, path: str, body: object = None) -> Any:
    with closing(HTTPConnection(host, port, timeout=60)) as connection:
        return ask(connection, method, path, body)


class Checkout:
    """Callers who pay at a steady rate. `calls` has each one's start, end and success."""

    def __init__(self) -> None:
        self.answers: dict[str, Any] = {}
        self.calls: list[tuple[float, float, bool]] = []
        self._numbers = count()

    def pay(self, connection: HTTPConnection) -> float:
        """Pays once, and returns the seconds that it took."""
        number, began_s = next(self._numbers), time.monotonic()
        row = payments.payment(f"paid-{number}", 5 * payments.DAY + number, card=f"c{number % 999}")
        if answer := ask(connection, "POST", "/v1/decisions", row):
            self.answers[row["id"]] = answer
        self.calls.append((began_s, time.monotonic(), bool(answer)))
        return time.monotonic() - began_s

    def during(self, event: Callable[[], object], host: str, port: int) -> None:
        """Pays from before an event until after it."""

        def call() -> None:
            with closing(HTTPConnection(host, port, timeout=60)) as connection:
                while not done.wait(max(_CALLERS / _PER_SECOND - self.pay(connection), 0)):
                    pass

        def await_answers() -> None:
            wanted = len(self.answers) + _PER_SECOND
            until(lambda: len(self.answers) > wanted, "answers", 60)

        self.calls, done = [], Event()
        with ThreadPoolExecutor(_CALLERS) as pool:
            try:
                for _ in range(_CALLERS):
                    pool.submit(call)
                await_answers()
                event()
                await_answers()
            finally:
                done.set()


def round_trip_s() -> float:
    """Times the first step of a connection, which the other namespace's kernel refuses."""
    with socket.socket() as probe:
        began_s = time.monotonic()
        probe.connect_ex((_FIRST, _RELAY))
        return time.monotonic() - began_s


def sync_s(file: FileIO) -> float:
    began_s = time.monotonic()
    file.write(bytes(_RECORD_BYTES))
    os.fsync(file.fileno())
    return time.monotonic() - began_s


def standbys_cost(checkout: Checkout, folder: Path, turns: int) -> list[list[object]]:
    """Times four things in turn, so that whatever else the machine does hits all alike."""
    with (
        closing(HTTPConnection(_FIRST, _LONE_PORT, timeout=60)) as lone,
        closing(HTTPConnection(_FIRST, _PORT, timeout=60)) as paired,
        (folder / "synced").open("ab", buffering=0) as file,
    ):
        payers = [partial((other := Checkout()).pay, lone), partial(checkout.pay, paired)]
        probes = [*payers, round_trip_s, partial(sync_s, file)]
        times_ms, rng = np.empty((turns, len(probes))), np.random.default_rng(0)
        for turn, at in ((t, at) for t in range(turns) for at in rng.permutation(len(probes))):
            time.sleep(1 / _PER_SECOND / len(probes))
            times_ms[turn, at] = 1000 * probes[at]()
    assert all(good for *_, good in checkout.calls + other.calls), "a payment was refused"
    alone, with_standby, trip, sync = np.median(times_ms, axis=0).tolist()
    return [
        ["A payment to a daemon with no standby: median ms", alone],
        ["To one with a standby in sync", with_standby],
        ["The standby's cost", with_standby - alone],
        ["One bare round trip", trip],
        ["One bare sync", sync],
        ["The cost, as a multiple of those two together", (with_standby - alone) / (trip + sync)],
    ]


def measure(
    first: str, folder: Path, stack: ExitStack, kafka: bool, turns: int
) -> list[list[object]]:
    logs, there = count(), ["ip", "netns", "exec", first]
    keys = payments.config(http={"host": "0.0.0.0"}, replication={})
    lone_keys = payments.config(
        http={"host": "0.0.0.0", "port": _LONE_PORT},
        metrics={"port": 0},
        workspace={"path": "lone"},
    )

    def start(*words: object) -> Run:
        return stack.enter_context(closing(Run(words, folder / f"{next(logs)}.log", _ENV)))

    def relay(prefix: list[str], source: str, target: str) -> None:
        config = folder / f"{next(logs)}.cfg"
        config.write_text(f"listen relay\n mode tcp\n bind {source}\n server only {target}\n")
        start(*prefix, "haproxy", "-db", "-f", config)

    if kafka:  # The broker names itself by loopback, so the primary gets it on its own loopback.
        broker = stack.enter_context(Broker(folder))
        for own in (keys, lone_keys):
            (site := Deployment(broker, folder, {})).await_coordinators()
            own["kafka"] = {"bootstrap_servers": broker.address, "group": site.group, **site.topics}
        relay([], f"{_SECOND}:{_RELAY}", broker.address)
        relay(there, broker.address, f"{_SECOND}:{_RELAY}")
    configs = [write_config(folder / f"{n}.toml", keys | {"workspace": {"path": n}}) for n in "ab"]
    daemon, checkout = [*COMMAND, "run" if kafka else "serve", "--config"], Checkout()

    def trained(config: Path, port: int) -> Run:
        run, (rows, labels) = start(*there, *daemon, config), payments.days(0, 4)
        run.until(lambda: ask_once(_FIRST, port, "GET", "/readyz"), "the daemon")
        ask_once(_FIRST, port, "POST", "/v1/labels", labels)
        for at in range(0, len(rows), 500):
            ask_once(_FIRST, port, "POST", "/v1/decisions", rows[at : at + 500])
        run.wait_for("champion")
        return run

    old = trained(configs[0], _PORT)
    lone = trained(write_config(folder / "lone.toml", lone_keys), _LONE_PORT)

    def await_sync() -> None:
        def is_in_sync() -> bool:
            return bool((ask_once(_SECOND, _PORT, "GET", "/healthz") or {}).get("in_sync"))

        standby.until(is_in_sync, "the standby")

    standby = start(*daemon, configs[1], "--follow", f"{_FIRST}:8091")
    await_sync()
    lines = standbys_cost(checkout, folder, turns)
    assert not old.events("going on without the standby"), "the standby fell away meanwhile"
    lone.close()

    def replace() -> None:
        start(*there, *daemon, configs[0], "--replace")
        assert old.exit_code() == 0

    checkout.during(replace, _FIRST, _PORT)
    waits = [1000 * (end_s - began_s) for began_s, end_s, _ in checkout.calls]
    lines += [["--replace: the longest wait, ms", max(waits)]]
    lines += [[f"Refused, of {len(waits):,}", sum(not good for *_, good in checkout.calls)]]

    def pull_the_cable() -> None:
        # The standby's end stays up, so that its packets vanish as they would for a dead host.
        ip("-n", first, "address", "flush", "dev", "cable")
        if not kafka:
            assert start(*COMMAND, "promote", "--config", configs[1]).exit_code() == 0
        standby.wait_for("promoted")

    await_sync()
    start("haproxy", "-db", "-f", _HAPROXY)
    checkout.during(pull_the_cable, "127.0.0.1", _BALANCER)
    answered_s = sorted(end_s for _, end_s, good in checkout.calls if good)
    lines += [["Failover: seconds with no answer from HAProxy", float(np.diff(answered_s).max())]]
    with closing(HTTPConnection(_SECOND, _PORT, timeout=60)) as connection:
        stored = {id: ask(connection, "GET", f"/v1/decisions/{id}") for id in checkout.answers}
    lost = sum(stored[id] != answer for id, answer in checkout.answers.items())
    return [*lines, [f"Answers lost or changed, of {len(stored):,}", lost]]


def main(
    kafka: bool = False, turns: int = 2000, primary_in: str = typer.Option("", hidden=True)
) -> None:
    """With --kafka the pair runs `run`, and fails over by itself. Otherwise `promote` is timed.

    The standby's cost is taken from so many --turns, beside a daemon that has no standby.
    """
    if not primary_in:
        with namespaces() as (first, second):
            inside = [sys.executable, "-m", "benchmarks.failover", "--primary-in", first]
            command = [
                "ip",
                "netns",
                "exec",
                second,
                *inside,
                f"--turns={turns}",
                *["--kafka"] * kafka,
            ]
            raise typer.Exit(subprocess.run(command, check=False).returncode)
    with TemporaryDirectory() as folder, ExitStack() as stack:
        lines = measure(primary_in, Path(folder), stack, kafka, turns)
    print_table(f"A pair under `{'run' if kafka else 'serve'}`", ["What", "Measured"], lines)
    raise typer.Exit(bool(lines[-1][-1]))


if __name__ == "__main__":
    typer.run(main)

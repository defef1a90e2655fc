"""The console's pages on ten million payments, and what its use costs the checkout.

python -m benchmarks.speed.console FOLDER [PAYMENTS] keeps the ledger in that folder for next time.
"""

import os
import shutil
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from itertools import count, cycle
from pathlib import Path
from statistics import median
from threading import Event
from urllib.parse import urlencode

import msgspec
import numpy as np
import pandas as pd

from benchmarks.speed.console_ledger import CONFIG_FILE, HUB, make
from benchmarks.speed.load import percentiles, send
from benchmarks.speed.timing import once, process
from benchmarks.tables import print_table
from streamfraud.console.users import User, Users
from streamfraud.primitives.compiled import Array
from streamfraud.query.database import IndexFile
from streamfraud.query.index import Index
from streamfraud.query.records import Filters
from streamfraud.storage.secret import secret_for
from tests.harness.command import COMMAND
from tests.harness.deployment import Run, ask

_PAYMENTS, _REPEATS = 10_000_000, 5
_RATE, _SECONDS, _ROUNDS = 200, 10, 6
_ANALYSTS, _THINKING_S = 10, 5.0

# A path, or a new one for each time, and the form to post to it, if any.
Request = tuple[str | Iterator[str], dict[str, str] | None]


def measure(folder: Path, payments: int = _PAYMENTS) -> None:
    config, sample = prepare(folder, payments)
    workspace, latencies = folder / "workspace", defaultdict(list)
    os.sync()
    with _running("serve", config) as daemon:
        checkout = _Checkout(daemon.answering().port, sample)
        checkout.load()  # To warm up.
        with _running("console", config) as console:
            port = console.wait_for("serving the console")["port"]
            while ask(port, "GET", "/healthz")[1]["index"] != "ready":
                console.assert_running()
                time.sleep(0.5)
            requests = _requests(workspace, sample)
            analyst = _Analyst(port, Users(workspace).admit(User("benchmark", "admin")))
            pages = {
                name: [1000 * once(lambda r=request: analyst.open(*r)) for _ in range(_REPEATS)]
                for name, request in requests.items()
            }
            lines = ([name, round(ms[0]), round(median(ms[1:]))] for name, ms in pages.items())
            print_table(f"Pages on {payments:,} payments, in ms", ["", "At first", "Then"], lines)
            seconds = once(lambda: analyst.open("/rules/try", {"when": "amount > 250"}))
            print(f"Trying a rule on history takes {seconds:.1f} s.")
            for _ in range(_ROUNDS):
                console.process.send_signal(signal.SIGSTOP)
                latencies["With no console"].append(checkout.load())
                console.process.send_signal(signal.SIGCONT)
                analyst.open("/metrics")  # This waits for the index to catch up.
                with analyst.and_colleagues(list(requests.values())):
                    latencies[f"With {_ANALYSTS} analysts"].append(checkout.load())
        with _without_the_index(workspace), _running("console", config) as console:
            console.wait_for("serving the console")
            latencies["While the index is built"] += [checkout.load() for _ in range(3)]
    rows = ([name, *percentiles(np.concatenate(ms), 50, 99)] for name, ms in latencies.items())
    print_table(f"The checkout's latency in ms at {_RATE} a second", ["", "p50", "p99"], rows)
    seconds = process("history", "--entity", "card", sample["card"][0], "--config", config)[0]
    print(f"`history` of a card takes {seconds:.1f} s.")


def prepare(folder: Path, payments: int) -> tuple[Path, pd.DataFrame]:
    """Makes the ledger and its index, unless the folder has them."""
    workspace, kept = folder / "workspace", folder / "sample.parquet"
    if not kept.exists():
        make(folder, payments).to_parquet(kept)
    if not (file := IndexFile(workspace).path).exists():
        began = time.process_time()
        with closing(Index(workspace, secret_for(workspace))) as index:
            index.catch_up()
        seconds, size = time.process_time() - began, file.stat().st_size >> 20
        print(f"The index takes {seconds:.0f} s of processor time to build, and {size:,} MiB.")
    return folder / CONFIG_FILE, pd.read_parquet(kept)


@contextmanager
def _without_the_index(workspace: Path) -> Iterator[None]:
    folder = IndexFile(workspace).path.parent
    aside = folder.rename(workspace.with_name("index"))
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        aside.rename(folder)


@contextmanager
def _running(command: str, config: Path) -> Iterator[Run]:
    log = config.with_name(f"{command}.log")
    with closing(Run([*COMMAND, command, "--config", config], log)) as run:
        yield run


class _Checkout:
    def __init__(self, port: int, sample: pd.DataFrame) -> None:
        self._port, self._numbers = port, count(time.time_ns())
        self._rows = sample.drop(columns="fraud")[: _RATE * _SECONDS].to_dict("records")

    def load(self) -> Array:
        """Sends new payments at a steady rate, and returns the milliseconds that each took."""
        now = datetime.now(UTC)
        new = (row | {"id": f"live-{next(self._numbers)}", "time": now} for row in self._rows)
        return send(self._port, list(map(msgspec.json.encode, new)), _RATE)[1]


class _Analyst:
    def __init__(self, port: int, token: str) -> None:
        self._port, self._headers = port, {"cookie": f"streamfraud={token}"}
        self._headers["x-csrf-token"] = self.open("/search").split('name="csrf" content="')[1][:64]
        self._headers["content-type"] = "application/x-www-form-urlencoded"

    def open(self, path: str | Iterator[str], form: dict[str, str] | None = None) -> str:
        """Returns a page, after any redirection."""
        path = path if isinstance(path, str) else next(path)
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=600)) as connection:
            body = form and urlencode(form)
            connection.request("POST" if form else "GET", path, body, self._headers)
            text = (response := connection.getresponse()).read().decode()
        if response.status == 303:
            assert "sign-in" not in response.headers["location"]
            return self.open(response.headers["location"])
        assert response.status == 200, (path, response.status)
        return text

    @contextmanager
    def and_colleagues(self, requests: list[Request]) -> Iterator[None]:
        """Has each of several analysts go through all the pages, with a pause before each."""
        stop = Event()

        def work(number: int) -> None:
            rng = np.random.default_rng([number, time.time_ns()])
            for at in cycle(rng.permutation(len(requests))):
                if stop.wait(rng.uniform(0, 2 * _THINKING_S)):
                    return
                self.open(*requests[at])

        with ThreadPoolExecutor(_ANALYSTS) as pool:
            working = [pool.submit(work, number) for number in range(_ANALYSTS)]
            try:
                yield
            finally:
                stop.set()
        for each in working:
            each.result()


def _requests(workspace: Path, sample: pd.DataFrame) -> dict[str, Request]:
    with closing(Index(workspace, secret_for(workspace))) as index:
        index.catch_up()
        queue, hub = index.queue(limit=1000), index.entity_of("ip", [HUB])
        old = index.payment(sample["id"][sample["ip"] == HUB].iloc[0])
        assert old
        found = index.entities_of(old)[-1]
        deep = index.search(Filters(until=old.time)).cursor or ""

    def get(path: str, **query: object) -> Request:
        return f"{path}?{urlencode(query)}", None

    waiting = iter([f"/payments/row/{payment.position}" for payment in queue.payments[1:]])
    in_hub, day = f"{hub.key}:ip", f"{datetime.now(UTC) - timedelta(200):%Y-%m-%d}"
    return {
        "Overview": get("/"),
        "Queue": get("/queue"),
        "Queue, page 21": get("/queue", cursor=queue.cursor or ""),
        "Queue by a rule and an amount": get("/queue", rule="large", min_amount=1500),
        "Queue by a filter that nothing matches": get("/queue", rule="small", min_amount=100),
        "A payment in the queue": get(f"/payments/row/{queue.payments[0].position}"),
        "A verdict, and its page": (waiting, {"label": "legitimate", "note": "Rang them."}),
        "A year-old payment from a hub": get(f"/payments/row/{old.position}"),
        "Search by id": ("/search", {"q": sample["id"][1000]}),
        "Search by card": ("/search", {"q": sample["card"][0]}),
        "Search by email, in capitals": ("/search", {"q": sample["email"][9].upper()}),
        "Search for what nobody has": ("/search", {"q": "nobody@example.com"}),
        "A hub's page": get(f"/entities/{hub.key}", of="ip"),
        "A found hub's page": get(f"/entities/{found.key}", of=found.name),
        "All payments": get("/search"),
        "All payments, a year back": get("/search", cursor=deep),
        "One day": get("/search", since=day, until=day),
        "One amount": get("/search", min_amount=19.99, max_amount=19.99),
        "A range of amounts": get("/search", min_amount=30, max_amount=33),
        "Approved frauds over 100": get("/search", action="approve", label="fraud", min_amount=100),
        "Declines under 5, which are none": get("/search", action="decline", max_amount=5),
        "A common rule's frauds": get("/search", rule="small", label="fraud"),
        "A hub's frauds": get("/search", entity=in_hub, label="fraud"),
        "A hub and a common rule": get("/search", entity=in_hub, rule="small"),
        "Three common filters with no match": get(
            "/search", entity=in_hub, rule="small", min_amount=25
        ),
        "A day's frauds as CSV": get("/search.csv", since=day, until=day, label="fraud"),
        "Rules": get("/rules"),
        "The rule editor": get("/rules/new"),
        "Lists": get("/lists"),
        "Audit": get("/audit"),
    }


if __name__ == "__main__":
    measure(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))

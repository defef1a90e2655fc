"""The processor time of one decision, from a request's JSON to its answer's, before the sync.

It is one thread's own time, which other work on the machine changes less than it does a latency.
"""

import gc
import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path
from threading import Event
from unittest.mock import patch

import msgspec
import numpy as np

from benchmarks.speed import checkout
from benchmarks.tables import print_table
from streamfraud.config import Settings
from streamfraud.primitives.program import Program
from streamfraud.runtime.node import Node
from streamfraud.storage.workspace import for_daemon
from streamfraud_connectors.http.batcher import RequestBatcher
from streamfraud_connectors.http.queue import PendingRequest

_PAYMENTS, _WARM_UP, _BATCHED = 5000, 500, 50
_KINDS = APPROVED, KERNELS, EXPLAINED, UPKEEP, BATCHED, PEER = (
    "Approved",
    "Of that, in compiled kernels",
    "With reasons",
    "Upkeep, a mean for each payment",
    "By the batch path",
    "LightGBM's `predict` alone",
)


class Requests:
    """A node's source, which times each request and the upkeep between them."""

    publish_every_s = 0.9

    def __init__(self, node: Node, settings: Settings, records: Sequence[bytes]) -> None:
        self._node, self._records = node, records
        self._batcher = RequestBatcher(node, settings, checkout.SECRET)
        self.costs = defaultdict[str, list[float]](list)
        self.kernels_s = 0.0

    def turns(self, stop: Event) -> Generator[None, None, None]:
        upkeep_s = 0.0
        for number, record in enumerate(self._records):
            if number == _WARM_UP:
                self.costs, upkeep_s = defaultdict(list), 0.0
            self._request(record, is_planned=number < len(self._records) - _BATCHED)
            began = time.thread_time()
            yield
            upkeep_s += time.thread_time() - began
        self.costs[UPKEEP] = [upkeep_s / (len(self._records) - _WARM_UP)]

    def _request(self, record: bytes, is_planned: bool) -> None:
        batcher, self.kernels_s, began = self._batcher, 0.0, time.thread_time()
        request = PendingRequest([record], "transactions")
        if is_planned:
            batcher.plan([request])
        if is_batched := not request.answers:
            batcher.serve([request])
        seconds = time.thread_time() - began
        [answer] = request.answers or ()
        assert isinstance(answer, bytes)
        kind = EXPLAINED if msgspec.json.decode(answer)["reasons"] else APPROVED
        self.costs[BATCHED if is_batched else kind].append(seconds)
        self.costs[KERNELS].append(self.kernels_s)


def measure(folder: Path, cards: int = checkout.CARDS) -> None:
    folder = checkout.prepare(folder, cards)
    shops = {"500 a second": 500, "One in ten seconds": None}
    costs = [_costs(folder, checkout.records(_PAYMENTS, rate, cards)) for rate in shops.values()]
    lines = [[kind, *(round(1e6 * np.median(own[kind])) for own in costs)] for kind in _KINDS]
    lines.append(["Payments that the plan declined", *(len(c[BATCHED]) - _BATCHED for c in costs)])
    print_table(f"Median µs of processor time, with {cards:,} cards", ["", *shops], lines)


def _costs(folder: Path, records: Sequence[bytes]) -> dict[str, list[float]]:
    path = checkout.fresh_copy(folder)
    settings = Settings.parse(checkout.CONFIG | {"training": {"min_frauds": 10**9}})
    with for_daemon(path, settings, checkout.SECRET) as workspace:
        (node := Node(workspace, checkout.SECRET)).open()
        gc.freeze()
        requests, run = Requests(node, settings, records), Program.run

        def timed(program: Program) -> None:
            began = time.perf_counter()
            run(program)
            requests.kernels_s += time.perf_counter() - began

        with patch.object(Program, "run", timed):
            node.run(Event(), requests)
    booster, rows = checkout.peer(folder)
    for row in rows.values[-1000:]:
        began = time.thread_time()
        booster.predict(row[None], num_threads=1)
        requests.costs[PEER].append(time.thread_time() - began)
    return requests.costs

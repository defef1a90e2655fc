"""python -m benchmarks.memory: memory over a long stream, and past the limit on cards."""

import resource
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.tables import print_table
from streamfraud.engine.engine import Engine
from streamfraud.events import Step, Transactions
from streamfraud.primitives.durations import SECOND
from streamfraud.settings import Settings
from streamfraud_connectors.workspace.segments import SegmentFolder
from tests.broker.deployment import Deployment
from tests.broker.server import Broker
from tests.daemon import payments

_BATCH = 10_000


def long_stream(folder: Path) -> None:
    """The daemon on a real broker, training as it goes. Each day has cards of its own."""
    limits, ledger = {"duplicate_horizon": "1d"}, {"retention": "10d", "segment_rows": 10_000}
    config, sizes = payments.config(features={"spans": ["1d"]}, limits=limits, ledger=ledger), []
    with Broker(folder) as broker, closing(Deployment(broker, folder, config)) as site:
        daemon = site.start()
        for day in range(0, 40, 4):
            rows, labels = payments.days(day, day + 4, per_day=5000, cards=2000)
            site.send("labels", labels)
            site.send(
                "transactions",
                [r | {"card": f"{r['card']}-{r['time'] // payments.DAY}"} for r in rows],
            )
            site.drain(daemon)
            sizes.append(round(daemon.metric("process_resident_memory_bytes") / 2**20))
    print_table("The daemon", ["Windows", *map(str, range(1, 11))], [["MiB", *sizes]])


def cards(folder: Path, title: str, rows: int, distinct: bool) -> list[object]:
    engine = Engine(
        Settings.parse({"schema": {"time": "t", "amount": "a", "entities": {"card": "c"}}}),
        SegmentFolder(folder),
    )
    rng, seconds = np.random.default_rng(0), []
    for first in range(-_BATCH, rows, _BATCH):  # The first batch is to warm up.
        keys, times = (
            rng.integers(1, 2**63, _BATCH, np.uint64),
            (first + np.arange(_BATCH)) * SECOND // 1000,
        )
        card = (keys if distinct else np.ones_like(keys))[:, None]
        batch = Transactions(
            pa.array(keys).cast(pa.string()), keys, times, np.ones((_BATCH, 1), "f4"), [], card
        )
        began = time.perf_counter()
        engine.step(Step(batch, int(times[-1])))
        engine.learner.ledger.seal()
        seconds.append(time.perf_counter() - began)
    fifths = [f"{part.mean() / _BATCH * 1e6:.1f}" for part in np.array_split(seconds[1:], 5)]
    return [title, ", ".join(fifths), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]


if __name__ == "__main__":
    with TemporaryDirectory() as a, TemporaryDirectory() as b, TemporaryDirectory() as c:
        lines = [cards(Path(a), "100,000 events on one card", 100_000, False)]
        lines.append(cards(Path(b), "10 million distinct cards", 10_000_000, True))
        print_table("The engine", ["Stream", "µs per event, by fifth", "Peak MiB"], lines)
        long_stream(Path(c))

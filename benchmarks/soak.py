"""python -m benchmarks.soak: every feature at once, over ten windows, on a real broker."""

import json
import subprocess
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import SerializationContext

from benchmarks.faults.feed import RULES
from benchmarks.tables import print_table
from tests.harness import payments
from tests.harness.broker import Broker
from tests.harness.command import streamfraud
from tests.harness.deployment import Deployment, Run
from tests.harness.registry import Registry

_WINDOWS, _DAYS, _PER_DAY, _BURST = 10, 4, 5000, 500
_FIELDS = {"time": "long", "amount": "double"} | dict.fromkeys(
    ["id", "channel", "card", "terminal"], "string"
)
_SCHEMA = {
    "type": "record",
    "name": "Payment",
    "fields": [{"name": k, "type": v} for k, v in _FIELDS.items()],
}
_KEYS = {
    "schema": {"derived": {"cents": "round(amount * 100) % 100"}, "numeric": ["cents"]},
    "features": {"spans": ["1h", "1d"], "history": {"card": ["channel"]}},
    "limits": {"duplicate_horizon": "1d"},
    "ledger": {"retention": "10d", "segment_rows": 10_000},
    "decline": {"policy": "score", "score": 0.9, "holdout": 0.1},
    "decisions": {"copy_fields": ["channel"]},
    "http": {"port": 0},
}
# The last three windows' peak against the earlier ones'. Growth with the rows would give 1.43.
# Checkpoints alone swing the workspace by a fifth.
_FLAT = {"Memory": 1.1, "The ledger": 1.25, "The workspace": 1.25}


def _window(site: Deployment, daemon: Run, serialize: AvroSerializer, number: int) -> None:
    """Each day has cards of its own. One payment in ten comes by HTTP."""
    rows, labels = payments.days(number * _DAYS, (number + 1) * _DAYS, _PER_DAY, cards=2000)
    rows = [row | {"card": f"{row['card']}-{row['time'] // payments.DAY}"} for row in rows]
    context, named = SerializationContext("payments", "value"), ("--config", site.config)
    site.send("labels", labels)
    for start in range(0, len(rows), _BURST):
        burst = rows[start : start + _BURST]
        site.send("transactions", [serialize(r, context) for at, r in enumerate(burst) if at % 10])
        for row in burst[::10]:
            daemon.decide(row)
    site.drain(daemon)
    reviews = daemon.ask("GET", "/v1/reviews?limit=50")[1]["reviews"]
    verdicts = [{"id": review["id"], "fraud": False, "source": "review"} for review in reviews]
    assert daemon.ask("POST", "/v1/labels", verdicts)[0] == 200
    streamfraud("lists", "add", "blocked", f"m{number}", "--for", "30s", *named)
    streamfraud("reload", *named)
    streamfraud("forget", "--entity", "card", rows[0]["card"], *named)


def _mib(folder: Path) -> float:
    """By `du`, which bears with a file that goes meanwhile."""
    told = subprocess.run(["du", "-sk", folder], capture_output=True, text=True).stdout
    return round(int(told.split()[0]) / 1024, 1)


def main() -> None:
    with (
        TemporaryDirectory() as folder,
        Broker(Path(folder)) as broker,
        closing(Registry(Path(folder))) as registry,
    ):
        kafka = {"format": "avro", "scores_format": "avro", "schema_registry": registry.ready().url}
        config: dict[str, Any] = payments.config(**_KEYS, kafka=kafka) | {"rules": RULES}
        serialize = AvroSerializer(SchemaRegistryClient({"url": registry.url}), json.dumps(_SCHEMA))
        with closing(Deployment(broker, Path(folder), config)) as site:
            daemon, sizes = site.start().answering(), []
            for number in range(_WINDOWS):
                _window(site, daemon, serialize, number)
                memory = round(daemon.metric("process_resident_memory_bytes") / 2**20)
                totals = ("decisions", "inline_decisions", "declines", "erased")
                counts = [int(daemon.metric(f"{name}_total")) for name in totals]
                sizes.append([memory, _mib(site.workspace / "ledger"), _mib(site.workspace)])
            daemon.stop()
            print(
                dict(zip(totals, counts, strict=True)), len(daemon.events("champion")), "champions"
            )
            assert counts[0] == len(site.read("scores")) == _WINDOWS * _DAYS * _PER_DAY, counts
    lines = [[name, *own] for name, own in zip(_FLAT, zip(*sizes, strict=True), strict=True)]
    print_table("MiB after each window", ["", *map(str, range(1, _WINDOWS + 1))], lines)
    raise typer.Exit(any(max(own[-3:]) > _FLAT[own[0]] * max(own[1:-3]) for own in lines))


typer.run(main)

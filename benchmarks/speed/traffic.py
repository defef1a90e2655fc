"""A trained workspace, the traffic that follows it, and fresh deployments to send that to."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import pandas as pd
import pyarrow as pa
from confluent_kafka import Consumer, Producer, TopicPartition

from streamfraud.simulator import CONFIG, Simulator
from streamfraud_connectors.codecs.records import encode_rows, iso_times
from tests.harness.broker import Broker
from tests.harness.command import streamfraud
from tests.harness.deployment import Run, write_config
from tests.harness.fleet import Fleet

PARTITIONS = 4
_PER_DAY, _HISTORY_DAYS = 40_000, 8
NO_TRAINING = {"training": {"min_frauds": 10**9}}


def release(broker: Broker, topic: str, records: list[bytes]) -> None:
    """Write the records in one transaction, so that they appear at once, as this returns."""
    options = {"transactional.id": "load", "queue.buffering.max.messages": 0}
    producer = Producer({"bootstrap.servers": broker.address, **options})
    producer.init_transactions()
    producer.begin_transaction()
    for at, record in enumerate(records):
        producer.produce(topic, record, None, at % PARTITIONS)
    producer.commit_transaction()


def link_or_copy(source: str, target: str) -> None:
    """Only a journal changes in place. To copy a gigabyte would slow the disk's syncs for long."""
    (shutil.copy if source.endswith((".log", "lock", ".sqlite")) else os.link)(source, target)


class Traffic:
    """The load comes from librdkafka, which leaves the most of two cores to what is measured."""

    def __init__(
        self,
        broker: Broker,
        folder: Path,
        days: int,
        keys: dict[str, Any] = CONFIG,
        widen: Callable[[pd.DataFrame], pd.DataFrame] = pd.DataFrame,
    ) -> None:
        self._keys = keys
        self._broker, self._folder, simulator = broker, folder, Simulator(0, _PER_DAY, None)
        self.trained = folder.with_name(f"traffic-{crc32(f'{keys} {widen.__name__}'.encode())}")
        if not self.trained.exists():
            history, config = folder / "history.parquet", write_config(folder / "c.toml", keys)
            days_before = pd.concat(map(simulator.day, range(_HISTORY_DAYS)))
            widen(days_before).to_parquet(history, index=False)
            streamfraud("backtest", history, "--config", config, "--out", self.trained)

        rows = widen(pd.concat(map(simulator.day, range(_HISTORY_DAYS, _HISTORY_DAYS + days))))
        table = pa.Table.from_pandas(rows.drop(columns="reported"), preserve_index=False)
        self._fields = {name: table[name] for name in table.column_names if name != "fraud"}
        self.records = encode_rows(self._fields | {"time": iso_times(table["time"])})
        self.labels = [{"id": id, "fraud": True} for id in rows["id"][rows["fraud"]]]

    def squeeze(self, per_second: int) -> None:
        """Date the records closer together, as in a busier stream."""
        times = self._fields["time"].to_numpy()
        times = times[0] + np.arange(len(times)) * np.timedelta64(10**6 // per_second, "us")
        self.records = encode_rows(self._fields | {"time": iso_times(pa.array(times))})

    @contextmanager
    def site(self, **changes: Any) -> Iterator[Fleet]:
        folder = self._folder / uuid.uuid4().hex
        shutil.copytree(self.trained, folder / "workspace", copy_function=link_or_copy)
        config = self._keys | {n: self._keys.get(n, {}) | keys for n, keys in changes.items()}
        with closing(Fleet(self._broker, folder, config, PARTITIONS)) as site:
            site.send("labels", self.labels)
            yield site
        shutil.rmtree(folder)

    def record_s(self, client: str, **kafka: str) -> float:
        """What a daemon takes for each record of a backlog."""
        with self.site(kafka={"client": client, **kafka}, **NO_TRAINING) as site:
            daemon = site.start().ready()
            self.release(site)
            began = time.monotonic()
            self.await_commit(site, daemon)
            seconds = time.monotonic() - began
            assert not daemon.metric("dead_letters_total")
            return seconds / len(self.records)

    def producer(self, **options: Any) -> Producer:
        return Producer({"bootstrap.servers": self._broker.address, **options})

    def release(self, site: Fleet) -> None:
        release(self._broker, site.topics["transactions"], self.records)

    def await_commit(self, site: Fleet, *runs: Run) -> None:
        topic = site.topics["transactions"]
        with closing(site.admin()) as admin:

            def committed() -> bool:
                marks = admin.list_group_offsets(site.group)[site.group].items()
                return sum(m.offset for at, m in marks if at.topic == topic) >= len(self.records)

            for run in runs:
                run.until(committed, "the input to be read")

    def decisions(self, site: Fleet) -> Consumer:
        options = {"group.id": "watcher", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        consumer = Consumer({"bootstrap.servers": self._broker.address, **options})
        consumer.assign([TopicPartition(site.topics["scores"], n, 0) for n in range(PARTITIONS)])
        return consumer

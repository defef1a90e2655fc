"""One connection to Kafka, with one transaction per batch.

The daemon assigns itself every partition. It never joins its group, so nothing rebalances and a
restart waits for no session to expire. Its transactional id, the group, fences a predecessor.
"""

import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from kafka import OffsetAndMetadata, TopicPartition, errors

from streamfraud.errors import FatalError
from streamfraud.hashing import hash_ids
from streamfraud.ordering import Ordering, Partition
from streamfraud.ports import DeadLetter, Delivery, Offsets, StreamError
from streamfraud.settings import Settings
from streamfraud_connectors.kafka import topics
from streamfraud_connectors.kafka.clients import Clients
from streamfraud_connectors.kafka.inbox import Inbox, Reader
from streamfraud_connectors.records import encode_decisions

_POLL_MS, _HOLDING_POLL_MS = 100, 5
_ENDS_TIMEOUT_MS = 1000
_IDLE_ENDS_EVERY_S = 0.5
_ENDS_RETRY_S = 3.0
_INSPECT_EVERY_S = 10.0
_DEAD_LETTER_BYTES = 900_000  # With its headers, it must fit Kafka's default limit of 1 MiB.


@dataclass
class Owner:
    """This process's name in the committed offsets. It outlives any one connection.

    A timed-out transaction and a successor raise the same error. Only the name tells them apart,
    and a daemon that reconnected without looking would fence its own successor.
    """

    name: str = field(default_factory=lambda: f"streamfraud {uuid.uuid4().hex}")
    predecessors: set[str] = field(default_factory=set)
    claimed: bool = False

    def check(self, names: set[str]) -> None:
        others = {name for name in names if name.startswith("streamfraud ")} - {self.name}
        if self.claimed and others - self.predecessors:
            raise FatalError("Fenced: another daemon has taken over this group, so this one stops.")
        self.predecessors |= others


class KafkaStream:
    def __init__(self, settings: Settings, clients: Clients, reader: Reader, owner: Owner) -> None:
        self._settings, self._clients, self._reader, self._owner = settings, clients, reader, owner
        self._kafka = kafka = settings.kafka
        self._open: list[Any] = []
        try:
            self._admin = self._keep(clients.admin())
            names = [kafka.transactions, kafka.labels, kafka.scores, kafka.dead_letters]
            self._topics = clients.within(lambda: topics.ensure(self._admin, names))
            self._consumer = self._keep(clients.consumer(kafka.group))
            self._prober = self._keep(clients.consumer())  # Not queued behind a waiting fetch.
            self._producer = self._keep(clients.producer(kafka.group))
        except BaseException:
            self.close()
            raise
        self.topic_ids = {name: self._topics[name].id for name in names[:2]}
        self._inputs = {
            f"{name}/{number}": TopicPartition(name, number)
            for name in names[:2]
            for number in range(self._topics[name].partitions)
        }
        self.lag: dict[str, int] = {}
        self.reachable = True
        self._ends: Offsets = {}
        self._polls, self._ends_at_s = 0, 0.0
        self._inspect_at_s = time.monotonic() + _INSPECT_EVERY_S

    def committed(self, timeout_s: float | None = None) -> Offsets:
        group = self._kafka.group
        found = self._clients.within(lambda: self._admin.list_group_offsets(group), timeout_s)
        return self._owned(found.get(group, {}))

    def retained(self) -> dict[str, range]:
        inputs = list(self._inputs.values())
        firsts = self._clients.within(lambda: self._prober.beginning_offsets(inputs))
        ends = self._clients.within(lambda: self._prober.end_offsets(inputs))
        return {name: range(firsts[tp], ends[tp] + 1) for name, tp in self._inputs.items()}

    def fence(self) -> Offsets:
        def settled() -> dict[Any, Any]:
            self._producer.init_transactions()
            return {tp: self._consumer.committed(tp, metadata=True) for tp in self._inputs.values()}

        return self._owned(self._clients.within(settled))

    def start(self, offsets: Offsets) -> None:
        self._clients.within(lambda: self._transact([], offsets))
        self._owner.claimed = True
        self._consumer.assign(list(self._inputs.values()))
        sides: dict[str, dict[str, Partition]] = {topic: {} for topic in self.topic_ids}
        for name, tp in self._inputs.items():
            self._consumer.seek(tp, offsets[name])
            sides[tp.topic][name] = Partition(offsets[name])
        self._ordering = Ordering(*sides.values())
        self._inbox = Inbox(self._settings, self._reader, self._ordering)
        self._offsets = offsets

    def read(self, watermark: int, waiting_labels: int) -> Delivery | None:
        self._inspect()
        self._inbox.throttle(watermark, waiting_labels)
        for name, partition in self._ordering.partitions.items():
            steer = self._consumer.pause if partition.paused else self._consumer.resume
            steer(self._inputs[name])
        wait_ms = _HOLDING_POLL_MS if len(self._inbox) else _POLL_MS
        try:
            polled = self._consumer.poll(wait_ms, self._kafka.batch_records)
            self._polls += 1
            self._inbox.add(
                {f"{t}/{p}": records for (t, p), records in polled.items()}, self._polls
            )
            self._find_ends(fresh=bool(polled))
        except errors.KafkaError as error:
            raise StreamError(str(error)) from None
        release = self._ordering.release(self._polls, self._ends, 0 if polled else wait_ms / 1000)
        return self._inbox.take(release, watermark)

    def commit(self, delivery: Delivery, decisions: pa.Table) -> None:
        ids, scores = decisions["id"].combine_chunks(), self._kafka.scores
        keys = ids.cast(pa.binary()).to_pylist()
        partitions = (hash_ids(ids) % self._topics[scores].partitions).tolist()
        values = encode_decisions(decisions)
        records: list[tuple[Any, ...]] = [
            (scores, value, key, None, partition)
            for value, key, partition in zip(values, keys, partitions, strict=True)
        ]
        records += map(self._dead_letter, delivery.dead_letters)
        if moved := dict(delivery.offsets.items() - self._offsets.items()):
            self._clients.within(lambda: self._transact(records, moved))
            self._offsets = delivery.offsets

    def close(self) -> None:
        self._clients.close(*self._open)

    def _keep(self, client: Any) -> Any:
        self._open.append(client)
        return client

    def _owned(self, found: dict[Any, Any]) -> Offsets:
        known = {n: found[tp] for n, tp in self._inputs.items() if found.get(tp) is not None}
        self._owner.check({committed.metadata or "" for committed in known.values()})
        return {
            name: committed.offset for name, committed in known.items() if committed.offset >= 0
        }

    def _transact(self, records: list[tuple[Any, ...]], offsets: Offsets) -> None:
        producer, name = self._producer, self._owner.name
        producer.begin_transaction()
        sent = [producer.send(*record) for record in records]
        producer.flush()
        for future in sent:  # The commit would succeed even if a record had been lost.
            if not future.succeeded():
                future.get()
        marks = {
            self._inputs[at]: OffsetAndMetadata(offset, name) for at, offset in offsets.items()
        }
        producer.send_offsets_to_transaction(marks, self._consumer.group_metadata())
        producer.commit_transaction()

    def _dead_letter(self, letter: DeadLetter) -> tuple[Any, ...]:
        topic, _, partition = letter.origin.rpartition("/")
        facts = {"reason": letter.reason, "topic": topic, "partition": partition}
        facts["offset"] = str(letter.offset)
        key, value = letter.key, letter.value
        if len(value) + len(key or b"") > _DEAD_LETTER_BYTES:
            key, value = None, value[:_DEAD_LETTER_BYTES]
            facts["truncated_from"] = str(len(letter.value))
        return self._kafka.dead_letters, value, key, [(k, v.encode()) for k, v in facts.items()]

    def _find_ends(self, fresh: bool) -> None:
        if time.monotonic() >= self._ends_at_s or (fresh and self.reachable):
            try:
                ends = self._prober.end_offsets(list(self._inputs.values()), _ENDS_TIMEOUT_MS)
                self._ends = {name: ends[tp] for name, tp in self._inputs.items()}
            except errors.KafkaError:
                self._ends = {}
            self.reachable = bool(self._ends)
            self._ends_at_s = time.monotonic() + (
                _IDLE_ENDS_EVERY_S if self._ends else _ENDS_RETRY_S
            )
        if self._ends:
            self.lag = dict.fromkeys(self.topic_ids, 0)
        for name, end in self._ends.items():
            partition, tp = self._ordering.partitions[name], self._inputs[name]
            if partition.position < end:  # Markers and aborted records move it without a record.
                position = self._consumer.position(tp, _POLL_MS) or 0
                partition.position = max(partition.position, position)
            self.lag[tp.topic] += max(end - self._offsets[name], 0)

    def _inspect(self) -> None:
        """Notice a successor, a new partition or a recreated topic, even while idle."""
        if self.reachable and time.monotonic() >= self._inspect_at_s:
            found = self._topics
            with suppress(StreamError):
                self.committed(timeout_s=1)
                found = self._clients.within(lambda: topics.describe(self._admin, list(found)), 1)
            self._inspect_at_s = time.monotonic() + _INSPECT_EVERY_S
            if found != self._topics:
                raise StreamError("a topic has changed")

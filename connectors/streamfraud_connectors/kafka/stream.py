"""One connection to Kafka, with one transaction per batch.

The daemon assigns itself every partition. It never joins its group, so nothing rebalances and a
restart waits for no session to expire. Its transactional id, the group, fences a predecessor.
"""

import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa

from streamfraud.drivers.ordering import Ordering, Partition
from streamfraud.engine.ports import Delivery, Offsets, Stream, StreamError
from streamfraud.errors import FatalError, UserError
from streamfraud.events import Outcomes
from streamfraud.settings import Settings
from streamfraud_connectors.kafka import topics
from streamfraud_connectors.kafka.backlog import Backlog
from streamfraud_connectors.kafka.clients import Clients
from streamfraud_connectors.kafka.connection import Connection
from streamfraud_connectors.kafka.inbox import Inbox
from streamfraud_connectors.kafka.outputs import dead_letter_record, decision_records
from streamfraud_connectors.kafka.reader import Reader
from streamfraud_connectors.kafka.transport import Mark, Outgoing, place

_POLL_MS, _HOLDING_POLL_MS = 100, 5
_IDLE_ENDS_EVERY_S = 0.5
_ENDS_RETRY_S = 3.0
_INSPECT_EVERY_S = 10.0
_SERIAL = " #"  # In a commit's note, between the owner's name and the batch's number.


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


class KafkaStream(Stream):
    def __init__(
        self,
        settings: Settings,
        clients: Clients,
        reader: Reader,
        owner: Owner,
        is_new: Callable[[], bool] = lambda: False,
    ) -> None:
        self._settings, self._clients, self._reader, self._owner = settings, clients, reader, owner
        self._kafka = kafka = settings.kafka
        names = [kafka.transactions, kafka.labels]
        self._connection = connection = Connection(clients, kafka.group, names, is_new=is_new)
        self._transport, self._topics = connection.transport, connection.topics
        self._backlog = Backlog(connection.high_watermarks, clients.timeout_ms / 1000)
        self.topic_ids = {name: self._topics[name].id for name in names}
        self._inputs = topics.partition_names({name: self._topics[name] for name in names})
        self.lag: dict[str, int] = {}
        self.reachable = True
        self._ends: Offsets = {}
        self._polls, self._ends_at_s = 0, 0.0
        self._inspect_at_s = time.monotonic() + _INSPECT_EVERY_S

    def committed(self, timeout_s: float | None = None) -> Offsets:
        return self._owned(self._connection.marks(timeout_s))

    def retained(self) -> dict[str, range]:
        return self._connection.retained(self._inputs)

    def fence(self) -> Offsets:
        if self._connection.has_members():
            raise UserError(
                f"Workers or other consumers are in the group {self._kafka.group}."
                " Join a fleet with --role, or choose another kafka.group."
            )
        self._transport.fence()
        return self._owned(self._connection.settled(self._inputs))

    def start(self, offsets: Offsets) -> None:
        self._transact([], offsets)
        self._owner.claimed = True
        self._transport.seek(offsets)
        self._ordering = Ordering(
            *(
                {name: Partition(offsets[name]) for name in self._inputs if place(name)[0] == topic}
                for topic in self.topic_ids
            )
        )
        self._inbox, self._offsets = self._open_inbox(), offsets

    def read(self, watermark: int, waiting_labels: int) -> Delivery | None:
        self._inspect()
        self._inbox.throttle(watermark, waiting_labels)
        self._transport.pause({name for name, p in self._ordering.partitions.items() if p.paused})
        wait_ms = _HOLDING_POLL_MS if len(self._inbox) else _POLL_MS
        polled = self._transport.poll(wait_ms, self._kafka.batch_records)
        self._polls += 1
        self._inbox.add(polled, self._polls)
        self._find_ends(fresh=bool(polled))
        release = self._ordering.release(self._polls, self._ends, 0 if polled else wait_ms / 1000)
        return self._inbox.take(release, watermark)

    def commit(self, delivery: Delivery, decisions: pa.Table, outcomes: Outcomes) -> None:
        name = self._kafka.dead_letters
        topic = name, self._topics[name].partitions, self._connection.limits[name]
        letters = [dead_letter_record(letter, *topic) for letter in delivery.dead_letters]
        moved = dict(delivery.offsets.items() - self._offsets.items())
        if self.serial is not None:
            self.serial, moved = self.serial + 1, delivery.offsets
        self._transact(chain(self._outputs(decisions, outcomes), letters), moved)
        self._offsets = delivery.offsets

    def close(self) -> None:
        self._connection.close()

    def _open_inbox(self) -> Inbox:
        return Inbox(self._settings, self._reader, self._ordering)

    def _outputs(self, decisions: pa.Table, outcomes: Outcomes) -> Iterable[Outgoing]:
        scores = self._kafka.scores
        return decision_records(decisions, scores, self._topics[scores].partitions)

    def _owned(self, marks: dict[str, Mark]) -> Offsets:
        known = {name: marks[name] for name in self._inputs if name in marks}
        notes = [mark.note.partition(_SERIAL) for mark in known.values()]
        self._owner.check({name for name, _, _ in notes})
        if self.serial is not None:
            self.serial = max([self.serial, *(int(n) for _, _, n in notes if n.isdecimal())])
        return {name: mark.offset for name, mark in known.items()}

    def _transact(self, records: Iterable[Outgoing], offsets: Offsets) -> None:
        if offsets:
            note = self._owner.name + ("" if self.serial is None else f"{_SERIAL}{self.serial}")
            marks = {name: Mark(offset, note) for name, offset in offsets.items()}
            self._transport.transact(records, marks)

    def _find_ends(self, fresh: bool) -> None:
        if time.monotonic() >= self._ends_at_s or (fresh and self.reachable):
            self._ends = self._connection.ends(self._inputs)
            self.reachable = bool(self._ends)
            self._ends_at_s = time.monotonic() + (
                _IDLE_ENDS_EVERY_S if self._ends else _ENDS_RETRY_S
            )
        partitions = self._ordering.partitions
        for name, end in self._ends.items():
            partition = partitions[name]
            if partition.position < end:
                partition.position = max(partition.position, self._transport.position(name))
        if self._ends:
            paused = [name for name, p in partitions.items() if p.paused]
            self._backlog.look({n: p.position for n, p in partitions.items()}, self._ends, paused)
            self.lag = self._backlog.lag(self._offsets, self._ends)
            self.obstacles = self._backlog.obstacles

    def _inspect(self) -> None:
        """Notice a successor, a new partition or a recreated topic, even while idle."""
        if time.monotonic() >= self._inspect_at_s:
            with suppress(StreamError):
                self.committed(timeout_s=1)
            self._connection.expect_same_topics()
            self._inspect_at_s = time.monotonic() + _INSPECT_EVERY_S

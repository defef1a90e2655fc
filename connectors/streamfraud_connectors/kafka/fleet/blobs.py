"""Keeps things larger than a record in a compacted topic: models, snapshots and the manifest.

The chunks are keyed "name/0", "name/1" and so on. A record keyed "name" follows them, in the same
transaction, with their count and their SHA-256.
"""

import hashlib
import io
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from kafka import TopicPartition, errors

from streamfraud.engine.ports import StreamError
from streamfraud.errors import CorruptError
from streamfraud_connectors.kafka.clients import Clients
from streamfraud_connectors.kafka.transport import Outgoing, place
from streamfraud_connectors.workspace import archive
from streamfraud_connectors.workspace.migrations import stamped

_CHUNK_BYTES = 900_000
_FETCH_BYTES = 2**24


def blob_records(where: str, name: str, tree: dict[str, Any]) -> Iterator[Outgoing]:
    (topic, partition), data = place(where), archive.dumps(stamped(tree))
    starts = range(0, len(data), _CHUNK_BYTES)
    for number, start in enumerate(starts):
        chunk = data[start : start + _CHUNK_BYTES]
        yield topic, chunk, f"{name}/{number}".encode(), partition, None
    seal = msgspec.json.encode([len(starts), hashlib.sha256(data).hexdigest()])
    yield topic, seal, name.encode(), partition, None


class Tail:
    """Reads one partition at a time, outside the group."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._patience_s = clients, clients.timeout_ms / 1000
        self._consumer = clients.consumer(max_partition_fetch_bytes=_FETCH_BYTES)

    def read(self, where: str, start: int | None, stop: int | None) -> Iterator[list[Any]]:
        """The committed records between two offsets. `None` is the first, or the present end."""
        consumer, tp = self._consumer, TopicPartition(*place(where))
        try:
            consumer.assign([tp])
            consumer.seek(tp, consumer.beginning_offsets([tp])[tp] if start is None else start)
            stop = consumer.end_offsets([tp])[tp] if stop is None else stop
            deadline_s = time.monotonic() + self._patience_s
            while consumer.position(tp) < stop:
                if records := consumer.poll(20, 1000).get(tp):
                    yield [record for record in records if record.offset < stop]
                    deadline_s = time.monotonic() + self._patience_s
                elif time.monotonic() > deadline_s:
                    raise StreamError(f"{where} gave nothing within kafka.timeout")
        except errors.KafkaError as error:
            raise StreamError(str(error)) from None

    def more(self) -> list[Any]:
        """What has come since, without waiting."""
        try:
            return [record for part in self._consumer.poll(0, 1000).values() for record in part]
        except errors.KafkaError as error:
            raise StreamError(str(error)) from None

    def close(self) -> None:
        self._clients.close(self._consumer)


class Blobs:
    """The newest record under each key of one partition."""

    def __init__(self, tail: Tail, where: str) -> None:
        self._tail, self._where, self._values = tail, where, dict[bytes, bytes]()
        for records in tail.read(where, None, None):
            self._keep(records)

    @property
    def names(self) -> set[str]:
        return {key.decode(errors="replace") for key in self._values if key}

    def refresh(self) -> set[str]:
        """The names that have been written anew."""
        return self._keep(self._tail.more())

    def load(self, name: str) -> Any:
        """In the format that it was written in. `None` if there has never been one."""
        if (seal := self._values.get(name.encode())) is None:
            return None
        try:
            count, digest = msgspec.json.decode(seal, type=tuple[int, str])
            data = b"".join(self._values[f"{name}/{n}".encode()] for n in range(count))
        except (msgspec.DecodeError, KeyError):
            data, digest = b"", ""
        if hashlib.sha256(data).hexdigest() != digest:
            raise CorruptError(f"the {name} in {self._where} fails its checksum")
        return archive.load(io.BytesIO(data))

    def _keep(self, records: list[Any]) -> set[str]:
        self._values |= {record.key: record.value or b"" for record in records}
        return {record.key.decode(errors="replace") for record in records if record.key}

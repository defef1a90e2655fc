"""Decisions and dead letters, as records for their topics."""

from collections.abc import Iterator
from itertools import repeat

import pyarrow as pa

from streamfraud.engine.ports import DeadLetter
from streamfraud.primitives.hashing import hash_ids
from streamfraud_connectors.codecs.records import encode_decisions
from streamfraud_connectors.kafka.transport import Outgoing, place

_DEAD_LETTER_BYTES = 900_000  # With its headers, it must fit Kafka's default limit of 1 MiB.


def decision_records(decisions: pa.Table, topic: str, partitions: int) -> Iterator[Outgoing]:
    ids = decisions["id"].combine_chunks()
    keys, places = ids.cast(pa.binary()).to_pylist(), (hash_ids(ids) % partitions).tolist()
    return zip(repeat(topic), encode_decisions(decisions), keys, places, repeat(None), strict=False)


def dead_letter_record(letter: DeadLetter, topic: str, partitions: int) -> Outgoing:
    source, number = place(letter.origin)
    facts = {"reason": letter.reason, "topic": source, "partition": number, "offset": letter.offset}
    key, value = letter.key, letter.value
    if len(value) + len(key or b"") > _DEAD_LETTER_BYTES:
        key, value = None, value[:_DEAD_LETTER_BYTES]
        facts["truncated_from"] = len(letter.value)
    return topic, value, key, number % partitions, [(k, str(v).encode()) for k, v in facts.items()]

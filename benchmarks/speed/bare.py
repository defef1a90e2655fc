"""The daemon's peer: a tuned loop on each client that only decodes, encodes and commits."""

import gc
import sys
from pathlib import Path

import confluent_kafka
import msgspec
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

from streamfraud.config.runtime import Kafka
from streamfraud.storage.config_file import read_settings

_VERDICT = {"score": 0.000123456789012345, "alert": False, "model": 1, "reasons": []}


def _decision(record: bytes) -> tuple[bytes, bytes]:
    row = msgspec.json.decode(record)
    value = msgspec.json.encode({"id": row["id"], "time": row["time"], **_VERDICT})
    return value, row["id"].encode()


def _say_ready() -> None:
    gc.freeze()
    gc.set_threshold(500_000)
    print('{"event": "ready"}', flush=True)


def confluent_loop(kafka: Kafka) -> None:
    common = {"bootstrap.servers": kafka.bootstrap_servers, "socket.nagle.disable": True}
    reading = {"group.id": kafka.group, "enable.auto.commit": False}
    reading |= {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10}
    writing = {"transactional.id": kafka.group, "linger.ms": 50, "retry.backoff.ms": 10}
    consumer = confluent_kafka.Consumer(common | reading)
    producer = confluent_kafka.Producer(common | writing)
    producer.init_transactions()
    numbers = consumer.list_topics(kafka.transactions).topics[kafka.transactions].partitions
    places = [confluent_kafka.TopicPartition(kafka.transactions, n, 0) for n in numbers]
    consumer.assign(places)
    _say_ready()
    while True:
        if not (records := consumer.consume(1, 0.1)):
            continue
        producer.begin_transaction()
        for record in records + consumer.consume(kafka.batch_records - 1, 0):
            producer.produce(kafka.scores, *_decision(record.value()), record.partition())
        marks = [mark for mark in consumer.position(places) if mark.offset >= 0]
        producer.send_offsets_to_transaction(marks, consumer.consumer_group_metadata())
        producer.commit_transaction()


def python_loop(kafka: Kafka) -> None:
    common = {"bootstrap_servers": kafka.bootstrap_servers, "metrics_enabled": False}
    consumer = KafkaConsumer(
        group_id=kafka.group,
        enable_auto_commit=False,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        fetch_max_wait_ms=100,
        max_partition_fetch_bytes=2**22,
        **common,
    )
    producer = KafkaProducer(
        transactional_id=kafka.group, linger_ms=50, batch_size=2**18, retry_backoff_ms=10, **common
    )
    producer.init_transactions()
    numbers = consumer.partitions_for_topic(kafka.transactions)
    consumer.assign([TopicPartition(kafka.transactions, number) for number in numbers])
    _say_ready()
    while True:
        if not (polled := consumer.poll(100, kafka.batch_records)):
            continue
        producer.begin_transaction()
        for place, records in polled.items():
            for record in records:
                producer.send(kafka.scores, *_decision(record.value), None, place.partition)
        producer.flush()
        marks = {at: OffsetAndMetadata(part[-1].offset + 1, "") for at, part in polled.items()}
        producer.send_offsets_to_transaction(marks, consumer.group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    settings = read_settings(Path(sys.argv[-1])).kafka
    (confluent_loop if settings.client == "confluent-kafka" else python_loop)(settings)

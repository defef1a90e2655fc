"""Finds the configured topics and their settings, and makes those that are missing."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Topic:
    """`id` changes when a topic is deleted and made again. `rights` are this user's, if told."""

    id: str
    partitions: int
    rights: list[str] = field(compare=False)


@dataclass(frozen=True)
class Limits:
    """What a topic takes. Kafka's defaults stand in if this user may not describe its configs."""

    message_bytes: int = 1_048_588
    compacted: bool = False

    @property
    def batch_bytes(self) -> int:
        """With room to spare, as compression can make a batch larger."""
        return min(self.message_bytes * 9 // 10, 1_000_000)


def limits(admin: KafkaAdminClient, names: list[str]) -> dict[str, Limits]:
    found = dict.fromkeys(names, Limits())
    asked = [ConfigResource("TOPIC", name) for name in names]
    try:
        told = admin.describe_configs(asked, config_filter="all").get("topic", {})
    except (errors.AuthorizationError, errors.UnsupportedVersionError):
        return found
    for name, configs in told.items():
        if {"max.message.bytes", "cleanup.policy"} <= configs.keys():
            size, policy = (configs[k]["value"] for k in ("max.message.bytes", "cleanup.policy"))
            found[name] = Limits(int(size), "compact" in policy)
    return found


def describe(admin: KafkaAdminClient, names: list[str]) -> dict[str, Topic]:
    """Those of the topics that exist."""
    topics = {}
    for topic in admin.describe_topics(names):
        error = errors.for_code(topic["error_code"])
        if error is errors.NoError:
            partitions, rights = len(topic["partitions"]), topic.get("authorized_operations")
            topics[topic["name"]] = Topic(str(topic.get("topic_id")), partitions, rights or [])
        elif error is not errors.UnknownTopicOrPartitionError:
            raise error(topic["name"])
    return topics


def partition_names(topics: dict[str, Topic]) -> list[str]:
    return [f"{name}/{n}" for name, topic in topics.items() for n in range(topic.partitions)]


def ensure(admin: KafkaAdminClient, names: list[str]) -> dict[str, Topic]:
    found = describe(admin, names)
    for name in names:
        if name not in found:
            log.warning("creating a topic with the broker's defaults", extra={"topic": name})
            with suppress(errors.TopicAlreadyExistsError):
                admin.create_topics([name])
    if len(found) < len(names):
        admin.wait_for_topics(names)
        found = describe(admin, names)
    return found

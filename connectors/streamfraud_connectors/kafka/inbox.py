"""Decodes polled records, and holds transactions until event time lets them through."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamfraud.compiled import Array
from streamfraud.durations import NEVER
from streamfraud.events import LABEL, Step, keyed
from streamfraud.intake import Intake, Problems
from streamfraud.ordering import Ordering, Release
from streamfraud.ports import DeadLetter, Delivery
from streamfraud.settings import Settings
from streamfraud_connectors.records import Decoder

Polled = dict[str, list[Any]]  # Records, by "topic/partition".

# `due` is the newest event time up to this record in its partition, so each leaves in order.
_HELD = np.dtype(
    [
        ("partition", "i4"),
        ("offset", "i8"),
        ("poll", "i8"),
        ("due", "i8"),
        ("ms", "i8"),
        ("ok", "?"),
    ]
)


@dataclass(frozen=True)
class Reader:
    """Turns record values into clean rows. A null value is a tombstone: no row, and no problem."""

    intake: Intake
    _transactions: Decoder
    _labels: Decoder

    @classmethod
    def of(cls, settings: Settings, secret: str) -> "Reader":
        intake, limits = Intake(settings, secret), settings.limits
        labels = Decoder(["id", "fraud", "time"], limits, required=["id", "fraud"])
        return cls(intake, Decoder(intake.columns, limits), labels)

    def transactions(self, values: list[bytes | None]) -> tuple[pa.Table, Problems]:
        problems = Problems()
        raw = self._transactions.decode([value or b"" for value in values], problems)
        return self.intake.clean(raw, time.time_ns() // 1000, problems), problems

    def labels(self, values: list[bytes | None]) -> tuple[Array, Problems]:
        problems = Problems()
        raw = self._labels.decode([value or b"" for value in values], problems)
        return keyed(self.intake.labels(raw, time.time_ns() // 1000, problems)), problems


class Inbox:
    def __init__(self, settings: Settings, reader: Reader, ordering: Ordering) -> None:
        self._reader, self._ordering, self._time = reader, ordering, settings.fields.time
        self._names = list(ordering.transactions)
        self._room, self._label_room = settings.kafka.batch_records, settings.limits.waiting_labels
        self._held, self._rows = np.empty(0, _HELD), reader.transactions([])[0]
        self._unusable: dict[tuple[str, int], DeadLetter | None] = {}
        self._labels: list[Array] = []
        self._offsets = {name: p.position for name, p in ordering.partitions.items()}

    def __len__(self) -> int:
        return len(self._held)

    def throttle(self, watermark: int, waiting_labels: int) -> None:
        full = np.flatnonzero(np.bincount(self._held["partition"]) >= self._room)
        crowded = 2 * waiting_labels >= self._label_room
        self._ordering.throttle({self._names[at] for at in full}, crowded, watermark)

    def add(self, polled: Polled, poll: int) -> None:
        if ours := {name: polled[name] for name in self._names if name in polled}:
            records = [record for part in ours.values() for record in part]
            rows, problems = self._reader.transactions([record.value for record in records])
            held = np.empty(len(records), _HELD)
            held["partition"] = np.repeat(
                [self._names.index(name) for name in ours], [len(part) for part in ours.values()]
            )
            held["offset"] = [record.offset for record in records]
            held["ms"] = [record.timestamp for record in records]
            held["poll"], held["ok"] = poll, self._set_aside(records, problems)
            times = rows[self._time].cast(pa.int64()).to_numpy()
            held["due"] = self._follow(ours, np.where(held["ok"], times, NEVER))
            self._held = np.concatenate([self._held, held])
            self._rows = pa.concat_tables([self._rows, rows])
        if ours := {name: polled[name] for name in self._ordering.labels if name in polled}:
            records = [record for part in ours.values() for record in part]
            labels, problems = self._reader.labels([record.value for record in records])
            ok = self._set_aside(records, problems)
            self._follow(ours, np.where(ok, labels["time"], NEVER))
            self._labels.append(labels[ok])

    def take(self, release: Release, watermark: int) -> Delivery | None:
        """What may go to the engine now, in time order; `None` if that would change nothing."""
        held = self._held
        limit = held["due"][held["poll"] > release.poll].min(initial=release.time + 1)
        free = (held["poll"] <= release.poll) & (held["due"] <= min(limit, release.time))
        target = int(held["due"][~free].min(initial=release.watermark))
        offsets = {name: p.position for name, p in self._ordering.partitions.items()}
        waiting, first = np.unique(held["partition"][~free], return_index=True)
        for partition, offset in zip(waiting, held["offset"][~free][first].tolist(), strict=True):
            offsets[self._names[partition]] = offset
        if offsets == self._offsets and target <= watermark:
            return None

        chosen = np.flatnonzero(free & held["ok"])
        chosen = chosen[np.argsort(held["due"][chosen], stable=True)]
        transactions = self._reader.intake.transactions(self._rows.take(chosen))
        labels = np.concatenate([np.empty(0, LABEL), *self._labels])
        passed = [key for key in self._unusable if key[1] < offsets[key[0]]]
        dead = [letter for key in passed if (letter := self._unusable.pop(key))]
        counts = Counter(
            {
                "dead letters": len(dead),
                "tombstones": len(passed) - len(dead),
                "labels": len(labels),
            }
        )
        self._held, self._rows = held[~free], self._rows.filter(~free).combine_chunks()
        self._labels, self._offsets = [], offsets
        step = Step(transactions, target, labels, release.caught_up and not len(self._held))
        return Delivery(step, offsets, dead, counts, held["ms"][chosen])

    def _set_aside(self, records: list[Any], problems: Problems) -> Array:
        for row, reason in problems.items():
            record = records[row]
            origin = f"{record.topic}/{record.partition}"
            letter = DeadLetter(origin, record.offset, record.key, record.value, reason)
            self._unusable[origin, record.offset] = None if record.value is None else letter
        return problems.spared(len(records))

    def _follow(self, polled: Polled, times: Array) -> Array:
        start = 0
        for name, records in polled.items():
            partition, part = self._ordering.partitions[name], times[start : start + len(records)]
            part[:] = np.maximum.accumulate(part).clip(partition.newest)
            partition.newest, partition.position = int(part[-1]), records[-1].offset + 1
            partition.awaited_s = 0.0
            start += len(records)
        return times

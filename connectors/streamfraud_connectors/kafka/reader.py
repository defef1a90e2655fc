"""Decodes polled records, and sets aside those that cannot be used."""

import time
from collections import Counter
from collections.abc import Collection
from itertools import chain
from typing import Any

import pyarrow as pa

from streamfraud.engine.ports import DeadLetter
from streamfraud.intake.intake import Intake
from streamfraud.intake.problems import SKIPPED, Problems
from streamfraud.primitives.compiled import Array
from streamfraud.settings import Settings
from streamfraud_connectors.codecs.labels import LabelDecoder
from streamfraud_connectors.codecs.records import Decoder
from streamfraud_connectors.kafka.transport import Polled

# By partition and offset, a record's dead letter, or the count to which it goes without one.
Unusable = dict[tuple[str, int], DeadLetter | str]


class Reader:
    """Turns record values into clean rows. A null value is a tombstone: no row, and no problem."""

    def __init__(self, settings: Settings, secret: str) -> None:
        self._secret, self._labels = secret, LabelDecoder(settings)
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        """Read what these settings' rules need, from now on."""
        intake = Intake(settings, self._secret)
        self._transactions, self.intake = Decoder(intake.inputs, settings.limits), intake

    def transactions(self, values: list[bytes | None]) -> tuple[pa.Table, Problems]:
        problems = Problems()
        raw = self._transactions.decode([value or b"" for value in values], problems)
        return self.intake.clean(raw, time.time_ns() // 1000, problems), problems

    def absent(self, values: list[bytes], fields: Collection[str]) -> list[str]:
        """Those of these fields that no record has."""
        raw = self._transactions.decode(values, Problems())
        return [
            name for name in raw.column_names if name in fields and raw[name].null_count == len(raw)
        ]

    def labels(self, values: list[bytes | None]) -> tuple[Array, Problems]:
        return self._labels.decode([value or b"" for value in values], time.time_ns() // 1000)


def joined(polled: Polled, field: str) -> list[Any]:
    return list(chain.from_iterable(getattr(records, field) for records in polled.values()))


def set_aside(polled: Polled, problems: Problems) -> Unusable:
    unusable: Unusable = {}
    start = 0
    for name, (keys, values, offsets, _) in polled.items():
        for row in sorted(problems.keys() & range(start, start + len(values)) if problems else ()):
            at, reason = row - start, problems[row]
            key, value, offset = keys[at], values[at], offsets[at]
            if value is None or reason == SKIPPED:
                unusable[name, offset] = "tombstones" if value is None else SKIPPED
            else:
                unusable[name, offset] = DeadLetter(name, offset, key, value, reason)
        start += len(values)
    return unusable


def fates(unusable: Collection[DeadLetter | str]) -> tuple[list[DeadLetter], Counter[str]]:
    letters = [fate for fate in unusable if isinstance(fate, DeadLetter)]
    return letters, Counter(fate if isinstance(fate, str) else "dead letters" for fate in unusable)

"""Turns the values of records into clean rows and labels."""

import time
from collections.abc import Collection

import pyarrow as pa

from streamfraud.intake.intake import Intake
from streamfraud.intake.problems import Problems
from streamfraud.primitives.compiled import Array
from streamfraud.settings import Settings
from streamfraud_connectors.codecs.labels import LabelDecoder
from streamfraud_connectors.codecs.records import Decoder


class Reader:
    """A null value is a tombstone: no row, and no problem."""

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

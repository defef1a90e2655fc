"""The batches since a checkpoint, as archives, each behind its length and CRC-32."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamfraud.engine.ports import Position
from streamfraud.events import LABEL, Step, Transactions
from streamfraud.primitives.records import conformed
from streamfraud_connectors.workspace import archive

_HEADER = struct.Struct("<QI")


@dataclass(frozen=True)
class Entry:
    """`end` is where the next one starts in its file."""

    path: Path
    end: int
    data: bytes

    @property
    def position(self) -> Position:
        return Position(**self._part("position"))

    @property
    def step(self) -> Step:
        step = self._part("step")
        transactions, labels = (
            Transactions(**step["transactions"]),
            conformed(step["labels"], LABEL),
        )
        return Step(**step | {"transactions": transactions, "labels": labels})

    @property
    def served(self) -> pa.Table:
        return self._part("served")

    def _part(self, key: str) -> Any:
        return archive.load(io.BytesIO(self.data), key)


def append(path: Path, step: Step, served: pa.Table, position: Position) -> None:
    """Returns once the entry is on the disk."""
    bare = replace(step, transactions=replace(step.transactions, facts={}))
    data = archive.dumps({"step": bare, "served": served, "position": position})
    with path.open("ab") as file:
        file.write(_HEADER.pack(len(data), zlib.crc32(data)) + data)
        file.flush()
        archive.sync(file.fileno())


def read(paths: list[Path]) -> Iterator[Entry]:
    """Stop at an entry that is cut off or damaged. Kafka's offsets tell whether it mattered."""
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            while header := file.read(_HEADER.size):
                length, crc = _HEADER.unpack(header.ljust(_HEADER.size, b"\xff"))
                if not 0 < length <= size or zlib.crc32(data := file.read(length)) != crc:
                    return
                yield Entry(path, file.tell(), data)

"""The journal's files: each batch and each command, behind its length and CRC-32."""

import io
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import msgspec
import pyarrow as pa

from streamfraud.domain.decisions import DecisionBatch, Decisions, DecisionTable, completed_lines
from streamfraud.domain.events import LABEL, Erasure, FeatureRows, Step, Transactions
from streamfraud.domain.payments import Run
from streamfraud.domain.timeline import Activities
from streamfraud.errors import CorruptError
from streamfraud.host import host
from streamfraud.primitives.records import conformed
from streamfraud.storage import archive
from streamfraud.storage.commands import AT_ONCE, Command
from streamfraud.storage.packing import pack, unpack
from streamfraud.storage.permissions import private
from streamfraud.storage.position import Position

_HEADER = struct.Struct("<QI")
_ARCHIVE = b"PK"  # How an entry of format 1 begins.
_FIRST_KEY = pack("position")  # It follows the first byte of each record.
_MERGED = 1000
_decode_run = msgspec.msgpack.Decoder(Run).decode


class _Head(msgspec.Struct):
    position: Position
    sequence: int = 0
    epoch: int = 0
    features: list[str] | None = None
    command: Command | None = None
    cause: Command | None = None
    run: msgspec.Raw = msgspec.Raw()


class JournalState(msgspec.Struct):
    """What the records so far add up to, apart from the engine. Each checkpoint stores it.

    `commands` has the latest commands' ids, so that none is taken again after a kill. `in_force`
    has the last `policy` and `champion` that were journalled.
    """

    sequence: int = 0
    epoch: int = 0
    commands: list[str] = []
    in_force: dict[str, Any] = {}

    def add(self, sequence: int, epoch: int, command: Command | None) -> None:
        self.sequence, self.epoch = sequence, epoch
        if command:
            self.commands = [*self.commands[-4 * AT_ONCE :], command.id]
            self.in_force |= {k: v for k, v in command.facts.items() if k in ("policy", "champion")}


@dataclass(frozen=True)
class JournalRecord:
    """One record: a `command`, or else a batch with its `step` and the decisions `served`.

    `sequence` rises by one with each record, and `epoch` with each process that writes any. Both
    are 0 in formats 1 and 2. `end` is where the next record starts in the file.
    """

    path: Path
    end: int
    data: bytes

    @cached_property
    def _head(self) -> _Head:
        if self.data.startswith(_ARCHIVE):
            return _Head(Position(**archive.load(io.BytesIO(self.data), "position")))
        return msgspec.msgpack.decode(self.data, type=_Head)

    @property
    def position(self) -> Position:
        return self._head.position

    @property
    def sequence(self) -> int:
        return self._head.sequence

    @property
    def epoch(self) -> int:
        return self._head.epoch

    @property
    def command(self) -> Command | None:
        return self._head.command

    @property
    def cause(self) -> Command | None:
        """Who gave the analysts' verdicts in this batch, if it has any."""
        return self._head.cause

    @property
    def is_provisional(self) -> bool:
        """Whether recovery may drop this record, as long as it is the last."""
        is_commanded = self.command or (self.cause and self.cause.expires)
        return not is_commanded and self.position.is_provisional

    @cached_property
    def _tree(self) -> Any:
        is_old = self.data.startswith(_ARCHIVE)
        return archive.load(io.BytesIO(self.data)) if is_old else unpack(self.data)

    @cached_property
    def run(self) -> Run | None:
        """The payments of a batch that the plan for one payment decided."""
        return _decode_run(self._head.run) if len(self._head.run) else None

    @property
    def is_plain(self) -> bool:
        """Whether this is a batch of HTTP payments and nothing else. Such batches can be merged."""
        return bool(self.run or (self._tree.get("inline") and not self.step.has_news))

    @cached_property
    def step(self) -> Step:
        if self.run:
            return self.run.step()
        step = self._tree["step"]
        transactions = Transactions(**step["transactions"])
        labels = conformed(step["labels"], LABEL)
        erasure = step.get("erasure") and Erasure(**step["erasure"])
        activities = step.get("activities") and Activities(**step["activities"])
        parts = {"labels": labels, "erasure": erasure, "activities": activities}
        return Step(**step | parts | {"transactions": transactions})

    @property
    def features(self) -> list[str] | None:
        """The names of the features, if this is its writer's first batch or they have changed."""
        return self._head.features

    def served(self, features: list[str]) -> Decisions:
        if self.run:
            return self.run.served(features)
        if isinstance(served := self._tree["served"], pa.Table):
            return DecisionTable(served)
        rows = FeatureRows(served["rows"][0], served["rows"][1], features)
        return DecisionBatch(**served | {"lines": completed_lines(served["lines"]), "rows": rows})


def batch_fields(step: Step, served: Decisions, inline: bool) -> dict[str, Any]:
    """Returns what a record keeps of a batch. An `inline` batch came by HTTP."""
    if isinstance(served, DecisionBatch):
        kept: Any = {name: getattr(served, name) for name in DecisionBatch.__dataclass_fields__}
        kept["rows"] = served.rows.numbers, served.rows.nominals
    else:
        kept = served.whole
    stored = replace(step.transactions, facts={}, copied=None, written_keys=None, shown=None)
    return {"inline": inline, "step": replace(step, transactions=stored), "served": kept}


class Writer:
    """The open end of one journal file."""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, open(path, "ab", opener=private)  # noqa: SIM115
        self._unwritten: list[bytes] = []
        archive.sync_folder(path.parent)

    def append(self, position: Position, sequence: int, epoch: int, fields: dict[str, Any]) -> None:
        """Takes a record, which is on the disk after the next `write` and `sync`."""
        data = pack({"position": position, "sequence": sequence, "epoch": epoch, **fields})
        self._unwritten.append(data)

    def write(self) -> None:
        """Writes the records so far. Another thread may `append` meanwhile."""
        for data in (records := self._unwritten[:]):
            self._file.write(_HEADER.pack(len(data), zlib.crc32(data)) + data)
        del self._unwritten[: len(records)]
        self._file.flush()

    def sync(self) -> None:
        host.disk.sync(self._file.fileno())

    def __del__(self) -> None:
        """Closes the file without a flush: what a full disk left unwritten must stay so."""
        self._file.raw.close()


def read(paths: list[Path], forgiving: bool) -> Iterator[JournalRecord]:
    """Yields the records of these files, up to a torn one at the end, which was never answered.

    Damage before the end is a loss, and raises CorruptError unless the reader is `forgiving`.
    """
    for number, path in enumerate(paths):
        with path.open("rb") as file:
            size, end = path.stat().st_size, 0
            for record in whole_records(file, 0, size):
                end = record.end
                yield record
            if end == size:
                continue
            later = any(other.stat().st_size for other in paths[number + 1 :])
            if not forgiving and (
                (later and size == path.stat().st_size) or _goes_on(file, end, size)
            ):
                raise CorruptError(
                    f"{path} is damaged at byte {end:,}, and decisions follow. Restore it"
                    " from a backup, or go on without them: run once with --accept-gap"
                )
            return


def whole_records(file: IO[bytes], start: int, size: int | None = None) -> Iterator[JournalRecord]:
    """Yields the records from the byte `start`, up to the first that is not whole."""
    size = os.fstat(file.fileno()).st_size if size is None else size
    path = Path(file.name)
    file.seek(start)
    while True:
        length, crc = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\xff"))
        if not (0 < length <= size - file.tell() and zlib.crc32(data := file.read(length)) == crc):
            return
        yield JournalRecord(path, file.tell(), data)


def _goes_on(file: IO[bytes], start: int, size: int) -> bool:
    """Returns whether a whole record lies after the damaged one at `start`."""
    file.seek(start := start + _HEADER.size + 2)
    rest, at = file.read(max(size - start, 0)), -1
    while (at := rest.find(_FIRST_KEY, at + 1)) >= 0:
        if next(whole_records(file, start + at - 1 - _HEADER.size, size), None):
            return True
    return False


def merged(
    batches: Iterable[JournalRecord], features: list[str]
) -> Iterator[tuple[Step, Decisions]]:
    """Yields each batch. HTTP's are many and small, so those in a row are merged into one.

    `features` are the names that hold until a record gives others.
    """
    run: list[tuple[Step, Any]] = []

    def whole() -> tuple[Step, Decisions]:
        steps, parts = zip(*run, strict=True)
        transactions = Transactions.join([step.transactions for step in steps])
        return replace(steps[-1], transactions=transactions), DecisionBatch.join(parts)

    for record, planned in _with_runs_joined(batches):
        features = record.features or features
        step = planned.step() if planned else record.step
        served = (planned or record).served(features)
        plain = record.is_plain and len(served) == len(step.transactions)
        joins = plain and sum(len(part) for _, part in run[-1:]) < _MERGED and len(run) < _MERGED
        joins &= not record.features
        if run and not (joins and served.playbooks == run[0][1].playbooks):
            yield whole()
            run = []
        if plain:
            run.append((step, served))
        else:
            yield step, served
    if run:
        yield whole()


def _with_runs_joined(
    batches: Iterable[JournalRecord],
) -> Iterator[tuple[JournalRecord, Run | None]]:
    """Yields each record with its run. Runs in a row come as one, with the first of the records."""
    first: JournalRecord | None = None
    whole: Run | None = None
    for record in batches:
        run = None if record.features else record.run
        if whole and run and run.playbook == whole.playbook and len(whole.decided) < _MERGED:
            whole.decided += run.decided
            whole.watermark = run.watermark
            continue
        if first:
            yield first, whole
        first, whole = record, record.run
        if whole:
            whole = msgspec.structs.replace(whole, decided=list(whole.decided))
        else:
            yield first, None
            first = None
    if first:
        yield first, whole

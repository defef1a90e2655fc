"""Yields the named columns of a file, or of a folder of files, with the types that it gives."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedReader, TextIOWrapper
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.errors import UserError
from streamfraud.intake.intake import Problems
from streamfraud.settings.data import Files
from streamfraud.settings.running import Limits
from streamfraud_connectors.files import delimited, json_lines
from streamfraud_connectors.files.batch import BATCH_ROWS, FileRows, locate

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_FORMATS = {
    **dict.fromkeys([".csv", ".tsv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".zip", ".zst"], "unread"),
}
_DAMAGE = (pa.ArrowException, msgspec.DecodeError, lzma.LZMAError, zlib.error)


@dataclass(frozen=True)
class Source:
    path: Path
    files: Files = field(default_factory=Files)
    limits: Limits = field(default_factory=Limits)

    def names(self, likely: Sequence[str] = ()) -> list[str]:
        """All the columns. The `likely` names help to tell a header from a title."""
        names = list(dict.fromkeys(self._names(self._members(), likely)))
        if not names:
            raise UserError(f"{self.path} is empty, or holds no row that can be read")
        return names

    def read(self, wanted: Sequence[str]) -> Iterator[FileRows]:
        members, wanted = self._members(), list(dict.fromkeys(wanted))
        keys = self._json_keys([file for file in members if _format(file) == "json"], wanted)
        for file in members:
            with self._opened(file) as stream:
                if _format(file) == "json":
                    yield from json_lines.read(stream, file, keys, self.limits)
                elif _format(file) == "parquet":
                    yield from _read_parquet(file, wanted)
                else:
                    yield from delimited.read(self._text(stream), file, wanted)

    def _members(self) -> list[Path]:
        if self.path.is_file():
            return [self.path]
        if not self.path.is_dir():
            raise UserError(f"{self.path}: there is no such file or folder")
        members = [
            file
            for file in sorted(self.path.rglob("*"))
            if _format(file) and file.is_file()
            if not any(part[0] in "._~" for part in file.relative_to(self.path).parts)
        ]
        if not members:
            raise UserError(f"{self.path} holds no CSV, Parquet or JSON Lines file")
        return members

    def _names(self, members: list[Path], likely: Sequence[str]) -> Iterator[str]:
        for file in members:
            with self._opened(file) as stream:
                if _format(file) == "json":
                    yield from json_lines.names(stream)
                elif _format(file) == "parquet":
                    yield from _parquet_names(pq.ParquetFile(file))
                else:
                    yield from delimited.names(self._text(stream), file, likely)

    def _json_keys(self, members: list[Path], wanted: Sequence[str]) -> dict[str, str]:
        """A record may lack any field, but a field that all of them lack is a mistake."""
        known, lacking = [], set(wanted)
        for name in self._names(members, ()):
            known.append(name)
            lacking.discard(name)
            if not lacking:
                break
        known = list(dict.fromkeys(known)) or list(wanted)
        return {name: known[locate(name, known, self.path)] for name in wanted}

    def _text(self, stream: BufferedReader) -> IO[str]:
        return TextIOWrapper(stream, self.files.encoding or "utf-8-sig", newline="")

    @contextmanager
    def _opened(self, file: Path) -> Iterator[BufferedReader]:
        if _format(file) == "unread":
            raise UserError(f"{file}: unpack it or save it as CSV, Parquet or JSON Lines")
        try:
            with BufferedReader(_OPENERS.get(file.suffix.lower(), open)(file, "rb")) as stream:
                yield stream
        except UnicodeError:
            raise UserError(
                f"{file} is not {self.files.encoding or 'UTF-8'} text. Save it as UTF-8, or set"
                ' files.encoding, as to "cp1252" or "utf-16"'
            ) from None
        except (*_DAMAGE, OSError, EOFError, RecursionError) as error:
            raise UserError(f"{file} cannot be read: {str(error).splitlines()[0]}") from None


def _format(file: Path) -> str | None:
    inner = file.with_suffix("") if file.suffix.lower() in _OPENERS else file
    return _FORMATS.get(inner.suffix.lower())


def _parquet_names(parquet: pq.ParquetFile) -> list[str]:
    schema = _flattened(parquet.schema_arrow.empty_table()).schema
    return [column.name for column in schema if not pa.types.is_nested(column.type)]


def _read_parquet(file: Path, wanted: Sequence[str]) -> Iterator[FileRows]:
    parquet, first = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16), 1
    known = _parquet_names(parquet)
    spelt = {name: known[locate(name, known, file)] for name in wanted}
    for batch in parquet.iter_batches(BATCH_ROWS, columns=list(spelt.values())):
        found = _flattened(pa.table(batch))
        table = pa.table({name: found[column] for name, column in spelt.items()})
        yield FileRows(file, np.arange(first, first + len(table)), table, Problems())
        first += len(table)


def _flattened(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(column.type) for column in table.schema):
        table = table.flatten()
    return table

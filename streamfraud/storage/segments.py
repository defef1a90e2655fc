"""Stores the ledger's sealed segments, as Parquet tables and memory-mapped arrays with a CRC-32."""

import mmap
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.errors import CorruptError
from streamfraud.host import host
from streamfraud.primitives.compiled import Array
from streamfraud.storage.archive import atomic, sync_folder

_PARQUET = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
_ROW_GROUP = 8192  # To show one payment, only its group is read.
_RESIDUE = 0x2144DF1C  # The CRC-32 of any data that ends with its own CRC-32.
# The most files to keep mapped. Each holds a descriptor, and its pages count as resident memory.
_MOST_MAPPED = {".records": 32, ".keys": 256}


class SegmentFolder:
    """A `SegmentStore` on disk. While `holding` is set, writes stay in memory until `flush`.

    Another thread may call `flush` and `keep_only`, as long as nothing is put meanwhile.
    """

    def __init__(self, folder: Path, held: dict[str, Any] | None = None) -> None:
        self.folder, self.holding, self._held = folder, False, held or {}
        self._lock = Lock()
        self._mapped: dict[str, dict[str, mmap.mmap]] = defaultdict(dict)  # By suffix.
        self._checked: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        held = {k: v for k, v in self._held.copy().items() if not isinstance(v, Iterator)}
        return SegmentFolder, (self.folder, held)

    def put_records(self, name: str, records: Array | Iterator[Array]) -> None:
        self._put(name, records)

    def records(self, name: str, dtype: np.dtype[Any]) -> Array:
        if (held := self._held.get(name)) is not None:
            return np.ravel(held)
        with self._lock:
            recent = self._mapped[suffix := _suffix(name)]
            recent[name] = mapped = recent.pop(name, None) or self._map(name)
            if len(recent) > _MOST_MAPPED[suffix]:
                del recent[next(iter(recent))]
        return np.frombuffer(mapped, dtype, (len(mapped) - 4) // dtype.itemsize)

    def put_table(self, name: str, table: pa.Table) -> None:
        self._put(name, table)

    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        if (held := self._held.get(name)) is not None:
            return held
        with self._parquet(name) as file:
            return file.read(columns, use_threads=columns is None)

    def row(self, name: str, number: int) -> pa.Table:
        if (held := self._held.get(name)) is not None:
            return held.slice(number, 1)
        with self._parquet(name) as file:
            group, number = divmod(number, file.metadata.row_group(0).num_rows)
            return file.read_row_group(group, use_threads=False).slice(number, 1)

    def schema(self, name: str) -> pa.Schema:
        if (held := self._held.get(name)) is not None:
            return held.schema
        with self._parquet(name) as file:
            return file.schema_arrow

    @contextmanager
    def _parquet(self, name: str) -> Iterator[pq.ParquetFile]:
        try:
            yield pq.ParquetFile(self.folder / name, page_checksum_verification=True)
        except (OSError, pa.ArrowException) as error:
            raise CorruptError(f"{self.folder / name} is damaged: {error}") from None

    def flush(self) -> None:
        for name, content in list(self._held.items()):
            with atomic(self.folder / name) as file:
                if isinstance(content, pa.Table):
                    pq.write_table(content, file, row_group_size=_ROW_GROUP, **_PARQUET)
                else:
                    _write_records(content if isinstance(content, Iterator) else [content], file)
            self._unmap(name)
            self._checked.add(name)
            del self._held[name]

    def keep_only(self, segments: set[str]) -> None:
        for path in self.folder.iterdir():
            if path.stem not in segments:
                host.disk.unlink(path)
                self._unmap(path.name)
        sync_folder(self.folder)

    def _unmap(self, name: str) -> None:
        with self._lock:
            self._mapped[_suffix(name)].pop(name, None)
            self._checked.discard(name)

    def _put(self, name: str, content: Any) -> None:
        self._held[name] = content
        if not self.holding:
            self.flush()

    def _map(self, name: str) -> mmap.mmap:
        path = self.folder / name
        if name not in self._checked:
            if not (path.exists() and is_intact(path)):
                raise CorruptError(f"{path} is damaged or missing; restore it from a backup")
            self._checked.add(name)
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _suffix(name: str) -> str:
    return name[name.rindex(".") :]


def _write_records(parts: Iterable[Array], file: IO[bytes]) -> None:
    crc = 0
    for part in parts:
        file.write(data := np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        crc = zlib.crc32(data, crc)
    file.write(crc.to_bytes(4, "little"))


def is_intact(path: Path) -> bool:
    crc = 0
    with path.open("rb") as file:
        while data := file.read(2**20):
            crc = zlib.crc32(data, crc)
    return crc == _RESIDUE

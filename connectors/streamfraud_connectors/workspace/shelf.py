"""The ledger's sealed segments: Parquet tables, and mapped arrays that end in their CRC-32."""

import mmap
import zlib
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.compiled import Array
from streamfraud.errors import CorruptError
from streamfraud_connectors.workspace.archive import atomic

_PARQUET = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
_MAPPED = 32  # Files kept mapped. Each holds a descriptor, and its pages count as resident.


class FolderShelf:
    """While `holding`, what is put stays in memory until `flush`.

    Another thread may call `flush` and `keep_only`, as long as nothing is put meanwhile.
    """

    def __init__(self, folder: Path, held: dict[str, Any] | None = None) -> None:
        self.folder, self.holding, self._held = folder, False, held or {}
        self._mapping = Lock()
        self._mapped: dict[str, mmap.mmap] = {}
        self._checked: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderShelf, (self.folder, self._held.copy())

    def put_records(self, name: str, records: Array) -> None:
        self._mapped.pop(name, None)
        self._put(name, records)

    def records(self, name: str, dtype: np.dtype[Any]) -> Array:
        if (held := self._held.get(name)) is not None:
            return np.ravel(held)
        with self._mapping:
            mapped = self._mapped.pop(name, None) or self._map(name)
            self._mapped[name] = mapped
            if len(self._mapped) > _MAPPED:
                del self._mapped[next(iter(self._mapped))]
        return np.frombuffer(mapped, dtype, (len(mapped) - 4) // dtype.itemsize)

    def put_table(self, name: str, table: pa.Table) -> None:
        self._put(name, table)

    def table(self, name: str) -> pa.Table:
        if (held := self._held.get(name)) is not None:
            return held
        try:
            return pq.ParquetFile(self.folder / name, page_checksum_verification=True).read()
        except (OSError, pa.ArrowException) as error:
            raise CorruptError(f"{self.folder / name} is damaged: {error}") from None

    def flush(self) -> None:
        for name, content in list(self._held.items()):
            with atomic(self.folder / name) as file:
                if isinstance(content, pa.Table):
                    pq.write_table(content, file, **_PARQUET)
                else:
                    data = content.tobytes()
                    file.writelines([data, zlib.crc32(data).to_bytes(4, "little")])
            del self._held[name]

    def keep_only(self, segments: set[str]) -> None:
        for path in self.folder.iterdir():
            if path.stem not in segments:
                path.unlink()
                with self._mapping:
                    self._mapped.pop(path.name, None)
                    self._checked.discard(path.name)

    def _put(self, name: str, content: Array | pa.Table) -> None:
        self._held[name] = content
        if not self.holding:
            self.flush()

    def _map(self, name: str) -> mmap.mmap:
        path = self.folder / name
        if name not in self._checked:
            data = path.read_bytes() if path.exists() else b""
            if zlib.crc32(data[:-4]).to_bytes(4, "little") != data[-4:]:
                raise CorruptError(f"{path} is damaged or missing; restore it from a backup")
            self._checked.add(name)
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

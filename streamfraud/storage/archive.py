"""Stores a tree of JSON values, arrays and Arrow tables as one .npz file. Nothing is pickled.

Large Arrow tables and byte arrays are compressed with zstd. Most of their bytes are features.
"""

import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa

from streamfraud.errors import CorruptError
from streamfraud.host import host
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.frozen import PART_BYTES, ArraySnapshot
from streamfraud.storage.packing import from_arrow_stream, to_arrow_stream
from streamfraud.storage.permissions import make_private_folder, private

_TREE = "tree.json"
PARTIAL = ".partial"
_MOST_UNSYNCED = 2 * PART_BYTES


class _SteadyWriter(io.BufferedWriter):
    """A file that is synced as it grows: much unsynced data would delay the journal's next sync."""

    _unsynced = 0

    def write(self, data: Any, /) -> int:
        view = memoryview(data)
        for first in range(0, view.nbytes, PART_BYTES):
            self._unsynced += super().write(view.cast("B")[first : first + PART_BYTES])
            if self._unsynced >= _MOST_UNSYNCED:
                self.sync()
        return view.nbytes

    def sync(self) -> None:
        self.flush()
        host.disk.sync(self.fileno())
        self._unsynced = 0


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Opens a private file for writing. After any crash, it is either complete or unchanged."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with _SteadyWriter(io.FileIO(partial, "wb", opener=private)) as file:
            yield file
            file.sync()
        host.disk.replace(partial, path)
    finally:
        host.disk.unlink(partial, missing_ok=True)
    sync_folder(path.parent)


def write_json(path: Path, value: object) -> None:
    with atomic(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        host.disk.sync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    """Makes a private folder. The parent is always synced: a killed process may not have."""
    make_private_folder(folder)
    with suppress(PermissionError):
        sync_folder(folder.parent)


class Capture:
    """A tree that is ready to be written. With `copy`, its arrays may change in the meantime.

    A function in the tree stands for the Arrow column that it returns, and is called by `write`.
    """

    def __init__(self, tree: Any, copy: bool = False) -> None:
        self._members: dict[str, Any] = {}

        def refer(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            kind = "table"
            if isinstance(value, np.ndarray):
                kind, value = "npy", value.copy() if copy else value
                if value.dtype == np.uint8 and value.ndim == 1 and value.size > PART_BYTES:
                    kind, value = "bytes", pa.array(value)  # Arrow will compress it.
            elif isinstance(value, ArraySnapshot):
                kind = "npy"
            elif isinstance(value, pa.Array) or callable(value):
                kind = "column"
            self._members[name := f"{len(self._members)}.{kind}"] = value
            return {"$member": name}

        self._tree = msgspec.json.encode(tree, enc_hook=refer)

    def write(self, file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name, value in self._members.items():
                with archive.open(name, "w", force_zip64=True) as member:
                    if isinstance(value, np.ndarray):
                        _write_array(value, [value], member)
                    elif isinstance(value, ArraySnapshot):
                        _write_array(value.live, value.parts(), member)
                    else:
                        member.write(_arrow_stream(value))
            archive.writestr(_TREE, self._tree)


def _arrow_stream(value: Any) -> memoryview:
    value = value() if callable(value) else value
    table = value if isinstance(value, pa.Table) else pa.table({"values": value})
    return memoryview(to_arrow_stream(table, table.get_total_buffer_size() > PART_BYTES))


def _write_array(whole: Array, parts: Iterable[Array], member: IO[bytes]) -> None:
    """NumPy's own writer would copy the array, and hold the GIL for as long as that takes."""
    assert not whole.dtype.hasobject
    header = np.lib.format.header_data_from_array_1_0(whole) | {"fortran_order": False}
    np.lib.format.write_array_header_1_0(member, header)
    for part in parts:
        member.write(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)


def dumps(tree: Any) -> bytes:
    buffer = io.BytesIO()
    Capture(tree).write(buffer)
    return buffer.getvalue()


def load(file: Path | IO[bytes], *keys: str, prune: Callable[[Any], None] | None = None) -> Any:
    """Reads the tree, or only the branch under `keys`. Each member's CRC is checked.

    `prune` may first cut branches from it, whose arrays and tables are then never read.
    """
    try:
        with zipfile.ZipFile(file) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.filelist):
                raise ValueError("a member is compressed")
            tree = msgspec.json.decode(archive.read(_TREE))
            for key in keys:
                tree = tree[key]
            if prune:
                prune(tree)
            return _with_members(tree, archive)
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # On damage, the four libraries used may raise nearly anything.
        name = file if isinstance(file, Path) else "an archive"
        raise CorruptError(f"{name} is damaged: {error}") from None


def _with_members(tree: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(tree, list):
        return [_with_members(branch, archive) for branch in tree]
    if not isinstance(tree, dict):
        return tree
    if not isinstance(name := tree.get("$member"), str):
        return {key: _with_members(branch, archive) for key, branch in tree.items()}
    if name.endswith(".npy"):
        with archive.open(name) as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):
                raise ValueError("an array is shorter than its member")
            return array
    table = from_arrow_stream(archive.read(name))
    if name.endswith(".bytes"):
        return table["values"].to_numpy().copy()
    return table if name.endswith(".table") else table["values"].combine_chunks()

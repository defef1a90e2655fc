"""Reads a workspace's files as of one moment, while a daemon writes them.

A snapshot is what a crash at that moment would have left, so ordinary recovery opens a copy of it.
A backup and a standby both send the digests of the files that they have, and get the others.
"""

import hashlib
import io
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from typing import IO

from streamfraud.errors import FatalError
from streamfraud.storage.archive import PARTIAL
from streamfraud.storage.permissions import OUR_NAMES
from streamfraud.storage.sqlite import connected

PART_BYTES = 2**20
# What belongs to one folder on one machine, or is rebuilt there.
_LOCAL = (
    *("*lock", "identity.json", "lists.followed", "index", "reload.*", ".*"),
    *("backup.json", "replication.json", "promote.json"),
)
_COMMANDS = "commands.sqlite"
_MOST_OPEN = 32
_ATTEMPTS = 100
_PATIENCE_S = 60.0
_CLOCK_TICK_NS = 50_000_000  # Two writes so close together may leave the same modification time.

Digests = dict[str, str]  # Each file's SHA-256, by its path within the workspace.
_Stamp = tuple[int, int, int]


@lru_cache(maxsize=2**14)  # A primary asks about each file several times a second.
def is_copied(name: str) -> bool:
    """Returns whether a copy of a workspace has the file at this relative path.

    >>> [is_copied(name) for name in ("models/pin", "lock", "models/../../x", "notes.txt")]
    [True, False, False, False]
    """
    top, *inner = parts = name.split("/")
    is_ours = any(fnmatch(top, pattern) for pattern in (*OUR_NAMES, "*.sqlite"))
    is_local = any(fnmatch(top, pattern) for pattern in _LOCAL)
    is_plain = len(inner) <= 1 and all(part and not part.startswith(".") for part in parts)
    return is_ours and is_plain and not is_local and not name.endswith((PARTIAL, "-journal"))


def is_journal(name: str) -> bool:
    return name.startswith("checkpoints/") and name.endswith(".log")


@dataclass
class Snapshot:
    """The `digests` of all of a workspace's files, and the `contents` of those that a copy lacks.

    If it is not whole, the copy lacks too many files to be held open at once, and must ask again.
    """

    digests: Digests = field(default_factory=dict)
    contents: dict[str, tuple[IO[bytes], int]] = field(default_factory=dict)
    is_whole: bool = True

    def parts(self, name: str) -> Iterator[bytes]:
        return _parts(*self.contents[name])


class WorkspaceFiles:
    """A workspace as a set of files. It reads a file for its digest only when that has changed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._known: dict[str, tuple[_Stamp, str]] = {}

    def names(self) -> list[str]:
        found = []
        with os.scandir(self.path) as entries:
            for entry in (entry for entry in entries if is_copied(entry.name)):
                inner = os.listdir(entry) if entry.is_dir() else None  # noqa: PTH208  For speed.
                found += [entry.name] if inner is None else [f"{entry.name}/{n}" for n in inner]
        return sorted(filter(is_copied, found))

    def digests(self, journal: bool = True) -> Digests:
        """Returns the digests of a copy, which no daemon writes. A damaged file has its own."""
        found = {}
        for name in self.names():
            if journal or not is_journal(name):
                stamp = self._stamp(name)
                if not (digest := self._recalled(name, stamp)):
                    with (self.path / name).open("rb") as file:
                        digest = self._digest(name, stamp, file, stamp[1], time.time_ns())
                found[name] = digest
        return found

    @contextmanager
    def snapshot(self, had: Mapping[str, str], journal: bool = True) -> Iterator[Snapshot]:
        """Yields a snapshot for a copy that `had` these digests, with or without the `journal`."""
        for _ in range(_ATTEMPTS):
            with ExitStack() as opened:
                taken = None
                with suppress(FileNotFoundError):
                    taken = self._take(had, journal, opened)
                if taken:
                    yield taken
                    return
        raise FatalError(f"{self.path} changes faster than it can be read. Try again.")

    def _take(self, had: Mapping[str, str], journal: bool, opened: ExitStack) -> Snapshot | None:
        """Returns a snapshot, or None if a file that is written whole has changed meanwhile.

        The commands are read first and the journal last, so each command is in at least one. The
        audit is read after the checkpoints, so it has all that they no longer replay.
        """
        snapshot = Snapshot()

        def add(name: str) -> None:
            stamp, began_ns = self._stamp(name), time.time_ns()
            digest = self._recalled(name, stamp)
            if not digest or digest != had.get(name):
                with ExitStack() as stack:
                    file = stack.enter_context(self._open(name))
                    size = file.seek(0, os.SEEK_END)
                    digest = digest or self._digest(name, stamp, file, size, began_ns)
                    if digest != had.get(name):
                        if len(snapshot.contents) >= _MOST_OPEN and name in whole_files:
                            snapshot.is_whole = False
                        else:
                            snapshot.contents[name] = file, size
                            opened.push(stack.pop_all())
            snapshot.digests[name] = digest

        whole_files = self._whole_files(names := self.names())
        databases = [name for name in names if _is_database(name) and name != _COMMANDS]
        for name in [*{_COMMANDS}.intersection(names), *whole_files, *databases]:
            add(name)
        # The newest file is read first, so that those before it are complete.
        for name in filter(is_journal, reversed(self.names() if journal else [])):
            add(name)
        self._known = {name: known for name, known in self._known.items() if name in names}
        return snapshot if self._whole_files(self.names()) == whole_files else None

    def _whole_files(self, names: list[str]) -> dict[str, _Stamp]:
        return {n: self._stamp(n) for n in names if not (_is_database(n) or is_journal(n))}

    def _open(self, name: str) -> IO[bytes]:
        path = self.path / name
        if not _is_database(name):
            return path.open("rb")
        # To close a database that was opened as a plain file would drop this process's locks on it.
        with connected(path, _PATIENCE_S, "Restore it from a backup") as database:
            database.execute("BEGIN")
            database.execute("SELECT count(*) FROM sqlite_master").fetchall()
            return io.BytesIO(database.serialize() if path.stat().st_size else b"")

    def _stamp(self, name: str) -> _Stamp:
        found = os.stat(f"{self.path}/{name}")  # noqa: PTH116  A Path costs as much again.
        return found.st_ino, found.st_size, found.st_mtime_ns

    def _recalled(self, name: str, stamp: _Stamp) -> str:
        known, digest = self._known.get(name, (None, ""))
        return digest if known == stamp else ""

    def _digest(self, name: str, stamp: _Stamp, file: IO[bytes], size: int, began_ns: int) -> str:
        digest = hashlib.sha256()
        for part in _parts(file, size):
            digest.update(part)
        with suppress(FileNotFoundError):
            if abs(began_ns - stamp[2]) > _CLOCK_TICK_NS and self._stamp(name) == stamp:
                self._known[name] = stamp, digest.hexdigest()
        return digest.hexdigest()


def _is_database(name: str) -> bool:
    return name.endswith(".sqlite")


def _parts(file: IO[bytes], size: int) -> Iterator[bytes]:
    file.seek(0)
    for start in range(0, size, PART_BYTES):
        yield file.read(min(PART_BYTES, size - start))

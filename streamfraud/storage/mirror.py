"""Makes a folder equal to a snapshot of a workspace. After any crash it is as it was, or all new.

Files are first gathered and checked in the folder `.incoming`. Writing the plan there commits the
change, and whoever next locks the workspace carries out what is left of the plan.
"""

import fnmatch
import hashlib
import shutil
import zipfile
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.errors import CorruptError
from streamfraud.host import host
from streamfraud.storage import archive, journal
from streamfraud.storage.keying import FOLDERS
from streamfraud.storage.permissions import private
from streamfraud.storage.segments import is_intact
from streamfraud.storage.snapshots import Digests, WorkspaceFiles, is_copied, is_journal
from streamfraud.storage.sqlite import connected

_INCOMING, _PLAN = ".incoming", "plan"
_PARTS_PER_SYNC = 2  # Much unsynced data would delay the journal's next sync.


class _Plan(msgspec.Struct):
    moved: list[str]
    deleted: list[str]


class Mirror:
    """A copy of a workspace, in a folder that this process has locked.

    Without `journal`, the caller writes the journal, and a commit only deletes its oldest files.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._files = path, WorkspaceFiles(path)
        self._gathered: Digests = {}
        self.files_taken = self.bytes_taken = 0

    def had(self, journal: bool = True) -> Digests:
        """Returns the digests of the files that need not be sent."""
        return self._files.digests(journal) | self._gathered

    def gather(self, name: str, digest: str, parts: Iterable[bytes]) -> None:
        """Stores a file for the next commit. A damaged one is refused, so it replaces nothing."""
        if not is_copied(name):
            raise CorruptError(f"{name!r} is not one of a workspace's files")
        self._gathered.pop(name, None)
        archive.make_folder(self._path / _INCOMING)
        path, found = _incoming(self._path, name), hashlib.sha256()
        with open(path, "wb", opener=private) as file:
            for number, part in enumerate(parts, 1):
                found.update(part)
                self.bytes_taken += file.write(part)
                if number % _PARTS_PER_SYNC == 0:
                    file.flush()
                    host.disk.sync(file.fileno())
            file.flush()
            host.disk.sync(file.fileno())
        if found.hexdigest() != digest:
            raise CorruptError(f"{name} changed while it was copied. Try again.")
        if not _is_sound(path, name):
            raise CorruptError(f"{name} is damaged in the workspace, so it was not copied.")
        self._gathered[name] = digest
        self.files_taken += 1

    def missing(self, digests: Digests) -> list[str]:
        """Returns what a copy of these files would lack. Each must be gathered, or be there."""
        if not (name := max(fnmatch.filter(digests, "checkpoints/*.npz"), default="")):
            return ["a checkpoint"]
        is_new = self._gathered.get(name) == digests[name]
        named = archive.load(
            _incoming(self._path, name) if is_new else self._path / name, "segments"
        )
        stored = {Path(name).stem for name in fnmatch.filter(digests, "ledger/*")}
        return [f"ledger/{segment}" for segment in sorted(set(named) - stored)]

    def commit(self, digests: Digests, journal: bool = True) -> None:
        """Makes the folder hold just these files. Each must have been gathered, or be there."""
        moved = [name for name, digest in digests.items() if self._gathered.get(name) == digest]
        checkpoints = [Path(name).stem for name in digests if name.startswith("checkpoints/")]
        deleted = [
            name
            for name in self._files.names()
            if name not in digests
            and (journal or not is_journal(name) or Path(name).stem < min(checkpoints))
        ]
        if journal:  # A former primary may have half-written files, which no erasure would reach.
            halves = (
                p for name in FOLDERS for p in (self._path / name).glob(f"*{archive.PARTIAL}")
            )
            deleted += sorted(str(path.relative_to(self._path)) for path in halves)
        self._gathered = {}
        if moved or deleted:
            archive.make_folder(folder := self._path / _INCOMING)
            archive.sync_folder(folder)
            archive.write_json(folder / _PLAN, _Plan(moved, deleted))
        settle_mirror(self._path)


def is_unsettled(path: Path) -> bool:
    return (path / _INCOMING / _PLAN).exists()


def settle_mirror(path: Path) -> None:
    """Carries out a committed plan, and drops whatever else was gathered."""
    if not (incoming := path / _INCOMING).exists():
        return
    if is_unsettled(path):
        plan = msgspec.json.decode((incoming / _PLAN).read_bytes(), type=_Plan)
        folders = sorted({(path / name).parent for name in (*plan.moved, *plan.deleted)})
        for folder in [*folders, *(path / name for name in FOLDERS if not (path / name).exists())]:
            archive.make_folder(folder)
        shutil.rmtree(path / "index", ignore_errors=True)  # The console builds it from these files.
        for name in plan.moved:
            if (gathered := _incoming(path, name)).exists():
                # SQLite would roll an earlier database's journal back into this one.
                host.disk.unlink(path / f"{name}-journal", missing_ok=True)
                host.disk.replace(gathered, path / name)
        for name in plan.deleted:
            host.disk.unlink(path / name, missing_ok=True)
        for folder in folders:
            archive.sync_folder(folder)
    for file in sorted(incoming.iterdir()):
        host.disk.unlink(file)
    archive.sync_folder(incoming)
    incoming.rmdir()


def _incoming(path: Path, name: str) -> Path:
    return path / _INCOMING / name.replace("/", "+")


def _is_sound(path: Path, name: str) -> bool:
    """Checks a file against its own checksums, if it has any."""
    try:
        if is_journal(name):
            deque(journal.read([path], forgiving=False), maxlen=0)
        elif path.suffix in (".records", ".keys"):
            return is_intact(path)
        elif path.suffix == ".npz":
            with zipfile.ZipFile(path) as members:
                return members.testzip() is None
        elif path.suffix == ".parquet":
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                deque(file.iter_batches(use_threads=False), maxlen=0)
        elif path.suffix == ".sqlite":
            with connected(path, 0, "") as database:
                return bool(database.execute("PRAGMA quick_check").fetchone() == ("ok",))
    except (CorruptError, zipfile.BadZipFile, pa.ArrowException, OSError):
        return False
    return True

"""Copies a workspace to a backup's folder, and remembers where its backups are."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from streamfraud.errors import CorruptError, UserError
from streamfraud.host import host
from streamfraud.storage import archive, erasures
from streamfraud.storage.keying import FOLDERS, folder_of
from streamfraud.storage.manifest import has_manifest, read_manifest
from streamfraud.storage.mirror import Mirror
from streamfraud.storage.permissions import make_private_folder
from streamfraud.storage.snapshots import WorkspaceFiles
from streamfraud.storage.workspace import Workspace, locked

_MARK = "backup.json"  # A backup has it until a daemon starts there.
_PLACES = "backups.json"


@dataclass(frozen=True)
class BackupResult:
    """How many decisions and files a backup holds, and how much of it had to be copied."""

    decisions: int
    files: int
    files_copied: int
    bytes_copied: int


def back_up(workspace: Path, folder: Path) -> BackupResult:
    """Makes `folder` a workspace equal to this one, and checks that it opens."""
    read_manifest(workspace)
    _check_folder(workspace, folder := folder.resolve())
    # A `forget` either ends before the copy is made, or finds the backup and erases it too.
    with erasures.one_at_a_time(workspace):
        make_private_folder(folder)
        archive.write_json(folder / _MARK, {"of": str(workspace.resolve())})
        with locked(folder):
            _note(workspace, folder, places(workspace).get(folder, 0))
            began, files, mirror = host.clock.now(), WorkspaceFiles(workspace), Mirror(folder)
            is_whole = False
            while not is_whole:
                with files.snapshot(mirror.had()) as snapshot:
                    for name in snapshot.contents:
                        mirror.gather(name, snapshot.digests[name], snapshot.parts(name))
                is_whole = snapshot.is_whole
            if missing := mirror.missing(snapshot.digests):
                raise CorruptError(
                    f"The workspace lacks {missing[0]}, so the backup was not changed."
                )
            mirror.commit(snapshot.digests)
            decisions = _decisions_in(folder)
        _note(workspace, folder, began)
    return BackupResult(decisions, len(snapshot.digests), mirror.files_taken, mirror.bytes_taken)


def places(workspace: Path) -> dict[Path, int]:
    """Returns the folders of a workspace's backups, each with the time of its last success or 0."""
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.json.decode((workspace / _PLACES).read_bytes(), type=dict[str, int])
        return {Path(folder): time for folder, time in stored.items()}
    return {}


def is_backup(folder: Path) -> bool:
    return (folder / _MARK).exists()


def is_backup_of(folder: Path, workspace: Path) -> bool:
    """Returns whether a folder is there, and is still a backup of the workspace at this path."""
    with suppress(OSError, msgspec.DecodeError):
        mark = msgspec.json.decode((folder / _MARK).read_bytes())
        return mark == {"of": str(workspace.resolve())} and has_manifest(folder)
    return False


def end_backup(folder: Path) -> None:
    """Makes a backup an ordinary workspace, which no later backup may write over."""
    if is_backup(folder):
        host.disk.unlink(folder / _MARK)
        archive.sync_folder(folder)


def _check_folder(workspace: Path, folder: Path) -> None:
    if folder.is_relative_to(workspace.resolve()):
        raise UserError(f"{folder} is within the workspace. Back up to a folder on another disk.")
    if any(folder_of(workspace, name) != workspace / name for name in FOLDERS):
        raise UserError(f"{workspace} is halfway through an upgrade. Start the daemon first.")
    if is_backup(folder):
        # A workspace that was lost and began anew must not write over the backup that can mend it.
        if has_manifest(folder) and folder not in places(workspace):
            raise UserError(
                f"{folder} is a backup of another workspace, or of one that was here before."
                " Choose another folder, or delete that one."
            )
    elif folder.exists() and any(
        path.suffix != archive.PARTIAL and path.name != "lost+found" for path in folder.iterdir()
    ):
        raise UserError(
            f"{folder} is not empty, and is not a backup, or a daemon has run in it since."
            " Choose another folder."
        )


def _note(workspace: Path, folder: Path, time: int) -> None:
    """Notes a backup, and drops those that were deleted. A disk that is not mounted stays."""
    kept = {
        str(path): at
        for path, at in places(workspace).items()
        if path.exists() or not (path.parent.exists() and any(path.parent.iterdir()))
    }
    archive.write_json(workspace / _PLACES, kept | {str(folder): time})


def _decisions_in(folder: Path) -> int:
    """Recovers a backup in memory, and returns how many decisions it has."""
    ledger = Workspace(folder).snapshot().ledger
    return ledger.rows.stop - ledger.rows.first

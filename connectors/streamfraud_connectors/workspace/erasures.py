"""Requests to erase, as files. Each stays until all that it asks is on the disk."""

import time
from pathlib import Path

from streamfraud.events import Erasure
from streamfraud_connectors.workspace import archive


def ask(workspace: Path, erasure: Erasure) -> Path:
    with archive.atomic(path := workspace / f"erasure-{time.time_ns()}.npz") as file:
        file.write(archive.dumps(erasure))
    return path


def asked(workspace: Path) -> dict[str, Erasure]:
    return {p.name: Erasure(**archive.load(p)) for p in sorted(workspace.glob("erasure-*.npz"))}


def close(workspace: Path, names: list[str]) -> None:
    for path in workspace.glob(f"erasure-*{archive.PARTIAL}"):  # Of a command that was killed.
        if time.time() - path.stat().st_mtime > 60:
            path.unlink()
    for name in names:
        (workspace / name).unlink()
    archive.sync_folder(workspace)

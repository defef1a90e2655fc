"""Opens a workspace: to read it at any time, or to write it as its only owner."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from streamfraud.engine import Engine
from streamfraud.errors import CorruptError, UserError
from streamfraud.features.layout import Layout
from streamfraud.hashing import derive_key
from streamfraud.ports import Position
from streamfraud.settings import Settings
from streamfraud_connectors.workspace.archive import PARTIAL, atomic
from streamfraud_connectors.workspace.checkpoints import Checkpoints, engine_keys
from streamfraud_connectors.workspace.models import ModelFolder
from streamfraud_connectors.workspace.shelf import FolderShelf

FORMAT = 1
_MANIFEST = "workspace.json"
_FOLDERS = ("ledger", "models", "checkpoints")
_READ_ATTEMPTS = 5


class Manifest(msgspec.Struct):
    """`live` is set once a daemon has run here. `secret` tells only whether two secrets differ."""

    format: int
    live: bool
    secret: str
    settings: dict[str, Any]
    features: list[str]


class Workspace:
    def __init__(self, path: Path, settings: Settings | None = None) -> None:
        self.path, self.settings = path, settings or Settings.parse(_read_manifest(path).settings)
        self.shelf, self.models = FolderShelf(path / "ledger"), ModelFolder(path / "models")
        self.checkpoints = Checkpoints(path / "checkpoints", self.settings, self.shelf, self.models)

    def snapshot(self) -> Engine:
        """The engine as of the last journalled batch. A running daemon may move the files."""
        for _ in range(_READ_ATTEMPTS - 1):
            try:
                return self.checkpoints.replay()[0]
            except FileNotFoundError:
                continue
        return self.checkpoints.replay()[0]


@contextmanager
def for_backtest(path: Path, settings: Settings, secret: str) -> Iterator[Workspace]:
    """Start afresh, in place of an earlier backtest but never of a daemon's work."""
    with _locked(path):
        if (path / _MANIFEST).exists():
            if _read_manifest(path).live:
                raise UserError(f"{path} is a daemon's workspace; choose another --out")
            for name in _FOLDERS:
                shutil.rmtree(path / name, ignore_errors=True)
        _write_manifest(path, settings, secret, live=False)
        yield Workspace(path, settings)


@contextmanager
def for_daemon(path: Path, settings: Settings, secret: str) -> Iterator[Workspace]:
    with _locked(path):
        check_compatible(path, settings, secret)
        _write_manifest(path, settings, secret, live=True)
        workspace = Workspace(path, settings)
        if not any(file.suffix != PARTIAL for n in _FOLDERS for file in (path / n).iterdir()):
            workspace.checkpoints.checkpoint(Engine(settings, workspace.shelf), Position())
        yield workspace


def check_compatible(path: Path, settings: Settings, secret: str) -> None:
    """Stored features, entity state and models mean something only under these keys."""
    if not (path / _MANIFEST).exists():
        return
    manifest = _read_manifest(path)
    old, new = _meaning(Settings.parse(manifest.settings)), _meaning(settings)
    changes = [f"{key} was {old[key]} and is {new[key]}" for key in old if old[key] != new[key]]
    if not changes and manifest.features != Layout(settings).names:
        changes.append("another version of streamfraud made it, with other features")
    if settings.fields.texts and manifest.secret != _fingerprint(secret):
        changes.append("STREAMFRAUD_SECRET is not what it was (set, unset or changed)")
    if changes:
        raise UserError(
            f"The features and models in {path} do not fit this config: {'; '.join(changes)}."
            " Change it back, or point workspace.path at a new folder. A backtest under the new"
            " config makes one that has already learnt."
        )


def _meaning(settings: Settings) -> dict[str, Any]:
    fields = settings.fields
    return {
        "schema.amount": fields.amount,
        "schema.numeric": [name for name in fields.numbers if name != fields.amount],
        "schema.categorical": list(fields.categorical),
        "schema.entities": list(fields.entities.items()),
        "schema.timezone": fields.timezone,
        "features.spans": settings.features.model_dump(mode="json")["spans"],
        "labels.unlabelled": settings.labels.unlabelled,
    }


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    path.mkdir(parents=True, exist_ok=True)
    if not (path / _MANIFEST).exists() and any((path / name).exists() for name in _FOLDERS):
        raise UserError(f"{path} is not a workspace, but has folders named like one's; use another")
    with (path / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"{path} is in use by another streamfraud process") from None
        yield


def _fingerprint(secret: str) -> str:
    return derive_key(secret, "fingerprint").tobytes()[:4].hex()


def _write_manifest(path: Path, settings: Settings, secret: str, live: bool) -> None:
    features = Layout(settings).names
    manifest = Manifest(FORMAT, live, _fingerprint(secret), engine_keys(settings), features)
    with atomic(path / _MANIFEST) as file:
        file.write(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    for name in _FOLDERS:
        (path / name).mkdir(exist_ok=True)


def _read_manifest(path: Path) -> Manifest:
    if not (path / _MANIFEST).is_file():
        raise UserError(f"{path} is not a workspace: it has no {_MANIFEST}")
    try:
        fields = msgspec.json.decode((path / _MANIFEST).read_bytes(), type=dict[str, Any])
        if (found := fields.get("format")) != FORMAT:
            raise UserError(
                f"{path} has format {found}; this streamfraud reads {FORMAT}. Upgrade it."
            )
        return msgspec.convert(fields, Manifest)
    except msgspec.DecodeError as error:
        raise CorruptError(f"{path / _MANIFEST} is damaged: {error}") from None

"""A workspace's manifest: its format, and the keys under which what it stores has meaning."""

from pathlib import Path
from typing import Any

import msgspec

from streamfraud.errors import CorruptError, UserError
from streamfraud.features.layout import Layout
from streamfraud.primitives.hashing import derive_key
from streamfraud.settings import Settings
from streamfraud_connectors.workspace.archive import atomic
from streamfraud_connectors.workspace.checkpoints import engine_keys

FORMAT = 1
_MANIFEST = "workspace.json"


class Manifest(msgspec.Struct):
    """`secret` tells only whether two secrets differ. `live` is set once a daemon has run here,
    and `fleet` once a fleet's learner has, as the entity state is then with the workers.
    """

    format: int
    live: bool
    fleet: bool
    secret: str
    settings: dict[str, Any]
    features: list[str]

    @classmethod
    def of(
        cls, settings: Settings, secret: str, live: bool = True, fleet: bool = False
    ) -> "Manifest":
        features = Layout(settings).names
        return cls(FORMAT, live, fleet, _fingerprint(secret), engine_keys(settings), features)

    def changes(self, settings: Settings, secret: str) -> list[str]:
        """Why stored features, entity state and models would mean something else now."""
        old, new = _meaning(Settings.parse(self.settings)), _meaning(settings)
        changes = [f"{k} was {old[k]} and is {new[k]}" for k in old if old[k] != new[k]]
        if not changes and self.features != Layout(settings).names:
            changes.append("another version of streamfraud made it, with other features")
        if settings.fields.texts and self.secret != _fingerprint(secret):
            changes.append("STREAMFRAUD_SECRET is not what it was (set, unset or changed)")
        return changes

    def write(self, path: Path) -> None:
        with atomic(path / _MANIFEST) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def has_manifest(path: Path) -> bool:
    return (path / _MANIFEST).is_file()


def read_manifest(path: Path) -> Manifest:
    if not has_manifest(path):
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


def _fingerprint(secret: str) -> str:
    return derive_key(secret, "fingerprint").tobytes()[:4].hex()

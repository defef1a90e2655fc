"""A workspace's place in a pair of a primary and its standby."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from streamfraud.errors import CorruptError, UserError
from streamfraud.storage.archive import write_json

_FILE = "replication.json"


class Place(msgspec.Struct, frozen=True):
    """The contents of replication.json. No copy of the workspace by streamfraud has the file.

    Attributes:
        pair: An id that the two workspaces share, or "" if this one has never had a partner.
        epoch: 1 for the pair's first primary, and one more with each promotion.
        since: When the primary of that epoch was promoted. It breaks a tie between two epochs.
        role: A `deposed` workspace was the primary until it heard of a later one.
        peer: The other node's replication address, if it is known.
        followed: The address that this node followed when it was promoted.
        has_standby: Whether a standby has followed this primary.
    """

    pair: str = ""
    epoch: int = 0
    since: int = 0
    role: Literal["primary", "standby", "deposed"] = "primary"
    peer: str = ""
    followed: str = ""
    has_standby: bool = False

    @classmethod
    def of(cls, workspace: Path) -> "Place":
        try:
            return msgspec.json.decode((workspace / _FILE).read_bytes(), type=cls)
        except (FileNotFoundError, NotADirectoryError):
            return cls()
        except msgspec.DecodeError as error:
            raise CorruptError(
                f"{workspace / _FILE} is damaged: {error}. If this is the primary, delete it and"
                " start a new standby."
            ) from None

    def stored(self, workspace: Path, **changes: object) -> "Place":
        """Returns this place with these changes, once they are on the disk."""
        if (changed := msgspec.structs.replace(self, **changes)) != self:
            write_json(workspace / _FILE, changed)
        return changed

    def outranks(self, other: "Place") -> bool:
        """Returns whether this knows of a later primary of the same pair than the other does."""
        return self.pair == other.pair and (self.epoch, self.since) > (other.epoch, other.since)


def require_primary(workspace: Path) -> None:
    """Refuses a change that the primary's next copy would write over."""
    if (role := Place.of(workspace).role) != "primary":
        what = "a standby's copy" if role == "standby" else "no longer the primary's workspace"
        raise UserError(f"{workspace} is {what}. Run this command on the primary.")


class StandbyPort:
    """What a journal and a node need of a standby. This one stands for none."""

    def start(self) -> None:
        """The journal has been recovered, so it may be followed from now on."""

    def leave(self) -> None:
        """Another process is about to write the journal, and the standby does not follow it yet."""

    @contextmanager
    def copying(self, journal: Path) -> Iterator[None]:
        """Sends what is new in this file. After the block, waits until the standby has it too."""
        yield

    def has_files(self, purpose: str) -> bool:
        """Returns whether the standby has the other files as they were when this was first asked.

        It does not wait. After it has returned True for a purpose, the next call asks anew.
        """
        return True

    def await_files(self) -> None:
        """Waits a short while for the standby to have the other files as they are now."""

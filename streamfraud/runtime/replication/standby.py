"""A standby's life: it follows the primary until it is stopped or promoted."""

import logging
from collections.abc import Callable
from contextlib import closing, nullcontext
from enum import Enum
from pathlib import Path
from threading import Event
from typing import Protocol

from streamfraud.errors import UserError
from streamfraud.host import host
from streamfraud.runtime.replication.following import Follower
from streamfraud.runtime.replication.promotion import (
    BEHIND,
    EMPTY,
    PRESENCE,
    REQUEST,
    Request,
    make_primary,
    next_place,
    read_request,
)
from streamfraud.runtime.replication.terms import Terms
from streamfraud.storage.archive import write_json
from streamfraud.storage.backups import is_backup
from streamfraud.storage.manifest import has_manifest, read_manifest
from streamfraud.storage.pair import Place
from streamfraud.storage.presence import Presence
from streamfraud.storage.workspace import locked

log = logging.getLogger(__name__)

_POLL_S, _RETRY_S = 0.05, 1.0


class Ruling(Enum):
    """What Kafka says to a standby that wants to take over."""

    TAKEN, BEHIND, UNDECIDED = range(3)


class Arbiter(Protocol):
    """Kafka's consumer group, which only one daemon can hold."""

    def reach(self, place: Place) -> bool:
        """Connects, for a primary in this place. Returns whether Kafka answers."""

    def take(self, is_wanted: Callable[[], bool]) -> Ruling:
        """Takes the group and so shuts the primary out, unless the workspace lacks what it did.

        It asks `is_wanted` at the last moment, since the primary may be heard again meanwhile.
        """

    def close(self) -> None: ...


class Standby:
    """A process that follows the primary at `address`. With an `arbiter` it may promote itself."""

    def __init__(
        self, workspace: Path, address: str, terms: Terms, arbiter: Arbiter | None = None
    ) -> None:
        if (
            has_manifest(workspace)
            and not (Place.of(workspace).pair or is_backup(workspace))
            and read_manifest(workspace).live
        ):
            raise UserError(
                f"{workspace} is a daemon's own workspace, and a standby would write over it."
                " Give the standby an empty folder, or a backup of the primary."
            )
        self._path, self._address, self._terms, self._arbiter = workspace, address, terms, arbiter
        self.follower, self.was_forced = Follower(workspace, address, terms), False

    def run(self, stop: Event, beat: Callable[[], None]) -> bool:
        """Follows until `stop`, or until it is promoted. Returns whether it was."""
        follower, presence, due_s = self.follower, Presence(self._path, PRESENCE), 0.0
        with locked(self._path):
            host.disk.unlink(self._path / REQUEST, missing_ok=True)
            log.info("standing by", extra={"primary": self._address})
            presence.announce()
            follower.start()
            try:
                while not stop.wait(_POLL_S):
                    beat()
                    presence.announce()
                    if follower.failure:
                        raise follower.failure
                    if (request := read_request(self._path)) and not request.refusal:
                        if not (refusal := self._promote(request.force, by_hand=True)):
                            host.disk.unlink(self._path / REQUEST, missing_ok=True)
                            return True
                        write_json(self._path / REQUEST, Request(request.force, refusal))
                    if self._should_fail_over() and host.clock.monotonic() >= due_s:
                        if not self._promote(force=False, by_hand=False):
                            return True
                        due_s = host.clock.monotonic() + _RETRY_S
                follower.end()
                return False
            finally:
                presence.withdraw()

    def _should_fail_over(self) -> bool:
        is_silent = self.follower.silence_s > self._terms.failover_after_s
        return bool(self._arbiter and is_silent and not self.follower.is_behind)

    def _promote(self, force: bool, by_hand: bool) -> str:
        """Makes this node the primary. Returns why not, or "" if it has."""
        follower = self.follower
        # A primary that still waits for this node's acknowledgements cannot be ahead in Kafka.
        arbiter = None if force or (by_hand and follower.is_connected) else self._arbiter
        with closing(arbiter) if arbiter else nullcontext():
            is_reached = arbiter and arbiter.reach(next_place(follower.place, self._address))
            with follower.paused():
                if not has_manifest(self._path):
                    return EMPTY
                if follower.is_behind and not force:
                    return BEHIND
                ruling = Ruling.UNDECIDED
                if arbiter and is_reached:
                    ruling = arbiter.take(lambda: by_hand or self._should_fail_over())
                if ruling is Ruling.BEHIND:
                    follower.give_up("Kafka has what the primary did after it was last heard")
                    return BEHIND
                if ruling is Ruling.UNDECIDED and not by_hand:
                    return "Kafka is out of reach, or the primary is back."
                # The primary hears first. A crash between the two then leaves none, and not two.
                follower.end(place := next_place(follower.place, self._address))
                make_primary(self._path, place)
        follower.await_end()
        self.was_forced = force
        cause = "forced" if force else "asked for" if by_hand else "the primary was silent"
        log.warning("promoted", extra={"epoch": place.epoch, "cause": cause})
        return ""

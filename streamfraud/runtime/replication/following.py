"""Keeps a standby's workspace equal to the primary's, and knows whether it has every answer."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO, Literal

from streamfraud.errors import CorruptError, FatalError, UserError
from streamfraud.host import host
from streamfraud.runtime.replication.feed import COPY_PATIENCE_S
from streamfraud.runtime.replication.link import (
    TICK_S,
    Link,
    LinkError,
    SilenceError,
    WrongTokenError,
)
from streamfraud.runtime.replication.messages import (
    Ack,
    Follow,
    Hello,
    Journal,
    Listing,
    Part,
    Promoted,
    Want,
    Welcome,
)
from streamfraud.runtime.replication.terms import Status, Terms
from streamfraud.storage.archive import sync_folder
from streamfraud.storage.backups import end_backup
from streamfraud.storage.mirror import Mirror
from streamfraud.storage.pair import Place
from streamfraud.storage.permissions import private
from streamfraud.storage.secret import secret_of

log = logging.getLogger(__name__)

_LONGEST_PAUSE_S = 5.0
_OWN_FAULTS = (CorruptError, FatalError, OSError)


@dataclass
class _Session:
    """One attachment to a primary, which goes on alone after `timeout_s` without an `Ack`.

    The journal comes by `link`. The other `files` come by it at first, and then by their own.
    `heard_s` is when its last message came, and `looked_s` when this node last looked for one.
    """

    link: Link
    files: Link
    name: str
    timeout_s: float
    heard_s: float = 0.0
    looked_s: float = 0.0
    is_open: bool = True
    has_files: bool = False
    is_given_up: bool = False


class Follower:
    """The threads that follow the primary at `address`, into a workspace that is locked.

    `failure` is set if the primary cannot be followed, and this node holds nothing worth promoting,
    or after an error that nobody foresaw: a standby must not live on without following.
    """

    def __init__(self, workspace: Path, address: str, terms: Terms) -> None:
        self._path, self._address, self._terms = workspace, address, terms
        self.place, self._mirror = Place.of(workspace), Mirror(workspace)
        self.failure: Exception | None = None
        self._session: _Session | None = None
        self._writing, self._copying = host.spawner.lock(), host.spawner.lock()
        self._fetching = host.spawner.lock()
        self._names = (f"{name} {n}" for name in [host.spawner.unique_name()] for n in count())
        self._is_over, self._problem = False, ""

    @property
    def is_behind(self) -> bool:
        """Whether the primary may have answered without this node, for all that this one knows."""
        if not (session := self._session):
            return True
        unheeded_s = host.clock.monotonic() - session.looked_s
        was_slow = session.is_open and unheeded_s > session.timeout_s
        return session.is_given_up or was_slow or not session.has_files

    @property
    def silence_s(self) -> float:
        return host.clock.monotonic() - self._session.heard_s if self._session else float("inf")

    @property
    def is_connected(self) -> bool:
        session = self._session
        return bool(session and session.is_open and self.silence_s < session.timeout_s)

    @property
    def status(self) -> Status:
        is_behind = self.is_behind
        return Status("standby", self.place.epoch, self.is_connected and not is_behind, is_behind)

    def start(self) -> None:
        host.spawner.thread(self._call)

    def give_up(self, cause: str) -> None:
        """Notes that the primary has more than this node."""
        if self._session:
            self._give_up(self._session, cause)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Within the block, nothing is written to the workspace or acknowledged."""
        with self._copying, self._writing:
            yield

    def end(self, promoted: Place | None = None) -> None:
        """Stops following. The primary, if it still listens, is told of a promotion."""
        with self.paused():
            self._is_over = True
            if session := self._session:
                with suppress(LinkError):
                    if promoted:  # The link stays open, so that a paused primary finds this.
                        session.link.send(Promoted(promoted), 0)
                    else:
                        session.link.close()

    def await_end(self) -> None:
        """Returns once no file is being gathered."""
        if self._session:
            self._session.files.close()
        with self._fetching:
            pass

    def _call(self) -> None:
        """Attaches to the primary whenever it is not heard. A silent link is kept meanwhile."""
        pause_s = TICK_S
        while not self._is_over:
            try:
                if not self.is_connected:
                    self._attach()
                elif not self.is_behind:
                    pause_s = TICK_S
                host.clock.sleep(TICK_S)
            except (LinkError, UserError, FatalError, OSError) as error:
                is_away = isinstance(error, LinkError) and not isinstance(error, WrongTokenError)
                if not is_away and not isinstance(error, _OWN_FAULTS) and not self._session:
                    self.failure = UserError(f"{self._address} cannot be followed: {error}")
                    return
                self._report(str(error))
                pause_s = TICK_S if is_away else min(2 * pause_s, _LONGEST_PAUSE_S)
                host.clock.sleep(pause_s)
            except Exception as error:
                self.failure = error
                return

    def _attach(self) -> None:
        link, welcome = self._greet("journal", name := next(self._names))
        session = _Session(link, link, name, welcome.timeout_s)
        try:
            self._check(welcome)
            with self._writing:
                self._expect_current(None)
                if former := self._session:
                    former.link.close()
                    former.files.close()
                self._session, theirs = session, welcome.place
                self.place = Place.of(self._path).stored(
                    self._path,
                    **{"pair": theirs.pair, "epoch": theirs.epoch, "since": theirs.since},
                    **{"role": "standby", "peer": self._address, "has_standby": False},
                )
            end_backup(self._path)
            log.info("catching up", extra={"primary": self._address, "epoch": theirs.epoch})
            while not self._fetch(session, journal=True):
                pass
            link.send(self._journals_end(), COPY_PATIENCE_S)
        except BaseException:
            session.is_open = False
            link.close()
            raise
        session.heard_s = session.looked_s = host.clock.monotonic()
        host.spawner.thread(partial(self._follow, session))

    def _greet(self, purpose: Literal["journal", "files"], session: str) -> tuple[Link, Welcome]:
        terms, port = self._terms, self._terms.address[1] if self._terms.address else 0
        link = terms.call(self._address, terms.timeout_s)
        try:
            link.send(Hello(purpose, self.place, session, port), terms.timeout_s)
            return link, link.expect(Welcome, 2 * terms.timeout_s)
        except LinkError:
            link.close()
            raise

    def _check(self, welcome: Welcome) -> None:
        """Refuses a primary whose files must not replace these."""
        ours, theirs = self.place, welcome.place
        if ours.pair not in ("", theirs.pair):
            raise UserError(
                f"{self._path} is a copy of another workspace. The primary's may have been lost or"
                " restored. Promote this one, or delete it to follow that one."
            )
        if ours.outranks(theirs) or (
            ours.pair and ours.role == "primary" and not theirs.outranks(ours)
        ):
            raise UserError(f"{self._path} is of a primary that was promoted no earlier than that.")
        self.give_up("the primary runs, and is not waiting for this node")
        if not welcome.manifest:
            raise LinkError(f"the primary refuses, as {welcome.refusal}")
        secret_of(welcome.manifest, "The primary's workspace")

    def _fetch(self, session: _Session, journal: bool) -> bool:
        """Takes the files that have changed. Returns whether that was all of them."""
        link, listing = session.files, None
        with self._fetching:
            self._expect_current(session)
            link.send(Want(self._mirror.had(journal)), COPY_PATIENCE_S)
            while not listing:
                try:
                    listing = link.expect(Listing, COPY_PATIENCE_S)
                except SilenceError:  # Later on, the primary answers only once a file has changed.
                    if not (session.has_files and session.is_open):
                        raise
            for name in listing.sent:
                parts = iter(lambda: link.expect(Part, COPY_PATIENCE_S).data, b"")
                self._mirror.gather(name, listing.digests[name], parts)
            if listing.is_whole:
                with self._copying:
                    self._expect_current(session)
                    self._mirror.commit(listing.digests, journal)
        return listing.is_whole

    def _journals_end(self) -> Follow:
        folder = self._path / "checkpoints"
        for path in folder.glob("[0-9]*.log"):  # A killed process may have left one unsynced.
            with path.open("rb") as file:
                host.disk.sync(file.fileno())
        sync_folder(folder)
        last = max([*folder.glob("[0-9]*.log"), *folder.glob("[0-9]*.npz")]).with_suffix(".log")
        return Follow(int(last.stem), last.stat().st_size if last.exists() else 0)

    def _follow(self, session: _Session) -> None:
        """Appends each piece of the journal, and acknowledges it once it is on the disk."""
        journal, is_awaited = _JournalCopy(self._path), False
        try:
            while not self._is_over:
                message = None
                with suppress(SilenceError):
                    message = session.link.receive(TICK_S)
                self._look(session, is_awaited)
                if message is None:
                    continue
                session.heard_s = host.clock.monotonic()
                if not isinstance(message, Journal):
                    raise FatalError("the primary has gone on without this node")
                with self._writing:
                    self._expect_current(session)
                    journal.append(message)
                    session.link.send(Ack(), session.timeout_s)
                if message.is_awaited and not is_awaited:
                    is_awaited, session.looked_s = True, host.clock.monotonic()
                    host.spawner.thread(partial(self._follow_files, session))
        except LinkError as error:
            with suppress(FatalError):
                self._look(session, is_awaited)
            self._report(str(error))
        except _OWN_FAULTS as error:
            self._give_up(session, str(error))
        finally:
            session.is_open = False
            journal.close()
            if not self._is_over:
                session.link.close()

    def _look(self, session: _Session, is_awaited: bool) -> None:
        now_s = host.clock.monotonic()
        if is_awaited and now_s - session.looked_s > session.timeout_s:
            self._give_up(session, cause := "this node was held up for too long")
            raise FatalError(cause)
        session.looked_s = now_s

    def _follow_files(self, session: _Session) -> None:
        try:
            session.files, welcome = self._greet("files", session.name)
            with closing(session.files):
                while welcome.manifest:
                    if self._fetch(session, journal=False) and not session.has_files:
                        session.has_files, self._problem = True, ""
                        log.info("in sync", extra={"primary": self._address})
        except LinkError as error:
            if session.has_files:  # The primary has stopped, or will notice and say so.
                return
            self._give_up(session, str(error))
        except _OWN_FAULTS as error:
            self._give_up(session, str(error))
            host.clock.sleep(_LONGEST_PAUSE_S)  # The next attempt would fail in the same way.
        session.link.close()

    def _give_up(self, session: _Session, cause: str) -> None:
        if not (session.is_given_up or self._is_over):
            session.is_given_up = True
            log.warning("behind the primary", extra={"cause": cause})

    def _report(self, problem: str) -> None:
        if problem != self._problem and not self._is_over:
            self._problem = problem
            log.warning("not following", extra={"primary": self._address, "cause": problem})

    def _expect_current(self, session: _Session | None) -> None:
        if self._is_over or (session and session is not self._session):
            raise LinkError("this link is no longer followed")


class _JournalCopy:
    """The open end of a standby's journal."""

    def __init__(self, workspace: Path) -> None:
        self._folder, self._number = workspace / "checkpoints", -1
        self._file: IO[bytes] | None = None

    def append(self, piece: Journal) -> None:
        """Returns once the piece is on the disk."""
        if not piece.data:
            return
        if not self._file or piece.number != self._number:
            self.close()
            path, self._number = self._folder / f"{piece.number:012d}.log", piece.number
            self._file = open(path, "ab", buffering=0, opener=private)  # noqa: SIM115
            sync_folder(self._folder)
        if self._file.tell() != piece.offset:
            raise FatalError("the journal does not go on from where this copy ends")
        rest = memoryview(piece.data)
        while rest:
            rest = rest[self._file.write(rest) :]
        host.disk.sync(self._file.fileno())

    def close(self) -> None:
        if self._file:
            self._file.close()

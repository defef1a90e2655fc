"""Hands a running daemon's ports, connections and workspace to a new process on the same machine.

The new process does all that can fail while the old one still answers. It gets the listening
sockets, warms up, and replays the journal to its end. Only then does the old one pause its
clients, send their connections and the workspace's lock, and exit.
"""

import logging
import os
import socket
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import Protocol

import msgspec

from streamfraud.errors import FatalError, UserError
from streamfraud.host import host
from streamfraud.runtime.listeners import Listeners
from streamfraud.runtime.node import Node

log = logging.getLogger(__name__)

Descriptors = list[tuple[str, int]]  # Each open file or socket, with the name of its purpose.

_LISTENERS, _HOLD, _GO, _BUSY = "listeners", "hold", "go", "busy"
_AT_ONCE = 200  # Linux passes at most 253 descriptors in one message.
_MESSAGE_BYTES = 2**17
_PATIENCE_S = 600.0
_PAUSE_S = 0.15  # The longest that idle clients are paused while others finish their requests.
_POLL_S, _RETRY_S, _RETRYING_S = 0.05, 0.2, 10.0
_PEER = struct.Struct("3i")  # A process id, a user id and a group id.


class Clients(Protocol):
    """The connections of a server that may be handed over."""

    def expect_successor(self, is_expected: bool) -> None:
        """Has the connections that cannot be passed on close after their next answer."""

    def pause(self, patience_s: float) -> bool:
        """Stops reading between requests. Returns whether no request is under way."""

    def resume(self, connections: Sequence[tuple[str, int]] = ()) -> None:
        """Accepts and reads again, also from these connections of a predecessor."""

    def release(self) -> Descriptors:
        """Gives up the paused connections, and returns new descriptors of them."""


class _Channel:
    """A Unix socket that carries words and descriptors between two processes of one user."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self.close = connection, connection.close
        connection.settimeout(_PATIENCE_S)
        peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER.size)
        self.pid, user, _ = _PEER.unpack(peer)
        if user != os.geteuid():
            connection.close()
            raise PermissionError("the old and the new daemon must run as the same user")

    def send(self, word: str, descriptors: Sequence[tuple[str, int]] = ()) -> None:
        for start in range(0, len(descriptors) + 1, _AT_ONCE):
            part = descriptors[start : start + _AT_ONCE]
            message = msgspec.json.encode([word, [name for name, _ in part]])
            socket.send_fds(self._socket, [message], [number for _, number in part])

    def receive(self) -> tuple[str, Descriptors]:
        descriptors: Descriptors = []
        while True:
            message, numbers, *_ = socket.recv_fds(self._socket, _MESSAGE_BYTES, _AT_ONCE)
            if not message:
                raise ConnectionError("the other process has gone")
            word, names = msgspec.json.decode(message)
            for number in numbers:
                os.set_inheritable(number, False)  # A trainer must not keep the lock or a port.
            descriptors += zip(names, numbers, strict=False)
            if len(names) < _AT_ONCE:
                return word, descriptors


class Predecessor:
    """The running daemon, as the process that is to replace it sees it."""

    def __init__(self, channel: _Channel) -> None:
        self._channel = channel
        sockets = {name: socket.socket(fileno=n) for name, n in self._ask(_LISTENERS)[1]}
        self.listeners = Listeners(sockets, is_accepting=False)

    @classmethod
    def find(cls, workspace: Path) -> "Predecessor | None":
        """Returns the daemon that runs on this workspace, if there is one."""
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            connection.connect(_address(workspace))
            return cls(_Channel(connection))
        except PermissionError as error:
            raise UserError(f"The daemon on {workspace} cannot be replaced: {error}.") from None
        except (ConnectionRefusedError, FileNotFoundError):
            connection.close()
            return None

    def hold(self) -> None:
        """Returns once the daemon has a new checkpoint, and changes nothing but its journal."""
        self._ask(_HOLD)

    def take_over(self, catch_up: Callable[[], int]) -> Descriptors:
        """Returns the workspace's lock and then the daemon's connections, once it has stopped.

        `catch_up` replays the journal's new records, and returns how many there were.
        """
        while True:
            replayed = catch_up()
            while 0 < (more := catch_up()) < replayed:
                replayed = more
            word, descriptors = self._ask(_GO)
            if word == _GO:
                self._channel.close()
                catch_up()
                return descriptors
            host.clock.sleep(_RETRY_S)

    def _ask(self, word: str) -> tuple[str, Descriptors]:
        try:
            self._channel.send(word)
            return self._channel.receive()
        except OSError as error:
            raise FatalError(
                f"The running daemon did not hand over ({error}). It may have stopped, or be"
                " handing over to another. Start again."
            ) from None


class Succession:
    """A daemon's offer to be replaced. It sets `stop` once it has been.

    `lock` is the descriptor of the workspace's lock. `leave` is called just before the handover.
    """

    def __init__(
        self,
        node: Node,
        listeners: Listeners,
        clients: Clients | None,
        lock: int,
        stop: Event,
        leave: Callable[[], None],
    ) -> None:
        self._node, self._listeners, self._clients = node, listeners, clients
        self._lock, self._stop, self._leave = lock, stop, leave

    @contextmanager
    def offered(self, workspace: Path) -> Iterator[None]:
        try:
            door = self._listeners.open("handover", lambda: _listen(_address(workspace)))
        except OSError as error:
            log.warning("--replace will not work", extra={"cause": str(error)})
            yield
            return
        door.settimeout(_POLL_S)
        thread = host.spawner.thread(lambda: self._serve(door))
        try:
            yield
        finally:
            self._stop.set()
            thread.join(_RETRY_S)
            door.close()

    def _serve(self, door: socket.socket) -> None:
        while not self._stop.is_set():
            try:
                connection = door.accept()[0]
            except TimeoutError:
                continue
            except OSError:  # It has run out of descriptors, say.
                self._stop.wait(_RETRY_S)
                continue
            try:
                with closing(_Channel(connection)) as channel:
                    self._hand_over(channel)
            except (OSError, FatalError, UserError, ValueError, msgspec.DecodeError) as error:
                log.error("replacement failed", extra={"cause": str(error)})
                if self._clients:
                    self._clients.expect_successor(False)

    def _hand_over(self, channel: _Channel) -> None:
        channel.receive()
        sockets = self._listeners.in_use.items()
        channel.send(_LISTENERS, [(name, s.fileno()) for name, s in sockets if s.fileno() >= 0])
        channel.receive()
        if self._clients:
            self._clients.expect_successor(True)
        with self._node.holding_still():
            channel.send(_HOLD)
            channel.receive()
            deadline_s = host.clock.monotonic() + _RETRYING_S
            while not self._try_to_stop(channel, host.clock.monotonic() > deadline_s):
                channel.send(_BUSY)
                channel.receive()
        log.info("replaced", extra={"by": channel.pid})
        _tell_systemd(f"MAINPID={channel.pid}")
        self._stop.set()

    def _try_to_stop(self, channel: _Channel, regardless: bool) -> bool:
        """Hands over, unless a slow client is in the middle of a request."""
        clients, connections = self._clients, Descriptors()
        if self._stop.is_set():
            raise FatalError("this daemon is stopping")
        try:
            if clients and not clients.pause(_PAUSE_S) and not regardless:
                return False
            connections = clients.release() if clients else []
            with self._node.retiring():
                self._listeners.is_accepting = False
                self._leave()
                channel.send(_GO, [("lock", self._lock), *connections])
        finally:
            if not self._node.is_retired:
                self._listeners.is_accepting = True
                if clients:
                    clients.resume(connections)
        for _, number in connections:
            os.close(number)
        return True


def _address(workspace: Path) -> str:
    """Returns a name in Linux's abstract namespace. A file would get in the way of copies."""
    found = workspace.stat()
    return f"\0streamfraud-{found.st_dev}-{found.st_ino}"


def _listen(address: str) -> socket.socket:
    door = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    door.bind(address)
    door.listen()
    return door


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
            notifier.sendto(message.encode(), f"\0{address[1:]}" if address[0] == "@" else address)

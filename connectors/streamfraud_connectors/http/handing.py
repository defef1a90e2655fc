"""Pauses a server's clients between two requests, so that a successor can take their connections.

A connection with TLS cannot be passed on. It is closed after its next answer, as HTTP allows.
"""

import asyncio
import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any, cast

from streamfraud.host import host
from streamfraud_connectors.http.accepting import Acceptor
from streamfraud_connectors.http.shortcut import CLOSE, ShortcutProtocol

_POLL_S = 0.001
_TLS_NOTICE_S = 1.0  # A client with TLS that has not come back so soon is taken to be idle.


class PausableProtocol(ShortcutProtocol):
    """uvicorn's protocol, which knows whether its connection is between two requests."""

    _handing: "Handing"
    _is_reading_request = False

    @property
    def has_tls(self) -> bool:
        return self.scheme == "https"

    def on_message_begin(self) -> None:
        self._is_reading_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self._handing.expected_at_s is not None and self.has_tls and self.cycle:
            self.cycle.default_headers = [*self.cycle.default_headers, CLOSE]

    def on_message_complete(self) -> None:
        self._is_reading_request = False
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self._handing.is_paused:
            self.try_to_pause()

    def try_to_pause(self) -> bool:
        """Stops reading, unless a request is under way. Returns whether none is."""
        if self._is_reading_request or self.pipeline:
            return False
        if not (self.cycle.response_complete if self.cycle else not self.has_tls):
            return False
        if self.transport.is_closing() or self.has_tls:
            return True
        self.flow.pause_reading()
        return not self.transport.get_write_buffer_size()


class Handing:
    """The clients of a server's `ports`. Call it from any thread but that of the server's loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self.ports = loop, dict[str, Acceptor]()
        self.is_paused = False
        self.expected_at_s: float | None = None

    def expect_successor(self, is_expected: bool) -> None:
        self.expected_at_s = host.clock.monotonic() if is_expected else None

    def pause(self, patience_s: float) -> bool:
        if self.expected_at_s is not None and any(port.tls for port in self.ports.values()):
            host.clock.sleep(max(self.expected_at_s + _TLS_NOTICE_S - host.clock.monotonic(), 0))
        return bool(self._on_loop(self._pause(patience_s)))

    def resume(self, connections: Sequence[tuple[str, int]] = ()) -> None:
        self._on_loop(self._resume(connections))

    def release(self) -> list[tuple[str, int]]:
        return list(self._on_loop(self._release()))

    async def _pause(self, patience_s: float) -> bool:
        self.is_paused, deadline_s = True, host.clock.monotonic() + patience_s
        for port in self.ports.values():
            port.pause()
        while True:
            paused = [client.try_to_pause() for _, client in self._clients()]
            if all(paused) and not any(port.is_opening for port in self.ports.values()):
                return True
            if host.clock.monotonic() >= deadline_s:
                return False
            await asyncio.sleep(_POLL_S)

    async def _resume(self, connections: Sequence[tuple[str, int]]) -> None:
        self.is_paused = False
        for _, client in self._clients():
            if not client.transport.is_closing():
                client.flow.resume_reading()
        for name, descriptor in connections:
            connection = socket.socket(fileno=descriptor)
            if (port := self.ports.get(name)) and not port.tls:
                port.adopt(connection, is_new=False)
            else:
                connection.close()
        for port in self.ports.values():
            port.resume()

    async def _release(self) -> list[tuple[str, int]]:
        released = []
        for name, client in self._clients():
            if client.try_to_pause() and not (client.has_tls or client.transport.is_closing()):
                released.append((name, os.dup(client.transport.get_extra_info("socket").fileno())))
                client.transport.abort()  # The connection lives on in the new descriptor.
        return released

    def _clients(self) -> Iterator[tuple[str, PausableProtocol]]:
        for name, port in self.ports.items():
            for client in list(cast(set[PausableProtocol], port.connections)):
                yield name, client

    def _on_loop(self, work: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

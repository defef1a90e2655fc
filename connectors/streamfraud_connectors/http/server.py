"""Runs uvicorn in a thread, and adds the limits on clients that uvicorn lacks."""

import asyncio
import ipaddress
import logging
import socket
import ssl
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

import msgspec
import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamfraud.config.runtime import Http
from streamfraud.errors import UserError
from streamfraud.primitives.durations import SECOND
from streamfraud.runtime.listeners import Listeners
from streamfraud_connectors.http.accepting import Acceptor, bind_error
from streamfraud_connectors.http.app import App
from streamfraud_connectors.http.descriptors import share_descriptors
from streamfraud_connectors.http.handing import Handing, PausableProtocol
from streamfraud_connectors.http.shortcut import Exchange
from streamfraud_connectors.http.standing_by import StandbyApp
from streamfraud_connectors.http.tally import DECISIONS

log = logging.getLogger(__name__)

_HEAD_BYTES = 32_768
_IDLE_S = 75  # A load balancer usually hangs up after 60 seconds, and it should be the first to.
_DRAIN_S = 5
_MOST_TURNS = 50
_THREADS_BESIDE = 2  # A sync and a batch may be under way at once.
_WEBHOOK_CONNECTIONS = 200


def _protocol(
    limits: Http, most: int, refused: Callable[[int], None], handing: Handing, app: object
) -> type[HttpToolsProtocol]:
    """Returns a protocol for `most` connections. It calls `refused` with each refusal's status."""

    class Protocol(PausableProtocol):
        """uvicorn's protocol, with limits on connections, headers and a request's duration."""

        _handing = handing
        _deadline: asyncio.TimerHandle | None = None
        _head: int | None = 0  # The bytes that have come while the headers are not whole.

        def __init__(self, *arguments: Any, is_new: bool) -> None:
            super().__init__(*arguments)
            self._is_new, self.decide = is_new, app.decide if isinstance(app, App) else None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            if len(self.connections) > most:
                cause = "more are open than http.connections, or the limit on open files, allows"
                self._refuse(503, "Service Unavailable", cause)
            if self._is_new:
                self._start_deadline()
            else:
                self.timeout_keep_alive_task = self.loop.call_later(
                    _IDLE_S, self.timeout_keep_alive_handler
                )

        def connection_lost(self, exc: Exception | None) -> None:
            self._cancel_deadline()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            was_in_head = self._head is not None
            super().data_received(data)
            if self._is_reading_request:
                self._start_deadline()
            if was_in_head and self._head is not None and self._deadline:
                self._head += len(data)
                if self._head > _HEAD_BYTES:
                    self._refuse(431, "Request Header Fields Too Large", "the headers are too long")

        def on_headers_complete(self) -> None:
            self._head = None
            super().on_headers_complete()

        def on_message_complete(self) -> None:
            self._cancel_deadline()
            self._head = 0
            super().on_message_complete()

        def send_400_response(self, msg: str) -> None:
            self._count(400)
            super().send_400_response(msg)

        def _count(self, status: int) -> None:
            """Counts a refusal, unless the application awaits the body and so will count it."""
            if self._head is not None or not self.cycle or self.cycle.response_complete:
                refused(status)
            elif isinstance(self.cycle, Exchange) and isinstance(app, App):
                app.tally.add(DECISIONS, status, 0)

        def _start_deadline(self) -> None:
            """Starts `http.timeout`. For a first request, it runs from the connection's start."""
            if not self._deadline:
                refusal = 408, "Request Timeout", "the request was not whole within http.timeout"
                self._deadline = self.loop.call_later(
                    limits.timeout / SECOND, self._refuse, *refusal
                )

        def _cancel_deadline(self) -> None:
            if self._deadline:
                self._deadline.cancel()
                self._deadline = None

        def _refuse(self, status: int, phrase: str, cause: str) -> None:
            body = msgspec.json.encode({"error": cause})
            head = f"HTTP/1.1 {status} {phrase}\r\ncontent-type: application/json\r\nretry-after: 1"
            head += f"\r\nconnection: close\r\ncontent-length: {len(body)}\r\n\r\n"
            if not self.transport.is_closing():
                self._count(status)
                self.transport.write(head.encode() + body)
                self.transport.close()

    return Protocol


class Server:
    """The server of `http.port` and `http.webhook_port`. It serves from the moment it is made.

    Each port has its own share of connections, so the internet cannot use up the checkout's.
    """

    def __init__(
        self, app: App | StandbyApp, limits: Http, has_token: bool, listeners: Listeners
    ) -> None:
        wanted = limits.connections + _WEBHOOK_CONNECTIONS * (limits.webhook_port is not None)
        self._accepted, shares = Event(), share_descriptors(wanted)
        most = shares.decisions * limits.connections // wanted
        if most < limits.connections:
            facts = {"open_files": shares.limit, "connections": most}
            log.warning("the limit on open files allows fewer than http.connections", extra=facts)
        self._limits, self._loop = limits, uvloop.new_event_loop()
        self._ports: list[tuple[uvicorn.Server, Acceptor]] = []
        self._listeners, self.clients = listeners, Handing(self._loop)
        address = limits.host, limits.port, has_token
        self.port = self._open(
            app, address, most, shares.overflow, self._accepted.set, app.tally.refuse
        )
        if limits.webhook_port is not None:
            address = limits.webhook_host, limits.webhook_port, True
            port = self._open(app.webhooks_only, address, shares.decisions - most)
            log.info("serving webhooks", extra={"host": limits.webhook_host, "port": port})
        self._beside: SimpleQueue[tuple[Callable[[], None], Callable[..., None]]] = SimpleQueue()
        for _ in range(_THREADS_BESIDE):
            Thread(target=self._work_beside, daemon=True).start()
        self.thread = Thread(target=self._loop.run_until_complete, args=[self._run()], daemon=True)
        self.thread.start()

    def _open(
        self,
        app: Callable[..., Any],
        address: tuple[str, int, bool],
        most: int,
        overflow: int = 0,
        accepted: Callable[[], None] = lambda: None,
        refused: Callable[[int], None] = lambda status: None,
    ) -> int:
        """Listens for `app`, and returns the port. The last arguments are as for `Acceptor`."""
        limits = self._limits
        protocol = _protocol(limits, most, refused, self.clients, app)
        config = uvicorn.Config(
            app,
            http=protocol,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_S,
            timeout_graceful_shutdown=_DRAIN_S,
            ssl_certfile=limits.ssl_certfile,
            ssl_keyfile=limits.ssl_keyfile,
        )
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            raise UserError(f"cannot load http.ssl_certfile or ssl_keyfile: {error}") from None
        name, server = f"http {len(self._ports)} {address[:2]}", uvicorn.Server(config)
        listener = self._listeners.open(name, partial(_listen, *address))
        _check_guarded(listener.getsockname()[0], address[0], address[2])  # If it is inherited.
        acceptor = Acceptor(
            self._loop,
            listener,
            partial(protocol, config, server.server_state, {}),
            config.ssl,
            server.server_state.connections,
            most=most + overflow,
            timeout_s=limits.timeout / SECOND,
            accepted=accepted,
            refused=refused,
            is_paused=not self._listeners.is_accepting,
        )
        self.clients.ports[name] = acceptor
        self._loop.call_soon(acceptor.start)
        self._ports.append((server, acceptor))
        return int(listener.getsockname()[1])

    async def _run(self) -> None:
        await asyncio.gather(*(server.serve([]) for server, _ in self._ports))

    def soon(self, work: Callable[[], None], turns: int = _MOST_TURNS) -> None:
        """Runs `work` on the loop, after the connections that wait. Each takes a turn to accept."""

        def turn() -> None:
            if turns and self._accepted.is_set():
                self._accepted.clear()
                self.soon(work, turns - 1)
            else:
                work()

        self._loop.call_soon(turn)

    def later(self, seconds: float, work: Callable[[], None]) -> None:
        self._loop.call_later(seconds, work)

    def beside(
        self, work: Callable[[], None], then: Callable[[BaseException | None], None]
    ) -> None:
        """Runs `work` in another thread, and `then` on the loop, with what `work` raised."""
        self._beside.put((work, then))

    def _work_beside(self) -> None:
        """An executor would do, but its futures cost as much as a decision."""
        while True:
            (work, then), failure = self._beside.get(), None
            try:
                work()
            except BaseException as error:
                failure = error
            self._loop.call_soon_threadsafe(then, failure)

    def drain(self) -> None:
        """Stops accepting. The thread ends once the requests under way are answered."""
        for server, acceptor in self._ports:
            self._loop.call_soon_threadsafe(acceptor.close)
            server.should_exit = True


def _listen(host: str, port: int, is_guarded: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        _check_guarded(str(address[0]), host, is_guarded)
        return socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise bind_error("HTTP", host, port, error) from None


def _check_guarded(address: str, host: str, is_guarded: bool) -> None:
    if not is_guarded and not ipaddress.ip_address(address).is_loopback:
        raise UserError(f"http.host = {host!r} is not loopback, so it needs STREAMFRAUD_HTTP_TOKEN")

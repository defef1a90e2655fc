"""Answers an ordinary `POST /v1/decisions` without ASGI, which costs about as much as a decision.

uvicorn still parses the request, and still answers any that is unusual in its form.
"""

import logging
from asyncio import Event
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from streamfraud_connectors.http.tally import DECISIONS

log = logging.getLogger(__name__)

Reply = tuple[int, bytes, dict[str, str]]  # A status, a JSON body, and any more headers.
Decider = Callable[[dict[bytes, bytes], bytes], Awaitable[Reply]]

CLOSE = (b"connection", b"close")
_URL = DECISIONS.encode()
_MOST_BYTES = 32_768


class Exchange:
    """One request and its answer. It has what uvicorn's protocol uses of its own `cycle`."""

    body, more_body, keep_alive = b"", True, True
    response_started = response_complete = disconnected = False
    message_event = Event()  # Nothing waits for it.

    def __init__(self, headers: dict[bytes, bytes], defaults: list[tuple[bytes, bytes]]) -> None:
        self.headers, self.default_headers = headers, defaults


class ShortcutProtocol(HttpToolsProtocol):
    """uvicorn's protocol. If it can `decide`, it gives that function the ordinary decisions."""

    decide: Decider | None = None
    cycle: Any

    def on_headers_complete(self) -> None:
        if self.decide and self.url == _URL and self._is_ordinary(headers := dict(self.headers)):
            self.cycle = Exchange(headers, self.server_state.default_headers)
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if isinstance(self.cycle, Exchange):
            _drive(self._answer(self.cycle))

    def _is_ordinary(self, headers: dict[bytes, bytes]) -> bool:
        parser, is_free = self.parser, not self.cycle or self.cycle.response_complete
        return (
            is_free
            and parser.get_method() == b"POST"
            and parser.get_http_version() == "1.1"
            and 0 < int(headers.get(b"content-length", 0)) <= _MOST_BYTES
            and not (self.expect_100_continue or parser.should_upgrade() or self.flow.write_paused)
        )

    async def _answer(self, exchange: Exchange) -> None:
        assert self.decide
        exchange.keep_alive &= self.parser.should_keep_alive()
        try:
            status, body, more = await self.decide(exchange.headers, exchange.body)
        except Exception:
            log.exception("a request failed")
            status, body, more = 500, b'{"error":"see the log"}', {"connection": "close"}
        headers = exchange.default_headers
        if more or not exchange.keep_alive:
            headers = headers + [(name.encode(), value.encode()) for name, value in more.items()]
            headers += [CLOSE] * (not exchange.keep_alive and CLOSE not in headers)
        exchange.response_complete = True
        if self.transport.is_closing():
            return
        head = b"".join([b"%s: %s\r\n" % header for header in headers])
        own = b"content-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
        self.transport.write(b"".join([STATUS_LINE[status], head, own, body]))
        if CLOSE in headers:
            self.transport.close()
        self.on_response_complete()


def _drive(coroutine: Coroutine[Any, None, None]) -> None:
    """Runs a coroutine from now on, where a task would begin only at the loop's next turn."""
    try:
        awaited = coroutine.send(None)
    except StopIteration:
        return
    awaited.add_done_callback(lambda _: _drive(coroutine))

"""The ASGI application: it checks tokens and sizes, and then passes a request to its route."""

import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from streamfraud.config import Settings
from streamfraud.host import host
from streamfraud_connectors.http.lists import ListEditor
from streamfraud_connectors.http.lookups import Lookups
from streamfraud_connectors.http.queue import RequestQueue
from streamfraud_connectors.http.service import FAILURES, Refusal, Service, as_refusal
from streamfraud_connectors.http.shortcut import Reply
from streamfraud_connectors.http.tally import DECISIONS, NO_ROUTE, HttpTally
from streamfraud_connectors.webhooks.receiver import Receiver

_LOCAL = re.compile(rb"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_PROXIED = {b"forwarded", b"x-forwarded-for", b"x-real-ip"}


@dataclass(frozen=True)
class Tokens:
    """The bearer tokens, each empty if it is not set. The admin's opens every route."""

    checkout: str = field(default="", repr=False)
    admin: str = field(default="", repr=False)


class App:
    """The gate in front of FastAPI. It answers `POST /v1/decisions` itself, which is faster.

    It refuses requests while `closed` returns a reason. It logs none, as a URL holds users' text.
    """

    def __init__(
        self,
        settings: Settings,
        tokens: Tokens,
        queue: RequestQueue,
        lookups: Lookups,
        lists: ListEditor,
        tally: HttpTally,
        webhooks: Receiver,
    ) -> None:
        from streamfraud_connectors.http.routes import api  # FastAPI is slow to import.

        self._api: Any = api
        self._checkout_token, self._admin_token = tokens.checkout.encode(), tokens.admin.encode()
        self._service = Service(settings, queue, lookups, lists, lambda: self.closed())
        self._webhooks = webhooks
        self.tally = tally
        self.closed: Callable[[], str] = lambda: ""

    async def webhooks_only(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        """The application of `http.webhook_port`, which may face the internet."""
        await self(scope, receive, send, "webhook")

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any, tag: str = "") -> None:
        """Answers a request. With a `tag`, only the routes that have it exist."""
        began_s, name, headers = host.clock.monotonic(), NO_ROUTE, dict(scope["headers"])
        try:
            found = [r for r in self._api.routes if r.path_regex.fullmatch(scope["path"])]
            if not found or (tag and tag not in found[0].tags):
                raise Refusal(404, "there is no such route; /openapi.json lists them")
            route = next((r for r in found if scope["method"] in r.methods), found[0])
            name = route.path_format
            if "open" not in route.tags:
                self._admit(headers, needs_admin="checkout" not in route.tags)
            if scope["method"] not in route.methods:
                allowed = ", ".join(method for r in found for method in r.methods)
                raise Refusal(405, "this route does not take that method", allow=allowed)
            body = await self._read_body(headers, receive)
            if name == DECISIONS:
                status = await answer(send, 200, await self._service.decide(body), {})
            else:
                status = await self._forward(scope, body, send)
        except FAILURES as error:
            refusal = as_refusal(error, name)
            status = await answer(send, refusal.status, refusal.body, refusal.headers)
        self.tally.add(name, status, host.clock.monotonic() - began_s)

    async def decide(self, headers: dict[bytes, bytes], body: bytes) -> Reply:
        """Answers a `POST /v1/decisions` whose body has been read."""
        began_s = host.clock.monotonic()
        try:
            self._admit(headers, needs_admin=False)
            self._expect_fit(len(body))
            reply: Reply = 200, await self._service.decide(body), {}
        except FAILURES as error:
            refusal = as_refusal(error, DECISIONS)
            reply = refusal.status, refusal.body, refusal.headers
        self.tally.add(DECISIONS, reply[0], host.clock.monotonic() - began_s)
        return reply

    def _admit(self, headers: dict[bytes, bytes], needs_admin: bool) -> None:
        """Refuses a client that lacks the route's token, and any client while `closed` says so."""
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        given = given.strip() if scheme.lower() == b"bearer" else b""
        if _is_token(given, self._admin_token):
            pass
        elif needs_admin and (self._checkout_token or self._admin_token):
            if _is_token(given, self._checkout_token):
                raise Refusal(403, "this route needs STREAMFRAUD_ADMIN_TOKEN, not the checkout's")
            raise Refusal(401, "send Authorization: Bearer, with STREAMFRAUD_ADMIN_TOKEN")
        elif self._checkout_token:
            if not _is_token(given, self._checkout_token):
                raise Refusal(401, "send Authorization: Bearer, with STREAMFRAUD_HTTP_TOKEN")
        elif b"origin" in headers or not _LOCAL.fullmatch(headers.get(b"host", b"localhost")):
            # Any web page can have a browser on this machine send to loopback.
            raise Refusal(403, "a browser, or another host name, needs STREAMFRAUD_HTTP_TOKEN")
        elif self._webhooks.processors and headers.keys() & _PROXIED:
            # A proxy that is there for the webhooks must not open the other routes to the internet.
            raise Refusal(403, "a request through a proxy needs STREAMFRAUD_HTTP_TOKEN")
        if reason := self.closed():
            raise Refusal(503, reason)

    async def _read_body(self, headers: dict[bytes, bytes], receive: Any) -> bytes:
        self._expect_fit(int(headers.get(b"content-length", 0)))
        parts, size = [], 0
        while True:
            if (message := await receive())["type"] != "http.request":
                raise Refusal(408, "the request was not whole within http.timeout")
            parts.append(message["body"])
            self._expect_fit(size := size + len(message["body"]))
            if not message.get("more_body"):
                return b"".join(parts)

    def _expect_fit(self, size: int) -> None:
        if size > (most := self._service.settings.http.body_bytes):
            raise Refusal(413, f"the body is longer than http.body_bytes ({most})")

    async def _forward(self, scope: dict[str, Any], body: bytes, send: Any) -> int:
        """Has FastAPI answer a request whose body is already read. Returns the status."""
        sent: dict[str, Any] = {}

        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        async def note_and_send(message: Any) -> None:
            sent.update(message)
            await send(message)

        daemon = {"service": self._service, "webhooks": self._webhooks}
        await self._api(scope | daemon, receive, note_and_send)
        return int(sent["status"])


async def answer(send: Any, status: int, body: bytes, more: dict[str, str]) -> int:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    headers += [(name.encode(), value.encode()) for name, value in more.items()]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status


def _is_token(given: bytes, token: bytes) -> bool:
    return bool(token) and hmac.compare_digest(given, token)

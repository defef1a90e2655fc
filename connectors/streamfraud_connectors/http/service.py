"""What the routes ask of the daemon, and the refusals that they may get."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from streamfraud.config import Settings
from streamfraud.domain.timeline import PaymentEvent, event_records
from streamfraud.errors import FatalError, UserError
from streamfraud.host import host
from streamfraud_connectors.http.lists import ListEditor
from streamfraud_connectors.http.lookups import Lookups
from streamfraud_connectors.http.queue import PendingRequest, RecordKind, RequestQueue

log = logging.getLogger(__name__)

T = TypeVar("T")
_MOST_LOOKUPS = 64
_ARRAY = msgspec.json.Decoder(list[msgspec.Raw])
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    413: {"connection": "close"},
    503: {"retry-after": "1"},
}


class Refusal(Exception):
    """An answer other than 200. Its cause must not repeat a value from the request."""

    def __init__(self, status: int, cause: str, index: int | None = None, **headers: str) -> None:
        self.status, self.headers = status, _HEADERS.get(status, {}) | headers
        where = {} if index is None else {"index": index}
        self.body = msgspec.json.encode({"error": cause} | where)


FAILURES = (Refusal, FatalError, UserError, OSError)


def as_refusal(error: Exception, route: str) -> Refusal:
    """Returns the answer to one of `FAILURES`. The daemon's own faults go only to the log."""
    if isinstance(error, Refusal):
        return error
    log.error("a request failed", extra={"route": route, "cause": str(error)})
    return Refusal(503, "the workspace cannot be used; see the log")


@dataclass
class Service:
    """The daemon, as the routes see it. `closed` returns why it takes no requests now, or ""."""

    settings: Settings
    queue: RequestQueue
    lookups: Lookups
    lists: ListEditor
    closed: Callable[[], str]
    description: bytes = b""
    _waiting_lookups: int = 0

    async def decide(self, body: bytes) -> bytes:
        """Returns the decision of a payment, or those of an array of payments, as JSON."""
        records, many = self.split(body)
        answers = await self.submit(records, many, "transactions")
        if not many and isinstance(answers[0], bytes):
            return answers[0]
        positions = [answer for answer in answers if isinstance(answer, int)]
        stored = iter(await self.look_up(self.lookups.stored, positions) if positions else ())
        decisions = [answer if isinstance(answer, bytes) else next(stored) for answer in answers]
        return b"[" + b",".join(decisions) + b"]" if many else decisions[0]

    async def accept(self, body: bytes, kind: RecordKind) -> dict[str, int]:
        """Stores the labels, outcomes or activities in a body, and says how many they were."""
        records, many = self.split(body)
        await self.submit(records, many, kind)
        return {"accepted": len(records)}

    async def record(self, events: Sequence[PaymentEvent]) -> None:
        """Returns once all these events are on the disk."""
        await self.submit([event.tobytes() for event in event_records(events)], False, "events")

    def split(self, body: bytes) -> tuple[list[bytes], bool]:
        """Returns the records in a body, and whether they came as an array."""
        try:
            many = body.lstrip()[:1] == b"["
            records = list(map(bytes, _ARRAY.decode(body))) if many else [body]
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise Refusal(400, "the body is not JSON, or is nested too deep") from None
        if len(records) > (most := self.settings.http.batch_records):
            raise Refusal(413, f"the array is longer than http.batch_records ({most})")
        if max(map(len, records), default=0) > (most := self.settings.limits.record_bytes):
            raise Refusal(413, f"a record is longer than limits.record_bytes ({most})")
        return records, many

    async def submit(
        self, records: list[bytes], many: bool, kind: RecordKind
    ) -> Sequence[bytes | int]:
        """Returns the answers, once the records are on the disk."""
        if not records:
            return []
        request = PendingRequest(records, kind, host.spawner.future())
        if not self.queue.submit(request):
            raise Refusal(503, "more waits than http.queue allows; nothing was decided")
        await request.waiter
        if request.refusal:
            status, index, cause = request.refusal
            raise Refusal(status, cause, index if many else None)
        if request.answers is None:
            raise Refusal(503, "it is stopping; send the same again")
        return request.answers

    async def look_up(self, read: Callable[..., T], *arguments: object) -> T:
        """Calls `read` in a thread, so that payments do not wait for its files."""
        if self._waiting_lookups >= _MOST_LOOKUPS:
            raise Refusal(503, "too many lookups wait")
        self._waiting_lookups += 1
        try:
            return await host.spawner.in_thread(lambda: read(*arguments))
        finally:
            self._waiting_lookups -= 1

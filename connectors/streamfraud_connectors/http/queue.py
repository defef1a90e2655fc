"""The requests that wait for the node."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from streamfraud.domain.payments import Payment
from streamfraud.policy.policy import Policy

RecordKind = Literal["transactions", "labels", "outcomes", "events", "activities"]


@dataclass(eq=False)
class PendingRequest:
    """A request whose records are all of one `kind`. It is taken whole or not at all.

    The records are JSON, except a webhook's "events", which are the bytes of `EVENT` records.
    A `refusal` is an HTTP status, the index of the record at fault, and the cause.
    Each of its `answers` is a decision, or the ledger's position of one that was made before.
    `payments` are its records as the plan takes them, with the fields that `playbook` needs.
    """

    records: list[bytes]
    kind: RecordKind
    waiter: Any = None
    refusal: tuple[int, int, str] | None = None
    answers: Sequence[bytes | int] | None = None
    payments: Sequence[Payment] = ()
    playbook: Policy | None = None


class RequestQueue:
    """Holds requests until they are decided. Use it only from the server's thread.

    A request is `new` until the plan has been offered it. One that the plan has not taken is
    `deferred` to the next batch. `wake` is called when the first new request arrives.
    """

    def __init__(self, most_records: int) -> None:
        self._most = most_records
        self.new: list[PendingRequest] = []
        self.deferred: list[PendingRequest] = []
        self.waiting = 0  # The records in both lists.
        self.wake: Callable[[], object] = lambda: None

    def submit(self, request: PendingRequest) -> bool:
        """Queues a request. Returns False, and does not, if too many records wait already."""
        if self.waiting and self.waiting + len(request.records) > self._most:
            return False
        if not self.new:
            self.wake()
        self.new.append(request)
        self.waiting += len(request.records)
        return True

    def take_decided(self) -> list[PendingRequest]:
        """Removes and returns the new requests that have answers."""
        decided = [request for request in self.new if request.answers]
        self.new = [request for request in self.new if not request.answers]
        self.waiting -= count_records(decided)
        return decided

    def defer(self) -> None:
        self.deferred += self.new
        self.new = []

    def take_deferred(self) -> list[PendingRequest]:
        requests, self.deferred = self.deferred, []
        self.waiting -= count_records(requests)
        return requests


def count_records(requests: list[PendingRequest]) -> int:
    return sum([len(request.records) for request in requests])

"""Takes requests to the node: payments to its plan, and all else that waits as one batch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from streamfraud.config import Settings
from streamfraud.domain.decisions import DecisionBatch
from streamfraud.domain.events import LABEL, Step, Transactions
from streamfraud.domain.payments import Payment
from streamfraud.domain.timeline import EVENT, Activities
from streamfraud.features.events import within_limit
from streamfraud.host import host
from streamfraud.intake.deriving import count_bad
from streamfraud.intake.problems import SKIPPED, Problems
from streamfraud.policy.policy import Policy
from streamfraud.primitives.compiled import Array
from streamfraud.runtime.batches import Batch
from streamfraud.runtime.node import Node
from streamfraud.runtime.timestamps import TimestampGuard
from streamfraud.runtime.view import View
from streamfraud_connectors.codecs.reader import Reader
from streamfraud_connectors.codecs.records import encode_run, encode_served
from streamfraud_connectors.http.queue import PendingRequest, RecordKind

_MOST_PLANNED = 32  # A request with more payments is quicker to decide as a batch.


class RequestBatcher:
    """Reads requests, and gives each its answers or its refusal.

    Each thread needs its own batcher. They share a `guard`, since their requests are one stream.
    """

    def __init__(
        self, node: Node, settings: Settings, secret: str, guard: TimestampGuard | None = None
    ) -> None:
        self._node, self._guard = node, guard or TimestampGuard(settings)
        self._reader = Reader(settings, secret)
        self._playbook: Policy | None = None
        self._nothing = self._reader.intake.transactions(self._reader.transactions([])[0])

    def plan(self, requests: list[PendingRequest], patience_s: float = -1) -> None:
        """Answers the requests that the node's plan takes. Send those answers after a sync.

        It never waits for the ledger. Raises TimeoutError if the plan is busy for `patience_s`.
        """
        self._follow(playbook := self._node.playbook)
        ready = [request for request in requests if self._can_plan(request)]
        while ready:
            run = self._node.decide([each.payments for each in ready], playbook, patience_s)
            answers = encode_run(run) if run else []
            if not run:
                del ready[0]
            while answers:
                request, count = ready[0], len(ready.pop(0).records)
                request.answers, answers = answers[:count], answers[count:]

    def serve(self, requests: list[PendingRequest]) -> None:
        """Returns once each request is on the disk, or refused. It may wait long for the ledger."""
        if all(request.payments for request in requests):  # The plan may only have run out.
            self._node.resume_plan()
            self.plan(requests)
        if rest := [request for request in requests if not request.answers]:
            with self._node.query() as view:
                self._submit(rest, view)
        self._node.sync()

    def _can_plan(self, request: PendingRequest) -> bool:
        if request.kind != "transactions" or len(request.records) > _MOST_PLANNED:
            return False
        if request.playbook is not self._playbook:
            now, read = host.clock.now(), self._reader.payment
            payments = [payment for record in request.records if (payment := read(record, now))]
            request.payments = payments if len(payments) == len(request.records) else ()
            request.playbook = self._playbook
        return bool(request.payments and self._are_believed(request.payments))

    def _follow(self, playbook: Policy) -> None:
        if self._playbook is not playbook:
            self._playbook = playbook
            self._reader.follow(playbook.settings)

    def _are_believed(self, payments: Sequence[Payment]) -> bool:
        reached, now = self._node.watermark, host.clock.now()
        for payment in payments:
            if (time := self._guard.of_request(payment.stated, reached, now)) is None:
                return False
            payment.time = time
        return True

    def _submit(self, requests: list[PendingRequest], view: View) -> None:
        self._follow(view.in_force.playbook)
        counts = Counter[str]()
        by_kind = defaultdict[RecordKind, list[PendingRequest]](list)
        for request in requests:
            by_kind[request.kind].append(request)
        paying = by_kind["transactions"]
        transactions, labels = self._transactions(paying, counts), self._labels(by_kind["labels"])
        counts["labels"] = len(labels)
        times = self._guard.of_requests(transactions.time, view.watermark, host.clock.now())
        paying = [request for request in paying if not request.refusal]
        owners = np.array([n for n, request in enumerate(paying) for _ in request.records])
        step = Step(transactions.at(times), view.watermark, labels)
        if by_kind.keys() - {"transactions", "labels"}:
            events = self._events(by_kind["outcomes"], by_kind["events"])
            activities = self._activities(by_kind["activities"], view)
            counts.update(events=len(events), activities=len(activities or ()))
            step = replace(step, events=events, activities=activities)
        receipt = self._node.submit(Batch(step, counts, owners))
        if receipt.refused:
            _accepted(paying, Problems(receipt.refused), 409)
        if receipt.decisions is None:
            return
        assert isinstance(receipt.decisions, DecisionBatch)
        keys, earlier = transactions.key[receipt.kept], receipt.earlier
        fresh = dict(zip(keys[earlier < 0].tolist(), encode_served(receipt.decisions), strict=True))
        answers = (
            fresh.get(key, at) for key, at in zip(keys.tolist(), earlier.tolist(), strict=True)
        )
        for request in requests:
            if not request.refusal:
                is_paying = request.kind == "transactions"
                request.answers = [next(answers) for _ in request.records] if is_paying else []

    def _transactions(self, requests: list[PendingRequest], counts: Counter[str]) -> Transactions:
        if not requests:
            return self._nothing
        rows, problems = self._reader.transactions(_records(requests))
        if problems:
            rows = rows.filter(_accepted(requests, problems))
        counts.update(count_bad(rows))
        return self._reader.intake.transactions(rows)

    def _labels(self, requests: list[PendingRequest]) -> Array:
        if not requests:
            return np.empty(0, LABEL)
        labels, sources, problems = self._reader.all_labels(_records(requests))
        return np.asarray(labels[_accepted(requests, problems)[sources]])

    def _events(self, outcomes: list[PendingRequest], ready: list[PendingRequest]) -> Array:
        events = np.frombuffer(bytearray().join(_records(ready)), EVENT)
        if not outcomes:
            return events
        decoded, problems = self._reader.events.outcomes(_records(outcomes), "api")
        return np.concatenate([events, decoded[_accepted(outcomes, problems)]])

    def _activities(self, requests: list[PendingRequest], view: View) -> Activities | None:
        if not requests:
            return None
        activities, problems = self._reader.events.activities(_records(requests))
        rows = np.flatnonzero(_accepted(requests, problems))
        for row in rows[~within_limit(activities.take(rows), view.settings)].tolist():
            most = view.settings.limits.activity_kinds
            problems[row] = f"kind is a new one, and limits.activity_kinds ({most}) are in use"
        return activities.take(_accepted(requests, problems))


def _records(requests: list[PendingRequest]) -> list[bytes]:
    return [record for request in requests for record in request.records]


def _accepted(requests: list[PendingRequest], problems: Problems, status: int = 422) -> Array:
    """Refuses each request that has a problem. Returns the rows of the others."""
    stops = list(accumulate(len(request.records) for request in requests))
    for row, reason in sorted(problems.items(), reverse=True):
        request = requests[at := int(np.searchsorted(stops, row, "right"))]
        cause = "schema.where leaves it out" if reason == SKIPPED else reason
        code = 400 if cause.startswith("not a usable JSON") else status
        request.refusal = code, row - stops[at] + len(request.records), cause
    return np.repeat([not request.refusal for request in requests], np.diff(stops, prepend=0))

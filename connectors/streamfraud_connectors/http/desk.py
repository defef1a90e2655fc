"""Takes requests to the engine. Those that come during a step form the next, and share its sync."""

import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from threading import Condition
from typing import Any

import numpy as np

from streamfraud.drivers.core import Core
from streamfraud.drivers.leaps import LeapGuard
from streamfraud.events import LABEL, Step, Transactions
from streamfraud.intake.deriving import count_bad
from streamfraud.intake.problems import SKIPPED, Problems
from streamfraud.ledger.served import Served
from streamfraud.primitives.compiled import Array
from streamfraud.settings import Settings
from streamfraud_connectors.codecs.reader import Reader
from streamfraud_connectors.codecs.records import encode_served

CONFLICTS = "conflicting repeats"
_STEPS_PER_CHORE = 50


@dataclass(eq=False)
class Order:
    """Its records are transactions, or else `labels`. It is taken whole or not at all.

    Each of its `answers` is a decision, or the ledger's position of one that was made before.
    """

    records: list[bytes]
    labels: bool
    waiter: Any = None
    refusal: tuple[int, str] | None = None
    answers: list[bytes | int] | None = None


class Desk:
    """`done` is given each step's orders once they are on the disk, or refused."""

    def __init__(self, core: Core, settings: Settings, secret: str) -> None:
        self._core, self._limits, self._guard = core, settings.http, LeapGuard(settings)
        self._reader, self._playbook = Reader(settings, secret), object()
        self._queue, self._arrival, self.waiting = deque[Order](), Condition(), 0
        self._nothing = self._reader.intake.transactions(self._reader.transactions([])[0])
        self._scores: list[Array] = []
        self.done: Callable[[list[Order]], None] = lambda _: None

    def submit(self, order: Order) -> bool:
        """False if too much waits already."""
        with self._arrival:
            if self.waiting and self.waiting + len(order.records) > self._limits.queue:
                return False
            self._queue.append(order)
            self.waiting += len(order.records)
            self._arrival.notify()
        return True

    def turn(self, wait_s: float) -> None:
        with self._arrival:
            if not self._queue:
                self._arrival.wait(wait_s)
            orders, self._queue, self.waiting = list(self._queue), deque(), 0
        if orders:
            try:
                self._serve(orders)
            finally:
                self.done(orders)
        if self._scores and (not orders or len(self._scores) >= _STEPS_PER_CHORE):
            self._core.observer.served(np.concatenate(self._scores), np.empty(0))
            self._core.save(when_due=True)
            self._scores = []

    def _serve(self, orders: list[Order]) -> None:
        core, counts = self._core, Counter[str]()
        core.inline_at_s, now_ms = time.monotonic(), time.time() * 1000
        paying, telling = ([o for o in orders if o.labels == kind] for kind in (False, True))
        with core.held() as engine:
            if self._playbook is not engine.scorer.playbook:
                self._playbook = engine.scorer.playbook
                self._reader.follow(engine.scorer.playbook.settings)
            learner, ledger = engine.learner, engine.learner.ledger
            transactions, labels = self._transactions(paying, counts), self._labels(telling)
            if not len(transactions) and not len(labels):
                return
            times = self._guard.times(
                "inline", transactions.time, np.full(len(transactions), now_ms), learner.watermark
            )
            transactions, counts["labels"] = transactions.at(times), len(labels)
            earlier = ledger.earlier(transactions)
            if (earlier >= 0).any():
                counts[CONFLICTS] = self._conflicts(transactions, earlier)
            watermark = max(int(times[earlier < 0].max(initial=ledger.frontier)), learner.watermark)
            served = core.take(Step(transactions, watermark, labels), counts, inline=True)
        assert isinstance(served, Served)
        fresh = dict(
            zip(transactions.key[earlier < 0].tolist(), encode_served(served), strict=True)
        )
        answers = (
            fresh.get(key, at)
            for key, at in zip(transactions.key.tolist(), earlier.tolist(), strict=True)
        )
        for order in orders:
            if not order.refusal:
                order.answers = [] if order.labels else [next(answers) for _ in order.records]
        self._scores.append(served.lines["score"])

    def _transactions(self, orders: list[Order], counts: Counter[str]) -> Transactions:
        if not orders:
            return self._nothing
        rows, problems = self._reader.transactions([r for order in orders for r in order.records])
        if problems:
            rows = rows.filter(_accepted(orders, problems))
        counts.update(count_bad(rows))
        return self._reader.intake.transactions(rows)

    def _labels(self, orders: list[Order]) -> Array:
        if not orders:
            return np.empty(0, LABEL)
        labels, problems = self._reader.labels([r for order in orders for r in order.records])
        return np.asarray(labels[_accepted(orders, problems)])

    def _conflicts(self, transactions: Transactions, earlier: Array) -> int:
        """The repeats that say something else than the first did."""
        rows, digests = self._core.engine.learner.ledger.rows, transactions.digest
        stored, within = (earlier >= 0) & (earlier < rows.stop), earlier >= rows.stop
        first = digests.copy()
        first[stored] = rows.take(earlier[stored])["digest"]
        first[within] = digests[earlier[within] - rows.stop]
        return int(np.sum((first != digests) & (first != 0)))


def _accepted(orders: list[Order], problems: Problems) -> Array:
    """Refuses each order that has a problem. Returns the rows of the others."""
    stops = list(accumulate(len(order.records) for order in orders))
    for row, reason in sorted(problems.items(), reverse=True):
        order = orders[at := int(np.searchsorted(stops, row, "right"))]
        cause = "schema.where leaves it out" if reason == SKIPPED else reason
        order.refusal = row - stops[at] + len(order.records), cause
    return np.repeat([not order.refusal for order in orders], np.diff(stops, prepend=0))

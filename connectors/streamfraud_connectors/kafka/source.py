"""Feeds a node from a live stream, and publishes what its journal holds, exactly once."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from threading import Event

import numpy as np

from streamfraud.domain.decisions import DecisionTable
from streamfraud.domain.events import Step
from streamfraud.primitives.compiled import Array
from streamfraud.runtime.batches import Batch, Receipt, Refused
from streamfraud.runtime.node import Node
from streamfraud.runtime.ports import Observer
from streamfraud.runtime.yielding import decide_between_requests
from streamfraud.storage.position import Position
from streamfraud_connectors.kafka.ports import DeadLetter, Delivery, Output, Stream, StreamError
from streamfraud_connectors.kafka.reconnecting import Reconnecting
from streamfraud_connectors.kafka.resuming import join, position_of, unpublished

_SLICE = 256  # Records at a time while requests come, since decoding holds them up too.


class KafkaSource:
    """A node's source of batches from Kafka. It reconnects after a failure.

    A fleet's `learner` has no decision to publish, so after a failure it goes back to Kafka's
    commit. `tried` is set once Kafka has been joined, or found to be away.
    """

    publish_every_s = 0.0

    def __init__(
        self,
        connect: Callable[[], Stream],
        node: Node,
        observer: Observer,
        learner: bool = False,
        accept_gap: bool = False,
    ) -> None:
        self._connect, self._node, self._observer = connect, node, observer
        self._learner, self._accept_gap = learner, accept_gap
        self._sessions = Reconnecting(observer.beat)
        self.tried = Event()

    def turns(self, stop: Event) -> Generator[None, None, None]:
        """Yields between batches, when Kafka has committed all that the node has taken from it."""
        while not stop.is_set():
            self._observer.beat(ready=False)
            try:
                with closing(self._connect()) as stream:
                    self._join(stream)
                    yield from self._serve(stream, stop)
            except StreamError as error:
                self.tried.set()
                self._sessions.pause(error, stop)
        self._observer.beat(ready=False)

    def _join(self, stream: Stream) -> None:
        node = self._node
        owed = node.is_open and position_of(node).before
        replayed = join(stream, node, self._accept_gap, self._learner)
        with node.query() as view:
            champion = view.in_force.champion
        self._sessions.ready(replayed=replayed, model=champion and champion.card.id)
        self._accept_gap = False
        self.tried.set()
        if owed:
            self._sessions.succeeded()

    def _serve(self, stream: Stream, stop: Event) -> Iterator[None]:
        node, playbook = self._node, None
        while not stop.is_set():
            node.report(stream.lag, stream.obstacles)
            yield
            with node.query() as view:
                in_force, watermark = view.in_force, view.watermark
                waiting = view.waiting_labels + view.held_events
                most = view.settings.kafka.batch_records
            stream.share(in_force)
            for outcomes in node.take_unshared():
                position = position_of(node)
                stream.commit(Output(position.offsets, str(position.serial), outcomes=outcomes))
            if stream.reachable and stream.lag and not any(stream.lag.values()):
                self._sessions.succeeded()
            if playbook is not in_force.playbook:
                stream.rewind((playbook := in_force.playbook).settings)
            self._observer.beat(stream.reachable)
            is_yielding = node.expects_requests
            delivery = stream.read(watermark, waiting, min(_SLICE, most) if is_yielding else most)
            planned_ms = None
            if is_yielding and delivery and len(delivery.step.transactions):
                rest = decide_between_requests(node, delivery.step, in_force.playbook)
                delivery, planned_ms = _left_with(delivery, rest)
            with node.query() as view:
                if playbook is not view.in_force.playbook:  # It was read for the old rules.
                    continue
                receipt = node.submit(self._batch(delivery)) if delivery else None
            self._publish(stream, delivery, receipt)
            if planned_ms is not None:
                self._observer.served(np.empty(0), planned_ms)
            if delivery and receipt and receipt.decisions is not None:
                produced_ms = delivery.produced_ms
                produced_ms = produced_ms[receipt.kept] if receipt.refused else produced_ms
                self._observer.served(receipt.decisions.lines["score"], produced_ms)

    def _batch(self, delivery: Delivery) -> Batch:
        served = None if delivery.served is None else DecisionTable(delivery.served)
        return Batch(delivery.step, delivery.counts, None, partial(self._after, delivery), served)

    def _after(self, delivery: Delivery, was: Position, refused: Refused) -> Position:
        if self._learner:
            return replace(was, offsets=delivery.offsets, serial=(was.serial or 0) + 1)
        before = {name: at for name, at in was.offsets.items() if delivery.offsets[name] != at}
        letters = [(each.origin, each.offset, each.reason) for each in _letters(delivery, refused)]
        return replace(was, offsets=delivery.offsets, before=before, letters=letters)

    def _publish(self, stream: Stream, delivery: Delivery | None, receipt: Receipt | None) -> None:
        node, position = self._node, position_of(self._node)
        letters = _letters(delivery, receipt.refused) if delivery and receipt else []
        if self._learner:
            outcomes, rows = receipt.outcomes if receipt else None, None
            output = Output(position.offsets, str(position.serial), letters, outcomes=outcomes)
        else:
            output, rows = unpublished(node, letters)
        if delivery or rows != position.published:
            stream.commit(output)
            node.confirm(rows)
            self._sessions.succeeded()


def _left_with(delivery: Delivery, rest: Step) -> tuple[Delivery, Array]:
    """Returns the delivery without its first payments, and when those were produced."""
    done, whole = len(delivery.produced_ms) - len(rest.transactions), delivery.letter
    letter = whole and (lambda row, reason: whole(done + row, reason))
    planned_ms, left_ms = np.split(delivery.produced_ms, [done])
    return replace(delivery, step=rest, produced_ms=left_ms, letter=letter), planned_ms


def _letters(delivery: Delivery, refused: Refused) -> list[DeadLetter]:
    """Returns the delivery's dead letters, and one for each payment that the node refused."""
    letter = delivery.letter
    return [*delivery.dead_letters, *(letter(*each) for each in refused.items() if letter)]

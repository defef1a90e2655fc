"""Drives the engine from a live stream: journal each batch, commit it, and train on the side."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from threading import Event
from typing import Protocol

import pyarrow as pa

from streamfraud.drivers.reconnecting import Reconnecting
from streamfraud.drivers.resuming import recover
from streamfraud.drivers.supervising import Supervisor
from streamfraud.engine.engine import Engine
from streamfraud.engine.ports import (
    Controls,
    Position,
    Store,
    Stream,
    Trainer,
)
from streamfraud.engine.scorer import Scorer
from streamfraud.primitives.compiled import Array
from streamfraud.training.registry import Registry

_CHORES_EVERY_S = 0.2
_CHECKPOINT_SHARE = 0.1  # Of the time, at most: scoring waits, and a large state is slow to copy.


class Observer(Protocol):
    def beat(self, ready: bool) -> None:
        """The loop is turning. `ready` says whether a transaction would now be decided."""

    def served(self, decisions: pa.Table, produced_ms: Array) -> None: ...

    def obstructed(self, obstacles: Mapping[str, str]) -> None:
        """What now keeps records waiting, by cause."""

    def training(self, seconds: float) -> None:
        """How long the running job has run, or 0."""

    def trained(self, outcome: str, seconds: float, raced: bool) -> None: ...

    def publish(self, engine: Engine, totals: dict[str, int], lag: dict[str, int]) -> None: ...


class Daemon:
    def __init__(
        self,
        connect: Callable[[], Stream],
        store: Store,
        models: Registry,
        trainer: Trainer,
        observer: Observer,
        controls: Controls,
    ) -> None:
        self._controls = controls
        self._connect, self._store, self._observer = connect, store, observer
        self._supervisor = Supervisor(models, trainer, observer.trained)
        self._sessions, self._accept_gap = Reconnecting(observer.beat), False

    def run(self, stop: Event, accept_gap: bool = False) -> None:
        def session() -> None:
            try:
                with closing(self._connect()) as stream:
                    self._serve(stream, stop)
            finally:
                self._store.await_checkpoint()

        self._accept_gap = accept_gap
        self._sessions.run(session, stop)

    def _serve(self, stream: Stream, stop: Event) -> None:
        engine, position, replayed = recover(stream, self._store, self._accept_gap)
        champion = engine.scorer.champion
        self._sessions.ready(replayed=replayed, model=champion and champion.card.id)
        self._accept_gap, engine.scorer.playbook = False, self._controls.playbook
        learner, chores_at_s, rested_at_s = engine.learner, 0.0, 0.0
        while not stop.is_set():
            if time.monotonic() >= chores_at_s:
                self._supervisor.turn(engine)
                self._obey(engine.scorer, stream, position)
                if stream.reachable and stream.lag and not any(stream.lag.values()):
                    self._sessions.succeeded()
                reloads = {f"reloads {how}": n for how, n in self._controls.reloads.items()}
                self._observer.training(self._supervisor.running_s)
                self._observer.obstructed({**stream.obstacles, **self._controls.obstacles})
                self._observer.publish(engine, position.totals | reloads, stream.lag)
                chores_at_s = time.monotonic() + _CHORES_EVERY_S
            self._observer.beat(stream.reachable)
            if not (delivery := stream.read(learner.watermark, learner.joiner.waiting)):
                continue
            served = engine.step(delivery.step, delivery.served)
            totals = Counter(position.totals) + delivery.counts + engine.take_counts()
            serial = None if stream.serial is None else stream.serial + 1
            position = Position(delivery.offsets, position.topic_ids, dict(totals), serial)
            self._store.journal(delivery.step, served, position)
            stream.commit(delivery, served, engine.outcomes)
            self._sessions.succeeded()
            self._observer.served(served, delivery.produced_ms)
            due = self._store.wants_checkpoint or learner.ledger.is_full
            if due and not self._store.is_writing and (began_s := time.monotonic()) >= rested_at_s:
                self._store.start_checkpoint(engine, position)
                rested_at_s = began_s + (time.monotonic() - began_s) / _CHECKPOINT_SHARE
        self._observer.beat(ready=False)
        self._store.checkpoint(engine, position)

    def _obey(self, scorer: Scorer, stream: Stream, position: Position) -> None:
        self._controls.poll()
        if scorer.playbook is not self._controls.playbook:
            scorer.playbook = self._controls.playbook
            stream.start(position.offsets)  # What waits was read for the old rules.
        scorer.lists = self._controls.lists
        stream.share(scorer)

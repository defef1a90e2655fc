"""Drives the engine from a live stream: journal each batch, commit it, and train on the side."""

import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from threading import Event
from typing import Protocol

import pyarrow as pa

from streamfraud.drivers.reconnecting import Reconnecting
from streamfraud.drivers.resuming import recover
from streamfraud.engine.engine import Engine
from streamfraud.engine.ports import (
    Models,
    Store,
    Stream,
    Trainer,
)
from streamfraud.errors import UntrainableError
from streamfraud.primitives.compiled import Array
from streamfraud.scoring.model import Model

log = logging.getLogger(__name__)

_LONGEST_RETRY_S = 1800.0
_CHORES_EVERY_S = 0.2
_CHECKPOINT_SHARE = 0.1  # Of the time, at most: scoring waits, and a large state is slow to copy.


class Observer(Protocol):
    def beat(self, ready: bool) -> None:
        """The loop is turning. `ready` says whether a transaction would now be decided."""

    def served(self, decisions: pa.Table, produced_ms: Array) -> None: ...

    def trained(self, outcome: str, seconds: float, raced: bool) -> None: ...

    def publish(self, engine: Engine, totals: dict[str, int], lag: dict[str, int]) -> None: ...


class Daemon:
    def __init__(
        self,
        connect: Callable[[], Stream],
        store: Store,
        models: Models,
        trainer: Trainer,
        observer: Observer,
    ) -> None:
        self._connect, self._store, self._models = connect, store, models
        self._trainer, self._observer = trainer, observer
        self._sessions, self._accept_gap = Reconnecting(observer.beat), False
        self._started_s, self._retry_at_s, self._failures = 0.0, 0.0, 0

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
        engine, position = recover(stream, self._store, self._accept_gap)
        self._accept_gap = False
        learner, chores_at_s, rested_at_s = engine.learner, 0.0, 0.0
        while not stop.is_set():
            if time.monotonic() >= chores_at_s:
                self._mind_models(engine)
                if champion := engine.scorer.champion:
                    stream.share(champion)
                self._observer.publish(engine, position.totals, stream.lag)
                chores_at_s = time.monotonic() + _CHORES_EVERY_S
            self._observer.beat(stream.reachable)
            if not (delivery := stream.read(learner.watermark, learner.joiner.waiting)):
                continue
            served = engine.step(delivery.step, delivery.served)
            totals = Counter(position.totals) + delivery.counts + engine.take_counts()
            position = replace(position, offsets=delivery.offsets, totals=dict(totals))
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

    def _mind_models(self, engine: Engine) -> None:
        if (result := self._trainer.result()) is not None:
            self._finish_training(result)
            if not isinstance(result, UntrainableError):
                engine.learner.check_again()
        champion = self._models.champion()
        if champion and champion is not engine.scorer.champion:
            engine.promote(champion)
            log.info("champion", extra={"model": champion.card.id})
        if self._trainer.busy or time.monotonic() < self._retry_at_s:
            return
        if job := engine.learner.due(champion, self._models.latest, self._models.next_id):
            self._started_s = time.monotonic()
            self._trainer.start(job, engine.learner.ledger)
            log.info("training", extra={"model": job.id, "cause": job.cause, "race": job.race})

    def _finish_training(self, result: Model | Exception) -> None:
        seconds = time.monotonic() - self._started_s
        if isinstance(result, Model):
            card, self._failures = result.card, 0
            self._models.add(result)
            outcome = "passed" if card.gate.passed else "rejected"
            self._observer.trained(outcome, seconds, bool(card.heats))
            facts = {
                "strategy": card.recipe.strategy,
                "gate": card.gate.reason,
                "notes": card.notes,
            }
            log.info(f"model {outcome}", extra={"model": card.id, **facts})
        elif isinstance(result, UntrainableError):
            self._observer.trained("skipped", seconds, False)
            log.info("training skipped", extra={"cause": str(result)})
        else:
            self._failures += 1
            pause_s = min(2.0 ** min(self._failures, 20), _LONGEST_RETRY_S)
            self._retry_at_s = time.monotonic() + pause_s
            self._observer.trained("failed", seconds, False)
            log.error("training failed", extra={"cause": str(result), "retry_in_s": pause_s})

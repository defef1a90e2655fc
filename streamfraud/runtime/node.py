"""The one owner of the engine and its journal."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

import msgspec
import numpy as np

from streamfraud.domain.decisions import Decisions
from streamfraud.domain.events import Outcomes, Step
from streamfraud.domain.payments import Payment, Run
from streamfraud.engine.engine import Engine
from streamfraud.engine.retraining import InlineTrainer, Trainer
from streamfraud.errors import CorruptError, FatalError, UserError
from streamfraud.host import host
from streamfraud.ledger.repeats import CONFLICTS
from streamfraud.policy.policy import Policy
from streamfraud.primitives.compiled import Array
from streamfraud.runtime import verdicts
from streamfraud.runtime.auditor import Auditor
from streamfraud.runtime.batches import Batch, Receipt, screen
from streamfraud.runtime.eraser import Eraser
from streamfraud.runtime.inbox import CommandInbox
from streamfraud.runtime.planner import Planner, add_to
from streamfraud.runtime.ports import Observer, Source
from streamfraud.runtime.supervising import Supervisor
from streamfraud.runtime.view import View
from streamfraud.storage import erasures
from streamfraud.storage.commands import (
    ERASURE,
    LIST,
    PINS,
    PROMOTION,
    RELOAD,
    RULE,
    START,
    VERDICT,
    Answer,
    Command,
)
from streamfraud.storage.controls import Controls
from streamfraud.storage.position import Position
from streamfraud.storage.presence import Presence
from streamfraud.storage.workspace import Workspace

T = TypeVar("T")
UPKEEP_EVERY_S = 0.2
_REQUESTS_FOR_S = 5.0  # For so long after one request, another is expected.
_CONFIG_FILE, _TRAINING, _API, _STREAM = "config file", "training", "API", "Kafka"  # Authors.
_TOO_LATE = "The daemon was too busy to take this in time, so it was not kept. Try again."


class Node:
    """The one writer of a workspace. What it has journalled is the truth.

    Sources `submit` batches, or have it `decide` a few payments. Every other change is a `command`.
    Everything else reads through `query`. Any thread may call these, and `run` does the upkeep.
    The rules and thresholds are read from `config` again on a command, or when `hangup` is set.
    """

    _engine: Engine
    _position: Position

    def __init__(
        self,
        workspace: Workspace,
        secret: str,
        trainer: Trainer | None = None,
        observer: Observer | None = None,
        config: Path | None = None,
        hangup: Event | None = None,
    ) -> None:
        self._store, self._models = workspace.checkpoints, workspace.models
        self._config, self._hangup = config, hangup or Event()
        self._secret, self._observer = secret, observer or Observer()
        self._controls = Controls(workspace, secret)
        self._inbox = CommandInbox(workspace, self._controls, can_reload=bool(config))
        trainer = trainer or InlineTrainer()
        self._supervisor = Supervisor(self._models, trainer, self._observer.trained)
        self._eraser = Eraser(self._store, self._supervisor, self._take)
        self._auditor, self._presence = Auditor(workspace.path), Presence(workspace.path)
        self._lock, self._opened_at = host.spawner.lock(), 0
        self._upkeep, self._copied_models = host.spawner.lock(), 0
        self._is_still = self._is_caught_up = self.is_retired = False
        self._planner = Planner(self._store)
        self._unshared: list[Outcomes] = []  # Of the console's verdicts, for a fleet's workers.
        self._lag: dict[str, int] = {}
        self._obstacles: Mapping[str, str] = {}
        self._scores: list[Array] = []  # Of requests, until the observer is told.
        self.is_open = self._is_poisoned = self._has_failed = self._is_in_doubt = False
        self.last_request_s = -float("inf")

    def submit(self, batch: Batch) -> Receipt:
        """Screens a batch and decides it. Returns once the decisions are on the disk."""
        with self._lock:
            receipt = self._submit(batch)
            if batch.requests is None and self.expects_requests:
                self._engine.monitors.watch()
                self._count()
            self.sync()
            return receipt

    def decide(
        self,
        requests: Sequence[Sequence[Payment]],
        playbook: Policy,
        patience_s: float,
        inline: bool = True,
    ) -> Run | None:
        """Decides the first requests, which were read for this `playbook`. Answer after a `sync`.

        Returns None if the plan declines the first. Then `resume_plan` and try again, or submit it
        as a batch. Raises TimeoutError as `query` does. Payments that are not `inline` are a
        stream's.
        """
        if inline:
            self.last_request_s = host.clock.monotonic()
        if not self._planner.lock.acquire(timeout=patience_s):
            raise TimeoutError
        try:
            self._expect_sound()
            if playbook is not (scorer := self._engine.scorer).playbook:
                return None
            scorer.lists = self._controls.lists
            return self._or_fail(self._planner.decide, requests, self._position, inline)
        finally:
            self._planner.lock.release()

    def resume_plan(self) -> None:
        """Brings the plan up to date with the engine. It waits for the ledger."""
        with self._held():
            self._planner.plan.resume()

    def sync(self) -> None:
        """Returns once all that has been decided is on the disk. Callers share one sync."""
        self._or_fail(self._store.sync)

    @property
    def playbook(self) -> Policy:
        return self._engine.scorer.playbook

    @property
    def watermark(self) -> int:
        return max(self._engine.watermark, self._planner.plan.watermark)

    def _or_fail(self, work: Callable[..., T], *arguments: object) -> T:
        """Calls `work`. If it raises, memory may be ahead of the journal, so the node stops."""
        try:
            return work(*arguments)
        except BaseException:
            self._has_failed = True
            raise

    def _submit(self, batch: Batch) -> Receipt:
        with self._held(resumes=True) as engine:
            step, receipt = screen(batch, engine)
            counts, refusals = batch.counts, len(receipt.refused)
            counts[CONFLICTS] += refusals
            if inline := batch.requests is not None:
                self.last_request_s = host.clock.monotonic()
                if not (len(step.transactions) or step.has_news or refusals):
                    return receipt
            else:
                counts["dead letters"] += refusals
            position = batch.advance(self._position, receipt.refused)
            cause = None
            if len(step.labels) and step.labels["review"].any():
                cause = Command(VERDICT, author=_API if inline else _STREAM)
            syncs = not (inline or self.expects_requests)  # Else the plan goes on meanwhile.
            decisions = self._take(step, counts, batch.served, inline, position, cause, syncs)
            self._is_in_doubt = position.is_provisional
            if inline:
                self._scores.append(decisions.lines["score"])
            return Receipt(
                receipt.kept, receipt.refused, receipt.earlier, decisions, engine.outcomes
            )

    def command(self, command: Command) -> Answer | None:
        """Puts a change in force and journals it, once however often it is given.

        An erasure or a rule may take several calls, and returns None until the last.
        """
        if command.id in self._store.state.commands:
            return Answer()
        try:
            answer = self._label(command) if command.kind == VERDICT else self._change(command)
        except UserError as error:
            if not command.expires:
                raise
            return Answer(False, str(error))
        if self.is_open:
            self._auditor.flush()
        return answer

    def take_unshared(self) -> list[Outcomes]:
        """Returns what the console's verdicts have changed, for a fleet's learner to send on."""
        unshared, self._unshared = self._unshared, []
        return unshared

    def _label(self, command: Command) -> Answer:
        try:
            if self._auditor.has(command):
                return Answer()
        except (CorruptError, FatalError) as error:
            raise UserError(f"The verdict was not kept, as {error}.") from None
        with self._held() as engine:
            self._expect_in_time(command)
            step, served = verdicts.step_of(command, engine), None
            if is_learner := self._position.serial is not None:
                step, served = replace(step, remote=True), engine.take(engine.empty_step())
            self._take(step, Counter(labels=len(step.labels)), served, cause=command)
            self._unshared += [engine.outcomes] * is_learner
        return Answer()

    def _expect_in_time(self, command: Command) -> None:
        """Refuses a command whose sender may have been told that it was not kept."""
        if not self._opened_at <= command.time <= host.clock.now() < command.expires:
            raise UserError(_TOO_LATE)

    def _change(self, command: Command) -> Answer | None:
        answer, facts = Answer(), dict(command.facts)
        if command.kind == RULE:
            facts = self._controls.save_rule(command, partial(self._expect_in_time, command))
            if not self._store.standby.has_files(command.id):  # Its record vouches for the file.
                return None
        if command.kind == LIST:
            self._controls.notice_list(facts["list"])
        if command.kind == ERASURE:
            # The standby gets the request before it is begun, and each step before the next.
            if self._store.is_writing or not self._store.standby.has_files(command.id):
                return None
            asked = erasures.erasure_of(command)
            if not self._auditor.forget(self._eraser.rows(command.id, asked)):
                return None
        if command.kind == RELOAD and self._config:
            answer = self._controls.reload(self._config)
        is_config = command.kind in (RELOAD, START)
        if is_config or self._controls.playbook is not self._engine.scorer.playbook:
            facts["policy"] = self._controls.policy_summary()
        with self._held() as engine:
            if command.kind == ERASURE:
                count = self._eraser.advance(command.id, asked, engine, lambda: self._position)
                if count is None:
                    return None
                facts |= {"entity": asked.entity, "transactions": count}
            elif command.kind in (*PINS, PROMOTION):
                if command.kind in PINS:
                    self._models.pin(facts["model"])
                facts["champion"] = self._supervisor.promote(engine)
            engine.scorer.playbook = self._controls.playbook
            engine.scorer.lists = self._controls.lists
            if not is_config or facts["policy"] != self._journalled("policy"):
                self._is_poisoned = True
                command = msgspec.structs.replace(command, facts=facts)
                self._store.journal_command(command, self._position)
                self._is_poisoned = False
                self._auditor.note(msgspec.structs.replace(command, payload=b""))
            if command.kind == ERASURE:  # The purge has left only one checkpoint.
                self._store.start_checkpoint(engine, self._store.cut(engine, self._position))
        return answer

    @contextmanager
    def query(self, patience_s: float = -1) -> Iterator[View]:
        """Yields a view of the engine. Within the block, only the caller's `submit` changes it.

        Raises TimeoutError if the engine stays busy for `patience_s`.
        """
        with self._ledger_held(patience_s) as engine:
            yield View(engine, self._position)

    def run(self, stop: Event, source: Source, beside: Source | None = None) -> None:
        """Does the upkeep between the turns of a `source`, until `stop` or a failure.

        A second source may run `beside` it in a thread, and is stopped after it.
        """
        halt, failures = host.spawner.event(), list[BaseException]()

        def drive(source: Source, until: Event, upkeep: bool) -> None:
            due_s = publish_s = 0.0
            try:
                with closing(source.turns(until)) as turns:
                    for _ in turns:
                        if upkeep and self.is_open and host.clock.monotonic() >= due_s:
                            with self._upkeep:
                                self._maintain()
                            if host.clock.monotonic() >= publish_s:
                                self._publish()
                                publish_s = host.clock.monotonic() + source.publish_every_s
                            due_s = host.clock.monotonic() + UPKEEP_EVERY_S
            except BaseException as error:
                failures.append(error)
                stop.set()

        thread = beside and host.spawner.thread(partial(drive, beside, halt, False))
        drive(source, stop, True)
        self._presence.withdraw()
        halt.set()
        if thread:
            thread.join()
        self._store.await_checkpoint()
        if self.is_retired:
            return
        if failures:
            raise failures[0]
        self.checkpoint()

    @contextmanager
    def holding_still(self) -> Iterator[None]:
        """Writes a checkpoint, and then only decides, so that a successor can follow the journal.

        Commands, trainings and checkpoints wait until the block ends.
        """
        if not self.is_open:
            raise FatalError("this daemon is still starting")
        with self._upkeep:
            self._is_still = True
        try:
            self._await_writing()
            with self._held() as engine:
                self._auditor.flush()
                self._store.start_checkpoint(engine, self._store.cut(engine, self._position))
            self._await_writing()
            self._store.await_checkpoint()
            yield
        finally:
            self._is_still = self.is_retired

    @contextmanager
    def retiring(self) -> Iterator[None]:
        """Holds the engine. If the block ends well, this node never writes the workspace again."""
        with self._held():
            self._store.sync()
            self._presence.withdraw()
            yield
            self.is_retired = True

    def catch_up(self) -> int:
        """Replays what a node that is `holding_still` has journalled. Returns how many records.

        `open` then has little left to do.
        """
        engine, records = self._store.catch_up()
        self._controls.follow_lists()
        self._ready(engine)
        self._is_caught_up = True
        return records

    def positions(self) -> list[Position]:
        """Returns the stored positions at which `open` can start: one more than the records."""
        self._store.await_checkpoint()
        return self._store.positions()

    def open(self, records: int | None = None, publishes: bool = True) -> int | None:
        """Recovers the engine from so many records, or all. Returns how many batches it replayed.

        Returns None, and stays shut, if only Kafka can say whether the last record counts.
        """
        if self._is_caught_up:
            records = self._store.replayed
        if records is None:
            *earlier, last = self.positions()
            if (records := len(earlier)) and last.is_provisional:
                return None
        with self._lock:
            engine, position = self._store.recover(records, self._secret)
            if not publishes:
                position = replace(position, published=None)
            elif position.published is None:  # A backtest's or an earlier release's are not news.
                position = replace(position, published=engine.ledger.rows.stop)
            engine.take_counts()
            self._ready(engine)
            self._engine, self._position, self._is_in_doubt = engine, position, False
            self._planner.start(engine)
            self._opened_at, unanswered = host.clock.now(), self._inbox.verdicts()
            self._auditor.waiting.clear()
            for command in self._store.commands:  # A kill may have kept some from the audit.
                payload = unanswered.get(command.id, command).payload
                self._auditor.note(msgspec.structs.replace(command, payload=payload))
            self._auditor.flush()
            self._inbox.drain(self.command)
            self.command(Command(START, author=_CONFIG_FILE))
            self._promote()
            self._auditor.flush()
            self._store.standby.start()
            self.is_open = True
        return self._store.replayed

    def resume(self, agreed: Position) -> None:
        """Goes on from the position that a stream has agreed on, and stores it if it is news."""
        with self._held() as engine:
            was = self._position
            self._position = now = replace(agreed, totals=was.totals)
            if replace(now, published=was.published, before=was.before, letters=was.letters) == was:
                return
            if now.published is None:
                self.checkpoint()
            else:  # A checkpoint would hold up requests.
                self._take(engine.empty_step(), Counter())

    def confirm(self, published: int | None) -> None:
        """Notes that Kafka has committed the last batch, and has so many rows' decisions."""
        with self._ledger_held():
            with self._planner.lock:
                self._position = replace(self._position, published=published, before={}, letters=[])
            self._is_in_doubt = False
            self._checkpoint_if_due()

    def report(self, lag: dict[str, int], obstacles: Mapping[str, str]) -> None:
        """Takes a source's backlog, and what holds it up, for the next metrics."""
        self._lag, self._obstacles = lag, obstacles

    def await_lists(self) -> None:
        """Returns once every stored change to a list is in force. No payment waits for it."""
        self._controls.follow_lists()
        self._store.standby.await_files()

    def finish_erasures(self) -> None:
        """Sees every waiting erasure through, for a process that has no source."""
        while self._inbox.erase(self.command):
            if self._auditor.problem:
                raise FatalError(f"The notes cannot be erased, as {self._auditor.problem}.")
            self._store.await_checkpoint()
        self._store.await_checkpoint()

    def checkpoint(self) -> None:
        """Writes a checkpoint now, unless the engine has a batch that Kafka may not have."""
        if self.is_open and not self._is_in_doubt:
            with self._held() as engine:
                self._auditor.flush()
                self._store.checkpoint(engine, self._position)

    def _ready(self, engine: Engine) -> None:
        """Gives a recovered engine all that its first payment needs."""
        engine.scorer.playbook = self._controls.playbook
        engine.scorer.lists = self._controls.lists
        champion = engine.scorer.champion
        backfill = engine.backfill_for(champion)
        needed = [
            *engine.scorer.playbook.rules.features,
            *(champion.used_features if champion else ()),
        ]
        if backfill and backfill.names.intersection(needed):
            engine.adopt(backfill)  # The first payment needs it. Any other backfill can wait.
        for table in engine.scorer.tables.values():
            table.reserve(engine.watermark)

    def _await_writing(self) -> None:
        while self._store.is_writing:
            host.clock.sleep(0.005)

    @contextmanager
    def _ledger_held(self, patience_s: float = -1) -> Iterator[Engine]:
        """Holds the ledger and the monitors, with all that has been decided. The plan goes on."""
        if not self._lock.acquire(timeout=patience_s):
            raise TimeoutError
        try:
            self._enter_planned()
            yield self._engine
        finally:
            self._lock.release()

    @contextmanager
    def _held(self, patience_s: float = -1, resumes: bool = False) -> Iterator[Engine]:
        """Holds the whole engine. If it `resumes`, the next request finds the plan ready."""
        with self._ledger_held(patience_s) as engine, self._planner.lock:
            self._enter_planned()
            self._planner.plan.suspend()
            yield engine
            if resumes and self.expects_requests:
                self._planner.plan.resume()

    def _enter_planned(self) -> None:
        self._expect_sound()
        if (scores := self._or_fail(self._planner.enter)) is not None:
            self._scores.append(scores)
            self._count()

    def _count(self) -> None:
        with self._planner.lock:
            add_to(self._position.totals, self._engine.take_counts())

    @property
    def expects_requests(self) -> bool:
        return host.clock.monotonic() < self.last_request_s + _REQUESTS_FOR_S

    def _expect_sound(self) -> None:
        if self.is_retired:
            raise FatalError("Another process has replaced this one.")
        if self._is_poisoned or self._has_failed:
            raise FatalError("An earlier batch failed, so memory is ahead of the journal.")

    def _take(
        self,
        step: Step,
        counts: Counter[str],
        served: Decisions | None = None,
        inline: bool = False,
        position: Position | None = None,
        cause: Command | None = None,
        syncs: bool = True,
    ) -> Decisions:
        """Steps the held engine and journals the step. If it `syncs`, the monitors see it too."""
        engine, position = self._engine, position or self._position
        engine.scorer.lists = self._controls.lists
        self._is_poisoned = True
        served = engine.take(step, served)
        if syncs:
            engine.monitors.watch()
        totals = position.totals.copy()
        for more in (counts, engine.take_counts(), {"inline decisions": inline * len(served)}):
            add_to(totals, more)
        self._position = replace(position, totals=totals)
        cause = cause and verdicts.with_rows(cause, step.labels, engine.ledger)
        self._store.journal(step, served, self._position, inline, cause)
        if syncs or cause:
            self._store.sync()
        self._is_poisoned = False
        if cause:
            self._auditor.note(cause)
        return served

    def _maintain(self) -> None:
        """Does one round of upkeep."""
        if self._is_still:
            return
        self._presence.announce()
        self._auditor.flush()
        if self._hangup.is_set():
            self._hangup.clear()
            self.command(Command(RELOAD, author=_CONFIG_FILE))
        self._controls.try_to_follow(wait=False)
        if self._standby_has_models():  # A pin may name the newest.
            self._inbox.take(self.command)
        self._inbox.erase(self.command)
        with self._ledger_held() as engine:
            if self.last_request_s > -float("inf"):
                self._planner.maintain()
            engine.scorer.lists = self._controls.lists
            engine.monitors.attacks.watch()
            self._supervisor.collect(engine)
            if self._standby_has_models():
                self._promote()
            self._supervisor.start(engine)
            scores, self._scores = self._scores, []
            self._checkpoint_if_due()
        if scores:
            self._observer.served(np.concatenate(scores), np.empty(0))

    def _standby_has_models(self) -> bool:
        """Returns whether any model may score. After a failover it must still be there."""
        count = self._models.next_id
        if count != self._copied_models and self._store.standby.has_files(f"models {count}"):
            self._copied_models = count
        return count == self._copied_models

    def _promote(self) -> None:
        may_adopt = self._engine.backfill_for(self._models.champion())
        with self._held() if may_adopt else nullcontext():
            if not self._supervisor.backfill(self._engine):
                return
        champion = self._models.champion()
        is_journalled = (champion and champion.card.id) == self._journalled("champion")
        if champion and not (is_journalled and champion is self._engine.scorer.champion):
            self.command(Command(PROMOTION, author=_TRAINING))

    def _journalled(self, subject: str) -> Any:
        return self._store.state.in_force.get(subject)

    def _checkpoint_if_due(self) -> None:
        if not self._is_still and self._store.wants_checkpoint(self._engine):
            self._auditor.flush()  # The next start replays nothing from before the checkpoint.
            with self._held(resumes=True) as engine:
                cut = self._store.cut(engine, self._position)
            self._store.start_checkpoint(engine, cut)

    def _publish(self) -> None:
        host.clock.sleep(0)  # A request that waited for the upkeep goes first.
        with self.query() as view:
            position, controls = view.position, self._controls
            totals = position.totals | {f"reloads {k}": n for k, n in controls.reloads.items()}
            if position.published is not None and position.epoch:
                totals["unpublished"] = view.rows - position.published
            self._observer.training(self._supervisor.running_s)
            audit = {"damaged audit": self._auditor.problem} if self._auditor.problem else {}
            own = controls.obstacles | self._supervisor.obstacles | audit
            self._observer.obstructed({**self._obstacles, **own})
            self._observer.publish(view, totals, self._lag)

"""Runs the core for HTTP: the server, the desk and the chores, beside Kafka if there is one."""

import logging
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from threading import Event, Thread

from streamfraud.drivers.core import CHORES_EVERY_S, Core
from streamfraud.drivers.daemon import Daemon
from streamfraud.drivers.resuming import open_alone
from streamfraud.errors import UserError
from streamfraud.settings import Settings
from streamfraud_connectors.config import Secrets
from streamfraud_connectors.http.app import App
from streamfraud_connectors.http.desk import Desk, Order
from streamfraud_connectors.http.lookups import Lookups
from streamfraud_connectors.http.server import Server
from streamfraud_connectors.http.tally import HttpTally
from streamfraud_connectors.kafka.stream import Owner
from streamfraud_connectors.workspace.lists import ListFolder

log = logging.getLogger(__name__)

_LEASE_S = 4.0  # By then a daemon that was answering has seen that it is fenced.
_CHORES_PER_SHOWING = 5
_SWITCH_S = 0.0005  # How long a busy thread may keep the interpreter from the engine's.


class Inline:
    def __init__(
        self, core: Core, settings: Settings, secrets: Secrets, path: Path, tally: HttpTally
    ) -> None:
        secret, token = secrets.reveal("secret"), secrets.reveal("http_token")
        self._core, self._desk, self._settings = core, Desk(core, settings, secret), settings
        app = App(
            settings, token, self._desk, Lookups(core), ListFolder(path, settings, secret), tally
        )
        self._reason, self._beat_s, self._failures = (
            "it is starting",
            time.monotonic(),
            list[BaseException](),
        )
        self._owner: Owner | None = None
        self._woken_s = -float("inf")
        app.closed, tally.ready = self._closed, lambda: not self._closed()
        tally.waiting = lambda: self._desk.waiting
        self._server = Server(app, settings.http, bool(token))
        self._desk.done, self.port = self._answer, self._server.port
        log.info("serving decisions", extra={"host": settings.http.host, "port": self.port})

    def run(
        self,
        stop: Event,
        daemon: Daemon | None = None,
        owner: Owner | None = None,
        accept_gap: bool = False,
    ) -> None:
        """Until `stop`, or until any of its threads fails. The desk's is this one."""
        core, halt = self._core, Event()
        sys.setswitchinterval(_SWITCH_S)
        if (replayed := open_alone(core)) is None and not daemon:
            raise UserError(
                "An earlier release was killed here. Start `streamfraud run` once first."
            )
        threads = [self._beside(lambda: self._tend(halt, alone=not daemon), stop)]
        try:
            if daemon:
                threads.append(self._beside(lambda: daemon.run(halt, accept_gap), stop))
                while not stop.is_set() and not (daemon.tried.is_set() and core.is_open):
                    stop.wait(0.02)
                stop.wait(_LEASE_S if owner and owner.has_rival else 0)
            else:
                core.lag, champion = (
                    {self._settings.kafka.transactions: 0},
                    core.engine.scorer.champion,
                )
                log.info(
                    "ready", extra={"replayed": replayed, "model": champion and champion.card.id}
                )
            self._owner = owner
            while not stop.is_set():
                self._reason = ""
                self._desk.turn(0.1)
            self._reason = "it is stopping"
            self._server.drain()
            while self._server.thread.is_alive() and not self._failures:
                self._desk.turn(0.02)
        finally:
            self._reason = "it is stopping"
            halt.set()
        for thread in threads:
            thread.join()
        if self._failures:
            raise self._failures[0]
        if core.is_open:
            core.save()

    def _answer(self, orders: list[Order]) -> None:
        if self._may_be_replaced():
            for order in orders:
                order.answers = None
        self._server.answer(orders)

    def _closed(self) -> str:
        doubt = "it is making sure that no other daemon has taken over"
        return doubt if self._may_be_replaced() else self._reason

    def _may_be_replaced(self) -> bool:
        """A process that was suspended may have been replaced meanwhile, and must find out."""
        if owner := self._owner:
            if (now_s := time.monotonic()) - self._beat_s > _LEASE_S / 2:
                self._woken_s = now_s
            return owner.seen_at_s < self._woken_s > now_s - _LEASE_S
        return False

    def _tend(self, halt: Event, alone: bool) -> None:
        for turn in count():
            self._closed()
            self._beat_s = time.monotonic()
            if halt.wait(CHORES_EVERY_S):
                return
            if self._core.is_open:
                self._core.chores(show=turn % _CHORES_PER_SHOWING == 0)
            if alone:
                self._core.observer.beat(not self._reason)

    def _beside(self, work: Callable[[], None], stop: Event) -> Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._reason = "it is stopping"
                self._failures.append(error)
                stop.set()

        (thread := Thread(target=guarded, daemon=True)).start()
        return thread

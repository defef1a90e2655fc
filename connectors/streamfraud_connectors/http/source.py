"""Feeds a node from HTTP requests, alone or beside Kafka."""

import logging
import sys
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from threading import Event

from streamfraud.config import Settings
from streamfraud.config.runtime import Http
from streamfraud.errors import UserError
from streamfraud.host import host
from streamfraud.primitives.durations import SECOND
from streamfraud.runtime.handover import Clients
from streamfraud.runtime.listeners import Listeners
from streamfraud.runtime.node import UPKEEP_EVERY_S, Node
from streamfraud.runtime.ports import Observer
from streamfraud.runtime.timestamps import TimestampGuard
from streamfraud.storage.credentials import Secrets
from streamfraud.storage.lists import ListFolder
from streamfraud.storage.secret import secret_for
from streamfraud_connectors.http.app import App, Tokens
from streamfraud_connectors.http.batcher import RequestBatcher
from streamfraud_connectors.http.lists import ListEditor
from streamfraud_connectors.http.lookups import Lookups
from streamfraud_connectors.http.queue import PendingRequest, RequestQueue, count_records
from streamfraud_connectors.http.server import Server
from streamfraud_connectors.http.standing_by import StandbyApp
from streamfraud_connectors.http.tally import HttpTally
from streamfraud_connectors.kafka.owner import Owner
from streamfraud_connectors.kafka.source import KafkaSource
from streamfraud_connectors.webhooks.receiver import Receiver

log = logging.getLogger(__name__)

_LEASE_S = 4.0  # By then a daemon that was answering has seen that it is fenced.
_PATIENCE_S = 0.02
_REST_S = 0.05  # How long labels and outcomes gather for the next batch, while payments come.
_CROWD = 64  # More waiting records than this are quicker to decide as one batch.
# How long another thread may keep the interpreter from the server's, and the server's from others.
_SWITCH_S, _DECIDING_SWITCH_S = 0.0001, 0.002


def listen(app: App | StandbyApp, limits: Http, has_token: bool, listeners: Listeners) -> Server:
    """Starts the server, in a thread that no other may keep waiting for long."""
    sys.setswitchinterval(_SWITCH_S)
    return Server(app, limits, has_token, listeners)


class HttpSource:
    """A node's source of batches from HTTP requests.

    The server's thread decides payments by the plan, and a second thread syncs them. A third takes
    all other requests as batches, so the server's never waits for the ledger or the disk.
    """

    publish_every_s = 0.9

    def __init__(
        self,
        node: Node,
        observer: Observer,
        settings: Settings,
        secrets: Secrets,
        path: Path,
        tally: HttpTally,
        listen: Callable[[App, Http, bool], Server],
    ) -> None:
        secret = secret_for(path)
        tokens = Tokens(secrets.reveal("http_token"), secrets.reveal("admin_token"))
        self._node, self._observer, self._settings = node, observer, settings
        self._queue = RequestQueue(settings.http.queue)
        guard = TimestampGuard(settings)
        self._for_plan = RequestBatcher(node, settings, secret, guard)
        self._for_batches = RequestBatcher(node, settings, secret, guard)
        self._is_batching = self._has_held_up = self._is_resting = False
        # If there is an admin token, no request can change a list without it.
        folder = ListFolder(path, settings, secret, "admin token" if tokens.admin else "no token")
        lists = ListEditor(folder, node, settings.limits.text_bytes)
        webhooks = Receiver(settings, secrets, tally)
        app = App(settings, tokens, self._queue, Lookups(node), lists, tally, webhooks)
        self._stop = Event()
        self._reason, self._failures = "it is starting", list[BaseException]()
        self._unsynced, self._syncing = list[PendingRequest](), list[PendingRequest]()
        self._kafka: KafkaSource | None = None
        self._owner: Owner | None = None
        self._beat_s, self._woken_s = host.clock.monotonic(), -float("inf")
        app.closed, tally.ready = self._closed, lambda: not self._closed()
        tally.waiting = lambda: self._queue.waiting
        self._server = server = listen(app, settings.http, bool(tokens.checkout))
        self._queue.wake, self.port = lambda: server.soon(self._step), server.port

    @property
    def clients(self) -> Clients:
        return self._server.clients

    def answer_at_once(self) -> None:
        """Answers without waiting for Kafka, as a node may that has just taken over. It is open."""
        self._reason, self._beat_s = "", host.clock.monotonic()

    def run(
        self, stop: Event, kafka: KafkaSource | None = None, owner: Owner | None = None
    ) -> None:
        """Opens the node and runs it, with the `kafka` source and its group's `owner` if any."""
        node, self._kafka, self._owner = self._node, kafka, owner
        replayed = 0 if node.is_open else node.open()
        if not kafka:
            if replayed is None:
                raise UserError(
                    "An earlier release was killed here. Start `streamfraud run` once first."
                )
            node.report({self._settings.kafka.transactions: 0}, {})
            with node.query() as view:
                model = (champion := view.in_force.champion) and champion.card.id
            log.info("ready", extra={"replayed": replayed, "model": model})
        node.run(stop, self, kafka)

    def turns(self, stop: Event) -> Generator[None, None, None]:
        self._stop = stop
        try:
            if kafka := self._kafka:
                yield from self._wait(lambda: kafka.tried.is_set() and self._node.is_open)
                has_rival = self._owner and self._owner.has_rival
                until_s = host.clock.monotonic() + (_LEASE_S if has_rival else 0)
                yield from self._wait(lambda: host.clock.monotonic() >= until_s)
            self._reason = ""
            yield from self._wait(lambda: False)
        finally:
            self._reason = "it is stopping"
            self._server.drain()
            self._server.thread.join()
        if self._failures:
            raise self._failures[0]

    def _wait(self, is_over: Callable[[], bool]) -> Iterator[None]:
        while True:
            self._may_be_replaced()
            yield
            if not self._kafka:
                self._observer.beat(ready=True)
            if is_over() or self._failures or self._stop.wait(UPKEEP_EVERY_S):
                return

    def _step(self) -> None:
        """Decides the new requests. If the plan is busy, the server reads on meanwhile."""
        queue, usual_s = self._queue, sys.getswitchinterval()
        self._has_held_up |= any(request.kind == "transactions" for request in queue.new)
        try:
            if count_records(queue.new) <= _CROWD:
                sys.setswitchinterval(_DECIDING_SWITCH_S)
                self._for_plan.plan(queue.new, _PATIENCE_S)
        except TimeoutError:
            queue.wake()
            return
        except BaseException as error:
            self._fail(error)
        finally:
            sys.setswitchinterval(usual_s)
            self._unsynced += queue.take_decided()
            self._sync()
        queue.defer()
        self._batch()

    def _batch(self) -> None:
        """Has another thread serve the deferred requests. Those that come meanwhile go next."""
        deferred = self._queue.deferred
        if self._is_batching or not deferred:
            return
        if self._is_resting and all(request.kind != "transactions" for request in deferred):
            return
        self._is_batching, self._has_held_up = True, False
        serve = partial(self._for_batches.serve, requests := self._queue.take_deferred())
        self._server.beside(serve, partial(self._batched, requests))

    def _batched(self, requests: list[PendingRequest], error: BaseException | None) -> None:
        """A batch holds up payments, so if any came meanwhile, the next labels wait a little."""
        self._is_batching = False
        if self._has_held_up and not self._is_resting:
            self._is_resting = True
            self._server.later(_REST_S, self._rested)
        self._batch()
        self._answer(requests, error)

    def _rested(self) -> None:
        self._is_resting = False
        self._batch()

    def _sync(self) -> None:
        """Has another thread sync. The payments that are decided meanwhile share the next sync."""
        if self._unsynced and not self._syncing:
            self._syncing, self._unsynced = self._unsynced, []
            self._server.beside(self._node.sync, self._synced)

    def _synced(self, error: BaseException | None) -> None:
        requests, self._syncing = self._syncing, []
        self._sync()
        self._answer(requests, error)

    def _fail(self, error: BaseException) -> None:
        self._failures.append(error)
        self._stop.set()

    def _answer(self, requests: list[PendingRequest], error: BaseException | None) -> None:
        if error:
            self._fail(error)
        in_doubt = self._may_be_replaced() or error
        for request in requests:
            request.answers = None if in_doubt else request.answers
            if not request.waiter.done():
                request.waiter.set_result(None)

    def _closed(self) -> str:
        if self._may_be_replaced() and self._reason != "it is starting":
            return "it is making sure that no other daemon has taken over"
        return "it is stopping" if self._failures else self._reason

    def _may_be_replaced(self) -> bool:
        """A process that was suspended may have been replaced meanwhile, and must find out."""
        if (now_s := host.clock.monotonic()) - self._beat_s > _LEASE_S / 2:
            self._woken_s = now_s
        self._beat_s, owner = now_s, self._owner
        patience_s = _LEASE_S + self._settings.kafka.timeout / SECOND  # Then the broker is away.
        return bool(owner and owner.seen_at_s < self._woken_s > now_s - patience_s)

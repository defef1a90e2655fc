"""Threads, the trainer's process and the HTTP server, as actors."""

import json
import pickle
from types import SimpleNamespace

from greenlet import getcurrent

from streamfraud.errors import UntrainableError
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.durations import SECOND

TOKEN = "the-admin-token"


class Event:
    def __init__(self, world):
        self._bell, self._set = world.bell(), False

    def set(self):
        self._set = True
        self._bell.ring()

    def clear(self):
        self._set = False

    def is_set(self):
        return self._set

    def wait(self, seconds):
        return self._bell.until(self.is_set, seconds)


class Lock:
    """A lock that its holder may take again, and may keep while it waits for something else."""

    def __init__(self, world):
        self._holder, self._depth, self._bell = None, 0, world.bell()

    def acquire(self, blocking=True, timeout=-1):
        patience_s = 0 if not blocking else float("inf") if timeout < 0 else timeout
        if not self._bell.until(lambda: self._holder in (None, getcurrent()), patience_s):
            return False
        self._holder, self._depth = getcurrent(), self._depth + 1
        return True

    def release(self, *_):
        self._depth -= 1
        if not self._depth:
            self._holder = None
            self._bell.ring()

    __enter__, __exit__ = acquire, release


class Background:
    """A future whose work gives way at each write to the disk. Whoever waits for it does it."""

    def __init__(self, world, work):
        def guarded():
            try:
                work()
            except Exception as error:
                self._error = error

        def drive():
            while not self.done():
                world.sleep(pace_s)
                self._advance()

        self._world, self._error, self._actor = world, None, world.actor(guarded)
        self._actor.gives_way, pace_s = True, world.rng.choice([0.001, 0.01, 0.1])
        world.spawn(drive)

    def done(self):
        return self._actor.dead

    def result(self):
        while not self.done():
            self._advance()
        if self._error:
            raise self._error

    def _advance(self):
        if self._world.process and not self.done():
            self._actor.parent = getcurrent()
            self._actor.switch()
        assert self._world.process


class Trainer:
    """The real job, on a copy of the ledger, a while later. A stuck one runs into its timeout."""

    def __init__(self, world):
        self._world, self._order = world, None

    @property
    def busy(self):
        return self._order is not None

    def start(self, job, ledger):
        world = self._world
        self._order = pickle.dumps((job, ledger.store, ledger.state()))
        self._stuck, seconds = world.sprung("trainer"), world.rng.uniform(0, 3)
        if self._stuck:
            world.fault(self._stuck)
            seconds = job.settings.training.timeout / SECOND
        self._ends_s = world.now_s + seconds

    def result(self):
        if not self.busy or self._world.now_s < self._ends_s:
            return None
        (job, store, state), self._order = pickle.loads(self._order), None
        if self._stuck:
            return RuntimeError("it ran past training.timeout")
        try:
            ledger = Ledger(job.settings, store)
            ledger.restore(state)
            return job.run(ledger)
        except UntrainableError as error:
            return error
        except Exception as error:
            return RuntimeError(repr(error))

    def close(self):
        pass


class Server:
    """It gives requests to the real application, each in an actor of the serving process."""

    port = 0

    def __init__(self, world, app, limits, has_token, listeners):
        self._world, self._app, self._process, self._open = world, app, world.process, []
        self._process.server = self.thread = self

    @property
    def is_ready(self):
        return not self._app.closed()

    def soon(self, work):
        self._world.spawn(work, self._world.rng.uniform(0, 0.05))

    def later(self, seconds, work):
        self._world.spawn(work, seconds)

    def beside(self, work, then):
        def both():
            try:
                work()
            except Exception as error:
                then(error)
            else:
                then(None)

        self.soon(both)

    def drain(self):
        self._process.server = None

    def join(self):
        self._world.until(lambda: all(actor.dead for actor in self._open))

    def ask(self, method, path, body, answered):
        """Has `answered` called with the status and the body, however late that is."""
        scope = {"type": "http", "method": method, "path": path, "query_string": b""}
        scope["headers"] = [(b"authorization", f"Bearer {TOKEN}".encode())]
        sent = {}

        async def receive():
            return {"type": "http.request", "body": json.dumps(body).encode()}

        async def send(message):
            sent.update(message)

        def handle():
            next(self._app(scope, receive, send).__await__(), None)
            if self._world.process:
                answered(sent["status"], json.loads(sent["body"]))

        self._open = [actor for actor in self._open if not actor.dead]
        self._open.append(actor := self._world.spawn(handle, process=self._process))
        self._world.until(lambda: actor.dead, 2)


class Future(Event):
    """To await one is to let other actors run."""

    done = Event.is_set

    def set_result(self, _):
        self.set()

    def __await__(self):
        self.wait(float("inf"))
        yield from ()


class Spawner:
    def __init__(self, world):
        self._world = world

    def thread(self, work):
        actor = self._world.spawn(work)
        return SimpleNamespace(join=lambda: self._world.until(lambda: actor.dead))

    def worker(self):
        return SimpleNamespace(submit=lambda work: Background(self._world, work))

    def event(self):
        return Event(self._world)

    def lock(self):
        return Lock(self._world)

    def future(self):
        return Future(self._world)

    async def in_thread(self, work, pool=None):
        self._world.sleep(0.01)
        return work()

    def unique_name(self):
        return f"{self._world.rng.getrandbits(128):032x}"

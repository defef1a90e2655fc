"""A clock, and actors that take turns by it. One seed decides every delay and every fault."""

import heapq
import random
from collections import Counter, deque
from contextlib import suppress
from itertools import count

from greenlet import getcurrent, greenlet

_EPOCH_S, _LONGEST_WAIT_S = 4_000_000_000, 1.0


class Killed(BaseException):
    """Unwinds a dead process. Whatever it tries on the way out raises this again."""


class Process:
    """`error` is what ended it, unless it returned or was killed."""

    def __init__(self, name, disk=None):
        self.name, self.disk, self.actors, self.logged = name, disk, [], set()
        self.dead, self.paused, self.error, self.returned = False, False, None, False

    @property
    def stage(self):
        if not hasattr(self, "wiring"):
            return "a command"
        if "ready" in self.logged or "promoted" in self.logged or self.name.startswith("worker"):
            return "a deciding node"
        return "a standby" if "standing by" in self.logged else "a node that starts"


class Bell:
    """Lets actors wait for a change without polling for it."""

    def __init__(self, world):
        self._world, self._waiting = world, []

    def until(self, holds, patience_s, due_s=None):
        """Looks again at each ring, at the time `due_s`, and when its patience is over."""
        world, actor = self._world, getcurrent()
        deadline_s = world.now_s + patience_s
        while not (held := holds()) and world.now_s < deadline_s:
            self._waiting.append(actor)
            if due_s and due_s > world.now_s:
                world.rouse(actor, due_s)
            try:
                world.sleep(min(deadline_s - world.now_s, _LONGEST_WAIT_S))
            finally:
                self._waiting.remove(actor)
        return held

    def ring(self, at_s=0.0):
        for actor in self._waiting:
            self._world.rouse(actor, at_s)


class World:
    """The simulation's clock and scheduler. Only `sleep` lets another actor run."""

    def __init__(self, seed):
        self.rng, self.now_s, self.faults = random.Random(seed), 0.0, Counter()
        self.events, self.traps, self.afterwards = deque(maxlen=100_000), {}, []
        self._due, self._order, self._living, self._main = [], count(), [], getcurrent()
        self.outside, self._epoch_s = Process("world"), _EPOCH_S

    def monotonic(self):
        return self.now_s

    def seconds(self):
        return self._epoch_s + self.now_s

    def set_clock(self, time_s):
        """Moves the wall clock alone, so that days can pass without the work of waiting."""
        self._epoch_s = time_s - self.now_s

    def now(self):
        return int(self.seconds() * 1e6)

    @property
    def process(self):
        """The one that is running. It must be alive."""
        if (process := getattr(getcurrent(), "process", self.outside)).dead:
            raise Killed
        return process

    def sleep(self, seconds):
        """At least so long, as on a busy machine."""
        if getcurrent() is self._main:
            self._run(self.now_s + seconds)
        else:
            assert self.process
            self._wake(getcurrent(), seconds * (1 + self.rng.random()))
            self._main.switch()

    def rouse(self, actor, at_s):
        """Ends an actor's sleep at this time, or in a moment if that has passed."""
        if actor is not self._main:
            after_s = max(at_s - self.now_s, 0) + self.rng.uniform(0, 0.001)
            self._wake(actor, after_s)

    def bell(self):
        return Bell(self)

    def until(self, holds, patience_s=float("inf"), every_s=0.05):
        deadline_s = self.now_s + patience_s
        while not (held := holds()) and self.now_s < deadline_s:
            self.sleep(every_s)
        return held

    def start(self, name, work, disk=None):
        def main():
            work()
            process.returned = process.dead = True

        self._living.append(process := Process(name, disk))
        self.spawn(main, process=process)
        return process

    def spawn(self, work, after_s=0.0, process=None):
        """A thread of this process."""
        self._wake(actor := self.actor(work, process), after_s)
        return actor

    def actor(self, work, process=None):
        def guarded():
            try:
                work()
            except Killed:
                pass
            except Exception as error:
                if process is self.outside:
                    raise
                if not process.dead:
                    process.error, process.dead = error, True

        actor = greenlet(guarded, self._main)
        actor.turn = 0
        actor.process = process = process or self.process
        process.actors = [*(own for own in process.actors if not own.dead), actor]
        return actor

    def freeze(self, process, seconds):
        process.paused = True
        self.spawn(lambda: setattr(process, "paused", False), seconds, self.outside)

    def users_of(self, disk):
        return [process for process in self._living if process.disk is disk]

    def note(self, text):
        name = getattr(getcurrent(), "process", self.outside).name
        self.events.append(f"{self.now_s:9.3f} {name}: {text}")

    def fault(self, kind, victim=None):
        """Counts a fault that has met something alive, with what its `victim` was doing."""
        kind = f"{kind}: {victim.stage}" if victim else kind
        self.faults[kind] += 1
        self.note(f"FAULT {kind}")

    def sprung(self, place):
        """The trap that goes off at this call, if any. Each is `[calls to go, kind]`."""
        if self.process is self.outside or not (trap := self.traps.get(place)):
            return None
        trap[0] -= 1
        return self.traps.pop(place)[1] if trap[0] <= 0 else None

    def close(self):
        self._living.append(self.outside)
        for process in self._living:
            process.dead = True
        self._bury()

    def _wake(self, actor, after_s):
        heapq.heappush(self._due, (self.now_s + after_s, next(self._order), actor, actor.turn))

    def _run(self, until_s):
        self._bury()
        while self._due and self._due[0][0] <= until_s:
            self.now_s, _, actor, turn = heapq.heappop(self._due)
            if turn != actor.turn or actor.process.dead:  # It was roused sooner, or killed.
                continue
            actor.turn += 1
            if actor.process.paused:
                self._wake(actor, self.rng.uniform(0.1, 0.3))
            else:
                actor.switch()
                self._bury()
        self.now_s = until_s

    def _bury(self):
        for process in [process for process in self._living if process.dead]:
            self._living.remove(process)
            for actor in process.actors:
                actor.parent = self._main
                with suppress(Killed):
                    actor.throw(Killed)
            process.actors = []
        while self.afterwards:
            self.afterwards.pop(0)()

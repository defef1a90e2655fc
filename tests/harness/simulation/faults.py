"""Chooses the faults. Each seed leaves some kinds out, so that the others come in new orders."""

from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

from streamfraud_connectors.kafka.fleet.blobs import Blobs
from streamfraud_connectors.kafka.fleet.manifest import SNAPSHOT
from tests.harness.simulation import clients, disk
from tests.harness.simulation.site import GROUP

# Where each waits, and within how many calls it goes off.
_TRAPS = [
    *(("disk", kind, 25) for kind in [disk.CRASH, disk.POWER_CUT] * 2 + [disk.FULL]),
    *(("transaction", kind, 8) for kind in (clients.CRASH, clients.LOST, clients.FROZEN)),
    *(("call", kind, 20) for kind in (clients.CRASH, clients.LOST)),
    *(("commit", kind, 2) for kind in (clients.UNANSWERED, clients.LATE)),
    ("trainer", "stuck trainer", 1),
]
_WORKERS_TRAPS = [
    ("worker's transaction", kind, 30)
    for kind in [clients.CRASH, clients.FROZEN, *[clients.LOST] * 4]
]


class Faults:
    """`expired` has the places of the records that retention took before they were committed."""

    def __init__(self, site):
        self._site, self._world, self._broker, self._rng = (
            site,
            site.world,
            site.broker,
            site.world.rng,
        )
        self.over, self.expired, self._held = False, set(), False
        kinds = [partial(self._set_trap, *trap) for trap in _TRAPS + _WORKERS_TRAPS * site.fleet]
        kinds += [self._kill, self._restart, self._cut_power, self._outage, self._retain]
        kinds += [self._rescale, self._rescale] if site.fleet else [self._expire_unread]
        self._kinds = [kind for kind in kinds if self._rng.random() < 0.7]
        site.on_start = self._aftershock

    def strike(self):
        per_second = self._rng.choice([1, 2, 3]) * (0.7 if self._site.fleet else 1)
        while not self.over:
            if not self._held:
                self._rng.choice(self._kinds)()
            self._world.sleep(self._rng.expovariate(per_second))

    def end(self):
        self.over = True
        self._world.traps.clear()

    @contextmanager
    def held_back(self):
        self._held = True
        self._world.traps.clear()
        self._world.until(
            lambda: not self._broker.is_away and self._world.now_s > self._site.disk.full_until_s
        )
        self._world.sleep(2)
        yield
        self._held = False

    def _aftershock(self, _):
        """A recovery is short, and chance alone would seldom hit it."""
        if not (self.over or self._held) and self._rng.random() < 0.3:
            self._set_trap(*self._rng.choice(_TRAPS[:5]))

    def _set_trap(self, place, kind, calls):
        self._world.traps[place] = [self._rng.randint(1, calls), kind]

    def _victim(self):
        return self._rng.choice(list(self._site.processes.values()))

    def _kill(self, victim=None):
        if not (victim := victim or self._victim()).dead:
            self._world.fault("kill", victim)
            victim.dead = True

    def _restart(self):
        if not (victim := self._victim()).dead:
            self._world.fault("SIGTERM")
            victim.stop.set()

    def _cut_power(self):
        self._site.disk.cut_power()

    def _outage(self):
        self._world.fault("broker away")
        self._broker.away_until_s = self._world.now_s + self._rng.uniform(0.5, 6)

    def _rescale(self):
        site, name = self._site, f"worker {self._rng.randint(1, 3)}"
        if name in site.wanted:
            self._world.fault("rebalance")
            site.wanted.remove(name)
            site.processes[name].stop.set()
        elif name not in site.processes:
            self._world.fault("rebalance")
            site.keep_running(name)

    def _retain(self):
        """Retention and compaction take all that they may."""
        broker, own, needed = self._broker, self._site.own, {}
        before = self._count_records()
        if self._site.fleet:
            for name in broker.names(own.champion, *map(own.state, own.stages)):
                broker.log(name).compact()
            for name, (stage, partition) in own.shards.items():
                log = broker.log(f"{own.state(stage)}/{partition}")
                tail = SimpleNamespace(read=lambda *_, log=log: [log.read(0)[0]])
                needed[name] = Blobs(tail, "").load(SNAPSHOT)["shard"]["offset"]
        marks = broker.groups[GROUP].marks | broker.groups[own.learner_group].marks
        for name, mark in marks.items():
            broker.log(name).expire(needed.get(name, mark.offset))
        if self._count_records() < before:
            self._world.fault("retention")

    def _count_records(self):
        return sum(len(log.records) for logs in self._broker.topics.values() for log in logs)

    def _expire_unread(self):
        name = self._rng.choice(self._broker.names("transactions"))
        log, mark = self._broker.log(name), self._broker.groups[GROUP].marks.get(name)
        if mark and mark.offset < log.end and self._rng.random() < 0.3:
            self._world.fault("retention of unread records")
            self.expired |= {(name, offset) for offset in range(mark.offset, log.end)}
            log.expire(log.end)

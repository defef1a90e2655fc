"""Chooses a pair's faults: many for each start of a primary, which is what takes the time."""

from functools import partial

from streamfraud.storage.manifest import has_manifest
from tests.harness.simulation import clients, disk
from tests.harness.simulation.faults import Faults
from tests.harness.simulation.traffic import ANSWER_LOST


class Storm(Faults):
    """Brief faults fall all along. Between them come volleys that break the link, and blows.

    Most volleys and blows wait until the standby is in sync, since only then is much at stake.
    """

    def __init__(self, site, traffic):
        super().__init__(site)
        self._traffic = traffic
        trap = self._set_trap
        self._brief = [partial(self._partition, 0.01, 0.1)] * 60 + self._some_of(
            (6, partial(trap, "sync", disk.SLOW, 2)),
            (2, partial(self._freeze, 0.01, 0.1)),
            (1, partial(trap, "answer", ANSWER_LOST, 1)),
        )
        self._breaking = [self._kill_standby] * 16 + self._some_of(
            (3, partial(self._partition, 0.2, 0.8)),
            (8, self._reset),
            (8, self._trap_standby),
            (1, partial(trap, "call", clients.LOST, 8)),
            (1, partial(trap, "commit", clients.UNANSWERED, 1)),
        )
        self._blows = [kind for kind in self._kinds if kind != self._expire_unread]
        self._blows += [self._lose_host_unheard] * 10 + self._some_of(
            (2, partial(self._partition, 0.5, 4)),
            (3, self._isolate),
            (3, partial(self._freeze, 0.5, 4)),
            (8, self._lose_host),
            (14, self._switch_over),
            (1, self._lose_disk),
        )

    def strike(self):
        world, rng = self._world, self._rng
        world.spawn(self._hail)
        while not self.over:
            if rng.random() < 0.9:
                world.until(self._site.is_in_sync, 4)
                world.sleep(rng.uniform(0, 0.4))
            is_blow = rng.random() < 0.4
            self._traffic.pay_at_once()
            world.sleep(rng.uniform(0, 0.1))
            for _ in range(1 if is_blow else rng.randint(2, 10)):
                if not self.over:
                    rng.choice(self._blows if is_blow else self._breaking)()
                world.sleep(rng.uniform(0.3, 1.5) if is_blow else rng.expovariate(8))

    def _hail(self):
        per_second = self._rng.choice([20, 30, 40])
        while not self.over:
            self._rng.choice(self._brief)()
            self._world.sleep(self._rng.expovariate(per_second))

    def _aftershock(self, process):
        if not self.over and self._rng.random() < 0.3:
            self._set_trap(process.disk, self._rng.choice([disk.CRASH, disk.POWER_CUT]), 25)

    def _some_of(self, *weighted):
        kept = [pair for pair in weighted if self._rng.random() < 0.85] or weighted
        return [kind for weight, kind in kept for _ in range(weight)]

    def _cut_power(self):
        self._rng.choice(self._site.hosts).disk.cut_power()

    def _partition(self, least_s, most_s):
        """It cuts both directions, or one. A brief one waits for the last to heal."""
        if most_s < 1 and self._site.network.is_cut():
            return
        names = [host.name for host in self._site.hosts]
        senders = self._rng.choice([names, names, names[:1], names[1:]])
        kind = "partition" if senders is names else "partition in one direction"
        self._cut(kind, senders, self._rng.uniform(least_s, most_s))

    def _isolate(self):
        site, seconds = self._site, self._rng.uniform(0.3, 6)
        host = self._rng.choice([site.current, *site.hosts])
        self._cut("partition from the peer and Kafka", "ab", seconds)
        self._broker.away_from[host.disk] = self._world.now_s + seconds

    def _cut(self, kind, senders, seconds):
        self._site.hinder(seconds)
        self._site.network.cut(kind, senders, seconds)

    def _reset(self):
        if self._site.network.reset():
            self._world.fault("connections reset")
            self._site.hinder(0.5)

    def _freeze(self, least_s, most_s):
        if not ((victim := self._victim()).dead or victim.paused):
            self._world.fault("process frozen")
            self._world.freeze(victim, self._rng.uniform(least_s, most_s))

    def _kill_standby(self):
        self._kill(self._site.standby.process)

    def _trap_standby(self):
        kind = self._rng.choice([disk.CRASH, disk.POWER_CUT])
        self._set_trap(self._site.standby.disk, kind, 8)

    def _lose_host(self):
        host = self._site.current
        host.down_until_s = self._world.now_s + self._rng.uniform(1, 4)
        if self._rng.random() < 0.5:
            host.disk.cut_power()
        else:
            self._kill(host.process)

    def _lose_host_unheard(self):
        """The primary decides a payment, and loses power before its standby has the record."""
        host = self._site.current
        self._cut("partition in one direction", [host.name], 0.4)
        self._traffic.pay_at_once()
        self._world.sleep(0.15)
        host.down_until_s = self._world.now_s + self._rng.uniform(2, 4)
        host.disk.cut_power()

    def _switch_over(self):
        """An operator promotes the standby of a primary that runs and can be reached."""
        site = self._site
        if self._world.until(lambda: not site.network.is_cut(), 1) and site.is_in_sync():
            site.promote(site.standby)

    def _lose_disk(self):
        standby = self._site.standby
        if self._site.is_in_sync() and has_manifest(standby.workspace):
            self._world.fault("standby's disk lost")
            standby.disk.cut_power(is_counted=False)
            self._world.afterwards.append(partial(standby.disk.wipe, standby.workspace))

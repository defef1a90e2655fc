"""A primary and its standby on two hosts, and the operator who keeps them running."""

from dataclasses import dataclass
from functools import partial

from streamfraud.cli.run import Start
from streamfraud.runtime.replication.promotion import promote
from streamfraud.storage.pair import Place
from streamfraud.storage.snapshots import WorkspaceFiles
from tests.harness.simulation.disk import Disk
from tests.harness.simulation.network import Interface, Network
from tests.harness.simulation.site import IN_USE, Site

_PORT = 8091
_STRANGER = "last run by another workspace"
_ENDINGS = ("has been promoted", "Fenced", _STRANGER, "was promoted no earlier", IN_USE)
_REFUSALS = (
    "Run this command on the primary",
    "a standby's copy",
    "--force",
    "not a standby's",
    "did not answer",
    "no copy",
    IN_USE,
)


@dataclass(eq=False)
class Host:
    name: str
    disk: Disk
    process: object = None
    down_until_s: float = -1.0
    follows: bool = False
    _read: tuple = (None, None)

    @property
    def workspace(self):
        return self.disk.root / "workspace"

    @property
    def place(self):
        if self._read[0] != self.disk.renamings:
            self._read = self.disk.renamings, Place.of(self.workspace)
        return self._read[1]

    @property
    def status(self):
        process = self.process
        return None if process.dead or not process.wiring else process.wiring.availability.status()


class PairSite(Site):
    """A site whose `disk`, `config` and `keeper` are those of the latest primary.

    The guarantee lets an answer be lost only if a node gave it alone while the other could not
    know. `may_lose` says when that is, and a caller takes such an answer for none.
    """

    def __init__(self, world, broker, folder, scenario):
        self.hosts = [Host(name, Disk(world, folder / name)) for name in "ab"]
        self.network, self._current = Network(world), self.hosts[0]
        self._hindered_until_s = None
        # Most pairs have the shortest timeouts, so that more happens in a second.
        self._patience = world.rng.choice([{}, *[{"timeout": "500ms", "failover_after": "1s"}] * 7])
        super().__init__(world, broker, folder, scenario)
        world.freeze = partial(self._freeze, world.freeze)
        for host in self.hosts:
            host.disk.on_cut = partial(self.network.vanish, host.disk)

    @property
    def current(self):
        place = (other := self.other_than(self._current)).place
        if place.role == "primary" and place.outranks(self._current.place):
            self._current = other
            self.world.fault("takeover")
        return self._current

    def other_than(self, host):
        return self.hosts[host is self.hosts[0]]

    disk = property(lambda self: self.current.disk, lambda *_: None)
    disks = property(lambda self: [host.disk for host in self.hosts])
    standby = property(lambda self: self.other_than(self.current))
    zombies = property(lambda self: [self.standby.process], lambda *_: None)
    keeper = property(lambda self: self.current.process)

    def configure(self):
        for host in self.hosts:
            self._keys["replication"] = self._patience | {"host": host.name, "port": _PORT}
            self.write_config(host.disk)

    def open(self):
        for host in self.hosts:
            host.follows = host is self.hosts[1]
            self._boot(host)
            self.world.spawn(partial(self._supervise, host), process=self.world.outside)
        self.world.spawn(self._watch, process=self.world.outside)

    def hinder(self, seconds):
        """For so long, and until the standby has heard from the primary, it may be wrong."""
        self._hindered_until_s = max(self._hindered_until_s or 0, self.world.now_s + seconds)

    def may_lose(self, process):
        status = process.wiring.availability.status()
        is_in_doubt = self._hindered_until_s is not None or process is not self.keeper
        return is_in_doubt and not status.in_sync

    def is_in_sync(self):
        return all((status := host.status) and status.in_sync for host in self.hosts)

    def await_copied(self, disk):
        """Waits until a takeover cannot undo a command on this disk. Returns False if one has."""

        def small_files(host):
            digests = WorkspaceFiles(host.workspace).digests(journal=False)
            return {n: d for n, d in digests.items() if not n.startswith(("checkp", "ledger"))}

        def is_settled():
            status = self.standby.status
            if self.disk is not disk:
                return True
            if self.current.place.role == "deposed":  # A takeover has begun.
                return False
            if not status or status.behind:
                return True
            return small_files(self.hosts[0]) == small_files(self.hosts[1])

        self.world.until(is_settled, every_s=0.5)
        return self.disk is disk

    def check_copy(self):
        def differences():
            first, second = (WorkspaceFiles(host.workspace).digests() for host in self.hosts)
            return sorted({name for name, _ in first.items() ^ second.items()})

        assert self.world.until(lambda: self.is_in_sync() and not differences(), 120, 1), (
            f"the standby does not become an exact copy: {differences()}, {self.standby.status}"
        )

    def promote(self, host, force=False):
        work = partial(promote, host.workspace, force)
        process = self.world.start("promote", work, host.disk)
        self.world.until(lambda: process.dead)
        self._judge(process)

    def _boot(self, host, take_over=False):
        other = f"{self.other_than(host).name}:{_PORT}"
        start = Start(follow=other if host.follows else "")
        machine = {"network": Interface(self.network, host.name)}
        host.process = self.launch(host.name, "single", host.disk, False, take_over, start, machine)
        self.processes[host.name] = host.process
        self.on_start(host.process)

    def _supervise(self, host):
        """Starts a node again, and does what the runbook says if it will not start."""
        world, other = self.world, self.other_than(host)
        while True:
            world.until(lambda: host.process.dead)
            self._judge(ended := host.process)
            world.sleep(0.1)
            world.until(lambda: world.now_s > host.down_until_s)
            take_over = False
            if _STRANGER in str(ended.error) and self.current is host:
                # The standby took Kafka's group, and then failed to store its promotion.
                world.sleep(15)
                if take_over := self.current is host:
                    other.process.dead, other.down_until_s = True, world.now_s + 5
            host.follows |= self.current is not host or host.place.role != "primary"
            self._boot(host, take_over)

    def _watch(self):
        world, leaderless_s = self.world, 0
        while True:
            world.sleep(0.1)
            standby = self.standby
            is_over = world.now_s > (self._hindered_until_s or 0)
            if is_over and (not (status := standby.status) or status.behind or self.is_in_sync()):
                self._hindered_until_s = None
            leaderless_s = (leaderless_s + 0.1) * (self.current.place.role == "deposed")
            if leaderless_s > 10:  # The standby told the primary, and died before it stored that.
                self.promote(standby, force=True)

    def _freeze(self, freeze, process, seconds):
        status = process.wiring and process.wiring.availability.status()
        if not (status and status.role == "standby" and status.in_sync):  # That one must notice.
            self.hinder(2 * seconds + 1)
        freeze(process, seconds)

    def _judge(self, process, *excuses):
        excuses += _ENDINGS if process.name in ("a", "b") else _REFUSALS
        super()._judge(process, *excuses)

"""A deployment, kept running as systemd would keep it: one daemon with HTTP, or a fleet."""

import errno
import json
import shutil
from functools import partial

from streamfraud.cli.run import Machine, run
from streamfraud.errors import FatalError
from streamfraud.report.results import run_backtest
from streamfraud.storage.config_file import read_settings
from streamfraud.storage.credentials import Secrets
from streamfraud_connectors.files.history import open_history
from streamfraud_connectors.kafka.clients import Clients
from streamfraud_connectors.kafka.fleet.setup import set_up
from streamfraud_connectors.kafka.fleet.topics import FleetTopics
from tests.harness import payments
from tests.harness.deployment import write_config
from tests.harness.home import SECRET
from tests.harness.simulation.disk import Disk
from tests.harness.simulation.threads import Event, Server, Trainer

GROUP = "streamfraud"
_GAP = "records were lost unread"
IN_USE = "is in use by another"  # A command has the workspace while no daemon runs.


class Site:
    """`limits` has each version's limit for the rule on large payments. `gaps` were accepted."""

    def __init__(self, world, broker, folder, scenario):
        self.world, self.broker, self._folder = world, broker, folder
        self.scenario, self.fleet = scenario, (fleet := scenario.fleet)
        self.disk, rng = Disk(world, folder / "0"), world.rng
        self.limits, self.entity, self.gaps, self.processes, self.wanted = [400], None, 0, {}, set()
        self.zombies, self.on_start = [], lambda _: None
        self._keys = {
            "kafka": {"timeout": "3s", "batch_records": rng.choice([5, 20, 200])},
            "workspace": {"checkpoint_batches": rng.choice([2, 10, 50])},
            "schema": {"categorical": ["town"]},
            "decisions": {"copy_fields": ["email"], "copy_headers": ["trace"]},
            "features": {"spans": ["10m", "1000d"]},
            "labels": {"maturity": "12h"},
            "ledger": {"segment_rows": rng.choice([100, 100, 1000]), "retention": "1000d"},
            # A fleet's workers know an id only within the horizon.
            "limits": {
                "entities": 1000,
                "categories": 100,
                "duplicate_horizon": "1000d" if fleet else "1d",
            },
            "training": {"every": "1d", "trees": 2, "min_frauds": 5, "timeout": "8s"},
            "race": {"strategies": ["none"], "learners": ["bagging"]},
            "decline": {"policy": "score", "score": 0.9, "holdout": 0.2},
            **({"fleet": {"partitions": 2, "snapshot_every": "5s"}} if fleet else {"http": {}}),
        }
        events = ["outcomes", "activities"] * scenario.events
        self._keys["kafka"] |= {topic: topic for topic in events}
        self._inputs = ["transactions", "labels", *events]
        for topic in (*self._inputs, "scores", "dead-letters"):
            broker.create(topic, rng.randint(1, 3))
        self.configure()
        self.own = FleetTopics(self.settings)

    def backtest(self, rows, labels):
        """Makes the workspace as `streamfraud backtest` does, but without the slow report."""
        files = self._folder / "rows.jsonl", self._folder / "labels.jsonl"
        for file, records in zip(files, (rows, labels), strict=True):
            file.write_text("\n".join(map(json.dumps, records)))

        def work():
            with open_history(files[0], self.settings, files[1]) as history:
                run_backtest(
                    history, self.settings, SECRET, self.workspace, lambda _: None, report=False
                )

        assert self.command("backtest", work)

    def open(self):
        if self.fleet:
            clients = Clients(self.settings.kafka, Secrets())
            assert self.command("topics", lambda: set_up(self.settings, clients, SECRET, False))
        for name in ["learner", "worker 0", "worker 1"] if self.fleet else ["single"]:
            self.keep_running(name)

    @property
    def workspace(self):
        return self.disk.root / "workspace"

    @property
    def disks(self):
        return [self.disk]

    @property
    def keeper(self):
        """The process that has the workspace."""
        return self.processes["learner" if self.fleet else "single"]

    def may_lose(self, process):
        """Whether the guarantee leaves out what this process answers now."""
        return False

    def await_copied(self, disk):
        return True

    def configure(self):
        self.write_config(self.disk)

    def write_config(self, disk):
        keys = payments.config(**self._keys)
        keys["workspace"] = keys["workspace"] | {"path": disk.root / "workspace"}
        if self.entity:
            entities = keys["schema"]["entities"] | {self.entity: "device"}
            keys["schema"] = keys["schema"] | {"entities": entities}
        name, when = f"large {len(self.limits) - 1}", f"amount > {self.limits[-1]}"
        keys["rules"] = [
            {"name": name, "when": when, "action": "decline"},
            {"name": "blocked", "when": "in_list('blocked', terminal)", "action": "review"},
        ]
        self.settings = read_settings(write_config(disk.root.with_suffix(".toml"), keys))

    def keep_running(self, name):
        def supervise():
            accept_gap = False
            while name in self.wanted:
                process = self.processes[name]
                self.world.until(lambda process=process: process.dead or process.replaced)
                self._judge(process, _GAP, IN_USE)
                self.gaps += (met := _GAP in str(process.error))
                is_unfinished = "ready" not in process.logged  # The operator repeats its flags.
                accept_gap = met or (accept_gap and is_unfinished)
                self.world.sleep(0.2)
                if name in self.wanted and self.processes[name] is process:
                    self._start(name, accept_gap, process.take_over and is_unfinished)
            del self.processes[name]

        self.wanted.add(name)
        self._start(name, False)
        self.world.spawn(supervise, process=self.world.outside)

    def command(self, name, work, patience_s=900):
        """Whether it ended well. An operator's command may be killed like any other."""
        process = self.world.start(name, work, self.disk)
        assert self.world.until(lambda: process.dead, patience_s), f"{name} hangs"
        self._judge(process, "no daemon on", "Only Kafka can settle", "The daemon ")
        return process.returned

    def move(self):
        """Start a daemon on a copy of the workspace. The one that runs now must be frozen."""
        root = self._folder / str(int(self.disk.root.name) + 1)
        old, self.disk = self.disk, Disk(self.world, shutil.copytree(self.disk.root, root))
        self.disk.on_power_cut, self.disk.journalled = old.on_power_cut, dict(old.journalled)
        self.configure()
        self._start("single", False, take_over=True)

    def await_ready(self):
        def is_ready():
            process = self.keeper
            if process.dead or process.paused or process.stop.is_set() or not process.server:
                return False
            return "ready" in process.logged and process.server.is_ready

        assert self.world.until(is_ready, 120), "the daemon does not become ready"

    def is_read(self, ends=None):
        """Whether every reader has committed all that has been written, or up to these `ends`."""
        readers = {GROUP: self._inputs}
        if self.fleet:
            logs = [self.own.log(stage.number) for stage in self.own.stages]
            readers = {
                GROUP: ["transactions", *logs],
                self.own.learner_group: [self.own.scored, "labels"],
            }
        for group, topics in readers.items():
            for name in self.broker.names(*topics):
                log, mark = self.broker.log(name), self.broker.groups[group].marks.get(name)
                unread = log.read(mark.offset if mark else 0, 1)[0]
                if ends is None and (unread or log.open):
                    return False
                if unread and unread[0].offset < ends.get(name, 0):
                    return False
        return True

    def _start(self, name, accept_gap, take_over=False):
        self.processes[name] = self.launch(name, name.split()[0], self.disk, accept_gap, take_over)
        self.on_start(self.processes[name])

    def launch(self, name, role, disk, accept_gap, take_over, start=None, parts=None):
        """Starts a daemon. `parts` are more of its `Machine`. Its `wiring` is its own `Process`."""
        config, stop = disk.root.with_suffix(".toml"), Event(self.world)

        def work():
            machine = Machine(
                start_logging=lambda: None,
                prepare=lambda wiring, *_: setattr(process, "wiring", wiring),
                trainer=partial(Trainer, self.world),
                listen=partial(Server, self.world),
                home_of=lambda workspace: workspace.parent.name,  # The same in every run.
                can_hand_over=False,
                **parts or {},
            )
            run(config, role, None, accept_gap, stop, Event(self.world), take_over, machine, start)

        process = self.world.start(name, work, None if role == "worker" else disk)
        process.stop, process.server, process.replaced = stop, None, False
        process.take_over, process.wiring = take_over, None
        return process

    def _judge(self, process, *excuses):
        """A process may end only for a cause that the faults have given it."""
        if (error := process.error) is None:
            return
        self.world.note(f"{process.name} ended: {error}")
        is_full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        was_full = isinstance(error, FatalError) and "memory is ahead" in str(error)
        if not (is_full or was_full or any(excuse in str(error) for excuse in excuses)):
            raise AssertionError(f"{process.name} ended for no good cause: {error!r}") from error

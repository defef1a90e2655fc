"""Feeds a daemon through kills, a broker restart and a zombie, then audits what it decided."""

import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.faults.victim import PHASES
from streamfraud.events import Step
from streamfraud.intake import Intake, Problems
from streamfraud_connectors.workspace.folder import Workspace
from tests.broker.deployment import Deployment
from tests.broker.server import Broker, until
from tests.daemon import payments

_VICTIM = [sys.executable, "-m", "benchmarks.faults.victim"]
_DAYS = 20
_PATIENCE_S = 6


@dataclass
class Audit:
    """`wrong_counts` are entities whose count of transactions or of known frauds is wrong."""

    kills: Counter[str]
    models: int
    lost: int
    doubled: int
    dead_letters_astray: int
    wrong_counts: int

    @property
    def passed(self) -> bool:
        return not (self.lost or self.doubled or self.dead_letters_astray or self.wrong_counts)


class Trial:
    def __init__(
        self, broker: Broker, folder: Path, rows: int, replay: bool = True, **changes: Any
    ) -> None:
        kafka = {"batch_records": 250, "timeout": "5s"} | changes.pop("kafka", {})
        config = payments.config(
            **{"kafka": kafka, "workspace": {"checkpoint_batches": 3}} | changes
        )
        self._site, self._broker = Deployment(broker, folder, config, partitions=4), broker
        self._rows, self._labels = payments.days(0, _DAYS, rows // _DAYS, cards=rows // 100)
        self._env = {} if replay else {"NO_REPLAY": "1"}
        self._sent = self._labelled = self._bad = 0

    def run(self, kills: int, seed: int = 0, outages: bool = True) -> Audit:
        site, rng, hit = self._site, np.random.default_rng(seed), Counter[str]()
        share = -(-len(self._rows) // (kills + 3 + 3 * outages))
        with closing(site):
            self._feed(2 * share)
            daemon = self._start()
            site.drain(daemon)
            daemon.wait_for("champion")
            daemon.stop()
            phases = rng.permutation(np.resize(list(PHASES), kills))
            for number, phase in enumerate(map(str, phases)):
                if outages and number == kills // 2:
                    self._outages(share)
                self._feed(share)
                hit[self._kill(phase, f"{seed}-{number}")] += 1
            self._feed(len(self._rows))
            site.drain(daemon := self._start())
            daemon.stop()
            return self._audit(hit)

    def _start(self, **fault: str) -> Any:
        return self._site.start(command=_VICTIM, env=self._env | fault)

    def _feed(self, count: int) -> None:
        """With the new rows go an unreadable record and some repeats."""
        rows = self._rows[self._sent : self._sent + count]
        self._sent, self._bad = self._sent + len(rows), self._bad + 1
        now = self._rows[self._sent - 1]["time"] if self._sent < len(self._rows) else np.inf
        due = [label for label in self._labels[self._labelled :] if label["time"] <= now]
        self._labelled += len(due)
        self._site.send("labels", due)
        self._site.send("transactions", [*rows, b"{cut off", *rows[-5:]])

    def _kill(self, phase: str, seed: str) -> str:
        """A daemon that does not come to the phase is killed where it stands."""
        daemon = self._start(FAULT=phase, FAULT_SEED=seed)
        until(lambda: daemon.process.poll() is not None or daemon.events("ready"), "a start")
        deadline = time.monotonic() + _PATIENCE_S
        until(lambda: daemon.process.poll() is not None or time.monotonic() > deadline, "a kill")
        phase = "elsewhere" if daemon.process.poll() is None else phase
        daemon.kill()
        assert daemon.process.returncode == -signal.SIGKILL, daemon.output
        return phase

    def _outages(self, share: int) -> None:
        site = self._site
        self._feed(share)
        zombie = self._start().ready()
        self._broker.stop()
        zombie.until(lambda: zombie.get("/readyz")[0] == 503, "the outage to show")
        self._broker.start()
        site.drain(zombie)

        self._feed(share)
        zombie.process.send_signal(signal.SIGSTOP)
        site.workspace = Path(shutil.copytree(site.workspace, site.folder / "replacement"))
        site.config = site.configure("replacement")
        site.drain(replacement := self._start())
        self._feed(share)
        zombie.process.send_signal(signal.SIGCONT)
        assert zombie.exit_code() == 1 and "Fenced" in zombie.output, zombie.output
        site.drain(replacement)
        replacement.stop()

    def _audit(self, kills: Counter[str]) -> Audit:
        decided = Counter(decision["id"] for decision in self._site.decisions())
        workspace = Workspace(self._site.workspace)
        return Audit(
            kills,
            len(workspace.models.cards),
            lost=sum(row["id"] not in decided for row in self._rows),
            doubled=decided.total() - len(decided),
            dead_letters_astray=abs(len(self._site.read("dead_letters")) - self._bad),
            wrong_counts=sum(self._wrong(workspace, entity) for entity in ("card", "terminal")),
        )

    def _wrong(self, workspace: Workspace, entity: str) -> int:
        """Ask the stored state about each entity, by one more payment after the last label."""
        frauds = {label["id"] for label in self._labels}
        seen = Counter(row[entity] for row in self._rows)
        known = Counter(row[entity] for row in self._rows if row["id"] in frauds)
        at, intake = (_DAYS + 2) * payments.DAY, Intake(workspace.settings)
        probes = [payments.payment(f"probe {key}", at, **{entity: key}) for key in seen]
        batch = intake.transactions(intake.clean(pa.Table.from_pylist(probes), 2**62, Problems()))
        served = workspace.snapshot().step(Step(batch, int(batch.time[0])))
        names = [f"{entity}: {name} in 1000d" for name in ("transactions", "known frauds")]
        return sum(
            [features[name] for name in names] != [seen[key] + 1, known[key]]
            for key, features in zip(seen, served["features"].to_pylist(), strict=True)
        )

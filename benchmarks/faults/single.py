"""Feeds a daemon through kills, a broker restart and a zombie."""

import shutil
import signal
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.faults.feed import Audit, Feed
from benchmarks.faults.victim import COMMAND, PHASES
from tests.broker.deployment import Deployment
from tests.broker.server import Broker, until
from tests.daemon import payments

_PATIENCE_S = 6


class SingleTrial:
    def __init__(
        self, broker: Broker, folder: Path, rows: int, replay: bool = True, **changes: Any
    ) -> None:
        kafka = {"batch_records": 250, "timeout": "5s"} | changes.pop("kafka", {})
        config = payments.config(
            **{"kafka": kafka, "workspace": {"checkpoint_batches": 3}} | changes
        )
        self._site, self._broker = Deployment(broker, folder, config, partitions=4), broker
        self._feed, self._env = Feed(self._site, rows), {} if replay else {"NO_REPLAY": "1"}

    def run(self, kills: int, seed: int = 0, outages: bool = True) -> Audit:
        site, rng, hit = self._site, np.random.default_rng(seed), Counter[str]()
        with closing(site):
            self._feed.open()
            share = len(self._feed) // (kills + 1 + 3 * outages)
            daemon = self._start()
            site.drain(daemon)
            daemon.wait_for("champion")
            daemon.stop()
            phases = rng.permutation(np.resize(list(PHASES), kills))
            for number, phase in enumerate(map(str, phases)):
                if outages and number == kills // 2:
                    self._outages(share)
                self._feed.send(share)
                hit[self._kill(phase, f"{seed}-{number}")] += 1
            daemon = self._start()
            return self._feed.audit(hit, lambda: site.drain(daemon))

    def _start(self, **fault: str) -> Any:
        return self._site.start(command=COMMAND, env=self._env | fault)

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
        self._feed.send(share)
        zombie = self._start().ready()
        self._broker.stop()
        zombie.until(lambda: zombie.get("/readyz")[0] == 503, "the outage to show")
        self._broker.start()
        site.drain(zombie)

        self._feed.send(share)
        zombie.process.send_signal(signal.SIGSTOP)
        site.workspace = Path(shutil.copytree(site.workspace, site.folder / "replacement"))
        site.config = site.configure("replacement")
        site.drain(replacement := self._start())
        self._feed.send(share)
        zombie.process.send_signal(signal.SIGCONT)
        assert zombie.exit_code() == 1 and "Fenced" in zombie.output, zombie.output
        site.drain(replacement)
        replacement.stop()

"""The real command line, made to SIGKILL itself at a random moment of the phase in $FAULT."""

import os
import random
import signal
import sys
import threading
from dataclasses import replace
from typing import Any

from streamfraud.cli.main import main
from streamfraud.engine.engine import Engine
from streamfraud.runtime.trainer import SpawnedTrainer
from streamfraud.storage.checkpoints import Checkpoints
from streamfraud_connectors.http.batcher import RequestBatcher
from streamfraud_connectors.kafka.fleet.shards import Shards
from streamfraud_connectors.kafka.stream import KafkaStream

COMMAND = [sys.executable, "-m", "benchmarks.faults.victim"]
# The method, the latest call that may be hit, and about how many seconds it lasts.
PHASES = {
    "scoring": (Engine, "take", 4, 0.02),
    "journal": (Checkpoints, "journal", 4, 0.01),
    "commit": (KafkaStream, "commit", 4, 0.15),
    "checkpoint": (Checkpoints, "_write", 1, 0.03),
    "training": (SpawnedTrainer, "start", 1, 2.0),
    "recovery": (Checkpoints, "recover", 1, 0.1),
    "answer": (RequestBatcher, "plan", 4, 0.002),
}


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _doom(phase: str, rng: random.Random) -> None:
    owner, name, calls, seconds = PHASES[phase]
    calls *= 15 if os.environ.get("FAULT_HTTP") and phase in ("scoring", "journal", "answer") else 1
    method, left = getattr(owner, name), rng.randint(1, calls) + (phase == "scoring")  # Warm-up.

    def doomed(*arguments: Any) -> Any:
        nonlocal left
        if phase == "scoring" and not len(arguments[1].transactions):
            return method(*arguments)
        if (left := left - 1) == 0:
            threading.Timer(rng.uniform(0, seconds), _die).start()
        result = method(*arguments)
        if left == 0 and phase != "training":  # Training goes on after the call.
            _die()
        return result

    setattr(owner, name, doomed)


def _skip_replay() -> None:
    step: Any = Engine.take

    def skipping(self: Engine, batch: Any, served: Any = None) -> Any:
        return step(self, replace(batch, remote=batch.remote or bool(served)), served)

    Engine.take, Shards.replay = skipping, lambda *_: iter(())


if __name__ == "__main__":
    if phase := os.environ.get("FAULT"):
        _doom(phase, random.Random(os.environ["FAULT_SEED"]))
    if os.environ.get("NO_REPLAY"):
        _skip_replay()
    main()

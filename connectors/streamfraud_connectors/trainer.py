"""Trains in a spawned, low-priority process. A forked one would inherit the clients' locks."""

import multiprocessing
import os
import signal
import threading
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

from streamfraud.errors import UntrainableError
from streamfraud.ledger.ledger import Ledger
from streamfraud.scoring.model import Model
from streamfraud.training.job import Job

_NICENESS = 19


class SpawnedTrainer:
    def __init__(self) -> None:
        self._process: BaseProcess | None = None
        self._result: Model | Exception | None = None

    @property
    def busy(self) -> bool:
        return self._process is not None

    def start(self, job: Job, ledger: Ledger) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        self._process = context.Process(target=_train, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()
        order = (job, ledger.store, ledger.state())
        threading.Thread(
            target=self._attend, args=(self._process, ours, order), daemon=True
        ).start()

    def result(self) -> Model | Exception | None:
        if (result := self._result) is not None:
            self._process = self._result = None
        return result

    def close(self) -> None:
        if self._process:
            self._process.kill()

    def _attend(self, process: BaseProcess, pipe: Connection, order: tuple[Any, ...]) -> None:
        result = None
        with pipe:
            try:
                pipe.send(order)
                result = pipe.recv()
            except (EOFError, OSError):
                process.kill()
        process.join()
        self._result = result or RuntimeError(f"its process ended with code {process.exitcode}")


def _train(pipe: Connection) -> None:
    os.nice(_NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    job, store, state = pipe.recv()
    try:
        ledger = Ledger(job.settings, store)
        ledger.restore(state)
        pipe.send(job.run(ledger))
    except UntrainableError as error:
        pipe.send(error)
    except Exception as error:
        pipe.send(RuntimeError(f"{type(error).__name__}: {error}"))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

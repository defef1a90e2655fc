"""Carries out `forget`. First the models lose the category values that only its rows have.

Then the erasure is journalled like a batch, and takes effect at once. The checkpoint that follows
drops all before it, and then rewrites the ledger's files. The command stays in its table until
that is over, so after a kill it is simply done again.
"""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamfraud.domain.events import Erasure, Step
from streamfraud.engine.engine import Engine
from streamfraud.ledger.blanking import brought_up_to_date, with_traces
from streamfraud.ledger.categories import sole_categories, unshared
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.compiled import Array
from streamfraud.runtime.supervising import Supervisor
from streamfraud.storage.checkpoints import Checkpoints
from streamfraud.storage.position import Position

log = logging.getLogger(__name__)


class Eraser:
    """The steps of one erasure at a time. `take` steps the engine, and journals the step."""

    def __init__(
        self,
        store: Checkpoints,
        supervisor: Supervisor,
        take: Callable[[Step, Counter[str]], object],
    ) -> None:
        self._store, self._supervisor, self._take = store, supervisor, take
        self._waiting: dict[str, Erasure] = {}  # For the models to be rewritten.
        self._purging: dict[str, Array] = {}  # The rows erased.

    def rows(self, id: str, asked: Erasure) -> Array:
        """Returns the rows that a request is known to cover so far."""
        return np.union1d(asked.positions, self._purging.get(id, asked.positions))

    def advance(
        self, id: str, asked: Erasure, engine: Engine, position: Callable[[], Position]
    ) -> int | None:
        """Takes the next step, with the engine held. After the last, returns the rows erased."""
        if self._store.is_writing:
            return None
        self._store.await_checkpoint()
        if id in self._purging:
            for purged in engine.ledger.logs.values():
                purged.purged()
            log.info("erased", extra={"requests": 1})
            return len(self._purging.pop(id))
        erasure = _as_of_now(self._waiting.pop(id, asked), engine.ledger)
        if self._supervisor.erase(engine, erasure.categories or {}):
            self._take(engine.empty_step(erasure), Counter(erased=len(erasure.positions)))
            self._store.start_checkpoint(engine, self._store.cut(engine, position()), purge=True)
            self._purging[id] = erasure.positions
        else:
            self._waiting[id] = erasure
        return None


def _as_of_now(asked: Erasure, ledger: Ledger) -> Erasure:
    """Updates an erasure. `forget` searched the ledger, so as a rule only new rows are read."""
    erasure = brought_up_to_date(asked, ledger.rows, ledger.settings.fields.key_names)
    if asked.categories is None or len(np.setdiff1d(erasure.positions, asked.positions)):
        categories = sole_categories(ledger, erasure.positions)
    else:
        categories = unshared(ledger, asked.categories, erasure.positions, asked.scanned)
    return replace(with_traces(erasure, ledger), categories=categories, scanned=ledger.rows.sealed)

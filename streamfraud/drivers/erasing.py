"""Carries out `forget`. An erasure is journalled like a batch, and takes effect at once.

The checkpoint that follows drops all before it, and then rewrites the ledger's files. The request
stays on the disk until that is over, so after a kill it is simply done again.
"""

import logging
from collections import Counter
from collections.abc import Callable

from streamfraud.engine.engine import Engine
from streamfraud.engine.ports import Controls, Position, Store
from streamfraud.events import Step
from streamfraud.ledger.erasing import brought_up_to_date

log = logging.getLogger(__name__)


class Eraser:
    def __init__(
        self, store: Store, controls: Controls, take: Callable[[Step, Counter[str]], object]
    ) -> None:
        self._store, self._controls, self._take = store, controls, take
        self._begun: list[str] = []

    def turn(self, engine: Engine, position: Callable[[], Position]) -> None:
        """The engine must be held."""
        if not (self._begun or self._controls.erasures) or self._store.is_writing:
            return
        self._store.await_checkpoint()
        ledger, fields = engine.learner.ledger, engine.settings.fields
        if self._begun:
            ledger.rows.purged()
            self._controls.erased(self._begun)
            log.info("erased", extra={"requests": len(self._begun)})
            self._begun = []
            self._store.start_checkpoint(engine, position())  # So that there are two again.
            return
        for name, asked in self._controls.erasures.items():
            erasure = brought_up_to_date(asked, ledger.rows, fields.key_names)
            self._take(engine.empty_step(erasure), Counter(erased=len(erasure.positions)))
            self._begun.append(name)
        self._store.start_checkpoint(engine, position(), purge=True)

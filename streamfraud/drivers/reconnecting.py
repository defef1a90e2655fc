"""Waits out a broker's absence."""

import logging
import time
from collections.abc import Callable
from threading import Event

from streamfraud.engine.ports import StreamError

log = logging.getLogger(__name__)

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 15.0
_BEAT_EVERY_S = 0.2


class Reconnecting:
    def __init__(self, beat: Callable[[bool], None]) -> None:
        self._beat, self._pause_s = beat, _FIRST_PAUSE_S

    def run(self, session: Callable[[], None], stop: Event) -> None:
        """Each session starts from what Kafka has committed, as memory may be ahead of that."""
        while not stop.is_set():
            self._beat(False)
            try:
                session()
            except StreamError as error:
                log.warning("reconnecting", extra={"cause": str(error), "in_s": self._pause_s})
                until_s = time.monotonic() + self._pause_s
                while time.monotonic() < until_s and not stop.is_set():
                    self._beat(False)
                    stop.wait(_BEAT_EVERY_S)
                self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def succeeded(self) -> None:
        self._pause_s = _FIRST_PAUSE_S

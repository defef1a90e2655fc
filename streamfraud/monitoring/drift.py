"""Gathers drift from every signal into one list of incidents."""

from collections import Counter, deque
from typing import Any

import numpy as np

from streamfraud.events import FRAUD, LEGITIMATE
from streamfraud.monitoring.shifts import ShiftDetector
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER

SIGNALS = ("scores", "misses", "false alerts")
_BLOCK = 256  # Scores are summed in blocks: ADWIN is slow to see a change in values near 0.
_SCORE_FACTOR = 2
_WORSE_BY = 0.1
_REMEMBERED = 1000


class DriftLog:
    """Only errors getting worse set `worsened_at`, which starts a race: inputs may be broken."""

    def __init__(self) -> None:
        self.incidents: deque[tuple[int, str]] = deque(maxlen=_REMEMBERED)
        self.counts: Counter[str] = Counter()
        self.worsened_at = NEVER
        self._detectors = {signal: ShiftDetector() for signal in SIGNALS}
        self._unsummed = np.empty(0)

    def note(self, time: int, signal: str) -> None:
        self.incidents.append((time, signal))
        self.counts[signal] += 1

    def observe_scores(self, scores: Array, now: int) -> None:
        scores = np.append(self._unsummed, scores[~np.isnan(scores)])
        whole, self._unsummed = np.split(scores, [len(scores) // _BLOCK * _BLOCK])
        for old, new in self._detectors["scores"].update(whole.reshape(-1, _BLOCK).sum(axis=1)):
            if not old / _SCORE_FACTOR < new < old * _SCORE_FACTOR:
                self.note(now, "scores")

    def observe_outcomes(self, alert: Array, outcome: Array, now: int) -> None:
        """Watch misses among frauds and false alerts among alerts: among all rows both are rare."""
        fraud, legitimate = outcome == FRAUD, outcome == LEGITIMATE
        errors = {
            "misses": alert[fraud & (alert >= 0)] == 0,
            "false alerts": legitimate[(alert == 1) & (fraud | legitimate)],
        }
        for signal, values in errors.items():
            for old, new in self._detectors[signal].update(values.astype(np.float64)):
                if new - old >= _WORSE_BY:
                    self.note(now, signal)
                    self.worsened_at = now

    def champion_changed(self) -> None:
        self._detectors["scores"].reset()
        self._unsummed = np.empty(0)

    def state(self) -> dict[str, Any]:
        return {
            "incidents": list(self.incidents),
            "worsened_at": self.worsened_at,
            "detectors": {signal: detector.state() for signal, detector in self._detectors.items()},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.incidents.extend((time, signal) for time, signal in state["incidents"])
        self.worsened_at = state["worsened_at"]
        for signal, values in state["detectors"].items():
            self._detectors[signal].restore(values)

"""One attack: what is reported of it, and the test by which it is seen to have ended."""

from typing import Any

import msgspec
import numpy as np

from streamfraud.attacks.clauses import Rule
from streamfraud.attacks.screen import LONGEST_PAUSE
from streamfraud.attacks.signs import COPIES, SAMENESS
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, HOUR, format_time

ERASED_RULE = "false"
_LONGEST_SAME = 3 * DAY  # Sameness that lasts this long is more likely a new browser or product.
_LONGEST_UNREFINED = 2000
_SHORTEST_PAUSE, _END_EVIDENCE = HOUR // 2, 6


class Attack(msgspec.Struct):
    """A slice of traffic that is under attack. Times are event times, and rows are the ledger's.

    `usual_share` is the share of usual traffic that its rule matches, and `good_matches` is about
    how many good payments that made in the month before. `is_fraud` is an analyst's verdict on it.
    `sample` has the rows that are offered for review.

    It was last seen in force at the time `seen`, in the row before `stop`. Only the rows from
    `first` to `reach` have ever been counted in it.
    """

    number: int
    rule: Rule
    started: int
    detected: int
    first: int
    reach: int
    stop: int
    seen: int
    ended: int | None = None
    when: str = ""
    signs: list[str] = []
    payments: int = 0
    amount: float = 0.0
    usual_share: float = 0.0
    good_matches: int = 0
    is_fraud: bool | None = None
    sample: list[int] = []
    refine_at: int = 0  # The number of payments at which the rule is next fitted again.
    # A CUSUM test for the end. Each other row adds 1 to `idle`, and each hit takes `credit` off.
    idle: int = 0
    credit: int = 0
    most_idle: int = 0

    @property
    def is_alarming(self) -> bool:
        return self.ended is None and self.is_fraud is not False

    @property
    def becomes_usual(self) -> bool:
        """Whether the baseline may have it, as one customer's habit or as a lasting change."""
        if self.is_fraud is not None:
            return not self.is_fraud
        if self.ended is None or not self._is_only_sameness:
            return False
        return COPIES in self.signs or self.ended + LONGEST_PAUSE >= self.detected + _LONGEST_SAME

    @property
    def _is_only_sameness(self) -> bool:
        return set(self.signs) <= SAMENESS

    def summary(self) -> dict[str, Any]:
        """Returns what `GET /v1/attacks` and attacks.json say of it."""
        return {
            "id": self.number,
            "started": format_time(self.started),
            "detected": format_time(self.detected),
            "ended": None if self.ended is None else format_time(self.ended),
            "payments": self.payments,
            "when": self.when,
            "signs": self.signs,
            "amount": round(self.amount, 2),
            "usual_share": round(self.usual_share, 6),
            "good_matches": self.good_matches,
            "verdict": {None: None, True: "fraud", False: "legitimate"}[self.is_fraud],
        }

    def postpone_refining(self) -> None:
        """Has the rule fitted again once the attack has grown by half."""
        self.refine_at = self.payments + 1 + min(self.payments // 2, _LONGEST_UNREFINED)

    def expect_share(self, share: float) -> None:
        """Sets the test for the end, given the attack's share of traffic. It may slow a lot."""
        usual = max(self.usual_share, 1e-5)
        slow = max(min(share / 3, 0.05), 2.5 * usual)
        self.credit = int(np.log(slow / usual) / (slow - usual))
        self.most_idle = int(_END_EVIDENCE / (slow - usual))

    def rows_left(self, hits: Array, times: Array) -> int:
        """Returns how many of these next rows come before its end, which may be all of them."""
        idle, seen = (each[:-1] for each in self._course(hits, times))
        return int(np.append(self._is_over(times, idle, seen), True).argmax())

    def is_over_by(self, time: int) -> bool:
        """Returns whether it ends before the next row, if that comes at `time`."""
        return bool(self._is_over(time, self.idle, self.seen))

    def _is_over(self, times: Array | int, idle: Array | int, seen: Array | int) -> Any:
        pause = times - seen
        is_over = (pause >= LONGEST_PAUSE) | ((pause >= _SHORTEST_PAUSE) & (idle >= self.most_idle))
        if self.is_fraud is False or (self.is_fraud is None and self._is_only_sameness):
            is_over |= times >= self.detected + _LONGEST_SAME
        return is_over

    def advance(self, first: int, hits: Array, times: Array) -> None:
        """Takes the next rows, which start at the position `first`, into the test for the end."""
        idle, seen = self._course(hits, times)
        self.idle, self.seen = int(idle[-1]), int(seen[-1])
        if len(in_force := np.flatnonzero(hits & (idle[1:] == 0))):
            self.stop = first + int(in_force[-1]) + 1

    def _course(self, hits: Array, times: Array) -> tuple[Array, Array]:
        """Returns `idle` and `seen` before each row, and after the last."""
        totals = np.append(self.idle, np.where(hits, -self.credit, 1)).cumsum()
        idle = totals - np.minimum.accumulate(totals).clip(max=0)
        sightings = np.where(hits & (idle[1:] == 0), times, self.seen)
        return idle, np.maximum.accumulate(np.append(self.seen, sightings))

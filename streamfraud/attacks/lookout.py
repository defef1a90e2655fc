"""Tells whether each next payment is in an attack, before the ledger has it."""

from collections.abc import Sequence
from copy import copy

from streamfraud.attacks.clauses import matching
from streamfraud.attacks.rows import MOST_EARLIER, Rows
from streamfraud.attacks.screen import AT_ONCE, Screen
from streamfraud.attacks.watcher import AttackWatcher
from streamfraud.primitives.program import Program


class Lookout:
    """Gives what `AttackWatcher.flag` would, for as long as the attacks' rules cannot change.

    It runs its own copies of the screen and of the open attacks, so another thread may have the
    watcher meanwhile. Once it is no longer `is_clear`, enter its payments and make a new one.
    """

    _screen: Screen

    def __init__(self, watcher: AttackWatcher, previous: "Lookout | None") -> None:
        self._recent, self._stop, self._rested_at, open = watcher.outlook()
        self._cursor, self._is_due, acting = watcher.cursor, False, watcher.acting
        self._open = [(copy(each), any(each is one for one in acting)) for each in open]
        if not (recent := self._recent):
            return
        if previous and previous._recent is recent:  # To copy the screen takes far longer.
            self._screen = previous._screen
            for first in range(previous._cursor, self._cursor, AT_ONCE):
                stop = min(first + AT_ONCE, self._cursor)
                self._screen.take(recent.rows[first - recent.first : stop - recent.first])
        else:
            self._screen = recent.screen.copy()
        self._row, self._bound_until = Rows.empty(recent.rows.columns, 1), self._cursor

    def is_clear(self, time: int) -> bool:
        """Returns whether it can `flag` the next payment, at which event time reaches `time`."""
        if self._is_due or self._cursor >= self._stop:
            return False
        return not any(attack.is_over_by(time) for attack, _ in self._open)

    def flag(
        self, numbers: Sequence[float], earlier: Sequence[float], keys: Sequence[int], time: int
    ) -> bool:
        """Takes the next payment, with each entity's count of `earlier` ones, or NaN."""
        position, self._cursor = self._cursor, self._cursor + 1
        if not self._recent:
            return False
        row = self._row
        if position >= self._bound_until:
            self._program, self._bound_until = Program(), position + AT_ONCE
            self._looks = self._screen.plan(self._program, row)
        row.numbers[:, 0] = [*numbers, *(MOST_EARLIER if n > MOST_EARLIER else n for n in earlier)]
        row.keys[:, 0], row.time[0] = keys, time
        self._recent.baseline.blank(row)
        self._program.run()
        is_free, is_flagged = True, False
        for attack, acts in self._open:
            attack.advance(position, hits := matching(attack.rule, row) & is_free, row.time)
            if hits[0]:
                attack.payments, is_free, is_flagged = attack.payments + 1, False, acts
            self._is_due |= attack.payments >= attack.refine_at
        self._is_due |= is_free and self._looks.item() > 0 and self._cursor >= self._rested_at
        return is_flagged

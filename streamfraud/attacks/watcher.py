"""Follows the ledger row by row: opens attacks, refines their rules, and ends them.

What it finds depends only on the rows so far. So it may run at once or long after them, in batches
of any size, and a replay finds the same attacks.
"""

from collections import Counter
from itertools import groupby, islice
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.attacks.attack import ERASED_RULE, Attack
from streamfraud.attacks.baseline import MONTH, sampled_positions
from streamfraud.attacks.clauses import Rule, matching, written
from streamfraud.attacks.describing import describe
from streamfraud.attacks.recent import Recent
from streamfraud.attacks.rows import Columns
from streamfraud.attacks.screen import AT_ONCE, FEWEST_PAYMENTS, Surge
from streamfraud.attacks.signs import SAMENESS, Candidate
from streamfraud.config import Settings
from streamfraud.domain.events import Erasure, Transactions
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import HOUR, NEVER

WARM_UP = 400  # Nothing is usual until there have been this many payments.
_LONGEST_PERIOD, _LONGEST_LOOK_BACK = 8192, 4096
_MOST_OPEN, _MOST_KEPT, _MOST_LOOKS = 8, 1000, 3
_FIRST_SAMPLE, _MOST_SAMPLED = 5, 10


class AttackWatcher:
    """The `attacks` that a ledger has seen, oldest first. Its rows before `cursor` are judged.

    The baseline is drawn anew for each period of rows. It ends some way before that period, and
    leaves out every attack, so that none becomes its own baseline.
    """

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._columns, self.is_on = Columns(settings.fields), settings.watches_attacks
        self.attacks: list[Attack] = []
        self.cursor = self._rested_at = 0
        self._open: list[Attack] = []
        self._time = NEVER  # Of the row before the cursor.
        self._period, self._usual = range(0), np.empty(0, np.int64)
        self._recent: Recent | None = None
        self._undecided: Transactions | None = None
        self._flags = np.empty(0, bool)
        # A row is put in doubt only at up to this age, so its outcome never depends on a batch.
        self.patience = settings.labels.maturity // 2
        self.withholds = self.is_on and settings.labels.presumed and 2 * self.patience >= HOUR

    def watch(self) -> None:
        """Judges the rows that have come since the last call."""
        rows = self._ledger.rows
        if not self.is_on or self.cursor == rows.stop:
            self.cursor = rows.stop
            return
        while self.cursor < rows.stop:
            if not (recent := self._ready()):
                self.cursor = min(self._period.stop, rows.stop)
                continue
            surges = recent.extend(min(rows.stop, self._period.stop, self.cursor + AT_ONCE))
            for last, together in groupby(surges, key=lambda surge: surge.last):
                self._follow(recent, last + 1)
                for surge in islice(together, _MOST_LOOKS):
                    if not recent.marks[last] and self.cursor >= self._rested_at:
                        self._look_at(recent, surge)
            self._follow(recent, recent.stop - recent.first)
        self._time = self._ledger.max_event_time

    def flag(self, undecided: Transactions) -> Array:
        """Judges the ledger's last rows before they are decided. Marks those to be acted on."""
        self._undecided, self._flags = undecided, np.zeros(len(undecided), bool)
        self.watch()
        self._undecided = None
        return self._flags

    def outlook(self) -> tuple[Recent | None, int, int, list[Attack]]:
        """Judges every row, and returns what the next are judged by, for a `Lookout`.

        That is the recent rows, the row at which their period ends, the row before which no surge
        is looked at, and the open attacks.
        """
        self.watch()
        if not self.is_on:
            return None, -NEVER, 0, []
        recent = self._ready() if self.cursor < self._period.stop else None
        return recent, self._period.stop, self._rested_at, self._open

    @property
    def acting(self) -> list[Attack]:
        """The attacks in progress whose rules, together, fit within `attacks.max_share`."""
        room, chosen = self._settings.attacks.max_share, []
        for attack in self._open:
            if attack.is_alarming and attack.usual_share <= room:
                room -= attack.usual_share
                chosen.append(attack)
        return chosen

    @property
    def settled_until(self) -> int:
        """No row that matures before this event time can still be put in doubt, or taken out."""
        return self._time + self.patience

    def maturing(self, watermark: int) -> Array:
        """Returns the rows in doubt that will mature by this time, and must not count as good."""
        ledger = self._ledger
        if not self.withholds:
            return self._usual[:0]
        if watermark - self.patience >= self._time:
            self.watch()
        if not self.attacks or ledger.mature >= ledger.suspects.reach:
            return self._usual[:0]
        start, stop = ledger.mature, ledger.mature_at(watermark)
        if not any(a.first < stop and a.reach > start for a in self.attacks):
            return self._usual[:0]
        positions = np.arange(start, stop)
        return np.asarray(positions[ledger.suspects.are_in_doubt(positions)])

    def numbered(self, number: int) -> Attack | None:
        return next((attack for attack in self.attacks if attack.number == number), None)

    def rows_of(self, attack: Attack) -> Array:
        """Returns the positions of an attack's payments that the ledger still has."""
        return self._ledger.suspects.rows_of(attack.number, self._ledger.rows.first)

    def judge(self, number: int, is_fraud: bool) -> None:
        self.watch()
        if attack := self.numbered(number):
            attack.is_fraud = is_fraud

    def covered_by(self, erasure: Erasure) -> list[Attack]:
        """Returns the attacks whose rules name an erased key, or that are mostly erased."""
        lost = Counter(self._ledger.suspects.of(erasure.positions)["attack"].tolist())
        keys = set(erasure.history_keys)
        return [
            attack
            for attack in self.attacks
            if any(keys.intersection(clause.keys) for clause in attack.rule)
            or 2 * lost[attack.number] > attack.payments
        ]

    def forget(self, erasure: Erasure) -> None:
        for attack in self.covered_by(erasure):
            attack.rule, attack.when = (), ERASED_RULE
            self._close(attack)
        for attack in self.attacks:
            attack.sample = np.setdiff1d(attack.sample, erasure.positions).astype(int).tolist()
        self._recent = None

    def state(self) -> dict[str, Any]:
        self.watch()
        return {
            "attacks": msgspec.to_builtins(self.attacks),
            "rested_at": self._rested_at,
            "period": [self._period.start, self._period.stop],
            "usual": self._usual,
        }

    def restore(self, state: dict[str, Any] | None) -> None:
        """Restores the watcher. Restore the ledger first."""
        self.cursor, self._time = self._ledger.rows.stop, self._ledger.max_event_time
        if state:
            self.attacks = msgspec.convert(state["attacks"], list[Attack])
            self._rested_at, self._usual = state["rested_at"], state["usual"]
            self._period = range(*state["period"])
        self._open = [attack for attack in self.attacks if attack.ended is None]
        names = {*self._columns.numbers, *self._columns.keys}
        for attack in list(self._open):
            if not (self.is_on and names.issuperset(clause.column for clause in attack.rule)):
                self._close(attack)

    def _ready(self) -> Recent | None:
        """Returns the recent rows up to the cursor, or None if too little traffic is usual."""
        ledger, cursor = self._ledger, self.cursor
        if cursor >= self._period.stop:
            known, self._recent, self._usual = cursor - ledger.rows.first, None, self._usual[:0]
            start = cursor - min(known // 4, _LONGEST_LOOK_BACK)
            self._period = range(start, cursor + min(max(known // 2, WARM_UP), _LONGEST_PERIOD))
            if known >= WARM_UP:
                usual = sampled_positions(ledger, start)
                habits = [0, *(attack.number for attack in self.attacks if attack.becomes_usual)]
                self._usual = usual[np.isin(ledger.suspects.of(usual)["attack"], habits)]
        if not self._recent and np.sum(self._usual >= ledger.rows.first) >= WARM_UP // 2:
            self._recent = Recent(ledger, self._columns, self._usual, self._period)
            self._recent.resume(cursor)
        if self._recent and len(self._recent.baseline) >= WARM_UP // 2:
            return self._recent
        for attack in list(self._open):
            self._close(attack)
        return None

    def _follow(self, recent: Recent, stop: int) -> None:
        """Moves the cursor to this recent row, and counts what each open attack matches."""
        while self._open and (start := self.cursor - recent.first) < stop:
            rows, count = recent.rows[start:stop], stop - start
            is_free, found, left = np.ones(count, bool), [], []
            for attack in self._open:
                found.append(hits := matching(attack.rule, rows) & is_free)
                left.append(attack.rows_left(hits, rows.time))
                due = hits.cumsum().searchsorted(attack.refine_at - attack.payments) + 1
                is_free, count = is_free & ~hits, min(count, left[-1], int(due))
            if count == 0:
                self._end(recent, self._open[left.index(0)])
                continue
            acting = self.acting
            for attack, hits in zip(self._open, found, strict=True):
                attack.advance(self.cursor, hits[:count], rows.time[:count])
                self._mark(recent, attack, start + np.flatnonzero(hits[:count]), None)
                if self._undecided is not None and any(attack is each for each in acting):
                    at = self.cursor + np.flatnonzero(hits[:count]) - self._ledger.rows.stop
                    self._flags[at[at >= -len(self._flags)]] = True
            self.cursor += count
            for attack in self._open:
                if attack.payments >= attack.refine_at:
                    self._refine(recent, attack, start + count)
        self.cursor = recent.first + stop

    def _look_at(self, recent: Recent, surge: Surge) -> None:
        """Opens an attack if a surge has the signs, or widens the open one that it is part of."""
        start, stop = surge.first, surge.last + 1
        seed = recent.screen.rule_of(surge.slice, recent.rows[surge.last : stop])
        marks = recent.marks[start:stop][matching(seed, recent.rows[start:stop])]
        for attack in self._open:
            if 3 * np.sum(marks == attack.number) >= len(marks):
                usual = recent.baseline.share(seed, *recent.rows.time[[start, surge.last]].tolist())
                if np.sum(marks == 0) - 2 * usual * (stop - start) >= max(8, 0.15 * len(marks)):
                    self._refine(recent, attack, stop, seed)
                    self._rest(stop - start)
                return
        first = recent.candidate(seed, start, stop)
        if len(self._open) >= _MOST_OPEN or not (first and first.signs) or self._is_habit(first):
            return
        window = recent.window(start := int(first.hits[0]), stop)
        rule = describe(window, recent.baseline.rows, seed)
        if (found := recent.candidate(rule, max(2 * start - stop, 0), stop)) and found.signs:
            number = self.attacks[-1].number + 1 if self.attacks else 1
            now = int(recent.rows.time[surge.last])
            attack = Attack(number, rule, now, now, self.cursor, self.cursor, self.cursor, now)
            self._open.append(attack)
            self.attacks = [*self.attacks[1 - _MOST_KEPT :], attack]
            self._adopt(recent, attack, found, stop)
        else:
            self._rest(stop - start)

    def _is_habit(self, found: Candidate) -> bool:
        """Whether it is only the sameness of an earlier attack that the baseline is to take in."""
        if not set(found.signs) <= SAMENESS:
            return False
        rows, names = found.recent[found.hits], {*self._columns.numbers, *self._columns.keys}
        return any(
            matching(attack.rule, rows).mean() > 0.5
            for attack in self.attacks
            if attack.becomes_usual and attack.seen + MONTH > rows.time[-1]
            if attack.rule and names.issuperset(clause.column for clause in attack.rule)
        )

    def _rest(self, width: int) -> None:
        """Many slices surge together, and a search for a rule is too slow to run for each."""
        self._rested_at = self.cursor + min(max(width // 8, 4), 32)

    def _refine(self, recent: Recent, attack: Attack, stop: int, *seeds: Rule) -> None:
        own = np.flatnonzero(recent.marks[:stop] == attack.number)
        attack.postpone_refining()
        if len(own) < FEWEST_PAYMENTS:
            return
        window = recent.window(start := int(own[0]), stop, attack.number)
        rule = describe(window, recent.baseline.rows, attack.rule, *seeds)
        found = recent.candidate(rule, max(2 * start - stop, 0), stop, attack.number)
        # The search may have wandered off to another surge that is going on at the same time.
        if found and found.signs and 2 * np.isin(own, found.hits).sum() >= len(own):
            self._adopt(recent, attack, found, stop)

    def _adopt(self, recent: Recent, attack: Attack, found: Candidate, stop: int) -> None:
        """Gives an attack this rule, and the recent payments that it matches."""
        hits, baseline, first = found.hits, recent.baseline, recent.first
        own = np.flatnonzero(recent.marks == attack.number)
        began = int(recent.rows.time[hits[0]])
        if len(own) == attack.payments:  # Otherwise it began before the recent rows.
            attack.started = min(began, attack.detected)
        now = int(recent.rows.time[self.cursor - first - 1])
        self._mark(recent, None, np.setdiff1d(own, hits), now)
        self._mark(recent, attack, np.setdiff1d(hits, own), now)

        def spelling(field: str, key: int) -> str:
            has_it = np.flatnonzero(recent.rows.column(f"field {field}")[:stop] == np.uint64(key))
            return self._category(field, first + int(has_it[-1])) if len(has_it) else ""

        if found.rule != attack.rule or not attack.when:
            attack.rule, attack.when = found.rule, written(found.rule, self._columns, spelling)
        attack.signs = list(dict.fromkeys([*attack.signs, *found.signs]))
        attack.usual_share = float(matching(found.rule, baseline.rows).mean())
        attack.good_matches = baseline.good_matches(found.rule, attack.first, attack.started)
        attack.expect_share(len(hits) / found.width)
        attack.stop = max(attack.stop, first + int(hits[-1]) + 1)
        attack.postpone_refining()
        kept = [p for p in attack.sample if p < first or recent.marks[p - first] == attack.number]
        spread = np.linspace(len(hits) - 1, 0, max(_FIRST_SAMPLE - len(kept), 1)).astype(int)
        new = (first + hits[spread]).tolist() * (len(kept) < _MOST_SAMPLED)
        attack.sample = sorted({*kept, *new})

    def _end(self, recent: Recent, attack: Attack) -> None:
        """Gives back what the rule has matched since the attack was last seen, and closes it."""
        stop, now = max(attack.stop - recent.first, 0), recent.rows.time[self.cursor - recent.first]
        strays = stop + np.flatnonzero(recent.marks[stop:] == attack.number)
        self._mark(recent, None, strays, int(now))
        self._refine(recent, attack, stop)
        attack.sample = [position for position in attack.sample if position < attack.stop]
        self._close(attack)

    def _close(self, attack: Attack) -> None:
        attack.ended = attack.seen if attack.ended is None else attack.ended
        self._open = [other for other in self._open if other is not attack]

    def _mark(self, recent: Recent, attack: Attack | None, rows: Array, now: int | None) -> None:
        """Puts recent rows in an attack, or in none. `now` is None for rows that have just come."""
        if not len(rows):
            return
        suspects, positions = self._ledger.suspects, recent.first + rows
        times, sign = recent.rows.time[rows], 1 if attack else -1
        in_doubt = np.full(len(rows), bool(attack and attack.is_fraud is not False))
        if now is not None and self.withholds:
            is_young = times + self.patience > now
            in_doubt = np.where(is_young, in_doubt, suspects.are_in_doubt(positions))
        owner = attack or self.numbered(int(recent.marks[rows[0]]))
        assert owner
        owner.payments += sign * len(rows)
        owner.first = min(owner.first, int(positions[0]))
        owner.reach = max(owner.reach, int(positions[-1]) + 1)
        if self._columns.amount:  # A sum of whole cents does not depend on its order.
            cents = np.nansum(np.rint(recent.rows.numbers[0, rows].astype(np.float64) * 100))
            owner.amount = (round(owner.amount * 100) + sign * float(cents)) / 100
        recent.marks[rows] = number = attack.number if attack else 0
        suspects.mark(positions, times, number, in_doubt)

    def _category(self, field: str, position: int) -> str:
        """Returns a row's value of a category, as it was spelt."""
        batch, fields = self._undecided, self._settings.fields
        if batch is not None and (row := position - self._ledger.rows.stop + len(batch)) >= 0:
            return str(batch.nominals[fields.categorical.index(field)][row].as_py())
        first, table = self._ledger.served(position)
        features: pa.ChunkedArray = table["features"][position - first :][:1]
        if field not in features.type.names:
            return ""
        return str(pc.struct_field(features, [field])[0].as_py() or "")

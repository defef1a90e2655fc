"""What the ledger holds for the coming payments, worked out before they come."""

from bisect import bisect_right

import numpy as np

from streamfraud.engine.engine import Engine
from streamfraud.features.events import EventStage
from streamfraud.features.rolling import OUTCOME
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.program import Program
from streamfraud.primitives.records import records


class Queue:
    """Records that fall due in order, as bytes for a `StagePlan`. `done` have been taken."""

    def __init__(self, due: Array, rows: Array) -> None:
        self._due: list[int] = [*due.tolist(), -NEVER]
        self.first_due = self._due[0]
        self._rows, self._size, self.done = rows.tobytes(), rows.itemsize, 0

    def count_until(self, clock: int) -> int:
        return bisect_right(self._due, clock, self.done) - self.done

    def pop(self, clock: int) -> bytes | None:
        if self._due[self.done] > clock:
            return None
        self.done += 1
        return self._rows[(self.done - 1) * self._size : self.done * self._size]


class LookAhead:
    """The ids that the ledger knows, and the rows that mature and the events that count next.

    Before the event time `horizon`, nothing else reaches the features unless a step brings it. It
    reads the engine once and changes nothing, and stays true while the ledger only gains payments.
    """

    def __init__(self, engine: Engine, dtype: np.dtype[np.void], most: int) -> None:
        ledger, self._most = engine.ledger, most
        outcomes, matured_by = engine.joiner.coming(most, engine.watermark)
        columns = {name: getattr(outcomes, name) for name in (*(OUTCOME.names or ()), "keys")}
        rows = records(dtype, len(outcomes.time), numbers=outcomes.numbers, **columns)
        if (
            attacks := engine.monitors.attacks
        ).withholds:  # An attack's rows do not mature as good.
            assert outcomes.position is not None
            matured_by = min(matured_by, attacks.settled_until)
            rows = rows[~ledger.suspects.are_in_doubt(outcomes.position)]
        self.maturing = Queue(rows["clock"], rows)

        events, counted_by = engine.follower.coming(most)
        due, rows = outcomes.clock[:0], rows[:0]
        for stage in engine.scorer.stages if events else ():
            if events and isinstance(stage, EventStage):
                at, keys = stage.fed_by(events)
                due = events.time[at]
                rows = records(dtype, len(at), time=due, series_key=keys)
        self.events, self.horizon = Queue(due, rows), min(matured_by, counted_by)

        self._first_due = min(self.maturing.first_due, self.events.first_due)

        self._program, self._key = Program(), np.zeros(1, np.uint64)
        pools = [pool for pool in (engine.joiner.orphans, *engine.follower.matcher.pools) if pool]
        self._found = found = np.full(1 + len(pools), -1)
        self._unsearched_until = ledger.plan_earlier(self._program, self._key, found[:1])
        for place, pool in enumerate(pools, 1):
            pool.plan_find(self._program, self._key, found[place : place + 1])
        self._nowhere = found.tobytes()

    def count_until(self, clock: int) -> int:
        """Returns how many rows mature, and how many events count, by this event time."""
        if clock < self._first_due:
            return 0
        return self.maturing.count_until(clock) + self.events.count_until(clock)

    def is_half_used(self, payments: int) -> bool:
        return 2 * max(payments, self.maturing.done) >= self._most

    def may_know(self, key: int, time: int) -> bool:
        """Whether a payment may repeat a stored one, or a label or an event may wait for it."""
        self._key[0] = key
        self._program.run()
        return time <= self._unsearched_until or self._found.tobytes() != self._nowhere

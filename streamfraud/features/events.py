"""Features that count payments' statuses and customers' activities.

A series is one kind of event, counted for one entity or for all traffic. It has features only once
such an event has come, so a stream without events pays nothing.
"""

import re
from collections.abc import Iterable
from functools import cache

import numpy as np

from streamfraud.config import Settings
from streamfraud.domain.timeline import COUNTED, STATUSES, Activities, CountedEvents, Kind
from streamfraud.features.packed import PackedState
from streamfraud.features.rolling import BUCKETS, IDLE_SPANS, LATEST, TOUCHED
from streamfraud.features.single import Single
from streamfraud.features.stages import Batch
from streamfraud.primitives.compiled import Array, lean_kernel
from streamfraud.primitives.durations import DAY, HOUR, NEVER, format_duration
from streamfraud.primitives.hashing import derive_key
from streamfraud.primitives.program import Program
from streamfraud.primitives.records import RecordColumn

ALL_TRAFFIC = "all traffic"
Series = tuple[str, str]  # The entity or ALL_TRAFFIC, and the kind of event.

_IS_STATUS = np.isin(list(Kind), STATUSES)
_ACTIVITY_FEATURE = re.compile(r".*: (?:hours since ([^ A-Z]+)|([^ A-Z]+) events in \S+)")


def series_in(events: Array, activities: Activities | None) -> set[Series]:
    """The series that these events feed. Any status starts those of all the counted statuses."""
    found = set[Series]()
    if _IS_STATUS[events["kind"]].any():
        found |= {(ALL_TRAFFIC, name) for name in COUNTED.values()}
    if not activities:
        return found
    for kind in np.unique(activities.kind):
        is_named = activities.keys[activities.kind == kind].any(axis=0)
        named = [name for name, yes in zip(activities.entities, is_named, strict=True) if yes]
        found |= {(subject, kind.decode()) for subject in [*named, ALL_TRAFFIC]}
    return found


def within_limit(activities: Activities, settings: Settings) -> Array:
    """Marks the activities whose kinds are among the first `limits.activity_kinds` to come."""
    known = [kind.encode() for kind in _activity_kinds(settings.event_series)]
    kinds = list(dict.fromkeys([*known, *activities.kind.tolist()]))
    return np.isin(activities.kind, kinds[: max(settings.limits.activity_kinds, len(known))])


def _activity_kinds(series: Iterable[Series]) -> set[str]:
    return {kind for _, kind in series} - set(COUNTED.values())


def before_any_event(settings: Settings, name: str) -> float | None:
    """The value of a feature whose series has had no event, or None if it is no event feature."""
    if settings.features.fleet:
        return None
    kinds = [*COUNTED.values()]
    if activity := _ACTIVITY_FEATURE.fullmatch(name):
        kinds.append(activity[1] or activity[2])
    for subject in _subjects(settings):
        for kind in kinds:
            if name in (names := _names(settings, subject, kind)):
                return np.nan if name == names[-1] else 0.0
    return None


def _subjects(settings: Settings) -> list[str]:
    return [*settings.fields.entities, ALL_TRAFFIC]


def _series(settings: Settings) -> list[Series]:
    """The series that have features, in an order that does not depend on which came first."""
    seen = settings.event_series
    statuses = [name for name in COUNTED.values() if (ALL_TRAFFIC, name) in seen]
    return [
        (subject, kind)
        for subject in _subjects(settings)
        for kind in [*statuses, *sorted(_activity_kinds(s for s in seen if s[0] == subject))]
    ]


def _spans(settings: Settings) -> list[int]:
    """Card testing and account takeovers are over within an hour, so that is always a span."""
    return sorted({HOUR, *settings.features.spans})


def _names(settings: Settings, subject: str, kind: str) -> list[str | None]:
    """A name for each span's count and for the hours since, or None where there is no feature.

    A count of all traffic over more than a day would tell a model little but the date.
    """
    is_status = kind in COUNTED.values()
    counted = f"{subject}: {kind if is_status else f'{kind} events'} in "
    counts = [
        counted + format_duration(span) if subject != ALL_TRAFFIC or span <= DAY else None
        for span in _spans(settings)
    ]
    return [*counts, None if is_status else f"{subject}: hours since {kind}"]


class EventStage:
    """Counts each series by key. One table holds them all, and only keys that have had an event."""

    def __init__(self, settings: Settings) -> None:
        spans = _spans(settings)
        self._widths = np.array(spans) // BUCKETS
        self._expiry = IDLE_SPANS * max(spans)
        axes = [list(map(format_duration, spans)), list(map(str, range(BUCKETS)))]
        limit = 4 * settings.limits.entities
        self._table = PackedState(2, self._expiry, limit, counts=RecordColumn("i4", axes))
        self.tables = {"events": self._table}
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        """Takes up the series that these settings have, and keeps the counts so far."""
        series, subjects = _series(settings), _subjects(settings)
        names = [name for each in series for name in _names(settings, *each)]
        self.names, self._kept = [*filter(None, names)], np.flatnonzero(list(map(bool, names)))
        self._subjects = subjects
        self._columns = np.array([subjects.index(subject) for subject, _ in series], np.int64)
        self._salts = np.array([_salt(*each) for each in series], np.uint64)

    def roll(self, batch: Batch) -> Array:
        wanted = (self._keys(batch.transactions.keys)[:, self._columns] * self._salts).ravel()
        fed, before, times = wanted[:0], batch.clock[:0], batch.clock[:0]
        if (events := batch.events) and len(events.time):
            at, fed = self.fed_by(events)
            before, times = events.before[at], events.time[at]
        is_held = self._table.has(wanted)
        if len(fed) and len(wanted):
            is_held |= np.isin(wanted, fed)
        found = self._table.slots(np.concatenate([fed, wanted[is_held]]), batch.watermark_before)
        slots = np.full(len(wanted), -1)
        slots[is_held] = found[len(fed) :]
        rows, width = len(batch.clock), len(self._widths) + 1
        out = np.zeros((rows, len(self._salts), width), np.float32)
        _roll(
            self._table["counts"],
            self._table.marks,
            self._widths,
            self._expiry,
            wanted.reshape(out.shape[:2]),
            slots.reshape(out.shape[:2]),
            np.array(batch.transactions.time),
            np.array(batch.clock),
            found[: len(fed)],
            before,
            times,
            out,
        )
        self._table.pack()
        return out.reshape(rows, len(self._salts) * width)[:, self._kept]

    def fed_by(self, events: CountedEvents) -> tuple[Array, Array]:
        """Returns each key that these events count for: the event's index, and the key."""
        kinds, kind_of = np.unique(events.kind, return_inverse=True)
        salts = [[_salt(name, kind.decode()) for name in self._subjects] for kind in kinds]
        keys = self._keys(events.keys) * np.array(salts, np.uint64)[kind_of]
        at, subject = np.nonzero(keys)
        return at, keys[at, subject]

    def plan(self, program: Program, one: Single, features: Array) -> None:
        if not one.rows:
            return
        subjects, wanted = np.ones(len(self._subjects), np.uint64), np.zeros_like(self._salts)
        program.gather(one.keys, range(len(subjects) - 1), subjects[:-1])
        program.call(_salted, subjects, self._columns, self._salts, wanted)
        slots, none = one.slots(program, self._table, wanted, add=False), one.time[:0]
        out = program.fresh(np.zeros((1, len(wanted), len(self._widths) + 1), np.float32))
        self._plan_roll(program, wanted[None], slots[None], *one.moments, none, none, none, out)
        program.gather(out, self._kept, features)

    def plan_event(self, program: Program, one: Single) -> None:
        """Has a program count an event at `one.time`, for `one.series_key`."""
        slots, none = one.slots(program, self._table, one.series_key), one.time[:0]
        payments = np.zeros((0, 0), np.uint64), np.zeros((0, 0), np.int64), none, none
        event = slots, np.zeros(1, np.int64), one.time
        self._plan_roll(program, *payments, *event, np.zeros((0, 0, 0), np.float32))

    def _plan_roll(self, program: Program, *arguments: Array) -> None:
        table = self._table
        program.call(_roll, table["counts"], table.marks, self._widths, self._expiry, *arguments)
        table.plan_pack(program)

    def forget(self, key: np.uint64, met: Array) -> None:
        self._table.drop(self._salts * key)

    def _keys(self, keys: Array) -> Array:
        """Each row's key for each entity, and then the key 1 for all traffic."""
        subjects = np.ones((len(keys), len(self._subjects)), np.uint64)
        subjects[:, :-1] = keys[:, : len(self._subjects) - 1]
        return subjects


@cache
def _salt(subject: str, kind: str) -> int:
    """An odd number. An entity's key times this is its key in the series."""
    return int(derive_key(subject, kind)[0]) | 1


@lean_kernel
def _salted(subjects: Array, columns: Array, salts: Array, out: Array) -> None:
    for at in range(len(out)):
        out[at] = subjects[columns[at]] * salts[at]


@lean_kernel
def _roll(
    counts: Array,
    marks: Array,
    widths: Array,
    expiry: int,
    keys: Array,
    slots: Array,
    times: Array,
    clocks: Array,
    event_slots: Array,
    before: Array,
    event_times: Array,
    out: Array,
) -> None:
    """Fills `out`, of shape (rows, series, spans + 1), with the counts and the hours since.

    An event is counted in the bucket of its own time, so the order of arrival does not matter.
    """
    done, spans = 0, len(widths)
    for row in range(len(times) + 1):
        while done < len(before) and before[done] <= row:
            slot, time = event_slots[done], event_times[done]
            latest = marks[slot, LATEST]
            for span in range(spans):
                tick = time // widths[span]
                ahead = BUCKETS if latest == NEVER else tick - latest // widths[span]
                for age in range(min(ahead, BUCKETS)):
                    counts[slot, span, (tick - age) % BUCKETS] = 0
                counts[slot, span, tick % BUCKETS] += ahead > -BUCKETS
            marks[slot, LATEST] = marks[slot, TOUCHED] = max(latest, time)
            done += 1
        for series in range(slots.shape[1] if row < len(times) else 0):
            slot, own = slots[row, series], out[row, series]
            own[spans] = np.nan
            if keys[row, series] == 0:
                for span in range(spans):
                    own[span] = np.nan
            elif slot >= 0 and marks[slot, LATEST] >= max(clocks[row] - expiry, NEVER + 1):
                latest = marks[slot, LATEST]
                own[spans] = max(times[row] - latest, 0) / HOUR
                for span in range(spans):
                    tick = latest // widths[span]
                    for age in range(BUCKETS - max(times[row] // widths[span] - tick, 0)):
                        own[span] += counts[slot, span, (tick - age) % BUCKETS]

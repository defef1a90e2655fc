"""Reads files of outcomes and of activities, and dates the statuses that have no time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from io import StringIO
from itertools import islice
from typing import TypeVar

import numpy as np
import pyarrow as pa

from streamfraud.config import Settings
from streamfraud.domain.timeline import EVENT, IDS, REPORTS, UNPAID, Activities, Kind, event_records
from streamfraud.errors import UserError
from streamfraud.expressions.kinds import TIME as TIME_TYPE
from streamfraud.host import host
from streamfraud.intake.events import OUTCOME_FIELDS, EventIntake
from streamfraud.intake.labels import LabelIntake
from streamfraud.intake.problems import SKIPPED, Problems
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER, SECOND
from streamfraud.primitives.hashing import as_row_numbers, hash_ids
from streamfraud.primitives.keys import KeyIndex
from streamfraud.primitives.names import fold, words
from streamfraud_connectors.files.batch import FileRows
from streamfraud_connectors.files.formats import Source
from streamfraud_connectors.files.label_columns import TransactionKeys
from streamfraud_connectors.files.notation import Notation
from streamfraud_connectors.files.processor_exports import recognise
from streamfraud_connectors.files.rejects import Rejects
from streamfraud_connectors.files.vocabulary import ID, PAYMENT, STATUS, TIME

# How long after its payment an undated status is taken to be known. Any other takes `labels.delay`.
_DELAYS = {
    Kind.AUTHORIZED: SECOND,
    Kind.ISSUER_DECLINED: SECOND,
    Kind.CHALLENGE_PASSED: 60 * SECOND,
    Kind.CHALLENGE_FAILED: 60 * SECOND,
    Kind.ABANDONED: 1800 * SECOND,
}
T = TypeVar("T", Array, Activities)
_KIND = {"kind", "type", "event", "activity", "action"}


@dataclass
class PastEvents:
    """A history's `EVENT` records, all dated, and its activities, with what to tell the user."""

    outcomes: Array = field(default_factory=lambda: np.empty(0, EVENT))
    activities: Activities | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._index = KeyIndex()
        slots = self._index.add(self.outcomes["id"])
        self._seen = np.zeros(self._index.size + 1, np.uint16)  # The last is for any other id.
        np.bitwise_or.at(self._seen, slots, np.uint16(1) << self.outcomes["kind"].astype("u2"))

    def seen(self, keys: Array) -> Array:
        """For the payment with each key, a bit for each `Kind` of event that it ever has."""
        return np.asarray(self._seen[self._index.find(keys)])


def past_events(
    settings: Settings,
    payments: TransactionKeys,
    outcomes: Sequence[Array],
    activities: Sequence[Activities] = (),
) -> PastEvents:
    """Gathers what was read. Each outcome gets its payment's own id first, and a time."""
    events = np.concatenate([np.empty(0, EVENT), *outcomes])
    paid = _match(events, payments) if len(events) else events["time"]
    if not settings.fields.id:
        events["id"] = as_row_numbers(events["id"])
    notes, warnings = list[str](), list[str]()
    if unmatched := int(np.sum(paid == NEVER)):
        (warnings if 2 * unmatched > len(events) else notes).append(
            f"{unmatched:,} outcomes name no transaction. Ids are compared as text: 007 is not 7."
        )
    # An export may give a refund its payment's time, when no one knew of it yet.
    is_refund = (events["kind"] == Kind.REFUNDED) & (paid != NEVER)
    is_undated = (events["time"] == NEVER) | (is_refund & (events["time"] <= paid))
    delays = np.array([_DELAYS.get(kind, settings.labels.delay) for kind in Kind])
    events["time"] = np.where(is_undated, paid + delays[events["kind"]], events["time"])
    if (is_undated & np.isin(events["kind"], [Kind.REFUNDED, *REPORTS])).any():
        notes.append("A refund without a date is taken to come labels.delay after its payment.")
    events = events[~is_undated | (paid != NEVER)]
    if len(events):
        unpaid = np.isin(events["kind"], UNPAID).sum()
        notes.insert(0, f"{len(events):,} outcomes, of which {unpaid:,} say that a payment failed")
    joined = Activities.join(activities) if activities else None
    if joined:
        kinds = [kind.decode() for kind in np.unique(joined.kind)]
        if len(kinds) > (most := settings.limits.activity_kinds):
            raise UserError(
                f"The activities are of {len(kinds):,} kinds, and limits.activity_kinds is {most}."
                " Each kind adds features: leave out those that say nothing of fraud, or raise it"
            )
        notes.append(f"{len(joined):,} activities: {', '.join(kinds)}")
    return PastEvents(events, joined, notes, warnings)


def read_outcomes(source: Source, settings: Settings, paid: int, rejects: Rejects) -> Array:
    """Reads a file with a payment's id, a status and maybe a time in each row.

    `paid` is the time of any payment, which shows whether numbers are dates.
    """
    fields = settings.fields
    names = source.names([*filter(None, [fields.id]), *OUTCOME_FIELDS])
    if any(recognise(batch.table) for batch in islice(source.read(names), 1)):
        return _read_export(source, names, settings, rejects)
    # Beside the schema's own id, a plain "id" is likely the outcome's.
    id = _column(source, names, "the payment's id", [fields.id], PAYMENT, ID, needed=False)
    id = id or _column(source, names, "the payment's id", ["id"], ID)
    names.remove(id)
    status = _column(source, names, "status", ["status", fields.status], STATUS)
    time = _column(source, names, "time", ["time", fields.time], TIME, needed=False)
    reference = _column(source, names, "reference", ["reference"], needed=False)
    columns = dict(zip(OUTCOME_FIELDS, (id, status, time, reference), strict=True))
    intake, parts = EventIntake(settings, "", paid), []
    for batch in _batches(source, [*filter(None, columns.values())], [time] * bool(time)):
        blank = pa.nulls(len(batch.table))
        raw = pa.table(
            {role: batch.table[name] if name else blank for role, name in columns.items()}
        )
        events = intake.outcomes(raw, host.clock.now(), batch.problems, "file", status)
        parts.append((batch, events[batch.problems.spared(len(events))]))
    return np.concatenate(_usable(source, "outcomes", parts, rejects))


def _read_export(source: Source, names: list[str], settings: Settings, rejects: Rejects) -> Array:
    """Reads a processor's export of disputes, refunds or fraud warnings."""
    parts, intake = [], LabelIntake(settings)
    for batch in source.read(names):
        if export := recognise(batch.table):
            dates = Notation(source, [], ["time"]).convert(pa.table({"time": export.times}))["time"]
            times = intake.times(dates, export.columns["time"], host.clock.now(), batch.problems)
            kept = batch.problems.spared(len(times))
            parts.append(
                (batch, event_records(export.events(times, settings.labels.spellings, kept)))
            )
    return np.concatenate(_usable(source, "outcomes", parts, rejects))


def read_activities(
    source: Source, settings: Settings, secret: str, paid: int, rejects: Rejects
) -> Activities:
    """Reads a file with a kind, a time, any entities and maybe an id in each row."""
    fields, intake = settings.fields, EventIntake(settings, secret, paid)
    names = source.names(intake.activity_fields)
    present = set(map(fold, names))
    columns = {name: name for name in intake.activity_fields if fold(name) in present}
    others = [name for name in names if fold(name) not in map(fold, columns)]
    if "kind" not in columns:
        worded = [name for name in others if not _has(name, ID | TIME)]
        columns["kind"] = _column(source, worded, "kind", [], _KIND)
    times = [name for name, type in intake.deriver.reads if type is TIME_TYPE and name in columns]
    if "time" not in columns and not columns.keys() & fields.derivation.needs([fields.time]):
        columns["time"] = _column(source, others, "time", [], TIME)
    times = [] if fields.time_format else times
    times = list(dict.fromkeys(columns[name] for name in [*times, "time"] if name in columns))
    parts = []
    for batch in _batches(source, list(columns.values()), times):
        raw = pa.table({role: batch.table[name] for role, name in columns.items()})
        activities = intake.activities(raw, host.clock.now(), batch.problems)
        parts.append((batch, activities.take(batch.problems.spared(len(activities)))))
    activities = Activities.join(_usable(source, "activities", parts, rejects))
    if fields.entities and not activities.keys.any():
        raise UserError(
            f"{source.path} names no entity. Give it a column for any of these, under the same"
            f" name: {', '.join(intake.entity_fields)}"
        )
    return activities


def _batches(source: Source, wanted: list[str], times: list[str]) -> Iterator[FileRows]:
    return Notation(source, [], times).read(lambda: source.read(wanted))


def _usable(
    source: Source, what: str, parts: list[tuple[FileRows, T]], rejects: Rejects
) -> list[T]:
    """Lists the rejected rows, and returns the others. Raises a UserError if too many are lost."""
    own = Rejects(StringIO())
    for batch, _ in parts:
        problems = Problems({row: why for row, why in batch.problems.items() if why != SKIPPED})
        own.add(batch := replace(batch, problems=problems))
        rejects.add(batch, f"in the {what}, ")
    if not (kept := sum(len(usable) for _, usable in parts)):
        raise UserError(f"{source.path} holds no usable row of {what}{own.commonest()}")
    own.check_share(source.path, kept, advice="")
    return [usable for _, usable in parts]


def _has(name: str, vocabulary: set[str]) -> bool:
    return bool(vocabulary & set(words(name)))


def _column(
    source: Source,
    names: list[str],
    role: str,
    usual: list[str | None],
    *vocabularies: set[str],
    needed: bool = True,
) -> str:
    """Finds the column with a `usual` name, or else the one with a word of each vocabulary."""
    for name in filter(None, usual):
        if found := [other for other in names if fold(other) == fold(name)]:
            return found[0]
    found = [name for name in names if vocabularies and all(_has(name, v) for v in vocabularies)]
    if len(found) > 1:
        listed = " or ".join(map(repr, found))
        raise UserError(f"{source.path}: {listed} could hold {role}. Rename the one that does")
    if needed and not found:
        raise UserError(f"{source.path} has no column for {role}. Is its first row a header?")
    return found[0] if found else ""


def _match(events: Array, payments: TransactionKeys) -> Array:
    """Puts each payment's own id first among an event's. Returns the payments' times, or NEVER."""
    index = KeyIndex()
    slots = [index.add(events[name]) for name in IDS]
    times = np.full(index.size + 1, NEVER)
    for part in payments():
        found = index.find(hash_ids(part["id"].combine_chunks()))
        times[found[found >= 0]] = part["time"].to_numpy()[found >= 0]
    paid = times[slots[0]]
    for name, own in zip(IDS[1:], slots[1:], strict=True):
        at = np.flatnonzero((paid == NEVER) & (times[own] != NEVER))
        events[IDS[0]][at], events[name][at] = events[name][at], events[IDS[0]][at]
        paid[at] = times[own[at]]
    return np.asarray(paid)

"""A file of past transactions, cleaned, put in time order, and paired with its labels."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.errors import UserError
from streamfraud.events import FRAUD, LABELS, UNKNOWN, label_table
from streamfraud.intake.intake import Intake, Problems
from streamfraud.ledger.outcomes import outcome
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, NEVER, SECOND
from streamfraud.settings import Settings
from streamfraud.settings.data import Schema
from streamfraud_connectors.files.chargebacks import Chargebacks, read_chargebacks
from streamfraud_connectors.files.formats import Source
from streamfraud_connectors.files.notation import Notation
from streamfraud_connectors.files.rejects import Rejects
from streamfraud_connectors.files.sorting import SortBuffer

_LABEL, _KNOWN, INCUMBENT = "$label", "$known", "$incumbent"


@dataclass
class History:
    """`chunks` yields clean transactions, with the labels to hand over no later than them.

    `labelled_until` is the time after which a lack of a label says nothing yet, if there is one.
    `rejects` is a CSV file that lists the rejected rows. It lasts while the history is open.
    """

    chunks: Iterable[tuple[pa.Table, pa.Table]]
    rows: int
    rejected: Counter[str] = field(default_factory=Counter)
    labelled_until: int | None = None
    rejects: Path | None = None
    chargebacks: Chargebacks | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class _Dates:
    """What `schema.label_time` held: its latest, and how many frauds it dated, and how soon."""

    latest: int = NEVER
    frauds: int = 0
    undated: int = 0
    early: int = 0

    def add(self, known: Array, paid: Array, fraud: Array) -> None:
        self.latest = int(known.max(initial=self.latest))
        self.frauds += int(fraud.sum())
        self.undated += int(np.sum(fraud & (known == NEVER)))
        self.early += int(np.sum(fraud & (known != NEVER) & (known <= paid)))

    def notes(self, column: str | None) -> Iterator[str]:
        if self.undated:
            yield f"{self.undated:,} frauds have no {column!r}, so each is known after labels.delay"
        if self.early > self.frauds / 2:
            yield f"{column!r} is mostly no later than the transaction, which flatters a backtest"


@contextmanager
def open_history(path: Path, settings: Settings, labels: Path | None = None) -> Iterator[History]:
    """Rows pass through a temporary file, so memory does not grow with their number."""
    intake, chargebacks, dates = Intake(settings), None, _Dates()
    source = Source(path, settings.files, settings.limits)
    label_source = labels and Source(labels, settings.files, settings.limits)
    if label_source:
        label_source.names()  # A mistyped path should not wait for a long read.
    with TemporaryDirectory(prefix="streamfraud-") as folder:
        listing = Path(folder, "rejected.csv")
        with listing.open("w", encoding="utf-8", errors="replace", newline="") as file:
            rejects = Rejects(file)
            buffer = SortBuffer(
                Path(folder), _clean(source, settings, None if labels else dates, rejects)
            )
            if not buffer.rows:
                raise UserError(f"{path} holds no usable transaction{rejects.commonest()}")
            _check_unit(path, settings.fields, buffer)
            if label_source:
                chargebacks = read_chargebacks(label_source, settings, buffer.keys, rejects)
        given, known, notes = LABELS.empty_table(), None, [*dates.notes(settings.fields.label_time)]
        if chargebacks:
            given, notes = chargebacks.labels, chargebacks.notes
        if chargebacks or dates.latest != NEVER:
            known = int(given["time"].to_numpy().max(initial=max(buffer.newest, dates.latest)))
            known -= settings.labels.maturity
        chunks = _with_labels(buffer, given, settings, intake.id)
        yield History(chunks, buffer.rows, rejects.counts, known, listing, chargebacks, notes)


def _clean(
    source: Source, settings: Settings, dates: _Dates | None, rejects: Rejects
) -> Iterator[pa.Table]:
    """Without `dates` to fill in, the labels come from another file."""
    intake, fields, first = Intake(settings), settings.fields, 0
    label, dated = (fields.label, fields.label_time) if dates else (None, None)
    wanted = [*intake.columns[fields.id is None :], *filter(None, [label, dated, fields.incumbent])]
    numbers = [*fields.numbers, *filter(None, [fields.incumbent])]
    times = [] if fields.time_format else [fields.time, *filter(None, [dated])]
    for batch in Notation(source, [*numbers, *times], times).read(wanted):
        raw, problems = batch.table, batch.problems
        if fields.id is None:
            raw = raw.append_column(intake.id, pa.array(np.arange(first, first + len(raw))))
        clean = intake.clean(raw, time.time_ns() // 1000, problems)
        verdicts = np.full(len(raw), UNKNOWN, np.int8)
        if label:
            verdicts = intake.verdicts(raw[label], label, problems)
        if dates and dated:
            known = intake.times(raw[dated], dated, time.time_ns() // 1000, problems)
            if not label:  # Only a disputed payment has a date of dispute.
                verdicts[known != NEVER] = FRAUD
            paid, kept = clean[fields.time].cast(pa.int64()).to_numpy(), problems.spared(len(raw))
            dates.add(known[kept], paid[kept], verdicts[kept] == FRAUD)
            clean = clean.append_column(_KNOWN, pa.array(known, mask=known == NEVER))
        clean = clean.append_column(_LABEL, pa.array(verdicts))
        if name := fields.incumbent:
            clean = clean.append_column(INCUMBENT, intake.numbers(raw[name], name, Problems()))
        rejects.add(batch)
        first += len(raw)
        yield clean.filter(problems.spared(len(raw)))


def disguised_dates(least: float, most: float) -> tuple[str, str] | None:
    """The key and value that would read numbers in this range as dates, if any would."""
    if 36_526 <= least <= most <= 25_570 + time.time() * SECOND / DAY:  # Since 2000.
        return "time_unit", "excel"
    if 1990_01_01 <= least <= most <= 2099_12_31 and most - least < 10_00_00:
        return "time_format", "%Y%m%d"
    return None


def _check_unit(path: Path, fields: Schema, buffer: SortBuffer) -> None:
    guess = disguised_dates(buffer.oldest / SECOND, buffer.newest / SECOND)
    if guess and not {"time_unit", "time_format"} & fields.model_fields_set:
        raise UserError(
            f"{path}: the numbers in column {fields.time!r} look like dates, not seconds."
            f' Set schema.{guess[0]} = "{guess[1]}", or schema.time_unit = "s" if they are seconds'
        )


def _with_labels(
    buffer: SortBuffer, given: pa.Table, settings: Settings, id: str
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """A label with no time of its own becomes known `labels.delay` after its transaction.

    A verdict takes `labels.review_delay`, if that is set.
    """
    is_timed = given["time"].to_numpy() != NEVER
    timed, untimed = given.filter(is_timed).sort_by("time"), given.filter(~is_timed)[::-1]
    silent = [UNKNOWN, outcome(UNKNOWN, True, settings.labels.presumed)]  # These go without saying.
    left, delay, review_delay = buffer.rows, settings.labels.delay, settings.labels.review_delay
    delays = {False: delay, True: delay if review_delay is None else review_delay}
    kinds = {review: untimed.filter(untimed["review"].to_numpy() == review) for review in delays}
    for table in buffer.in_time_order():
        verdicts, times = table[_LABEL], table[settings.fields.time].cast(pa.int64())
        due = pc.add(times, delay)
        if _KNOWN in table.column_names:
            due = pc.coalesce(table[_KNOWN], due)
        labels = [
            label_table(table[id], due, verdicts.to_numpy()).filter(~np.isin(verdicts, silent))
        ]
        for review, own in kinds.items() if len(untimed) else ():
            said = (
                own["label"].take(pc.index_in(table[id], own["id"])).fill_null(UNKNOWN).to_numpy()
            )
            due = pc.add(times, delays[review])
            labels.append(label_table(table[id], due, said, review).filter(said != UNKNOWN))
        left -= len(table)
        until = times[-1].as_py() if left else -NEVER
        count = int(np.searchsorted(timed["time"].to_numpy(), until, "right"))
        yield table, pa.concat_tables([timed[:count], *labels])
        timed = timed[count:]

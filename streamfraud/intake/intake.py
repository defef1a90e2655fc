"""Maps the user's fields to transactions and labels, the same way for a file and for a topic.

A reason for rejecting a row names the field and never the value, which may be a card number.
"""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.events import TIME, UNKNOWN, VOID, Transactions, label_table
from streamfraud.intake.values import as_mask, as_numbers, as_text, as_verdicts, is_review, is_text
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, NEVER, SECOND
from streamfraud.primitives.hashing import derive_key, hash_ids, hash_text
from streamfraud.settings import Settings

_MICROS = {"s": SECOND, "ms": 1000, "us": 1, "ns": 0.001}
_EXCEL_EPOCH = 25_569  # 1970-01-01, as a spreadsheet numbers its days.
_EARLIEST = -70 * 365 * 86_400 * SECOND  # About 1900.
_LARGEST = 1e18  # Squares of amounts are summed in float32.
_HAS_OFFSET = r"[T ]\d[\d:.,]*\s?([zZ]|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
_ROUNDED = r"^\d(\.\d+)?E\+\d\d$"


class Problems(dict[int, str]):
    """The first thing wrong with each rejected row."""

    def note(self, rows: Array, reason: str) -> None:
        for row in np.flatnonzero(rows).tolist():
            self.setdefault(row, reason)

    def spared(self, rows: int) -> Array:
        keep = np.ones(rows, bool)
        keep[list(self)] = False
        return keep


class Intake:
    def __init__(self, settings: Settings, secret: str = "") -> None:
        self._fields, self._limits = settings.fields, settings.limits
        self.id = self._fields.id or "id"
        self.columns = [self.id, self._fields.time, *self._fields.numbers, *self._fields.texts]
        self._spellings = settings.labels.spellings
        self._hash_keys = {field: derive_key(secret, field) for field in self._fields.texts}

    def clean(self, raw: pa.Table, now: int, problems: Problems) -> pa.Table:
        """Give `self.columns` their types, whatever types they came in. No row is dropped yet."""
        fields = self._fields
        time = self.times(raw[fields.time], fields.time, now, problems)
        problems.note(time == NEVER, f"{fields.time} is missing")
        columns = [self._ids(raw[self.id], self.id, problems), pa.array(time, TIME)]
        columns += [self.numbers(raw[field], field, problems) for field in fields.numbers]
        columns += [self._texts(raw[field], field, problems) for field in fields.texts]
        return pa.table(columns, self.columns)

    def transactions(self, clean: pa.Table) -> Transactions:
        fields = self._fields
        columns = {name: clean[name].combine_chunks() for name in self.columns}
        caseless = set(fields.categorical) - set(fields.entities.values())
        texts = columns | {name: pc.utf8_lower(columns[name]) for name in caseless}
        hashes = {name: hash_text(texts[name], key) for name, key in self._hash_keys.items()}
        for name in set(fields.categorical) & set(fields.entities.values()):
            columns[name] = pa.array(hashes[name], mask=hashes[name] == 0).cast(pa.string())
        numbers = [columns[name].to_numpy(zero_copy_only=False) for name in fields.numbers]
        keys = [hashes[name] for name in [*fields.entities.values(), *fields.categorical]]
        return Transactions(
            id=columns[self.id],
            key=hash_ids(columns[self.id]),
            time=columns[fields.time].cast(pa.int64()).to_numpy().copy(),
            numbers=np.array(numbers, np.float32).reshape(len(numbers), len(clean)).T.copy(),
            nominals=[columns[name] for name in fields.categorical],
            keys=np.array(keys, np.uint64).reshape(len(keys), len(clean)).T.copy(),
        )

    def labels(self, raw: pa.Table, now: int, problems: Problems, plain: bool = False) -> pa.Table:
        """Read the columns `id`, `fraud`, `time` and `source`. No row is dropped yet.

        `labels.spellings` cannot turn round a true or false if the rows are `plain`.
        """
        ids = self._ids(raw["id"], "id", problems)
        times = self.times(raw["time"], "time", now, problems)
        verdicts = self.verdicts(raw["fraud"], "fraud", problems)
        if plain:
            literal = pc.index_in(as_text(raw["fraud"]), pa.array(["false", "true"])).fill_null(-1)
            verdicts = np.where(literal.to_numpy() < 0, verdicts, literal)
        verdicts = np.where(verdicts == UNKNOWN, VOID, verdicts).astype(np.int8)
        return label_table(ids, times, verdicts, is_review(raw["source"]))

    def verdicts(self, column: pa.ChunkedArray, field: str, problems: Problems) -> Array:
        verdicts, unread = as_verdicts(column, self._spellings)
        problems.note(unread, f"{field} is not true, false, 1, 0 or a word in labels.spellings")
        return verdicts

    def numbers(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        values, unread = as_numbers(column)
        problems.note(unread, f"{field} is not a number")
        too_large = np.abs(values) > _LARGEST
        problems.note(too_large, f"{field} is beyond ±{_LARGEST:g}")
        return pa.array(np.where(too_large, np.nan, values))

    def times(self, column: pa.ChunkedArray, field: str, now: int, problems: Problems) -> Array:
        """Microseconds since the epoch, and NEVER where there is no time."""
        if is_text(column) and not self._fields.time_format:
            with suppress(pa.ArrowInvalid):  # Arrow is far quicker, but reads all rows or none.
                column = column.cast(TIME)
        if column.type == TIME:
            time = np.copy(column.cast(pa.int64()).fill_null(NEVER).to_numpy())
        elif pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            time = self._from_moments(pd.DatetimeIndex(column.to_pandas()))
        else:
            counts, spelt_out = as_numbers(column)
            time = self._from_counts(counts)
            if self._fields.time_format:
                spelt_out |= ~np.isnan(counts)
            if spelt_out.any():
                time[spelt_out] = self._from_text(as_text(column).filter(spelt_out))
            problems.note(
                spelt_out & (time == NEVER),
                f"{field} is not ISO 8601, a number of schema.time_unit, or in schema.time_format",
            )
        problems.note(
            time > now + self._limits.future,
            f"{field} is in the future; check schema.time_unit and schema.timezone",
        )
        problems.note((time != NEVER) & (time < _EARLIEST), f"{field} is before the year 1900")
        return time

    def _ids(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        ids = self._texts(column, field, problems)
        problems.note(as_mask(ids.is_null()), f"{field} is missing")
        return ids

    def _texts(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        values, limit = as_text(column), self._limits.text_bytes
        too_long = pc.binary_length(values).to_numpy(zero_copy_only=False) > limit
        problems.note(too_long, f"{field} is longer than limits.text_bytes ({limit})")
        if is_text(column) and field not in self._fields.categorical:
            rounded = as_mask(pc.match_substring_regex(values, _ROUNDED))
            problems.note(rounded, f"{field} has lost digits to a spreadsheet, as in 4.11E+15")
        return values

    def _from_counts(self, counts: Array) -> Array:
        if self._fields.time_unit == "excel":  # It keeps only milliseconds, and knows no zone.
            micros = ((counts.clip(0, 1e5) - _EXCEL_EPOCH) * (DAY / 1000)).round() * 1000
            return self._from_moments(pd.to_datetime(micros, unit="us"))
        micros = (counts.clip(-1e30, 1e30) * _MICROS[self._fields.time_unit]).round()
        return np.where(np.isnan(micros), NEVER, micros.clip(NEVER // 2, -NEVER // 2)).astype("i8")

    def _from_text(self, text: pa.Array) -> Array:
        time = np.full(len(text), NEVER)
        has_offset = as_mask(pc.match_substring_regex(text, _HAS_OFFSET))
        has_digit = as_mask(pc.match_substring_regex(text, r"\d"))  # pandas would read "now".
        for form in filter(None, [self._fields.time_format, "ISO8601"]):
            if form == "ISO8601":
                text = pc.replace_substring_regex(text, r" ?(UTC|GMT|z)$", "Z")
            for aware in (True, False):
                rows = (time == NEVER) & has_digit & ((has_offset | ("%z" in form)) == aware)
                if rows.any():
                    spelt = text.filter(rows).to_numpy(zero_copy_only=False)
                    moments = pd.to_datetime(spelt, format=form, errors="coerce", utc=True)
                    time[rows] = self._from_moments(moments if aware else moments.tz_localize(None))
        return time

    def _from_moments(self, moments: pd.DatetimeIndex) -> Array:
        if moments.tz is None:  # When clocks go back, the repeated hour reads as its first pass.
            summer = np.ones(len(moments), bool)
            moments = moments.tz_localize(self._fields.timezone, summer, "shift_forward")
        return np.where(moments.isna(), NEVER, moments.as_unit("us").asi8)

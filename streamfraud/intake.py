"""Maps the user's fields to transactions and labels, the same way for a file and for a topic.

A reason for rejecting a row names the field and never the value, which may be a card number.
"""

import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.compiled import Array
from streamfraud.durations import DAY, NEVER, SECOND
from streamfraud.events import FRAUD, LABELS, LEGITIMATE, TIME, UNKNOWN, VOID, Transactions
from streamfraud.hashing import derive_key, hash_ids, hash_text
from streamfraud.settings import Settings

_MICROS = {"s": SECOND, "ms": 1000, "us": 1, "ns": 0.001}
_EXCEL_EPOCH = 25_569  # 1970-01-01, as a spreadsheet numbers its days.
_EARLIEST = -70 * 365 * 86_400 * SECOND  # About 1900.
_LARGEST = 1e18  # Squares of amounts are summed in float32.
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_HAS_OFFSET = r"[T ]\d[\d:.,]*\s?([zZ]|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
_ROUNDED = r"^\d(\.\d+)?E\+\d\d$"
_GAPS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "?"])
# How exports spell what JSON has a word for. NA is not among them: it is also Namibia.
_LITERALS = {
    **dict.fromkeys(["", "null", "NULL", "\\N", "nan", "NaN"]),
    **dict.fromkeys(["True", "TRUE"], "true"),
    **dict.fromkeys(["False", "FALSE"], "false"),
}
_SPELT, _MEANT = pa.array(list(_LITERALS)), pa.array(list(_LITERALS.values()))
_SPELLINGS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "fraud", "fraudulent", "chargeback"], FRAUD),
    **dict.fromkeys(["0", "false", "f", "no", "n", "legit", "legitimate", "genuine"], LEGITIMATE),
    **dict.fromkeys(["not fraud", "not_fraud", "non-fraud", "nonfraud"], LEGITIMATE),
}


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

    def labels(self, raw: pa.Table, now: int, problems: Problems) -> pa.Table:
        """Read the columns `id`, `fraud` and `time`. No row is dropped yet."""
        ids = self._ids(raw["id"], "id", problems)
        times = self.times(raw["time"], "time", now, problems)
        verdicts = self.verdicts(raw["fraud"], "fraud", problems)
        return pa.table([ids, times, np.where(verdicts == UNKNOWN, VOID, verdicts)], schema=LABELS)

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
        problems.note(_mask(ids.is_null()), f"{field} is missing")
        return ids

    def _texts(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        values, limit = as_text(column), self._limits.text_bytes
        too_long = pc.binary_length(values).to_numpy(zero_copy_only=False) > limit
        problems.note(too_long, f"{field} is longer than limits.text_bytes ({limit})")
        if is_text(column) and field not in self._fields.categorical:
            rounded = _mask(pc.match_substring_regex(values, _ROUNDED))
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
        has_offset = _mask(pc.match_substring_regex(text, _HAS_OFFSET))
        has_digit = _mask(pc.match_substring_regex(text, r"\d"))  # pandas would read "now".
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


def as_text(column: pa.ChunkedArray) -> pa.Array:
    """5411, 5411.0 and " 5411" are one value, and an empty text is a missing one."""
    values = column.combine_chunks()
    if pa.types.is_floating(values.type):  # Arrow would write a long whole number with an exponent.
        values = pc.if_else(pc.is_nan(values), None, values.cast(pa.float64()))
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        digits = values.cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(whole, digits, values.cast(pa.string()))
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    if pc.ends_with(text, ".0").true_count:
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    if pc.string_is_ascii(text).false_count:  # An accent may be a character of its own.
        text = pa.array([v and unicodedata.normalize("NFC", v) for v in text.to_pylist()])
    if (literal := pc.index_in(text, _SPELT)).null_count < len(text):
        text = pc.if_else(literal.is_valid(), _MEANT.take(literal), text)
    return text


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def as_verdicts(column: pa.ChunkedArray, spellings: dict[str, bool]) -> tuple[Array, Array]:
    """Each label, UNKNOWN where missing, and which of those held a word that is not known."""
    own = {word.lower(): FRAUD if fraud else LEGITIMATE for word, fraud in spellings.items()}
    known, words = _SPELLINGS | own, pc.utf8_lower(as_text(column))
    spelling = pc.index_in(words, pa.array(list(known))).fill_null(-1).to_numpy()
    return np.array([*known.values(), UNKNOWN], np.int8)[spelling], (spelling < 0) & ~_is_gap(words)


def as_numbers(column: pa.ChunkedArray) -> tuple[Array, Array]:
    """The values, NaN where missing, and which of those held something other than a number."""
    unread, kind = np.zeros(len(column), bool), column.type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        text = pc.utf8_lower(as_text(column))
        text = pc.if_else(
            pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text)
        )
        is_number = pc.match_substring_regex(text, _NUMBER)
        unread, column = ~_mask(is_number) & ~_is_gap(text), pc.if_else(is_number, text, None)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), unread


def _is_gap(lowered: pa.Array) -> Array:
    return _mask(pc.is_in(lowered.fill_null(""), _GAPS))


def _mask(flags: pa.Array) -> Array:
    flags = flags.fill_null(False) if flags.null_count else flags
    return np.asarray(flags.to_numpy(zero_copy_only=False))

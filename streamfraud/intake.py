"""Maps the user's fields to transactions and labels, the same way for a file and for a topic.

A reason for rejecting a row names the field and never the value, which may be a card number.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.compiled import Array
from streamfraud.durations import NEVER, SECOND
from streamfraud.events import FRAUD, LABELS, LEGITIMATE, TIME, UNKNOWN, VOID, Transactions
from streamfraud.hashing import derive_key, hash_ids, hash_text
from streamfraud.settings import Settings

_MICROS = {"s": SECOND, "ms": 1000, "us": 1, "ns": 0.001}
_EARLIEST = -70 * 365 * 86_400 * SECOND  # About 1900.
_LARGEST = 1e18  # Squares of amounts are summed in float32.
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_HAS_OFFSET = r"[T ]\d[\d:.,]*\s?([zZ]|[-+]\d\d(:?\d\d)?)$"
_GAPS = pa.array(["", "na", "n/a", "nan", "null", "none"])
_SPELLINGS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "fraud", "fraudulent", "chargeback"], FRAUD),
    **dict.fromkeys(["0", "false", "f", "no", "n", "legit", "legitimate", "genuine"], LEGITIMATE),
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
        self._hash_keys = {field: derive_key(secret, field) for field in self._fields.texts}

    def clean(self, raw: pa.Table, now: int, problems: Problems) -> pa.Table:
        """Give `self.columns` their types, whatever types they came in. No row is dropped yet."""
        fields = self._fields
        time = self._times(raw[fields.time], fields.time, now, problems)
        problems.note(time == NEVER, f"{fields.time} is missing")
        columns = [self._ids(raw[self.id], self.id, problems), pa.array(time, TIME)]
        columns += [self.numbers(raw[field], field, problems) for field in fields.numbers]
        columns += [self._texts(raw[field], field, problems) for field in fields.texts]
        return pa.table(columns, self.columns)

    def transactions(self, clean: pa.Table) -> Transactions:
        fields = self._fields
        columns = {name: clean[name].combine_chunks() for name in self.columns}
        hashes = {name: hash_text(columns[name], key) for name, key in self._hash_keys.items()}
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
        times = self._times(raw["time"], "time", now, problems)
        verdicts = self.verdicts(raw["fraud"], "fraud", problems)
        return pa.table([ids, times, np.where(verdicts == UNKNOWN, VOID, verdicts)], schema=LABELS)

    def verdicts(self, column: pa.ChunkedArray, field: str, problems: Problems) -> Array:
        words = pc.utf8_lower(as_text(column))
        spelling = pc.index_in(words, pa.array(list(_SPELLINGS))).fill_null(-1).to_numpy()
        problems.note((spelling < 0) & ~_is_gap(words), f"{field} is not true, false, 1 or 0")
        return np.array([*_SPELLINGS.values(), UNKNOWN], np.int8).take(spelling)

    def numbers(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        values, unread = _as_numbers(column)
        problems.note(unread, f"{field} is not a number")
        too_large = np.abs(values) > _LARGEST
        problems.note(too_large, f"{field} is beyond ±{_LARGEST:g}")
        return pa.array(np.where(too_large, np.nan, values))

    def _ids(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        ids = self._texts(column, field, problems)
        problems.note(_mask(ids.is_null()), f"{field} is missing")
        return ids

    def _texts(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        values, limit = as_text(column), self._limits.text_bytes
        too_long = pc.binary_length(values).fill_null(0).to_numpy() > limit
        problems.note(too_long, f"{field} is longer than limits.text_bytes ({limit})")
        return values

    def _times(self, column: pa.ChunkedArray, field: str, now: int, problems: Problems) -> Array:
        """Microseconds since the epoch, and NEVER where there is no time."""
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            time = self._from_moments(pd.DatetimeIndex(column.to_pandas()))
        else:
            count, is_text = _as_numbers(column)
            if self._fields.time_format:
                is_text |= ~np.isnan(count)
            micros = (count * _MICROS[self._fields.time_unit]).clip(NEVER // 2, -NEVER // 2)
            time = np.where(np.isnan(micros), NEVER, micros.round()).astype(np.int64)
            if is_text.any():
                time[is_text] = self._from_text(as_text(column).filter(is_text))
            problems.note(
                is_text & (time == NEVER),
                f"{field} is not ISO 8601, a number of schema.time_unit, or in schema.time_format",
            )
        problems.note(
            time > now + self._limits.future,
            f"{field} is in the future; check schema.time_unit and schema.timezone",
        )
        problems.note((time != NEVER) & (time < _EARLIEST), f"{field} is before the year 1900")
        return time

    def _from_text(self, text: pa.Array) -> Array:
        time, spelt = np.full(len(text), NEVER), text.to_numpy(zero_copy_only=False)
        has_offset = _mask(pc.match_substring_regex(text, _HAS_OFFSET))
        for form in filter(None, [self._fields.time_format, "ISO8601"]):
            for aware in (True, False):
                rows = (time == NEVER) & (has_offset == aware)
                if rows.any():
                    moments = pd.to_datetime(spelt[rows], format=form, errors="coerce", utc=True)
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
    if pc.any(pc.ends_with(text, ".0")).as_py():
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    return pc.if_else(pc.equal(text, ""), None, text)


def _as_numbers(column: pa.ChunkedArray) -> tuple[Array, Array]:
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
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))

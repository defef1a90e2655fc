"""Reads a column as times, under the schema's unit, format and zone."""

import re
from contextlib import suppress
from datetime import datetime, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.config.schema import Schema
from streamfraud.domain.events import TIME
from streamfraud.intake import zones
from streamfraud.intake.values import as_mask, as_numbers, as_words, is_text, matches
from streamfraud.primitives.columns import micros, single_chunk
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, HOUR, NEVER, SECOND
from streamfraud.primitives.local_time import from_moment, parsed

MICROS = {"d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1, "ns": 0.001}
_EXCEL_EPOCH = 25_569  # 1970-01-01, as a spreadsheet numbers its days.
_HAS_OFFSET = r"[T ]\d[\d:.,]*\s?([zZ]|UTC|GMT|[-+]\d\d(:?\d\d)?)$"
_has_offset = re.compile(_HAS_OFFSET).search
_is_iso = re.compile(
    r"(?:19|2[01])\d\d-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?"
    r"(?:Z| UTC|[-+]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
).fullmatch


def as_times(column: pa.ChunkedArray, fields: Schema) -> tuple[Array, Array]:
    """Returns times in microseconds since the epoch, or NEVER, and a mask of unreadable rows."""
    unread = np.zeros(len(column), bool)
    if is_text(column) and not fields.time_format:
        with suppress(pa.ArrowInvalid):  # Arrow is far quicker, but reads all rows or none.
            column = column.cast(TIME)
    if column.type == TIME:
        return micros(single_chunk(column), NEVER), unread
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _from_moments(pd.DatetimeIndex(column.to_pandas()), fields.timezone), unread
    counts, is_textual = as_numbers(column)
    time = from_counts(counts, fields)
    if fields.time_format:
        is_textual |= ~np.isnan(counts)
    if is_textual.any():
        time[is_textual] = _from_text(as_words(column).filter(is_textual), fields)
    return time, is_textual & (time == NEVER)


def usual_time(value: object, fields: Schema) -> int | None:
    """Reads one time that is written in a usual way. For any other, ask `as_times`."""
    if type(value) is str:
        if form := fields.time_format:
            is_plain = "%z" in form or not _has_offset(value)
            return parsed(fields.timezone, value, form) if is_plain else None
        if _is_iso(value):
            try:
                moment = datetime.fromisoformat(value.replace(" UTC", "Z"))
            except ValueError:
                return None
            return from_moment(fields.timezone, moment)
        value = float(value) if value.isascii() and value.isdigit() else None
    if type(value) is not int and type(value) is not float:
        return None
    if fields.time_format or fields.time_unit == "excel" or not abs(value) < 2**63:
        return None
    return round(float(value) * MICROS[fields.time_unit])


def unknown_zones(column: pa.ChunkedArray, fields: Schema) -> pa.Array:
    """Returns the zone's name for each time that is unreadable only for that name, else null."""
    clocks, names = pc.extract_regex(as_words(column), zones.NAMED).flatten()
    unknown = [n for n in names.drop_null().unique().to_pylist() if n and not _zone(n, fields)]
    rows = np.array(as_mask(pc.is_in(names, pa.array(unknown, pa.string()))))
    clocks = clocks.filter(rows)
    has_clock = as_mask(pc.match_substring(clocks, ":")) | bool(fields.time_format)
    rows[rows] = has_clock & (_in_zone(clocks, fields.time_format, "UTC") != NEVER)
    return pc.if_else(rows, names, None)


def from_counts(counts: Array, fields: Schema) -> Array:
    if fields.time_unit == "excel":  # Excel keeps only milliseconds, and has no zones.
        whole = ((counts.clip(0, 1e5) - _EXCEL_EPOCH) * (DAY / 1000)).round() * 1000
        return _from_moments(pd.to_datetime(whole, unit="us"), fields.timezone)
    whole = (counts.clip(-1e30, 1e30) * MICROS[fields.time_unit]).round()
    return np.where(np.isnan(whole), NEVER, whole.clip(NEVER // 2, -NEVER // 2)).astype("i8")


def _from_text(text: pa.Array, fields: Schema) -> Array:
    time = _in_zone(text, fields.time_format, fields.timezone)
    left = np.flatnonzero(time == NEVER)
    clocks, names = pc.extract_regex(text.take(left), zones.NAMED).flatten()
    for name in names.drop_null().unique().to_pylist():
        if name and (zone := _zone(name, fields)):
            rows = as_mask(pc.equal(names, name))
            time[left[rows]] = _in_zone(clocks.filter(rows), fields.time_format, zone)
    return time


def _zone(name: str, fields: Schema) -> tzinfo | None:
    configured = fields.timezone_names.get(name)
    return ZoneInfo(configured) if configured else zones.find_zone(name, fields.timezone)


def _in_zone(text: pa.Array, time_format: str | None, zone: str | tzinfo) -> Array:
    time = np.full(len(text), NEVER)
    has_offset = matches(text, _HAS_OFFSET)
    has_digit = matches(text, r"\d")  # pandas would read "now".
    for form in filter(None, [time_format, "ISO8601"]):
        if form == "ISO8601":
            text = pc.replace_substring_regex(text, r" ?(UTC|GMT|z)$", "Z")
        for aware in (True, False):
            rows = (time == NEVER) & has_digit & ((has_offset | ("%z" in form)) == aware)
            if rows.any():
                texts = text.filter(rows).to_numpy(zero_copy_only=False)
                moments = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
                time[rows] = _from_moments(moments if aware else moments.tz_localize(None), zone)
    return time


def _from_moments(moments: pd.DatetimeIndex, zone: str | tzinfo) -> Array:
    if moments.tz is None:  # When clocks go back, the repeated hour reads as its first pass.
        moments = moments.tz_localize(zone, np.ones(len(moments), bool), "shift_forward")
    return np.where(moments.isna(), NEVER, moments.as_unit("us").asi8)

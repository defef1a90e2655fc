"""The functions on times. Calendar fields are taken in the schema's time zone."""

import math
import operator
from collections.abc import Callable, Collection
from datetime import datetime
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.expressions.functions import define
from streamfraud.expressions.kinds import DATE, INTERVAL, NUMBER, TEXT, TIME
from streamfraud.expressions.terms import floats, to_arrow, whole
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, HOUR, SECOND
from streamfraud.primitives.local_time import from_local, on_the_clock, parsed, to_local

_LENGTHS = {"second": SECOND, "minute": 60 * SECOND, "hour": HOUR, "day": DAY, "week": 7 * DAY}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MONDAY = 4 * DAY
_FARTHEST = 9e15  # About the years 1685 and 2255.
_PARTS: dict[str, Callable[[pa.Array], pa.Array]] = {
    **{name: getattr(pc, name) for name in ("year", "quarter", "month", "day")},
    **{name: getattr(pc, name) for name in ("hour", "minute", "second")},
    **dict.fromkeys(["dow", "dayofweek"], partial(pc.day_of_week, week_start=7)),
    **dict.fromkeys(["doy", "dayofyear"], pc.day_of_year),
    "isodow": partial(pc.day_of_week, count_from_zero=False),
    "week": pc.iso_week,
}
_PARTS_OF_ONE: dict[str, Callable[[datetime], int]] = {
    **{name: operator.attrgetter(name) for name in _PARTS if hasattr(datetime, name)},
    "quarter": lambda moment: (moment.month + 2) // 3,
    **dict.fromkeys(["dow", "dayofweek"], lambda moment: moment.isoweekday() % 7),
    **dict.fromkeys(["doy", "dayofyear"], lambda moment: moment.timetuple().tm_yday),
    "isodow": datetime.isoweekday,
    "week": lambda moment: moment.isocalendar().week,
}


def _bounded(times: Array) -> Array:
    return np.where(np.abs(times) < _FARTHEST, np.rint(times), np.nan)


def _bounded_one(time: float | None) -> Any:
    return NotImplemented if time is None or abs(time) >= _FARTHEST else float(round(time))


def _to_local(zone: str, times: Array) -> pa.Array:
    """Convert UTC microseconds to naive timestamps in the zone's local time."""
    moments = to_arrow(times, TIME)
    if zone == "UTC":
        return moments.cast(pa.timestamp("us"))
    return pa.array(pd.DatetimeIndex(moments.to_pandas()).tz_convert(zone).tz_localize(None))


def _from_local(zone: str, shown: Array) -> Array:
    moments = pd.DatetimeIndex(whole(_bounded(shown)).cast(pa.timestamp("us")).to_pandas())
    summer = np.ones(len(moments), bool)
    return floats(pa.array(moments.tz_localize(zone, summer, "shift_forward").as_unit("us")))


def _unit(known: Collection[str], name: str) -> str:
    if (unit := name.lower().removesuffix("s")) not in known:
        raise ValueError(f"the unit is one of {', '.join(known)}")
    return unit


_span = cache(partial(_unit, [*_LENGTHS, *_MONTHS]))
_part_name = cache(partial(_unit, [*_PARTS, "epoch"]))


def _part(zone: str, name: str, times: Array) -> Array:
    if (unit := _part_name(name)) == "epoch":
        return np.asarray(times / SECOND)
    return floats(_PARTS[unit](_to_local(zone, times)))


def _part_of_one(zone: str, name: str, time: float) -> float:
    if (unit := _part_name(name)) == "epoch":
        return time / SECOND
    if unit == "hour":
        return float(to_local(zone, int(time)) % DAY // HOUR)
    return float(_PARTS_OF_ONE[unit](on_the_clock(zone, int(time))))


def _months(zone: str, times: Array) -> Array:
    return np.asarray(12 * (_part(zone, "year", times) - 1970) + _part(zone, "month", times) - 1)


def _month_starts(months: Array) -> Array:
    counts = np.nan_to_num(months).clip(-4000, 4000).astype(np.int64)
    return np.where(np.isnan(months), np.nan, counts.view("M8[M]").astype("M8[us]").view(np.int64))


def truncate(zone: str, name: str, times: Array) -> Array:
    unit = _span(name)
    if unit in _MONTHS:
        months = _months(zone, times)
        return _from_local(zone, _month_starts(months - months % _MONTHS[unit]))
    shown = floats(_to_local(zone, times))
    excess = (shown - _MONDAY) % _LENGTHS[unit]
    return times - excess if _LENGTHS[unit] < DAY else _from_local(zone, shown - excess)


def truncate_one(zone: str, name: str, time: float) -> Any:
    if not (length := _LENGTHS.get(_span(name))):
        return NotImplemented
    shown = to_local(zone, int(time))
    excess = (shown - _MONDAY) % length
    return _bounded_one(time - excess if length < DAY else from_local(zone, shown - excess))


def _one_difference(zone: str, name: str, start: float, stop: float) -> Any:
    if (unit := _span(name)) in _MONTHS:
        moments = (on_the_clock(zone, int(time)) for time in (start, stop))
        first, last = ((12 * at.year + at.month - 1) // _MONTHS[unit] for at in moments)
    elif _LENGTHS[unit] < DAY:
        first, last = (truncate_one(zone, unit, time) for time in (start, stop))
        if NotImplemented in (first, last):
            return NotImplemented
        first, last = first / _LENGTHS[unit], last / _LENGTHS[unit]
    else:
        first, last = (to_local(zone, int(time)) // DAY for time in (start, stop))
    return math.modf(round(last - first) / (7 if unit == "week" else 1))[1]


def _difference(zone: str, name: str, start: Array, stop: Array) -> Array:
    """Count the unit's boundaries between two times. For weeks, count whole periods of 7 days."""
    unit = _span(name)
    if unit in _MONTHS:
        first, last = (_months(zone, times) // _MONTHS[unit] for times in (start, stop))
    elif _LENGTHS[unit] < DAY:
        first, last = (truncate(zone, unit, times) / _LENGTHS[unit] for times in (start, stop))
    else:
        first, last = (floats(_to_local(zone, times)) // DAY for times in (start, stop))
    return np.asarray(np.trunc(np.rint(last - first) / (7 if unit == "week" else 1)))


def _make(zone: str, year: Array, month: Array, day: Array, *clock: Array) -> Array:
    months = 12 * (year - 1970) + month - 1
    shown = _month_starts(months) + (day - 1) * DAY
    real = (month >= 1) & (month <= 12) & (day >= 1) & (shown < _month_starts(months + 1))
    for values, length, most in zip(clock, [HOUR, 60 * SECOND, SECOND], [24, 60, 60], strict=False):
        shown, real = shown + values * length, real & (values >= 0) & (values < most)
    return _from_local(zone, np.where(real, shown, np.nan))


def _strptime(zone: str, text: pa.Array, form: str) -> Array:
    strings = text.to_numpy(zero_copy_only=False)
    moments = pd.to_datetime(strings, format=form, errors="coerce", utc=True).as_unit("us")
    digits = floats(pc.match_substring_regex(text, r"\d")) == 1  # pandas would read "now".
    times = _bounded(np.where(digits, floats(pa.array(moments)), np.nan))
    return times if "%z" in form else _from_local(zone, times)


def strftime(zone: str, times: Array, form: str) -> pa.Array:
    return pc.strftime(_to_local(zone, times - times % SECOND).cast(pa.timestamp("s")), form)


def _days_later(zone: str, dates: Array, days: Array) -> Array:
    return _from_local(zone, floats(_to_local(zone, dates)) + np.rint(days) * DAY)


def _interval(count: float, unit: str) -> float:
    return count * _LENGTHS[_unit(_LENGTHS, unit)]


def _readable(form: str) -> None:
    _strptime("UTC", pa.array(["1"]), form)


for _name in _PARTS:
    define(
        _name,
        [TIME],
        NUMBER,
        lambda zone, t, name=_name: _part(zone, name, t),
        zoned=True,
        one=lambda zone, t, name=_name: _part_of_one(zone, name, t),
    )
for _name in ("date_part", "datepart", "extract"):
    define(_name, [str, TIME], NUMBER, _part, zoned=True, check=_part_name, one=_part_of_one)
    define(_name, [str, INTERVAL], NUMBER, lambda _, t: t / SECOND, check=partial(_unit, ["epoch"]))
define("date_trunc", [str, TIME], TIME, truncate, zoned=True, check=_span, one=truncate_one)
define(
    "date_diff datediff",
    [str, TIME, TIME],
    NUMBER,
    _difference,
    zoned=True,
    check=_span,
    one=_one_difference,
)
define("make_date", [NUMBER] * 3, DATE, _make, zoned=True)
define("make_timestamp", [NUMBER] * 6, TIME, _make, zoned=True)
define(
    "strptime",
    [TEXT, str],
    TIME,
    _strptime,
    zoned=True,
    check=_readable,
    one=lambda *given: _bounded_one(parsed(*given)),
)
define("strftime", [TIME, str], TEXT, strftime, zoned=True)
define(
    "to_timestamp",
    [NUMBER],
    TIME,
    lambda seconds: _bounded(seconds * SECOND),
    one=lambda seconds: _bounded_one(seconds * SECOND),
)
define(
    "epoch_ms",
    [NUMBER],
    TIME,
    lambda millis: _bounded(millis * 1000),
    one=lambda millis: _bounded_one(millis * 1000),
)
define("epoch_ms", [TIME], NUMBER, lambda times: times // 1000, one=lambda time: time // 1000)
for _type in (TIME, INTERVAL):
    define(
        "epoch", [_type], NUMBER, lambda micros: micros / SECOND, one=lambda micros: micros / SECOND
    )
define("interval", [float, str], INTERVAL, _interval, check=_interval, one=_interval)
define(
    "-",
    [DATE, DATE],
    NUMBER,
    lambda zone, b, a: _difference(zone, "day", a, b),
    zoned=True,
    one=lambda zone, b, a: _one_difference(zone, "day", a, b),
)
define("-", [TIME, TIME], INTERVAL, np.subtract, one=operator.sub)
define("+", [DATE, NUMBER], DATE, _days_later, zoned=True)
define("-", [DATE, NUMBER], DATE, lambda zone, t, days: _days_later(zone, t, -days), zoned=True)
define(
    "+",
    [TIME, INTERVAL],
    TIME,
    lambda times, span: _bounded(times + span),
    one=lambda time, span: _bounded_one(time + span),
)
define(
    "-",
    [TIME, INTERVAL],
    TIME,
    lambda times, span: _bounded(times - span),
    one=lambda time, span: _bounded_one(time - span),
)
for _name, _run in [("+", operator.add), ("-", operator.sub)]:
    define(_name, [INTERVAL, INTERVAL], INTERVAL, _run, one=_run)
define("*", [NUMBER, INTERVAL], INTERVAL, np.multiply, one=operator.mul)

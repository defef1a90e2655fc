"""Converts one time between UTC and a zone's clocks. Times are microseconds since the epoch."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from streamfraud.primitives.durations import DAY, SECOND

_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_zone = cache(ZoneInfo)
# pandas, which reads whole columns, has its own rules for weeks and for names of zones.
_PLAIN_FORMAT = re.compile(r"(?:[^%]|%[YymdHIMSpbBfz])*").fullmatch


def on_the_clock(zone: str, time: int) -> datetime:
    """Returns the date and the time of day in the zone, to the second."""
    return datetime.fromtimestamp(time // SECOND, _zone(zone))


def to_local(zone: str, time: int) -> int:
    """Returns what the zone's clocks showed, counted as if it were UTC.

    >>> to_local("Europe/Berlin", 0) // SECOND
    3600
    """
    if (offset := _steady_offset(zone, time // DAY)) is None:
        offset = _offset(zone, time // SECOND)
    return time + offset


def _offset(zone: str, seconds: int) -> int:
    offset: Any = datetime.fromtimestamp(seconds, _zone(zone)).utcoffset()
    return (offset.days * 86_400 + offset.seconds) * SECOND  # type: ignore[no-any-return]


@lru_cache(8192)
def _steady_offset(zone: str, day: int) -> int | None:
    """Returns the zone's offset on this day since the epoch, unless its clocks change near it."""
    first, *others = (_offset(zone, near * 86_400) for near in range(day - 1, day + 3))
    return first if others == [first] * 3 else None


def from_local(zone: str, shown: int) -> int | None:
    return from_moment(zone, _EPOCH + shown * _MICROSECOND)


def from_moment(zone: str, moment: datetime) -> int | None:
    """Returns a moment's time, or None if the zone's clocks skipped it.

    A moment without an offset is in the zone. An hour that is repeated reads as its first pass.
    """
    if moment.tzinfo:
        return (moment - _UTC_EPOCH) // _MICROSECOND
    since = moment - _EPOCH
    shown = (since.days * 86_400 + since.seconds) * SECOND + since.microseconds
    if (steady := _steady_offset(zone, since.days)) is not None:
        return shown - steady
    offset: Any = _zone(zone).utcoffset(moment)
    return None if _is_skipped(_zone(zone), moment) else shown - offset // _MICROSECOND


def _is_skipped(clocks: ZoneInfo, moment: datetime) -> bool:
    first, second = (moment.replace(tzinfo=clocks, fold=fold).timestamp() for fold in (0, 1))
    return first > second


def parsed(zone: str, text: str, form: str) -> int | None:
    """Reads a time in strptime's format. Returns None if only pandas can say what it is."""
    if not (text.isascii() and _is_plain(form)) or ":6" in text:  # It may be a leap second.
        return None
    try:
        moment = datetime.strptime(text, form)
    except (ValueError, re.error):
        return None
    return from_moment(zone, moment) if 1900 < moment.year < 2200 else None


@cache
def _is_plain(form: str) -> bool:
    return bool(_PLAIN_FORMAT(form))

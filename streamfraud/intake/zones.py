"""Reads the name of a time zone that follows a time, as in 09:22 CET or 09:22 Europe/Berlin."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

NAMED = r"^(?P<clock>.*\d)\s*(?P<zone>[A-Z]{3,5}|[A-Z][a-z]+/[\w/+-]+)$"

_SEASONS = [datetime(2025, month, 15, tzinfo=UTC) for month in (1, 7)]
# RFC 5322 settles the first two, which the tz database also has in Asia and Cuba.
_SETTLED = {"PST": -8, "CDT": -5, "MEZ": 1, "MESZ": 2}
_ALSO_ELSEWHERE = ("AST", "BST", "SST")  # In Arabia, Bangladesh and Singapore.


@cache
def _abbreviations(zone: str) -> dict[str, timedelta]:
    moments = [season.astimezone(ZoneInfo(zone)) for season in _SEASONS]
    return {str(moment.tzname()): moment.utcoffset() or timedelta() for moment in moments}


@cache
def _world() -> dict[str, set[timedelta]]:
    offsets = defaultdict(set)
    for zone in _zones():
        for name, offset in _abbreviations(zone).items():
            offsets[name].add(offset)
    settled = {name: {timedelta(hours=hours)} for name, hours in _SETTLED.items()}
    return {**offsets, **settled}


@cache
def _zones() -> set[str]:
    return available_timezones()


def is_ambiguous(name: str) -> bool:
    return name in _ALSO_ELSEWHERE or len(_world().get(name, ())) > 1


def find_zone(name: str, home: str) -> tzinfo | None:
    """An abbreviation means what it does at `home`, or else the one thing that it does anywhere."""
    if "/" in name:
        return ZoneInfo(name) if name in _zones() else None
    if name in _abbreviations(home):
        return timezone(_abbreviations(home)[name])
    return None if is_ambiguous(name) or name not in _world() else timezone(min(_world()[name]))

"""Finds the transaction's time, in one column or spread over several."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamfraud.autoconfig.guess import Guess
from streamfraud.autoconfig.sample import Column
from streamfraud.errors import UserError
from streamfraud.expressions.syntax import quoted
from streamfraud.intake.deriving import Deriver
from streamfraud.intake.times import has_ambiguous_zone
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, HOUR, NEVER, SECOND
from streamfraud.settings.schema import Schema
from streamfraud_connectors.files import vocabulary as usual

_CLOCK = r"^\d\d?:\d\d(:[\d.]+)?\s?([aApP][mM])?( ?[A-Z]{3,5}|Z| ?[-+][\d:]+)?$"
_ZONE = r"^([A-Z]{3,5}|[A-Z][a-z]+/[\w/+-]+|[-+]\d\d:?\d\d)$"
_CALENDAR = ("year", "month", "day", "hour", "minute", "second")
_UNITS = {"hour": "h", "day": "d", "minute": "m", "second": "s"}
_NOT_PAYMENTS = {"birth", "dob", "expiry", *usual.LABEL, *usual.DISPUTE}
_SINCE_1973 = 1e8


def find_time(guess: Guess, given: str | None) -> Array:
    """Returns each sampled row's time, or NEVER."""
    time = _joined(guess, guess.named(given) if given else _best_date(guess.free))
    time = time or _counted(guess, guess.named(given) if given else None)
    if time.has_dates and has_ambiguous_zone(time.values).any() and time.times is None:
        raise UserError(
            f"column {time.name!r} names a zone that has several meanings, as CST and IST do. Set"
            ' schema.timezone, as to "America/Chicago" (for init: --timezone)'
        )
    if time.times is None or not np.ptp(known := time.times[time.times != NEVER]):
        raise UserError(f"column {time.name!r} does not hold a range of times; see --time")
    guess.assign("time", time)
    guess.schema |= time.keys | time.time_keys
    if (lost := 1 - len(known) / len(time.times)) > 0.01:
        guess.doubts.append(
            f"{lost:.0%} of the rows have no time that can be read in {time.name!r}."
        )
    if len(np.unique(known % DAY)) <= 2 and np.ptp(known) > 2 * DAY:
        guess.doubts.append(f"{time.name!r} has no time of day, so a day's payments have no order.")
    return time.times


def _best_date(columns: list[Column]) -> Column | None:
    """The one that most rows have, that is set at the payment, follows the order, and is finest."""

    def merit(column: Column) -> tuple[object, ...]:
        times = np.zeros(1) if column.times is None else column.times
        steps = np.diff(times[times != NEVER])
        return (
            round(column.filled / len(column.text), 1),
            not column.words & (usual.AFTER | usual.LATER),
            bool(column.words & usual.TIME),
            max(np.sum(steps >= 0), np.sum(steps <= 0)) > 0.9 * len(steps),
            "created" in column.words and column.distinct > 0.5 * column.filled,
            column.distinct,
        )

    dated = [c for c in columns if c.has_dates and not c.words & _NOT_PAYMENTS]
    readable = [c for c in dated if c.times is not None or has_ambiguous_zone(c.values).any()]
    return max(readable, key=merit, default=None)


def _joined(guess: Guess, date: Column | None) -> Column | None:
    """A date, with its time of day and its zone where those have columns of their own."""
    clocks = [c for c in guess.free if c.mostly(_CLOCK) and not c.words & usual.AFTER]
    zones = [c for c in guess.free if c.words & usual.ZONE and c.mostly(_ZONE)]
    calendar = {
        part: column
        for part in _CALENDAR
        for column in guess.free
        if column.words - usual.PAYMENT == {part} and column.numbers is not None
    }
    if date and date.has_dates:
        parts, text = [date], quoted(date.name)
        if date.mostly(r"\d:\d\d"):
            clocks, zones = [], zones * (not date.mostly(r"([-+]\d\d:?\d\d|[A-LN-Z])$"))
    elif set(_CALENDAR[:3]) <= calendar.keys() and (not date or date in calendar.values()):
        parts = [calendar[part] for part in _CALENDAR[:3]]
        text = " || '-' || ".join(quoted(part.name) for part in parts)
        if not clocks:
            parts, zones = list(calendar.values()), []
            numbers = (quoted(calendar[p].name) if p in calendar else "0" for p in _CALENDAR)
            text = f"make_timestamp({', '.join(numbers)})"
    else:
        return None
    if clocks:
        clock = max(clocks, key=lambda column: len(column.words & parts[0].words))
        parts, text = [*parts, clock], f"{text} || ' ' || {quoted(clock.name)}"
    if zones and (clocks or parts[0].mostly(r"\d:\d\d")):
        parts, text = [*parts, zones[0]], f"concat_ws(' ', {text}, {quoted(zones[0].name)})"
    if len(parts) == 1:
        return date
    guess.take(parts)
    name = guess.derive("paid_at", text)
    fields = Schema.model_validate(
        {"time": name, "amount": "$", "derived": {name: text}} | parts[0].keys
    )
    scope, _ = Deriver(fields, [name]).derive(pa.table({part.name: part.values for part in parts}))
    return replace(parts[0], name=name, values=scope.columns[name])


def _counted(guess: Guess, given: Column | None) -> Column:
    """A number. If it is no count since 1970, its unit cannot be told from its size."""
    named = [c for c in guess.free if c.words & (usual.TIME | usual.STEP) and c.numbers is not None]
    named = [c for c in named if not c.words & _NOT_PAYMENTS and c.distinct > 1]
    if not (time := given or max(named, key=lambda column: column.distinct, default=None)):
        raise UserError("no column looks like the transaction's time; name it with --time")
    if time.numbers is None or "time_unit" in time.keys or time.time_keys != {"time_unit": "s"}:
        return time
    if np.nanmedian(time.numbers) > _SINCE_1973:
        return time
    units = [unit for word, unit in _UNITS.items() if {word, f"{word}s"} & time.words]
    if not units and np.nanmax(time.numbers) - np.nanmin(time.numbers) < 12 * HOUR / SECOND:
        raise UserError(
            f"column {time.name!r} seems to count time, but in what unit? Say so with --time-unit:"
            " s, m, h or d for seconds, minutes, hours or days. If it is not the time, see --time"
        )
    if not units:
        guess.doubts.append(f"{time.name!r} was taken to count seconds. If not, see --time-unit.")
    return replace(time, keys=time.keys | {"time_unit": (units or ["s"])[0]})

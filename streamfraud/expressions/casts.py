"""Type conversions: the implicit ones that an operation needs, and explicit `cast`."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from math import copysign, nan
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.expressions.functions import FUNCTIONS, round_one
from streamfraud.expressions.kinds import (
    ANY,
    BOOLEAN,
    DATE,
    INTERVAL,
    NULL,
    NUMBER,
    TEXT,
    TIME,
    Type,
)
from streamfraud.expressions.row import Row
from streamfraud.expressions.terms import (
    Scope,
    Term,
    Value,
    as_column,
    constant,
    made_of,
    only_value,
    to_arrow,
    whole,
)
from streamfraud.expressions.times import strftime, truncate, truncate_one

_WHOLE = ("int", "integer", "bigint", "smallint", "tinyint", "hugeint", "long")
_NAMES = {
    **dict.fromkeys([*_WHOLE, "double", "float", "real", "decimal", "numeric"], NUMBER),
    **dict.fromkeys(["varchar", "text", "string"], TEXT),
    **dict.fromkeys(["boolean", "bool"], BOOLEAN),
    **dict.fromkeys(["timestamp", "timestamptz", "datetime"], TIME),
    "date": DATE,
}
_WIDER = {(BOOLEAN, NUMBER), (DATE, TIME)}


def fits(term: Term, type: Type, rereading: bool = False) -> bool:
    """Whether a term can be used as `type` with no cast. `rereading` lets a field change type."""
    if term.type in (type, NULL) or (term.type, type) in _WIDER:
        return True
    if term.type is ANY or (rereading and term.retype) or isinstance(term.literal, str):
        return type not in (INTERVAL, DATE) or (rereading and type is DATE)
    return False


def common(terms: Sequence[Term]) -> Type:
    """The type to convert all the terms to. Quoted constants and fields adapt to the others."""
    types = {term.type for term in terms if not isinstance(term.literal, str)} - {NULL, ANY}
    types -= {narrow for narrow, wide in _WIDER if wide in types}
    if len(types) > 1 and TEXT in types and all(t.retype for t in terms if t.type is TEXT):
        types.remove(TEXT)
    if len(types) > 1:
        raise ValueError(f"it mixes {' and '.join(sorted(t.value for t in types))}; use cast")
    if types:
        return types.pop()
    return next((t for t in (TEXT, ANY) if any(term.type is t for term in terms)), NULL)


def converted(term: Term, type: Type) -> Term:
    if term.type is type:
        return term
    if term.type is NULL:
        return constant(None, type)
    if type is DATE:
        times = converted(term, TIME)
        return made_of(
            DATE,
            lambda s: truncate(s.zone, "day", times.run(s)),
            lambda r: r.let(r.call(_one_date, r.zone, times.one(r))),
            times,
        )
    if (term.type, type) in _WIDER:
        return replace(term, type=type, retype=None)
    if term.retype:
        return term.retype(type)
    if INTERVAL in (term.type, type) or (
        {term.type, type} & {TIME, DATE} and TEXT not in (term.type, type)
    ):
        raise ValueError(f"{term.type.value} cannot be {type.value}")
    if type is TEXT:
        return made_of(
            TEXT,
            lambda s: _as_text(s.zone, term.run(s), term.type),
            lambda r: r.let(r.call(_one_text, r.zone, term.one(r), r.name_of(term.type))),
            term,
        )
    if term.type is NUMBER:
        return made_of(
            BOOLEAN,
            lambda s: np.abs(np.sign(term.run(s))),
            lambda r: r.let("nan if {0} != {0} else {0} != 0".format(term.one(r))),
            term,
        )
    if isinstance(term.literal, str) and type is not BOOLEAN:
        try:
            if type is NUMBER:
                return constant(float(np.asarray_chkfinite(float(term.literal))), NUMBER)
            datetime.fromisoformat(term.literal)
        except ValueError:
            raise ValueError(f"a quoted constant here must be {type.value}") from None
    return made_of(
        type, lambda s: s.parse(term.run(s), type), lambda r: r.parse(term.one(r), type), term
    )


def cast(term: Term, name: str, lenient: bool) -> Term:
    if name not in _NAMES:
        raise ValueError(
            "the types are integer, double, decimal, varchar, boolean, timestamp, date"
        )
    term = replace(term, literal=None) if lenient else term
    inner, [rounding] = converted(term, _NAMES[name]), FUNCTIONS["round"]

    def run(scope: Scope) -> Value:
        with scope.only(np.full(scope.rows, not lenient)):
            values = inner.run(scope)
            if name not in _WHOLE:
                return values
            # As in DuckDB, a half rounds to even from a number, and away from zero from text.
            rounded = np.rint(values) if term.type is NUMBER else rounding.run(values)
            return scope.checked(np.where(np.abs(rounded) < 2**53, rounded, np.nan), values)

    def one(row: Row) -> str:
        was_bad, value = row.let("bad"), row.let(inner.one(row))
        if name in _WHOLE:
            with row.block(f"if {value} == {value}"):
                row.add(f"{value} = {row.call(_one_whole, value, str(term.type is NUMBER))}")
                row.add(f"if abs({value}) >= 2**53: {value}, bad = nan, True")
        if lenient:
            row.add(f"bad = {was_bad}")
        return value

    return made_of(inner.type, run, one, inner)


def _one_whole(value: float, is_from_number: bool) -> Any:
    return copysign(round(value), value) if is_from_number else round_one(value)


def _one_date(zone: str, time: float) -> Any:
    if time == time and (date := truncate_one(zone, "day", time)) is not NotImplemented:
        return date
    return only_value(truncate(zone, "day", as_column(time))) if time == time else nan


def _one_text(zone: str, value: float, type: Type) -> Any:
    if value != value:
        return None
    if type is BOOLEAN:
        return "true" if value else "false"
    if type is NUMBER and value % 1 == 0 and abs(value) < 2**62:
        return str(int(value))
    return only_value(_as_text(zone, as_column(value), type))


def _as_text(zone: str, values: Value, type: Type) -> pa.Array:
    """Format values as text. A whole number has no ".0", since 5411 and 5411.0 are one value."""
    if type in (TIME, DATE):
        return strftime(zone, values, "%Y-%m-%d" + " %H:%M:%S" * (type is TIME))
    text = to_arrow(values, type).cast(pa.string())
    if type is BOOLEAN:
        return text
    is_whole = (values % 1 == 0) & (np.abs(values) < 2**62)
    return pc.if_else(pa.array(is_whole), whole(values).cast(pa.string()), text)

"""Reads one record's values as types, exactly as their columns would be read.

The usual spellings are read here. Any other goes to the column's reader, as a column of one.
"""

import re
from math import nan
from typing import Any

import pyarrow as pa

from streamfraud.config.schema import Schema
from streamfraud.domain import events
from streamfraud.expressions.kinds import ANY, BOOLEAN, DATE, NUMBER, TEXT, TIME, Type
from streamfraud.expressions.row import Read, Row
from streamfraud.expressions.terms import only_value, too_long
from streamfraud.intake.deriving import read_as
from streamfraud.intake.times import usual_time
from streamfraud.intake.values import LITERALS, as_text, cleaned_text, verdict_of

_is_decimal = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]+)?").fullmatch
_EXACT = 2**53


class Moment(int):
    """A time that an expression has computed, in microseconds, as against a plain number."""


def one_text(value: Any) -> str | None:
    if type(value) is str:
        return cleaned_text(value)
    if value is None:
        return None
    if type(value) is int or type(value) is bool:
        return str(value).lower()
    if type(value) is float and value.is_integer() and abs(value) < _EXACT:
        return str(int(value))
    return as_text(_column(value))[0].as_py()  # type: ignore[no-any-return]


class RecordRow(Row):
    """A row that reads its fields from `values`, a dict that is its function's first parameter."""

    def __init__(self, fields: Schema, *parameters: str) -> None:
        super().__init__(fields.timezone, "values", *parameters)
        self._fields, self._assigned = fields, dict[str, str]()

    def raw(self, name: str) -> str:
        """Returns the variable of a field's value, as the record has it or as it was assigned."""
        if (name, None) not in self._reads:
            value = self._assigned.get(name) or f"values.get({self.name_of(name)})"
            self._reads[name, None] = self.let(value), None
        return self._reads[name, None][0]

    def assign(self, name: str, expression: str) -> None:
        """Gives a field another value, which is evaluated only where it is needed."""
        self._assigned[name] = expression
        for type in (None, *Type):
            self._reads.pop((name, type), None)

    def as_raw(self, value: str, type: Type) -> str:
        """Returns what `to_arrow` makes of an expression's value."""
        if type in (TEXT, ANY):
            return value
        kind = bool if type is BOOLEAN else Moment if type in (TIME, DATE) else float
        return f"(None if {value} != {value} else {self.call(kind, value)})"

    def text(self, name: str) -> str:
        """Returns the variable of a field as `as_text` reads it, however long it is."""
        if (name, ANY) not in self._reads:
            self._reads[name, ANY] = self._text_of(self.raw(name)), None
        return self._reads[name, ANY][0]

    def _text_of(self, value: str) -> str:
        text = self.variable()
        is_clean = (
            f"type({value}) is str and ({text} := {value}.strip()).isascii()"
            f" and {text} not in {self.name_of(LITERALS)} and {text}[-1] != '0'"
        )
        self.add(f"if not ({is_clean}): {text} = {self.call(one_text, value)}")
        return text

    def _read_field(self, name: str, type: Type) -> Read:
        if type is not TEXT:
            return self._read(self.raw(name), type)
        text = self.text(name)
        is_long = self.let(f"{text} and {too_long(self, text)}")
        return self.let(f"None if {is_long} else {text}"), is_long

    def _read(self, value: str, type: Type) -> Read:
        result, is_bad = self.variable(), self.variable()
        read = self.call(_read, self.name_of(self._fields), value, self.name_of(type))
        if type is NUMBER:
            read = f"({value}, False) if type({value}) is float and isfinite({value}) else {read}"
        self.add(f"{result}, {is_bad} = {read}")
        return result, is_bad


def _read(fields: Schema, value: Any, wanted: Type) -> tuple[float, bool]:
    """Does what `read_as` does, for one value and any type but text."""
    kind = type(value)
    if value is None:
        return nan, False
    if wanted is NUMBER:
        is_whole = (kind is int or kind is bool) and abs(value) < _EXACT
        if is_whole or (kind is str and _is_decimal(value)):
            return float(value), False
    elif wanted is BOOLEAN:
        if (verdict := verdict_of((one_text(value) or "").lower())) is not None:
            return float(verdict), False
    else:
        time = value if kind is Moment else usual_time(value, fields)
        if time is not None and -_EXACT < time < _EXACT:
            return float(time), False
    values, bad = read_as(fields, _column(value), wanted)
    return only_value(values), bool(bad[0])


def _column(value: Any) -> pa.ChunkedArray:
    if type(value) is int and not -(2**63) <= value < 2**63:
        value = str(value)
    return pa.chunked_array([pa.array([value], events.TIME if type(value) is Moment else None)])

"""Compiled expressions, and the batches that they run on.

A value is a whole column. Text is an Arrow array. Other types are float64 with NaN for null: a
boolean is 0 or 1, and a time or an interval is microseconds, which are exact until the year 2255.

Each expression can also write the code that evaluates it on one `Row`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.expressions.kinds import ANY, BOOLEAN, DATE, TEXT, TIME, Type
from streamfraud.expressions.row import Row
from streamfraud.primitives.compiled import Array

TEXT_BYTES = 2048


Value = Any
# Reads a column as a type. Returns the values, and a mask of the rows that could not be read.
Reader = Callable[[Any, Type], tuple[Value, Array]]
One = Callable[[Row], str]  # Writes an expression's code, and returns the variable of its value.


class Scope:
    """The batch that expressions run on. `bad` marks the rows where an error produced a null."""

    def __init__(self, rows: int, columns: Mapping[str, Any], reader: Reader, zone: str) -> None:
        self.rows, self.columns, self.zone, self._reader = rows, columns, zone, reader
        self.bad, self._active = np.zeros(rows, bool), np.ones(rows, bool)
        self._read: dict[tuple[str, Type], tuple[Value, Array]] = {}

    def field(self, name: str, type: Type) -> Value:
        if (name, type) not in self._read:
            values, bad = self._reader(self.columns[name], type)
            if type is TEXT:
                values, bad = _null_if_long(values)
            self._read[name, type] = values, bad
        values, bad = self._read[name, type]
        self.flag(bad)
        return values

    def replace(self, name: str, column: Any) -> None:
        self.columns = {**self.columns, name: column}
        self._read = {key: read for key, read in self._read.items() if key[0] != name}

    def parse(self, text: pa.Array, type: Type) -> Value:
        values, bad = self._reader(pa.chunked_array([text]), type)
        self.flag(bad)
        return values

    def flag(self, rows: Array) -> None:
        self.bad |= rows & self._active

    def checked(self, values: Value, *given: Value) -> Value:
        """Make infinite or overlong results null. Flag null results that had no null operand."""
        if isinstance(values, np.ndarray):
            if not (invalid := ~np.isfinite(values)).any():
                return values
            values = np.where(invalid, np.nan, values)
        else:
            values = _null_if_long(values)[0]
            invalid = is_null(values)
        for operand in given if invalid.any() else ():
            invalid = invalid & ~is_null(operand)
        self.flag(invalid)
        return values

    @contextmanager
    def only(self, rows: Array) -> Iterator[None]:
        """Within this block, flag only these rows as bad: the others will not use the result."""
        active, self._active = self._active, self._active & rows
        yield
        self._active = active


def too_long(row: Row, text: str) -> str:
    """Returns the test of whether a variable's text has more than `TEXT_BYTES`."""
    return f"(len({text}) > {TEXT_BYTES // 4} and len({text}.encode()) > {TEXT_BYTES})"


@dataclass(frozen=True)
class Term:
    """A compiled expression. It can `run` on a batch, and write the same for `one` row.

    `reads` has the fields that it needs, each with a type.

    `literal` is a constant's value. `retype`, if set, rebuilds it to read fields as another type.
    """

    type: Type
    run: Callable[[Scope], Value]
    one: One
    reads: frozenset[tuple[str, Type]] = frozenset()
    literal: Any = None
    retype: Callable[[Type], "Term"] | None = None


def field(name: str, type: Type = ANY) -> Term:
    read = TEXT if type is ANY else type

    def value(scope: Scope | Row) -> Any:
        return scope.field(name, read)

    return Term(type, value, value, frozenset([(name, read)]), retype=lambda t: field(name, t))


def constant(value: Any, type: Type) -> Term:
    is_text = type in (TEXT, ANY)
    own: Any = value if is_text else np.nan if value is None else float(value)
    text = pa.scalar(own, pa.string()) if is_text else None

    def run(scope: Scope) -> Value:
        return pa.repeat(text, scope.rows) if is_text else np.full(scope.rows, own)

    return Term(type, run, lambda row: row.constant(own), literal=value)


def made_of(type: Type, run: Callable[[Scope], Value], one: One, *parts: Term) -> Term:
    return Term(type, run, one, frozenset().union(*(part.reads for part in parts)))


def as_column(value: Any) -> Value:
    """Turn one row's value into a column, for an operation that has no version for one row."""
    is_text = value is None or isinstance(value, str)
    return pa.array([value], pa.string()) if is_text else np.array([value], np.float64)


def only_value(column: Value) -> Any:
    return float(column[0]) if isinstance(column, np.ndarray) else column[0].as_py()


def is_null(values: Value) -> Array:
    if isinstance(values, np.ndarray):
        return np.asarray(np.isnan(values))
    if not values.null_count:
        return np.zeros(len(values), bool)
    return np.asarray(values.is_null().to_numpy(zero_copy_only=False))


def floats(values: pa.Array) -> Array:
    """Convert Arrow booleans, numbers or timestamps to float64, with NaN for null."""
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    if values.null_count:
        values = values.cast(pa.float64(), safe=False)
    return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)


def where(rows: Array, these: Value, others: Value) -> Value:
    if isinstance(these, np.ndarray):
        return np.where(rows, these, others)
    return pc.if_else(pa.array(rows), these, others)


def whole(values: Array) -> pa.Array:
    gaps = np.isnan(values)
    return pa.array(np.where(gaps, 0, values).clip(-(2**62), 2**62).astype(np.int64), mask=gaps)


def to_arrow(values: Value, type: Type) -> pa.Array:
    if type in (TIME, DATE):
        return whole(values).cast(pa.timestamp("us", "UTC"))
    if type is BOOLEAN:
        return pa.array(values == 1, mask=np.isnan(values))
    return values if type in (TEXT, ANY) else pa.array(values, from_pandas=True)


def _null_if_long(text: pa.Array) -> tuple[pa.Array, Array]:
    offsets = np.frombuffer(text.buffers()[1] or bytes(4), np.int32, len(text) + 1, 4 * text.offset)
    long = offsets[1:] - offsets[:-1] > TEXT_BYTES
    return (pc.if_else(pa.array(long), None, text) if long.any() else text), long

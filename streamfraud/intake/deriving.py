"""Adds the schema's derived fields to a batch of records, and resolves its aliases."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.config.schema import Schema
from streamfraud.domain.events import UNKNOWN
from streamfraud.expressions.kinds import BOOLEAN, NUMBER, TEXT, Type
from streamfraud.expressions.terms import Scope, Term, Value, to_arrow
from streamfraud.intake.characters import visible_column
from streamfraud.intake.times import as_times
from streamfraud.intake.values import as_numbers, as_text, as_verdicts, is_text
from streamfraud.primitives.columns import single_chunk
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER

BAD, BAD_VALUES = "$bad", "bad values in "


def given(name: str) -> str:
    """Returns the key under which a record may carry a precomputed time, as `replay` sends it."""
    return f"${name}"


def read_as(fields: Schema, column: Any, type: Type) -> tuple[Value, Array]:
    """Converts a column to an expression type. Also returns a mask of the unreadable rows."""
    if isinstance(column, np.ndarray):
        return column, np.zeros(len(column), bool)
    if type is TEXT:
        return as_text(column), np.zeros(len(column), bool)
    if type is NUMBER:
        numbers, bad = as_numbers(column)
        return np.where(infinite := np.isinf(numbers), np.nan, numbers), bad | infinite
    if type is BOOLEAN:
        verdicts, bad = as_verdicts(column)
        return np.where(verdicts == UNKNOWN, np.nan, verdicts), bad
    times, bad = as_times(column, fields)
    far = (times != NEVER) & (np.abs(times) >= 2**53)
    return np.where((times == NEVER) | far, np.nan, times), bad | far


class Deriver:
    """An evaluator of the derived fields and aliases that `wanted` and `terms` depend on.

    `reads` has the (name, type) pairs that it reads from raw records. `aliased` has the same for
    each alias.
    """

    def __init__(self, fields: Schema, wanted: Iterable[str], terms: Iterable[Term] = ()) -> None:
        self._fields, derivation, wanted = fields, fields.derivation, list(wanted)
        direct = {(name, derivation.field(name).type) for name in wanted}
        direct |= {read for term in terms for read in term.reads}
        needed = derivation.needs(name for name, _ in direct)
        self.derived = {name: t for name, t in derivation.derived.items() if name in needed}
        self.aliases = {name: t for name, t in derivation.aliases.items() if name in needed}
        self.aliased = {name: term.reads for name, term in self.aliases.items()}
        raw = {(name, type) for name, type in direct if name not in self.derived}
        for name, term in self.derived.items():
            raw |= {(n, type) for n, type in term.reads if n == name or n not in self.derived}
        self.reads = raw
        self.names = list(dict.fromkeys([n for n in wanted if n in dict(raw)] + sorted(dict(raw))))
        self._all = {*self.names, *(name for reads in self.aliased.values() for name, _ in reads)}
        tested = [name for term in fields.conditions.values() for name, _ in term.reads]
        tokens = [fields.id or "id", *chain(*fields.entity_fields.values())]
        worded = derivation.needs([*fields.categorical, *tested, fields.label or ""])
        self.worded = self._all & (worded - derivation.needs(tokens))

    def derive(self, raw: pa.Table) -> tuple[Scope, dict[str, Array]]:
        """Returns the batch with the derived fields, and for each a mask of its bad rows.

        A column that the batch lacks is treated as all null.
        """
        columns = dict(zip(raw.column_names, raw.columns, strict=True))
        columns |= {n: pa.chunked_array([pa.nulls(len(raw))]) for n in self._all - columns.keys()}
        scope = Scope(len(raw), columns, partial(read_as, self._fields), self._fields.timezone)
        bad: dict[str, Array] = {}

        def run(name: str, term: Term) -> pa.ChunkedArray:
            scope.bad = np.zeros(len(raw), bool)
            values = pa.chunked_array([to_arrow(term.run(scope), term.type)])
            bad[name] = scope.bad | bad.get(name, False)
            return values

        others = {name: run(name, term) for name, term in self.aliases.items()}
        if (ready := columns.get(given(time := self._fields.time))) is not None:
            others[time] = _either(ready, others[time]) if time in others else ready
        for name in others.keys() & columns.keys() - self.derived.keys():
            scope.replace(name, _either(others[name], columns[name]))
        for name in self.worded:  # A rule on 'card present' must match despite a no-break space.
            written = single_chunk(scope.columns[name])
            if is_text(written) and (text := visible_column(written)) is not written:
                scope.replace(name, pa.chunked_array([text]))
        for name, term in self.derived.items():
            computed = run(name, term)
            scope.replace(name, _either(others[name], computed) if name in others else computed)
        return scope, bad


def _either(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.ChunkedArray:
    if first.null_count == len(first) or not first.null_count:
        return second if first.null_count else first
    return pa.chunked_array([pc.coalesce(as_text(first), as_text(second))])


def count_bad(clean: pa.Table) -> Counter[str]:
    """Counts the rows with a bad value. Each key is `BAD_VALUES` plus a field's name."""
    names = clean[BAD].drop_null().to_pylist() if BAD in clean.column_names else ()
    return Counter(BAD_VALUES + name for name in names)


def bad_values(totals: Mapping[str, int]) -> dict[str, int]:
    """Picks the bad-value counts out of a mixed set of counters, and keys them by field."""
    return {k.removeprefix(BAD_VALUES): n for k, n in totals.items() if k.startswith(BAD_VALUES)}

"""Maps the user's fields to transactions and labels, the same way for a file and for a topic.

A reason for rejecting a row names the field and never the value, which may be a card number.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.events import TIME, UNKNOWN, VOID, Transactions, label_table
from streamfraud.expressions.terms import Scope
from streamfraud.intake.deriving import BAD, Deriver, given
from streamfraud.intake.problems import SKIPPED, Problems
from streamfraud.intake.rules import Rules
from streamfraud.intake.times import as_times, has_ambiguous_zone
from streamfraud.intake.values import (
    are_plain,
    as_mask,
    as_numbers,
    as_text,
    as_verdicts,
    is_review,
    is_text,
)
from streamfraud.primitives.columns import in_one, lowered, micros
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, NEVER
from streamfraud.primitives.hashing import (
    combine,
    derive_key,
    draws,
    hash_ids,
    hash_text,
    list_codes,
)
from streamfraud.settings import Settings

LISTS, DRAW, COPY, RULES = "$lists", "$draw", "$copy", "rules"

_FLOAT = pa.float64()
EARLIEST = -70 * 365 * DAY  # About 1900.
LARGEST = 1e18  # Squares of amounts are summed in float32.
ROUNDED = r"^\d(\.\d+)?E\+\d\d$"


class Intake:
    """A clean table has `columns`, and a record gives `inputs`. A file may have `more` fields."""

    def __init__(self, settings: Settings, secret: str = "", more: Sequence[str] = ()) -> None:
        self._fields, self._limits = fields, _ = settings.fields, settings.limits
        self.id = fields.id or "id"
        self.columns = [self.id, fields.time, *fields.numbers, *fields.texts]
        self._where = fields.conditions.get("where")
        wanted = [*self.columns, *filter(None, [fields.currency]), *more]
        self.rules, self._holdout = Rules(settings), settings.decline.holdout
        terms = [*self.rules.facts.values(), *filter(None, [self._where])]
        self.deriver = deriver = Deriver(fields, wanted, terms)
        aliases = sorted(name for reads in deriver.aliased.values() for name, _ in reads)
        ready = [given(fields.time)] * (fields.time in fields.derived)
        self.inputs = list(dict.fromkeys([*deriver.names, *aliases, *ready]))
        self._computes = bool(fields.derived or fields.aliases or fields.rates or settings.rules)
        self._list_key, self._draw_key = (derive_key(secret, use) for use in (LISTS, DRAW))
        self._readers = dict.fromkeys(fields.numbers, self.numbers)
        self._readers |= dict.fromkeys(fields.texts, self._texts)
        self._hidden, self._entities = fields.hidden, list(fields.entity_fields.values())
        self._spellings = settings.labels.spellings
        self._hash_keys = {field: derive_key(secret, field) for field in fields.texts}
        cases: list[Callable[[str], str]] = [str, str.lower, str.upper, str.title]
        spelt = pa.array(
            [case(word) for word in fields.placeholders for case in cases], pa.string()
        )
        self._placeholders = {
            field: np.unique(np.append(hash_text(spelt, self._hash_keys[field]), np.uint64(0)))
            for parts in fields.entity_fields.values()
            for field in parts
        }

    def clean(self, raw: pa.Table, now: int, problems: Problems) -> pa.Table:
        """Give `self.columns` their types, whatever types they came in. No row is dropped yet."""
        return self.cleaned(*self.deriver.derive(raw), now, problems)

    def cleaned(
        self, scope: Scope, bad: dict[str, Array], now: int, problems: Problems
    ) -> pa.Table:
        """Where anything is computed, a last column names a field that had a bad value."""
        fields, raw = self._fields, scope.columns
        if self._where:
            problems.note(self._where.run(scope) != 1, SKIPPED)
        time = self.times(raw[fields.time], fields.time, now, problems)
        problems.note(time == NEVER, f"{fields.time} is missing")
        columns = {self.id: self._ids(raw[self.id], self.id, problems)}
        columns[fields.time] = pa.array(time).view(TIME)
        for field, read in self._readers.items():
            own = Problems() if field in fields.derived else problems
            columns[field] = read(raw[field], field, own)
            if own and own is not problems:
                bad[field] = bad[field] | ~own.spared(scope.rows)
                columns[field] = pc.if_else(own.spared(scope.rows), columns[field], None)
        if fields.amount and fields.currency:
            amounts = as_numbers(columns[fields.amount])[0]
            columns[fields.amount] = pa.array(
                converted := amounts * self._rates(raw[fields.currency])
            )
            bad[fields.currency] = np.isnan(converted) & ~np.isnan(amounts)
        if self.rules.facts:
            for name in [fields.time, *fields.numbers]:
                scope.replace(name, pa.chunked_array([columns[name]]))
            scope.bad = np.zeros(scope.rows, bool)
            columns |= {name: term.run(scope) for name, term in self.rules.facts.items()}
            bad[RULES] = scope.bad
        if self._computes:
            first = np.argmax([*bad.values(), np.ones(scope.rows, bool)], axis=0)
            columns[BAD] = pa.array([*bad, None], pa.string()).take(first)
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def is_kept(self, name: str) -> bool:
        """Whether a clean table has this field of the record as it came, but for its type."""
        fields = self._fields
        changed = name in fields.derived or (fields.rates and name == fields.amount)
        return name in self.columns and not changed

    def transactions(self, clean: pa.Table) -> Transactions:
        fields = self._fields
        columns = {name: in_one(clean[name]) for name in self.columns}
        parts = {name: self._entity_part(columns[name], name) for name in self._placeholders}
        keys = [combine([parts[name] for name in names]) for names in self._entities]
        for name in fields.categorical:
            if name in self._hidden:
                keys.append(hashes := parts[name])
                columns[name] = pa.array(hashes, mask=hashes == 0).cast(pa.string())
            else:
                keys.append(hash_text(lowered(columns[name]), self._hash_keys[name]))
        numbers = [columns[name].to_numpy(zero_copy_only=False) for name in fields.numbers]
        facts = {name: self._fact(clean[name].combine_chunks()) for name in self.rules.facts}
        if self._holdout:
            facts[DRAW] = draws(
                [*keys[: len(fields.entities)], hash_text(columns[self.id], self._draw_key)]
            )
        return Transactions(
            facts=facts,
            copied=in_one(clean[COPY]) if COPY in clean.column_names else None,
            id=columns[self.id],
            key=hash_ids(columns[self.id]),
            time=micros(columns[fields.time], NEVER),
            numbers=np.array(numbers, np.float32).reshape(len(numbers), len(clean)).T.copy(),
            nominals=[columns[name] for name in fields.categorical],
            keys=np.array(keys, np.uint64).reshape(len(keys), len(clean)).T.copy(),
        )

    def entity_key(self, fields: Sequence[str], values: Sequence[pa.Array]) -> Array:
        return combine(list(map(self._entity_part, values, fields)))

    def labels(self, raw: pa.Table, now: int, problems: Problems, plain: bool = False) -> pa.Table:
        """Read the columns `id`, `fraud`, `time` and `source`. No row is dropped yet.

        `labels.spellings` cannot turn round a true or false if the rows are `plain`.
        """
        ids = self._ids(raw["id"], "id", problems)
        times = self.times(raw["time"], "time", now, problems)
        verdicts = self.verdicts(raw["fraud"], "fraud", problems)
        if plain:
            literal = pc.index_in(as_text(raw["fraud"]), pa.array(["false", "true"])).fill_null(-1)
            verdicts = np.where(literal.to_numpy() < 0, verdicts, literal)
        verdicts = np.where(verdicts == UNKNOWN, VOID, verdicts).astype(np.int8)
        return label_table(ids, times, verdicts, is_review(raw["source"]))

    def verdicts(self, column: pa.ChunkedArray, field: str, problems: Problems) -> Array:
        verdicts, unread = as_verdicts(column, self._spellings)
        problems.note(unread, f"{field} is not true, false, 1, 0 or a word in labels.spellings")
        return verdicts

    def numbers(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        values, unread = as_numbers(column)
        problems.note(unread, f"{field} is not a number")
        too_large = np.abs(values) > LARGEST
        problems.note(too_large, f"{field} is beyond ±{LARGEST:g}")
        return pa.array(np.where(too_large, np.nan, values), _FLOAT)

    def times(self, column: pa.ChunkedArray, field: str, now: int, problems: Problems) -> Array:
        """Microseconds since the epoch, and NEVER where there is no time."""
        time, unread = as_times(column, self._fields)
        if unread.any():
            problems.note(
                unread & has_ambiguous_zone(column),
                f"{field} names a zone that has several meanings; set schema.timezone",
            )
            problems.note(
                unread,
                f"{field} is not ISO 8601, a number of schema.time_unit, or in schema.time_format",
            )
        problems.note(
            time > now + self._limits.future,
            f"{field} is in the future; check schema.time_unit and schema.timezone",
        )
        problems.note((time != NEVER) & (time < EARLIEST), f"{field} is before the year 1900")
        return time

    def _ids(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        ids = self._texts(column, field, problems)
        if ids.null_count:
            problems.note(as_mask(ids.is_null()), f"{field} is missing")
        return ids

    def _texts(self, column: pa.ChunkedArray, field: str, problems: Problems) -> pa.Array:
        if are_plain(values := in_one(column), limit := self._limits.text_bytes):
            return values
        values = as_text(column)
        too_long = pc.binary_length(values).to_numpy(zero_copy_only=False) > limit
        problems.note(too_long, f"{field} is longer than limits.text_bytes ({limit})")
        if is_text(column) and field not in self._fields.categorical:
            rounded = as_mask(pc.match_substring_regex(values, ROUNDED))
            problems.note(rounded, f"{field} has lost digits to a spreadsheet, as in 4.11E+15")
        return values

    def _fact(self, values: pa.Array) -> Array:
        """Text becomes its hash, in the bits of a float."""
        if values.type != pa.string():
            return np.asarray(values.to_numpy(zero_copy_only=False))
        hashes = hash_text(values, self._list_key)
        return np.where(hashes == 0, np.nan, list_codes(hashes))

    def _entity_part(self, values: pa.Array, field: str) -> Array:
        return self._real(hash_text(values, self._hash_keys[field]), field)

    def _real(self, hashes: Array, field: str) -> Array:
        """0 for a placeholder."""
        known = self._placeholders[field]
        return np.asarray(hashes * (known[known.searchsorted(hashes, "right") - 1] != hashes))

    def _rates(self, currencies: pa.ChunkedArray) -> Array:
        rates = self._fields.rates
        at = pc.index_in(pc.utf8_lower(as_text(currencies)), pa.array(map(str.lower, rates)))
        return np.asarray(np.append([*rates.values()], np.nan)[at.fill_null(-1).to_numpy()])

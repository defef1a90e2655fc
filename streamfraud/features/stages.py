"""The stages that compute history features. Each has its own keyed state, and shares none."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfraud.config import Settings
from streamfraud.domain.events import Outcomes, Transactions
from streamfraud.domain.timeline import CountedEvents
from streamfraud.features import rolling
from streamfraud.features.packed import PackedState
from streamfraud.features.rolling import BUCKETS, IDLE_SPANS
from streamfraud.features.single import Single
from streamfraud.features.state import KeyedState, PairState
from streamfraud.primitives.compiled import Array, lean_kernel
from streamfraud.primitives.durations import NEVER, format_duration
from streamfraud.primitives.program import Program
from streamfraud.primitives.records import RecordColumn, records

PRIOR_OUTCOMES = 10  # The weight of the overall fraud rate as a prior for a nominal value's rate.


@dataclass(frozen=True)
class Batch:
    """A stage's input: transactions, the event time at each one's arrival, and new outcomes.

    `declined` marks the transactions that were declined, if they have already been decided and any
    was.
    """

    transactions: Transactions
    clock: Array
    outcomes: Outcomes
    watermark_before: int
    declined: Array | None = None
    events: CountedEvents | None = None

    @property
    def is_empty(self) -> bool:
        has_events = self.events is not None and len(self.events.time)
        return not (len(self.clock) or len(self.outcomes.time) or has_events)

    @cached_property
    def outcome_lines(self) -> Array:
        columns = {name: getattr(self.outcomes, name) for name in rolling.OUTCOME.names or ()}
        return records(rolling.OUTCOME, len(self.outcomes.time), **columns)


def _rings(type: str, spans: Sequence[int], kinds: list[str]) -> RecordColumn:
    return RecordColumn(
        type, [list(map(format_duration, spans)), kinds, list(map(str, range(BUCKETS)))]
    )


def _spans(settings: Settings) -> list[int]:
    """The rolling spans, with the baseline span last."""
    usual = settings.features.usual
    return [*(span for span in settings.features.spans if span != usual), usual]


def _followed(settings: Settings, column: int) -> tuple[dict[str, int], dict[str, int]]:
    """The partners and numeric fields that an entity tracks, each with its column index."""
    fields, entities = settings.fields, list(settings.fields.entities)
    named = settings.features.history.get(entities[column], ())
    partners = {name: at for at, name in enumerate(entities) if at != column}
    for at, name in enumerate(fields.categorical, len(entities)):
        partners |= {name: at} if name in named and name not in partners else {}
    numbers = {name: at for at, name in enumerate(fields.numbers) if name in named}
    numbers.pop(fields.amount or "", None)  # The amount is always tracked, by the main table.
    return partners, numbers


class EntityStage:
    """The rolling history of one kind of entity, such as cards, and of each one's partners."""

    def __init__(self, settings: Settings, column: int) -> None:
        entity, spans = list(settings.fields.entities)[column], _spans(settings)
        self._column, self._priced = column, settings.fields.amount is not None
        self._skew = settings.limits.future
        partners, numbers = _followed(settings, column)
        self._others = np.array(list(partners.values()), np.int64)
        self._widths = np.array(spans) // BUCKETS
        names = entity_feature_names(settings, column)
        self.names = [name for name in names if name]
        self._kept, self._width = np.flatnonzero([bool(name) for name in names]), len(names)
        expiry, limit = IDLE_SPANS * max(spans), settings.limits.entities
        # Float32 is too coarse here: a busy key's sums and counts would stop rising.
        counts = _rings("i4", spans, [*rolling.COUNTS, *(f"distinct {name}" for name in partners)])
        sums = _rings("f8", spans, rolling.SUMS)
        self._entities = PackedState(
            len(rolling.MARKS),
            expiry,
            limit,
            meetings=RecordColumn("i8", [list(partners), rolling.MARKS[:2]], NEVER),
            counts=counts,
            sums=sums,
            partners=RecordColumn("u8", [list(partners)]),
        )
        self._pairs = PairState(list(partners), expiry, 4 * limit)
        self.tables: dict[str, KeyedState] = {
            entity: self._entities,
            f"{entity} pairs": self._pairs,
        }
        counts, sums = _rings("i4", spans[-1:], ["values"]), _rings("f8", spans[-1:], rolling.SUMS)
        self._numbers: dict[int, PackedState] = {}
        for name, at in numbers.items():
            table = PackedState(3, expiry, limit, counts=counts, sums=sums, last=RecordColumn("f8"))
            self._numbers[at] = self.tables[f"{entity}: {name}"] = table

    def roll(self, batch: Batch) -> Array:
        transactions, rows = batch.transactions, len(batch.transactions)
        keys, partners = transactions.keys[:, self._column], transactions.keys.take(self._others, 1)
        both = np.concatenate([keys, batch.outcomes.keys[:, self._column]])
        slots = self._entities.slots(both, batch.watermark_before)
        pairs = rolling.pair_keys(both[:rows], partners, self._pairs.salts)
        listed = self._pairs.find(pairs.ravel()).reshape(pairs.shape)
        seats, meetings = self._entities["partners"], self._entities["meetings"]
        rolling.seat_partners(seats, meetings, slots, partners, pairs, listed)
        pair_slots = self._pairs.slots(pairs.ravel(), batch.watermark_before)
        out = np.full((rows, self._width), np.nan, np.float32)
        rolling.roll_entities(
            self._entities["counts"],
            self._entities["sums"],
            self._entities.marks,
            meetings,
            self._pairs.marks,
            self._widths,
            self._skew,
            slots[:rows],
            partners,
            pair_slots.reshape(pairs.shape),
            transactions.time,
            batch.clock,
            transactions.numbers[:, 0].copy() if self._priced else np.full(rows, np.nan, "f4"),
            slots[rows:],
            batch.outcomes.before,
            batch.outcome_lines,
            out,
        )
        self._entities.pack()
        for left, (at, table) in enumerate(self._numbers.items(), -len(self._numbers)):
            slots = table.slots(keys, batch.watermark_before)
            columns = np.full((rows, 3), np.nan, "f4")
            rolling.roll_numbers(
                table["counts"],
                table["sums"],
                table.marks,
                table["last"],
                self._widths[-1:],
                slots,
                transactions.time,
                batch.clock,
                transactions.numbers[:, at].copy(),
                columns,
            )
            table.pack()
            out[:, 3 * left :][:, :3] = columns
        return out.take(self._kept, 1)

    def plan(self, program: Program, one: Single, features: Array) -> None:
        entities, rows, key = self._entities, one.rows, one.key(self._column)
        seats, meetings = entities["partners"], entities["meetings"]
        slots = one.slots(program, entities, key)
        partners, pairs = np.zeros((2, rows, len(self._others)), np.uint64)
        pair_slots = np.zeros(pairs.shape, np.int64)
        if pairs.size:
            program.gather(one.keys, self._others, partners)
            program.call(rolling.fill_pair_keys, key, partners, self._pairs.salts, pairs)
            listed = self._pairs.plan_slots(program, pairs[0], add=False)[None]
            program.call(rolling.seat_partners, seats, meetings, slots, partners, pairs, listed)
            pair_slots = one.slots(program, self._pairs, pairs[0])[None]
        out = program.fresh(np.full((rows, self._width), np.nan, np.float32))
        program.call(
            rolling.roll_entities,
            entities["counts"],
            entities["sums"],
            entities.marks,
            meetings,
            self._pairs.marks,
            self._widths,
            self._skew,
            slots[:rows],
            partners,
            pair_slots,
            *one.moments,
            one.amounts(self._priced),
            slots[rows:],
            *one.outcomes,
            out,
        )
        entities.plan_pack(program)
        if not rows:
            return
        for left, (at, table) in enumerate(self._numbers.items(), -len(self._numbers)):
            slots, columns = one.slots(program, table, key), out[0, 3 * left :][None, :3]
            lines = table["counts"], table["sums"], table.marks, table["last"], self._widths[-1:]
            program.call(rolling.roll_numbers, *lines, slots, *one.moments, one.number(at), columns)
            table.plan_pack(program)
        program.gather(out, self._kept, features)

    def forget(self, key: np.uint64, met: Array) -> None:
        for table in (self._entities, *self._numbers.values()):
            table.drop(np.array([key]))
        keys, partners = met[:, self._column].copy(), met.take(self._others, 1)
        involved = (keys == key)[:, None] | (partners == key)
        self._pairs.drop(rolling.pair_keys(keys, partners, self._pairs.salts)[involved])


def entity_feature_names(settings: Settings, column: int) -> list[str | None]:
    """A name for each of the kernel's columns, or None for one that this config does not use."""
    entity, priced = list(settings.fields.entities)[column], settings.fields.amount is not None
    others, numbers = _followed(settings, column)
    spans = {format_duration(span): span in settings.features.spans for span in _spans(settings)}
    usual = list(spans)[-1]
    names = [
        ("hours since last transaction", True),
        (f"known frauds in {usual}", True),
        ("known frauds in a row", True),
        ("hours since its run of frauds began", True),
        ("hours since first known fraud", True),
        ("hours since last known fraud", True),
        (f"amount / mean in {usual}", priced),
        (f"amount z-score in {usual}", priced),
        ("amount / older mean", priced),
        ("hours since last amount spike", priced),
    ]
    for span, listed in spans.items():
        names += [
            (f"transactions in {span}", True),
            (f"known-fraud rate in {span}", listed),
            (f"mean amount in {span}", priced and listed),
            (f"mean amount in {span} / older mean", priced and span != usual),
            (f"share of amount spikes in {span}", priced and listed),
        ]
    for other in others:
        names += [(f"first time with this {other}", True), (f"hours since this {other}", True)]
        names += [(f"distinct {other} in {span}", listed) for span, listed in spans.items()]
    for number in numbers:
        kinds = [f"/ mean in {usual}", f"z-score in {usual}", "less the last"]
        names += [(f"{number} {kind}", True) for kind in kinds]
    return [f"{entity}: {name}" if wanted else None for name, wanted in names]


class NominalStage:
    """Tracks each nominal value's share of traffic and known-fraud rate over the baseline span."""

    def __init__(self, settings: Settings) -> None:
        span, self._first = settings.features.usual, len(settings.fields.entities)
        self._widths = np.array([span // BUCKETS])
        expiry, limit = IDLE_SPANS * span, settings.limits.categories
        counts, sums = _rings("i8", [span], rolling.COUNTS[:3]), _rings("f8", [span], [])
        self.names = [
            f"{field}: {feature} in {format_duration(span)}"
            for feature in ("share of traffic", "known-fraud rate")
            for field in settings.fields.categorical
        ]
        names = ["all traffic", *(f"{field} values" for field in settings.fields.categorical)]
        self.tables = {n: KeyedState(2, expiry, limit, counts=counts, sums=sums) for n in names}

    def roll(self, batch: Batch) -> Array:
        transactions, rows = batch.transactions, len(batch.transactions)
        keys = np.concatenate([transactions.keys, batch.outcomes.keys])[:, self._first :]
        columns, lines = [np.ones(len(keys), np.uint64), *keys.T], batch.outcome_lines
        sums = np.full((len(self.tables), rows, 3), np.nan)
        for table, column, out in zip(self.tables.values(), columns, sums, strict=True):
            slots = table.slots(column, batch.watermark_before)
            rolling.roll_values(
                table["counts"],
                table["sums"],
                table.marks,
                self._widths,
                slots[:rows],
                transactions.time,
                batch.clock,
                slots[rows:],
                batch.outcomes.before,
                lines,
                out,
            )
        _shares_and_rates(sums, features := np.empty((rows, len(self.names)), np.float32))
        return features

    def plan(self, program: Program, one: Single, features: Array) -> None:
        rows, fields = one.rows, range(self._first, one.keys.shape[1])
        keys = [np.ones(1, np.uint64), *map(one.key, fields)]
        sums = program.fresh(np.full((len(self.tables), rows, 3), np.nan))
        for table, key, out in zip(self.tables.values(), keys, sums, strict=True):
            slots = one.slots(program, table, key)
            lines = table["counts"], table["sums"], table.marks, self._widths
            events = slots[:rows], *one.moments, slots[rows:], *one.outcomes
            program.call(rolling.roll_values, *lines, *events, out)
        if rows:
            program.call(_shares_and_rates, sums, features[None])

    def forget(self, key: np.uint64, met: Array) -> None:
        """Drop a key's state. An erased entity's field may also be used as a category."""
        for table in self.tables.values():
            table.drop(np.array([key]))


@lean_kernel
def _shares_and_rates(sums: Array, out: Array) -> None:
    """`sums` has shape (all traffic and each field, rows, 3): payments, outcomes and frauds."""
    fields = len(sums) - 1
    for row in range(len(out)):
        everyone = sums[0, row]
        prior = everyone[2] / max(everyone[1], 1)
        for field in range(fields):
            own = sums[field + 1, row]
            out[row, field] = own[0] / max(everyone[0], 1)
            out[row, fields + field] = (own[2] + PRIOR_OUTCOMES * prior) / (own[1] + PRIOR_OUTCOMES)


def history_stages(settings: Settings) -> list[EntityStage | NominalStage]:
    """All the stages of a config, in the order of their feature columns."""
    entities = [EntityStage(settings, at) for at in range(len(settings.fields.entities))]
    return [*entities, *([NominalStage(settings)] if settings.fields.categorical else [])]

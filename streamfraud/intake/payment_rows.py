"""Turns a batch of transactions into the `Payment`s that the plan decides, and back."""

from collections.abc import Sequence
from itertools import repeat
from math import nan
from typing import Any

import numpy as np

from streamfraud.config.schema import Schema
from streamfraud.domain.events import Transactions
from streamfraud.domain.payments import Listed, Payment, texts, texts_if_any
from streamfraud.expressions.kinds import TEXT
from streamfraud.intake.addresses import address_matrix
from streamfraud.intake.facts import ADDRESSES, AS_WRITTEN
from streamfraud.intake.intake import DRAW, UNCONVERTED
from streamfraud.intake.one_keys import as_fact
from streamfraud.intake.rule_compiler import Rules


def payments_of(batch: Transactions, rules: Rules) -> list[Payment]:
    facts, count = batch.facts, len(batch)

    def values(column: Any, blank: Any = None) -> Any:
        return repeat(blank, count) if column is None else column.tolist()

    def rows(columns: list[Any]) -> Any:
        return map(list, zip(*columns, strict=True)) if columns else ([] for _ in range(count))

    listed: list[dict[str, Listed]] = [{} for _ in range(count)]
    for name in _looked_up(rules):
        codes = (facts.get(key, facts[name]).view(np.int64) for key in (name, name + AS_WRITTEN))
        addresses, are_null = values(facts.get(name + ADDRESSES)), np.isnan(facts[name])
        spellings = zip(listed, are_null, *map(values, codes), addresses, strict=True)
        for own, is_null, a, b, address in spellings:
            if not is_null:
                own[name] = Listed(address and bytes(address), (a,) if a == b else (a, b))
    columns = [
        *map(values, (batch.id, batch.key, batch.time, batch.own_time, batch.numbers)),
        rows(list(map(values, batch.nominals))),
        values(batch.keys),
        values(batch.checksums),
        rows([values(facts[name]) for name in rules.facts]),
        listed,
        values(facts.get(DRAW)),
        map(bool, values(facts.get(UNCONVERTED))),
        *map(values, (batch.written_keys, batch.shown, None, batch.copied)),
    ]
    return list(map(Payment, *columns))


def transactions_of(payments: Sequence[Payment], rules: Rules, fields: Schema) -> Transactions:
    def matrix(rows: list[Any], type: str) -> Any:
        return np.array(rows, type).reshape(len(payments), -1)

    terms, entities = rules.facts, len(fields.entities)
    columns = matrix([payment.facts for payment in payments], "f8").T.copy()
    facts = dict(zip(terms, columns, strict=True))
    for name in _looked_up(rules):
        values = [payment.listed.get(name) for payment in payments]
        if any(addresses := [value.address if value else None for value in values]):
            facts[name + ADDRESSES] = address_matrix(addresses)
        if any(value and len(value.codes) > 1 for value in values):
            written = [as_fact(value.codes[-1]) if value else nan for value in values]
            facts[name + AS_WRITTEN] = np.array(written)
    if fields.converts_amount:
        facts[UNCONVERTED] = np.array([p.is_unconverted for p in payments], np.float64)
    if payments[0].draw is not None:
        facts[DRAW] = np.array([payment.draw for payment in payments])
    written_keys = None
    if any(payment.written_keys for payment in payments):
        written_keys = matrix([p.written_keys or p.keys[:entities] for p in payments], "u8")
    return Transactions(
        texts([payment.id for payment in payments]),
        np.array([payment.key for payment in payments], np.uint64),
        np.array([payment.stated for payment in payments]),
        matrix([payment.numbers for payment in payments], "f4"),
        list(map(texts, zip(*(payment.nominals for payment in payments), strict=True))),
        matrix([payment.keys for payment in payments], "u8"),
        facts=facts,
        copied=texts_if_any([payment.copied for payment in payments]),
        checksums=np.array([payment.checksum for payment in payments], np.uint64),
        written_keys=written_keys,
        shown=texts_if_any([payment.shown for payment in payments]),
    )


def _looked_up(rules: Rules) -> list[str]:
    return [name for name, term in rules.facts.items() if term.type is TEXT]

"""Turns a batch of transactions into the `Payment`s that the plan decides."""

from itertools import repeat
from typing import Any

import numpy as np

from streamfraud.domain.events import Transactions
from streamfraud.domain.payments import Listed, Payment
from streamfraud.intake.facts import ADDRESSES, AS_WRITTEN
from streamfraud.intake.intake import DRAW, UNCONVERTED
from streamfraud.intake.rule_compiler import Rules


def payments_of(batch: Transactions, rules: Rules) -> list[Payment]:
    facts, count = batch.facts, len(batch)

    def values(column: Any, blank: Any = None) -> Any:
        return repeat(blank, count) if column is None else column.tolist()

    def rows(columns: list[Any]) -> Any:
        return map(list, zip(*columns, strict=True)) if columns else ([] for _ in range(count))

    listed: list[dict[str, Listed]] = [{} for _ in range(count)]
    for name in rules.text_facts:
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

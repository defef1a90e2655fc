"""Turns the plan's payments into a batch, so that the two can be compared."""

from math import nan

import numpy as np

from streamfraud.domain.events import Transactions
from streamfraud.domain.payments import texts, texts_if_any
from streamfraud.intake.addresses import address_matrix
from streamfraud.intake.facts import ADDRESSES, AS_WRITTEN
from streamfraud.intake.intake import DRAW, UNCONVERTED
from streamfraud.intake.one_keys import as_fact


def as_batch(payments, reader):
    rules, fields = reader.intake.rules, reader.one._fields

    def matrix(rows, type):
        return np.array(rows, type).reshape(len(payments), -1)

    terms, entities = rules.facts, len(fields.entities)
    columns = matrix([payment.facts for payment in payments], "f8").T.copy()
    facts = dict(zip(terms, columns, strict=True))
    for name in rules.text_facts:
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

"""Gives each column its part in the schema. Names suggest, and values decide."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from streamfraud.autoconfig.leaks import gives_away
from streamfraud.autoconfig.sample import Column
from streamfraud.errors import UserError
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.settings.running import Limits
from streamfraud_connectors.files import vocabulary as usual
from streamfraud_connectors.files.batch import locate

_MOST_ENTITIES = 4
_LEAST_ENTITY_VALUES = 13  # With fewer it is a card's brand or type, not a card.


def named(columns: list[Column], name: str, file: Path) -> Column:
    return columns[locate(name, [column.name for column in columns], file)]


def find_time(columns: list[Column]) -> Column:
    """Of several, the one that most rows have, that follows their order, and that is finest."""

    def merit(column: Column) -> tuple[float, bool, int]:
        times = np.asarray(column.times)
        known = times[times != NEVER]
        return (
            round(len(known) / len(times), 1),
            np.mean(np.diff(known) >= 0) > 0.9,
            column.distinct,
        )

    dated = [column for column in columns if column.has_dates]
    counted = [c for c in columns if c.words & usual.TIME and c.numbers is not None]
    for candidates in ([c for c in dated if c.words & usual.TIME], dated, counted):
        others = {"birth", "dob", "expiry", *usual.LABEL}
        if readable := [c for c in candidates if not c.words & others and c.times is not None]:
            return max(readable, key=merit)
    raise UserError("no column looks like the transaction's time; name it with --time")


def find_label(columns: list[Column]) -> Column | None:
    flags = [column for column in columns if column.frauds is not None]
    if called := [c for c in flags if c.words & usual.LABEL]:
        return min(called, key=lambda c: ("fraud" not in c.name.lower(), len(c.name)))
    rare = [c for c in flags if np.mean(np.asarray(c.frauds)) < 0.2]
    return rare[0] if len(rare) == 1 else None


def find_id(columns: list[Column]) -> Column | None:
    unique = [
        column
        for column in columns
        if column.words & usual.ID and not column.words & set(usual.ENTITY)
        if column.distinct > 0.9 * len(column.text)
        if not (column.is_measure or column.is_card_number)
    ]
    return max(unique, key=lambda column: bool(column.words & usual.PAYMENT), default=None)


@dataclass
class Features:
    """`leaks` and `unused` are left out; the second has the reasons."""

    amount: str | None = None
    incumbent: str | None = None
    numeric: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    entities: dict[str, str] = field(default_factory=dict)
    leaks: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)


def find_features(columns: list[Column], times: Array, fraud: Array | None) -> Features:
    found = Features()
    amounts = [c for w in usual.AMOUNT for c in columns if w in c.words and c.numbers is not None]
    found.amount = next((c.name for c in amounts if not c.words & usual.LABEL and c.filled), None)
    for column in sorted(columns, key=_entity_rank):
        name, numeric = column.name, column.numbers is not None
        if name == found.amount:
            continue
        if numeric and column.words & usual.SCORE and column.distinct > 2 and not found.incumbent:
            found.incumbent = name
        elif fraud is not None and gives_away(column, fraud):
            found.leaks.append(name)
        elif reason := _useless(column, times):
            found.unused[name] = reason
        elif (kind := _entity(column)) and len(found.entities) < _MOST_ENTITIES:
            found.entities[name if kind in found.entities else kind] = name
        elif column.is_card_number:
            found.unused[name] = "a category is stored as it is, and these may be card numbers"
        elif numeric and (column.is_measure or not (kind or column.words & usual.CODE)):
            found.numeric.append(name)
        elif column.distinct > max(column.filled / 2, 20):
            found.unused[name] = "its values hardly repeat"
        else:
            found.categorical.append(name)
    return found


def _entity(column: Column) -> str | None:
    if column.is_measure or column.distinct < _LEAST_ENTITY_VALUES:
        return None
    rest = {word for word in column.words - usual.HANDLE - usual.PAYMENT if not word.isdigit()}
    kinds = [kind for kind in usual.ENTITY if kind in rest]
    if kinds and len(kinds) == len(rest):
        return kinds[0]
    return "card" if column.is_card_number else None


def _entity_rank(column: Column) -> int:
    kind = _entity(column)
    return usual.ENTITY.index(kind) if kind else len(usual.ENTITY)


def _useless(column: Column, times: Array) -> str | None:
    if column.distinct + (column.filled < len(times)) < 2:
        return "it never changes"
    if column.name == "id" or (column.has_dates and column.words & {"birth", "dob", *usual.TIME}):
        return "it is another id or date"
    if np.mean(pc.binary_length(column.text).fill_null(0).to_numpy() > Limits().text_bytes) > 0.001:
        return "it is longer than limits.text_bytes"
    if column.numbers is not None and column.distinct > 2:
        pair = pd.DataFrame({"value": column.numbers, "time": times})[times != NEVER]
        if abs(pair.corr("spearman").iloc[0, 1]) > 0.98:
            return "it only tells the time"
    return None

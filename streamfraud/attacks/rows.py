"""Ledger rows in the form in which attacks are looked for: one array for each column."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from streamfraud.config.schema import Schema
from streamfraud.domain.events import EARLIER_PAYMENTS
from streamfraud.ledger.log import Log
from streamfraud.ledger.numbers import unpacked
from streamfraud.primitives.compiled import Array

MOST_EARLIER = 254  # The ledger keeps an entity's count of earlier payments in one byte.


class Columns:
    """The names of a schema's columns.

    `numbers` are the numeric fields, and then each entity's count of `earlier` payments. `keys` are
    the entities, and then the categories.
    """

    def __init__(self, fields: Schema) -> None:
        self.fields, self.amount = fields, fields.amount
        self.entities = list(fields.entities)
        self.earlier = [EARLIER_PAYMENTS + name for name in self.entities]
        self.numbers, self.keys = [*fields.numbers, *self.earlier], fields.key_names
        self.number_at = {name: at for at, name in enumerate(self.numbers)}
        self.key_at = {name: at for at, name in enumerate(self.keys)}
        # In a rule, "score" is the model's. A hidden category only repeats its entity.
        self.unusable = {"score", "field score", *(f"field {name}" for name in fields.hidden)}

    def is_entity(self, column: str) -> bool:
        return column in self.keys[: len(self.entities)]


@dataclass(frozen=True)
class Rows:
    """Payments, with `numbers` and `keys` of shape (columns, rows). A missing key is 0."""

    columns: Columns
    numbers: Array
    keys: Array
    time: Array

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Array | slice) -> "Rows":
        return Rows(self.columns, self.numbers[:, rows], self.keys[:, rows], self.time[rows])

    def __setitem__(self, rows: slice, new: "Rows") -> None:
        self.numbers[:, rows], self.keys[:, rows], self.time[rows] = new.numbers, new.keys, new.time

    def column(self, name: str) -> Array:
        if name in self.columns.key_at:
            return np.asarray(self.keys[self.columns.key_at[name]])
        return np.asarray(self.numbers[self.columns.number_at[name]])

    @classmethod
    def of(cls, columns: Columns, records: Array) -> "Rows":
        earlier = np.where(records["earlier"] == 0, np.nan, records["earlier"] - np.float32(1))
        numbers = np.concatenate([unpacked(records), earlier], axis=1, dtype=np.float32)
        return cls(columns, numbers.T.copy(), records["keys"].T.copy(), records["frontier"].copy())

    @classmethod
    def empty(cls, columns: Columns, count: int) -> "Rows":
        numbers = np.empty((len(columns.numbers), count), np.float32)
        keys = np.empty((len(columns.keys), count), np.uint64)
        return cls(columns, numbers, keys, np.empty(count, np.int64))


def first_with(log: Log, column: str, least: int) -> int:
    """Returns the position of the first record with at least this value in a rising column."""

    def value(position: int) -> int:
        first, part = next(log.parts(position, log.stop))
        return int(part[column][position - first])

    return bisect_left(range(log.stop), least, lo=log.first, key=value)


def quantiles(numbers: Array, *shares: float) -> list[Array]:
    """Returns quantiles of each row of a matrix, leaving out NaN. `np.nanquantile` is far slower.

    >>> [q.tolist() for q in quantiles(np.array([[3, np.nan, 1, 2]]), 0, 0.5)]
    [[1.0], [2.0]]
    """
    ordered, last = np.sort(numbers), (~np.isnan(numbers)).sum(axis=1).clip(1) - 1
    return [ordered[np.arange(len(last)), np.rint(last * share).astype(int)] for share in shares]


def commonest(values: Array) -> Array:
    """Returns how many times each distinct value occurs, the commonest first."""
    return np.sort(np.unique(values, return_counts=True)[1])[::-1]

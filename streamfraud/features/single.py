"""The fixed arrays through which a program gives the stages one payment, or one outcome."""

from collections import Counter

import numpy as np

from streamfraud.features.rolling import OUTCOME
from streamfraud.features.state import KeyedState
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.program import Program


def single_row(keys: int, numbers: int) -> np.dtype[np.void]:
    """The record that a `Single` reads. `latest` is the later of `clock` and `time`.

    `series_key` is the key that an event counts for.
    """
    head = [*OUTCOME.descr, ("latest", "i8")]
    fields = [("keys", "u8", (keys,)), ("numbers", "f4", (numbers,))]
    return np.dtype([*head, *fields, ("series_key", "u8")], align=True)


class Single:
    """A batch of one, as views of a `single_row`: a payment, or with no `rows` one that matures.

    `demand` counts the keys that a run of the program gives to each table.
    """

    def __init__(self, record: Array, rows: int) -> None:
        self.rows, self.demand = rows, Counter[KeyedState]()
        self.keys: Array = record["keys"][0][None]
        self.numbers: Array = record["numbers"][0][None]
        self.clock, self.time, self.latest = record["clock"], record["time"], record["latest"]
        self.series_key = record["series_key"]
        self.moments = self.time[:rows], self.clock[:rows]
        line = record.view(np.uint8)[: OUTCOME.itemsize].view(OUTCOME)
        self.outcomes = np.zeros(1 - rows, np.int64), line[rows:]

    def key(self, column: int) -> Array:
        return self.keys[0, column : column + 1]

    def number(self, column: int) -> Array:
        return self.numbers[0, column : column + 1]

    def amounts(self, is_priced: bool) -> Array:
        return (self.number(0) if is_priced else np.full(1, np.nan, np.float32))[: self.rows]

    def slots(self, program: Program, table: KeyedState, keys: Array, add: bool = True) -> Array:
        self.demand[table] += len(keys)
        return table.plan_slots(program, keys, add)

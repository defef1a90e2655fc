"""Reads the sliding window out of the ledger, in memory bounded by `window.max_rows`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamfraud.errors import UntrainableError
from streamfraud.events import FRAUD, LEGITIMATE, Rows
from streamfraud.features.layout import Layout
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.compiled import Array

Chance = Callable[[Array, Array], Array]

_COVERED = 0.9  # In fewer of the rows, a feature's absence would tell the trees their date.


@dataclass(frozen=True)
class Window:
    """Rows in time order. A row's `weight` is how many transactions it stands for.

    `new` names the features that were not yet served with enough of these rows.
    """

    rows: Rows
    time: Array
    fraud: Array
    weight: Array
    keys: Array
    new: frozenset[str] = frozenset()

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array | slice) -> "Window":
        at = np.arange(len(self))[rows]
        numbers, nominals = self.rows.numbers[rows], [v.take(at) for v in self.rows.nominals]
        columns: dict[str, Any] = {
            name: v[at] for name, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, rows=Rows(numbers, nominals, self.rows.names), **columns)

    @property
    def amounts(self) -> Array:
        """What a fraud would cost, if the schema has an amount. A refund costs nothing."""
        return np.nan_to_num(self.rows.numbers[:, 0]).clip(0).astype(np.float64)


def mature_window(
    ledger: Ledger, layout: Layout, after: int, max_rows: int, chance: Chance | None = None
) -> Window:
    """Every fraud dated after this time, and a uniform sample of the legitimate rows.

    Outside a void period, a row is kept with the `chance` that a fraud would have been reported.
    """

    def classes(positions: Array) -> tuple[Array, Array]:
        outcome, mature = ledger.outcome_of(positions), positions < ledger.mature
        fraud, legitimate = mature & (outcome == FRAUD), mature & (outcome == LEGITIMATE)
        if chance:
            rows, since = ledger.rows.take(positions), ledger.label_of(positions)["since"]
            fraud &= np.searchsorted(np.ravel(ledger.settings.labels.void), since, "right") % 2 == 0
            legitimate &= (rows["key"] % 2**20 + 1) / 2**20 <= chance(rows["time"], mature)
        return fraud, legitimate

    return _read(ledger, layout, after, max_rows, classes)


def immature_window(ledger: Ledger, layout: Layout, after: int, max_rows: int) -> Window:
    """A sample of the newest traffic, which no model has trained on. Its labels are left out."""
    return _read(
        ledger, layout, after, max_rows, lambda at: (np.zeros(len(at), bool), at >= ledger.mature)
    )


def _read(
    ledger: Ledger,
    layout: Layout,
    after: int,
    max_rows: int,
    classes: Callable[[Array], tuple[Array, Array]],
) -> Window:
    def select(first: int, records: Array) -> tuple[Array, Array]:
        frauds, others = classes(first + np.arange(len(records)))
        return frauds & (records["time"] > after), others & (records["time"] > after)

    counts = [np.sum(select(*chunk), axis=1) for chunk in ledger.chunks(after)]
    frauds, others = np.sum(counts, axis=0) if counts else (0, 0)
    if not others:
        raise UntrainableError("the window holds no legitimate row")
    share = min(max(max_rows - frauds, max_rows / 2) / others, 1)

    features, records, fraud, served = [], [], [], Counter[str]()
    for first, chunk in ledger.chunks(after):
        is_fraud, is_other = select(first, chunk)
        keep = is_fraud | (is_other & (chunk["key"] / 2.0**64 <= share))  # The key is a hash.
        if keep.any():
            part = Rows.from_struct(ledger.served(first)[1]["features"].filter(keep))
            served.update(dict.fromkeys(part.names, len(part)))
            features.append(part.select(layout.names, len(layout.nominals)))
            records.append(chunk[keep])
            fraud.append(is_fraud[keep])
    rows, is_fraud = np.concatenate(records), np.concatenate(fraud)
    window = Window(
        Rows.join(features),
        rows["time"],
        is_fraud,
        np.where(is_fraud, 1, 1 / share),
        rows["keys"],
        frozenset(name for name in layout.names if served[name] < _COVERED * len(rows)),
    )
    in_order = np.all(np.diff(window.time) >= 0)
    return window if in_order else window.take(np.argsort(window.time, stable=True))

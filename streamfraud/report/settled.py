"""Gathers the scored transactions whose outcome is known, keeping a few numbers of each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.events import DECISION, FRAUD, LEGITIMATE
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER, spell_time
from streamfraud.settings.schema import Schema

_TOP_ALERTS = 10
LIVE_ROWS = 3_000_000  # A live ledger can hold hundreds of millions.

# Decisions, their outcomes, and the further columns that `evaluate` takes.
Judged = tuple[pa.Table, Array, dict[str, Array]]


@dataclass(frozen=True)
class Settled:
    """`rows` are as `evaluate` takes them. Only the top alerts keep their ids and reasons."""

    rows: pd.DataFrame
    top_alerts: list[dict[str, Any]]

    @classmethod
    def of(cls, batches: Iterable[Judged]) -> "Settled":
        kinds = {"time": np.int64, "score": np.float64, "alert": bool, "fraud": bool}
        parts = defaultdict(list, {name: [np.empty(0, kind)] for name, kind in kinds.items()})
        top: list[dict[str, Any]] = []
        for decisions, outcome, facts in batches:
            keep = np.isin(outcome, [FRAUD, LEGITIMATE]) & decisions["score"].is_valid().to_numpy()
            table = pa.table(
                {name: decisions[name] for name in DECISION.names}
                | {"time": decisions["time"].cast(pa.int64()), "fraud": outcome == FRAUD, **facts}
            ).filter(keep)
            for name in [*kinds, *facts]:
                parts[name].append(table[name].to_numpy().copy())
            top = sorted([*top, *_top_alerts(table)], key=lambda alert: -alert["score"])
            del top[_TOP_ALERTS:]
        columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        return cls(pd.DataFrame(columns, copy=False), top)


def _top_alerts(table: pa.Table) -> Iterator[dict[str, Any]]:
    alerts = table.filter(table["alert"])
    order = pc.sort_indices(alerts, [("score", "descending")])[:_TOP_ALERTS]
    for alert in alerts.take(order).to_pylist():
        amount = alert.get("amount", np.nan)
        yield {name: alert[name] for name in ("id", "score", "model", "reasons", "fraud")} | {
            "time": spell_time(alert["time"]),
            "amount": None if np.isnan(amount) else amount,
        }


def card_keys(keys: Array, id_keys: Array) -> Array:
    """The first entity stands for the card. A row without one is a card of its own."""
    return np.where(keys[:, 0] == 0, id_keys, keys[:, 0])


def mature_batches(ledger: Ledger, fields: Schema) -> Iterator[Judged]:
    """The ledger's newest mature rows, up to `LIVE_ROWS`, with the labels known by now."""
    for first, records in ledger.chunks(NEVER):
        start = max(ledger.mature - LIVE_ROWS - first, 0)
        stop = min(ledger.mature - first, len(records))
        if start < stop:
            served, rows, facts = ledger.served(first)[1][start:stop], records[start:stop], {}
            if fields.amount:
                facts["amount"] = pc.struct_field(served["features"], [0]).to_numpy()
            if fields.entities:
                facts["card"] = card_keys(rows["keys"], rows["key"])
            yield served, ledger.state_of(first + np.arange(start, stop))["outcome"], facts

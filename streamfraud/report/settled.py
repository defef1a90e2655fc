"""Gathers the scored transactions whose outcome is known, keeping a few numbers of each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.events import DECISION, FRAUD, LEGITIMATE, UNKNOWN
from streamfraud.ledger.erasing import ERASED
from streamfraud.ledger.ledger import Ledger
from streamfraud.ledger.served import actions_of
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER, spell_time
from streamfraud.scoring.playbook import as_written
from streamfraud.settings.schema import Schema

_TOP_ALERTS = 10
LIVE_ROWS = 3_000_000  # A live ledger can hold hundreds of millions.

# Decisions, their outcomes, and the further columns that `evaluate` and `Tally` take.
Judged = tuple[pa.Table, Array, dict[str, Array]]


@dataclass(frozen=True)
class Settled:
    """`rows` are as `evaluate` takes them. Only the top alerts keep their ids and reasons."""

    rows: pd.DataFrame
    top_alerts: list[dict[str, Any]]

    @classmethod
    def of(cls, batches: Iterable[Judged]) -> "Settled":
        kinds = {
            "time": np.int64,
            "score": np.float64,
            "alert": bool,
            "fraud": bool,
            "action": np.int8,
        }
        parts = defaultdict(list, {name: [np.empty(0, kind)] for name, kind in kinds.items()})
        top: list[dict[str, Any]] = []
        for decisions, outcome, facts in batches:
            keep = np.isin(outcome, [FRAUD, LEGITIMATE]) & decisions["score"].is_valid().to_numpy()
            facts = {name: facts[name] for name in ("amount", "card", "incumbent") if name in facts}
            table = pa.table(
                {name: decisions[name] for name in DECISION.names}
                | {"time": decisions["time"].cast(pa.int64()), "fraud": outcome == FRAUD, **facts}
                | {"action": actions_of(decisions)}
            ).filter(keep)
            for name in [*kinds, *facts]:
                parts[name].append(table[name].to_numpy().copy())
            top = sorted([*top, *_top_alerts(table)], key=lambda alert: -alert["score"])
            del top[_TOP_ALERTS:]
        columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        return cls(pd.DataFrame(columns, copy=False), top)


def _top_alerts(table: pa.Table) -> Iterator[dict[str, Any]]:
    alerts = table.filter(pc.and_(table["alert"], pc.not_equal(table["id"], ERASED)))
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


def ledger_batches(
    ledger: Ledger, fields: Schema, most: int = LIVE_ROWS
) -> Iterator[tuple[int, Array, Judged]]:
    """The young rows and the newest mature ones, each run with its first position and its records.

    A young row has no outcome yet, or its few labels would all be frauds and verdicts.
    """
    for first, records in ledger.chunks(NEVER):
        if (start := max(ledger.mature - most - first, 0)) < len(records):
            served, rows = ledger.served(first)[1][start:], records[start:]
            facts = {"key": rows["key"]}
            if fields.amount:
                facts["amount"] = as_written(pc.struct_field(served["features"], [0]).to_numpy())
            if fields.entities:
                facts["card"] = card_keys(rows["keys"], rows["key"])
            states = ledger.state_of(first + np.arange(start, len(records)))
            outcomes = np.where(states["mature"], states["outcome"], UNKNOWN)
            yield first + start, rows, (served, outcomes, facts)

"""Runs a backtest into a folder: the workspace, scores.parquet and summary.json."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.backtest import backtest
from streamfraud.compiled import Array
from streamfraud.durations import spell_time
from streamfraud.engine import Engine
from streamfraud.errors import UntrainableError
from streamfraud.evaluation import evaluate
from streamfraud.events import DECISION, FRAUD, LEGITIMATE, UNKNOWN, Transactions, keyed
from streamfraud.hashing import hash_ids
from streamfraud.intake import Intake
from streamfraud.ports import Position
from streamfraud.settings import Settings
from streamfraud.training.card import Card
from streamfraud_connectors.files.history import INCUMBENT, History
from streamfraud_connectors.workspace.archive import atomic
from streamfraud_connectors.workspace.folder import for_backtest

_ROW_GROUP = 262_144

Watcher = Callable[[pa.Table | Card | UntrainableError], None]


def run_backtest(
    history: History, settings: Settings, secret: str, out: Path, watch: Watcher
) -> dict[str, Any]:
    intake = Intake(settings, secret)
    facts: list[pd.DataFrame] = []
    labels: list[Array] = []

    def batches() -> Iterator[tuple[Transactions, Array]]:
        for table, given in history.chunks:
            transactions = intake.transactions(table)
            facts.append(_facts(transactions, table, settings))
            labels.append(keyed(given))
            yield transactions, labels[-1]

    with for_backtest(out, settings, secret) as workspace:
        engine, cards = Engine(settings, workspace.shelf), []
        with atomic(out / "scores.parquet") as file, pq.ParquetWriter(file, DECISION) as scores:
            waiting = DECISION.empty_table()
            for event in backtest(engine, workspace.models, batches()):
                watch(event)
                if isinstance(event, Card):
                    cards.append(event)
                elif isinstance(event, pa.Table):
                    waiting = pa.concat_tables([waiting, event.select(DECISION.names)])
                    if len(waiting) >= _ROW_GROUP or waiting["id"].num_chunks > 1000:
                        scores.write_table(waiting)
                        waiting = DECISION.empty_table()
            scores.write_table(waiting)
        workspace.checkpoints.checkpoint(engine, Position())

        rows = pd.concat(facts, ignore_index=True)
        rows = _judged(rows, np.concatenate(labels), out / "scores.parquet", settings, history)
        counts, drift = engine.take_counts(), engine.learner.drift.incidents
        summary = {
            "transactions": counts["decisions"],
            "duplicates": counts["duplicates"],
            "rejected": history.rejected.total(),
            "rejections": dict(history.rejected),
            "labels_joined": counts["labels joined"],
            **evaluate(rows, settings.alerts.top_k),
            "top_k": settings.alerts.top_k,
            "models": [describe(card) for card in cards],
            "races": [_race(card) for card in cards if card.heats],
            "drift": [{"time": spell_time(time), "signal": signal} for time, signal in drift],
        }
        with atomic(out / "summary.json") as file:
            file.write(msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
    return summary


def describe(card: Card) -> dict[str, Any]:
    return {
        "model": card.id,
        "trained_at": spell_time(card.trained_at),
        "cause": card.cause,
        **msgspec.to_builtins(card.recipe),
        "rows": card.rows,
        "frauds": card.frauds,
        "policy": card.policy,
        "threshold": card.threshold,
        "held_out": card.held_out,
        "promoted": card.gate.passed,
        "gate": card.gate.reason,
        "notes": card.notes,
    }


def _race(card: Card) -> dict[str, Any]:
    facts = {"model": card.id, "time": spell_time(card.trained_at), "cause": card.cause}
    return facts | {"winner": card.heats[0].winner, "heats": msgspec.to_builtins(card.heats)}


def _facts(transactions: Transactions, table: pa.Table, settings: Settings) -> pd.DataFrame:
    columns = {"key": transactions.key}
    if settings.fields.amount:
        columns["amount"] = table[settings.fields.amount].to_numpy()
    if settings.fields.entities:
        cards = transactions.keys[:, 0]
        columns["card"] = np.where(cards == 0, transactions.key, cards)
    if settings.fields.incumbent:
        columns["incumbent"] = table[INCUMBENT].to_numpy()
    return pd.DataFrame(columns)


def _judged(
    facts: pd.DataFrame, labels: Array, scores: Path, settings: Settings, history: History
) -> pd.DataFrame:
    """The scored rows whose outcome the files give, however late."""
    served = pq.ParquetFile(scores).iter_batches(columns=["id", "time", "score", "alert"])
    rows = pd.concat(
        pd.DataFrame(
            {
                "key": hash_ids(batch["id"]),
                "time": batch["time"].cast(pa.int64()),
                "score": batch["score"].to_numpy(zero_copy_only=False),
                "alert": batch["alert"],
            }
        ).dropna()
        for batch in served
    )
    latest = pd.DataFrame(labels).sort_values("time", kind="stable").drop(columns="time")
    rows = rows.merge(facts.drop_duplicates("key"), on="key")
    label = rows["key"].map(latest.drop_duplicates("key", keep="last").set_index("key")["label"])
    label = label.fillna(LEGITIMATE if settings.labels.unlabelled == "legitimate" else UNKNOWN)
    known = label.isin([FRAUD, LEGITIMATE])
    if history.labelled_until is not None:
        known &= rows["time"] <= history.labelled_until
    return rows.assign(fraud=label == FRAUD)[known]

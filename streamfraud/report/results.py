"""Runs a backtest into a folder: the workspace, scores.parquet, summary.json and report.html."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.drivers.backtest import backtest
from streamfraud.engine.engine import Engine
from streamfraud.errors import UntrainableError
from streamfraud.events import DECISION, LABEL, UNKNOWN, Transactions, keyed
from streamfraud.intake.intake import Intake
from streamfraud.ledger.outcomes import outcome
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.hashing import as_row_numbers, hash_ids
from streamfraud.report.settled import Judged, Settled, card_keys
from streamfraud.report.summary import summarise, watched
from streamfraud.scoring.card import Card
from streamfraud.settings import Settings
from streamfraud_connectors.files.history import INCUMBENT, History
from streamfraud_connectors.workspace.archive import atomic
from streamfraud_connectors.workspace.folder import Workspace, for_backtest
from streamfraud_connectors.workspace.numbered import backtest_position

SCORES, SUMMARY, REPORT, REJECTED = "scores.parquet", "summary.json", "report.html", "rejected.csv"
_ROW_GROUP = 262_144

Watcher = Callable[[pa.Table | Card | UntrainableError], None]


def run_backtest(
    history: History,
    settings: Settings,
    secret: str,
    out: Path,
    watch: Watcher,
    *,
    report: bool = True,
) -> dict[str, Any]:
    with for_backtest(out, settings, secret) as workspace, TemporaryFile(dir=out) as buffer:
        for name in (SUMMARY, REPORT, REJECTED):  # Those of an earlier run.
            (out / name).unlink(missing_ok=True)
        if history.rejects and history.rejected:
            shutil.copyfile(history.rejects, out / REJECTED)
        truth = _Truth(settings, buffer)
        run = _replay(truth.noting(history, Intake(settings, secret)), workspace, watch)
        pa.default_memory_pool().release_unused()
        settled = Settled.of(truth.judge(out / SCORES, history.labelled_until))
        summary = {
            "transactions": run.counts["decisions"],
            "duplicates": run.counts["duplicates"],
            "rejected": history.rejected.total(),
            "rejections": dict(history.rejected),
            "labels_joined": run.counts["labels joined"],
            **summarise(settled, settings, run.cards, workspace.models.champion()),
            **run.watched,
        }
        with atomic(out / SUMMARY) as file:
            file.write(msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
        if report:
            from streamfraud.report.page import write_report  # matplotlib is slow.

            write_report(summary, settings, out / REPORT)
    return summary


@dataclass(frozen=True)
class _Run:
    """What is kept of the engine, whose memory is needed for judging its scores."""

    cards: list[Card]
    counts: Counter[str]
    watched: dict[str, Any]


def _replay(
    batches: Iterable[tuple[Transactions, Array]], workspace: Workspace, watch: Watcher
) -> _Run:
    engine, cards = Engine(workspace.settings, workspace.segments), []
    with atomic(workspace.path / SCORES) as file, pq.ParquetWriter(file, DECISION) as scores:
        waiting = DECISION.empty_table()
        for event in backtest(engine, workspace.models, batches):
            watch(event)
            if isinstance(event, Card):
                cards.append(event)
            elif isinstance(event, pa.Table):
                waiting = pa.concat_tables([waiting, event.select(DECISION.names)])
                if len(waiting) >= _ROW_GROUP or waiting["id"].num_chunks > 1000:
                    scores.write_table(waiting)
                    waiting = DECISION.empty_table()
        scores.write_table(waiting)
    workspace.checkpoints.checkpoint(engine, backtest_position(engine))
    seen = watched(engine.learner)
    return _Run(cards, engine.take_counts(), seen)


class _Truth:
    """All that the files say of each transaction, however late. It waits on disk until the end."""

    def __init__(self, settings: Settings, buffer: IO[bytes]) -> None:
        self._settings, self._buffer, fields = settings, buffer, settings.fields
        kinds = [("amount", "f8"), ("card", "u8"), ("incumbent", "f8")]
        given = [fields.amount, fields.entities, fields.incumbent]
        self._facts = [kind for kind, present in zip(kinds, given, strict=True) if present]
        self._dtype = np.dtype([("key", "u8"), *self._facts])
        self._labels = [np.array([(0, NEVER, UNKNOWN)], LABEL)]  # Sorts before every real key.

    def noting(self, history: History, intake: Intake) -> Iterator[tuple[Transactions, Array]]:
        fields = self._settings.fields
        for table, labels in history.chunks:
            transactions, records = intake.transactions(table), keyed(labels)
            transactions = replace(transactions, key=self._own(transactions.key))
            records["key"] = self._own(records["key"])
            facts = np.empty(len(table), self._dtype)
            facts["key"] = transactions.key
            if fields.amount:
                facts["amount"] = table[fields.amount].to_numpy()
            if fields.entities:
                facts["card"] = card_keys(transactions.keys, transactions.key)
            if fields.incumbent:
                facts["incumbent"] = table[INCUMBENT].to_numpy()
            self._buffer.write(facts.tobytes())
            self._labels.append(records)
            yield transactions, records

    def _own(self, keys: Array) -> Array:
        """Row 7 of a file without ids is not the live transaction 7."""
        return keys if self._settings.fields.id else as_row_numbers(keys)

    def judge(self, scores: Path, labelled_until: int | None) -> Iterator[Judged]:
        """Of a repeated id, the first transaction counts, and the latest label."""
        self._buffer.seek(0)
        facts, labels = np.fromfile(self._buffer, self._dtype), np.concatenate(self._labels)
        order = np.argsort(facts["key"], stable=True)
        labels = labels[np.lexsort((labels["time"], labels["key"]))]
        fact_keys, label_keys = facts["key"][order], labels["key"].copy()
        for batch in pq.ParquetFile(scores).iter_batches():
            keys = self._own(hash_ids(batch["id"]))
            label = labels[label_keys.searchsorted(keys, "right") - 1]
            given = np.where(label["key"] == keys, label["label"], UNKNOWN)
            truth = outcome(given, True, self._settings.labels.presumed)
            if labelled_until is not None:
                truth[batch["time"].cast(pa.int64()).to_numpy() > labelled_until] = UNKNOWN
            own = facts[order[fact_keys.searchsorted(keys)]]
            yield pa.table(batch), truth, {name: own[name] for name, _ in self._facts}

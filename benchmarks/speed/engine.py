"""The engine on the Handbook stream, beside river's adaptive random forest."""

import time
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
from river.forest import ARFClassifier

from benchmarks.quality.streams import Stream
from benchmarks.speed.tables import week
from benchmarks.speed.timing import line, print_lines, process
from streamfraud.compiled import Array
from streamfraud.engine import Engine
from streamfraud.events import Step, keyed
from streamfraud.intake import Intake
from streamfraud_connectors.files.history import open_history
from streamfraud_connectors.workspace.folder import Workspace
from streamfraud_connectors.workspace.shelf import FolderShelf

_BATCH, _BATCHES = 2000, 200
_WEEK = 67_240


def measure(folder: Path) -> None:
    stream, config = Stream("handbook", folder), folder / "config.toml"
    text = (Path(__file__).parents[2] / "configs/handbook.toml").read_text()
    config.write_text(text.replace("[training]", "[training]\nthreads = 1"))
    ours_s, mib = process(
        "backtest", stream.file, "--config", config, "--out", folder / "handbook-0"
    )
    events = len(stream.decisions())
    served = stream.rows(events - _WEEK, events)
    lines, event_s = [], _engine_event_s(stream, folder)
    for name, X, fraud in [
        (f"our {served.rows.numbers.shape[1]}", served.rows.numbers, served.fraud),
        ("the Handbook's 15", week().X, week().fraud),
    ]:
        predict_s, learn_s = _arf_event_s(X, fraud)
        peer, whole = f"ARF, given {name} features", f"The Handbook backtest ({mib:,} MiB)"
        lines.append(line("Features and score, per event", event_s, peer, predict_s, 5))
        lines.append(line(whole, ours_s, peer, events * (predict_s + learn_s), 1))
    print_lines("The engine", sorted(lines, key=lambda cells: cells[0]))


def _engine_event_s(stream: Stream, folder: Path) -> float:
    """With the last champion. The ledger, the label join and the monitors are in it too."""
    settings, times = stream.settings(), []
    engine, intake = Engine(settings, FolderShelf(folder)), Intake(settings)
    engine.promote(Workspace(folder / "handbook-0").models.champion())
    with open_history(stream.file, settings) as history:
        for table, labels in history.chunks:
            for part in table.combine_chunks().to_batches(_BATCH):
                batch = intake.transactions(pa.table(part))
                step, labels = Step(batch, int(batch.time[-1]), keyed(labels)), labels[:0]
                began = time.perf_counter()
                engine.step(step)
                times.append((time.perf_counter() - began) / len(batch))
            if len(times) >= _BATCHES:
                break
    return median(times[len(times) // 2 :])


def _arf_event_s(X: Array, fraud: Array) -> tuple[float, float]:
    """The mean over one week. Its trees grow with the stream, so a longer run would be slower."""
    model, predict_s, learn_s = ARFClassifier(seed=0), 0.0, 0.0
    for values, label in zip(np.nan_to_num(X, nan=-1).tolist(), fraud.tolist(), strict=True):
        row, began = dict(enumerate(values)), time.perf_counter()
        model.predict_proba_one(row)
        predicted = time.perf_counter()
        model.learn_one(row, label)
        predict_s, learn_s = (
            predict_s + predicted - began,
            learn_s + time.perf_counter() - predicted,
        )
    return predict_s / len(X), learn_s / len(X)

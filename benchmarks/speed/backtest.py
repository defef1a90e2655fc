"""A whole backtest of the Handbook stream, beside river's adaptive random forest."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from river.forest import ARFClassifier

from benchmarks.quality.streams import Stream
from benchmarks.speed.tables import Table, handbook
from benchmarks.speed.timing import line, print_lines, process
from streamfraud.primitives.compiled import Array
from streamfraud.training.window import Window


def measure(folder: Path) -> None:
    stream = Stream("handbook", folder)
    (ours_s, mib), events = run(stream, stream.file), pq.read_metadata(stream.file).num_rows
    lines = (
        line(f"The Handbook backtest ({mib:,} MiB)", ours_s, peer, events * sum(each_s), 1)
        for peer, *each_s in peers(stream.rows(0, events), handbook("2018-04-01", 183))
    )
    print_lines("The backtest", lines)


def run(stream: Stream, file: Path) -> tuple[float, int]:
    """The seconds and the peak MiB, on one thread."""
    text = (Path(__file__).parents[2] / "configs/handbook.toml").read_text()
    config = stream.work / "config.toml"
    config.write_text(text.replace("[training]", "[training]\nthreads = 1"))
    return process("backtest", file, "--config", config, "--out", stream.work / "handbook-0")


def peers(served: Window, table: Table) -> Iterator[tuple[str, float, float]]:
    """ARF's mean seconds to predict and to learn one event, on each of two sets of features."""
    X = served.rows.numbers
    yield f"ARF, given our {X.shape[1]} features", *_arf_event_s(X, served.fraud)
    yield "ARF, given the Handbook's 15", *_arf_event_s(table.X, table.fraud)


def _arf_event_s(X: Array, fraud: Array) -> tuple[float, float]:
    model, predict_s, learn_s = ARFClassifier(seed=0), 0.0, 0.0
    for values, label in zip(np.nan_to_num(X, nan=-1), fraud.tolist(), strict=True):
        row, began = dict(enumerate(values.tolist())), time.perf_counter()
        model.predict_proba_one(row)
        predicted = time.perf_counter()
        model.learn_one(row, label)
        learn_s += time.perf_counter() - predicted
        predict_s += predicted - began
    return predict_s / len(X), learn_s / len(X)

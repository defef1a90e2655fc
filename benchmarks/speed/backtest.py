"""A whole backtest of the Handbook stream, beside river's adaptive random forest."""

import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
from river.forest import ARFClassifier

from benchmarks.speed.timing import line, print_lines, process
from streamfraud.domain.events import FeatureRows
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.report.evaluation import figures
from streamfraud.report.results import SCORES
from streamfraud.storage.workspace import Workspace

_JUDGED_FROM = pd.Timestamp("2018-06-10", tz="UTC")


def handbook_file() -> Path:
    return Path(os.environ["STREAMFRAUD_DATA"], "handbook.parquet")


def measure(folder: Path) -> None:
    (ours_s, mib), fraud = run(handbook_file(), folder), frauds(handbook_file())
    rows = pd.read_parquet(folder / "out" / SCORES, columns=["time", "score", "alert"])
    rows = rows.assign(fraud=fraud)[rows["time"] >= _JUDGED_FROM]
    found = figures(rows.assign(time=rows["time"].astype("int64")), 100)
    print(f"The backtest took {ours_s:.0f} s and {mib:,} MiB. ARF takes several minutes more.")
    print(f"From {_JUDGED_FROM.date()}: AP {found['ap']:.3f}, F-measure {found['f_measure']:.3f}")
    X = served_features(folder)
    peer_s = len(fraud) * sum(arf_event_s(X, fraud[-len(X) :]))
    peer = f"ARF, given our {X.shape[1]} features"
    print_lines("The backtest", [line(f"The Handbook ({mib:,} MiB)", ours_s, peer, peer_s, 1.5)])


def run(file: Path, folder: Path) -> tuple[float, int]:
    """The seconds and the peak MiB, on one thread. It leaves `config.toml` and `out` there."""
    text = (Path(__file__).parents[2] / "configs/handbook.toml").read_text()
    (folder / "config.toml").write_text(text.replace("[training]", "[training]\nthreads = 1"))
    return process("backtest", file, "--config", folder / "config.toml", "--out", folder / "out")


def frauds(file: Path) -> Array:
    return pd.read_parquet(file, columns=["TX_FRAUD"])["TX_FRAUD"].to_numpy(bool)


def served_features(folder: Path) -> Array:
    """Returns the features of every row that the ledger retains.

    A found entity's features are missing in the rows from before it was found.
    """
    ledger, frames = Workspace(folder / "out").snapshot().ledger, []
    for first, _ in ledger.chunks(NEVER):
        rows = FeatureRows.from_struct(ledger.served(first)[1]["features"])
        frames.append(pd.DataFrame(rows.numbers, columns=rows.names[: rows.numbers.shape[1]]))
    return pd.concat(frames).to_numpy()


def arf_event_s(X: Array, fraud: Array) -> tuple[float, float]:
    """ARF's mean seconds to predict and to learn one event."""
    model, predict_s, learn_s = ARFClassifier(seed=0), 0.0, 0.0
    for values, label in zip(np.nan_to_num(X, nan=-1), fraud.tolist(), strict=True):
        row, began = dict(enumerate(values.tolist())), time.perf_counter()
        model.predict_proba_one(row)
        predicted = time.perf_counter()
        model.learn_one(row, label)
        learn_s += time.perf_counter() - predicted
        predict_s += predicted - began
    return predict_s / len(X), learn_s / len(X)

"""What only the simulator can show: recovery from a known change, false alarms, and budgets."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from streamfraud.primitives.durations import DAY
from streamfraud.report.results import SCORES, run_backtest
from streamfraud.settings import Settings
from streamfraud.simulator import CONFIG, START, Simulator
from streamfraud_connectors.files.history import History
from streamfraud_connectors.simulated import simulated_chunks

_DAYS = 63
_SETTLED_DAY = 21
_RECOVERED = 0.8


def _run(simulator: Simulator, **changes: dict[str, Any]) -> tuple[dict[str, Any], pd.DataFrame]:
    changes["training"] = {"threads": 1}
    settings = Settings.parse(
        CONFIG | {name: CONFIG.get(name, {}) | keys for name, keys in changes.items()}
    )
    with TemporaryDirectory() as folder:
        history = History(simulated_chunks(simulator, range(_DAYS), settings), 0)
        summary = run_backtest(history, settings, "", Path(folder), lambda _: None, report=False)
        rows = pd.read_parquet(Path(folder, SCORES), columns=["time", "alert", "model"])
    fraud = pd.concat(map(simulator.day, range(_DAYS)))["fraud"].to_numpy()
    rows = rows.assign(day=(rows["time"].astype("int64") - START) // DAY, fraud=fraud)
    return summary, rows[rows["day"] >= _SETTLED_DAY]


def recovery(seed: int, on_drift: bool) -> list[object]:
    """Recovered is the first of three days that have 80% of the F-measure before the change."""
    change = 34 + 2 * seed  # So that it falls at different points of the weekly schedule.
    _, rows = _run(Simulator(seed, change_day=change), race={"on_drift": on_drift})
    days = (
        rows.assign(caught=rows["alert"] & rows["fraud"])
        .groupby("day")[["caught", "alert", "fraud"]]
        .sum()
    )

    def f_measure(first: int, last: int) -> float:
        caught, alerts, frauds = days.loc[first:last].sum()
        return float(2 * caught / (alerts + frauds))

    goal = _RECOVERED * f_measure(0, change - 1)
    waits = (day - change for day in range(change, _DAYS - 2) if f_measure(day, day + 2) >= goal)
    return [seed, "yes" if on_drift else "no", next(waits, "never"), f_measure(change, change + 20)]


def false_alarms(seed: int) -> list[object]:
    summary, _ = _run(Simulator(seed, change_day=None))
    kinds = Counter(incident["signal"].split()[0] for incident in summary["drift"])
    raced = sum(model["cause"] == "drift" for model in summary["models"])
    return [seed, kinds["feature"], kinds["scores"], kinds["misses"] + kinds["false"], raced]


def budget(seed: int) -> list[object]:
    key, size = [("rate", 0.01), ("rate", 0.03), ("per_day", 40)][seed]
    _, rows = _run(Simulator(seed, change_day=None), alerts={"policy": "budget", key: size})
    weeks = rows.groupby(rows["day"] // 7)["alert"]
    spent = (weeks.mean() if key == "rate" else weeks.sum() / 7) / size
    return [
        f"{key} = {size}",
        int(rows["model"].nunique()),
        f"{spent.min():.0%}",
        f"{spent.max():.0%}",
    ]

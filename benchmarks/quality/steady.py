"""What should not happen on a steady stream: drift incidents, and a budget that is not kept."""

from collections import Counter
from pathlib import Path

from benchmarks.quality.frames import load
from benchmarks.quality.replay import replay
from benchmarks.tables import print_table
from benchmarks.tasks import run
from streamfraud.primitives.durations import DAY
from streamfraud.simulator import START, Simulator

_DAYS, _SETTLED_DAY = 63, 21
_BUDGETS = [("rate", 0.01), ("rate", 0.03), ("per_day", 40)]


def measure(work: Path) -> None:
    tasks = {(part, seed): (part, seed) for part in (false_alarms, budget) for seed in range(3)}
    lines = list(run(work, tasks).values())
    header = ["Seed", "Features", "Scores", "Errors", "Label feed", "Races started"]
    print_table("Drift incidents", header, lines[:3])
    print_table("Budgets", ["Budget", "Champions", "Lowest week", "Highest week"], lines[3:])


def false_alarms(seed: int) -> list[object]:
    done = replay(*load("simulator", Simulator(seed, change_day=None), _DAYS))
    kinds = Counter(signal.split()[0] for _, signal in done.incidents)
    errors, raced = (
        kinds["misses"] + kinds["false"],
        [card.cause for card in done.cards].count("drift"),
    )
    return [seed, kinds["feature"], kinds["scores"], errors, kinds["label"], raced]


def budget(seed: int) -> list[object]:
    key, size = _BUDGETS[seed]
    alerts = {"policy": "budget", key: size}
    rows = replay(*load("simulator", Simulator(seed, change_day=None), _DAYS, alerts=alerts)).rows
    rows = rows[rows["time"] >= START + _SETTLED_DAY * DAY]
    weeks = rows.groupby((rows["time"] - START) // (7 * DAY))["alert"]
    spent = (weeks.mean() if key == "rate" else weeks.sum() / 7) / size
    return [f"{key} = {size}", rows["model"].nunique(), f"{spent.min():.0%}", f"{spent.max():.0%}"]

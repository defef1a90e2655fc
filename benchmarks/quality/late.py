"""Reports that take a median of 21 days, with maturity at 60: young rows and reviews."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.quality.bootstrap import Bootstrap, interval
from benchmarks.quality.frames import began, load, with_late_reports
from benchmarks.quality.replay import Replay, replay
from benchmarks.quality.rivals import tuned_lightgbm
from benchmarks.tables import print_table
from benchmarks.tasks import run
from streamfraud.primitives.durations import DAY
from streamfraud.simulator import START, Simulator

_STREAMS = {"handbook": "14d", "sparkov": "14d", "simulator": "7d"}
_JUDGED_FROM, _CHANGE, _DAYS = 80, 90, 175
_RECOVERED = 0.8
_BUDGET = {"policy": "budget", "rate": 0.03}


def late(name: str, young: bool, reviews: str | None = None, **changes: Any) -> Replay:
    labels = {"maturity": "60d", "delay": "60d", "young": young, "review_delay": reviews}
    days = _CHANGE + 30 if changes or reviews else _DAYS
    frame, settings = load(
        name,
        Simulator(change_day=_CHANGE),
        days,
        labels=labels,
        window={"span": "28d"},
        training={"every": _STREAMS[name]},
        **changes,
    )
    start, plain = began(frame, settings) + _JUDGED_FROM * DAY, young and days == _DAYS
    rivals = [partial(tuned_lightgbm, leaves=[31])] * plain
    done = replay(with_late_reports(frame, 21), settings, rivals, start)
    if name == "simulator":  # Stolen cards, in the pattern that follows the change.
        stolen = (
            (frame["amount"] < 30)
            & ~(frame["km_from_home"] < 50)
            & (frame["category"] == "transport")
        )
        done.rows["new"] = frame["fraud"] & stolen & (done.rows["time"] >= START + _CHANGE * DAY)
    done.rows["judged"] = done.rows["time"] >= start
    return done


def measure(work: Path) -> None:
    tasks = {(name, young): (late, name, young) for young in (True, False) for name in _STREAMS}
    tasks["reviews"] = (late, "simulator", True, "2h")
    tasks["both"] = (_on_a_budget,)
    done = run(work, tasks)
    header = ["Stream", "Mature rows", "Young too", "The gain", "LightGBM", "Our lead"]
    print_table(
        "AP", header, (_precisions(name, done[name, False], done[name, True]) for name in _STREAMS)
    )
    runs = {
        "Mature rows": done["simulator", False],
        "Young too": done["simulator", True],
        "And reviews": done["reviews"],
        "And reviews, with alerts on 3% of payments": done["both"],
    }
    header = ["Learning from", "Days to recover", "Days to its first alert", "Days from there"]
    print_table("Recovery", header, ([name, *_recovery(one.rows)] for name, one in runs.items()))
    header = [
        "Stream",
        "Age in days",
        "Cohorts",
        "Mean error",
        "Within 0.05",
        "Within the interval",
    ]
    print_table(
        "The early F-measure",
        header,
        (line for name in _STREAMS for line in _early(name, done[name, True])),
    )


def _on_a_budget() -> Replay:
    return late("simulator", True, "2h", alerts=_BUDGET)


def _precisions(name: str, mature: Replay, young: Replay) -> list[object]:
    old, new = (one.rows[one.rows["judged"]] for one in (mature, young))
    bootstrap = Bootstrap(new.index[0], new.index[-1] + 1, 100)
    without, ours = bootstrap.average_precision(old), bootstrap.average_precision(new)
    theirs = bootstrap.average_precision(new, "LightGBM")
    return [name, without[0], ours[0], interval(ours - without), theirs[0], interval(ours - theirs)]


def _recovery(rows: pd.DataFrame) -> list[object]:
    """Recovered is when the next three days have 80% of the recall before the change."""
    frauds = rows[rows["fraud"]].assign(day=lambda r: (r["time"] - START) / DAY - _CHANGE)
    day, caught = frauds["day"], frauds["alert"]
    goal = _RECOVERED * caught[day.between(-21, 0)].mean()
    starts = np.arange(0, day.max() - 3, 0.25)
    back = next((at for at in starts if caught[day.between(at, at + 3)].mean() >= goal), np.nan)
    first = day[caught & frauds["new"]].min()
    return [f"{days:.1f}".replace("nan", "never") for days in (back, first, back - first)]


def _early(name: str, done: Replay) -> list[list[object]]:
    """At each training, the cohort whose payments were three weeks old or just over."""
    rows, found = done.rows, []
    for now, cohorts in done.early:
        cohort = next(c for c in cohorts if c.oldest > 22 * DAY)
        own = rows[rows["time"].between(now - cohort.oldest, now - cohort.youngest)]
        if (
            len(own)
            and own["judged"].any()
            and not np.isnan(early := cohort.measures["f_measure"]).any()
        ):
            final = (
                2 * (own["alert"] & own["fraud"]).sum() / (own["alert"].sum() + own["fraud"].sum())
            )
            found.append([abs(early[1] - final), early[0] <= final <= early[2]])
    errors, covered = np.array(found).T
    ages = f"{cohort.youngest / DAY:.0f} to {cohort.oldest / DAY:.0f}"
    return [
        [name, ages, len(errors), errors.mean(), int((errors <= 0.05).sum()), int(covered.sum())]
    ]

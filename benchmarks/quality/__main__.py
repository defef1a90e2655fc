"""python -m benchmarks.quality WORK: detection quality beside the peers. See docs/quality.md."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from benchmarks.quality import learners, simulated
from benchmarks.quality.bootstrap import Bootstrap, interval
from benchmarks.quality.streams import STARTS, Stream
from benchmarks.tables import print_table
from benchmarks.tasks import run
from streamfraud.balancing.strategies import STRATEGIES

SEEDS = range(3)


def main(work: Path) -> None:
    """Finished parts are kept in WORK, so a run can be resumed. Empty it after a change."""
    streams = [Stream(name, work) for name in STARTS]
    real, tasks = streams[:2], {}
    backtests = {(s.name, seed): (Stream.backtest, s, seed) for s in real for seed in SEEDS}
    backtests["simulator", 0] = (Stream.backtest, streams[2], 0)
    for seed in SEEDS:
        backtests |= {
            ("recovery", seed, on): (simulated.recovery, seed, on) for on in (True, False)
        }
        backtests["alarms", seed] = (simulated.false_alarms, seed)
        backtests["budget", seed] = (simulated.budget, seed)
    done = run(work, backtests)
    for stream in real:
        tasks[stream.name, "LightGBM", 0] = (learners.batch_peer, stream, "LightGBM", 0)
        for seed in SEEDS:
            tasks[stream.name, "Random forest", seed] = (learners.batch_peer, stream, "", seed)
            tasks[stream.name, "ARF", seed] = (learners.online_peer, stream, seed)
    chosen: dict[str, set[str]] = {stream.name: set() for stream in streams}
    for stream in streams:
        for card, start, stop in Stream(stream.name, work).periods():
            if stream.name != "handbook" or card.heats:  # Its 16 fits take minutes a window.
                chosen[stream.name].add(card.recipe.strategy)
                tasks[stream.name, "fixed", card.id] = (
                    learners.fixed_strategies,
                    stream,
                    card,
                    start,
                    stop,
                )
    done |= run(work, tasks)

    def results(*prefix: str) -> list[Any]:
        return [result for key, result in done.items() if key[: len(prefix)] == prefix]

    for stream in real:
        ours = [stream.decisions(seed).assign(weight=1.0) for seed in SEEDS]
        peers = {name: results(stream.name, name) for name in ("LightGBM", "Random forest", "ARF")}
        _print_peers(stream, {"streamfraud": ours} | peers)
    _print_fixed({stream.name: results(stream.name, "fixed") for stream in streams}, chosen)
    header = ["Seed", "Races on drift", "Days to recover", "F-measure over 21 days"]
    print_table("Recovery", header, results("recovery"))
    header = ["Seed", "Features", "Scores", "Errors", "Races started"]
    print_table("Drift incidents on a steady stream", header, results("alarms"))
    print_table(
        "Budgets", ["Budget", "Champions", "Lowest week", "Highest week"], results("budget")
    )


def _print_peers(stream: Stream, runs: dict[str, list[pd.DataFrame]]) -> None:
    runs = {k: [rows[rows["time"] >= STARTS[stream.name]] for rows in v] for k, v in runs.items()}
    judged, lines = runs["streamfraud"][0], []
    bootstrap = Bootstrap(judged.index[0], judged.index[-1] + 1, 100)
    measures = (bootstrap.average_precision, bootstrap.f_measure)
    figures = {k: [np.array([*map(measure, v)]) for measure in measures] for k, v in runs.items()}
    for name, theirs in figures.items():
        lines.append(line := [name + learners.CAPS.get(name, "")])
        for ours, seeds in zip(figures["streamfraud"], theirs, strict=True):
            spread = f" ({seeds[:, 0].min():.3f} to {seeds[:, 0].max():.3f})" * (len(seeds) > 1)
            line.append(f"{seeds[:, 0].mean():.3f}{spread}")
            line.append("" if seeds is ours else interval(ours.mean(axis=0) - seeds.mean(axis=0)))
    title = f"{stream.name}: {len(judged):,} transactions, {judged['fraud'].sum():,} frauds"
    print_table(title, ["", "AP", "Our lead", "F-measure", "Our lead"], lines)


def _print_fixed(streams: dict[str, list[pd.DataFrame]], chosen: dict[str, set[str]]) -> None:
    """AP within each champion's period, averaged by frauds, so that calibration plays no part."""
    columns = []
    for stream, periods in streams.items():
        sums, frauds = dict.fromkeys(["score", *STRATEGIES], 0.0), 0.0
        for rows in (rows for rows in periods if rows["fraud"].any()):
            bootstrap = Bootstrap(rows.index[0], rows.index[-1] + 1, 20)
            frauds += (weight := bootstrap.total(rows, rows["fraud"])[:, 0])
            for name in sums:
                sums[name] += weight * bootstrap.average_precision(rows, name)
        ap = {name: total / frauds for name, total in sums.items()}
        best = max(STRATEGIES, key=lambda name: ap[name][0])
        lead = f"{interval(ap['score'] - ap[best])} over {best}"
        if chosen[stream] == {best}:  # That would measure a strategy against itself.
            lead = f"No comparison: it chose {best}, the best"
        columns.append(
            [
                *(float(value[0]) for value in ap.values()),
                lead,
                len(periods),
                int(frauds[0]),
            ]
        )
    names = ["The race", *STRATEGIES, "The race's lead over the best", "Periods", "Frauds"]
    print_table(
        "The race against fixed strategies", ["AP", *streams], zip(names, *columns, strict=True)
    )


if __name__ == "__main__":
    typer.run(main)

"""The story that `streamfraud demo` tells: a simulated backtest, narrated day by day."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from streamfraud.cli.summary import announce, print_summary
from streamfraud.cli.terminal import notes, results
from streamfraud.config import Settings
from streamfraud.errors import UntrainableError
from streamfraud.model.card import ModelCard
from streamfraud.monitoring.quality import Confusion
from streamfraud.primitives.durations import DAY
from streamfraud.report.results import REPORT, run_backtest
from streamfraud.simulator import CONFIG, START, TESTED_CARDS, Simulator
from streamfraud.storage.secret import secret_for_backtest
from streamfraud_connectors.files.history import History
from streamfraud_connectors.simulated import simulated_chunks

_DAYS, _CHANGE_DAY, _MEDIAN_DAYS = 40, 22, 5
_LABELS = {"maturity": "14d", "review_delay": "2h"}
_LIGHT_RACE = {"every": "49d", "max_rows": 5000, "trees": 10, "cooldown": "4d"}
_TESTING_DAY = 36
_CONFIG = CONFIG | {"race": _LIGHT_RACE, "labels": _LABELS, "attacks": {"action": "decline"}}
_CONFIG["features"] = {"spans": ["5m", "1d", "7d"]}
_DAYS_PER_LINE = 2
_BAR = 30


class _Narrator:
    """A backtest's watcher that prints a line for every few days.

    It judges alerts by the simulator's truth, which the engine learns only days later.
    """

    def __init__(self, simulator: Simulator) -> None:
        self._change_day, self._day = simulator.change_day, 0
        self._counts, self._scored = np.zeros(4, np.int64), False
        self._news: list[str] = []
        self._stopped = 0
        self.frauds: set[str] = set()

    def __call__(self, event: pa.Table | ModelCard | UntrainableError) -> None:
        if isinstance(event, ModelCard):
            self._news.append(announce(event, briefly=True))
        elif isinstance(event, pa.Table) and len(event):
            if (event["time"][0].value - START) // DAY >= self._day + _DAYS_PER_LINE:
                self.end_line()
            fraud = [id in self.frauds for id in event["id"].to_pylist()]
            self._counts += np.bincount(2 * event["alert"].to_numpy() + fraud, minlength=4)
            self._scored |= event["score"].null_count == 0
            self._stopped += len(event) - event["rule"].null_count

    def end_line(self) -> None:
        passed, missed, false, caught = self._counts.tolist()
        f_measure = np.nan_to_num(Confusion(caught, false, missed, passed).f_measure)
        bar = f"{'#' * round(_BAR * f_measure):<{_BAR}} {f_measure:.2f}"
        if self._day == self._change_day:
            results.print("        -- the fraudsters change their ways --", style="bold red")
        results.print(
            f"day {self._day:2}  {bar if self._scored else 'no model yet':<{_BAR + 5}}"
            f"  caught {caught:2} of {caught + missed:2}, {false:2} false"
        )
        if stopped := self._stopped:
            results.print(
                f"        -- card testing: spotted after {TESTED_CARDS - stopped} tries, with no"
                f" label and no rule to go by --\n"
                f"        -- it wrote a rule itself, which declined the other {stopped} --",
                style="bold red",
            )
        self._stopped = 0
        for news in self._news:
            results.print(f"        {news}", style="cyan")
        self._day, self._news, self._counts[:] = self._day + _DAYS_PER_LINE, [], 0


def narrate_demo(out: Path | None) -> None:
    settings, simulator = (
        Settings.parse(_CONFIG),
        Simulator(change_day=_CHANGE_DAY, median_days=_MEDIAN_DAYS, testing_day=_TESTING_DAY),
    )
    narrator = _Narrator(simulator)

    def chunks() -> Iterator[tuple[pa.Table, pa.Table]]:
        for table, labels in simulated_chunks(simulator, range(_DAYS), settings):
            narrator.frauds.update(labels["id"].to_pylist())
            yield table, labels

    notes.print("The first run compiles its kernels, which takes a few seconds here and there.")
    results.print(
        f"{_DAYS} simulated days of card payments. Analysts review each alert in 2 hours."
    )
    results.print(f"Half of the chargebacks come within {_MEDIAN_DAYS} days, and some take weeks.")
    results.print("Each bar is the F-measure of two days' alerts.\n")
    with TemporaryDirectory(prefix="streamfraud-") as scratch:
        history, folder = History(chunks(), 0), out or Path(scratch)
        # The demo must not read the lists of a real ./workspace.
        settings = Settings.parse(_CONFIG | {"workspace": {"path": str(folder)}})
        secret = secret_for_backtest(settings) if out else ""  # Without --out, nothing is kept.
        summary = run_backtest(history, settings, secret, folder, narrator, report=bool(out))
    narrator.end_line()
    results.print()
    print_summary(summary, settings)
    if out:
        results.print(f"\nOpen {out / REPORT}. Scores, summary and workspace are beside it.")
    else:
        results.print("\nFor a report with charts, run: streamfraud demo --out demo")

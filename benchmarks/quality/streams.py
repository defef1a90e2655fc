"""The streams, the product's run on each, and the rows of that run for others to learn from."""

import os
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from streamfraud.events import Rows
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY
from streamfraud.report.results import SCORES, run_backtest
from streamfraud.scoring.card import Card
from streamfraud.settings import Settings
from streamfraud.simulator import CONFIG, START, Simulator
from streamfraud.training.window import Window
from streamfraud_connectors.files.history import open_history
from streamfraud_connectors.workspace.folder import Workspace

# The event time from which each stream is judged.
STARTS = {"handbook": 17_692 * DAY, "ulb": DAY, "simulator": START + 20 * DAY}  # 2018-06-10.


@dataclass(frozen=True)
class Stream:
    name: str
    work: Path

    @property
    def file(self) -> Path:
        folder = self.work if self.name == "simulator" else os.environ["STREAMFRAUD_DATA"]
        return Path(folder, f"{self.name}.parquet")

    def settings(self, seed: int = 0) -> Settings:
        keys = CONFIG
        if self.name != "simulator":
            keys = tomllib.loads(
                (Path(__file__).parents[2] / f"configs/{self.name}.toml").read_text()
            )
        return Settings.parse(keys | {"seed": seed, "training": keys["training"] | {"threads": 1}})

    def backtest(self, seed: int) -> None:
        if self.name == "simulator":
            pd.concat(map(Simulator().day, range(62))).to_parquet(self.file, index=False)
        with open_history(self.file, self.settings(seed)) as history:
            out = self.work / f"{self.name}-{seed}"
            run_backtest(history, self.settings(seed), "", out, lambda _: None, report=False)

    def decisions(self, seed: int = 0) -> pd.DataFrame:
        """The files are in time order and lose no row, so a row's place is also its ledger's."""
        columns = ["time", "score", "alert", "model"]
        rows = pd.read_parquet(self.work / f"{self.name}-{seed}" / SCORES, columns=columns)
        return rows.assign(time=rows["time"].astype("int64"), fraud=self._fraud)

    @cached_property
    def _fraud(self) -> Array:
        fields = self.settings().fields
        rows = pd.read_parquet(self.file, columns=[fields.time, fields.label])
        assert rows[fields.time].is_monotonic_increasing
        return rows[fields.label].to_numpy(bool)

    def periods(self, lead: int = 0) -> list[tuple[Card, int, int]]:
        """Seed 0's champions from `lead` before the start, each with the rows that it scored."""
        cards, rows = Workspace(self.work / f"{self.name}-0").models.cards, self.decisions()
        reigns = rows[rows["time"] >= STARTS[self.name] - lead].groupby("model").groups
        return [(cards[int(id)], int(at[0]), int(at[-1]) + 1) for id, at in reigns.items()]

    def window(self, card: Card, max_rows: int | None = None) -> Window:
        """What that model was trained on. Past `max_rows`, legitimate rows are sampled."""
        settings, time = self.settings(), self.decisions()["time"].to_numpy()
        newest = card.trained_at - settings.labels.maturity
        start, stop = time.searchsorted([newest - settings.window.span, newest], "right")
        frauds, room = self._fraud[start:stop].sum(), max_rows or settings.window.max_rows
        return self.rows(start, stop, min((room - frauds) / (stop - start - frauds), 1))

    def rows(self, start: int, stop: int, share: float = 1) -> Window:
        """These rows with their features as served, keeping a share of the legitimate ones."""
        ledger, features, kept = (
            Workspace(self.work / f"{self.name}-0").snapshot().learner.ledger,
            [],
            [],
        )
        for first, records in ledger.rows.parts(start, stop):
            at = first + np.arange(len(records))
            keep = (
                (at >= start)
                & (at < stop)
                & (self._fraud[at] | (records["key"] / 2.0**64 <= share))
            )
            features += ledger.served(first)[1]["features"].filter(keep).chunks
            kept.append(at[keep])
        at = np.concatenate(kept)
        time, fraud = ledger.rows.take(at)["time"], self._fraud[at]
        # In place of the entities' keys, which no learner needs, stands each row's place.
        return Window.settled(
            Rows.from_struct(pa.chunked_array(features)),
            time,
            fraud,
            np.where(fraud, 1, 1 / share),
            at,
        )

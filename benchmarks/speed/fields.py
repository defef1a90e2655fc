"""From JSON records to decisions, with five derived fields and without."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.speed.timing import in_turns, line, print_lines
from streamfraud.engine.engine import Engine
from streamfraud.events import Step
from streamfraud.settings import Settings
from streamfraud.simulator import CONFIG, Simulator
from streamfraud_connectors.codecs.records import encode_decisions, encode_rows, iso_times
from streamfraud_connectors.kafka.reader import Reader
from streamfraud_connectors.workspace.segments import SegmentFolder
from tests.streams import Run

_BATCH = 5000
DERIVED = {
    "email_domain": "lower(split_part(email, '@', 2))",
    "abroad": "bin_country <> ship_country",
    "km": "distance_km(lat, lon, shop_lat, shop_lon)",
    "each": "amount / nullif(items, 0)",
    "night": "case when hour(time) between 1 and 5 then 1 else 0 end",
}
_MORE = {
    "derived": DERIVED,
    "numeric": [*CONFIG["schema"]["numeric"], "abroad", "km", "each", "night"],
    "categorical": [*CONFIG["schema"]["categorical"], "email_domain"],
}


def traffic() -> tuple[pd.DataFrame, list[bytes]]:
    """Ten days to train on, and then records to time."""
    rows = pd.concat(map(Simulator(0, 10_000, None).day, range(16)), ignore_index=True)
    rng, count = np.random.default_rng(0), len(rows)
    rows["email"] = rows["card"] + rng.choice(["@Example.org", "@example.com"], count)
    rows["items"] = rng.integers(5, size=count)
    for name in ("bin_country", "ship_country"):
        rows[name] = rng.choice(["DE", "FR", "US"], count)
    for name in ("lat", "lon", "shop_lat", "shop_lon"):
        rows[name] = rng.uniform(-60, 60, count).round(4)
    table = pa.Table.from_pandas(
        rows[100_000:].drop(columns=["reported", "fraud"]), preserve_index=False
    )
    fields = {name: table[name] for name in table.column_names}
    return rows[:100_000], encode_rows(fields | {"time": iso_times(table["time"])})


def deciding(
    keys: dict[str, Any], folder: Path, history: pd.DataFrame, records: list[bytes]
) -> Callable[[], None]:
    race = {"strategies": ["none"], "learners": ["blend"], "tune": False}
    settings = Settings.parse(CONFIG | {"race": race} | keys)
    champion, reader = Run(history, settings, folder).models.champion(), Reader.of(settings, "")

    def work() -> None:
        engine = Engine(settings, SegmentFolder(folder))
        engine.promote(champion)
        for first in range(0, len(records), _BATCH):
            rows = reader.intake.transactions(reader.transactions(records[first:][:_BATCH])[0])
            encode_decisions(engine.step(Step(rows, int(rows.time[-1]))))

    return work


def measure(folder: Path) -> None:
    history, records = traffic()
    configs = {"plain": {}, "derived": {"schema": CONFIG["schema"] | _MORE}}
    works = [deciding(keys, folder / name, history, records) for name, keys in configs.items()]
    plain_s, derived_s = (s / len(records) for s in in_turns(*works))
    print_lines("Per event", [line("Five derived fields", derived_s, "None", plain_s, 0.8)])

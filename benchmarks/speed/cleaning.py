"""The cleaning rules, beside imbalanced-learn's."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from imblearn import under_sampling
from sklearn.preprocessing import scale

from benchmarks.speed.tables import week
from benchmarks.speed.timing import line, once, print_lines, seconds
from streamfraud import StrategySampler


def measure(folder: Path) -> None:
    print_lines("Cleaning", _lines())


def _lines() -> Iterator[list[object]]:
    peers = {
        "tomek": under_sampling.TomekLinks(),
        "enn": under_sampling.EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode"),
        "ncl": under_sampling.NeighbourhoodCleaningRule(),
        "cnn": under_sampling.CondensedNearestNeighbour(random_state=0),
    }
    for name, peer in peers.items():
        table = week().head(10_000) if name == "cnn" else week()
        X, y = np.asarray(scale(table.X.astype(float))), table.fraud.astype(int)
        ours_s = seconds(partial(StrategySampler(name).fit_resample, X, y))
        peer_s = once(partial(peer.fit_resample, X, y))
        yield line(
            f"`{name}` on {len(y):,} rows",
            ours_s,
            "imbalanced-learn",
            peer_s,
            100 if name == "cnn" else 25,
        )

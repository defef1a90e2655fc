"""What derived distance, short spans and named histories each add, under one fixed recipe."""

from pathlib import Path
from typing import Any

from sklearn.metrics import average_precision_score

from benchmarks import tasks
from benchmarks.quality import frames
from benchmarks.quality.replay import replay
from benchmarks.tables import print_table
from streamfraud.primitives.durations import DAY
from streamfraud.simulator import CONFIG

_SEEDS, _FROM_DAY = (0, 1), 45
_FIXED = {
    "race": {"strategies": ["none"], "learners": ["boosting"], "tune": False},
    "training": {"every": "14d"},
    "window": {"span": "56d"},
}
_KM = {"km": "distance_km(lat, long, merch_lat, merch_long)"}
_NUMERIC = ["city_pop", "birth_year", "lat", "long", "merch_lat", "merch_long", "km"]
_SHORT = {"features": {"spans": ["5m", "1h", "1d", "7d", "30d"]}}
_CHANGES: dict[str, dict[str, dict[str, Any]]] = {
    "As configured": {"sparkov": {}, "simulator": {}},
    "Derived distance": {"sparkov": {"schema": {"derived": _KM, "numeric": _NUMERIC}}},
    "Spans of 5m and 1h": {
        "sparkov": _SHORT,
        "simulator": {"features": {"spans": ["5m", "1h", *CONFIG["features"]["spans"]]}},
    },
    "The card's history of distance": {
        "sparkov": {
            "schema": {"derived": _KM, "numeric": _NUMERIC},
            "features": {"history": {"card": ["km"]}},
        },
        "simulator": {"features": {"history": {"card": ["km_from_home"]}}},
    },
    "The card's history of categories": {
        "sparkov": {"features": {"history": {"card": ["category", "state"]}}},
        "simulator": {"features": {"history": {"card": ["category", "channel"]}}},
    },
}


def _precision(name: str, changes: dict[str, Any], seed: int) -> float:
    frame, settings = frames.load(name, days=100, **_FIXED, **changes)
    rows = replay(frame, settings.model_copy(update={"seed": seed})).rows
    rows = rows[rows["time"] >= frames.began(frame, settings) + _FROM_DAY * DAY]
    return average_precision_score(rows["fraud"], rows["score"])


def measure(work: Path) -> None:
    runs = {
        (title, name, seed): (_precision, name, changes, seed)
        for title, streams in _CHANGES.items()
        for name, changes in streams.items()
        for seed in _SEEDS
    }
    found, names = tasks.run(work, runs), ["sparkov", "simulator"]
    lines = (
        [
            title,
            *(", ".join(f"{found[title, n, s]:.4f}" for s in _SEEDS if n in own) for n in names),
        ]
        for title, own in _CHANGES.items()
    )
    print_table("AP, for each seed", ["Features", *names], lines)

"""Divides one engine's entity state among a fleet's shards."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamfraud.engine.engine import Engine
from streamfraud.fleet.shard import RECENT_IDS, Shard
from streamfraud.fleet.stages import Stage
from streamfraud.settings import Settings


def seeds(engine: Engine, settings: Settings, stage: Stage) -> Iterator[dict[str, Any]]:
    """The state of each of the stage's shards, in order."""
    blank, ledger = Shard(settings, stage).state(), engine.learner.ledger
    tables = {n: table.state() for n, table in engine.scorer.tables.items() if n in blank["tables"]}
    places = {name: stage.partition_of(table["keys"]) for name, table in tables.items()}
    if RECENT_IDS in blank["tables"]:
        # The topic may repeat any of the history, so older ids too count as just seen.
        stop, most = ledger.rows.stop, 2 * settings.limits.entities * stage.partitions
        rows = ledger.rows.take(np.arange(max(ledger.rows.first, stop - most), stop))
        marks, sums = np.full((len(rows), 1), ledger.frontier), np.empty((len(rows), 0))
        keys, first = np.unique(rows["key"], return_index=True)
        tables[RECENT_IDS] = {"keys": keys, "sums": sums[first], "marks": marks[first]}
        places[RECENT_IDS] = stage.place(keys, rows["keys"][first])
    for partition in range(stage.partitions):
        ours = {name: np.flatnonzero(places[name] == partition) for name in tables}
        parts = {name: {k: v[ours[name]] for k, v in tables[name].items()} for name in tables}
        yield blank | {"clock": ledger.frontier, "tables": parts}

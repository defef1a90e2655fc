"""Bugs to plant, each of another kind, to show that the simulation can fail."""

from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.engine.engine import Engine
from streamfraud.ledger.ledger import Ledger
from streamfraud.primitives.durations import NEVER
from streamfraud.runtime.replication.link import LinkError
from streamfraud_connectors.kafka.fleet.shards import Shards
from tests.harness.simulation.scenario import BACKTEST, Scenario

_take, _load = Engine.take, Shards.load
_earlier = Ledger.earlier


def _take_without_history(engine, step, served=None):
    return _take(engine, replace(step, remote=step.remote or served is not None), served)


def _load_if_absent(shards, name, *arguments):
    return shards[name] if name in shards else _load(shards, name, *arguments)


def _earlier_by_counted_time(ledger, transactions):
    """Past the horizon, a row is found only by the time as of which it was counted."""
    found = _earlier(ledger, transactions).copy()
    stored = np.flatnonzero((found >= 0) & (found < ledger.rows.stop))
    time = ledger.rows.take(found[stored])["time"]
    is_old = time < ledger.max_event_time - ledger.settings.limits.duplicate_horizon
    found[stored[is_old & (time != transactions.time[stored])]] = -1
    return found


def _times_without_a_clock(guard, stated, reached, now):
    """Every request is judged as if it were part of a replay."""
    return guard.times("requests", np.minimum(stated, now), np.zeros(len(stated)), reached, -NEVER)


def _hidden_under_nulls(values, gone, blank):
    return pc.if_else(gone, pa.scalar(blank, values.type), values)


def _promote_in_silence(node):
    node._supervisor.promote(node._engine)


@contextmanager
def _copying_without_waiting(primary, journal):
    with suppress(LinkError):
        if (feed := primary._feed) and feed.is_awaited:
            feed.send(journal)
    yield
    primary.check()


def _goes_live(scenario):
    return scenario.start == BACKTEST and not scenario.fleet


class Bug(NamedTuple):
    """`target` is patched with `stand_in`. The audit must then fail with the words `shown_as`.

    It is looked for in the scenarios that have what it `needs`, from the `first_seed` on.
    """

    target: str
    stand_in: Callable
    shown_as: str = ""
    needs: Callable = lambda scenario: not scenario.fleet
    pair: bool = False
    first_seed: int = 0

    def planted(self):
        return patch(self.target, self.stand_in)

    def seeds(self):
        return (
            seed for seed in range(self.first_seed, 200) if self.needs(Scenario.of(seed, self.pair))
        )


BUGS = {
    "the journal is not synced": Bug("streamfraud.storage.journal.Writer.sync", lambda _: None),
    "recovery leaves entity history out": Bug(
        "streamfraud.engine.engine.Engine.take", _take_without_history
    ),
    "Kafka's count of decisions is ignored": Bug(
        "streamfraud_connectors.kafka.resuming.published_rows", lambda *_: 0
    ),
    "an erasure spares the ledger's files": Bug(
        "streamfraud.ledger.ledger.Ledger.purge", lambda _: None, "what was erased"
    ),
    "an erasure leaves text under nulls": Bug(
        "streamfraud.ledger.blanking._replaced",
        _hidden_under_nulls,
        "what was erased",
        first_seed=4,
    ),
    "an erasure spares the models": Bug(
        "streamfraud.runtime.supervising.Supervisor.erase",
        lambda *_: True,
        "what was erased",
        _goes_live,
    ),
    "a late retry is taken for a new payment": Bug(
        "streamfraud.ledger.ledger.Ledger.earlier",
        _earlier_by_counted_time,
        "an answer changed",
        lambda scenario: not (scenario.fleet or scenario.reused_ids),
    ),
    "the first payment after a gap is not believed": Bug(
        "streamfraud.runtime.timestamps.TimestampGuard.of_requests",
        _times_without_a_clock,
        "was not believed",
        lambda scenario: _goes_live(scenario) and scenario.gaps,
    ),
    "a promotion is not journalled": Bug(
        "streamfraud.runtime.node.Node._promote",
        _promote_in_silence,
        "never promoted",
        first_seed=1,
    ),
    "an answer does not wait for the standby": Bug(
        "streamfraud.runtime.replication.primary.Primary.copying",
        _copying_without_waiting,
        needs=lambda scenario: not _goes_live(scenario),
        pair=True,
        first_seed=13,
    ),
    "a worker keeps what it failed to commit": Bug(
        "streamfraud_connectors.kafka.fleet.shards.Shards.load",
        _load_if_absent,
        needs=lambda scenario: scenario.fleet,
        first_seed=7,
    ),
}

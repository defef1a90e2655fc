"""Five bugs to plant, each of another kind, to show that the simulation can fail."""

from dataclasses import replace
from unittest.mock import patch

from streamfraud.drivers import resuming
from streamfraud.engine.engine import Engine
from streamfraud.ledger.ledger import Ledger
from streamfraud_connectors.kafka.fleet.shards import Shards
from streamfraud_connectors.workspace import archive, journal

_take, _load, _append = Engine.take, Shards.load, journal.Writer.append


def _append_unsynced(*arguments):
    with patch.object(archive, "sync", lambda _: None):
        _append(*arguments)


def _take_without_history(engine, step, served=None):
    return _take(engine, replace(step, remote=step.remote or served is not None), served)


def _load_if_absent(shards, name, *arguments):
    return shards[name] if name in shards else _load(shards, name, *arguments)


BUGS = {
    "the journal is not synced": lambda: patch.object(journal.Writer, "append", _append_unsynced),
    "recovery leaves entity history out": lambda: patch.object(
        Engine, "take", _take_without_history
    ),
    "Kafka's count of decisions is ignored": lambda: patch.object(
        resuming, "_published", lambda *_: 0
    ),
    "an erasure spares the ledger's files": lambda: patch.object(Ledger, "purge", lambda _: None),
    "a worker keeps what it failed to commit": lambda: patch.object(
        Shards, "load", _load_if_absent
    ),
}

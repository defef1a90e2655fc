"""Puts the stand-ins behind the product's ports. All else is the code that `run` runs."""

import gc
import logging
import os
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock, patch

from streamfraud.cli import streaming, subjects  # noqa: F401  It must be loaded to be wired.
from streamfraud.host import host
from streamfraud_connectors.kafka.clients import Clients
from streamfraud_connectors.kafka.connection import Connection
from streamfraud_connectors.kafka.fleet import setup  # noqa: F401  It must be loaded to be wired.
from streamfraud_connectors.kafka.fleet.topics import FleetTopics
from streamfraud_connectors.kafka.tail import Tail
from tests.harness.home import SECRET
from tests.harness.simulation import clients, disk, threads

_KEPT = ("HOME", "PATH", "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_DATA_HOME")


@contextmanager
def wired(world, broker, **variables):
    def create(topics, _):
        for name, plan in topics.plans.items():
            broker.create(name, plan.partitions)

    def note(event, extra=""):
        world.process.logged.add(event)
        world.note(f"{event} {extra}")

    everywhere = {
        "Connection": (Connection, partial(clients.Connection, broker)),
        "Tail": (Tail, partial(clients.Tail, broker)),
    }
    changes = [
        (Clients, "admin", lambda _: None),
        (Clients, "within", lambda _, call: call()),
        (Clients, "close", lambda *_: None),
        (FleetTopics, "create", create),
        (FleetTopics, "problems", lambda *_: []),
        *((subjects, name, Mock()) for name in ("results", "notes")),
    ]
    for name, module in list(sys.modules.items()):
        if name.startswith("streamfraud"):
            own = vars(module)
            changes += [
                (module, k, ours) for k, (real, ours) in everywhere.items() if own.get(k) is real
            ]
            if isinstance(own.get("log"), logging.Logger):
                changes.append(
                    (module, "log", SimpleNamespace(info=note, warning=note, error=note))
                )
    with ExitStack() as stack:
        stack.enter_context(host.using(world, disk.OfProcess(world), threads.Spawner(world)))
        for change in changes:
            stack.enter_context(patch.object(*change))
        variables |= {name: os.environ[name] for name in _KEPT if name in os.environ}
        stack.enter_context(patch.dict(os.environ, variables, True, STREAMFRAUD_SECRET=SECRET))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(200_000)  # As a daemon does.
        stack.callback(world.close)
        yield

import gc
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.harness.home import furnish
from tests.harness.streams import Run, configured, simulated

pytest_plugins = [
    "tests.harness.console",
    "tests.harness.daemon_fixtures",
    "tests.harness.http_fixtures",
]

# These start first, so that no worker is left alone with a long file at the end. Those that mostly
# wait for Kafka alternate with those that keep a core busy.
_LONGEST = [
    "tests/stored/test_workspaces.py",
    "tests/connectors/kafka/test_daemon.py",
    "tests/runtime/test_simulation.py",
    "tests/connectors/kafka/test_fleet_faults.py",
    "tests/connectors/kafka/test_faults.py",
    "tests/connectors/kafka/test_ulb.py",
    "tests/deploy/",
    "tests/connectors/kafka/test_fleet.py",
    "tests/training/",
    "tests/connectors/kafka/",
    "tests/docs/",
    "tests/console/",
    "tests/connectors/http/",
    "tests/library/",
    "tests/runtime/",
    "tests/report/",
    "tests/storage/",
]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        return [*map(item.nodeid.startswith, _LONGEST), True].index(True)

    items.sort(key=rank)
    gc.freeze()  # Otherwise each full collection looks at every module and test again.
    gc.set_threshold(50_000)


def pytest_configure(config):
    """Gives the whole run, and each process that it starts, a config folder of its own."""
    folder, patch = TemporaryDirectory(prefix="streamfraud-config-"), pytest.MonkeyPatch()
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
    # A daemon trains at the lowest priority, so busy tests at the usual one would starve it.
    os.nice(max(17 - os.nice(0), 0))
    patch.setenv("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin in each new process.
    furnish(Path(folder.name))
    patch.setenv("XDG_CONFIG_HOME", folder.name)
    for name in ("STREAMFRAUD_SECRET", "STREAMFRAUD_SECRET_FILE"):
        patch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def steady(tmp_path_factory):
    return Run(simulated(40), configured(), tmp_path_factory.mktemp("steady"))

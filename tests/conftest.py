import pytest

from tests.streams import Run, configured, simulated


@pytest.fixture(scope="session")
def steady(tmp_path_factory):
    return Run(simulated(40), configured(), tmp_path_factory.mktemp("steady"))

"""The short form of `python -m benchmarks.simulation`."""

import pytest

from tests.simulation.bugs import BUGS
from tests.simulation.trial import is_fleet, simulate


@pytest.mark.parametrize("seed", range(10))
def test_every_guarantee_holds(seed):
    result = simulate(seed)
    assert not result.failure, str(result)
    assert result.faults.total() > 10


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_found_and_its_seed_repeats_it(bug):
    seeds = (seed for seed in range(200) if is_fleet(seed) == ("worker" in bug))
    with BUGS[bug]():
        found = next(result for result in map(simulate, seeds) if result.failure)
        assert f"--seed {found.seed}" in str(found)
        is_repeated = simulate(found.seed).events == found.events
        assert is_repeated

import numpy as np
import pytest

from streamfraud.features.profile import Profile

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=5000)


def compare(reference, window):
    profile = Profile.of(reference[:, None], np.ones(len(reference)))
    index, missing = profile.compare(window[:, None], np.ones(len(window)))
    return index[0], missing[0]


def test_an_empty_window_is_not_enough_data():
    assert np.isnan(compare(NORMAL, NORMAL[:0])).all()


def test_an_all_missing_window_shows_in_the_missing_rate_alone():
    index, missing = compare(NORMAL, np.full(1000, np.nan))
    assert np.isnan(index) and missing == 1


def test_a_window_wholly_outside_has_a_finite_high_index():
    assert 2 < compare(NORMAL, NORMAL + 100)[0] < np.inf
    assert 2 < compare(np.ones(1000), np.zeros(1000))[0] < np.inf


def test_a_constant_feature_has_index_0():
    assert compare(np.ones(1000), np.ones(1000)) == (0, 0)


@pytest.mark.parametrize("shift", [0, 0.3, 1])
def test_the_index_is_the_population_stability_index(shift):
    window, edges = RNG.normal(shift, size=5000), np.quantile(NORMAL, np.arange(1, 10) / 10)
    p, q = (np.bincount(np.digitize(values, edges)) / 5000 for values in (NORMAL, window))
    assert compare(NORMAL, window)[0] == pytest.approx((q - p) @ np.log(q / p), rel=0.05, abs=0.003)

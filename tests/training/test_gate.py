import numpy as np
import pytest

from streamfraud.training.gate import Comparison, judge, noise


def compared(seed, ours, theirs, frauds=100):
    rng, fraud = np.random.default_rng(seed), np.arange(2000) < frauds
    challenger, champion = (rng.normal(size=2000) + skill * fraud for skill in (ours, theirs))
    return Comparison(challenger, champion, np.ones(2000), fraud * 1.0, fraud)


def passes(seed, *arguments, **options):
    return judge(compared(seed, *arguments, **options), np.random.default_rng(seed)).passed


@pytest.mark.parametrize("seed", range(5))
def test_only_a_clearly_worse_challenger_is_held_back(seed):
    assert passes(seed, 3, 1) and passes(seed, 3, 3)
    assert not passes(seed, 1, 3)


def test_too_little_evidence_keeps_the_champion():
    assert not passes(0, 3, 1, frauds=0) and not passes(0, 3, 1, frauds=4)
    assert passes(0, 3, 1, frauds=10) and not passes(0, 2, 3, frauds=10)


@pytest.mark.parametrize("seed", range(5))
def test_reports_that_neither_model_can_see_are_noise_but_a_new_kind_is_not(seed):
    assert not noise(compared(seed, 0, 0, frauds=30), usual_auc=0.95).passed
    assert noise(compared(seed, 3, 0, frauds=30), usual_auc=0.95) is None
    assert noise(compared(seed, 2, 2, frauds=30), usual_auc=0.95) is None

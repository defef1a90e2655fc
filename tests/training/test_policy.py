import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import fbeta_score

from streamfraud.settings import Alerts
from streamfraud.training.policy import choose_threshold

RNG = np.random.default_rng(0)
SCORES = expit(RNG.normal(-5, 3, 40_000))
FRAUD = RNG.random(len(SCORES)) < SCORES


def alerts(**policy):
    return choose_threshold(Alerts(**policy), SCORES, np.ones(len(SCORES)), 10_000) <= SCORES


@pytest.mark.parametrize("beta", [0.5, 1, 3])
def test_no_other_threshold_has_a_clearly_better_f_measure(beta):
    best = max(fbeta_score(FRAUD, cut <= SCORES, beta=beta) for cut in np.linspace(0.02, 0.9, 12))
    assert fbeta_score(FRAUD, alerts(beta=beta), beta=beta) > best - 0.005


@pytest.mark.parametrize("budget", [{"rate": 0.01}, {"per_day": 100}])
def test_a_budget_is_spent(budget):
    assert alerts(policy="budget", **budget).sum() == 400


def test_a_budget_below_one_alert_raises_none():
    assert not alerts(policy="budget", rate=1e-6).any()


@pytest.mark.parametrize("precision", [0.3, 0.8])
def test_a_target_precision_is_met(precision):
    raised = alerts(policy="precision", precision=precision)
    assert FRAUD[raised].mean() == pytest.approx(precision, abs=0.025)


def test_an_unreachable_precision_raises_no_alert():
    assert not alerts(policy="precision", precision=1).any()

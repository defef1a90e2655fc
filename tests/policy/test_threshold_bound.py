import numpy as np
import pytest
from msgspec.structs import replace

from streamfraud.config.training import Alerts
from streamfraud.policy.thresholds import choose_threshold


@pytest.mark.parametrize(("reported", "most"), [(0.003, 0.05), (0.06, 0.18)])
def test_scores_that_expect_too_many_frauds_do_not_alert_on_most_payments(reported, most):
    scores, weight = np.random.default_rng(0).uniform(0.1, 0.2, 5000), np.ones(5000)
    assert np.mean(scores >= choose_threshold(Alerts(), scores, weight)) > 0.5
    bounded = choose_threshold(Alerts(), scores, weight, reported)
    assert np.mean(scores >= bounded) == pytest.approx(most, abs=0.001)


def test_the_bound_holds_when_the_alert_settings_have_changed_since_training(traffic):
    young = traffic(np.random.default_rng(0).uniform(0.1, 0.2, 5000), np.ones(5000))
    assert np.mean(young.decide()["action"] != 0) > 0.5
    young.card = replace(young.card, spread=replace(young.card.spread, reported=0.003))
    assert 0.03 < np.mean(young.decide()["action"] != 0) < 0.06

"""Learning an attack from its verdict, and a new kind of fraud from its first few labels."""

from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest

from streamfraud.config import Settings
from streamfraud.domain.events import FeatureRows
from streamfraud.primitives.durations import DAY, HOUR, SECOND
from streamfraud.simulator import SHOP_CONFIG, START
from streamfraud.simulator.shop import Shop
from streamfraud.training import job
from streamfraud.training.verdicts import clocks, thinned
from streamfraud.training.window import Window
from tests.harness import payments
from tests.harness.rig import Rig
from tests.harness.streams import Run, configured, fraud_verdicts, simulated

SMALL = {"race": {"strategies": ["none"], "learners": ["blend"], "tune": False}}
BEGAN = START + 23 * DAY + 8 * HOUR
JUDGED = BEGAN + HOUR + 7 * SECOND


def times(frame):
    return frame["time"].dt.as_unit("us").astype("int64")


@pytest.fixture(scope="module")
def attacked():
    """A shop where small payments from new devices come for three hours, and again the next day."""
    rows, rng = Shop(days=25, per_day=500, median_days=5).payments, np.random.default_rng(0)
    at = BEGAN + rng.integers(3 * 3600, size=900) * SECOND + (np.arange(900) >= 800) * 30 * HOUR
    attack = rows[~rows["fraud"] & (rows["days_since_first_seen"] == 0)].sample(900, random_state=0)
    for name in attack.columns.difference(["time", "reported"]):
        attack[name] = rng.permutation(attack[name].to_numpy())
    attack = attack.assign(
        id=[f"attack-{n}" for n in range(900)],
        device=[f"new-{n}" for n in range(900)],
        time=pd.to_datetime(at, unit="us", utc=True),
        amount=rng.uniform(1, 6, 900).round(2),
        kind="attack",
        fraud=True,
    )
    return pd.concat([rows, attack]).sort_values("time", ignore_index=True)


@pytest.mark.parametrize("every", [1, 18], ids=["on all of it", "on fifteen payments"])
def test_a_verdict_on_an_attack_gives_a_champion_that_catches_it_within_the_hour(
    attacked, every, tmp_path
):
    own = {
        "labels": {"maturity": "15d"},
        "training": {"trees": 20, "threads": 1, "min_frauds": 200},
    }
    settings = Settings.parse(SHOP_CONFIG | SMALL | own | {"features": {"discover": False}})
    time, is_attack = times(attacked), attacked["kind"] == "attack"
    verdicts = fraud_verdicts(attacked["id"][is_attack & (time < JUDGED)][::every], JUDGED)
    run = Run(attacked, settings, tmp_path, verdicts=verdicts)
    card = next(card for card in run.cards if card.trained_at > BEGAN)
    assert card.cause == "verdicts" and "new kind of fraud" in card.notes[0]
    later, alert = run.decisions["model"] >= card.id, run.decisions["alert"]
    assert JUDGED < time[later].min() < JUDGED + HOUR / 3
    assert alert[is_attack & ~later].mean() < 0.5
    assert alert[is_attack & later].mean() > 0.9
    assert alert[is_attack & (time > BEGAN + DAY)].mean() > 0.9
    assert alert[later & ~attacked["fraud"]].mean() < 0.05


def test_the_size_of_a_batch_does_not_move_the_training_that_a_verdict_starts(tmp_path):
    frame = simulated(9, per_day=600, testing_day=8)
    judged = START + 8 * DAY + 3 * HOUR + 500 * SECOND
    tested = frame["id"][(frame["amount"] <= 3) & times(frame).between(judged - HOUR, judged)]
    verdicts = fraud_verdicts(tested, judged)
    settings = configured(**SMALL, training={"trees": 5}, labels={"review_delay": "1h"})
    one, two = (Run(frame, settings, tmp_path / str(n), n, verdicts) for n in (97, 5000))
    assert judged + 100 * SECOND in [card.trained_at for card in one.cards]
    assert one.decisions["score"].equals(two.decisions["score"])


def test_a_daemon_learns_an_attack_without_waiting_for_its_next_check(tmp_path):
    rig, began = Rig(tmp_path, training={"every": "7d", "trees": 20}), 4 * payments.DAY + 7200
    attack = [
        payments.payment(f"a{n}", began + 10 * n, amount=1 + n % 3, card=f"new{n}", channel="web")
        for n in range(120)
    ]
    verdicts = [payments.label(f"a{n}") | {"source": "review"} for n in range(60)]
    rig.send_days(0, 4).send([payments.payment("before", began - 1200)]).run()
    stages, polls = [(verdicts, "labels"), (attack[:60],)], count(1)
    rig.on_poll = lambda: next(polls) % 25 or not stages or rig.send(*stages.pop())
    assert rig.run().engine.scorer.champion.card.cause == "verdicts"
    actions = rig.send(attack[60:]).run().column("action")[-120:]
    assert set(actions[:60]) == {"approve"} and set(actions[60:]) == {"review"}


def test_a_new_kind_is_caught_from_its_first_alert_on_at_the_default_threshold(
    tmp_path, monkeypatch
):
    fitted, with_news = [], job.with_news

    def watched(window, *rest):
        fitted.append((window, (fitting := with_news(window, *rest)).rows))
        return fitting

    monkeypatch.setattr(job, "with_news", watched)
    frame = simulated(34, median_days=10, change_day=22, per_day=1500)
    keys = {"labels": {"maturity": "25d", "review_delay": "2h"}, "features": {"discover": False}}
    run = Run(frame, configured(**SMALL, **keys, training={"every": "4d"}), tmp_path)
    new = frame["fraud"] & (times(frame) > START + 22 * DAY) & (frame["category"] == "transport")
    new &= (frame["km_from_home"] > 100) & (frame["amount"] < 30)
    alert = run.decisions["alert"]
    later = times(frame) > times(frame)[new & alert].min() + 2 * DAY
    assert (new & later).sum() > 20 and alert[new & later].mean() > 0.8
    assert frame["fraud"][alert & later].mean() > 0.6
    assert any("km_from_home" in note for card in run.cards for note in card.notes)
    # Look-alikes must bring back no unused feature. A dropped entity's could not be served.
    longer = [(window, rows) for window, rows in fitted if len(rows) > len(window)]
    assert longer and all(rows.unused == window.unused != set() for window, rows in longer)


def window_of(numbers, fraud):
    size, names = len(numbers), [f"x{at}" for at in range(numbers.shape[1])]
    rows = FeatureRows(numbers.astype(np.float32), [], names)
    return Window.settled(rows, np.arange(size), fraud, np.ones(size), np.zeros((size, 0)))


def test_a_feature_is_a_clock_if_it_keeps_reaching_new_extremes():
    rng, time = np.random.default_rng(0), np.arange(8000.0)
    old_entities_age = np.where(rng.random(8000) < 0.2, time, rng.random(8000) * 100)
    one_jump, gaps = rng.normal(size=8000) + 9 * (time > 7500), np.full(8000, np.nan)
    columns = [old_entities_age, -time, rng.normal(size=8000), time % 24, one_jump, gaps]
    assert clocks(window_of(np.column_stack(columns), time < 0)) == {"x0", "x1"}


def test_one_verdict_does_not_swamp_the_other_frauds():
    time = np.arange(6000)
    window = window_of(np.zeros((6000, 1)), (time % 10 == 0) | (time >= 1000))
    window = replace(window, reviewed=time >= 900, known=np.where(time >= 1000, 7000, time))
    kept = thinned(window).time
    assert kept[:1000].tolist() == list(range(1000))
    assert len(kept) == 1300 and kept[-1] == 5999

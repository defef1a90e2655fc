from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest

from streamfraud.balancing.strategies import STRATEGIES
from streamfraud.errors import UntrainableError
from streamfraud.events import Rows
from streamfraud.features.layout import Layout
from streamfraud.primitives.durations import DAY
from streamfraud.scoring.card import Recipe
from streamfraud.training.job import Job
from streamfraud.training.race import Blocks
from streamfraud.training.sampling import read_window
from streamfraud.training.window import Knowledge
from streamfraud_connectors.workspace.models import ModelFolder
from tests.streams import Run, configured, simulated


def train(run, settings, race=True, champion=None):
    learner, latest = run.engine.learner, champion and champion.card
    return Job(settings, 99, learner.watermark, "test", race, champion, latest).run(learner.ledger)


def window_of(run, max_rows=10**6):
    learner = run.engine.learner
    now = learner.watermark
    knowledge = Knowledge(run.settings.labels, None, now)
    return read_window(learner.ledger, Layout(run.settings), now - 17 * DAY, max_rows, knowledge)


def test_by_default_all_16_race_and_the_table_says_who_left_when_and_why(steady):
    card = train(steady, configured(race={"strategies": None, "tune": True})).card
    strategies, tuning = card.heats
    assert {line.candidate for line in strategies.table} == set(STRATEGIES)
    assert len(strategies.table) == 16
    assert strategies.evaluations == sum(len(line.scores) for line in strategies.table)
    assert (strategies.winner, tuning.subject) == (card.recipe.strategy, "tuning")
    for line in strategies.table + tuning.table:
        assert (line.left_at is None) == (line.reason is None)


@pytest.mark.parametrize("metric", ["f1", "fbeta", "ap", "auc", "precision_at_k", "savings"])
def test_under_every_metric_a_useless_incumbent_is_dropped(steady, metric):
    settings = configured(race={"metric": metric}, alerts={"review_cost": 5, "top_k": 10})
    useless, sound = Recipe("none", 0.1, 7, 10**6), Recipe("under", 0.1, 7, 2)
    blocks = Blocks(window_of(steady), settings, Layout(settings), seed=0)
    heat = blocks.race("strategy", {"useless": useless, "sound": sound})
    assert (heat.winner, heat.metric) == ("sound", metric)
    assert "Wilcoxon" in heat.table[0].reason


def test_a_candidate_that_fails_leaves_alone_and_a_tie_keeps_the_incumbent(steady):
    recipe = Recipe("under", 0.1, 7, 2)
    field = {"incumbent": recipe, "broken": Recipe("unknown", 0.1, 7, 2), "twin": recipe}
    heat = Blocks(window_of(steady), steady.settings, Layout(steady.settings), 0).race("", field)
    assert [line.left_at for line in heat.table] == [None, 1, None]
    assert heat.winner == "incumbent"


def test_a_block_is_scored_without_any_later_row(steady):
    window, recipe = window_of(steady), Recipe("none", 0.1, 7, 2)
    numbers = window.rows.numbers.copy()
    numbers[len(window) * 4 // 5 :] = 0
    blanked = replace(window, rows=replace(window.rows, numbers=numbers))
    whole, cut = (
        Blocks(w, steady.settings, Layout(steady.settings), 0).race("", {"a": recipe, "b": recipe})
        for w in (window, blanked)
    )
    assert whole.table[0].scores[:4] == cut.table[0].scores[:4]
    assert whole.table[0].scores[-1] != cut.table[0].scores[-1]


def test_with_too_few_frauds_to_race_the_incumbent_stays_and_the_card_says_so(steady):
    last = steady.cards[-1]
    latest = msgspec.structs.replace(last, recipe=Recipe("under", 0.1, 7, 2))
    champion = replace(steady.models.champion(), card=latest)
    card = train(steady, configured(window={"span": "4d"}), champion=champion).card
    assert (card.heats, card.recipe.strategy) == ([], "under")
    assert "too few frauds to race" in card.notes[0]


def test_a_window_with_hardly_a_fraud_gives_no_model(steady):
    with pytest.raises(UntrainableError, match=r"only \d+ frauds"):
        train(steady, configured(window={"span": "6h"}))


def test_the_champion_has_100_trees_by_default_and_threads_do_not_change_it(steady):
    one, two = (
        train(steady, configured(training={"trees": 100, "threads": threads}), race=False)
        for threads in (1, 2)
    )
    assert len(one.forest.roots) == 100
    assert np.array_equal(one.forest.nodes, two.forest.nodes) and one.card == two.card


def test_a_capped_window_keeps_every_fraud_and_weighs_the_rest(steady):
    whole, capped = window_of(steady), window_of(steady, max_rows=3000)
    assert capped.fraud.sum() == whole.fraud.sum()
    assert len(capped) == pytest.approx(3000, rel=0.1)
    assert capped.weight.sum() == pytest.approx(len(whole), rel=0.1)


def test_the_frauds_in_a_window_are_bounded_too(steady):
    whole, capped = window_of(steady), window_of(steady, max_rows=150)
    assert whole.fraud.sum() > 150 and capped.fraud.sum() == pytest.approx(75, rel=0.3)
    assert capped.weight @ capped.fraud == pytest.approx(whole.fraud.sum(), rel=0.3)


def test_the_cap_on_a_window_is_no_balancing(steady):
    def base_rate(rows):
        return train(steady, configured(window={"max_rows": rows}), race=False).forest.baseline

    assert base_rate(1000) == pytest.approx(base_rate(10**6), rel=0.2)


def test_a_clearly_worse_challenger_is_stored_but_not_promoted(steady, tmp_path):
    learner, models = steady.engine.learner, ModelFolder(tmp_path)
    models.add(steady.models.load(steady.cards[-3].id))
    champion, crippled = models.champion(), configured(training={"min_leaf": 10**6})
    job = Job(crippled, 99, learner.watermark, "test", False, champion, None)
    models.add(job.run(learner.ledger))
    assert "behind in 100.0% of resamples" in models.cards[99].gate.reason
    assert models.champion() is champion


def test_contributions_add_up_and_reasons_are_the_largest_with_their_values(steady):
    model, served = steady.models.champion(), steady.table[-1500:]
    rows = Rows.from_struct(served["features"])
    contributions = model.forest.contributions(model.encode(rows))
    output = model.forest.predict(model.encode(rows))[:, 0]
    assert model.forest.baseline + contributions.sum(axis=1) == pytest.approx(output)
    assert served["alert"].to_numpy().sum() > 5
    for row, parts in zip(served.to_pylist(), contributions, strict=True):
        sizes = [reason["contribution"] for reason in row["reasons"]]
        assert sizes == (sorted(parts, reverse=True)[:3] if row["alert"] else [])
        for reason in row["reasons"]:
            value = row["features"][reason["feature"]]
            if isinstance(value, float):
                assert float(reason["value"] or "nan") == pytest.approx(value, nan_ok=True)
            else:
                assert reason["value"] == value


def test_missing_values_and_unseen_categories_are_scored_and_missing_is_not_0(tmp_path):
    frame, rng = simulated(14), np.random.default_rng(0)
    gap = rng.random(len(frame)) < 0.3
    frame["km_from_home"] = np.where(gap, np.nan, rng.integers(3, size=len(frame)))
    fraud = (frame["km_from_home"] == 0) & (rng.random(len(frame)) < 0.5)
    frame["reported"] = (frame["time"] + pd.Timedelta("1D")).where(fraud)
    frame.loc[len(frame) - 500 :, "category"] = "never seen"
    scores = Run(frame, configured(), tmp_path).decisions["score"][-500:]
    assert scores.notna().all()
    assert scores[gap[-500:]].mean() < 0.05 < 0.3 < scores[frame["km_from_home"] == 0].mean()


def test_a_field_with_thousands_of_values_works_through_its_known_fraud_rate(tmp_path):
    frame, rng = simulated(24, per_day=2000), np.random.default_rng(0)
    value = rng.integers(4000, size=len(frame))
    fraud = (value < 400) & (rng.random(len(frame)) < 0.6)
    frame = frame.assign(category=value, reported=(frame["time"] + pd.Timedelta("1D")).where(fraud))
    settings = configured(schema={"entities": {}}, features={"spans": ["14d"]})
    alerts = Run(frame, settings, tmp_path).decisions["alert"][-4000:]
    assert alerts[fraud[-4000:]].mean() > 0.8 and fraud[-4000:][alerts].mean() > 0.5

import pickle

import numpy as np
from river import compose, evaluate, metrics

from streamfraud import RiverClassifier


def stream(rows, flipped=False):
    rng = np.random.default_rng(rows)
    for _ in range(rows):
        x = {"amount": rng.random(), "channel": rng.choice(["web", "shop"]), "secret": 1}
        gap = {} if rng.random() < 0.3 else {"age": rng.random()}
        yield x | gap, bool(x["amount"] > 0.85 and (x["channel"] == "web") != flipped)


def model():
    return RiverClassifier(2000, 500, 2000, ("none", "under"), n_trees=10)


def test_it_works_in_a_pipeline_with_delayed_labels():
    pipeline = compose.Discard("secret") | model()
    assert (
        evaluate.progressive_val_score(stream(3000), pipeline, metrics.F1(), delay=200).get() > 0.9
    )


def test_it_predicts_nothing_at_first_and_forgets_what_leaves_its_window():
    learner, large = model(), {"amount": 0.95, "channel": "web"}
    assert (learner.predict_one(large), learner.predict_proba_one(large)) == (None, {})
    for x, y in stream(2000):
        learner.learn_one(x, y)
    assert learner.predict_one(large) is True and learner.strategy in ("none", "under")
    learner = pickle.loads(pickle.dumps(learner))
    for x, y in stream(2600, flipped=True):
        learner.learn_one(x | {"new": 1.0}, y)
    assert learner.predict_one(large) is False and learner.clone().strategy is None

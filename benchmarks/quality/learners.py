"""Peers and fixed strategies, on the product's own features and training schedule."""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from river.forest import ARFClassifier
from sklearn.ensemble import RandomForestClassifier

from benchmarks.quality.streams import Stream
from streamfraud.balancing.strategies import STRATEGIES
from streamfraud.errors import UntrainableError
from streamfraud.features.layout import Layout
from streamfraud.scoring.card import Card, Recipe
from streamfraud.scoring.curve import Curve
from streamfraud.scoring.encoding import Encoding
from streamfraud.training.fitting import Prepared
from streamfraud.training.window import Window

_FOREST_ROWS = 15_000  # On a whole window, one fit takes minutes.
_ARF_LEARNS, _ARF_SCORES = 0.02, 0.1  # Shares of the legitimate rows. It takes a millisecond a row.
CAPS = {
    "Random forest": f", capped at {_FOREST_ROWS:,} rows",
    "ARF": f", capped at {_ARF_LEARNS:.0%} of legitimate rows",
}


def _periods(stream: Stream) -> list[tuple[Card, int, int]]:
    """Peers start early, to have scores of their own from which to choose a threshold."""
    settings = stream.settings()
    return stream.periods(settings.labels.maturity + 2 * settings.training.every)


def scored(rows: Window, scores: object) -> pd.DataFrame:
    columns = {"time": rows.time, "fraud": rows.fraud, "weight": rows.weight, "score": scores}
    return pd.DataFrame(columns, index=rows.keys)


def batch_peer(stream: Stream, name: str, seed: int) -> pd.DataFrame:
    parts, layout = [], Layout(stream.settings())
    for card, start, stop in _periods(stream):
        if name == "LightGBM":
            model = LGBMClassifier(
                n_estimators=200,
                learning_rate=0.05,
                num_leaves=15,
                reg_lambda=5,
                n_jobs=1,
                verbose=-1,
            )
        else:
            model = RandomForestClassifier(random_state=seed)
        window = stream.window(card, None if name == "LightGBM" else _FOREST_ROWS)
        encoding, rows = (
            Encoding.fit(window.rows, window.time, layout, window.new),
            stream.rows(start, stop),
        )
        model.fit(encoding.matrix(window.rows), window.fraud)
        parts.append(scored(rows, model.predict_proba(encoding.matrix(rows.rows))[:, 1]))
    return _with_alerts(stream, pd.concat(parts))


def online_peer(stream: Stream, seed: int) -> pd.DataFrame:
    """river's adaptive random forest learns each row as it matures."""
    periods, maturity = _periods(stream), stream.settings().labels.maturity
    first, start, stop = stream.window(periods[0][0]).keys[0], periods[0][1], periods[-1][2]
    lessons, tests = stream.rows(first, stop, _ARF_LEARNS), stream.rows(start, stop, _ARF_SCORES)
    model, scores, learnt = ARFClassifier(seed=seed), [], 0

    def features(rows: Window, at: int) -> dict[int, float]:
        return dict(enumerate(np.nan_to_num(rows.rows.numbers[at], nan=-1).tolist()))

    for at, due in enumerate(lessons.time.searchsorted(tests.time - maturity, "right")):
        for lesson in range(learnt, due):
            model.learn_one(features(lessons, lesson), bool(lessons.fraud[lesson]))
        scores.append(model.predict_proba_one(features(tests, at)).get(True, 0.0))
        learnt = due
    return _with_alerts(stream, scored(tests, scores))


def _with_alerts(stream: Stream, rows: pd.DataFrame) -> pd.DataFrame:
    """At each training, the threshold that was best on the peer's own mature scores."""
    settings, rows = stream.settings(), rows.assign(alert=False)
    for card, start, stop in stream.periods():
        newest = card.trained_at - settings.labels.maturity
        past = rows[rows["time"].between(newest - settings.window.span, newest)]
        curve = Curve.of(*(past[name].to_numpy() for name in ("score", "fraud", "weight")))
        threshold = curve.threshold(curve.f_measure(1).argmax())
        rows.loc[start : stop - 1, "alert"] = rows.loc[start : stop - 1, "score"] >= threshold
    return rows


def fixed_strategies(stream: Stream, card: Card, start: int, stop: int) -> pd.DataFrame:
    """One champion's rows, scored by a full-size forest under each strategy in its place."""
    settings, rows = stream.settings(), stream.rows(start, stop)
    prepared, training = Prepared(stream.window(card), Layout(settings)), settings.training
    codes, scores = prepared.encode(rows.rows), {}
    for name in STRATEGIES:
        recipe = Recipe(name, training.ratio, round(codes.shape[1] ** 0.5), training.min_leaf)
        try:
            forest = prepared.fit(recipe, training.trees, 1, np.random.default_rng([0, card.id]))
            scores[name] = forest.predict(codes)[:, 0]
        except UntrainableError:
            scores[name] = np.zeros(len(rows))
    served = stream.decisions()["score"].to_numpy()[start:stop]
    return scored(rows, served).assign(**scores)

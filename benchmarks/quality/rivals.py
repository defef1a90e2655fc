"""LightGBM and fixed recipes, on the product's own features, weights and training schedule."""

from collections.abc import Callable, Sequence

import lightgbm
import numpy as np
from msgspec.structs import replace

from benchmarks.quality.replay import Scorer
from streamfraud.config import Settings
from streamfraud.domain.events import FeatureRows
from streamfraud.errors import UntrainableError
from streamfraud.features.layout import Layout
from streamfraud.ml.trees.forest import blended
from streamfraud.model.calibration import Calibration
from streamfraud.model.card import BAGGING, BLEND, BOOSTING
from streamfraud.model.encoding import Encoding
from streamfraud.policy.thresholds import choose_threshold
from streamfraud.primitives.compiled import Array
from streamfraud.training.choice import choose
from streamfraud.training.fitting import BinnedWindow
from streamfraud.training.holdout import hold_out
from streamfraud.training.window import Window

Read = Callable[[int | None], Window]

_FIXED = {
    "objective": "binary",
    "learning_rate": 0.06,
    "feature_fraction": 0.3,
    "lambda_l2": 5,
    "max_delta_step": 10,
    "num_threads": 1,
    "verbose": -1,
}
_MOST_ROUNDS, _PATIENCE = 400, 25


def tuned_lightgbm(settings: Settings, read: Read, leaves: Sequence[int] = (15, 63)) -> Scorer:
    """Its leaves, rounds and history are chosen on the rows that the product would hold out."""
    whole = read(None)
    encoding = Encoding.fit(whole.rows, whole.time, Layout(settings), whole.unused)
    out = hold_out(whole, bool(settings.fields.entities), np.random.default_rng(0))
    held, nominal = whole.take(out & (whole.chance > 0)), np.flatnonzero(encoding.nominal).tolist()
    check, trials = encoding.matrix(held.rows), []

    def table(window: Window, **options: object) -> lightgbm.Dataset:
        X, weight = encoding.matrix(window.rows), window.learning
        return lightgbm.Dataset(
            X, window.fraud, weight=weight, categorical_feature=nominal, **options
        )

    shorter = not whole.within(settings.window.span)[0] and len(leaves) > 1
    for span in [None, settings.window.span][: 1 + shorter]:
        rows = table(whole.take(~out & whole.within(span)), params=_FIXED)
        for size in leaves:
            model = lightgbm.train(
                _FIXED | {"num_leaves": size},
                rows,
                _MOST_ROUNDS,
                [table(held, reference=rows)],
                callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
            )
            raw = _predict(model, check)
            trials.append((held.curve(raw).average_precision(), span, size, model, raw))
    _, span, size, trial, raw = max(trials, key=lambda trial: trial[0])
    rounds = trial.best_iteration * 9 // 8
    model = lightgbm.train(_FIXED | {"num_leaves": size}, table(read(span)), rounds)
    calibration = Calibration.fit(raw, held.fraud, held.weight, held.chance)
    reported = float(whole.weight @ whole.fraud / whole.weight.sum())
    threshold = choose_threshold(settings.alerts, calibration(raw), held.traffic, reported)

    def score(rows: FeatureRows) -> dict[str, Array]:
        scores = calibration(_predict(model, encoding.matrix(rows)))
        return {"LightGBM": scores, "LightGBM alert": scores >= threshold}

    return score


def _predict(model: lightgbm.Booster, X: Array) -> Array:
    return model.predict(X, num_threads=1).clip(1e-12, 1 - 1e-12)


def fixed_recipes(settings: Settings, read: Read, strategies: Sequence[str]) -> Scorer:
    """Each learner on `window.span` and on all history; and on all, bagging with each strategy."""
    forests, trees = {}, settings.training.trees
    for name, span in [("all history", None), ("window.span", settings.window.span)]:
        if span and read(None).within(span)[0]:
            forests[name] = forests["all history"][0], forests["all history"][1][:2]
            continue
        window, rng = read(span), np.random.default_rng(0)
        recipe = choose(settings, None, window, 0, race=False).recipe
        prepared, out = (
            BinnedWindow.of(window, Layout(settings)),
            hold_out(window, bool(settings.fields.entities), rng),
        )
        boosted = prepared.fit(replace(recipe, learner=BOOSTING), out, trees, 1, rng)[1]
        fitted = [(BAGGING, prepared.bag(recipe, trees, 1, rng)), (BOOSTING, boosted)]
        for strategy in () if span else strategies:
            try:
                forest = prepared.bag(replace(recipe, strategy=strategy), trees, 1, rng)
            except UntrainableError:
                forest = fitted[0][1]
            fitted.append((f"{BAGGING} with {strategy}", forest))
        forests[name] = (prepared.encoding, prepared.bins), fitted

    def score(rows: FeatureRows) -> dict[str, Array]:
        columns = {}
        for history, ((encoding, bins), fitted) in forests.items():
            codes = bins.encode(encoding.matrix(rows))
            own = {name: forest.predict(codes)[:, 0] for name, forest in fitted}
            own[BLEND] = blended(own[BAGGING], own[BOOSTING])
            columns |= {f"fixed {name}, {history}": np.float32(v) for name, v in own.items()}
        return columns

    return score

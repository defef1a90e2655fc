"""Fitting, scoring, cleaning and racing, each beside its peer."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import tl2cgen
from imblearn import under_sampling
from lightgbm import LGBMClassifier
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.preprocessing import scale

from benchmarks.speed.export import compile_forest
from benchmarks.speed.tables import Table, later_week, week, wide
from benchmarks.speed.timing import line, once, print_lines, seconds
from streamfraud import HellingerBaggingClassifier, StrategySampler
from streamfraud.compiled import Array
from streamfraud.durations import SECOND
from streamfraud.events import Rows
from streamfraud.settings import Settings
from streamfraud.training.job import Job
from streamfraud.training.window import Window

Lines = Iterator[list[object]]


def measure(folder: Path) -> None:
    print_lines("Kernels", chain(_forests(folder), _cleaning()))


def _fit(model: object, table: Table, timer: Callable[..., float] = seconds) -> float:
    return timer(partial(model.fit, table.X, table.fraud))


def _score(model: object, X: Array) -> float:
    return seconds(partial(model.predict_proba, X))


def _forests(folder: Path) -> Lines:
    """The two slowest peers fit 10 trees, and their time is multiplied by 10."""
    ours, forest = (
        HellingerBaggingClassifier(random_state=0),
        RandomForestClassifier(random_state=0),
    )
    ours_s, forest_s, fit = _fit(ours, week()), _fit(forest, week(), once), "Fit on the week"
    bagging_s = 10 * _fit(BaggingClassifier(), week(), once)
    yield line(fit, ours_s, "scikit-learn's bagging", bagging_s, 150)
    yield line(fit, ours_s, "Its random forest", forest_s, 30)
    yield line(fit, ours_s, "LightGBM", _fit(LGBMClassifier(n_jobs=1, verbose=-1), week()), 1)
    yield line(
        "The same on two threads",
        _fit(HellingerBaggingClassifier(n_jobs=2), week()),
        "One thread",
        ours_s,
        1.7,
    )
    wide_s = _fit(HellingerBaggingClassifier(max_features="sqrt"), wide())
    yield line(
        "Fit on the wide table",
        wide_s,
        "Random forest",
        10 * _fit(RandomForestClassifier(10), wide(), once),
        10,
    )
    X = later_week().X
    week_s, row_s = _score(ours, X), _score(ours, X[:1])
    yield line("Score a week", week_s, "Random forest", _score(forest, X), 3)
    yield line("Score a week", week_s, "Our forest, by TL2cgen", _tl2cgen_s(ours, X, folder), 1)
    yield line("Score one row", row_s, "Random forest", _score(forest, X[:1]), 100)
    yield line(
        "Race and fit on the week", seconds(partial(_race, week())), "One forest's fit", forest_s, 1
    )


def _cleaning() -> Lines:
    peers = {
        "tomek": under_sampling.TomekLinks(),
        "enn": under_sampling.EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode"),
        "ncl": under_sampling.NeighbourhoodCleaningRule(),
        "cnn": under_sampling.CondensedNearestNeighbour(random_state=0),
    }
    for name, peer in peers.items():
        table = week().head(10_000) if name == "cnn" else week()
        X, y = np.asarray(scale(table.X.astype(float))), table.fraud.astype(int)
        ours_s = seconds(partial(StrategySampler(name).fit_resample, X, y))
        peer_s = once(partial(peer.fit_resample, X, y))
        yield line(
            f"`{name}` on {len(y):,} rows",
            ours_s,
            "imbalanced-learn",
            peer_s,
            100 if name == "cnn" else 25,
        )


def _tl2cgen_s(ours: HellingerBaggingClassifier, X: Array, folder: Path) -> float:
    predictor, rows = compile_forest(ours, folder), tl2cgen.DMatrix(X.astype(np.float64))
    np.testing.assert_allclose(predictor.predict(rows).ravel(), ours.predict_proba(X)[:, 1])
    return seconds(partial(predictor.predict, rows))


def _race(table: Table) -> None:
    rows, names = len(table.X), [f"x{at}" for at in range(table.X.shape[1])]
    settings = Settings.parse(
        {"schema": {"time": "t", "numeric": names}, "training": {"threads": 1}}
    )
    numbers = np.pad(table.X, [(0, 0), (0, 2)], constant_values=np.nan)  # No hour or weekday.
    window = Window(
        Rows(numbers, []),
        table.seconds * SECOND,
        table.fraud,
        np.ones(rows),
        np.empty((rows, 0), "u8"),
    )
    assert Job(settings, 1, 0, "first", True, None, None).train(window).card.heats

"""Fitting, scoring and racing, each beside its peer."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tl2cgen
from lightgbm import LGBMClassifier
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier

from benchmarks.speed.export import compile_forest
from benchmarks.speed.tables import Table, later_week, week, wide
from benchmarks.speed.timing import in_turns, line, print_lines, seconds
from streamfraud import HellingerBaggingClassifier

Lines = Iterator[list[object]]


def measure(folder: Path) -> None:
    ours = HellingerBaggingClassifier(random_state=0)
    forest = RandomForestClassifier(random_state=0)
    print_lines("Forests", [*_fitting(ours, forest), *_scoring(ours, forest, folder)])


def _fit(model: Any, table: Table) -> Callable[[], object]:
    return partial(model.fit, table.X, table.fraud)


def _fitting(ours: Any, forest: Any) -> Lines:
    """The two slowest peers fit 10 trees, and their time is multiplied by 10."""
    forest_s, fit = seconds(_fit(forest, week())), "Fit on the week"
    rivals = HellingerBaggingClassifier(n_jobs=2), LGBMClassifier(n_jobs=1, verbose=-1)
    ours_s, threads_s, boosted_s = in_turns(*(_fit(model, week()) for model in (ours, *rivals)))
    bagging_s = 10 * seconds(_fit(BaggingClassifier(), week()))
    yield line(fit, ours_s, "scikit-learn's bagging, 10 trees, times 10", bagging_s, 150)
    yield line(fit, ours_s, "Its random forest", forest_s, 30)
    yield line(fit, ours_s, "LightGBM", boosted_s, 1)
    yield line("The same on two threads", threads_s, "One thread", ours_s, 1.7)
    wide_s = seconds(_fit(HellingerBaggingClassifier(max_features="sqrt"), wide()))
    peer_s = 10 * seconds(_fit(RandomForestClassifier(10), wide()))
    yield line("Fit on the wide table", wide_s, "Random forest, 10 trees, times 10", peer_s, 10)


def _scoring(ours: Any, forest: Any, folder: Path) -> Lines:
    X = later_week().X
    compiled = partial(compile_forest(ours, folder).predict, tl2cgen.DMatrix(X.astype(np.float64)))
    np.testing.assert_allclose(compiled().ravel(), ours.predict_proba(X)[:, 1])
    scorers = [partial(model.predict_proba, X) for model in (ours, forest)]
    ours_s, forest_s, compiled_s = in_turns(*scorers, compiled)
    yield line("Score a week", ours_s, "Random forest", forest_s, 3)
    yield line("Score a week", ours_s, "Our forest, by TL2cgen", compiled_s, 1)
    # Not in turns: one row is so quick that refilling the cache would be most of it.
    ours_s, forest_s = (seconds(partial(model.predict_proba, X[:1])) for model in (ours, forest))
    yield line("Score one row", ours_s, "Random forest", forest_s, 100)

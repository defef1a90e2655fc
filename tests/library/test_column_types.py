"""Columns as a database driver or a Parquet file gives them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamfraud
from streamfraud import RiverClassifier, StrategySampler

CENTS = np.random.default_rng(0).permutation(200) * 101
Y = CENTS > 16_000
AMOUNTS = [Decimal(int(cents)).scaleb(-2) for cents in CENTS]
IDS = 4_111_111_111_111_111_111 + np.arange(200)
ESTIMATORS = [
    streamfraud.HellingerTreeClassifier(random_state=0),
    streamfraud.BalancedClassifier(streamfraud.HellingerTreeClassifier(), random_state=0),
]
DAYS = pd.date_range("2025-01-01", periods=200)
TIMES = [DAYS, DAYS.tz_localize("UTC"), DAYS - DAYS[0], DAYS.date]


@pytest.mark.parametrize("model", ESTIMATORS)
@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.decimal128(9, 2))])
def test_decimals_are_numbers(model, dtype):
    exact = pd.DataFrame({"amount": pd.Series([None, *AMOUNTS[1:]], dtype=dtype), "shop": "a"})
    floats = exact.assign(amount=[np.nan, *map(float, AMOUNTS[1:])])
    given, wanted = (model.fit(X[:150], Y[:150]).predict_proba(X[150:]) for X in (exact, floats))
    assert np.array_equal(given, wanted) and np.mean((given[:, 1] > 0.5) == Y[150:]) > 0.9


@pytest.mark.parametrize("model", [*ESTIMATORS, StrategySampler()])
@pytest.mark.parametrize("times", TIMES)
def test_a_column_of_times_is_refused_by_name(model, times):
    X = pd.DataFrame({"amount": CENTS, "paid": times})
    with pytest.raises(ValueError, match="column 'paid' holds dates"):
        model.fit(X, Y)
    if hasattr(model, "predict"):
        with pytest.raises(ValueError, match="column 'paid' holds dates"):
            model.fit(X.assign(paid=1), Y).predict(X)


def test_river_takes_decimals_and_refuses_times_before_it_keeps_them():
    model = RiverClassifier(n_trees=5, strategies=("none",))
    for times in TIMES:
        with pytest.raises(ValueError, match="column 'paid'"):
            model.learn_one({"paid": times[0]}, True)
    for amount, fraud in zip(AMOUNTS * 3, Y.tolist() * 3, strict=True):
        model.learn_one({"amount": amount}, fraud)
    assert [model.predict_one({"amount": Decimal(a)}) for a in ("3.33", "199.99")] == [False, True]


@pytest.mark.parametrize("strategy", ["under", "over", "smote"])
def test_a_sampler_keeps_types_and_values(strategy):
    columns = {
        "id": IDS,
        "largest": np.full(200, 2**64 - 1, np.uint64),
        "amount": AMOUNTS,
        "exact": pd.array(AMOUNTS, pd.ArrowDtype(pa.decimal128(9, 2))),
        "count": pd.array([None, *CENTS[1:]], "Int32"),
        "share": (CENTS / 7).astype("f4"),
        "abroad": CENTS % 2 == 0,
        "shop": ["a", "b"] * 100,
        "code": pd.Categorical(IDS[CENTS % 3]),
    }
    sampler, frame = StrategySampler(strategy, random_state=0), pd.DataFrame(columns)
    X, y = sampler.fit_resample(frame, Y)
    real = sampler.sample_indices_
    pd.testing.assert_frame_equal(
        X[: len(real)], frame.iloc[real].reset_index(drop=True), check_exact=True
    )
    assert y.mean() == 0.5 and X["amount"][y].min() > 160 and X["largest"].min() > 2**63

    array = np.column_stack([IDS, CENTS])
    X, _ = sampler.fit_resample(array, Y)
    real = sampler.sample_indices_
    assert X.dtype == array.dtype and X[: len(real)].tolist() == array[real].tolist()

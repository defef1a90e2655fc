"""Hellinger distance trees as scikit-learn classifiers."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from streamfraud.compiled import Array
from streamfraud.trees.bagging import Growth, grow_forest
from streamfraud.trees.binning import Bins


class HellingerBaggingClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Bagged Hellinger distance decision trees (Cieslak, Hoens, Chawla and Kegelmeyer, 2011).

    NaN is a missing value. A DataFrame's category and text columns are nominal.

    >>> X, y = [[0], [1], [8], [9]] * 5, [0, 0, 1, 1] * 5
    >>> model = HellingerBaggingClassifier(random_state=0).fit(X, y)
    >>> model.predict([[2], [7]]).tolist()
    [0, 1]
    """

    _resample = True

    def __init__(
        self,
        n_estimators: int = 100,
        max_features: int | None = None,
        min_samples_leaf: int = 2,
        n_jobs: int = 1,
        random_state: Any = None,
    ) -> None:
        self.n_estimators, self.max_features = n_estimators, max_features
        self.min_samples_leaf, self.n_jobs = min_samples_leaf, n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        columns = X.items() if isinstance(X, pd.DataFrame) else []
        self.categories_ = {
            at: pd.Index(column.dropna().unique())
            for at, (_, column) in enumerate(columns)
            if not pd.api.types.is_numeric_dtype(column)
        }
        X, y = validate_data(self, self._coded(X), y, dtype=float, ensure_all_finite="allow-nan")
        check_classification_targets(y)
        self.classes_, y = np.unique(y, return_inverse=True)
        self.bins_ = Bins.fit(X, y, np.isin(np.arange(X.shape[1]), list(self.categories_)))
        weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        seeds = check_random_state(self.random_state).randint(2**31, size=self.n_estimators)
        growth = Growth(self.max_features, self.min_samples_leaf, self._resample, self._threads)
        self.forest_ = grow_forest(self.bins_, self.bins_.encode(X), y, weight, seeds, growth)
        return self

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, self._coded(X), reset=False, dtype=float, ensure_all_finite=False)
        later = self.forest_.predict(self.bins_.encode(X), self._threads)
        return np.column_stack([1 - later.sum(axis=1), later])[:, : len(self.classes_)]

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    @property
    def _threads(self) -> int:
        return self.n_jobs if self.n_jobs > 0 else os.cpu_count() or 1

    def _coded(self, X: Any) -> Any:
        if self.categories_:
            X = pd.DataFrame(X).copy()
            for at, known in self.categories_.items():
                column = X.iloc[:, at]
                X.isetitem(at, np.where(column.isna(), np.nan, known.get_indexer(column)))
        return X


class HellingerTreeClassifier(HellingerBaggingClassifier):
    """One unpruned Hellinger distance decision tree, with Laplace estimates in its leaves."""

    _resample, n_estimators, n_jobs = False, 1, 1

    def __init__(
        self, max_features: int | None = None, min_samples_leaf: int = 2, random_state: Any = None
    ) -> None:
        self.max_features, self.min_samples_leaf = max_features, min_samples_leaf
        self.random_state = random_state

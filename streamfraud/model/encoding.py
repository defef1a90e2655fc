"""Turns features as served into the matrix that a model's trees take."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.domain.events import FeatureRows
from streamfraud.features.layout import Layout
from streamfraud.ml.trees.binning import MAX_BINS
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY

_BLOCK = 1024  # Rows are copied this many at a time, so that no second matrix is needed.
_FEW_VALUES = 16
_ERASED = "ERASED"  # Values are looked up in lower case, so none can match this.


@dataclass(frozen=True)
class Encoding:
    """The numeric columns that a model uses, and the nominal values that it knows by name."""

    columns: Array
    vocabularies: list[pa.Array]

    @classmethod
    def fit(cls, rows: FeatureRows, time: Array, layout: Layout, new: Set[str]) -> "Encoding":
        """Choose the columns and values. Omit columns that would only reveal a row's date.

        The features named in `new` are such columns, since the older rows lack them.
        """
        numbers, vocabularies = rows.numbers, []
        gaps = np.isnan(numbers)
        used = ((numbers != numbers[0]) & ~(gaps & gaps[0])).any(axis=0)
        used &= [name not in new for name in rows.names[: len(used)]]
        days = (time[-1] - time[0]) / DAY
        used[layout.weekday] &= days >= 14
        used[layout.hour] = days >= 2 or not np.delete(used, layout.hour).any()
        fields = rows.names[len(used) :]
        nominals = zip(rows.nominals, fields, layout.shares, layout.rates, strict=True)
        for values, field, *history in nominals:
            values = values[:0] if field in new else values
            names, counts = pc.value_counts(pc.utf8_lower(values.drop_null())).flatten()
            commonest = np.argsort(-counts.to_numpy(), stable=True)[: MAX_BINS - 2]
            vocabularies.append(names.take(commonest))
            used[history] &= (
                len(names) > _FEW_VALUES
            )  # With few values, the value itself is better.
        return cls(np.flatnonzero(used), vocabularies)

    def without(self, categories: Mapping[str, Collection[str]], names: list[str]) -> "Encoding":
        """Erases these fields' values. Returns this same encoding if it knows none of them.

        Every other value keeps its code. `names` are the model's features, the nominal ones last.
        """
        fields, vocabularies = names[len(names) - len(self.vocabularies) :], []
        for field, known in zip(fields, self.vocabularies, strict=True):
            gone = categories.get(field, ())
            values = [_ERASED if value in gone else value for value in known.to_pylist()]
            vocabularies.append(pa.array(values, pa.string()))
        return self if vocabularies == self.vocabularies else Encoding(self.columns, vocabularies)

    @property
    def nominal(self) -> Array:
        return np.arange(len(self.columns) + len(self.vocabularies)) >= len(self.columns)

    def matrix(self, rows: FeatureRows) -> Array:
        X = np.empty((len(rows), len(self.columns) + len(self.vocabularies)), np.float32)
        for first in range(0, len(X), _BLOCK):
            block = slice(first, first + _BLOCK)
            X[block, : len(self.columns)] = rows.numbers[block].take(self.columns, axis=1)
        for at, (values, known) in enumerate(zip(rows.nominals, self.vocabularies, strict=True)):
            codes = pc.index_in(pc.utf8_lower(values), known).fill_null(len(known)).to_numpy()
            missing = values.is_null().to_numpy(zero_copy_only=False)
            X[:, len(self.columns) + at] = np.where(missing | (not len(known)), np.nan, codes)
        return X

"""Scores and explains one row of features, exactly as `Model` does a batch."""

from collections.abc import Callable
from functools import lru_cache
from math import nan
from typing import Any

import numpy as np
import pyarrow as pa

from streamfraud.ml.trees.one_row import RowForest
from streamfraud.model.model import Model
from streamfraud.primitives.columns import lower_one
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.program import Program


class RowScorer:
    """A model, bound to the float32 `features` that have these `names`, less the nominal ones."""

    def __init__(self, model: Model, names: list[str], features: Array) -> None:
        self._model, self._names = model, model.used_features
        count, vocabularies = len(model.encoding.columns), model.encoding.vocabularies
        numbers = {name: at for at, name in enumerate(names[: len(features)])}
        fields = {name: at for at, name in enumerate(names[len(features) :])}
        self._fields = [fields.get(name) for name in self._names[count:]]
        self._row = row = np.full(len(self._names), np.nan, np.float32)
        self._codes_of_nominals: Any = row[count:].data
        self._vocabularies = [
            (at, field, _coder(known))
            for at, (field, known) in enumerate(zip(self._fields, vocabularies, strict=True))
            if field is not None and len(known)
        ]
        self._program = Program()
        served = [at for at, name in enumerate(self._names[:count]) if name in numbers]
        for run in np.split(served, np.flatnonzero(np.diff(served) > 1) + 1) if served else ():
            places = [numbers[self._names[at]] for at in run]
            self._program.gather(features, places, row[run[0] : run[-1] + 1])
        self._forest = RowForest(model.forest, self._program, model.bins.plan(self._program, row))
        self._nominals: list[str | None] = []

    def score(self, nominals: list[str | None]) -> float:
        """Scores the features as they now are. `reasons` then explains that score."""
        self._nominals, codes = nominals, self._codes_of_nominals
        for at, field, code in self._vocabularies:
            codes[at] = code(nominals[field])
        self._program.run()
        return self._model.calibration.of_one(self._forest.prediction())

    def reasons(self, count: int) -> list[dict[str, Any]]:
        contributions, reasons = self._forest.contributions(), list[dict[str, Any]]()
        for _ in range(count):
            if not (size := contributions.item(at := int(contributions.argmax()))) > 0:
                break
            value, contributions[at] = self._value(at), 0
            reasons.append({"feature": self._names[at], "value": value, "contribution": size})
        return reasons

    def _value(self, at: int) -> str | None:
        if (nominal := at - len(self._row) + len(self._fields)) >= 0:
            return None if (field := self._fields[nominal]) is None else self._nominals[field]
        value = self._row[at]
        if 1e-3 < abs(value) < 1e6:  # NumPy and Arrow turn to exponents at different sizes.
            return str(value).removesuffix(".0")
        return pa.array(self._row[at : at + 1], from_pandas=True).cast(pa.string())[0].as_py()  # type: ignore[no-any-return]


def _coder(vocabulary: pa.Array) -> Callable[[str | None], float]:
    """Returns the function that gives a nominal value its code in `Encoding.matrix`."""
    codes = {value: code for code, value in enumerate(vocabulary.to_pylist())}

    @lru_cache(1024)
    def code(value: str | None) -> float:
        return nan if value is None else codes.get(lower_one(value), len(vocabulary))

    return code

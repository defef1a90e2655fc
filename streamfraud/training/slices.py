"""Finds slices of traffic that are rich in fraud: the short paths of a few Hellinger trees."""

from collections.abc import Collection, Iterator
from functools import reduce
from math import floor
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.domain.events import FeatureRows
from streamfraud.expressions.syntax import quoted_name, quoted_text
from streamfraud.ml.trees.bagging import Growth, draw_seeds, grow_forest
from streamfraud.ml.trees.binning import MAX_BINS, MISSING, Bins
from streamfraud.ml.trees.growing import CHILD, FEATURE, LOW, WIDTH
from streamfraud.primitives.compiled import Array

_DEPTH, _LEAST_ROWS = 4, 5
_MOVED = 0.01  # Rounding a threshold may move this share of each class to its other side.
_MOST_DIGITS = 7  # A float32 holds no more.


class Condition(NamedTuple):
    """One test of a feature. As in a rule, a missing value passes only `is null`.

    >>> print(Condition("card: transactions in 1d", ">", 3), "|", Condition("shop", "=", "Jo's"))
    "card: transactions in 1d" > 3 | shop = 'Jo''s'
    """

    feature: str
    operator: str
    value: float | str = ""

    def __str__(self) -> str:
        test = f"{quoted_name(self.feature)} {self.operator}"
        if not isinstance(self.value, str):
            return f"{test} {np.format_float_positional(self.value, trim='-')}"
        return test if "null" in self.operator else f"{test} {quoted_text(self.value)}"

    def matches(self, rows: FeatureRows) -> Array:
        at, width = rows.names.index(self.feature), rows.numbers.shape[1]
        if at >= width:
            values = rows.nominals[at - width]
            present = values.is_valid().to_numpy(zero_copy_only=False)
        else:
            present = ~np.isnan(values := rows.numbers[:, at].copy())
        if "null" in self.operator:
            return np.asarray(present == ("not" in self.operator))
        if at >= width:
            equal = pc.equal(values, self.value).fill_null(False).to_numpy(zero_copy_only=False)
            return np.asarray(present & (equal == (self.operator == "=")))
        return np.asarray(present & ((values > np.float32(self.value)) == (self.operator == ">")))


Slice = tuple[Condition, ...]  # The rows that pass all of these.


def as_rule(conditions: Slice) -> str:
    return " and ".join(map(str, conditions))


class Matcher:
    """Marks the rows that are in a slice. Slices share conditions, so each is tested once."""

    def __init__(self, rows: FeatureRows) -> None:
        self._rows, self._bits = rows, dict[Condition, Array]()

    def __call__(self, conditions: Slice) -> Array:
        for condition in conditions:
            if condition not in self._bits:
                self._bits[condition] = np.packbits(condition.matches(self._rows))
        bits = reduce(np.bitwise_and, map(self._bits.__getitem__, conditions))
        return np.unpackbits(bits, count=len(self._rows)).view(bool)


def candidate_slices(
    rows: FeatureRows,
    fraud: Array,
    features: Collection[str],
    rng: np.random.Generator,
    trees: int = 24,
) -> list[Slice]:
    """Return each short path that leads towards fraud, and that path less any one condition.

    The Hellinger distance ignores how rare fraud is, so the classes may be sampled at any rates.
    """
    if fraud.all() or not fraud.any() or not set(features).intersection(rows.names):
        return []
    table = _Table(rows, fraud, features)
    growth = Growth(max_features=-(-len(table.names) // 2), min_leaf=_LEAST_ROWS)
    codes, seeds = table.bins.encode(table.matrix), draw_seeds(rng, trees)
    forest = grow_forest(table.bins, codes, fraud.view(np.uint8), np.ones(len(rows)), seeds, growth)

    def paths(at: int, path: Slice, depth: int) -> Iterator[Slice]:
        feature, low, width, child = forest.nodes[at, [FEATURE, LOW, WIDTH, CHILD]].tolist()
        if child == at or depth == _DEPTH:
            return
        for node, condition in enumerate(table.sides(feature, low + width), child):
            longer = _with(path, condition)
            if forest.values[node, 0] > max(forest.values[at, 0], fraud.mean()):
                yield longer
                yield from (longer[:out] + longer[out + 1 :] for out in range(len(longer)))
            yield from paths(node, longer, depth + 1)

    found = (path for root in forest.roots.tolist() for path in paths(root, (), 0))
    return list(dict.fromkeys(tuple(sorted(path)) for path in found if path))


def _with(path: Slice, condition: Condition) -> Slice:
    """Add a condition to a path, and drop the earlier ones that it implies."""
    implied = {"is not null"} | ({condition.operator} if condition.operator != "<>" else set())
    implied |= {"<>"} if condition.operator == "=" else set()
    kept = (c for c in path if c.feature != condition.feature or c.operator not in implied)
    return (*kept, condition)


class _Table:
    """The chosen features as a binned matrix, with the way back from a split to its conditions."""

    def __init__(self, rows: FeatureRows, fraud: Array, features: Collection[str]) -> None:
        self.names = [name for name in rows.names if name in features]
        self._fraud, self._values, columns = fraud, dict[int, list[str]](), list[Array]()
        for at in map(rows.names.index, self.names):
            if (nominal := at - rows.numbers.shape[1]) < 0:
                columns.append(rows.numbers[:, at])
                continue
            # Only a value that some fraud has can lead towards fraud.
            values, counts = pc.value_counts(rows.nominals[nominal].filter(fraud)).flatten()
            known = values.take(np.argsort(-counts.to_numpy(), stable=True)).drop_null()
            self._values[len(columns)] = (known := known[: MAX_BINS - 2]).to_pylist()
            codes = pc.index_in(rows.nominals[nominal], known).fill_null(len(known))
            codes = pc.if_else(rows.nominals[nominal].is_valid(), codes.cast(pa.float32()), None)
            columns.append(codes.to_numpy(zero_copy_only=False))
        self.matrix = np.column_stack(columns)
        is_nominal = np.array([at in self._values for at in range(len(columns))])
        self.bins = Bins.fit(self.matrix, fraud, is_nominal)

    def sides(self, feature: int, highest: int) -> list[Condition]:
        """The conditions of the two sides of a split that sends codes up to `highest` left."""
        name = self.names[feature]
        if highest == MISSING:
            return [Condition(name, "is null"), Condition(name, "is not null")]
        edge = float(self.bins.edges[self.bins.starts[feature] + highest - 1])
        if (values := self._values.get(feature)) is not None:
            if edge >= len(values):  # The rare values have no name, so this split is not followed.
                return []
            return [Condition(name, operator, values[int(edge)]) for operator in ("=", "<>")]
        if not np.isfinite(edge):
            return []
        edge = self._rounded(self.matrix[:, feature], edge)
        return [Condition(name, operator, edge) for operator in ("<=", ">")]

    def _rounded(self, values: Array, edge: float) -> float:
        """Return the shortest number that parts the rows almost as `edge` does."""
        above, sizes = values > edge, np.bincount(self._fraud)
        shorter = [float(f"{edge:.{digits}g}") for digits in range(1, _MOST_DIGITS + 1)]
        if np.array_equal(values > floor(edge), above):  # A count stays a whole number.
            shorter.insert(0, float(floor(edge)))
        for number in shorter:
            moved = self._fraud[above != (values > np.float32(number))]
            if np.all(np.bincount(moved, minlength=2) <= _MOVED * sizes):
                return number
        return shorter[-1]

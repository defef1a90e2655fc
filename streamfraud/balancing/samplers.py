"""Steps that turn one sample of a training set into another.

`ratio` is the wanted weight of frauds per weight of legitimate rows. A sample that has it is left
alone. The cleaning rules drop rows whatever they weigh, and those that stay keep their weights.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from streamfraud.balancing.cleaning import TrainingSet
from streamfraud.errors import UntrainableError
from streamfraud.primitives.compiled import Array

SMOTE_NEIGHBOURS = 5


@dataclass(frozen=True)
class Sample:
    """Rows of `source` by index, and any synthetic frauds, each of which weighs `each_made`.

    `weight` has a place for every row of the source. A row that is repeated weighs more.
    """

    source: TrainingSet
    frauds: Array
    legitimate: Array
    synthetic: Array
    weight: Array
    each_made: float = 1.0

    def __post_init__(self) -> None:
        if not len(self.frauds) or not len(self.legitimate):
            gone = "legitimate row" if len(self.frauds) else "fraud"
            raise UntrainableError(f"no {gone} is left to learn from")

    @classmethod
    def whole(cls, source: TrainingSet) -> "Sample":
        weight = np.ones(len(source.X)) if source.weight is None else source.weight
        return cls(source, source.frauds, source.legitimate, source.X[:0], weight)

    @property
    def rows(self) -> Array:
        return np.sort(np.concatenate([self.legitimate, self.frauds]))

    @property
    def fraud_weight(self) -> float:
        return float(self.weight[self.frauds].sum() + len(self.synthetic) * self.each_made)

    def without(self, rows: Array) -> "Sample":
        keep = np.ones(len(self.source.X), bool)
        keep[rows] = False
        frauds, legitimate = self.frauds, self.legitimate
        return replace(self, frauds=frauds[keep[frauds]], legitimate=legitimate[keep[legitimate]])

    def legitimate_wanted(self, ratio: float) -> int:
        return max(round(self.fraud_weight / ratio), 1)

    def frauds_lacking(self, ratio: float) -> int:
        return max(round(self.weight[self.legitimate].sum() * ratio - self.fraud_weight), 0)


Sampler = Callable[[Sample, float, Generator], Sample]


def under(sample: Sample, ratio: float, rng: Generator) -> Sample:
    """Draw as if from the rows that the weights stand for. A row may be drawn more than once."""
    rows, wanted, weight = sample.legitimate, sample.legitimate_wanted(ratio), sample.weight.copy()
    if weight[rows].sum() <= wanted:
        return sample
    if np.all(weight[rows] == 1):
        return replace(sample, legitimate=np.sort(rng.choice(rows, wanted, replace=False)))
    ends = weight[rows := rng.permutation(rows)].cumsum()
    weight[rows] = np.diff(np.floor(ends * (wanted / ends[-1]) + rng.random()), prepend=0)
    return replace(
        sample, legitimate=sample.legitimate[weight[sample.legitimate] > 0], weight=weight
    )


def over(sample: Sample, ratio: float, rng: Generator) -> Sample:
    repeats = sample.frauds[_draw_frauds(sample, sample.frauds_lacking(ratio), rng)]
    return replace(sample, weight=sample.weight + np.bincount(repeats, None, len(sample.weight)))


def smote(sample: Sample, ratio: float, rng: Generator) -> Sample:
    """Chawla, Bowyer, Hall and Kegelmeyer, 2002."""
    return synthesise(sample, sample.frauds_lacking(ratio), rng)


def double_by_smote(sample: Sample, ratio: float, rng: Generator) -> Sample:
    return synthesise(sample, round(sample.fraud_weight), rng)


def tomek(sample: Sample, ratio: float, rng: Generator) -> Sample:
    return sample.without(sample.source.tomek_links)


def enn(sample: Sample, ratio: float, rng: Generator) -> Sample:
    return sample.without(sample.source.contradicted)


def ncl(sample: Sample, ratio: float, rng: Generator) -> Sample:
    return sample.without(sample.source.crowding)


def cnn(sample: Sample, ratio: float, rng: Generator) -> Sample:
    """Hart, 1968. All frauds are kept from the start, so a row once right stays right: one pass."""
    rows = rng.permutation(sample.legitimate)
    keep = sample.source.space.condense(rows, sample.source.nearest_frauds[1][rows, 0])
    return replace(sample, legitimate=np.sort(rows[keep]))


def synthesise(sample: Sample, weight: int, rng: Generator) -> Sample:
    """Make frauds of this weight in all. Where rows are heavy, fewer are made, as heavy."""
    source, frauds = sample.source, sample.frauds
    count = round(weight / max(sample.weight[sample.legitimate].mean(), 1)) or weight
    if not count:
        return sample
    if len(frauds) < 2:
        raise UntrainableError("SMOTE needs at least 2 frauds")
    k = min(SMOTE_NEIGHBOURS, len(frauds) - 1)
    neighbours = source.neighbours_among(frauds, k)
    parent = _draw_frauds(sample, count, rng)
    a, b = source.X[frauds[parent]], source.X[neighbours[parent, rng.integers(k, size=count)]]
    gap = rng.random((count, 1)).astype(a.dtype)
    between = a + gap * (b - a)
    inherited = source.nominal | ~np.isfinite(between)
    new = np.where(inherited, np.where(gap < 0.5, a, b), between)
    made = np.concatenate([sample.synthetic, new])
    each = (len(sample.synthetic) * sample.each_made + weight) / len(made)
    return replace(sample, synthetic=made, each_made=each)


def _draw_frauds(sample: Sample, count: int, rng: Generator) -> Array:
    """Places among the sample's frauds, each as likely as it is heavy."""
    weight = sample.weight[sample.frauds]
    return rng.choice(len(weight), count, p=weight / weight.sum() if np.ptp(weight) else None)

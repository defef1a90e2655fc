"""Steps that turn one sample of a training set into another.

`ratio` is the wanted number of frauds per legitimate row. A sample that has it is left alone.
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
    """Rows of `source` by index, repeats allowed, and any synthetic frauds."""

    source: TrainingSet
    frauds: Array
    legitimate: Array
    synthetic: Array

    def __post_init__(self) -> None:
        if not len(self.frauds) or not len(self.legitimate):
            gone = "legitimate row" if len(self.frauds) else "fraud"
            raise UntrainableError(f"no {gone} is left to learn from")

    @classmethod
    def whole(cls, source: TrainingSet) -> "Sample":
        return cls(source, source.frauds, source.legitimate, source.X[:0])

    def without(self, rows: Array) -> "Sample":
        keep = np.ones(len(self.source.X), bool)
        keep[rows] = False
        frauds, legitimate = self.frauds, self.legitimate
        return replace(self, frauds=frauds[keep[frauds]], legitimate=legitimate[keep[legitimate]])

    def legitimate_wanted(self, ratio: float) -> int:
        return max(round((len(self.frauds) + len(self.synthetic)) / ratio), 1)

    def frauds_lacking(self, ratio: float) -> int:
        return max(round(len(self.legitimate) * ratio) - len(self.frauds) - len(self.synthetic), 0)


Sampler = Callable[[Sample, float, Generator], Sample]


def under(sample: Sample, ratio: float, rng: Generator) -> Sample:
    size = min(sample.legitimate_wanted(ratio), len(sample.legitimate))
    return replace(sample, legitimate=np.sort(rng.choice(sample.legitimate, size, replace=False)))


def over(sample: Sample, ratio: float, rng: Generator) -> Sample:
    repeats = rng.choice(sample.frauds, sample.frauds_lacking(ratio))
    return replace(sample, frauds=np.concatenate([sample.frauds, repeats]))


def smote(sample: Sample, ratio: float, rng: Generator) -> Sample:
    """Chawla, Bowyer, Hall and Kegelmeyer, 2002."""
    return synthesise(sample, sample.frauds_lacking(ratio), rng)


def double_by_smote(sample: Sample, ratio: float, rng: Generator) -> Sample:
    return synthesise(sample, len(sample.frauds), rng)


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


def synthesise(sample: Sample, count: int, rng: Generator) -> Sample:
    source, frauds = sample.source, np.unique(sample.frauds)
    if not count:
        return sample
    if len(frauds) < 2:
        raise UntrainableError("SMOTE needs at least 2 frauds")
    k = min(SMOTE_NEIGHBOURS, len(frauds) - 1)
    neighbours = source.neighbours_among(frauds, k)
    parent = rng.integers(len(frauds), size=count)
    a, b = source.X[frauds[parent]], source.X[neighbours[parent, rng.integers(k, size=count)]]
    gap = rng.random((count, 1)).astype(a.dtype)
    between = a + gap * (b - a)
    inherited = source.nominal | ~np.isfinite(between)
    new = np.where(inherited, np.where(gap < 0.5, a, b), between)
    return replace(sample, synthetic=np.concatenate([sample.synthetic, new]))

"""One payment and its decision as plain values, which is how the plan for one payment has them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import astuple

from streamfraud.domain.decisions import DECISION_ROW, DecisionBatch
from streamfraud.domain.events import REASON, FeatureRows, Step, Transactions
from streamfraud.primitives.compiled import Array


class Listed(Struct, gc=False):
    """A value that a rule looks up: its `address` if it is one, and its spellings' `codes`."""

    address: bytes | None
    codes: tuple[int, ...]


class Payment(Struct, gc=False):
    """A row of `Transactions`. `facts` are in the order of the rules' facts.

    `listed` has the facts that are text, by name. `bad` names a field that had a bad value.
    """

    id: str
    key: int
    time: int
    stated: int
    numbers: list[float]
    nominals: list[str | None]
    keys: list[int]
    checksum: int
    facts: list[float]
    listed: dict[str, Listed]
    draw: float | None = None
    is_unconverted: bool = False
    written_keys: list[int] | None = None
    shown: str | None = None
    bad: str | None = None
    copied: str | None = None


class Line(Struct, array_like=True, gc=False):
    """A `DECISION_ROW`."""

    time: int
    model: int
    score: float
    threshold: float
    decline_threshold: float
    challenge_threshold: float
    chance: float
    rule: int
    segment: int
    action: int
    own: int
    holdout: bool


class Decided(Struct, array_like=True, gc=False):
    """All that is stored of a payment and its decision. `features` are the bytes of float32s.

    `hits` are the numbers of the rules that matched.
    """

    id: str
    key: int
    time: int
    nominals: list[str | None]
    keys: list[int]
    canonical_keys: list[int] | None
    checksum: int
    features: bytes
    line: Line
    hits: list[int]
    reasons: list[dict[str, Any]]
    copied: str | None
    shown: str | None


class Run(Struct, array_like=True):
    """Payments that were decided one after another, under one policy, up to a `watermark`.

    The first `numbers` of a payment's features are its own numeric fields.
    """

    decided: list[Decided]
    watermark: int
    numbers: int
    rules: list[str]
    segments: list[str]
    playbook: str

    def step(self) -> Step:
        rows = self.decided
        keys = np.array([row.keys for row in rows], np.uint64)
        transactions = Transactions(
            texts([row.id for row in rows]),
            np.array([row.key for row in rows], np.uint64),
            np.array([row.line.time for row in rows], np.int64),
            self._features()[:, : self.numbers].copy(),
            self._nominals(),
            keys,
            checksums=np.array([row.checksum for row in rows], np.uint64),
            canonical_keys=np.array([row.canonical_keys or row.keys for row in rows], np.uint64),
        )
        return Step(transactions.at(np.array([row.time for row in rows])), self.watermark)

    def served(self, features: list[str]) -> DecisionBatch:
        rows, reasons = self.decided, None
        hits = np.zeros((len(rows), len(self.rules)), bool)
        for at, row in enumerate(rows):
            if row.hits:
                hits[at, row.hits] = True
        if any(row.reasons for row in rows):
            reasons = pa.array([row.reasons for row in rows], pa.list_(REASON))
        return DecisionBatch(
            texts([row.id for row in rows]),
            np.array([astuple(row.line) for row in rows], DECISION_ROW),
            reasons,
            hits,
            self.rules,
            self.playbook,
            FeatureRows(self._features(), self._nominals(), features),
            texts_if_any([row.copied for row in rows]),
            self.segments,
            texts_if_any([row.shown for row in rows]),
        )

    def _features(self) -> Array:
        data = bytearray().join([row.features for row in self.decided])
        return np.frombuffer(data, np.float32).reshape(len(self.decided), -1)

    def _nominals(self) -> list[pa.Array]:
        return list(map(texts, zip(*(row.nominals for row in self.decided), strict=True)))


def texts(values: Sequence[str | None]) -> pa.Array:
    return pa.array(values, pa.string())


def texts_if_any(values: Sequence[str | None]) -> pa.Array | None:
    return texts(values) if any(values) else None

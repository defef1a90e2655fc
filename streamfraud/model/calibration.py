"""Turns a forest's output, which balancing has inflated, into a probability of fraud."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, logit

from streamfraud.primitives.compiled import Array
from streamfraud.primitives.odds import one_expit, one_logit

_FRAUDS_PER_PIECE = 40
_MOST_PIECES = 8
_SLOPES = (0.05, 10)  # Flatter or steeper, and floats would no longer tell scores apart.
_STIFFNESS = 1.0  # The cost of a bend between two pieces, in units of log-likelihood.


@dataclass(frozen=True)
class Calibration:
    """A rising piecewise-linear map of log-odds, with slope 1 beyond the scores that were seen.

    With few frauds it has one piece, and is Platt scaling. Unlike isotonic regression it has no
    flat steps, so it keeps the forest's ranking.
    """

    knots: Array
    heights: Array

    def __call__(self, raw: Array) -> Array:
        x, (starts, heights, slopes) = logit(raw), map(np.array, self._pieces)
        at = self.knots.searchsorted(x, "right")
        return np.asarray(expit(slopes[at] * (x - starts[at]) + heights[at]))

    def of_one(self, raw: float) -> float:
        x, (starts, heights, slopes) = one_logit(raw), self._pieces
        at = bisect_right(starts, x, 1) - 1
        return one_expit(slopes[at] * (x - starts[at]) + heights[at])

    @cached_property
    def _pieces(self) -> list[list[float]]:
        """Each piece's starting knot, its height there and its slope. The first runs backwards."""
        slopes = [1.0, *(np.diff(self.heights) / np.diff(self.knots)).tolist(), 1.0]
        return [*([own.item(0), *own.tolist()] for own in (self.knots, self.heights)), slopes]

    @classmethod
    def fit(
        cls, raw: Array, fraud: Array, weight: Array, chance: Array | float = 1.0
    ) -> "Calibration":
        """Fit to `raw` forest outputs. `chance` is how likely a fraud is to be labelled by now."""
        from scipy.optimize import minimize  # Slow to import, and scoring does not need it.

        x, frauds = logit(raw), int(fraud.sum())
        pieces = min(max(frauds // _FRAUDS_PER_PIECE, 1), _MOST_PIECES)
        inner = np.quantile(x[fraud], np.arange(1, pieces) / pieces)
        knots = np.unique([x.min() - 0.01, *inner.round(2), x.max() + 0.01])

        # Platt's softened targets keep the line finite when the classes do not overlap.
        target = np.where(fraud, (frauds + 1) / (frauds + 2), 1 / (weight[~fraud].sum() + 2))
        levels, level = np.unique(x.round(2), return_inverse=True)
        cells, cell = np.unique(level + 1j * np.round(chance, 2), return_inverse=True)
        level, hidden = cells.real.astype(np.int64), np.log((1 - cells.imag).clip(1e-300))
        hits, rest = np.bincount(cell, weight * target), np.bincount(cell, weight * (1 - target))
        basis = np.column_stack(
            [np.ones(len(levels)), (levels[:, None] - knots[:-1]).clip(0, np.diff(knots))]
        )
        bends = np.diff(np.eye(len(knots))[1:], axis=0)

        def loss(theta: Array) -> tuple[float, Array]:
            """Return the loss and its gradient. An unlabelled row may be an unreported fraud."""
            z, bent = (basis @ theta)[level], bends @ theta
            likelihood = hits @ log_expit(z) + rest @ (log_expit(-z) - log_expit(-z - hidden))
            slope = np.bincount(level, (hits + rest) * expit(z) - hits - rest * expit(z + hidden))
            bending = 2 * _STIFFNESS * bends.T @ bent
            return _STIFFNESS * bent @ bent - likelihood, basis.T @ slope + bending

        start = np.append(knots[0], np.ones(len(knots) - 1))
        bounds = [(-30, 30), *[_SLOPES] * (len(knots) - 1)]
        theta = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-12}).x
        return cls(knots, np.cumsum(theta * np.append(1, np.diff(knots))))

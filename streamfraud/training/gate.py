"""The promotion gate: a challenger replaces the champion unless it is clearly worse."""

import numpy as np

from streamfraud.primitives.compiled import Array
from streamfraud.scoring.card import Gate
from streamfraud.scoring.curve import Curve

_LEAST_FRAUDS = 20
_MARGIN = 0.02
_RESAMPLES = 200
_SURE = 0.975


def judge(
    challenger: Array,
    champion: Array,
    fraud: Array,
    weight: Array,
    rng: np.random.Generator,
    least: float = 5,
    grown: bool = False,
) -> Gate:
    """Compare average precision on rows that neither model has trained on.

    On few frauds nothing is clear, so the challenger must be level, or have `grown` in its frauds.
    """
    if fraud.sum() < least:
        return Gate(False, f"too little evidence: {fraud.sum()} held-out frauds to compare on")

    def both(counts: Array) -> list[float]:
        return [Curve.of(s, fraud, counts).average_precision() for s in (challenger, champion)]

    new, old = both(weight)
    figures = f"AP {new:.3f} against the champion's {old:.3f} on {fraud.sum()} held-out frauds"
    if new >= old - _MARGIN:
        return Gate(True, figures)
    if fraud.sum() < _LEAST_FRAUDS:
        return Gate(
            grown,
            f"{figures}; " + ("it has learnt from far more" if grown else "too little evidence"),
        )
    draws = [both(weight * rng.exponential(size=len(weight))) for _ in range(_RESAMPLES)]
    behind = np.mean([ours < theirs - _MARGIN for ours, theirs in draws])
    share = f"over {_MARGIN} behind in {behind:.1%} of resamples, where {_SURE:.1%} rejects"
    return Gate(bool(behind < _SURE), f"{figures}; {share}")

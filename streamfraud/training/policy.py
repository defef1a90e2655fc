"""Alert policies: where to draw the line on a calibrated score."""

import numpy as np

from streamfraud.compiled import Array
from streamfraud.settings import Alerts
from streamfraud.training.curve import Curve


def choose_threshold(alerts: Alerts, scores: Array, weight: Array, rows_per_day: float) -> float:
    """Count the frauds that the probabilities expect: the few that were seen make a jagged curve.

    Under the cost policy the threshold is money, and applies to the score times the amount.
    """
    if alerts.policy == "cost":
        return float(alerts.review_cost or 0)
    curve = Curve.of(scores, scores, weight)
    if alerts.policy == "f_measure":
        return curve.threshold(curve.f_measure(alerts.beta).argmax())
    if alerts.precision:
        reached = int((curve.precision >= alerts.precision).sum())
        return curve.threshold(reached - 1) if reached else alerts.precision
    budget = curve.alerts[-1] * (alerts.rate or (alerts.per_day or 0) / rows_per_day)
    point = np.abs(np.append(0, curve.alerts) - budget).argmin()
    return curve.threshold(point - 1) if point else float(np.nextafter(curve.scores[0], 1))

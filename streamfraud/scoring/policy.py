"""Alert policies: where to draw the line on a calibrated score."""

import numpy as np

from streamfraud.primitives.compiled import Array
from streamfraud.scoring.card import Budget
from streamfraud.scoring.curve import Curve
from streamfraud.scoring.pacing import MULTIPLES
from streamfraud.settings.learning import Alerts


def choose_threshold(alerts: Alerts, scores: Array, weight: Array) -> float:
    """Count the frauds that the probabilities expect: the few that were seen make a jagged curve.

    Under the cost policy the threshold is money, and applies to the score times the amount.
    """
    if alerts.policy == "cost":
        return float(alerts.review_cost or 0)
    curve = Curve.of(scores, scores, weight)
    if alerts.policy == "f_measure":
        return curve.threshold(curve.f_measure(alerts.beta).argmax())
    reached = int((curve.precision >= alerts.precision).sum())
    return curve.threshold(reached - 1) if reached else float(alerts.precision or 1)


def plan_budget(alerts: Alerts, scores: Array, weight: Array, rows_per_day: float) -> Budget:
    """The thresholds at which traffic like this would spend each multiple of the budget."""
    curve, thresholds = Curve.of(scores, scores, weight), []
    per_day = alerts.per_day or (alerts.rate or 0) * rows_per_day
    for wanted in MULTIPLES * curve.alerts[-1] * per_day / rows_per_day:
        point = np.abs(np.append(0, curve.alerts) - wanted).argmin()
        above_all = float(np.nextafter(curve.scores[0], 1))
        thresholds.append(curve.threshold(point - 1) if point else above_all)
    return Budget(alerts.rate, per_day, thresholds)

"""Chooses the thresholds on a calibrated score, under each policy."""

from dataclasses import dataclass

import numpy as np

from streamfraud.config import Settings
from streamfraud.config.training import Alerts
from streamfraud.model.card import Budget, ModelCard, Spread
from streamfraud.model.curve import Curve
from streamfraud.model.pacing import MULTIPLES
from streamfraud.policy.challenges import Rates
from streamfraud.policy.costs import Stakes
from streamfraud.primitives.compiled import Array

_POINTS = 400
_MODEST_SHARE, _ALERTS_PER_REPORT = 0.05, 3


@dataclass(frozen=True)
class Thresholds:
    """A model's thresholds, under the current settings. Those by cost are for a large amount.

    With `by_cost`, `review` is a sum of money. `decline` is NaN if an old model's card lacks the
    histogram of scores that is needed to set it.
    """

    review: float
    budget: Budget | None
    by_cost: bool
    decline: float
    challenge: float

    @classmethod
    def of(cls, card: ModelCard, settings: Settings) -> "Thresholds":
        alerts, spread = settings.alerts, card.spread
        scores, shares = map(np.array, (spread.scores, spread.shares) if spread else ((), ()))
        stakes = Stakes(settings, Rates.of(settings.challenge, card), np.array([1e12]))
        decline = _decline_threshold(settings, stakes, scores, shares)
        challenge = np.inf if settings.challenge.score is None else settings.challenge.score
        if settings.challenge.policy == "cost":
            challenge = float(stakes.challenge_from()[0])
        bands, lowest = (decline, challenge), min(decline, challenge)
        if alerts.policy in ("score", "cost"):
            review = choose_threshold(alerts, scores, shares)
            return cls(review, None, alerts.policy == "cost", *bands)
        if spread and alerts.policy == "budget" and (card.aim != aim(alerts) or lowest <= 1):
            # A budget counts only reviews, so it is spent on the scores below the other bands.
            left = np.where(scores < lowest, scores, 0)
            budget = plan_budget(alerts, left, shares, spread.rows_per_day)
            return cls(float(np.median(budget.thresholds)), budget, False, *bands)
        if spread and card.aim != aim(alerts):
            review = choose_threshold(alerts, scores, shares, spread.reported)
            return cls(review, None, False, *bands)
        return cls(card.threshold, card.budget, card.policy == "cost", *bands)


def aim(alerts: Alerts) -> str:
    """Return the alert settings as text. A card stores it, to tell if its threshold still fits."""
    return str([alerts.policy, alerts.beta, alerts.rate, alerts.per_day, alerts.precision])


def spread_of(scores: Array, weight: Array, rows_per_day: float) -> Spread:
    """Summarise scores as a histogram, whose bins are narrowest among the highest scores."""
    order = np.argsort(-scores)
    share = weight[order] / weight.sum()
    point = (np.log(share.cumsum().clip(1e-6)) * _POINTS / np.log(1e6) + _POINTS).astype(np.int64)
    shares, sums = np.bincount(point, share), np.bincount(point, share * scores[order])
    used = shares > 0
    return Spread((sums[used] / shares[used]).tolist(), shares[used].tolist(), rows_per_day)


def _decline_threshold(settings: Settings, stakes: Stakes, scores: Array, shares: Array) -> float:
    decline = settings.decline
    if decline.policy == "cost":
        return float(stakes.decline_from()[0])
    if decline.policy in (None, "score"):
        return np.inf if decline.score is None else decline.score
    if not len(scores):
        return np.nan
    if decline.rate:
        return float(np.interp(decline.rate, shares.cumsum() - shares / 2, scores))
    return choose_threshold(Alerts(policy="precision", precision=decline.precision), scores, shares)


def choose_threshold(alerts: Alerts, scores: Array, weight: Array, reported: float = 1.0) -> float:
    """Choose the review threshold. The cost policy's is money, compared with score times amount.

    Frauds are counted as the scores expect them, because the few observed make a jagged curve.
    A young model's scores may expect far too many, since it must guess how many reports are still
    to come. So the F-measure's alerts are bounded by the share of payments `reported` as fraud.
    """
    if alerts.policy == "cost":
        return float(alerts.review_cost or 0)
    if alerts.score is not None:
        return alerts.score
    curve = Curve.of(scores, scores, weight)
    if alerts.policy == "f_measure":
        most = max(_MODEST_SHARE, _ALERTS_PER_REPORT * reported) * max(alerts.beta, 1) ** 2
        allowed = curve.alerts <= most * curve.alerts[-1]
        return curve.threshold((curve.f_measure(alerts.beta) * allowed).argmax())
    reached = int((curve.precision >= alerts.precision).sum())
    return curve.threshold(reached - 1) if reached else float(alerts.precision or 1)


def plan_budget(alerts: Alerts, scores: Array, weight: Array, rows_per_day: float) -> Budget:
    """Find the thresholds at which traffic like this would spend each multiple of the budget."""
    curve, thresholds = Curve.of(scores, scores, weight), []
    per_day = alerts.per_day or (alerts.rate or 0) * rows_per_day
    for wanted in MULTIPLES * curve.alerts[-1] * per_day / rows_per_day:
        point = np.abs(np.append(0, curve.alerts) - wanted).argmin()
        above_all = float(np.nextafter(curve.scores[0], 1))
        thresholds.append(curve.threshold(point - 1) if point else above_all)
    return Budget(alerts.rate, per_day, thresholds)

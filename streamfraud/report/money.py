"""What actions come to in money. A fraud that is reviewed counts as caught."""

from collections import Counter
from typing import Any

import numpy as np

from streamfraud.events import APPROVE, DECLINE, REVIEW
from streamfraud.primitives.compiled import Array
from streamfraud.settings import Settings

Sums = Counter[str]


def sums(actions: Array, fraud: Array, value: Array, count: Array | float = 1.0) -> Sums:
    """`fraud` may be a probability. Sums can be added with `update`."""
    stopped, refused = fraud * (actions != APPROVE), (1 - fraud) * (actions == DECLINE)
    parts = {
        "transactions": count * np.ones(len(actions)),
        "reviews": count * (actions == REVIEW),
        "declines": count * (actions == DECLINE),
        "frauds": count * fraud,
        "caught": count * stopped,
        "good_declined": count * refused,
        "fraud_value": fraud * value,
        "fraud_value_caught": stopped * value,
        "good_value_declined": refused * value,
    }
    found: Any = Counter({name: float(np.sum(values)) for name, values in parts.items()})
    return Sums(found)


def priced(found: Sums, settings: Settings) -> dict[str, float]:
    """With the net savings against approving everything, if there is an amount."""
    costs, facts = settings.costs, {name: float(value) for name, value in found.items()}
    if not settings.fields.amount:
        return {name: value for name, value in facts.items() if "value" not in name}
    fees, margin = (
        found["caught"] * costs.chargeback_fee,
        found["good_value_declined"] * costs.margin,
    )
    reviewing = found["reviews"] * (settings.alerts.review_cost or 0)
    net = found["fraud_value_caught"] + fees - reviewing - margin
    return facts | {
        "fees_saved": fees,
        "review_cost": reviewing,
        "margin_lost": margin,
        "net_savings": net,
    }


def worth(amounts: Array) -> Array:
    """A refund, or a payment without an amount, costs nothing."""
    return np.nan_to_num(np.asarray(amounts, np.float64)).clip(0)


def guessed_costs(settings: Settings) -> list[str]:
    unset = [
        f"costs.{key}"
        for key in ("chargeback_fee", "margin")
        if key not in settings.costs.model_fields_set
    ]
    return unset + ["alerts.review_cost"] * (settings.alerts.review_cost is None)

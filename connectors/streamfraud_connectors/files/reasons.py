"""Tells a dispute over fraud from one over goods or billing, by its reason's words or code."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.intake.values import as_text

_MOST_REASONS = 200
# The codes are Visa's, Mastercard's, American Express's and Discover's, in that order.
_FRAUD = re.compile(
    r"fraud|betrug|un(authori[sz]|recogni[sz])|(not|no|t) (cardholder )?(authori[sz]|recogni[sz])"
    r"|stolen|lost card|counterfeit|takeover|phishing|identity theft"
    r"|\b(10\.[1-5]|48(37|40|49|63|70|71)|f(10|14|24|29|30|31)|fr[246]|ua0[1-6])\b"
)
_OTHER = re.compile(
    r"(not|non|no) ?fraud|(not|never|non) (receiv|provid|deliver|process|as described)|duplicate"
    r"|cancel|unacceptable|defective|damaged|incorrect|wrong|credit|refund|insufficient|recurring"
    r"|subscription|other means|processing|quality|misrepresent|bank cannot|check returned"
    r"|\b(1[123]\.\d|48(0[78]|12|3[14]|4[126]|5[0359]|60)|[acp]\d\d)\b"
)


def classify(reasons: pa.ChunkedArray) -> tuple[dict[str, bool], list[str]]:
    """Whether each reason is fraud, and those of which that is a guess. Free text gives nothing.

    An unknown reason is taken for fraud only if the file lists no other kind of dispute.
    """
    known: dict[str, bool | None] = {}
    values = pc.utf8_lower(as_text(reasons)).drop_null().unique().to_pylist()
    for reason in sorted(values) if len(values) <= _MOST_REASONS else ():
        words = re.sub(r"[_-]+", " ", reason)
        fraud = _FRAUD.search(words) and not re.search(r"\b(not|non|no) ?fraud", words)
        known[reason] = True if fraud else False if _OTHER.search(words) else None
    guess = False not in known.values()
    taken = {reason: guess if fraud is None else fraud for reason, fraud in known.items()}
    return taken, [reason for reason, fraud in known.items() if fraud is None]

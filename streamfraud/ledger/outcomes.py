"""What a row counts as, given its labels and its age."""

from typing import Any

import numpy as np

from streamfraud.events import FRAUD, LEGITIMATE, UNKNOWN
from streamfraud.primitives.compiled import Array, inner, lean_kernel
from streamfraud.primitives.durations import NEVER

MATURES = 3  # In place of a label. It sorts after them: one due at that instant applies first.

# What is known of a row. `rank` orders its labels, and `since` is when its outcome last changed.
# `reported` is when a report gave it its label, or NEVER. `reviewed`: it has had a verdict.
STATE = np.dtype(
    [
        ("label", "i1"),
        ("rank", "i8"),
        ("since", "i8"),
        ("reported", "i8"),
        ("reviewed", "?"),
        ("mature", "?"),
        ("outcome", "i1"),
    ]
)
EVENT = np.dtype(
    [("position", "i8"), ("label", "i1"), ("review", "?"), ("rank", "i8"), ("at", "i8")]
)


def is_reported_fraud(states: Array) -> Array:
    return np.asarray((states["label"] == FRAUD) & (states["reported"] != NEVER))


@inner
def outcome(label: Any, mature: Any, presumed: bool) -> Any:
    """The label. A mature row without one is legitimate, if that is to be `presumed`."""
    return label + (LEGITIMATE - UNKNOWN) * ((label == UNKNOWN) & mature & presumed)


def follow(events: Array, stored: Array, presumed: bool) -> tuple[Array, Array, Array]:
    """Apply events in order, each to a row that began as `stored`.

    Returns the row's state before each event and after it, and whether its label was accepted.
    """
    before, after, accepted = stored.copy(), stored.copy(), np.zeros(len(events), bool)
    _follow(np.argsort(events["position"], stable=True), events, presumed, before, after, accepted)
    return before, after, accepted


@lean_kernel
def _follow(
    by_row: Array, events: Array, presumed: bool, before: Array, after: Array, accepted: Array
) -> None:
    last = -1
    for at in by_row:
        event = events[at]
        if last >= 0 and events[last].position == event.position:
            before[at] = after[last]
        was, last = before[at], at
        was.outcome = outcome(was.label, was.mature, presumed)
        after[at] = was
        now = after[at]
        if event.label == MATURES:
            now.mature = True
        elif event.review:
            now.reviewed = accepted[at] = True
            if was.reported == NEVER and event.rank >= was.rank:
                now.label, now.rank = event.label, event.rank
        elif was.reported == NEVER or event.rank >= was.rank:  # A report outranks any verdict.
            now.label, now.rank, accepted[at] = event.label, event.rank, True
            if was.reported == NEVER or event.label != was.label:
                now.reported = event.at
        now.outcome = outcome(now.label, now.mature, presumed)
        if now.outcome != was.outcome:
            now.since = event.at

"""A schedule that leaves most of a file to be scored, and puts enough frauds in the window."""

from typing import Any

import numpy as np

from streamfraud.primitives.durations import DAY, HOUR, SECOND, spell_duration
from streamfraud.settings.data import Labels
from streamfraud.settings.learning import Training, Window

_ROUND = np.concatenate(
    [
        SECOND * np.array([1, 5, 15, 60, 300, 900, 1800]),
        HOUR * np.array([1, 2, 4, 6, 12]),
        DAY * np.array([1, 2, 3, 7, 14, 28, 42, 60, 90, 180, 365]),
    ]
)
_WINDOW_FRAUDS = 500
_PLENTY = 100  # In the default span, for training to start and go on.
_LONG = 60 * DAY  # From here on, a file has room for the usual delay and spans.


def schedule(length: int, frauds: int | None, delay: float | None) -> dict[str, dict[str, Any]]:
    """`delay` is how long nearly all the labels took, if the files say."""
    window = min(max(Window().span, length * _WINDOW_FRAUDS / (frauds or np.inf)), length / 2)
    if delay:
        maturity = spell_duration(int(_ROUND[_ROUND[:-1].searchsorted(delay)]))
    else:
        maturity = _rounded(Labels().delay if length >= _LONG else length / 40)
    spans = ["1d", "7d", "30d"] if length >= _LONG else [_rounded(length / n) for n in (48, 8, 2)]
    sections: dict[str, dict[str, Any]] = {
        "features": {"spans": list(dict.fromkeys(spans))},
        "labels": {"delay": maturity, "maturity": maturity},
        "window": {"span": _rounded(window)},
        "training": {"every": _rounded(min(window / 4, length / 12))},
        "race": {"every": _rounded(min(window, length / 4))},
    }
    usual = Window().span
    if length >= usual and (frauds or np.inf) * usual / length >= _PLENTY:
        del sections["window"]  # A span that is set bounds the race's choice.
    if frauds and frauds // 5 < Training().min_frauds:
        sections["training"]["min_frauds"] = max(frauds // 5, 4)
    return sections


def _rounded(duration: float) -> str:
    return spell_duration(int(_ROUND[np.abs(np.log(_ROUND / max(duration, 1))).argmin()]))

"""A schedule that leaves most of a file to be scored, and that does not flatter."""

import numpy as np

from streamfraud.autoconfig.guess import Guess
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, HOUR, SECOND, spell_duration
from streamfraud.settings.data import Features, Labels
from streamfraud.settings.learning import Training, Window

_ROUND = np.concatenate(
    [
        SECOND * np.array([1, 5, 15, 60, 300, 900, 1800]),
        HOUR * np.array([1, 2, 4, 6, 12]),
        DAY * np.array([1, 2, 3, 5, 7, 10, 14, 21, 28, 35, 42, 49, 60, 75, 90, 120, 180, 365]),
    ]
)
_BURSTS = [300 * SECOND, HOUR]  # For card testing.
_WINDOW_FRAUDS = 500
_PLENTY = 100  # In the default span, for training to start and go on.
_LONG = 60 * DAY  # From here on, a file has room for the usual spans.


def schedule(guess: Guess, times: Array, frauds: int | None, delays: Array) -> None:
    """`delays` are how long the labels took, where the files say."""
    config, length, usual = guess.config, int(np.ptp(times)), Window().span
    spans = Features().spans if length >= _LONG else [_rounded(length / n) for n in (48, 8, 2)]
    step = np.diff(np.unique(times)).min()
    bursts = [span for span in _BURSTS if span > step and guess.schema["entities"]]
    config["features"]["spans"] = list(map(spell_duration, sorted({*bursts, *spans})))
    maturity = spell_duration(_maturity(guess, length, delays))
    config["labels"] = {"delay": maturity, "maturity": maturity} | config["labels"]
    window = min(max(usual, length * _WINDOW_FRAUDS / (frauds or np.inf)), length / 2)
    # A span that is set bounds the race's choice.
    if length < usual or (frauds or np.inf) * usual / length < _PLENTY:
        config["window"]["span"] = spell_duration(_rounded(window))
    every = min(window / 4, length / 12, Training().every)
    config["training"]["every"] = spell_duration(_rounded(every))
    config["race"]["every"] = spell_duration(_rounded(min(window, length / 4)))
    if frauds and frauds // 5 < Training().min_frauds:
        config["training"]["min_frauds"] = max(frauds // 5, 4)


def _maturity(guess: Guess, length: int, delays: Array) -> int:
    if len(delays) and np.median(delays) > 0:
        # A long delay had the time to occur only for the file's earlier payments.
        weights = 1 / (1 - delays / max(length, delays.max() * 1.25))
        ends = np.quantile(delays, [0.95, 0.9], weights=weights, method="inverted_cdf")
        # The last payments' outcomes are not known for this long, so a short file gets the least.
        most, least = _ROUND[_ROUND[:-1].searchsorted(ends)]
        if least > length / 2:
            guess.doubts.append(
                "The labels take over half as long as the file. A longer one would judge more."
            )
        return int(most if most <= length / 4 else least)
    if length >= 2 * (week := Labels().delay):
        guess.doubts.append(
            f"The files do not say when each fraud was reported, so {spell_duration(week)} is"
            " assumed. Chargebacks often take 30d or more: set labels.delay and labels.maturity."
        )
        return week
    guess.doubts.append(
        f"The file is too short for a real label delay, so {spell_duration(_rounded(length / 4))}"
        " is assumed. That flatters the figures: see labels.delay."
    )
    return _rounded(length / 4)


def _rounded(duration: float) -> int:
    return int(_ROUND[np.abs(np.log(_ROUND / max(duration, 1))).argmin()])

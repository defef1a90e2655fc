"""Counts fraud reports by arrival time and delay, along with the traffic that they refer to."""

from collections import Counter
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamfraud.config import Settings
from streamfraud.ledger.ledger import Ledger
from streamfraud.ledger.outcomes import is_reported_fraud
from streamfraud.primitives.compiled import Array
from streamfraud.training.delays import DelayCurve

_TO_MATURITY = 64  # Buckets per maturity, unless the history would then need over `_TO_REACH`.
_TO_REACH = 1024
_PERIODS = 5  # Keep at least this many `training.every`, since a feed may come only once in each.
_LAGS = 2 * _TO_MATURITY + 1  # The last lag also counts all longer delays.
_FITTING_ROUNDS = 30
_PRIOR_REPORTS = 5  # The weight of the overall fraud rate as a prior for a bucket's rate.


def is_counted(states: Array, alert: Array) -> Array:
    """Mark the reported frauds, but for those that were approved and also have a verdict.

    An analyst vouches for those, as for the payments of an attack, so a surge of them is no fault.
    """
    return np.asarray(is_reported_fraud(states) & ~(states["reviewed"] & (alert == 0)))


class Triangle(NamedTuple):
    """A reporting triangle. The arrays after `buckets` have shape (arrival buckets, lags).

    `exposure` counts the payments that a cell's `reports` could be about. `begun` is 1 from the
    first payment on. `passed` is the share of their scores' sum that was not stopped.
    """

    buckets: Array
    reports: Array
    exposure: Array
    begun: Array
    passed: Array


class ReportCounts:
    """Counts of fraud reports and payments, in time buckets of `width`. Lags are in buckets."""

    def __init__(self, settings: Settings) -> None:
        maturity = settings.labels.maturity
        reach = max(settings.reach, _PERIODS * settings.training.every)
        parts = min(_TO_REACH * maturity // reach, _TO_MATURITY)
        self.width = max(maturity // parts if parts else reach // _TO_REACH, 1)
        self._kept, self._to_maturity = reach // self.width + _LAGS, maturity // self.width
        self._transactions, self._reports = Counter[int](), dict[int, Array]()
        self._scores: dict[int, Array] = {}  # Score sums in millionths: [let through, stopped].
        self._fraud_pass_rate = settings.challenge.fraud_pass_rate

    def has(self, count: int) -> bool:
        """Whether at least `count` reports have been counted."""
        return any(n >= count for n in accumulate(r.sum() for r in self._reports.values()))

    def add_transactions(self, times: Array) -> None:
        buckets, counts = np.unique(times // self.width, return_counts=True)
        self._transactions.update(dict(zip(buckets.tolist(), counts.tolist(), strict=True)))

    def add_scores(self, rows: Array) -> None:
        buckets, scores = rows["frontier"] // self.width, np.rint(rows["score"].clip(0) * 1e6)
        stopped = self._stopped_scores(rows)
        for bucket in np.unique(buckets).tolist():
            within = buckets == bucket
            sums = np.array([(scores - stopped) @ within, stopped @ within])
            self._scores[bucket] = self._scores.get(bucket, 0) + sums

    def count_as_paid(self, rows: Array) -> None:
        """Move the scores of the stopped rows to the sum for rows that were let through."""
        stopped = rows[rows["declined"] | rows["challenged"]]
        buckets, at = np.unique(stopped["frontier"] // self.width, return_inverse=True)
        sums = np.bincount(at, self._stopped_scores(stopped))
        for bucket, moved in zip(buckets.tolist(), sums.tolist(), strict=True):
            if bucket in self._scores:
                self._scores[bucket] = self._scores[bucket] + [moved, -moved]

    def _stopped_scores(self, rows: Array) -> Array:
        """The part of each score, in millionths, that no report can come for."""
        share = np.where(rows["challenged"], 1 - self._fraud_pass_rate, rows["declined"])
        return np.asarray(np.rint(rows["score"].clip(0) * 1e6) * share // 1)

    def add_reports(self, known: Array, paid: Array, sign: int) -> None:
        """Count reports by when they came and their payments' times. A `sign` of -1 undoes it."""
        buckets = np.maximum(known, paid) // self.width
        lags = (buckets - paid // self.width).clip(max=_LAGS - 1)
        for bucket in np.unique(buckets).tolist():
            counts = sign * np.bincount(lags[buckets == bucket], minlength=_LAGS)
            self._reports[bucket] = (self._reports.get(bucket, 0) + counts).clip(0)

    def forget(self, stop: int) -> None:
        """Drop the buckets that no triangle ending at `stop` or later will need."""
        for counts in (self._transactions, self._reports, self._scores):
            for bucket in [bucket for bucket in counts if bucket < stop - self._kept - _LAGS]:
                del counts[bucket]

    def triangle(self, stop: int) -> Triangle:
        """The triangle of the buckets before `stop`."""
        first, reports = stop - self._kept, np.zeros((self._kept, _LAGS))
        if held := [bucket for bucket in self._reports if first <= bucket < stop]:
            counts = np.concatenate([self._reports[bucket] for bucket in held])
            reports[np.array(held) - first] = counts.reshape(-1, _LAGS)
        rows = [self._transactions.get(bucket, 0) for bucket in range(first - _LAGS + 1, stop)]
        passed = np.ones(len(rows))
        for bucket, sums in self._scores.items():
            if sums[1] and 0 <= (at := bucket - first + _LAGS - 1) < len(rows):
                passed[at] = sums[0] / sums.sum()
        lines = np.array([rows, np.logical_or.accumulate(rows), passed], float)
        lagged = sliding_window_view(lines[:, ::-1].copy(), _LAGS, axis=1)[:, ::-1]
        return Triangle(np.arange(first, stop), reports, *lagged)

    def curve(self, triangle: Triangle, trusted: Array) -> DelayCurve:
        """Fit reports = transactions x their bucket's fraud rate x the lag's share.

        A plain histogram would be too quick, as the newest frauds' slow reports are not in yet.
        """
        cells, weights = triangle.exposure * triangle.passed, trusted.astype(float)
        exposure = cells * weights[:, None]
        reports = triangle.reports * (exposure > 0)
        paid = (np.arange(self._kept)[:, None] + np.arange(_LAGS)[::-1]).ravel()
        by_bucket, by_lag = np.bincount(paid, reports.ravel()), reports.sum(axis=0)
        # A diagonal's cells are about the same payments, so sums over cells are convolutions.
        payments, rates = np.concatenate([cells[0, :0:-1], cells[:, 0]]), np.ones(len(by_bucket))
        for _ in range(_FITTING_ROUNDS):
            hazard = by_lag / np.correlate(payments * rates, weights)[::-1].clip(1e-9)
            expected = payments * np.convolve(weights, hazard[::-1])
            rates = (by_bucket + _PRIOR_REPORTS) / (expected + _PRIOR_REPORTS)
        seen = int(np.flatnonzero(exposure.any(axis=0)).max(initial=-1)) + 1
        if 0 < seen < self._to_maturity:
            # Longer delays are guessed: reports fade from their latest pace to none.
            pace = np.median(hazard[seen * 3 // 4 : seen])
            hazard[seen : self._to_maturity] = np.linspace(pace, 0, self._to_maturity - seen)
        return DelayCurve(self.width, hazard / (hazard.sum() or 1), seen, int(reports.sum()))

    def state(self) -> dict[str, Any]:
        return {
            "width": self.width,
            "transactions": np.array(list(self._transactions.items()), np.int64).reshape(-1, 2),
            "scores": [[bucket, *sums.tolist()] for bucket, sums in self._scores.items()],
            "buckets": list(self._reports),
            "reports": np.array(list(self._reports.values())),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._transactions = Counter(dict(state["transactions"].tolist()))
        self._reports = dict(zip(state["buckets"], state["reports"], strict=True))
        self._scores = {bucket: np.array(sums) for bucket, *sums in state.get("scores", ())}

    def recount(self, ledger: Ledger) -> None:
        """Rebuild the counts from the ledger, when none were stored with this bucket width."""
        for first, rows in ledger.chunks(ledger.max_event_time - (self._kept + _LAGS) * self.width):
            states = ledger.state_of(first + np.arange(len(rows)))
            fraud = is_counted(states, rows["alert"])
            self.add_transactions(rows["frontier"])
            self.add_scores(rows)
            self.add_reports(states["reported"][fraud], rows["time"][fraud], 1)

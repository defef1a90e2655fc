"""Lets the first few labels of a new kind of fraud speak for the payments that look like them.

Most of a new kind's payments have no label yet, and the old good payments that resemble it all
have one. So the plain weights would hold its scores down for weeks. But if a slice of traffic has
grown several times over since the model began to miss frauds, and its labels so far say that it is
mostly fraud, then its unlabelled payments are fitted on at that rate too. On a steady stream no
slice passes both tests, and training is unchanged.
"""

from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import xlogy

from streamfraud.domain.events import FeatureRows
from streamfraud.features.layout import Layout
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import format_time
from streamfraud.training.slices import Matcher, Slice, candidate_slices
from streamfraud.training.verdicts import clocks, most_frauds, of_the_moment, undated
from streamfraud.training.window import Window

_MISSED = 0.5  # A fraud that was served a lower score counts as missed.
_SURPRISING = 8  # The log-likelihood ratio at which missed frauds are taken to have risen.
_MOST_ONSETS, _MOST_SLICES = 3, 6
_SAMPLED_ROWS = 10_000
_LEAST_CARDS = 6  # The frauds of one card are often reported together, so cards are counted.
_LEAST_RATE = 0.5  # The share of fraud that a slice's labels must show.
# The share of traffic that must be beyond the usual volume: in a new kind's first slice, and in
# whatever is added to that.
_SURE_EXCESS, _LEAST_EXCESS = 0.75, 0.4
_MOST_REPEATS = 4
_MOST_PER_CARD = 50  # One labelled card speaks for no more frauds than this.
_WIDENINGS = (
    0.02,
    0.05,
    0.1,
    0.2,
    0.4,
)  # Each is a share of a slice's rows, to let in past a threshold.
_HALF_DUE = 0.5
_PRIOR_LABELS = 5
_REPLACED = 1e-3  # What is left of a window row's weight when it is fitted on as a look-alike.
_PRIOR_FRAUDS = 10  # The scores count as having been right about this many earlier frauds.

# Samples all payments from a time on, and marks those that still await a label.
Reader = Callable[[int], tuple[Window, Array]]


@dataclass(frozen=True)
class Fitting:
    """The `rows` that trees are grown on. The window's own begin at the place `first`.

    `slices` hold the new kinds of fraud, and `notes` describe them for the model's card.
    """

    rows: Window
    first: int = 0
    slices: list[Slice] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def padded(self, held: Array, checks: bool) -> Array:
        """Extend a mask of the window's rows to `rows`. With `checks`, some look-alikes join it.

        Boosting stops by its loss on those rows, and must not stop before it knows the new kind.
        """
        mask = np.pad(held, (self.first, len(self.rows) - self.first - len(held)))
        if checks and self.rows.position is not None:
            mask[self.first + len(held) :] = self.rows.position[self.first + len(held) :] % 4 == 0
        return mask

    def are_like_new_fraud(self, rows: FeatureRows) -> Array:
        return np.asarray(np.any([np.zeros(len(rows), bool), *map(Matcher(rows), self.slices)], 0))


def with_news(
    window: Window, layout: Layout, read_since: Reader, rng: np.random.Generator
) -> Fitting:
    """Return the window's rows as they are to be fitted on, and after them any look-alikes."""
    knowledge, real = window.knowledge, window.real()
    assert knowledge
    # Only a longer time before an onset shows what is usual. In a new stream, features still fill.
    middle = (int(window.time[0]) + knowledge.now) // 2
    young = knowledge.now - knowledge.labels.maturity
    onsets = [onset for onset in _onsets(real, young) if onset > middle]
    is_early_verdict = window.reviewed & ~window.imputed & (window.chance < _HALF_DUE)
    if not onsets and not is_early_verdict.any():
        return Fitting(window)
    dating = clocks(window)
    rows, good = window, ~window.fraud
    for same_class in (good, window.fraud):
        rows = undated(rows, is_early_verdict & same_class, dating, window, same_class, rng)
    dating |= of_the_moment(window, layout)
    features = set(window.rows.names) - window.unused - dating
    kinds = [_Labels(real, onset, features, rng) for onset in onsets]
    if not (kinds := [labels for labels in kinds if labels.slices]):
        return Fitting(rows)
    is_new = is_early_verdict & (window.time >= kinds[0].since) & (window.served < _MISSED)
    news = Fitting(undated(rows, is_new & window.fraud, dating, window, good, rng))

    traffic, unlabelled = read_since(kinds[0].since)
    unlabelled, shares = unlabelled & knowledge.labels.learns_young, np.zeros((len(traffic), 2))
    for labels in kinds:
        free, slices = shares[:, 0] == 0, []
        for conditions, added, *own in _Surges(labels, real, traffic, free).choose():
            shares[added] = own
            slices.append(conditions)
        if slices:
            count = traffic.weight[unlabelled & free & (shares[:, 0] > 0)].sum()
            news.slices.extend(slices)
            news.notes.append(_note(labels.since, slices, count))
    if not (shares := shares * unlabelled[:, None]).any():
        return news
    alike = _look_alikes(traffic, shares, real)
    alike = undated(alike, np.ones(len(alike), bool), dating, window, good, rng)
    assert window.position is not None and alike.position is not None
    weight = window.weight * np.where(np.isin(window.position, alike.position), _REPLACED, 1)
    return replace(news, rows=alike.after(replace(news.rows, weight=weight)))


def _note(since: int, slices: list[Slice], count: float) -> str:
    """The note has no values, since `forget` could not reach a category's value in a card."""
    names = ", ".join(dict.fromkeys(c.feature for conditions in slices for c in conditions))
    learnt = f"; {count:,.0f} payments like it were learnt before their labels" * bool(count)
    return f"a new kind of fraud since {format_time(since)} shows in {names}{learnt}"


def _look_alikes(traffic: Window, shares: Array, window: Window) -> Window:
    """Return each look-alike twice, as a fraud and as a good payment, weighted by its `shares`.

    Those are its slice's shares of fraud and of new good traffic. The window has the usual good
    traffic already, and over a longer time, so the look-alikes are weighted up to match that.
    """
    assert window.knowledge
    twice, classes = np.nonzero(shares)
    alike, rate, fraud = traffic.take(twice), shares[twice, 0], classes == 0
    due = window.knowledge.chance(alike.time, np.zeros(len(alike), bool))
    # The longer a row has gone without a report, the less likely it is a fraud.
    weight = alike.weight * shares[twice, classes] * (1 - due * fraud) / (1 - rate * due).clip(1e-9)
    repeats = np.clip(window.traffic.sum() / traffic.weight.sum(), 1, _MOST_REPEATS)
    weight *= min(repeats, most_frauds(window.weight[window.fraud].sum()) / weight[fraud].sum())
    features_as_in_window = alike.rows.select(window.rows.names, len(window.rows.nominals))
    return replace(
        alike, rows=features_as_in_window, fraud=fraud, weight=weight, unused=window.unused
    )


def _exposure(window: Window) -> Array:
    """How many labelled frauds each row would give, if all that it stands for were fraud."""
    return np.asarray(window.weight * np.where(window.reviewed, 1, window.chance))


def _onsets(window: Window, after: int) -> Iterator[int]:
    """Yield the times after `after` from which missed frauds rose, against what scores expected.

    Each is the likeliest change point among the rows that follow the one before.
    """
    low = window.served < _MISSED
    time, found = window.time[low], (window.weight * window.fraud)[low]
    expected, first = (_exposure(window) * window.served)[low] + 1e-12, 0
    for _ in range(_MOST_ONSETS if low.any() else 0):
        later, due = (values[first:][::-1].cumsum()[::-1] for values in (found, expected))
        frauds, all_due = later[0] + _PRIOR_FRAUDS, due[0] + _PRIOR_FRAUDS
        has_risen = later * all_due > frauds * due
        if not len(at := np.flatnonzero(has_risen & (found[first:] > 0) & (time[first:] > after))):
            return
        shares = due[at] / all_due
        sides = (later[at], shares), (frauds - later[at], 1 - shares)
        ratios = sum(xlogy(count, count / (frauds * share + 1e-12)) for count, share in sides)
        if np.max(ratios) < _SURPRISING:
            return
        first += at[np.argmax(ratios)]
        yield int(time[first])


class _Labels:
    """The labels from the time `since` on, and the `slices` that they show to be mostly fraud."""

    def __init__(
        self, window: Window, since: int, features: Set[str], rng: np.random.Generator
    ) -> None:
        is_recent, missed = window.time >= since, window.fraud & (window.served < _MISSED)
        self.since, self._rows = since, window.take(is_recent)
        self._missed, self._within = missed[is_recent], Matcher(self._rows.rows)
        self._exposure, self._counted = _exposure(self._rows), np.zeros(len(self._rows), bool)
        earlier = rng.permutation(np.flatnonzero(~is_recent & ~window.fraud))[:_SAMPLED_ROWS]
        self._good, self._features, self._rng = window.rows.take(earlier), features, rng
        self.slices = self.slices_of(self._rows.rows.take(np.flatnonzero(self._missed)))

    def slices_of(self, frauds: FeatureRows) -> list[Slice]:
        """Find slices that part these rows from earlier good ones, and that labels bear out."""
        frauds = frauds.take(np.arange(0, len(frauds), len(frauds) // _SAMPLED_ROWS + 1))
        frauds = frauds.select(self._good.names, len(self._good.nominals))
        rows = FeatureRows.join([self._good, frauds])
        is_fraud = np.arange(len(rows)) >= len(self._good)
        return [
            conditions
            for conditions in candidate_slices(rows, is_fraud, self._features, self._rng)
            if self.cards(conditions) >= _LEAST_CARDS and self.rate(conditions) >= _LEAST_RATE
        ]

    def cards(self, conditions: Slice) -> int:
        """Count the first entities that had a missed fraud. A fraud without one counts alone."""
        keys = self._rows.keys[self._within(conditions) & self._missed]
        cards = keys[:, 0] if keys.shape[1] else np.zeros(len(keys))
        return len(np.unique(cards[cards != 0])) + int(np.sum(cards == 0))

    def rate(self, conditions: Slice, errors: float = 0) -> float:
        """Estimate the share of fraud among the rows that a slice adds to those `count`ed.

        They may have few labels, so the whole slice's rate counts as a few more. The count of
        frauds is raised by this many standard `errors`.
        """
        rows, known = self._within(conditions), self._rows
        rate = 0.0
        parts = [(rows, 1), (rows & ~self._counted, _PRIOR_LABELS)]
        for part, prior in parts if self._counted.any() else parts[:1]:
            frauds = known.weight[part & known.fraud].sum()
            frauds += errors * np.sqrt(frauds) + prior * rate
            rate = frauds / (self._exposure[part].sum() + prior)
        return float(rate)

    def until(self, conditions: Slice) -> int:
        """The time up to which a slice's labels speak: for as long again as they span."""
        frauds = self._within(conditions) & self._rows.fraud
        return 2 * int(self._rows.time[frauds][-1]) - self.since

    def count(self, conditions: Slice) -> None:
        self._counted |= self._within(conditions)


class _Surges:
    """Compares slices' shares of the `traffic` since an onset with their shares before it.

    Good customers are taken to keep their earlier share, so only the excess can be new fraud.
    """

    def __init__(self, labels: _Labels, window: Window, traffic: Window, free: Array) -> None:
        before = window.take(window.time < labels.since)
        self._labels, self._traffic, self._free = labels, traffic, free.copy()
        self._in_before, self._in_traffic = Matcher(before.rows), Matcher(traffic.rows)
        self._shares = before.traffic / max(before.traffic.sum(), 1e-12)
        parts = before, traffic.take(traffic.time >= labels.since)
        samples = (part.take(slice(None, None, len(part) // _SAMPLED_ROWS + 1)) for part in parts)
        self._samples = [(Matcher(sample.rows), sample.traffic) for sample in samples]

    def choose(self) -> Iterator[tuple[Slice, Array, float, float]]:
        """Yield the slices that add most excess, each with the rows that it adds, and those rows'
        shares of fraud and of new good traffic.
        """
        slices, least = self._labels.slices, _SURE_EXCESS
        for _ in range(_MOST_SLICES):
            gains = {conditions: self._measure(conditions, least)[0] for conditions in slices}
            if gains[best := max(slices, key=gains.__getitem__)] <= 0:
                return
            _, rows, fraud, good = self._measure(best, least)
            yield best, rows, fraud, good
            if least == _SURE_EXCESS:  # Its many rows show the shape better than the few frauds.
                slices = [*slices, *self._labels.slices_of(self._traffic.rows.take(rows))]
            slices = [*slices, *(w for at in range(len(best)) for w in self._widened(best, at))]
            least = _LEAST_EXCESS
            self._free &= ~self._in_traffic(best)
            self._shares[self._in_before(best)] = 0
            self._labels.count(best)

    def _measure(self, conditions: Slice, least: float) -> tuple[float, Array, float, float]:
        """Return a slice's excess beyond the share `least`, and what `choose` yields with it."""
        labels, traffic = self._labels, self._traffic
        during = slice(*traffic.time.searchsorted([labels.since, labels.until(conditions) + 1]))
        rows = (self._in_traffic(conditions) & self._free)[during].nonzero()[0] + during.start
        count = max(float(traffic.weight[rows].sum()), 1)
        share = self._shares[self._in_before(conditions)].sum() + 1 / len(self._shares)
        usual = share * self._drift(conditions) * traffic.weight[during].sum()
        excess, rate = 1 - usual / count, labels.rate(conditions, errors=1)
        gain = (count * (excess - least) - np.sqrt(usual + 1)) * (rate >= _LEAST_RATE)
        rate = min(rate, excess, _MOST_PER_CARD * labels.cards(conditions) / count)
        return gain, rows, rate, excess - rate

    def _drift(self, conditions: Slice) -> float:
        """Return the factor by which a slice's good traffic may have grown as its features drifted.

        A feature that creeps with time moves all traffic across a threshold, where new fraud adds
        traffic only inside its slice. So each condition is watched in the rows that fail the rest.
        """
        factor = 1.0
        for at, condition in enumerate(conditions if len(conditions) > 1 else ()):
            shares = []
            for within, weight in self._samples:
                outside = ~within(conditions[:at] + conditions[at + 1 :])
                passing = weight[outside & within((condition,))].sum()
                shares.append(passing / max(weight[outside].sum(), 1e-12) + 1 / _SAMPLED_ROWS)
            factor = max(factor, shares[1] / shares[0])
        return factor

    def _widened(self, conditions: Slice, at: int) -> Iterator[Slice]:
        """Yield a slice with one threshold moved outwards. A tree cuts close to its few frauds."""
        condition, rest = conditions[at], conditions[:at] + conditions[at + 1 :]
        if isinstance(condition.value, str):
            return
        rows, inside = self._traffic.rows, self._in_traffic(conditions)
        beyond = ~inside & (self._in_traffic(rest) if rest else True)
        sign = -1 if condition.operator == ">" else 1
        values = np.sort(sign * rows.numbers[beyond, rows.names.index(condition.feature)])
        places = (np.array(_WIDENINGS) * inside.sum()).astype(np.int64)
        for value in values[places[places < np.isfinite(values).sum()]].tolist():
            yield (*rest[:at], condition._replace(value=sign * value), *rest[at:])

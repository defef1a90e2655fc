"""The kernels that fold transactions and outcomes, in order, into rolling sums and features.

A span is a ring of 8 equal buckets aligned to the epoch: the current one and the 7 before it. So a
key's memory and the time per event are fixed, however busy the key is.
"""

from typing import Any

import numpy as np

from streamfraud.domain.events import FRAUD, LEGITIMATE
from streamfraud.primitives.compiled import Array, inner, lean_kernel, prefetch_row
from streamfraud.primitives.durations import DAY, HOUR, NEVER

BUCKETS = 8
_AHEAD = 2  # The rows of the key that comes this many later are fetched meanwhile.
IDLE_SPANS = 2  # A key untouched for this many longest spans starts afresh.
SPIKE = 3  # An amount of more than this many times the entity's usual one is a spike.
PLACING_BIT = 48  # A pair shares its entity's key from this bit up, and so its fleet partition.

# The names below are those under which a key's state is stored.

# A key's counts, per span and bucket. Nominal values have the first three. One count of
# distinct partners follows for each other entity.
COUNTS = ["transactions", "settled", "frauds", "priced", "spikes"]
COUNT, SETTLED, FRAUDS, PRICED, SPIKES, PARTNERS = range(6)

# An entity's sums of amounts, per span and bucket.
SUMS = ["amounts", "squares"]
AMOUNT, SQUARES = range(2)

# A key's timestamps, and the length of its run of frauds. Nominals and pairs have the first two.
MARKS = ["touched", "latest", "seen", "first fraud", "last fraud", "run start", "run", "spike"]
TOUCHED, LATEST, LAST_SEEN, FIRST_FRAUD, LAST_FRAUD, RUN_START, RUN_LENGTH, LAST_SPIKE = range(8)

# An entity's features come in this order: its own, those of each span, and those of each partner.
IDLE, KNOWN_FRAUDS, RUN, SINCE_RUN, SINCE_FIRST_FRAUD, SINCE_LAST_FRAUD = range(6)
OVER_MEAN, Z_SCORE, OVER_OLDER_MEAN, SINCE_SPIKE, OWN_FEATURES = range(6, 11)
TRANSACTIONS, FRAUD_RATE, MEAN, MEAN_OVER_OLDER, SPIKE_SHARE, SPAN_FEATURES = range(6)
FIRST_MEETING, SINCE_MEETING, DISTINCT = range(3)  # DISTINCT is repeated for each span.

OUTCOME = np.dtype([(name, "i8") for name in ("clock", "time", "was", "since", "now")])


@inner
def _tick(time: int, width: int) -> int:
    """`time // width`, exact until the year 2255. Dividing integers is several times slower."""
    return int(np.floor(time / width))


@inner
def _expiry(widths: Array) -> int:
    """How long a key may be idle. The last span is the baseline, and the others ascend."""
    return int(IDLE_SPANS * BUCKETS * max(widths[-1], widths[max(len(widths) - 2, 0)]))


@inner
def _touch(counts: Array, sums: Array, marks: Array, widths: Array, time: int, clock: int) -> None:
    """Bring one key up to `time`, emptying the buckets that have left their span."""
    if clock - marks[TOUCHED] > _expiry(widths) or marks[TOUCHED] == NEVER:
        for mark in range(len(marks)):
            marks[mark] = NEVER
    marks[TOUCHED] = max(marks[TOUCHED], clock, time)
    if time > marks[LATEST]:
        for span in range(len(counts)):
            newest = _tick(time, widths[span])
            for age in range(min(BUCKETS, newest - _tick(marks[LATEST], widths[span]))):
                for kind in range(counts.shape[1]):
                    counts[span, kind, (newest - age) % BUCKETS] = 0
                for kind in range(sums.shape[1]):
                    sums[span, kind, (newest - age) % BUCKETS] = 0
        marks[LATEST] = time


@inner
def _bucket(latest: int, width: int, time: int) -> int:
    """Where `time` falls in the ring, or -1 if it has left the span."""
    tick = _tick(time, width)
    return tick % BUCKETS if 0 <= _tick(latest, width) - tick < BUCKETS else -1


@inner
def _total(rings: Array, span: int, kind: int) -> float:
    total = rings[span, kind, 0] + 0  # In 64 bits.
    for bucket in range(1, BUCKETS):
        total += rings[span, kind, bucket]
    return float(total)


@inner
def _ratio(above: float, below: float) -> float:
    return min(max(above / below, -1e30), 1e30) if below != 0 else np.nan


@inner
def _hours(now: int, then: int) -> float:
    return np.nan if then == NEVER else max(now - then, 0) / HOUR


@inner
def _settle(counts: Array, latest: int, widths: Array, time: int, label: int, sign: int) -> None:
    if label in (LEGITIMATE, FRAUD):
        for span in range(len(counts)):
            at = _bucket(latest, widths[span], time)
            if at >= 0:
                counts[span, SETTLED, at] = max(counts[span, SETTLED, at] + sign, 0)
                counts[span, FRAUDS, at] = max(counts[span, FRAUDS, at] + sign * label, 0)


@inner
def _apply(counts: Array, sums: Array, marks: Array, widths: Array, outcome: Any) -> None:
    """Count an outcome from when it became known, and take back the one that it corrects."""
    known = max(outcome.clock, outcome.time)
    _touch(counts, sums, marks, widths, known, outcome.clock)
    _settle(counts, marks[LATEST], widths, outcome.since, outcome.was, -1)
    _settle(counts, marks[LATEST], widths, known, outcome.now, 1)


@inner
def _follow_run(counts: Array, marks: Array, outcome: Any) -> None:
    """A run is the known frauds since the entity's last transaction known to be legitimate."""
    time, was, now = outcome.time, outcome.was, outcome.now
    length = max(marks[RUN_LENGTH] - (was == FRAUD and time >= marks[RUN_START]), 0)
    if now == FRAUD:
        alone = _total(counts, len(counts) - 1, FRAUDS) <= 1
        marks[FIRST_FRAUD] = time if alone else min(marks[FIRST_FRAUD], time)
        marks[LAST_FRAUD] = time if alone else max(marks[LAST_FRAUD], time)
        marks[RUN_START] = min(marks[RUN_START], time) if length else time
        length += 1
    elif now == LEGITIMATE and time > marks[LAST_FRAUD]:
        length = 0
    marks[RUN_LENGTH] = length


@inner
def _describe_amount(
    counts: Array, sums: Array, latest: int, width: int, amount: float, out: Array
) -> float:
    """Compare the amount with earlier ones. Returns the mean of the baseline's older half."""
    longest = len(counts) - 1
    priced = _total(counts, longest, PRICED)
    mean = _ratio(_total(sums, longest, AMOUNT), priced)
    variance = _ratio(_total(sums, longest, SQUARES), priced) - mean * mean
    old_total = old_priced = 0.0
    for age in range(BUCKETS // 2, BUCKETS):
        at = (_tick(latest, width) - age) % BUCKETS
        old_total += sums[longest, AMOUNT, at]
        old_priced += counts[longest, PRICED, at]
    old_mean = _ratio(old_total, old_priced)
    # The floor keeps rounding from making a subscription's steady amount look wild.
    deviation = np.sqrt(max(variance, 1e-4 * mean * mean)) if priced > 1 else 0.0
    out[OVER_MEAN], out[Z_SCORE] = _ratio(amount, mean), _ratio(amount - mean, deviation)
    out[OVER_OLDER_MEAN] = _ratio(amount, old_mean)
    return old_mean


@inner
def _describe_frauds(counts: Array, marks: Array, time: int, out: Array) -> None:
    frauds, length = _total(counts, len(counts) - 1, FRAUDS), max(marks[RUN_LENGTH], 0)
    out[KNOWN_FRAUDS], out[RUN] = frauds, length
    out[SINCE_RUN] = _hours(time, marks[RUN_START] if length else NEVER)
    out[SINCE_FIRST_FRAUD] = _hours(time, marks[FIRST_FRAUD] if frauds else NEVER)
    out[SINCE_LAST_FRAUD] = _hours(time, marks[LAST_FRAUD] if frauds else NEVER)


@inner
def _meet(
    counts: Array, latest: int, widths: Array, kind: int, pair: Array, time: int, clock: int
) -> int:
    """Count a partner only in the bucket of its latest payment. Returns its previous time."""
    expired = clock - pair[TOUCHED] > _expiry(widths)
    last = NEVER if expired else pair[LATEST]
    pair[TOUCHED], pair[LATEST] = max(pair[TOUCHED], clock, time), max(last, time)
    for span in range(len(counts) if time > last else 0):
        old, new = _bucket(latest, widths[span], last), _bucket(latest, widths[span], time)
        if old >= 0:
            counts[span, kind, old] = max(counts[span, kind, old] - 1, 0)
        if new >= 0:
            counts[span, kind, new] += 1
    return int(last)


@inner
def _fetch(counts: Array, sums: Array, marks: Array, slots: Array, at: int) -> None:
    """Start to bring a coming key's rows into the cache."""
    if at < len(slots):
        prefetch_row(counts, slots[at])
        prefetch_row(sums, slots[at])
        prefetch_row(marks, slots[at])


def pair_keys(keys: Array, partners: Array, salts: Array) -> Array:
    """The key of each entity's pair with each of its partners, or 0 if either is missing."""
    fill_pair_keys(keys, partners, salts, pairs := np.empty(partners.shape, np.uint64))
    return pairs


@lean_kernel
def fill_pair_keys(keys: Array, partners: Array, salts: Array, pairs: Array) -> None:
    for i in range(len(keys)):
        for kind in range(len(salts)):
            mixed = partners[i, kind] * salts[kind] >> np.uint64(64 - PLACING_BIT)
            pairs[i, kind] = keys[i] ^ mixed if keys[i] and partners[i, kind] else np.uint64(0)


@lean_kernel
def seat_partners(
    all_partners: Array,
    all_meetings: Array,
    slots: Array,
    partners: Array,
    pairs: Array,
    listed: Array,
) -> None:
    """Give an entity's first partner of each kind a seat in the entity's own row.

    Most entities never have a second. The key in `pairs` of a seated partner is set to 0. A pair
    that is already `listed` in the table of pairs, which has its row there or else -1, stays there.
    """
    for i in range(len(pairs)):
        for kind in range(pairs.shape[1]):
            if pairs[i, kind] and listed[i, kind] < 0:
                seats, meeting = all_partners[slots[i]], all_meetings[slots[i], kind]
                if not seats[kind]:
                    seats[kind], meeting[TOUCHED], meeting[LATEST] = partners[i, kind], NEVER, NEVER
                if seats[kind] == partners[i, kind]:
                    pairs[i, kind] = 0


@lean_kernel
def roll_entities(
    all_counts: Array,
    all_sums: Array,
    all_marks: Array,
    all_meetings: Array,
    pair_marks: Array,
    widths: Array,
    skew: int,
    slots: Array,
    partners: Array,
    pair_slots: Array,
    times: Array,
    clocks: Array,
    amounts: Array,
    outcome_slots: Array,
    before: Array,
    outcomes: Array,
    out: Array,
) -> None:
    """Fill `out` with the columns that `stages.entity_feature_names` lists.

    A transaction that is too late for its entity's shortest span, by no more than clocks may be
    apart (`skew`), is counted as of the entity's latest time. Its newest may be a day behind, as
    when local time is sent as UTC.
    """
    done, spans, shortest = 0, len(widths), min(widths[0], widths[-1])
    for i in range(len(slots) + 1):
        while done < len(before) and before[done] <= i:
            slot = outcome_slots[done]
            _fetch(all_counts, all_sums, all_marks, outcome_slots, done + _AHEAD)
            if slot >= 0:
                _apply(all_counts[slot], all_sums[slot], all_marks[slot], widths, outcomes[done])
                _follow_run(all_counts[slot], all_marks[slot], outcomes[done])
            done += 1
        if i == len(slots) or slots[i] < 0:
            continue
        _fetch(all_counts, all_sums, all_marks, slots, i + _AHEAD)
        for slot in pair_slots[min(i + _AHEAD, len(slots) - 1)]:
            prefetch_row(pair_marks, slot)
        counts, sums, marks = all_counts[slots[i]], all_sums[slots[i]], all_marks[slots[i]]
        row = out[i]
        time, amount = times[i], np.float64(amounts[i])
        _touch(counts, sums, marks, widths, time, clocks[i])
        latest = marks[LATEST]
        is_skewed = latest - time <= (max(skew, DAY) if time >= marks[LAST_SEEN] else skew)
        counted = latest if is_skewed and _bucket(latest, shortest, time) < 0 else time
        row[IDLE], marks[LAST_SEEN] = _hours(time, marks[LAST_SEEN]), max(marks[LAST_SEEN], time)
        _describe_frauds(counts, marks, time, row)
        old_mean = _describe_amount(counts, sums, latest, widths[-1], amount, row)
        spike = (row[OVER_MEAN] if np.isnan(row[OVER_OLDER_MEAN]) else row[OVER_OLDER_MEAN]) > SPIKE
        row[SINCE_SPIKE], column = _hours(time, marks[LAST_SPIKE]), OWN_FEATURES
        marks[LAST_SPIKE] = max(marks[LAST_SPIKE], time if spike else NEVER)
        for span in range(spans):
            row[column + SPIKE_SHARE] = _total(counts, span, SPIKES) / max(
                _total(counts, span, PRICED), 1
            )
            at = _bucket(latest, widths[span], counted)
            if at >= 0:
                counts[span, COUNT, at] += 1
                if not np.isnan(amount):
                    counts[span, PRICED, at] += 1
                    sums[span, AMOUNT, at] += amount
                    sums[span, SQUARES, at] += amount * amount
                    counts[span, SPIKES, at] += spike
            mean = _ratio(_total(sums, span, AMOUNT), _total(counts, span, PRICED))
            row[column + TRANSACTIONS] = _total(counts, span, COUNT)
            row[column + FRAUD_RATE] = _total(counts, span, FRAUDS) / max(
                _total(counts, span, SETTLED), 1
            )
            row[column + MEAN], row[column + MEAN_OVER_OLDER] = mean, _ratio(mean, old_mean)
            column += SPAN_FEATURES
        for other in range(pair_slots.shape[1]):
            if partners[i, other]:
                slot = pair_slots[i, other]
                pair = pair_marks[slot] if slot >= 0 else all_meetings[slots[i], other]
                last = _meet(counts, latest, widths, PARTNERS + other, pair, counted, clocks[i])
                row[column + FIRST_MEETING] = last == NEVER
                row[column + SINCE_MEETING] = _hours(time, last)
            for span in range(spans):
                row[column + DISTINCT + span] = _total(counts, span, PARTNERS + other)
            column += DISTINCT + spans


@lean_kernel
def roll_values(
    all_counts: Array,
    all_sums: Array,
    all_marks: Array,
    widths: Array,
    slots: Array,
    times: Array,
    clocks: Array,
    outcome_slots: Array,
    before: Array,
    outcomes: Array,
    out: Array,
) -> None:
    """Fill `out` with the transactions, outcomes and frauds of each row's value over the span."""
    done = 0
    for i in range(len(slots) + 1):
        while done < len(before) and before[done] <= i:
            slot = outcome_slots[done]
            if slot >= 0:
                _apply(all_counts[slot], all_sums[slot], all_marks[slot], widths, outcomes[done])
            done += 1
        if i < len(slots) and slots[i] >= 0:
            counts, sums, marks = all_counts[slots[i]], all_sums[slots[i]], all_marks[slots[i]]
            _touch(counts, sums, marks, widths, times[i], clocks[i])
            at = _bucket(marks[LATEST], widths[0], times[i])
            if at >= 0:
                counts[0, COUNT, at] += 1
            for kind in range(3):
                out[i, kind] = _total(counts, 0, kind)


@lean_kernel
def roll_numbers(
    all_counts: Array,
    all_sums: Array,
    all_marks: Array,
    lasts: Array,
    widths: Array,
    slots: Array,
    times: Array,
    clocks: Array,
    values: Array,
    out: Array,
) -> None:
    """Fill `out` with each value over its key's mean, its z-score, and its change from the last."""
    for i in range(len(slots)):
        value = np.float64(values[i])
        if slots[i] < 0 or np.isnan(value):
            continue
        counts, sums, marks = all_counts[slots[i]], all_sums[slots[i]], all_marks[slots[i]]
        _touch(counts, sums, marks, widths, times[i], clocks[i])
        count = _total(counts, 0, COUNT)
        mean = _ratio(_total(sums, 0, AMOUNT), count)
        variance = _ratio(_total(sums, 0, SQUARES), count) - mean * mean
        # A latitude varies by a far smaller share of itself than an amount does.
        deviation = np.sqrt(max(variance, 1e-10 * mean * mean)) if count > 1 else 0.0
        out[i, 0], out[i, 1] = _ratio(value, mean), _ratio(value - mean, deviation)
        if marks[LAST_SEEN] != NEVER:
            out[i, 2] = value - lasts[slots[i]]
        marks[LAST_SEEN], lasts[slots[i]] = times[i], value
        at = _bucket(marks[LATEST], widths[0], times[i])
        if at >= 0:
            counts[0, COUNT, at] += 1
            sums[0, AMOUNT, at] += value
            sums[0, SQUARES, at] += value * value

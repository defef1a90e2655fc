"""Grows one Hellinger distance tree (Cieslak, Hoens, Chawla and Kegelmeyer, 2011) on binned rows.

Every split is one test: a row goes left if `low <= code <= low + width`. That covers a threshold
with missing values on either side, missing against present, and one nominal value against the rest.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streamfraud.compiled import Array, kernel

# The columns of a node. The right child follows the left one. A leaf is its own left child and
# sends every code there, so a walk needs no test for having arrived.
FEATURE, LOW, WIDTH, CHILD = range(4)
ANY_CODE = 2**32 - 1

# Features counted in one pass over the rows: their additions overlap in the processor.
LANES = 4


@kernel
def _draw(state: Array, bound: int) -> int:
    """A random integer below `bound`, by SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32)))


@kernel
def bootstrap(rows: int, seed: int) -> Array:
    """How often each row comes up in as many draws with replacement."""
    state = np.full(1, seed, np.uint64)
    counts = np.zeros(rows, np.uint8)
    for _ in range(rows):
        counts[_draw(state, rows)] += 1
    return counts


@kernel
def _count(
    codes: Array, features: Array, rows: Array, weights: Array, spans: Array, histograms: Array
) -> None:
    """Add the node's weights to one histogram per lane and class."""
    a, b, c, d = codes[features[0]], codes[features[1]], codes[features[2]], codes[features[3]]
    for label in range(len(spans)):
        for i in range(np.uint64(spans[label, 0]), np.uint64(spans[label, 1])):
            row, weight = rows[i], weights[i]
            histograms[0, label, a[row]] += weight
            histograms[1, label, b[row]] += weight
            histograms[2, label, c[row]] += weight
            histograms[3, label, d[row]] += weight


@kernel
def _occupied(
    column: Array, size: int, rows: Array, spans: Array, histogram: Array, marks: Array, out: Array
) -> int:
    """List the codes present in the node, in order, at a cost that shrinks with the node."""
    found = members = 0
    for label in range(len(spans)):
        members += spans[label, 1] - spans[label, 0]
    if members >= size:
        for code in range(size):
            weight = 0.0
            for label in range(len(spans)):
                weight += histogram[label, code]
            out[found] = code
            found += weight > 0
        return found
    for label in range(len(spans)):
        for i in range(np.uint64(spans[label, 0]), np.uint64(spans[label, 1])):
            mark = np.uint64(column[rows[i]])
            marks[mark >> np.uint64(6)] |= np.uint64(1) << (mark & np.uint64(63))
    for word in range((size + 63) // 64):
        bits, marks[word] = marks[word], 0
        while bits:
            out[found] = 64 * word + np.int64(trailing_zeros(bits))
            found += 1
            bits &= bits - np.uint64(1)
    return found


@kernel
def _left_sides(histogram: Array, present: Array, found: int, nominal: bool, left: Array) -> int:
    """Empty the histogram into each candidate split's left side, and count the candidates.

    Candidate j is `present[j]` alone if nominal, or else the codes up to it. Where values are
    missing, the same thresholds follow once more with the missing ones sent right.
    """
    twice = not nominal and present[0] == 0
    for label in range(len(histogram)):
        total = 0.0
        for j in range(found):
            total = histogram[label, present[j]] + (0.0 if nominal else total)
            histogram[label, present[j]] = 0.0
            left[label, j] = total
        if twice:
            for j in range(1, found - 1):
                left[label, found + j - 2] = left[label, j] - left[label, 0]
    return found if nominal else 2 * found - 3 if twice else found - 1


@kernel
def _distances(left: Array, sizes: Array, count: int, totals: Array, gains: Array) -> None:
    """Each candidate's squared Hellinger distance, for the class that it best sets apart."""
    total = 0.0
    for label in range(len(totals)):
        total += totals[label]
    for label in range(1 if len(totals) == 2 else len(totals)):
        ours, others = totals[label], total - totals[label]
        if ours > 0 and others > 0:
            scale = 2 / np.sqrt(ours * others)
            for j in range(count):
                a, b = left[label, j], sizes[j] - left[label, j]
                overlap = np.sqrt(abs(a * b)) + np.sqrt(abs((ours - a) * (others - b)))
                gains[j] = max(gains[j], 2 - overlap * scale)


@kernel
def _entropy(part: float, whole: float) -> float:
    """The information, in bits, of `part` being `whole` less the rest; weighted by `whole`."""
    rest = whole - part
    if part <= 0 or rest <= 0:
        return 0.0
    return float(part * np.log2(whole / part) + rest * np.log2(whole / rest))


@kernel
def _information(left: Array, sizes: Array, count: int, totals: Array, gains: Array) -> None:
    """Each candidate's information gain: what knowing the class tells of the side, and back."""
    total = 0.0
    for label in range(len(totals)):
        total += totals[label]
    for j in range(count):
        gain = _entropy(sizes[j], total)
        for label in range(len(totals)):
            gain -= _entropy(left[label, j], totals[label])
        gains[j] = max(gain / total, 0.0)


@kernel
def _test(present: Array, found: int, winner: int, nominal: bool, heavy: bool) -> tuple[int, int]:
    """A candidate's lowest and highest code. Gaps that training never saw take the heavy side."""
    if nominal:
        return present[winner], present[winner]
    if winner >= found - 1:
        winner -= found - 2
        low = 1
    else:
        low = 0 if heavy or present[0] == 0 else 1
    if present[winner] == 0:
        return 0, 0
    return low, (present[winner] + present[winner + 1] - 1) // 2


@kernel
def _partition(
    column: Array, node: Array, start: int, stop: int, rows: Array, weights: Array, spare: Array
) -> int:
    """Move the rows that go left to the front, keeping their order. Return where they end."""
    low, width = np.uint64(node[LOW]), np.uint64(node[WIDTH])
    kept, moved = np.uint64(start), np.uint64(0)
    for i in range(np.uint64(start), np.uint64(stop)):
        row, weight = rows[i], weights[i]
        rows[kept], weights[kept] = row, weight
        spare[0, moved], spare[1, moved] = row, weight
        goes_left = np.uint64(np.uint64(column[row]) - low <= width)
        kept += goes_left
        moved += np.uint64(1) - goes_left
    for i in range(moved):
        rows[kept + np.uint64(i)], weights[kept + np.uint64(i)] = spare[0, i], spare[1, i]
    return int(np.int64(kept))


@kernel
def grow(
    codes: Array,
    sizes: Array,
    nominal: Array,
    class_starts: Array,
    weight: Array,
    max_features: int,
    min_leaf: float,
    seed: int,
    gain_ratio: bool | None,
) -> tuple[Array, Array, Array]:
    """Return each node's test, its weight in each class, and its split's gain.

    The gain is the squared Hellinger distance if `gain_ratio` is None, which compiles the other
    criterion away. Otherwise it is the information gain, and as in C4.5 each feature offers its
    split of most gain, and the best ratio wins among the offers of at least average gain.

    `codes` has a line per feature, and its rows are sorted by class. A node holds one span of
    `rows` per class, so counting never looks up a label.
    """
    classes, most = len(class_starts) - 1, 2 * len(weight) + 1
    rows, weights = np.empty(len(weight) + 1, np.uint32), np.empty(len(weight) + 1, np.float64)
    nodes, worth = np.empty((most, 4), np.uint32), np.empty(most, np.float64)
    spans, totals = np.empty((most, classes, 2), np.int64), np.empty((most, classes), np.float64)
    used = 0
    for label in range(classes):
        spans[0, label, 0], total = used, 0.0
        for row in range(class_starts[label], class_starts[label + 1]):
            rows[used], weights[used] = row, weight[row]
            used += weight[row] > 0
            total += weight[row]
        spans[0, label, 1], totals[0, label] = used, total

    widest, order = 0, np.empty(len(sizes), np.int64)
    for feature in range(len(sizes)):
        widest, order[feature] = max(widest, sizes[feature]), feature
    state, lanes = np.full(1, seed, np.uint64), np.empty(LANES, np.int64)
    histograms, marks = np.zeros((LANES, classes, widest)), np.zeros(widest // 64 + 1, np.uint64)
    present, left = np.empty(widest + 1, np.int64), np.empty((classes, 2 * widest), np.float64)
    left_sizes, gains = np.empty(2 * widest, np.float64), np.empty(2 * widest, np.float64)
    spare, stack = np.empty((2, used + 1), np.float64), np.empty(most, np.int64)
    tests, offers = np.empty((max_features, 4), np.uint32), np.empty((max_features, 2), np.float64)
    lefts = np.empty((max_features, classes), np.float64)

    stack[0], waiting, count = 0, 1, 1
    while waiting:
        waiting -= 1
        at = stack[waiting]
        node, span, total, mixed = nodes[at], spans[at], 0.0, 0
        node[FEATURE], node[LOW], node[WIDTH], node[CHILD], worth[at] = 0, 0, ANY_CODE, at, 0
        for label in range(classes):
            total += totals[at, label]
            mixed += span[label, 1] > span[label, 0]
        if mixed < 2 or total < 2 * min_leaf:
            continue

        drawn, tried, summed = 0, 0, 0.0
        while tried < max_features and drawn < len(order):
            wanted = min(LANES, len(order) - drawn)
            for lane in range(LANES):
                if lane < wanted:
                    other = drawn + _draw(state, len(order) - drawn)
                    order[drawn], order[other] = order[other], order[drawn]
                    drawn += 1
                lanes[lane] = order[drawn - 1]
            _count(codes, lanes, rows, weights, span, histograms)
            for lane in range(LANES):
                feature, histogram = lanes[lane], histograms[lane]
                found = _occupied(
                    codes[feature], sizes[feature], rows, span, histogram, marks, present
                )
                candidates = _left_sides(histogram, present, found, nominal[feature], left)
                if lane >= wanted or tried == max_features or found < 2:
                    continue
                for j in range(candidates):
                    left_sizes[j], gains[j] = 0.0, 0.0
                for label in range(classes):
                    for j in range(candidates):
                        left_sizes[j] += left[label, j]
                if gain_ratio is None:
                    _distances(left, left_sizes, candidates, totals[at], gains)
                else:
                    _information(left, left_sizes, candidates, totals[at], gains)
                winner, gain = -1, -1.0
                for j in range(candidates):
                    if gains[j] > gain and min_leaf <= left_sizes[j] <= total - min_leaf:
                        winner, gain = j, gains[j]
                if winner < 0:  # A feature that cannot split the node uses up no draw.
                    continue
                heavy = 2 * left_sizes[winner] >= total
                low, high = _test(present, found, winner, nominal[feature], heavy)
                tests[tried, FEATURE], tests[tried, LOW] = feature, low
                tests[tried, WIDTH], offers[tried, 0], offers[tried, 1] = high - low, gain, gain
                if gain_ratio is not None:
                    offers[tried, 1] *= total / max(_entropy(left_sizes[winner], total), 1e-300)
                for label in range(classes):
                    lefts[tried, label] = left[label, winner]
                tried, summed = tried + 1, summed + gain
        best = -1
        for j in range(tried):
            enough = offers[j, 0] >= summed / tried * (1 - 1e-9)
            if enough and (best < 0 or offers[j, 1] > offers[best, 1]):
                best = j
        if best < 0:
            continue

        for column in range(CHILD):
            node[column] = tests[best, column]
        node[CHILD], worth[at] = count, offers[best, 0]
        for label in range(classes):
            start, stop = span[label, 0], span[label, 1]
            cut = _partition(codes[node[FEATURE]], node, start, stop, rows, weights, spare)
            spans[count, label, 0], spans[count, label, 1] = start, cut
            spans[count + 1, label, 0], spans[count + 1, label, 1] = cut, stop
            totals[count, label] = max(lefts[best, label], 0.0) if cut > start else 0.0
            rest = totals[at, label] - totals[count, label]
            totals[count + 1, label] = max(rest, 0.0) if stop > cut else 0.0
        stack[waiting], stack[waiting + 1] = count + 1, count
        waiting, count = waiting + 2, count + 2
    return nodes[:count].copy(), totals[:count].copy(), worth[:count].copy()

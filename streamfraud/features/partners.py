"""The kernels that count an entity's partners with known fraud, such as a device's other cards.

Two entities are partners once they have been in one payment. An entity with more than
`MOST_PARTNERS` is a hub, such as a mail domain or an office's IP address. Sharing a hub says
little, so a hub has no count of its own, and its frauds are not counted by its partners.

Both kernels take the events of `EncounterStage`. `slots` and `sizes` have shape (events, entities),
and `keys` is such a matrix, flattened.
"""

from streamfraud.features.rolling import TOUCHED
from streamfraud.primitives.compiled import Array, inner, lean_kernel, prefetch_row
from streamfraud.primitives.durations import NEVER

MOST_PARTNERS = 64
_HUB = -1  # A hub's number of partners. It keeps no list of them.


@inner
def _is_among(key: int, keys: Array) -> bool:
    found = False
    for other in keys:
        found |= other == key
    return found


@inner
def _add_partners(partners: Array, size: int, own: int, present: Array) -> int:
    """Add the other entities of a payment to one entity's list. Returns the list's new size."""
    for key in present:
        if key and key != own and not _is_among(key, partners[:size]):
            if size == len(partners):
                partners[:] = 0
                return _HUB
            partners[size] = key
            size += 1
    return size


@lean_kernel
def link_partners(
    marks: Array,
    all_sizes: Array,
    all_partners: Array,
    slots: Array,
    expiry: int,
    keys: Array,
    clocks: Array,
    times: Array,
    changes: Array,
    sizes: Array,
    others: Array,
) -> int:
    """Record each payment's partners, and append to `others` those from earlier payments only.

    `sizes` gets, for each event and entity, how many were appended, or `_HUB`. Returns their total.
    """
    total, width = 0, slots.shape[1]
    for event in range(len(slots)):
        present = keys[event * width : (event + 1) * width]
        for column in range(width):
            slot = slots[event, column]
            if slot < 0:
                continue
            prefetch_row(all_partners, slots[min(event + 2, len(slots) - 1), column])
            partners, size = all_partners[slot], all_sizes[slot]
            if clocks[event] - marks[slot, TOUCHED] > expiry:
                partners[:], size = 0, 0
            marks[slot, TOUCHED] = max(marks[slot, TOUCHED], times[event])
            if size != _HUB and not changes[event]:
                size = _add_partners(partners, size, present[column], present)
                for at in range(size):
                    others[total + sizes[event, column]] = partners[at]
                    sizes[event, column] += not _is_among(partners[at], present)
                total += sizes[event, column]
            all_sizes[slot] = size
            if size == _HUB:
                sizes[event, column] = _HUB
    return total


@lean_kernel
def count_frauds(
    marks: Array,
    frauds: Array,
    hubs: Array,
    slots: Array,
    expiry: int,
    keys: Array,
    clocks: Array,
    times: Array,
    changes: Array,
    sizes: Array,
    others: Array,
    out: Array,
) -> None:
    """Follow each entity's known frauds, and count the `others` that have any.

    `others` are now slots, or -1. The counts go in the last columns of `out`, a row per payment.
    """
    row = done = 0
    for event in range(len(slots)):
        oldest = max(clocks[event] - expiry, NEVER + 1)
        for column in range(slots.shape[1]):
            slot, size = slots[event, column], sizes[event, column]
            if slot >= 0:
                known = frauds[slot] if marks[slot, TOUCHED] >= oldest else 0
                frauds[slot], hubs[slot] = max(known + changes[event], 0), size == _HUB
                marks[slot, TOUCHED] = max(marks[slot, TOUCHED], times[event])
            if keys[event * slots.shape[1] + column] and size != _HUB and not changes[event]:
                count = 0
                for other in others[done : done + size]:
                    if other >= 0 and frauds[other] and not hubs[other]:
                        count += marks[other, TOUCHED] >= oldest
                out[row, column - slots.shape[1]], done = count, done + size
        row += not changes[event]

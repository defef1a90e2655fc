"""A list as the engine holds it in memory: a hash, or code, for each value and each IP range."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streamfraud.intake.addresses import codes_around, prefix_lengths, range_codes
from streamfraud.primitives.compiled import Array


def _no_codes() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Watchlist:
    """The entries of one list. Each array of codes is sorted, and none is ever changed.

    `prefixes` are the prefix lengths of the list's IP ranges. `added` and `removed` are the latest
    changes to `codes`, kept apart so that a change does not copy a long list.

    To replay the past, `since` says when each of the `codes` was added. A daemon's lists have no
    `since`: every entry applies, whatever the payment's date.
    """

    codes: Array = field(default_factory=_no_codes)
    prefixes: Array = field(default_factory=_no_codes)
    since: Array | None = None
    added: Array = field(default_factory=_no_codes)
    removed: Array = field(default_factory=_no_codes)

    def __len__(self) -> int:
        return self._size

    def has(self, codes: Array, clock: Array) -> Array:
        """Returns whether each code was listed at its time on the stream's `clock`."""
        found, at = find_sorted(self.codes, codes)
        if self.since is not None and len(self.since):
            found &= self.since[at] <= clock
        if len(self.removed):
            found &= ~find_sorted(self.removed, codes)[0]
        if len(self.added):
            found |= find_sorted(self.added, codes)[0]
        return found

    def covers(self, addresses: Array, clock: Array) -> Array:
        """Returns whether each address, or network, lies wholly within one of the ranges."""
        found = np.zeros(len(addresses), bool)
        if len(self.prefixes):
            rows, kinds = np.nonzero(prefix_lengths(addresses)[:, None] >= self.prefixes)
            codes = range_codes(addresses[rows], self.prefixes[kinds])
            found[rows[self.has(codes, clock[rows])]] = True
        return found

    def holds(self, codes: Iterable[int], clock: int, address: bytes | None = None) -> bool:
        """Returns whether it `has` any of one value's codes, or `covers` it as an `address`."""
        listed, added, removed, prefixes = self._plain
        if address and prefixes:
            codes = [*codes, *codes_around(address, prefixes)]
        for code in codes:
            if added and _place(added, code) >= 0:
                return True
            at = _place(listed, code)
            if (
                at >= 0
                and (self.since is None or self.since[at] <= clock)
                and _place(removed, code) < 0
            ):
                return True
        return False

    @cached_property
    def _plain(self) -> tuple[Any, ...]:
        """The arrays in a form that is quicker to search for one value."""
        return self.codes.data, self.added.data, self.removed.data, self.prefixes.tolist()

    def state(self) -> dict[str, Any]:
        """Returns what a fleet's learner sends to its workers."""
        codes = self.codes[~np.isin(self.codes, np.append(self.removed, self.added))]
        codes = np.insert(codes, codes.searchsorted(self.added), self.added)
        return {"content": codes.view(np.float64), "prefixes": self.prefixes}

    @classmethod
    def restored(cls, state: Mapping[str, Any]) -> "Watchlist":
        """Rebuild a list from its `state`. A list that was shared in format 2 has no ranges."""
        return cls(state["content"].view(np.int64), state.get("prefixes", _no_codes()))

    @cached_property
    def _size(self) -> int:
        changed = find_sorted(self.codes, np.append(self.removed, self.added))[0]
        return len(self.codes) - int(changed.sum()) + len(self.added)


def _place(entries: Sequence[int], code: int) -> int:
    at = bisect_left(entries, code)
    return at if at < len(entries) and entries[at] == code else -1


def find_sorted(entries: Array, codes: Array) -> tuple[Array, Array]:
    """Returns whether the sorted `entries` have each code, and its place if they do."""
    at = np.zeros(len(codes), np.int64)
    if not len(entries):
        return np.zeros(len(codes), bool), at
    order = codes.argsort()  # In order, the searches share the processor's cache.
    at[order] = np.minimum(entries.searchsorted(codes[order]), len(entries) - 1)
    return entries[at] == codes, at

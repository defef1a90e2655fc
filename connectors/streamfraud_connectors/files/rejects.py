"""Counts the rows that cannot be used, and lists each with its reason. No cell is copied."""

import csv
import re
from collections import Counter
from typing import IO

from streamfraud.intake.problems import SKIPPED
from streamfraud_connectors.files.batch import FileRows


class Rejects:
    def __init__(self, listing: IO[str]) -> None:
        self.counts: Counter[str] = Counter()
        self.skipped = 0
        self._firsts: dict[str, int] = {}
        self._writer = csv.writer(listing)
        self._writer.writerow(["file", "row", "reason"])

    def add(self, batch: FileRows, prefix: str = "") -> None:
        for at, reason in sorted(batch.problems.items()):
            if reason == SKIPPED:
                self.skipped += 1
                continue
            row = int(batch.rows[at])
            self._writer.writerow([_inert(str(batch.file)), row, _inert(reason)])
            kind = prefix + re.sub(r" \(byte \d+\)", "", reason)
            self.counts[kind] += 1
            self._firsts.setdefault(kind, row)

    def commonest(self) -> str:
        skipped = f"\n  {self.skipped:,} left out by schema.where" * bool(self.skipped)
        return skipped + "".join(
            f"\n  {count:,} rejected, from row {self._firsts[kind]}: {kind}"
            for kind, count in self.counts.most_common(3)
        )


def _inert(cell: str) -> str:
    """A spreadsheet would run a file's or a field's name that starts like a formula."""
    return "'" + cell if cell.lstrip()[:1] in "=+-@" else cell

"""What a decision takes over from its record, so that a reader can join the two.

The ledger keeps it as JSON: the fields by name, then the headers, with a character for each byte.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa

from streamfraud.events import COPIED
from streamfraud.intake.problems import Problems
from streamfraud.settings import Settings
from streamfraud_connectors.codecs.records import Decoder

Headers = list[tuple[str, bytes]] | None


class Copier:
    def __init__(self, settings: Settings) -> None:
        fields, self._headers = settings.decisions.copy_fields, settings.decisions.copy_headers
        self._decoder = Decoder(fields, settings.limits, loose=fields) if fields else None
        self._most = settings.limits.text_bytes

    def copy(
        self, records: Sequence[bytes], headers: Sequence[Headers]
    ) -> tuple[pa.Array, list[bool]]:
        """And which had a value that was left out: too long, or a list or an object."""
        columns = self._decoder.values(records, Problems()) if self._decoder else {}
        copies, spoilt = [], []
        for row, own in enumerate(headers or [None] * len(records)):
            fields = {name: values[row] for name, values in columns.items()}
            pairs = [(k, v) for k, v in own or () if k in self._headers and v is not None]
            unfit = dict.fromkeys(name for name, value in fields.items() if not self._fits(value))
            kept = [
                (k, v.decode("latin-1")) for k, v in dict(pairs).items() if len(v) <= self._most
            ]
            copies.append(msgspec.json.encode([fields | unfit, kept]))
            spoilt.append(bool(unfit) or len(kept) < len(dict(pairs)))
        return pa.array(copies, pa.string()), spoilt

    def _fits(self, value: Any) -> bool:
        return not isinstance(value, list | dict) and len(str(value).encode()) <= self._most


def copied_fields(decisions: pa.Table) -> list[dict[str, Any]]:
    return [msgspec.json.decode(text)[0] if text else {} for text in decisions[COPIED].to_pylist()]


def copied_headers(decisions: pa.Table) -> list[Headers]:
    if decisions[COPIED].null_count == len(decisions):
        return [None] * len(decisions)
    pairs = (msgspec.json.decode(text)[1] if text else () for text in decisions[COPIED].to_pylist())
    return [[(key, value.encode("latin-1")) for key, value in own] or None for own in pairs]

"""Takes a row out of Kafka Connect's envelope, and out of Debezium's."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streamfraud_connectors.codecs.logical import MEANINGS

SIGNS = (b'"payload"', b'"op"')  # JSON with neither has no envelope.
_CONNECT, _CHANGE = {"schema", "payload"}, {"op", "source", "after"}
_OUTERMOST = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NEW, _UPDATE = ("c", "r"), "u"  # A snapshot's row is read, not created.


def is_wrapped(record: bytes) -> bool:
    try:
        keys = _OUTERMOST(record).keys()
    except (ValueError, msgspec.DecodeError, RecursionError):  # The decoder says what is wrong.
        return False
    return keys == _CONNECT or keys >= _CHANGE


class Envelopes:
    """An envelope stays on if one of the `names` goes through it, as `after.id` does.

    A change to a payment is not another payment. One to a label is a newer label: it `updates`.
    """

    def __init__(self, names: Iterable[str], updates: bool) -> None:
        outer = {name.partition(".")[0] for name in names if "." in name}
        self._keeps_payload = "payload" in outer
        self._keeps_change = bool(outer & {"payload", "after", "before"})
        self._wanted = (*_NEW, _UPDATE) if updates else _NEW

    def opened(self, record: Any) -> Any:
        """`None` for one that is to be skipped."""
        row = record
        if type(record) is dict and record.keys() == _CONNECT:
            row = _meant(record["payload"], record["schema"])
            record = {"payload": row} if self._keeps_payload and row is not None else row
        if type(row) is dict and row.keys() >= _CHANGE:
            if row["op"] not in self._wanted:
                return None
            return record if self._keeps_change else row["after"]
        return record


def _meant(value: Any, schema: Any) -> Any:
    if value is None or not isinstance(schema, dict):
        return value
    if meaning := MEANINGS.get(schema.get("name", "")):
        return meaning(value, int(schema.get("parameters", {}).get("scale", 0)))
    for field in schema.get("fields") or ():
        if field["field"] in value:
            value[field["field"]] = _meant(value[field["field"]], field)
    return value

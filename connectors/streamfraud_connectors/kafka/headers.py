"""Lets kafka-python read past a header key that is not UTF-8.

Kafka stores such a key, but kafka-python fails the whole fetch on it, every time. It has no option
to skip one, so its parser is wrapped.
"""

from typing import Any

from kafka.record import default_records, memory_records


class _Lenient(bytearray):
    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return _Lenient(found) if isinstance(at, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _Batch(default_records.DefaultRecordBatch):  # type: ignore[misc]
    _buffer: bytearray

    def _read_msg(self) -> Any:
        try:
            return super()._read_msg()
        except UnicodeDecodeError:
            self._buffer = _Lenient(self._buffer)
            return super()._read_msg()


def tolerate_any_header() -> None:
    memory_records.DefaultRecordBatch = _Batch

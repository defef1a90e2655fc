"""Packs a tree of values, arrays and Arrow tables as MessagePack, far faster than `archive` can."""

from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.msgpack import Ext

_ARRAY, _TEXT, _COLUMN, _TABLE = range(4)


def to_arrow_stream(table: pa.Table, compressed: bool = False) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False) if compressed else None
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def from_arrow_stream(data: bytes) -> pa.Table:
    table = pa.ipc.open_stream(data).read_all()
    table.validate(full=True)
    return table


def _pack(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return Ext(_ARRAY, _plain.encode((_dtype_text(value.dtype), value.shape, value.tobytes())))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, pa.Array):
        return Ext(_COLUMN, to_arrow_stream(pa.table({"values": value})).to_pybytes())
    return Ext(_TABLE, to_arrow_stream(value).to_pybytes())


def _unpack(code: int, data: memoryview) -> Any:
    if code == _ARRAY:
        kind, shape, cells = msgspec.msgpack.decode(data)
        return np.frombuffer(bytearray(cells), _parse_dtype(kind)).reshape(shape)
    if code == _TEXT:  # Format 2 wrote short columns of text in this way.
        return pa.array(msgspec.msgpack.decode(data), pa.string())
    table = from_arrow_stream(bytes(data))
    return table["values"].combine_chunks() if code == _COLUMN else table


@lru_cache
def _dtype_text(dtype: np.dtype[Any]) -> str:
    """Returns a dtype as text, such as "<f4" or "key:<u8 time:<i8"."""
    return " ".join(f"{name}:{dtype[name].str}" for name in dtype.names or ()) or dtype.str


@lru_cache
def _parse_dtype(text: str) -> np.dtype[Any]:
    fields: Any = [tuple(field.split(":")) for field in text.split()]
    return np.dtype(fields if ":" in text else text)


_plain = msgspec.msgpack.Encoder()
pack = msgspec.msgpack.Encoder(enc_hook=_pack).encode
unpack = msgspec.msgpack.Decoder(ext_hook=_unpack).decode

"""The ledger's port to the disk."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from streamfraud.primitives.compiled import Array


class SegmentStore(Protocol):
    """Where sealed segments are kept. What is put there changes only by an erasure."""

    def put_records(self, name: str, records: Array | Iterator[Array]) -> None:
        """Parts from an iterator need not be readable until the ledger is next sealed."""

    def records(self, name: str, dtype: np.dtype[Any]) -> Array:
        """Without reading more than is then looked at."""

    def put_table(self, name: str, table: pa.Table) -> None: ...

    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """With at least those of these columns that it has."""

    def schema(self, name: str) -> pa.Schema: ...

"""Yields the named columns of a file, a batch at a time, with the types that the file gives."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from streamfraud.errors import UserError
from streamfraud.intake import Problems
from streamfraud.settings import Limits, suggest
from streamfraud_connectors.records import Decoder

BATCH_ROWS = 32_768


def read(
    path: Path, names: Sequence[str], limits: Limits, optional: Sequence[str] = ()
) -> Iterator[tuple[pa.Table, Problems]]:
    """An `optional` column that the file lacks is all null."""
    if not path.is_file():
        raise UserError(f"{path}: there is no such file")
    try:
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
            yield from _json_lines(path, [*names, *optional], limits)
            return
        for batch in _parquet(path) if path.suffix.lower() in (".parquet", ".pq") else _csv(path):
            yield _select(pa.table(batch), path, names, optional), Problems()
    except (duckdb.Error, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read: {str(error).splitlines()[0]}") from None


def _json_lines(
    path: Path, names: Sequence[str], limits: Limits
) -> Iterator[tuple[pa.Table, Problems]]:
    decoder = Decoder(names, limits)
    with path.open("rb") as file:
        while lines := list(islice(filter(bytes.strip, file), BATCH_ROWS)):
            problems = Problems()
            yield decoder.decode(lines, problems), problems


def _parquet(path: Path) -> Iterator[pa.RecordBatch]:
    yield from pq.ParquetFile(path).iter_batches(BATCH_ROWS)


def _csv(path: Path) -> Iterator[pa.RecordBatch]:
    with duckdb.connect() as database:
        query = "FROM read_csv(?, header = true, all_varchar = true)"
        yield from database.execute(query, [str(path)]).to_arrow_reader(BATCH_ROWS)


def _select(table: pa.Table, path: Path, names: Sequence[str], optional: Sequence[str]) -> pa.Table:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    for name in names:
        if name not in table.column_names:
            raise UserError(f"{path} has no column {name!r}; {suggest(name, table.column_names)}")
    present, nothing = table.column_names, pa.nulls(len(table))
    return pa.table({n: table[n] if n in present else nothing for n in [*names, *optional]})

"""Reads a list's values: one on each line, or one column of a table."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.errors import UserError
from streamfraud.intake.intake import ROUNDED
from streamfraud.intake.values import as_text
from streamfraud.settings import Settings
from streamfraud_connectors.files.batch import fold
from streamfraud_connectors.files.formats import Source


def read_values(path: Path, column: str | None, name: str, settings: Settings) -> pa.ChunkedArray:
    """A lone column's first line is a value too, unless it is a name that the config knows."""
    source, fields = Source(path, settings.files, settings.limits), settings.fields
    titles = [name, "value", "values", *fields.entities, *fields.texts]
    names = source.names([column] if column else titles)
    if not column and len(names) > 1:
        raise UserError(f"{path} has {len(names)} columns; name one with --column")
    is_titled = column or fold(names[0]) in map(fold, titles) or not source.is_delimited
    parts = [] if is_titled else [as_text(pa.chunked_array([names]))]
    for batch in source.read([column or names[0]]):
        for row, reason in batch.problems.items():
            raise UserError(f"{batch.file}, row {batch.rows[row]}: {reason}")
        parts.append(as_text(batch.table[0]))
    values = pa.chunked_array(parts, pa.string())
    if pc.any(pc.match_substring_regex(values, ROUNDED)).as_py():
        raise UserError(f"{path} has values that lost digits to a spreadsheet, as in 4.11E+15")
    return values

"""Gives a workbook's sheet as CSV text, so that titles and headers are found in one way."""

import csv
import io
from typing import IO

from python_calamine import CalamineWorkbook

from streamfraud.errors import UserError


def as_csv(stream: IO[bytes], file: object, wanted: str | None) -> IO[str]:
    book = CalamineWorkbook.from_filelike(stream)
    names = [wanted] if wanted in book.sheet_names else book.sheet_names
    sheets = [sheet for name in names if (sheet := book.get_sheet_by_name(name)).height]
    if len(sheets) > 1:
        listed = " or ".join(f'"{sheet.name}"' for sheet in sheets)
        raise UserError(f"{file} has several sheets. Set files.sheet to {listed}")
    text = io.StringIO(newline="")
    for sheet in sheets:
        csv.writer(text).writerows(map(_spelt, row) for row in sheet.to_python(False))
    text.seek(0)
    return text


def _spelt(cell: object) -> object:
    """A spreadsheet keeps 15 digits. A longer number is written so that no id is taken from it."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell) if abs(cell) < 1e15 else f"{cell:.14E}"
    return cell

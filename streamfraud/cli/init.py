"""`streamfraud init`."""

from pathlib import Path

from streamfraud.autoconfig.draft import draft
from streamfraud.cli.terminal import notes
from streamfraud.errors import UserError
from streamfraud.primitives.text import printable
from streamfraud.settings import Settings
from streamfraud_connectors.files.formats import Source


def init(
    file: Path, labels: Path | None, columns: dict[str, str | None], notation: dict[str, str | None]
) -> None:
    files = Settings.parse({"schema": {"time": "t", "amount": "a"}, "files": notation}).files
    try:
        config = draft(Source(file, files), labels, columns)
    except UserError as error:
        flags = [f" (for init: --{key})" for key in notation if f"files.{key}" in str(error)]
        raise UserError("".join([str(error), *flags])) from None
    for warning in config.warnings:
        notes.print(f"Warning: {warning}")
    print(printable(config.toml))

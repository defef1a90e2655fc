"""`streamfraud init`."""

import re
from pathlib import Path

from streamfraud.autoconfig.draft import draft
from streamfraud.cli.terminal import notes
from streamfraud.errors import UserError
from streamfraud.primitives.text import printable
from streamfraud.settings import Settings
from streamfraud_connectors.files.formats import Source


def init(
    file: Path,
    labels: Path | None,
    columns: dict[str, str | None],
    notation: dict[str, str | None],
    label_keys: dict[str, str],
) -> None:
    keys = {key: columns[key] for key in ("time_unit", "timezone") if columns.get(key)}
    files = Settings.parse(
        {"schema": {"time": "t", "amount": "a", **keys}, "files": notation}
    ).files
    try:
        config = draft(Source(file, files), labels, columns, label_keys)
    except UserError as error:
        flags = [f" (for init: --{key})" for key in notation if f"files.{key}" in str(error)]
        flags += [" (for init: --id)"] * ("schema.id" in str(error))
        flags += [
            f" (for init: --labels-key {k}=COLUMN)"
            for k in re.findall(r"[Ss]et labels\.(\w+)", str(error))
        ]
        raise UserError("".join([str(error), *flags])) from None
    for note in config.notes:
        notes.print(note)
    for warning in config.warnings:
        notes.print(f"Warning: {warning}")
    print(printable(config.toml))

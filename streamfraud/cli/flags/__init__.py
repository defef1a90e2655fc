"""Every command's name, flags and help. Nothing heavy is imported here."""

from pathlib import Path
from typing import Annotated

import typer

File = Annotated[Path, typer.Argument(help="Transactions: CSV, Parquet or JSON Lines.")]
Config = Annotated[Path, typer.Option(help="The TOML config.")]
Labels = Annotated[
    Path | None, typer.Option(help="A separate file of labels, in place of schema.label.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]

"""Commands on a plain table."""

import typer

app = typer.Typer()

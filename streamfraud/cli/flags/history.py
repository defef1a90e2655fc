"""Commands on a file of past transactions."""

from pathlib import Path
from typing import Annotated

import typer

from streamfraud.cli.flags import Config, File, Labels

app = typer.Typer()


@app.command()
def backtest(
    file: File,
    config: Config,
    out: Annotated[Path, typer.Option(help="The folder for the results and the workspace.")],
    labels: Labels = None,
) -> None:
    """Replay history through the engine, and say what it would have caught."""
    from streamfraud.cli.backtest import backtest

    backtest(file, config, out, labels)

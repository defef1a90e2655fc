"""Commands on a file of past transactions."""

from pathlib import Path
from typing import Annotated

import typer

from streamfraud.cli.flags import Config, File, Labels

app = typer.Typer()

Column = Annotated[str | None, typer.Option(help="This column's name, if the guess is wrong.")]
Notation = Annotated[str | None, typer.Option(help="As the key of this name under files.")]
Key = Annotated[str | None, typer.Option(help="As the key of this name under schema.")]


@app.command()
def init(
    file: File,
    labels: Labels = None,
    id: Column = None,
    time: Column = None,
    label: Column = None,
    dates: Notation = None,
    decimal: Notation = None,
    encoding: Notation = None,
    sheet: Notation = None,
    amount: Column = None,
    time_unit: Key = None,
    timezone: Key = None,
    label_keys: Annotated[
        list[str] | None,
        typer.Option("--labels-key", help='A key under labels, as time="Opened" or fraud="".'),
    ] = None,
) -> None:
    """Print a commented config that suits a file."""
    from streamfraud.cli.init import init

    notation = {"dates": dates, "decimal": decimal, "encoding": encoding, "sheet": sheet}
    schema = {"id": id, "time": time, "label": label, "amount": amount}
    keys = dict(pair.partition("=")[::2] for pair in label_keys or ())
    init(file, labels, schema | {"time_unit": time_unit, "timezone": timezone}, notation, keys)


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

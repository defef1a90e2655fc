"""Commands on a file of past transactions."""

from pathlib import Path
from typing import Annotated

import typer

from streamfraud.cli.flags import Config, Labels
from streamfraud.errors import UserError

app = typer.Typer()

File = Annotated[Path | None, typer.Argument(help="Transactions: CSV, Parquet, Excel or JSON.")]
FromTopic = Annotated[
    bool, typer.Option("--from-topic", help="In place of a file, read what Kafka still holds.")
]
Column = Annotated[str | None, typer.Option(help="This column's name, if the guess is wrong.")]
Notation = Annotated[str | None, typer.Option(help="As the key of this name under files.")]
Key = Annotated[str | None, typer.Option(help="As the key of this name under schema.")]


@app.command()
def init(
    file: File = None,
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
    from_topic: FromTopic = False,
    config: Annotated[
        Path | None, typer.Option(help="A file with a kafka table, which is taken over.")
    ] = None,
) -> None:
    """Print a commented config that suits a file or a topic."""
    from streamfraud.cli.init import init

    notation = {"dates": dates, "decimal": decimal, "encoding": encoding, "sheet": sheet}
    schema = {"id": id, "time": time, "label": label, "amount": amount}
    keys = dict(pair.partition("=")[::2] for pair in label_keys or ())
    schema |= {"time_unit": time_unit, "timezone": timezone}
    init(_source(file, from_topic), labels, schema, notation, keys, config)


@app.command()
def backtest(
    file: File = None,
    *,
    config: Config,
    out: Annotated[Path, typer.Option(help="The folder for the results and the workspace.")],
    labels: Labels = None,
    from_topic: FromTopic = False,
) -> None:
    """Replay history through the engine, and say what it would have caught."""
    from streamfraud.cli.backtest import backtest

    backtest(_source(file, from_topic), config, out, labels)


def _source(file: Path | None, from_topic: bool) -> Path | None:
    if bool(file) == from_topic:
        raise UserError("give either a file or --from-topic")
    return file

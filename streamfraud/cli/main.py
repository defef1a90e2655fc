"""Every command's name, flags and help. The work is in the modules beside this one."""

import errno
import sys
from pathlib import Path
from typing import Annotated

import typer

from streamfraud.errors import FatalError, UserError

app = typer.Typer(
    help="Streaming fraud detection with raced class balancing and Hellinger trees.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, secrets among them.
)

File = Annotated[Path, typer.Argument(help="Transactions: CSV, Parquet or JSON Lines.")]
Config = Annotated[Path, typer.Option(help="The TOML config.")]
Labels = Annotated[
    Path | None, typer.Option(help="A separate file of labels, in place of schema.label.")
]


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="Keep the results in this folder.")] = None,
) -> None:
    """Watch the engine learn a simulated stream, suffer a change, race and recover."""
    from streamfraud.cli.demo import demo

    demo(out)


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


@app.command()
def run(
    config: Config,
    accept_gap: Annotated[
        bool, typer.Option("--accept-gap", help="Go on although the workspace and Kafka disagree.")
    ] = False,
) -> None:
    """Score a Kafka topic, learning from its labels, until SIGTERM."""
    from streamfraud.cli.run import run

    run(config, accept_gap)


@app.command()
def replay(
    file: File,
    config: Config,
    rate: Annotated[
        float | None, typer.Option(min=0.001, help="Transactions a second; default: flat out.")
    ] = None,
    labels: Labels = None,
) -> None:
    """Send a file's transactions to Kafka, and its labels when they fall due."""
    from streamfraud.cli.replay import replay

    replay(file, config, rate, labels)


def main() -> None:
    try:
        app()
    except UserError as error:
        _stop(str(error), 2)
    except FatalError as error:
        _stop(str(error), 1)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _stop(f"The disk is full ({error}). Nothing committed is lost: make room and rerun.", 1)
        _stop(str(error), 2)


def _stop(message: str, code: int) -> None:
    print(f"streamfraud: {message}", file=sys.stderr)
    sys.exit(code)

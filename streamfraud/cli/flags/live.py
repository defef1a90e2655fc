"""Commands that run and operate the daemon."""

from typing import Annotated

import typer

from streamfraud.cli.flags import Config, File, Labels

app = typer.Typer()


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

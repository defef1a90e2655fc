"""`streamfraud run`, `serve` and `simulate`: the commands that work until SIGTERM."""

from typing import Annotated, Literal

import typer

from streamfraud.cli.allocators import keep_memory_flat
from streamfraud.cli.options import AcceptGap, Config, TakeOver
from streamfraud.cli.signals import detached, on_hangup, until_signalled

app = typer.Typer()

Replace = Annotated[
    bool, typer.Option("--replace", help="Take over from the running daemon, with no outage.")
]
Detach = Annotated[
    bool,
    typer.Option(
        "--detach", help="Return once the daemon has its workspace, and leave it running."
    ),
]
Follow = Annotated[
    str,
    typer.Option(
        metavar="HOST:PORT",
        help="Be the standby of the primary at this address.",
        show_default=False,
    ),
]


@app.command()
def run(
    config: Config,
    role: Annotated[
        Literal["single", "worker", "learner"],
        typer.Option(help="A fleet has one learner and any number of workers."),
    ] = "single",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="In place of metrics.port.")
    ] = None,
    accept_gap: AcceptGap = False,
    take_over: TakeOver = False,
    replace: Replace = False,
    detach: Detach = False,
    follow: Follow = "",
) -> None:
    """Score a Kafka topic, learning from its labels, until SIGTERM."""
    announce = detached() if detach else lambda: None
    keep_memory_flat()
    # The handlers are installed before the slow imports, so that an early signal is not lost.
    stop, hangup = until_signalled(), on_hangup()
    from streamfraud.cli.run import Start, run

    run(
        config,
        role,
        port,
        accept_gap,
        stop,
        hangup,
        take_over,
        start=Start(replace, follow, announce),
    )


@app.command()
def serve(
    config: Config,
    accept_gap: AcceptGap = False,
    replace: Replace = False,
    detach: Detach = False,
    follow: Follow = "",
) -> None:
    """Decide over HTTP, with no Kafka, until SIGTERM."""
    announce = detached() if detach else lambda: None
    keep_memory_flat()
    stop, hangup = until_signalled(), on_hangup()
    from streamfraud.cli.run import Start, run

    run(config, "serve", None, accept_gap, stop, hangup, start=Start(replace, follow, announce))


@app.command()
def simulate(config: Config) -> None:
    """Send simulated payments and their late labels to Kafka in real time, until SIGTERM."""
    from streamfraud.cli.simulate import simulate

    simulate(config)

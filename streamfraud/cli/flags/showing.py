"""Commands that show the product at work."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path | None, typer.Option(help="Keep the results in this folder.")] = None,
) -> None:
    """Watch the engine learn a simulated stream, suffer a change, race and recover."""
    from streamfraud.cli.demo import demo

    demo(out)

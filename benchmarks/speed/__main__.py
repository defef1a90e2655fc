"""python -m benchmarks.speed [PART...]: each piece of work beside its peer. See docs/speed.md."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from threadpoolctl import threadpool_limits

from benchmarks.speed import (
    backtest,
    boosting,
    cleaning,
    console,
    daemon,
    discovery,
    engine,
    fields,
    fleet,
    forests,
    formats,
    growth,
    inline,
    payment,
    rules,
    subjects,
)

PARTS = {
    part.__name__.rpartition(".")[2]: part
    for part in (
        forests,
        boosting,
        cleaning,
        engine,
        discovery,
        fields,
        rules,
        backtest,
        growth,
        daemon,
        formats,
        payment,
        inline,
        subjects,
        console,
        fleet,
    )
}


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=" ".join(PARTS))] = None,
    work: Annotated[Path | None, typer.Option(help="Keep the trained workspaces here.")] = None,
) -> None:
    """Each part has a folder of its own. Workspaces that several parts need are made beside it."""
    with TemporaryDirectory() as scratch, threadpool_limits(1):
        for name in parts or PARTS:
            with TemporaryDirectory(dir=work or scratch) as folder:
                PARTS[name].measure(Path(folder))


typer.run(main)

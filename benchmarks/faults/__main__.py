"""python -m benchmarks.faults: exactly once, through crashes, on a real broker."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from benchmarks.faults.trial import Trial
from tests.broker.server import Broker


def main(rows: int = 200_000, kills: int = 50, seed: int = 0, replay: bool = True) -> None:
    with TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        audit = Trial(broker, Path(folder), rows, replay).run(kills, seed)
    print(f"{rows:,} transactions, a broker restart, a zombie and {kills} kills")
    for name, value in vars(audit).items():
        print(f"{name.replace('_', ' ')}: {dict(value) if name == 'kills' else value}")
    raise typer.Exit(0 if audit.passed else 1)


typer.run(main)

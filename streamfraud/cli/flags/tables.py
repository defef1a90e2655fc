"""Commands on a plain table."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from streamfraud.cli.flags import Json

app = typer.Typer()


@app.command()
def race(
    file: Annotated[Path, typer.Argument(help="A table: CSV, Parquet or JSON Lines.")],
    label: Annotated[str, typer.Option(help="The column of two classes; the rarer is positive.")],
    classifier: Annotated[
        Literal["hddt", "rf", "svm", "nnet", "nb"],
        typer.Option(help="Hellinger trees, random forest, SVM, neural network or naive Bayes."),
    ] = "hddt",
    metric: Literal["f1", "ap", "auc"] = "f1",
    nominal: Annotated[
        list[str] | None, typer.Option(help="A column whose numbers are codes. May be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 0,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Run every strategy on every fold.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Race the 16 balancing strategies on stratified 10-fold cross-validation."""
    from streamfraud.cli.race import race

    race(file, label, classifier, metric, nominal or [], seed, exhaustive, as_json)

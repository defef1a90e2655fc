"""python -m benchmarks.papers WORK: both papers' tables, as in docs/papers.md."""

from pathlib import Path

import pandas as pd
import typer

from benchmarks.papers import races, trees
from benchmarks.papers.sets import published
from benchmarks.tables import print_table
from benchmarks.tasks import run


def main(work: Path, forest_trees: int = 30) -> None:
    """Finished parts are kept in WORK."""
    index = published()
    first, second = (
        index[index[column].notna()].index for column in ("paper_hddt_auc", "paper_rf_f1")
    )
    done = run(
        work,
        {name: (races.race, name, forest_trees) for name in ["ulb", *second]}
        | {(name, tree): (trees.aucs, name, tree) for name in first for tree in trees.CRITERIA},
    )
    table = pd.DataFrame([done[name, "HDDT"] | done[name, "C4.4"] for name in first], first)
    trees.print_single_trees(table)
    trees.print_ranks(table)
    header = ["Set", "Winner", "F-measure", "Paper", "Saved of 160", "Exhaustive winner", "Loss"]
    print_table("Races", header, [done[name] for name in [*second, "ulb"]])
    trees.draw_skew(work / "skew.png")


if __name__ == "__main__":
    typer.run(main)

"""`streamfraud race`."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.exceptions import ConvergenceWarning

from streamfraud.cli.terminal import notes, print_json, print_table, results
from streamfraud.errors import UserError
from streamfraud.intake.values import as_verdicts
from streamfraud.library.base import Data
from streamfraud.library.classifiers import classifier
from streamfraud.library.racing import RacingClassifier, race_folds
from streamfraud.primitives.compiled import Array
from streamfraud_connectors.files.batch import locate
from streamfraud_connectors.files.tables import read_table


def race(
    file: Path,
    label: str,
    model: str,
    metric: str,
    nominal: list[str],
    seed: int,
    exhaustive: bool,
    as_json: bool,
) -> None:
    table = read_table(file)
    label, *nominal = (table.columns[locate(n, list(table), file)] for n in [label, *nominal])
    y = _classes(table.pop(label))
    if table.columns.empty:
        raise UserError(f"{file} has no column but {label!r}")
    contest = RacingClassifier(classifier(model), metric=metric)
    folds = min(contest.cv, int(np.bincount(y).min()))
    if exhaustive:
        contest.first_test = folds + 1
    warnings.simplefilter("ignore", ConvergenceWarning)
    try:
        data = Data.of(table.astype(dict.fromkeys(nominal, "category")), y)
        for result in race_folds(contest, data, seed):
            left = [entry.candidate for entry in result.table if entry.left_at == result.blocks]
            news = f"; out: {', '.join(left)}" if left else ""
            standing = f"{len(result.running):2} running, {result.winner} leads"
            notes.print(f"fold {result.blocks:2}: {standing}{news}")
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None

    most = folds * len(result.table)
    if as_json:
        facts = {"winner": result.winner, "score": result.score, "evaluations": result.evaluations}
        print_json(
            facts | {"saved": most - result.evaluations, "metric": metric, "table": result.table}
        )
        return
    ranked = sorted(result.table, key=lambda e: (-len(e.scores), bool(e.left_at), -e.mean))
    print_table(
        ["Strategy", f"Mean {metric}", "Folds", "Why it left"],
        ([entry.candidate, entry.mean, len(entry.scores), entry.reason] for entry in ranked),
    )
    results.print(
        f"\n{result.winner} wins with {metric} {result.score:.3f}, in {result.evaluations} of"
        f" {most} evaluations: {most - result.evaluations} saved."
    )


def _classes(labels: pd.Series) -> Array:
    verdicts, unread = as_verdicts(pa.chunked_array([pa.array(labels)]), {})
    y = pd.factorize(labels, sort=True)[0] if unread.any() else verdicts
    if np.any(y < 0):
        raise UserError(f"column {labels.name!r} is empty in {np.sum(y < 0):,} rows")
    if len(kinds := np.unique(y)) != 2:
        raise UserError(f"a race needs two classes, and column {labels.name!r} has {len(kinds):,}")
    return np.asarray(y)

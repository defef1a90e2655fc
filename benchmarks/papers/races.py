"""The second paper: the race with a random forest, against the exhaustive search."""

import numpy as np

from benchmarks.papers.sets import load, published
from streamfraud import RacingClassifier, frace
from streamfraud.library.base import Data
from streamfraud.library.classifiers import classifier
from streamfraud.library.racing import race_folds


def race(name: str, trees: int) -> list[object]:
    """Every evaluation is seeded, so the race is read off the exhaustive search's table."""
    search = RacingClassifier(classifier("rf", trees, jobs=1), first_test=11)
    *_, whole = race_folds(search, Data.of(*load(name)), seed=0)
    table = {entry.candidate: entry.scores for entry in whole.table}
    raced = frace(lambda strategy, fold: table[strategy][fold], table, range(10), first_test=2)
    score, paper = float(np.mean(table[raced.winner])), published()["paper_rf_f1"].get(name, "")
    saved = whole.evaluations - raced.evaluations
    return [name, raced.winner, score, paper, saved, whole.winner, whole.score - score]

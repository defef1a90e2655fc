"""The first paper: ten methods by 5x2 cross-validation, their ranks, and its picture of skew."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

import streamfraud
from benchmarks.papers.sets import load, published
from benchmarks.tables import print_table

CRITERIA = {"HDDT": "hellinger", "C4.4": "gain_ratio"}
_TIE = 0.0025
_APART = 2.5


def aucs(name: str, tree: str) -> dict[str, float]:
    options = {"criterion": CRITERIA[tree], "random_state": 0}
    single = streamfraud.HellingerTreeClassifier(**options)
    methods = {
        "Single": single,
        "Bagged": streamfraud.HellingerBaggingClassifier(**options),
        "Majority-bagged": streamfraud.HellingerBaggingClassifier(balanced=True, **options),
        "Boosted": streamfraud.HellingerBoostingClassifier(**options),
        "Wrapped": streamfraud.SamplingWrapperClassifier(single, random_state=0),
    }
    folds, (X, y) = RepeatedStratifiedKFold(n_splits=2, n_repeats=5, random_state=0), load(name)
    return {
        f"{method} {tree}": cross_val_score(
            model, X, y, scoring="roc_auc", cv=folds, error_score="raise"
        ).mean()
        for method, model in methods.items()
    }


def print_single_trees(table: pd.DataFrame) -> None:
    papers = published().loc[table.index]
    lines = pd.DataFrame({"HDDT": table["Single HDDT"], "Paper": papers["paper_hddt_auc"]})
    lines["Gap"] = (lines["HDDT"] - lines["Paper"]).abs()
    lines["C4.4"], lines["Paper's"] = table["Single C4.4"], papers["paper_c44_auc"]
    lines.loc["Mean"] = lines.mean()
    print_table("Single trees", ["AUC", *lines], lines.itertuples())


def print_ranks(table: pd.DataFrame) -> None:
    """Friedman's test, then Holm's procedure on each method against the best."""
    lead = table.to_numpy()[:, None, :] - table.to_numpy()[:, :, None]
    ranks = (lead > _TIE).sum(axis=2) + ((abs(lead) <= _TIE).sum(axis=2) + 1) / 2
    (sets, k), means = table.shape, pd.Series(ranks.mean(axis=0), table.columns).sort_values()
    friedman = stats.chi2.sf(12 * sets / (k * (k + 1)) * ((means - (k + 1) / 2) ** 2).sum(), k - 1)
    p = 2 * stats.norm.sf((means - means.iloc[0])[:0:-1] / np.sqrt(k * (k + 1) / (6 * sets)))
    holm = ["", *np.maximum.accumulate(p * np.arange(k - 1, 0, -1)).clip(max=1)[::-1]]
    lines = zip(
        means.index, means.map("{:.2f}".format), table.mean()[means.index], holm, strict=True
    )
    print_table(
        f"Ranks (Friedman p = {friedman:.1g})", ["Method", "Mean rank", "Mean AUC", "Holm p"], lines
    )


def draw_skew(path: Path) -> None:
    figure, ratios = Figure((7, 3.6), layout="constrained"), [1, 2, 5, 10, 20, 50, 100]
    axes = figure.subplots()
    for tree, criterion in CRITERIA.items():
        cuts = [_first_cut(criterion, ratio) for ratio in ratios]
        axes.plot(ratios, cuts, marker="o", label=tree)
        print(f"First split of {tree}: {np.round(cuts, 2).tolist()} at {ratios} to 1")
    axes.axhline(_APART / 2, color="grey", linestyle=":", label="Best for AUC")
    axes.set(xscale="log", xlabel="Common rows per rare row", ylabel="First split")
    axes.set(title=f"Two Gaussians, at 0 (common) and {_APART} (rare)")
    axes.set_xticks(ratios, map(str, ratios))
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def _first_cut(criterion: str, ratio: int, rare: int = 2000) -> float:
    """Each class stands at its quantiles, so that no sampling noise moves the split."""
    common, scarce = (stats.norm.ppf((np.arange(n) + 0.5) / n) for n in (ratio * rare, rare))
    X, y = np.append(common, scarce + _APART)[:, None], np.repeat([0, 1], [len(common), rare])
    rules = streamfraud.HellingerTreeClassifier(criterion=criterion).fit(X, y).rules()
    return float(rules.split("<= ")[1].split()[0].rstrip(":"))

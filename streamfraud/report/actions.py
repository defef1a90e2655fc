"""Adds up the actions taken: their money, the declines, each rule, and other thresholds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from streamfraud.events import ACTIONS, APPROVE, DECLINE, FRAUD, LEGITIMATE, REVIEW, VOID
from streamfraud.ledger.served import actions_of
from streamfraud.primitives.compiled import Array
from streamfraud.report import holdout
from streamfraud.report.money import Sums, guessed_costs, priced, sums, worth
from streamfraud.report.settled import Judged
from streamfraud.settings import Settings

_THRESHOLDS = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])


class Tally:
    """Where it is `estimating`, a declined payment without an outcome is fraud as far as a holdout,
    or else its score, says. A backtest has no need to, as it knows.

    A batch may say by the fact `refused` which rows were really declined, if not by its actions.
    """

    def __init__(self, settings: Settings, estimating: bool) -> None:
        self._settings, self._estimating = settings, estimating
        self._counts, self._known, self._declines = Counter[str](), Sums(), Sums()
        self._guessed: dict[tuple[bool, int], Array] = defaultdict(lambda: np.zeros(4))
        self._bands = np.zeros((4, len(_THRESHOLDS) + 1))
        self._rules: dict[str, Sums] = {rule.name: Sums() for rule in settings.rules}
        self._held: list[Array] = []

    def counting(self, batches: Iterable[Judged]) -> Iterator[Judged]:
        for batch in batches:
            self.add(batch)
            yield batch

    def add(self, batch: Judged) -> None:
        served, outcome, facts = batch
        actions, scores = actions_of(served), served["score"].to_numpy()
        value = worth(facts.get("amount", np.zeros(len(served))))
        fraud, known = outcome == FRAUD, (outcome == FRAUD) | (outcome == LEGITIMATE)
        held = served["holdout"].to_numpy()
        self._counts.update(
            dict(zip(ACTIONS, np.bincount(actions, minlength=3).tolist(), strict=True))
        )
        self._counts["holdout"] += int(held.sum())
        self._known.update(sums(actions[known], fraud[known], value[known]))
        self._count_rules(batch, value)

        chance = facts.get("chance", served["chance"].to_numpy())
        hidden = (outcome == VOID) & self._estimating
        hidden &= facts.get("refused", actions == DECLINE) | (served["own"].to_numpy() != APPROVE)
        unscored, drawn = np.isnan(scores), (chance > 0) & (chance < 1)
        self._counts["unjudged"] += int(np.sum(hidden & unscored))
        for measured in (False, True):
            for action in (APPROVE, REVIEW, DECLINE):
                rows = hidden & ~unscored & (drawn == measured) & (actions == action)
                p, own = scores[rows], value[rows]
                self._guessed[measured, action] += len(p), own.sum(), p.sum(), p @ own
        rows = ~unscored & (known | hidden)
        p, band = (
            np.where(known, fraud, scores)[rows],
            _THRESHOLDS.searchsorted(scores[rows], "right"),
        )
        for at, weights in enumerate([np.ones(len(p)), value[rows], p, p * value[rows]]):
            self._bands[at] += np.bincount(band, weights, self._bands.shape[1])

        rows = drawn & ~facts.get("holdout", held) & (known | hidden)
        self._declines.update(sums(np.full(rows.sum(), DECLINE), fraud[rows], value[rows]))
        rows, card = facts.get("holdout", held) & known, facts.get("card", facts["key"])
        self._held.append(np.rec.fromarrays([v[rows] for v in (fraud, chance, value, card)]))

    def summary(self) -> dict[str, Any]:
        measure, total, estimated = self._holdout(), Sums(self._known), Counter[str]()
        for (drawn, action), (count, value, frauds, fraud_value) in self._guessed.items():
            if count and drawn and measure:
                frauds = count * measure["precision"]["estimate"]
                fraud_value = value * (measure["value_share"] or measure["precision"])["estimate"]
            estimated["by_holdout" if drawn and measure else "by_score"] += int(count)
            total.update(_grouped(action, count, value, frauds, fraud_value))
        found, rest = priced(total, self._settings), self._bands[:, ::-1].cumsum(axis=1)[:, ::-1]
        return {
            **{name: self._counts[name] for name in (*ACTIONS, "holdout", "unjudged")},
            "settled": found,
            "estimated_by_holdout": estimated["by_holdout"],
            "estimated_by_score": estimated["by_score"],
            "guessed_costs": guessed_costs(self._settings),
            "holdout_measure": measure,
            "tradeoff": [
                {"threshold": float(threshold)} | priced(_grouped(DECLINE, *above), self._settings)
                for threshold, above in zip(_THRESHOLDS, rest.T[1:], strict=True)
                if self._bands[0].any()
            ],
            "rules": [self._rule(name, counts) for name, counts in self._rules.items()],
        }

    def _holdout(self) -> dict[str, Any] | None:
        """Of the declines that it was drawn from."""
        if not self._held:
            return None
        held, declines = np.concatenate(self._held), self._declines
        fraud, chance, value, card = (held[name] for name in held.dtype.names or ())
        if not (precision := holdout.share(fraud, 1 / chance, card)):
            return None
        by_value, at_stake = (
            holdout.share(fraud, value / chance, card),
            declines["fraud_value"] + declines["good_value_declined"],
        )
        truth = {
            "true_precision": declines["frauds"] / (declines["declines"] or 1),
            "true_value": declines["fraud_value"],
        }
        return {
            "payments": len(held),
            "cards": len(np.unique(card)),
            "declines": int(declines["declines"]),
            "precision": precision,
            "value_share": by_value,
            "value_prevented": by_value and {end: v * at_stake for end, v in by_value.items()},
            "value_let_through": float(value @ fraud),
        } | ({} if self._estimating else truth)

    def _count_rules(self, batch: Judged, value: Array) -> None:
        served, outcome, _ = batch
        hits = served["hits"].combine_chunks()
        rows, names = pc.list_parent_indices(hits).to_numpy(), hits.flatten()
        fraud, good = outcome[rows] == FRAUD, outcome[rows] == LEGITIMATE
        passed = served["own"].to_numpy()[rows] == APPROVE
        decided = pc.equal(served["rule"].take(rows), names).fill_null(False).to_numpy()
        columns = {"hits": 1, "decided": decided, "frauds": fraud, "good": good}
        for side, own in [("passed", passed), ("flagged", ~passed)]:
            columns |= {f"frauds_{side}": fraud & own, f"good_{side}": good & own}
            columns[f"fraud_value_{side}"] = fraud * own * value[rows]
        table = pd.DataFrame(columns, index=names.to_pandas()).groupby(level=0).sum()
        for name, counts in table.to_dict("index").items():
            self._rules.setdefault(name, Sums()).update(counts)

    def _rule(self, name: str, counts: Sums) -> dict[str, Any]:
        """It makes a change where it stops what the thresholds passed, or the reverse."""
        rule = next((rule for rule in self._settings.rules if rule.name == name), None)
        side, judged = (
            "flagged" if rule and rule.action == "approve" else "passed",
            counts["frauds"] + counts["good"],
        )
        return {
            "name": name,
            **(rule.model_dump() if rule else {"when": None, "action": None, "shadow": False}),
            **{key: counts[key] for key in ("hits", "decided", "frauds", "good")},
            "precision": counts["frauds"] / judged if judged else None,
            **{
                f"{key}_changed": counts[f"{key}_{side}"]
                for key in ("frauds", "good", "fraud_value")
            },
        }


def _grouped(action: int, count: float, value: float, frauds: float, fraud_value: float) -> Sums:
    """Of payments that are known only in all."""
    counts, values = (
        np.array([frauds, count - frauds]),
        np.array([fraud_value, value - fraud_value]),
    )
    return sums(np.full(2, action), np.array([1, 0]), values, counts)


def against_incumbent(rows: pd.DataFrame, settings: Settings) -> dict[str, Any]:
    """On the scored rows. Without its own cut-offs, it takes as many of each action as we did."""
    cuts, score, ours = settings.incumbent, rows["incumbent"], rows["action"].to_numpy()
    if cuts.model_fields_set:
        reached = [score >= (np.inf if at is None else at) for at in (cuts.review, cuts.decline)]
    else:
        rank = score.rank(ascending=False, method="first", na_option="bottom")
        reached = [rank <= np.sum(ours >= action) for action in (REVIEW, DECLINE)]
    theirs, fraud = np.where(reached[1], DECLINE, reached[0]), rows["fraud"].to_numpy()
    value = worth(rows["amount"] if "amount" in rows else np.zeros(len(rows)))
    sides = {"ours": ours, "theirs": theirs}
    found = {side: priced(sums(own, fraud, value), settings) for side, own in sides.items()}
    return found | {"own_cutoffs": bool(cuts.model_fields_set)}

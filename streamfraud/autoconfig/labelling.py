"""Finds which payments were fraud and when that was known, and which had no outcome."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.autoconfig.guess import Guess, spelt
from streamfraud.autoconfig.leaks import is_status
from streamfraud.autoconfig.sample import Column
from streamfraud.errors import UserError
from streamfraud.events import FRAUD
from streamfraud.expressions.syntax import quoted
from streamfraud.intake.values import as_mask
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.settings import Settings
from streamfraud_connectors.files import vocabulary as usual
from streamfraud_connectors.files.batch import words
from streamfraud_connectors.files.history import open_history
from streamfraud_connectors.files.reasons import classify


@dataclass(frozen=True)
class Labelling:
    """Which sampled rows are fraud, and how long each dated label took."""

    fraud: Array | None
    delays: Array


def label_within(guess: Guess, given: str | None, times: Array) -> Labelling:
    fraud = _flag(guess, given)
    if fraud is None:
        fraud = _reason(guess)
    dated = _report_date(guess, fraud, times)
    known = np.full(len(times), NEVER) if dated is None else np.asarray(dated.dates)
    if dated:
        guess.assign("label_time", dated)
    if fraud is None and dated:
        fraud = known != NEVER
        guess.notes.append(f"A row with a date in {dated.name!r} is a fraud, known on that date.")
    if fraud is None and (fraud := _disputed_status(guess)) is None:
        guess.doubts.append(
            "No column looks like a label. Name one with --label, or give --labels."
        )
    return Labelling(fraud, (known - times)[(known != NEVER) & (times != NEVER)])


def label_by_file(guess: Guess, labels: Path, id: Column | None, stride: int) -> Labelling:
    """Joins them as a backtest will."""
    source, config = guess.columns[0].source, dict(guess.config)
    stand_in = {"derived": guess.schema.get("derived", {}) | {"$": "0"}, "numeric": ["$"]}
    settings = Settings.parse(config | {"schema": guess.schema | stand_in})
    with open_history(source.path, settings, labels) as history:
        found = history.chargebacks
    assert found
    table, matched = found.labels, found.paid != NEVER
    if not matched.any():
        raise UserError(
            f"none of the {len(table):,} labels in {labels} names a transaction; see --id"
        )
    is_fraud, known = table["label"].to_numpy() == FRAUD, table["time"].to_numpy()
    guess.notes.append(
        f"{matched.sum():,} of {len(table):,} labels match a transaction;"
        f" {np.sum(matched & is_fraud):,} of those say fraud."
    )
    guess.doubts += found.warnings
    guess.config["labels"] |= found.keys
    ids = id.text if id else pa.array(np.arange(len(guess.columns[0].text)) * stride).cast("string")
    fraud = as_mask(pc.is_in(ids, table["id"].filter(is_fraud).combine_chunks()))
    reports = is_fraud & matched & (known != NEVER) & ~table["review"].to_numpy()
    return Labelling(fraud, (known - found.paid)[reports])


def find_declined(guess: Guess) -> None:
    tests = []
    for column in guess.columns:
        if is_status(column) and (test := _is_one_of(column, usual.DECLINED)):
            tests.append(test)
        elif column.words - {"is", "was"} == {"declined"} and column.frauds is not None:
            tests.append(quoted(column.name))
    if tests:
        guess.schema["declined"] = " or ".join(tests)
        guess.notes.append(f"A payment has no outcome where {guess.schema['declined']}.")


def _flag(guess: Guess, given: str | None) -> Array | None:
    flags = [column for column in guess.free if column.frauds is not None]
    called = [c for c in flags if c.words & (usual.LABEL | usual.DISPUTE) and c.distinct <= 3]
    called = [c for c in called if not c.words & (usual.BEFORE | usual.REASON | {"flagged"})]
    rare = [c for c in flags if np.mean(np.asarray(c.frauds)) < 0.2 and not c.words & usual.AFTER]
    if given:
        label = guess.named(given)
        if label.frauds is None:
            if label.has_dates or label.words & usual.REASON:
                label.words.add("dispute")  # The user says that it is one, whatever it is called.
                return None
            raise UserError(f"column {label.name!r} does not mark some rows 1, true, yes or fraud")
    elif called:
        label = min(called, key=lambda c: ("fraud" not in c.name.lower(), len(c.name)))
    elif len(rare) == 1 and not any(column.words & usual.DISPUTE for column in guess.free):
        label = rare[0]
        guess.doubts.append(
            f"Check the label: {label.name!r} is just the only rare yes-or-no column."
        )
    else:
        return None
    guess.assign("label", label)
    return label.frauds


def _reason(guess: Guess) -> Array | None:
    for column in guess.free:
        if column.words & usual.DISPUTE and column.words & usual.REASON:
            taken, guessed = classify(column.values)
            if any(taken.values()):
                guess.assign("label", column)
                guess.config["labels"]["spellings"] = taken
                guess.doubts += ["Check how [labels.spellings] takes each reason."] * bool(guessed)
                frauds = pa.array([reason for reason in taken if taken[reason]])
                return as_mask(pc.is_in(pc.utf8_lower(column.text), frauds))
    return None


def _report_date(guess: Guess, fraud: Array | None, times: Array) -> Column | None:
    """Of the dates that only disputed payments have, the one that comes soonest after them."""
    found = {}
    for column in guess.free:
        if column.words & usual.LATER or column.filled > len(times) / 2 or not column.has_dates:
            continue
        has = column.dates != NEVER
        fits = fraud is not None and has[fraud].mean() > 0.9 and fraud[has].mean() > 0.9
        if has.any() and (fits or column.words & usual.DISPUTE):
            found[column] = np.median((column.dates - times)[has])
    return min(found, key=found.__getitem__, default=None)


def _disputed_status(guess: Guess) -> Array | None:
    for column in filter(is_status, guess.free):
        if test := _is_one_of(column, usual.DISPUTE):
            guess.schema["label"] = guess.derive("disputed", test)
            guess.doubts.append(f"Every row where {test} was taken for a fraud.")
            values = pa.array(_having(column, usual.DISPUTE))
            return as_mask(pc.is_in(pc.utf8_lower(column.text), values))
    return None


def _having(column: Column, vocabulary: set[str]) -> list[str]:
    return sorted(value for value in column.spellings if vocabulary & set(words(value)))


def _is_one_of(column: Column, vocabulary: set[str]) -> str:
    values = ", ".join(map(spelt, _having(column, vocabulary)))
    return values and f"lower({quoted(column.name)}) in ({values})"

"""Finds the amount, and sees to it that it is in one currency."""

import json

import numpy as np
import pyarrow.compute as pc

from streamfraud.autoconfig.guess import Guess
from streamfraud.autoconfig.sample import Column
from streamfraud.expressions.syntax import quoted
from streamfraud_connectors.files import vocabulary as usual
from streamfraud_connectors.files.notation import Notation

_NOT_THE_AMOUNT = usual.PART | usual.AFTER | usual.LABEL | usual.BEFORE | usual.CURRENCY


def find_amount(guess: Guess, given: str | None) -> None:
    numeric = [c for c in guess.free if c.numbers is not None and c.filled]
    amounts = [c for c in numeric if c.words & set(usual.AMOUNT) or c.mostly(r"\p{Sc}")]
    amounts = sorted((c for c in amounts if not c.words & _NOT_THE_AMOUNT), key=_rank)
    if not (amount := guess.named(given) if given else next(iter(amounts), None)):
        guess.doubts.append("No column looks like the amount; see --amount.")
        return
    currencies = [c for c in guess.free if c.words & usual.CURRENCY and c.numbers is None]
    mixed = [column for column in currencies if len(column.spellings) > 1]
    mixed = sorted(mixed, key=lambda column: len(column.words))[:1]
    converted = [
        c for c in amounts if c.words & usual.CONVERTED and c.filled >= 0.9 * amount.filled
    ]
    if mixed and converted and not given:
        for column in amounts:
            if not column.words & usual.CONVERTED:
                guess.leave_out(
                    column, f"it is in several currencies; {converted[0].name!r} is not"
                )
        amount = converted[0]
    guess.assign("amount", amount)
    if mixed and not amount.words & usual.CONVERTED:
        _ask_for_rates(guess, mixed[0].name, mixed[0].spellings)
    elif len(codes := _codes_within(amount)) > 1:
        _split(guess, amount, codes)
    if amount.numbers is not None and np.mean(amount.numbers < 0) > 0.5:
        guess.doubts.append(
            f"Most of {amount.name!r} is negative, which counts as a refund. If those are the"
            f" payments, derive the amount as -{quoted(amount.name)}."
        )


def _rank(column: Column) -> tuple[int, ...]:
    """The plainest name first."""
    places = [at for at, word in enumerate(usual.AMOUNT) if word in column.words]
    return not places, len(column.words - {*usual.AMOUNT, *usual.PAYMENT}), min(places, default=0)


def _codes_within(amount: Column) -> set[str]:
    notation, table = Notation(amount.source, [amount.name], []), amount.table
    notation.observe(table)
    notation.rewrite(table)
    return notation.currencies[amount.name]


def _split(guess: Guess, amount: Column, codes: set[str]) -> None:
    """Each cell has its own currency beside the number."""
    cell, comma = quoted(amount.name), amount.mostly(r",\d\d?\D*$", 0.1)
    digits = f"regexp_replace({cell}, '[^0-9{',' if comma else '.'}-]', '', 'g')"
    guess.schema["amount"] = guess.derive(
        "number", f"replace({digits}, ',', '.')" if comma else digits
    )
    currency = guess.derive(
        "currency", rf"regexp_extract({cell}, '[A-Z]{{0,2}}\p{{Sc}}|[A-Za-z]{{3}}')"
    )
    shares = {
        code: pc.match_substring(amount.text, code, ignore_case=True).true_count for code in codes
    }
    _ask_for_rates(guess, currency, sorted(shares, key=lambda code: (-shares[code], code)))


def _ask_for_rates(guess: Guess, currency: str, codes: list[str]) -> None:
    main, *others = codes
    guess.schema |= {"currency": currency, "rates": {main: 1}}
    guess.hints["schema.rates"] += [
        f"{json.dumps(code, ensure_ascii=False)} = ..." for code in others
    ]
    guess.doubts.append(
        f"The amounts are in {len(codes)} currencies. Give each one's worth in {main.upper()} under"
        f" [schema.rates]. Until then those in {', '.join(others[:5]).upper()} count as missing."
    )

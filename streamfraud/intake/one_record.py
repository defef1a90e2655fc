"""Takes in one record as plain values, and gives exactly what `Intake` gives for its row."""

import re
from collections.abc import Callable
from struct import Struct
from typing import Any

import numpy as np

from streamfraud.config import Settings
from streamfraud.domain.payments import Payment
from streamfraud.expressions.kinds import NUMBER, TIME
from streamfraud.intake.amounts import Converter
from streamfraud.intake.intake import EARLIEST, LARGEST, ROUNDED, RULES, Intake
from streamfraud.intake.one_derived import derive
from streamfraud.intake.one_keys import write_keys
from streamfraud.intake.one_value import RecordRow
from streamfraud.intake.values import cleaned_words
from streamfraud.primitives.program import Program
from streamfraud.primitives.source import as_list

_is_rounded = re.compile(ROUNDED, re.ASCII).match


class RecordIntake:
    """The plan by which one record becomes a `Payment`. It is for one thread.

    `payment` takes a record's values and the time now. It returns None for a record that `Intake`
    rejects, and `Intake` can then say why.
    """

    def __init__(self, settings: Settings, intake: Intake) -> None:
        self._settings, self._fields, self._intake = settings, settings.fields, intake
        self._listed = intake.rules.text_facts
        self._converter, self._row = Converter(self._fields), RecordRow(self._fields, "now")
        self.payment: Callable[[dict[str, Any], int], Payment | None] = self._compiled()

    def _compiled(self) -> Callable[..., Any]:
        row, fields, intake = self._row, self._fields, self._intake
        derive(row, fields, intake.deriver)
        if where := fields.conditions.get("where"):
            row.add(f"if {where.one(row)} != 1: return None")
        time, latest = row.field(fields.time, TIME), f"now + {self._settings.limits.future:d}"
        row.add(
            f"id = {row.text(intake.id)}",
            f"if not (id and {EARLIEST} <= {time} <= {latest}): return None",
            f"if {self._unfit('id', is_token=True)}: return None",
            f"time, is_unconverted, shown = int({time}), False, None",
        )
        numbers = [self._write_number(name) for name in fields.numbers]
        words = {name: self._write_text(name) for name in fields.texts}
        if fields.converts_amount:
            currency = row.text(fields.currency) if fields.currency else row.name_of("")
            converted = row.call(self._convert, numbers[0], currency, "faulty")
            row.add(f"{numbers[0]}, is_unconverted = {converted}")
        shown = [f"{row.name_of(name)}: {t.one(row)}" for name, t in intake.shown.terms.items()]

        # Rules read the time and the numbers as they are after cleaning.
        for name, number in zip(fields.numbers, numbers, strict=True):
            row.assign(name, row.as_raw(number, NUMBER))
            row.known(name, NUMBER, number)
        row.assign(fields.time, row.as_raw(time, TIME))
        row.known(fields.time, TIME, time)
        row.add("bad = False")
        facts = {name: term.one(row) for name, term in intake.rules.facts.items()}
        facts |= write_keys(row, self._settings, intake, words, {n: facts[n] for n in self._listed})
        if shown:
            sealed = row.call(intake.shown.sealed_one, f"{{{', '.join(shown)}}}", "key")
            row.add(f"shown = {sealed}")
        checksum = self._write_checksum(facts, numbers)
        fault = f"{row.call(self._first_fault, 'faulty')} if faulty or bad else None"
        parts = ["id", "key", "time", "time", as_list(numbers), "nominals", "keys", checksum]
        parts += [as_list(facts.values()), "listed", "draw", "is_unconverted", "written_keys"]
        parts += ["shown", fault if intake.computes else "None"]
        return row.compiled(returning=row.call(Payment, *parts))

    def _write_number(self, name: str) -> str:
        self._row.add("bad = False")
        number = self._row.let(self._row.field(name, NUMBER))
        self._write_fault(name, f"bad or abs({number}) > {LARGEST}", f"{number} = nan")
        return number

    def _write_text(self, name: str) -> str:
        word = self._row.let(self._row.text(name))
        is_unfit = self._unfit(word, is_token=name not in self._fields.categorical)
        self._write_fault(name, f"{word} and {is_unfit}", f"{word} = None")
        return word

    def _write_fault(self, name: str, test: str, blanking: str) -> None:
        """A bad value of the record's own has it rejected. A derived one is only left blank."""
        blanking += f"; faulty.add({self._row.name_of(name)})"
        self._row.add(f"if {test}: {blanking if name in self._fields.derived else 'return None'}")

    def _unfit(self, text: str, is_token: bool) -> str:
        most = self._settings.limits.text_bytes
        tests = [f"len({text}) > {most // 4} and len({text}.encode()) > {most:d}"]
        tests += [f"'E+' in {text} and {self._row.call(_is_rounded, text)}"] * is_token
        return f"({' or '.join(tests)})"

    def _convert(self, amount: float, currency: str | None, faulty: set[str]) -> tuple[float, bool]:
        """Returns the converted amount, and whether converting it failed."""
        worth = self._converter.one(amount, currency and cleaned_words(currency))
        failed = worth != worth and amount == amount
        (faulty.add if failed else faulty.discard)(self._fields.currency or self._fields.numbers[0])
        return worth, failed

    def _first_fault(self, faulty: set[str]) -> str:
        deriver, fields = self._intake.deriver, self._fields
        order = [*deriver.aliases, *deriver.derived, fields.currency or fields.amount]
        return next((name for name in order if name and name in faulty), RULES)

    def _write_checksum(self, facts: dict[str, str], numbers: list[str]) -> str:
        row, checksums, program = self._row, self._intake.checksums, Program()
        layout = Struct(f"{len(checksums.facts)}d{len(numbers)}f")
        buffer, out = np.zeros(layout.size, np.uint8), np.zeros(1, np.uint64)
        summed, own = np.split(buffer, [8 * len(checksums.facts)])
        checksums.plan(program, own.view("f4")[None], summed.view("f8")[None], out)
        values = [*(facts[name] for name in checksums.facts), *numbers]
        row.add(
            f"try: {row.call(layout.pack_into, row.name_of(buffer.data), '0', *values)}",
            "except OverflowError: return None",
            row.call(program.run),
        )
        return row.call(out.item)

"""Writes the code that adds the derived fields to one record, as `Deriver` does to a batch."""

from streamfraud.config.schema import Schema
from streamfraud.expressions.terms import Term
from streamfraud.intake.characters import visible
from streamfraud.intake.deriving import Deriver, given
from streamfraud.intake.one_value import RecordRow


def derive(row: RecordRow, fields: Schema, deriver: Deriver) -> None:
    """The code also makes the set `faulty`, of the names of the fields that had a bad value."""

    def computed(name: str, term: Term) -> str:
        row.add("bad = False")
        value = term.one(row)
        row.add(f"if bad: faulty.add({row.name_of(name)})")
        return row.let(row.as_raw(value, term.type))

    def either(first: str, second: str) -> str:
        return row.let(f"{second} if {first} is None else {first}")

    row.add("faulty = set()")
    others = {name: computed(name, term) for name, term in deriver.aliases.items()}
    if fields.time in deriver.derived:
        others[fields.time] = either(row.raw(given(fields.time)), others.get(fields.time, "None"))
    for name, other in others.items():
        if name not in deriver.derived:
            row.assign(name, either(other, row.raw(name)))
    for name in sorted(deriver.worded):
        text = row.raw(name)
        may_differ = f"type({text}) is str and not {text}.isascii()"
        row.assign(name, f"({row.call(visible, text)} or None) if {may_differ} else {text}")
    for name, term in deriver.derived.items():
        value = computed(name, term)
        row.assign(name, either(others[name], value) if name in others else value)

"""The section that says what the fields of the user's records mean."""

import re
from functools import lru_cache
from itertools import chain
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, Field, field_validator, model_validator

from streamfraud.config.section import Name, Positive, Section, suggest
from streamfraud.expressions.derivation import Derivation
from streamfraud.expressions.kinds import ANY, BOOLEAN, NUMBER, TIME
from streamfraud.expressions.terms import Term
from streamfraud.primitives.currencies import AmountUnit, currency_key

_PLACEHOLDERS = ("unknown", "undefined", "none", "n/a", "-", "?", "0.0.0.0", "::")
_TIME_CODES = set("aAbBdfHIjmMpSyYz")


@lru_cache(maxsize=16)
def _derivation(*tables: tuple[tuple[str, Any], ...]) -> Derivation:
    """Compile and cache here, not on the settings, because those are pickled for the trainer."""
    return Derivation(*map(dict, tables))


def _known_zone(zone: str) -> str:
    if zone != "UTC" and zone not in available_timezones():
        raise ValueError(f"unknown time zone; {suggest(zone, sorted(available_timezones()))}")
    return zone


Zone = Annotated[str, AfterValidator(_known_zone)]


class Schema(Section):
    """`[schema]`: the role of each field, and the fields that are derived from them."""

    id: Name | None = None
    time: Name
    time_unit: Literal["s", "ms", "us", "ns", "m", "h", "d", "excel"] = "s"
    time_format: Name | None = None
    timezone: Zone = "UTC"
    timezone_names: dict[Name, Zone] = Field({}, max_length=200)
    amount: Name | None = None
    amount_unit: AmountUnit = "major"
    label: Name | None = None
    label_time: Name | None = None
    status: Name | None = None
    incumbent: Name | None = None
    numeric: tuple[Name, ...] = Field((), max_length=1000)
    categorical: tuple[Name, ...] = Field((), max_length=200)
    entities: dict[Name, Name | Annotated[tuple[Name, ...], Field(min_length=1, max_length=8)]] = (
        Field({}, max_length=8)
    )
    placeholders: tuple[Name, ...] = Field(_PLACEHOLDERS, max_length=1000)
    derived: dict[Name, Name] = Field({}, max_length=200)
    aliases: dict[Name, Name] = Field({}, max_length=1200)
    where: Name | None = None
    declined: Name | None = None
    currency: Name | None = None
    rates: dict[Name, Positive] = Field({}, max_length=1000)

    @property
    def derivation(self) -> Derivation:
        times = dict.fromkeys(filter(None, [self.time, self.label_time]), TIME)
        numbers = dict.fromkeys(filter(None, [*self.numbers, self.incumbent]), NUMBER)
        others = filter(None, [self.id, self.label, self.status, self.currency, *self.texts])
        roles = dict.fromkeys(others, ANY) | times | numbers
        return _derivation(*(tuple(t.items()) for t in (self.derived, self.aliases, roles)))

    @property
    def conditions(self) -> dict[str, Term]:
        """The compiled `where` and `declined` expressions, if they are set."""
        texts, derivation = {"where": self.where, "declined": self.declined}, self.derivation
        return {
            key: derivation.compile(key, derivation.parse(key, text), wanted=BOOLEAN)
            for key, text in texts.items()
            if text
        }

    @property
    def converts_amount(self) -> bool:
        """Whether the stored amount differs from the one in the record."""
        return bool(self.amount and (self.currency or self.amount_unit != "major"))

    @property
    def entity_fields(self) -> dict[str, tuple[str, ...]]:
        return {name: (f,) if isinstance(f, str) else f for name, f in self.entities.items()}

    @property
    def hidden(self) -> set[str]:
        """The categories that are entities too, and so are stored only as hashes."""
        return {name for name in self.categorical if (name,) in self.entity_fields.values()}

    @property
    def numbers(self) -> list[str]:
        """The numeric fields, the amount first."""
        return list(dict.fromkeys(filter(None, [self.amount, *self.numeric])))

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys([*chain(*self.entity_fields.values()), *self.categorical]))

    @property
    def key_names(self) -> list[str]:
        """A name for each of a transaction's keys: its entities', then its categories'."""
        return [*(f"entity {n}" for n in self.entities), *(f"field {n}" for n in self.categorical)]

    @field_validator("time_format")
    @classmethod
    def _strptime(cls, form: str | None) -> str | None:
        codes = re.findall(r"%(.?)", (form or "%Y").replace("%%", ""))
        if not {"Y", "y"} & set(codes) or sorted(codes) != sorted(set(codes) & _TIME_CODES):
            raise ValueError('write it in strptime\'s codes, each once, like "%d/%m/%Y %H:%M:%S"')
        return form

    @model_validator(mode="after")
    def _learnable(self) -> Self:
        features = [*self.numbers, *self.texts]
        if not features:
            raise ValueError("nothing to learn from: set amount, numeric, categorical or entities")
        if self.id == self.time:
            raise ValueError(f"{self.time!r} cannot be both the id and the time")
        if self.label in features:
            raise ValueError(f"{self.label!r} is the label, so it cannot be a feature")
        if self.label_time and self.label_time in [self.id, self.time, self.label, *features]:
            raise ValueError(f"{self.label_time!r} dates the label, so it can have no other role")
        if len(set(self.categorical)) < len(self.categorical):
            raise ValueError("categorical names a field twice")
        for field in set(self.numbers) & set(self.texts):
            raise ValueError(f"{field!r} cannot be both a number and a category or an entity")
        for field in {self.id or "id", self.time} & set(features):
            raise ValueError(f"{field!r} is the id or the time, so it cannot be a feature")
        return self

    @model_validator(mode="after")
    def _derivable(self) -> Self:
        if bool(self.currency) != bool(self.rates) or (self.rates and not self.amount):
            raise ValueError("to convert the amount, set all of amount, currency and rates")
        if self.amount_unit != "major" and not self.amount:
            raise ValueError("amount_unit needs an amount")
        if len(set(map(currency_key, self.rates))) < len(self.rates):
            raise ValueError("rates names a currency twice")
        needs, where = self.derivation.needs, self.conditions.get("where")
        used = needs([*self.numbers, *self.texts])
        for label in used & {self.label, self.label_time}:
            raise ValueError(f"{label!r} tells the label, so no feature may be derived from it")
        if self.status in used:
            raise ValueError(f"{self.status!r} is the status, known too late to be a feature")
        used |= needs(name for name, _ in (where.reads if where else ()))
        named = [self.id or "id", self.time, self.currency, self.label, self.label_time]
        used |= needs(filter(None, [*named, self.status, self.incumbent, *self.derived]))
        for name in self.aliases.keys() - used:
            raise ValueError(f"aliases: no field is called {name!r}; {suggest(name, sorted(used))}")
        return self

"""The sections that say what the user's records and labels mean."""

import re
from typing import Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    Field,
    field_validator,
    model_validator,
)

from streamfraud.primitives.durations import DAY, SECOND
from streamfraud.settings.section import Duration, Moment, Name, Pause, Section, suggest

_TIME_CODES = set("aAbBdfHIjmMpSyYz")


class Schema(Section):
    id: Name | None = None
    time: Name
    time_unit: Literal["s", "ms", "us", "ns", "excel"] = "s"
    time_format: Name | None = None
    timezone: str = "UTC"
    amount: Name | None = None
    label: Name | None = None
    label_time: Name | None = None
    incumbent: Name | None = None
    numeric: tuple[Name, ...] = Field((), max_length=1000)
    categorical: tuple[Name, ...] = Field((), max_length=200)
    entities: dict[Name, Name] = Field({}, max_length=8)

    @property
    def numbers(self) -> list[str]:
        """The numeric fields, the amount first."""
        return list(dict.fromkeys(filter(None, [self.amount, *self.numeric])))

    @property
    def texts(self) -> list[str]:
        return list(dict.fromkeys([*self.entities.values(), *self.categorical]))

    @property
    def key_names(self) -> list[str]:
        """A name for each of a transaction's keys: its entities', then its categories'."""
        return [*(f"entity {n}" for n in self.entities), *(f"field {n}" for n in self.categorical)]

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError(f"unknown time zone; {suggest(zone, sorted(available_timezones()))}")
        return zone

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


class Files(Section):
    """How an export was saved, where it does not show that itself."""

    dates: Literal["day-first", "month-first", "year-first"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Name | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError('unknown encoding; try "cp1252" or "utf-16"') from None
        return "utf-8-sig" if name and name.lower() in ("utf-8", "utf8") else name


class Features(Section):
    spans: tuple[Duration, ...] = Field((DAY, 7 * DAY, 30 * DAY), min_length=1, max_length=6)

    @field_validator("spans")
    @classmethod
    def _ascending(cls, spans: tuple[int, ...]) -> tuple[int, ...]:
        if min(spans) < SECOND:
            raise ValueError("a span is at least 1s")
        return tuple(sorted(set(spans)))


class Labels(Section):
    delay: Pause = 7 * DAY
    maturity: Pause = 7 * DAY
    unlabelled: Literal["legitimate", "ignore"] = "legitimate"
    spellings: dict[Name, bool] = Field({})
    young: bool = True
    review_delay: Pause | None = None
    # The fields of a file of labels, or of a record on their topic. "" says that there is none.
    id: Name | None = None
    fraud: str | None = None
    time: str | None = None
    source: str | None = None
    # Periods in which the feed was broken, and those in which its odd rate was the truth.
    void: tuple[tuple[Moment, Moment], ...] = Field((), max_length=100)
    accept: tuple[tuple[Moment, Moment], ...] = Field((), max_length=100)

    @field_validator("void", "accept")
    @classmethod
    def _in_order(cls, periods: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        ends = [time for period in sorted(periods) for time in period]
        if ends != sorted(ends):
            raise ValueError("each period is [from, to], and none may overlap another")
        return tuple(sorted(periods))

    @property
    def presumed(self) -> bool:
        """Whether a mature row without a label is presumed legitimate."""
        return self.unlabelled == "legitimate"

    @property
    def learns_young(self) -> bool:
        """Where a row without a label is ignored, the lack of a report says nothing at any age."""
        return self.young and self.presumed

    @model_validator(mode="before")
    @classmethod
    def _one_implies_the_other(cls, given: Any) -> Any:
        if isinstance(given, dict) and (either := given.get("delay", given.get("maturity"))):
            return {"delay": either, "maturity": either} | given
        return given

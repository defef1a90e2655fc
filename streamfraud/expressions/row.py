"""Writes the function that evaluates expressions on one record."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamfraud.expressions.kinds import ANY, TEXT, Type
from streamfraud.primitives.source import Source

Read = tuple[str, str | None]  # A value's variable, and that which is true if it was unreadable.


class Row(Source):
    """What a `Scope` is to a batch. The code sets `bad` where an error produces a null.

    A value is a number as in a batch, or a str or None. In this class a field is null unless it is
    `known`. A subclass reads the fields of a record.
    """

    def __init__(self, zone: str, *parameters: str) -> None:
        super().__init__(*parameters)
        self.zone, self._constants = self.name_of(zone), set[str]()
        # A field is read where it is first needed, and serves the rest of that block.
        self._reads = ChainMap[tuple[str, Type | None], Read]()
        self.add("bad = False")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self._reads = self._reads.new_child()
        with super().block(header):
            yield
        self._reads = self._reads.parents

    def constant(self, value: Any) -> str:
        name = self.name_of(value)
        if value is not None and value == value:
            self._constants.add(name)
        return name

    def is_null(self, *values: tuple[str, Type]) -> str:
        """Returns the test of whether any of these variables, each with its type, is null."""
        tests = [
            f"{name} is None" if type in (TEXT, ANY) else f"{name} != {name}"
            for name, type in values
            if name not in self._constants
        ]
        return f"({' or '.join(tests or ['False'])})"

    def known(self, name: str, type: Type, variable: str) -> None:
        self._reads[name, type] = variable, None

    def field(self, name: str, type: Type) -> str:
        if (name, type) not in self._reads:
            self._reads[name, type] = self._read_field(name, type)
        return self._flagged(*self._reads[name, type])

    def parse(self, text: str, type: Type) -> str:
        return self._flagged(*self._read(text, type))

    def _read_field(self, name: str, type: Type) -> Read:
        return self._read("None", type)

    def _read(self, value: str, type: Type) -> Read:
        return self.let(null_of(type)), None

    def _flagged(self, value: str, is_bad: str | None) -> str:
        if is_bad:
            self.add(f"if {is_bad}: bad = True")
        return value


def null_of(type: Type) -> str:
    return "None" if type in (TEXT, ANY) else "nan"

"""Writes a Python function for one config, so that no payment pays for interpreting the config."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from math import inf, isfinite, nan
from typing import Any


class Source:
    """The text of one function. Each method takes and returns code, such as a variable's name.

    No value of a user's is ever written into the text. `name_of` passes it to the function whole.

    >>> source = Source("amount")
    >>> with source.block(f"if amount > {source.name_of(9.5)}"):
    ...     source.add(f"return {source.call(round, 'amount')}")
    >>> source.compiled(returning="None")(12.3)
    12
    """

    def __init__(self, *parameters: str) -> None:
        self._lines, self._depth = [f"def plan({', '.join(parameters)}):"], 1
        self._values: dict[str, Any] = {"nan": nan, "inf": inf, "isfinite": isfinite}
        self._numbers = count()

    def add(self, *lines: str) -> None:
        self._lines += (" " * self._depth + line for line in lines)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        self.add("pass")
        yield
        self._depth -= 1

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def let(self, expression: str) -> str:
        """Assigns the expression to a new variable, and returns its name."""
        self.add(f"{(name := self.variable())} = {expression}")
        return name

    def name_of(self, value: object) -> str:
        self._values[name := f"c{next(self._numbers)}"] = value
        return name

    def call(self, function: Callable[..., object], *arguments: str) -> str:
        return f"{self.name_of(function)}({', '.join(arguments)})"

    def compiled(self, returning: str) -> Callable[..., Any]:
        self.add(f"return {returning}")
        exec(compile("\n".join(self._lines), "<plan>", "exec"), self._values)
        function: Callable[..., Any] = self._values.pop("plan")
        return function


def as_list(expressions: Iterable[str]) -> str:
    return f"[{', '.join(expressions)}]"

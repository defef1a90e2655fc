"""Results go to standard output and progress to standard error. Users' text is only text."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from streamfraud.primitives.text import printable


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        """Every string passes here: a line, a table's heading or its cell."""
        return super().render_str(printable(text), **options)


results = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
notes = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def progress_bar() -> Progress:
    columns = [*Progress.get_default_columns(), MofNCompleteColumn()]
    return Progress(*columns, console=notes, redirect_stdout=False)


def print_json(value: object) -> None:
    print(printable(msgspec.json.format(msgspec.json.encode(value)).decode()))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(spell, row))
    width = results.width if results.is_terminal else 1000
    _Console(markup=False, highlight=False, emoji=False, width=width).print(table)


def spell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "".join(c if c.isprintable() else "?" for c in ("-" if value is None else str(value)))

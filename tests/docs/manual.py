"""Reads the examples and the tables out of the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return next(path for path in PAGES if path.name == name).read_text()


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", text)


def quoted(text):
    """Returns each piece of inline code."""
    return re.findall(r"`([^`]+)`", re.sub(r"(?ms)^```.*?^```$", "", text))


def table(name, heading):
    """Returns the cells of each row of the page's tables whose first column has this heading."""
    rows = "".join(re.findall(rf"(?m)^\| {heading} \|.*\n\|-.*\n((?:\|.*\n)+)", page(name)))
    assert rows
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows.splitlines()]

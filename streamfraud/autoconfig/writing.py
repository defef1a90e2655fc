"""Writes a config as commented TOML, with some common rules as commented-out lines."""

from typing import Any

import tomlkit
from tomlkit.items import Item, Table

from streamfraud.config import Settings
from streamfraud.expressions.syntax import quoted
from streamfraud.primitives.durations import format_duration
from streamfraud.primitives.text import printable

_LINE_WIDTH = 97
_TESTERS = ("ip", "device", "email", "terminal", "merchant")  # What a card tester's attempts share.
_COMMENTS = {
    "schema.id": "Labels name a transaction by this.",
    "schema.time": 'A time with no offset is in UTC, unless timezone = "Europe/Paris" or the like.',
    "schema.time_unit": "What the numbers in the time column count.",
    "schema.label": "Only a backtest reads this. The daemon gets its labels from a topic.",
    "schema.label_time": "When each label became known.",
    "schema.where": "Other rows are counted and skipped.",
    "schema.declined": "Such a payment could not have had a chargeback, so it has no outcome.",
    "schema.derived": "SQL expressions. Their names can be used like those of columns.",
    "schema.aliases": "Where a live payment has each column of the export.",
    "schema.status": "What became of each payment. It is never a feature.",
    "stripe.mode": "This table turns the webhook on. It needs STREAMFRAUD_STRIPE_WEBHOOK_SECRET.",
    "stripe.id_key": "Put each payment's id in its PaymentIntent's metadata, under this key.",
    "adyen.mode": "This table turns the webhook on. It needs the secrets that docs/adyen.md names.",
    "schema.amount_unit": "Live payments must count their amounts in the same unit.",
    "schema.timezone_names": "The zone that each of these names stands for.",
    "schema.rates": "What one whole unit of each is worth. A payment in another is reviewed.",
    "labels.spellings": "Whether each reason counts as fraud.",
    "schema.incumbent": "Your present score: compared with ours, and not learnt from.",
    "schema.numeric": "Keep only the fields that are known at the moment of payment.",
    "schema.entities": "Each gets a rolling history. Their values are stored only as hashes.",
    "features.spans": "The lengths of those histories.",
    "features.history": "Gives features such as the first time with this value.",
    "labels.delay": "In a backtest, every label without a date becomes known after this long.",
    "labels.maturity": "At this age, an unlabelled payment is legitimate. Cover most chargebacks.",
    "labels.dispute": "Each dispute's own id. A later record with the same one changes it.",
    "window.span": "How much mature history a model learns from.",
    "race.every": "How often the balancing strategy is chosen again. Drift also starts a race.",
    "console.show": "Kept encrypted, for analysts to read. A card number keeps its last 4 digits.",
    "kafka.bootstrap_servers": "`streamfraud run` needs this section, and `serve` does not.",
}


def commented_toml(sections: dict[str, Any], hints: dict[str, list[str]]) -> str:
    """Write `sections` as TOML. Each of `hints` is a comment at the end of the table it names."""
    for path in hints:
        table = sections
        for name in path.split("."):
            table = table.setdefault(name, {})
    document = tomlkit.document()
    document.update({name: _table(keys, hints, name) for name, keys in sections.items()})
    return document.as_string()


def offered_rules(settings: Settings) -> list[str]:
    fields, features = settings.fields, settings.features
    if not fields.entities:
        return []
    card, short = next(iter(fields.entities)), format_duration(features.spans[0])
    source = next((name for name in _TESTERS if name in fields.entities), card)
    small = f" and {quoted(fields.amount)} < 5" if fields.amount else ""
    rules = {
        "card testing": (quoted(f"{source}: transactions in {short}") + f" > 20{small}", "decline"),
        "known fraud": (
            quoted(f"{card}: known frauds in {format_duration(features.usual)}") + " > 0",
            "review",
        ),
    }
    if len(parts := fields.entity_fields[card]) == 1:
        rules["blocked"] = f"in_list('blocked', {quoted(parts[0])})", "decline"
    lines = [
        "",
        "# Rules come before the model. Try one with `streamfraud whatif`, or with shadow = true.",
    ]
    for name, (when, action) in rules.items():
        keys = {"name": name, "when": when, "action": action}
        lines += ["", "# [[rules]]"]
        lines += [f"# {key} = {_toml_value(value).as_string()}" for key, value in keys.items()]
    return lines


def _table(keys: dict[str, Any], hints: dict[str, list[str]], path: str) -> Table:
    table = tomlkit.table(is_super_table=False)
    for name, value in keys.items():
        if not isinstance(value, dict):
            if comment := _COMMENTS.get(f"{path}.{name}"):
                table.add(tomlkit.comment(comment))
            table.add(name, _toml_value(value))
    for hint in hints.get(path, ()):
        table.add(tomlkit.comment(printable(hint)))
    for name, value in keys.items():
        if isinstance(value, dict):
            table.add(name, inner := _table(value, hints, f"{path}.{name}"))
            if comment := _COMMENTS.get(f"{path}.{name}"):
                inner.trivia.indent = f"\n# {comment}\n"
    return table


def _toml_value(value: Any) -> Item:
    """Make a value easy to read: an expression's quotes are not escaped, and a long list wraps."""
    if isinstance(value, str) and '"' in value and "''" not in value and value.isprintable():
        return tomlkit.string(value, literal=True, multiline="'" in value)
    item: Item = tomlkit.item(value)
    if not isinstance(value, list) or len(item.as_string()) < 80:
        return item
    array, width = tomlkit.array(), _LINE_WIDTH
    for element in map(_toml_value, value):
        size = len(element.as_string()) + 2
        wraps = width + size > _LINE_WIDTH
        array.add_line(element, newline=wraps, indent="    " if wraps else " ")
        width = size if wraps else width + size
    array.add_line(indent="")
    return array

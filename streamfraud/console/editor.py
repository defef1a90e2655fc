"""What the rule editor knows: the names that a rule may use, and what is wrong with a draft."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from streamfraud.config import Settings
from streamfraud.config.schema import Schema
from streamfraud.errors import UserError
from streamfraud.expressions.forms import FORMS
from streamfraud.expressions.functions import FUNCTIONS
from streamfraud.expressions.kinds import Type
from streamfraud.expressions.syntax import quoted
from streamfraud.features.layout import Layout
from streamfraud.model.model import Model
from streamfraud.storage.config_file import refuse_typos
from streamfraud.storage.rules import check_rule

_DRAFT, _MOST_VALUES = "draft", 20
_PLACE = re.compile(rf"(?:rules?(?: '{_DRAFT}')?[,:] )?(?:at character (\d+): )?")
_TOKEN = re.compile(r"""'[^']*'?|"[^"]*"?|[\w.]+|.?""", re.DOTALL)


@dataclass(frozen=True)
class Check:
    """A draft's `problem`, with its text split around the place, and what is only doubtful."""

    problem: str = ""
    parts: tuple[str, str, str] | None = None
    doubts: list[str] = field(default_factory=list)


def check(config: Settings, when: str, action: str, workspace: Path, lists: list[str]) -> Check:
    """Checks a condition as the daemon would. `lists` are those that exist."""
    if not when.strip():
        return Check("Write the condition on which the rule acts.")
    try:
        policy = check_rule(config, {"name": _DRAFT, "when": when, "action": action}, [])
        refuse_typos(policy.settings, policy.rules, workspace)
    except UserError as error:
        return _located(str(error), when)
    rules, shown = policy.rules, config.console.show
    unknown = [name for name in rules.undeclared if name not in shown and name in when]
    empty = [name for name in rules.lists if name not in lists and name in when]
    return Check(
        doubts=[
            *(
                f"The config has no field {n!r}. It matches only if payments have it."
                for n in unknown
            ),
            *(f"The list {name} does not exist yet, so it is empty." for name in empty),
        ]
    )


def _located(message: str, when: str) -> Check:
    place = _PLACE.match(message)
    assert place
    problem, named = message[place.end() :], re.search(r"'([^']+)'", message[place.end() :])
    at = int(place[1]) - 1 if place[1] else when.find(named[1]) if named else -1
    problem = f"{problem[:1].upper()}{problem[1:]}{'.' * (not problem.endswith(('?', '.')))}"
    if at < 0 or not (token := _TOKEN.match(when, at)):
        return Check(problem)
    return Check(problem, (when[:at], token[0], when[token.end() :]))


def reference(
    config: Settings, lists: list[str], champion: Model | None
) -> dict[str, list[tuple[str, str]]]:
    """Returns, by group, each thing that a rule may name: how it is written, and what it is."""
    fields, layout = config.fields, Layout(config)
    entities = [name for parts in fields.entity_fields.values() for name in parts]
    kinds = dict.fromkeys([*config.console.show, *fields.texts], "text")
    kinds |= dict.fromkeys(fields.derived, "derived") | dict.fromkeys(entities, "entity")
    kinds = dict.fromkeys(fields.numbers, "") | kinds | dict.fromkeys(fields.numbers, "number")
    for name in {fields.label, fields.label_time, fields.status} & kinds.keys():
        del kinds[str(name)]
    features = layout.sharded_names if config.features.fleet else layout.names
    calls = dict.fromkeys(FORMS, "") | {
        name: ", ".join(map(_kind, overloads[0].takes)) for name, overloads in FUNCTIONS.items()
    }
    return {
        "Fields": [("score", "0 to 1"), *((quoted(name), kind) for name, kind in kinds.items())],
        "Common values": [(each, "") for each in _common_values(fields, champion)],
        "Features": [(quoted(name), "") for name in features if name not in kinds],
        "Lists": [
            *((f"in_list('{name}', ", "field") for name in lists if "." not in name),
            *((f"is_blocked('{name}')", "") for name in fields.entities),
            ("in_attack()", ""),
        ],
        "Functions": [(f"{n}(", calls[n]) for n in sorted(calls) if quoted(n) == n],
    }


def _common_values(fields: Schema, champion: Model | None) -> Iterator[str]:
    """Yields a condition for each of a category's commonest values. A model's are in lower case."""
    if not champion:
        return
    vocabularies, names = champion.encoding.vocabularies, champion.card.features
    for name, values in zip(names[len(names) - len(vocabularies) :], vocabularies, strict=True):
        if name in fields.categorical and name not in fields.hidden:
            for value in values[:_MOST_VALUES].to_pylist():
                if value == value.lower():  # An erased one is not.
                    yield "lower({}) = '{}'".format(quoted(name), value.replace("'", "''"))


def _kind(takes: object) -> str:
    return takes.name.lower() if isinstance(takes, Type) else "text" if takes is str else "number"

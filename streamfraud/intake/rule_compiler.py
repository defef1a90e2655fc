"""Compiles each rule into two parts.

The part that reads a record's own fields is computed on arrival, before card numbers and the like
are hashed, and is kept with the batch as a "fact". The rest runs once the score is known.
"""

import re
from dataclasses import replace
from difflib import get_close_matches
from hashlib import blake2b
from itertools import chain

from streamfraud.config import Settings
from streamfraud.errors import UserError
from streamfraud.expressions.casts import converted
from streamfraud.expressions.compiler import compile_tree
from streamfraud.expressions.kinds import ANY, BOOLEAN, NUMBER, TEXT, Type
from streamfraud.expressions.syntax import FIELD, LITERAL, Expr, ExpressionError
from streamfraud.expressions.terms import Term, constant, field, made_of
from streamfraud.intake.spellings import canonical, canonical_column

SCORE, IN_LIST, IS_BLOCKED = "score", "in_list", "is_blocked"
HAS_KEY, IN_ATTACK = "has_key", "in_attack"
ATTACK = "$attack"  # The fact that `in_attack()` reads. It is false until the engine has set it.
LIST_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_CALENDAR = ("hour of day", "day of week")
_OF_AN_ENTITY = re.compile(": | with this ")  # As in "card: ..." and "... with this card".
_EQUALITIES = ("=", "<>", "in", "is")
_KEY = re.compile("[0-9a-f]{16}")
_HAS_SPELLINGS = re.compile(r"@|:.*:|\d[\d ().-]{5,}\d")


def block_list(entity: str) -> str:
    """Returns the name of an entity's block list. No other list's name may have a dot."""
    return f"blocked.{entity}"


class Rules:
    """The `conditions` of the rules and segments, on `SCORE`, `features`, `facts` and `lookups`.

    A lookup is a list's name and a hashed text fact. `undeclared` maps each field that only rules
    name to the fact that says whether a record lacks it. `blocks` maps each block list that is read
    to its entity's column in the keys, and `keyed` each use of `has_key` to that column and keys.
    """

    def __init__(self, settings: Settings) -> None:
        self._fields = fields = settings.fields
        self._derivation, self._made = fields.derivation, dict[str, tuple[Expr, Term]]()
        named = [fields.id or "id", fields.time, fields.currency, *fields.numbers, *fields.texts]
        self.known = self._derivation.needs(filter(None, [*named, *fields.derived]))
        self.known |= {name for name, _ in fields.conditions.get("where", field("")).reads}
        self.lookups: dict[str, tuple[str, str]] = {}
        self.features: dict[str, str] = {}  # With where each is used, for error messages.
        self.blocks: dict[str, int] = {}
        self.keyed: dict[str, tuple[int, list[int]]] = {}
        self.undeclared: dict[str, str] = {}
        self.conditions = [self._compile(f"rule {r.name!r}", r.when) for r in settings.rules]
        self.conditions += [self._compile(f"segment {s.name!r}", s.when) for s in settings.segments]
        self._names = [rule.name for rule in settings.rules]
        used = {name for condition in self.conditions for name, _ in self.needs(condition)}
        used |= set(self.undeclared.values())
        self.trees = {name: tree for name, (tree, _) in self._made.items() if name in used}
        self.facts = {name: term for name, (_, term) in self._made.items() if name in used}
        self.text_facts = [name for name, term in self.facts.items() if term.type is TEXT]

    @property
    def lists(self) -> list[str]:
        return sorted({name for name, _ in self.lookups.values()} | self.blocks.keys())

    def asking(self, list_name: str) -> list[str]:
        """Returns the names of the rules that look a value up in this list."""
        keys = {key for key, (name, _) in self.lookups.items() if name == list_name}
        rules = zip(self._names, self.conditions, strict=False)
        return [name for name, condition in rules if keys & dict(condition.reads).keys()]

    def needs(self, condition: Term) -> set[tuple[str, Type]]:
        """Returns the names and types that a condition reads, with the fact behind each lookup."""
        behind = {(self.lookups[n][1], TEXT) for n, _ in condition.reads if n in self.lookups}
        return behind | condition.reads

    def _compile(self, place: str, text: str) -> Term:
        self._place = place
        try:
            tree = self._normalised(self._derivation.parse(self._place, text))
            return compile_tree(tree, self._resolve, BOOLEAN)
        except ExpressionError as error:
            raise UserError(f"{self._place}, {error}") from None
        except ValueError as error:
            raise UserError(str(error)) from None

    def _normalised(self, node: Expr) -> Expr:
        """Replaces entity names by their fields, normalises constants, and refuses typos."""
        if node.name != FIELD:
            node = replace(node, arguments=tuple(map(self._normalised, node.arguments)))
            if self._compares_spellings(node):
                normal = (
                    replace(a, value=canonical(a.value)) if a.name == LITERAL else a
                    for a in node.arguments
                )
                return replace(node, arguments=tuple(normal))
            return node
        fields, name = self._fields, node.value
        if name.lower() == SCORE:
            if SCORE in [*fields.numbers, *fields.texts]:
                raise ExpressionError("a field is called score too; derive another name", node.at)
            return replace(node, value=SCORE)
        if self._derivation.needs([name]) & {fields.label, fields.label_time}:
            raise ExpressionError(f"{name!r} tells the label, which is not known yet", node.at)
        if fields.status in self._derivation.needs([name]):
            raise ExpressionError(f"{name!r} tells the status, which is not known yet", node.at)
        if name in self.known or self._needs_engine(node):
            return node
        if parts := fields.entity_fields.get(name):
            if len(parts) > 1:
                raise ExpressionError(f"{name!r} is several fields; name one", node.at)
            return replace(node, value=parts[0])
        for close in get_close_matches(name, [*self.known, SCORE], 1, cutoff=0.8):
            problem = f"did you mean {close!r}? If {name!r} is a field, name it in schema.derived"
            raise ExpressionError(problem, node.at)
        is_null = Expr("is null", node.at, (node,))
        self.undeclared[name] = self._register_fact(is_null, self._on_arrival(is_null))
        return node

    def _compares_spellings(self, node: Expr) -> bool:
        """Whether a node tests an entity, or a text such as an email, for equality."""
        if node.name not in _EQUALITIES:
            return False
        entities, found = set(chain(*self._fields.entity_fields.values())), False
        for part in node.arguments:
            if part.is_text:
                found |= bool(_HAS_SPELLINGS.search(canonical(part.value)))
            elif part.name != FIELD or self._needs_engine(part):
                return False
            elif self._derivation.field(part.value).type in (ANY, TEXT):
                found |= part.value in entities
            else:
                return False
        return found

    def _needs_engine(self, node: Expr) -> bool:
        """Whether a node reads the score, a feature or a list, so cannot be computed on arrival."""
        if node.name == FIELD:
            is_feature = node.value in _CALENDAR or bool(_OF_AN_ENTITY.search(node.value))
            return node.value == SCORE or (is_feature and node.value not in self.known)
        is_ours = node.name in (IN_LIST, IS_BLOCKED, HAS_KEY, IN_ATTACK)
        return is_ours or any(map(self._needs_engine, node.arguments))

    def _resolve(self, node: Expr) -> Term | None:
        if node.name == IN_LIST:
            return self._lookup(node)
        if node.name == IS_BLOCKED:
            return self._block(node)
        if node.name == HAS_KEY:
            return self._has_key(node)
        if node.name == IN_ATTACK:
            if node.arguments:
                raise ExpressionError("write in_attack(), with nothing in the brackets", node.at)
            self._made[ATTACK] = node, constant(False, BOOLEAN)
            return replace(field(ATTACK, BOOLEAN), retype=None)
        if not self._needs_engine(node):
            return self._fact(node, self._on_arrival(node)) if node.fields else None
        if node.name != FIELD:
            return None
        if node.value != SCORE:
            self.features[node.value] = f"{self._place}, at character {node.at + 1}"
        return replace(field(node.value, NUMBER), retype=None)

    def _on_arrival(self, node: Expr) -> Term:
        def normal(part: Expr) -> Term | None:
            if part.name != FIELD:
                return None
            text = converted(self._derivation.field(part.value), TEXT)
            return made_of(
                TEXT,
                lambda scope: canonical_column(text.run(scope)),
                lambda row: row.let(f"{(v := text.one(row))} and {row.call(canonical, v)}"),
                text,
            )

        def resolve(part: Expr) -> Term | None:
            if self._compares_spellings(part):
                return compile_tree(part, normal)
            return self._derivation.field(part.value) if part.name == FIELD else None

        return compile_tree(node, resolve)

    def _fact(self, node: Expr, term: Term) -> Term:
        def refuse() -> Term:
            problem = "text can meet a feature or the score only in a test of its own"
            raise ExpressionError(problem, node.at)

        def retype(type: Type) -> Term:
            return refuse() if type is TEXT else self._fact(node, converted(term, type))

        if term.type is TEXT:
            return refuse()
        if term.type is ANY:  # It is read as a number unless its use calls for another type.
            return replace(self._fact(node, converted(term, NUMBER)), retype=retype)
        stand_in = field(self._register_fact(node, term), term.type)
        return replace(stand_in, retype=retype if term.retype else None)

    def _lookup(self, node: Expr) -> Term:
        name, value = (*node.arguments, None, None)[:2]
        if not (name and value and name.name == LITERAL and len(node.arguments) == 2):
            raise ExpressionError("write in_list('name of the list', field)", node.at)
        if not re.fullmatch(LIST_NAME, str(name.value)):
            raise ExpressionError("a list's name has up to 64 letters, digits, _ and -", name.at)
        if self._needs_engine(value):
            raise ExpressionError("a list holds values of a record's own fields", value.at)
        fact = self._register_fact(value, converted(self._on_arrival(value), TEXT))
        self.lookups[key := f"{name.value} {fact}"] = name.value, fact
        return replace(field(key, BOOLEAN), retype=None)

    def _block(self, node: Expr) -> Term:
        entities = list(self._fields.entities)
        if [part.is_text and part.value in entities for part in node.arguments] != [True]:
            known = ", ".join(map(repr, entities)) or "schema.entities"
            raise ExpressionError(f"write is_blocked('entity'), with one of {known}", node.at)
        entity = node.arguments[0].value
        self.blocks[block_list(entity)] = entities.index(entity)
        return replace(field(f"${block_list(entity)}", BOOLEAN), retype=None)

    def _has_key(self, node: Expr) -> Term:
        entities = list(self._fields.entities)
        entity, *keys = [part.value if part.is_text else "" for part in node.arguments] or [""]
        if entity not in entities or not (keys and all(map(_KEY.fullmatch, keys))):
            known = ", ".join(map(repr, entities)) or "schema.entities"
            problem = f"write has_key('entity', 'key'), with one of {known} and 16 hex digits"
            raise ExpressionError(problem, node.at)
        name = f"$key {entity} {keys}"
        self.keyed[name] = entities.index(entity), [int(key, 16) for key in keys]
        return replace(field(name, BOOLEAN), retype=None)

    def _register_fact(self, node: Expr, term: Term) -> str:
        name = "$" + blake2b(f"{node!r} {term.type}".encode(), digest_size=8).hexdigest()
        self._made[name] = node, term
        return name

"""Compiles a schema's derived fields and aliases, in the order of their dependencies."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from streamfraud.expressions.compiler import compile_tree
from streamfraud.expressions.kinds import ANY, INTERVAL, Type
from streamfraud.expressions.syntax import FIELD, Expr, ExpressionError, parse
from streamfraud.expressions.terms import Term, field


class Derivation:
    """The compiled derived fields and aliases. `roles` has the types of the schema's fields.

    An alias reads only the record's raw fields, as does a derived field where it names itself.
    """

    def __init__(
        self, derived: Mapping[str, str], aliases: Mapping[str, str], roles: Mapping[str, Type]
    ) -> None:
        self._roles, self._known = roles, [*derived, *aliases, *roles]
        self.trees = {n: self.parse(f"derived.{n}", text) for n, text in derived.items()}
        uses = {name: (tree.fields.keys() & derived) - {name} for name, tree in self.trees.items()}
        try:
            order = list(TopologicalSorter(uses).static_order())
        except CycleError as error:
            raise ValueError(f"derived: {' needs '.join(error.args[1][::-1])}") from None
        self.derived: dict[str, Term] = {}
        self.aliases = {
            name: self.compile(f"aliases.{name}", self.parse(f"aliases.{name}", text, False), name)
            for name, text in aliases.items()
        }
        for name in order:
            self.derived[name] = self.compile(f"derived.{name}", self.trees[name], name)

    def parse(self, key: str, text: str, fold: bool = True) -> Expr:
        """Parse the value of a config `key`. With `fold`, known field names match in any case."""
        try:
            return self._with_known_names(parse(text)) if fold else parse(text)
        except ExpressionError as error:
            raise ValueError(f"{key}, {error}") from None

    def compile(self, key: str, tree: Expr, name: str = "", wanted: Type = ANY) -> Term:
        def resolve(node: Expr) -> Term | None:
            if node.name != FIELD:
                return None
            return field(node.value) if node.value == name else self.field(node.value)

        try:
            term = compile_tree(tree, resolve, self._roles.get(name, wanted))
        except ExpressionError as error:
            raise ValueError(f"{key}, {error}") from None
        if term.type is INTERVAL:
            raise ValueError(f"{key} is an interval; epoch(...) gives its seconds")
        return term

    def field(self, name: str) -> Term:
        type = self.derived[name].type if name in self.derived else ANY
        role = self._roles.get(name, type)
        return field(name, ANY if role is Type.NULL else role)

    def needs(self, names: Iterable[str]) -> set[str]:
        """Return these field names, and those of all the fields that they are derived from."""
        found = set(names)
        for name in reversed(self.derived):
            found |= self.trees[name].fields.keys() if name in found else set()
        return found

    def _with_known_names(self, node: Expr) -> Expr:
        if node.name != FIELD:
            return replace(node, arguments=tuple(map(self._with_known_names, node.arguments)))
        alike = [name for name in self._known if name.lower() == node.value.lower()]
        return node if node.value in alike or not alike else replace(node, value=alike[0])

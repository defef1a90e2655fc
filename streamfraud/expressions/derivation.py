"""A set of named expressions that may use each other, put in order and compiled."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from streamfraud.expressions.compiler import compile_tree
from streamfraud.expressions.syntax import FIELD, ExpressionError, Node, parse
from streamfraud.expressions.terms import ANY, INTERVAL, Term, Type, field


class Derivation:
    """`roles` are the fields whose type is known. A derived field that names itself reads the
    record's own field of that name. An alias reads only the record's own fields.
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

    def parse(self, key: str, text: str, fold: bool = True) -> Node:
        """As in SQL, a name that the config knows may be written in any letter case."""
        try:
            return self._respelt(parse(text)) if fold else parse(text)
        except ExpressionError as error:
            raise ValueError(f"{key}, {error}") from None

    def compile(self, key: str, tree: Node, name: str = "", wanted: Type = ANY) -> Term:
        def resolve(node: Node) -> Term | None:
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
        """These fields, and all that they are derived from."""
        found = set(names)
        for name in reversed(self.derived):
            found |= self.trees[name].fields.keys() if name in found else set()
        return found

    def _respelt(self, node: Node) -> Node:
        if node.name != FIELD:
            return replace(node, arguments=tuple(map(self._respelt, node.arguments)))
        alike = [name for name in self._known if name.lower() == node.value.lower()]
        return node if node.value in alike or not alike else replace(node, value=alike[0])

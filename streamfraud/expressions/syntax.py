"""Parses an expression into a tree. Operators and special forms all become calls."""

from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput

MOST_CHARACTERS, MOST_DEPTH, MOST_NODES = 10_000, 64, 5_000
FIELD, LITERAL = "$field", "$literal"

_KEYWORDS = "and as between case else end false from ilike in is like not null or then true when"
_GRAMMAR = r"""
?any: all (OR all)*
?all: negation (AND negation)*
?negation: test | NOT negation -> prefix
?test: comparison | test IS [NOT] (NULL | TRUE | FALSE | DISTINCT FROM comparison) -> is_
?comparison: search | search COMPARE search -> infix
?search: joined
    | joined [NOT] IN "(" items ")" -> in_
    | joined [NOT] BETWEEN joined AND joined -> between
    | joined [NOT] (LIKE | ILIKE) joined -> like
?joined: sum | joined JOIN sum -> infix
?sum: product | sum (PLUS | MINUS) product -> infix
?product: power | product TIMES power -> infix
?power: signed | power POWER signed -> infix
?signed: typed | (PLUS | MINUS) signed -> prefix
?typed: atom | typed "::" type -> typed
?atom: (NUMBER | STRING | NULL | TRUE | FALSE) -> literal
    | part ("." part)* -> field
    | "(" any ")"
    | NAME "(" [items] ")" -> call
    | NAME "(" any AS type ")" -> cast
    | NAME "(" NAME FROM any ")" -> extract
    | NAME STRING -> typed_text
    | INTERVAL -> interval
    | CASE [any] branches [ELSE any] END -> case
?part: NAME | QUOTED
branches: (WHEN any THEN any)+
items: any ("," any)*
type: NAME ["(" NUMBER ["," NUMBER] ")"]

COMPARE: "<=" | ">=" | "<>" | "!=" | "==" | "=" | "<" | ">"
JOIN: "||"
PLUS: "+"
MINUS: "-"
POWER.1: "^" | "**"
TIMES: "*" | "//" | "/" | "%"
DISTINCT.2: /distinct\b/i
INTERVAL.2: /interval\s+('\d+\s*[a-z]+'|('\d+'|\d+)\s+[a-z]+)/i
NUMBER: /(\d+(_\d+)*\.?\d*|\.\d+)(e[-+]?\d+)?(?!\w)/i
STRING: /'([^']|'')*'/
QUOTED: /"([^"]|"")+"/
NAME: /[^\W\d]\w*/
COMMENT.3: /--[^\n]*/
%ignore /\s+/
%ignore COMMENT
""" + "".join(rf"{word.upper()}.2: /{word}(?![\w.])/i" + "\n" for word in _KEYWORDS.split())
_SPELLINGS = {"==": "=", "!=": "<>", "**": "^"}


class ExpressionError(ValueError):
    """A mistake in an expression, with its position in the text."""

    def __init__(self, problem: str, at: int) -> None:
        super().__init__(f"at character {at + 1}: {problem}")


@dataclass(frozen=True)
class Expr:
    """A syntax tree: a call, or a `FIELD` or `LITERAL` with a `value`. `at` is its text offset."""

    name: str
    at: int = field(compare=False)
    arguments: tuple["Expr", ...] = ()
    value: Any = None

    def __repr__(self) -> str:
        """Do not change this text: rules' facts are named by its hash, and the names are stored."""
        return f"Node(name={self.name!r}, arguments={self.arguments!r}, value={self.value!r})"

    @property
    def is_text(self) -> bool:
        return self.name == LITERAL and isinstance(self.value, str)

    def __post_init__(self) -> None:
        if self.depth > MOST_DEPTH:
            raise ExpressionError(f"it is nested deeper than {MOST_DEPTH}", self.at)
        if self.size > MOST_NODES:
            raise ExpressionError(f"it has over {MOST_NODES:,} parts", self.at)

    @cached_property
    def depth(self) -> int:
        return 1 + max((argument.depth for argument in self.arguments), default=0)

    @cached_property
    def size(self) -> int:
        return 1 + sum(argument.size for argument in self.arguments)

    @cached_property
    def fields(self) -> dict[str, int]:
        """The fields that this expression reads, each with one text offset at which it appears."""
        found = {name: at for part in self.arguments for name, at in part.fields.items()}
        return {self.value: self.at} if self.name == FIELD else found


def quoted_name(name: str) -> str:
    """Writes a field's name as an expression needs it.

    >>> quoted_name("amount"), quoted_name("Card ID"), quoted_name("end")
    ('amount', '"Card ID"', '"end"')
    """
    is_plain = name.isascii() and name.isidentifier()
    if is_plain and name.lower() not in [*_KEYWORDS.split(), "distinct", "interval"]:
        return name
    return '"' + name.replace('"', '""') + '"'


def quoted_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@lru_cache(maxsize=1024)  # A start compiles each rule several times.
def parse(text: str) -> Expr:
    if len(text) > MOST_CHARACTERS:
        raise ExpressionError(f"it is longer than {MOST_CHARACTERS:,} characters", MOST_CHARACTERS)
    try:
        tree: Any = _parser().parse(text)
    except UnexpectedInput as error:
        token = getattr(error, "token", None)
        if token is not None and token.type == "$END":
            raise ExpressionError("it ends too soon", len(text)) from None
        at = error.pos_in_stream or 0
        if text[at] in "'\"" and token is None:
            raise ExpressionError("this quote is never closed", at) from None
        hint = ". Write 'text' in single quotes, and a \"name with spaces\" in double ones"
        found = repr(text[at]) if text[at] in "(),;<>=!&|*/%" else "this"
        raise ExpressionError(f"{found} was not expected{hint * (found == 'this')}", at) from None
    assert isinstance(tree, Expr)
    return tree


def quoted(name: str) -> str:
    """Return a field's name as it is written in an expression, in double quotes if needed."""
    plain = name.isidentifier() and name.lower() not in [*_KEYWORDS.split(), "distinct"]
    return name if plain else '"' + name.replace('"', '""') + '"'


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, start="any", parser="lalr", transformer=_Builder())


def _call(name: str, token: Token, *arguments: Expr) -> Expr:
    return Expr(name.lower(), token.start_pos or 0, arguments)


def _literal(value: object, token: Token) -> Expr:
    return Expr(LITERAL, token.start_pos or 0, value=value)


def _negated(node: Expr, negation: Token | None) -> Expr:
    return _call("not", negation, node) if negation else node


def _unquoted(token: Token) -> str:
    mark = token[0]
    return token[1:-1].replace(2 * mark, mark) if mark in "'\"" else str(token)


class _Builder(Transformer[Token, Expr]):
    """Builds the tree, with one method for each rule of the grammar."""

    def any(self, parts: list[Any]) -> Expr:
        return _call(parts[1], parts[1], *parts[::2])

    all = any

    def infix(self, parts: list[Any]) -> Expr:
        left, sign, right = parts
        return _call(_SPELLINGS.get(sign, sign), sign, left, right)

    def prefix(self, parts: list[Any]) -> Expr:
        sign, operand = parts
        if sign == "-" and operand.name == LITERAL and isinstance(operand.value, float):
            return _literal(-operand.value, sign)
        return _call(sign, sign, operand)

    def is_(self, parts: list[Any]) -> Expr:
        operand, token, negation, kind, *other = parts
        if kind.type == "NULL":
            return _negated(_call("is null", token, operand), negation)
        same = _call("is", token, operand, other[1] if other else self.literal([kind]))
        return _negated(same, token if bool(other) != bool(negation) else None)

    def in_(self, parts: list[Any]) -> Expr:
        operand, negation, token, options = parts
        return _negated(_call("in", token, operand, *options), negation)

    def between(self, parts: list[Any]) -> Expr:
        operand, negation, token, least, _, most = parts
        ends = _call(">=", token, operand, least), _call("<=", token, operand, most)
        return _negated(_call("and", token, *ends), negation)

    def like(self, parts: list[Any]) -> Expr:
        operand, negation, token, pattern = parts
        return _negated(_call(token, token, operand, pattern), negation)

    def literal(self, parts: list[Any]) -> Expr:
        [token] = parts
        if token.type == "NUMBER":
            if abs(number := float(token)) > 2**53 and (token.isdecimal() or number > 1e300):
                problem = "a number this long loses digits; write an id as text, in single quotes"
                raise ExpressionError(problem, token.start_pos)
            return _literal(number, token)
        words = {"NULL": None, "TRUE": True, "FALSE": False}
        return _literal(words.get(token.type, _unquoted(token)), token)

    def field(self, parts: list[Any]) -> Expr:
        return Expr(FIELD, parts[0].start_pos, value=".".join(map(_unquoted, parts)))

    def call(self, parts: list[Any]) -> Expr:
        return _call(parts[0], parts[0], *(parts[1] or ()))

    def cast(self, parts: list[Any]) -> Expr:
        token, operand, _, (kind, scale) = parts
        if token.lower() not in ("cast", "try_cast"):
            raise ExpressionError("only cast and try_cast take `as`", token.start_pos)
        cast = _call(token, token, operand, _literal(kind.lower(), kind))
        if kind.lower() in ("decimal", "numeric"):
            return _call("round", token, cast, _literal(scale, kind))
        return cast

    def typed(self, parts: list[Any]) -> Expr:
        return self.cast([parts[1][0].update(value="cast"), parts[0], None, parts[1]])

    def typed_text(self, parts: list[Any]) -> Expr:
        return self.typed([self.literal(parts[1:]), self.type([parts[0], None, None])])

    def type(self, parts: list[Any]) -> tuple[Token, float]:
        name, digits, scale = parts
        return name, float(scale or 0) if digits else 3.0

    def extract(self, parts: list[Any]) -> Expr:
        token, part, _, operand = parts
        return _call(token, token, _literal(str(part), part), operand)

    def interval(self, parts: list[Any]) -> Expr:
        [token] = parts
        words = token[len("interval") :]
        count, unit = ("".join(filter(kind, words)) for kind in (str.isdigit, str.isalpha))
        return _call("interval", token, _literal(float(count), token), _literal(unit, token))

    def branches(self, parts: list[Any]) -> list[Any]:
        return parts[1::2]

    def case(self, parts: list[Any]) -> Expr:
        token, subject, branches, _, otherwise, _ = parts
        if subject:
            branches[::2] = [_call("=", token, subject, value) for value in branches[::2]]
        return _call("case", token, *branches, otherwise or _literal(None, token))

    def items(self, parts: list[Any]) -> list[Any]:
        return parts

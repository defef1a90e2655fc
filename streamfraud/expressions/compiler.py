"""Type-checks a parsed expression, and compiles it into operations on columns."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np

from streamfraud.expressions import text as text  # Importing it registers its functions.
from streamfraud.expressions.casts import converted, fits
from streamfraud.expressions.forms import FORMS, condition
from streamfraud.expressions.functions import FUNCTIONS, Function
from streamfraud.expressions.kinds import ANY, BOOLEAN, NULL, NUMBER, TEXT, Type
from streamfraud.expressions.row import Row, null_of
from streamfraud.expressions.syntax import FIELD, LITERAL, Expr, ExpressionError
from streamfraud.expressions.terms import (
    One,
    Scope,
    Term,
    Value,
    as_column,
    constant,
    made_of,
    only_value,
    too_long,
)

_LITERALS = {float: NUMBER, bool: BOOLEAN, str: TEXT, type(None): NULL}

# Returns the term for a field, or for any other node that the caller defines. Otherwise None.
Resolver = Callable[[Expr], Term | None]


def compile_tree(node: Expr, resolve: Resolver, wanted: Type = ANY) -> Term:
    """Compile a tree. Untyped results are read as `wanted`; BOOLEAN and NUMBER are enforced."""
    term = _compiled(node, resolve)
    try:
        if wanted is BOOLEAN:
            term = condition(term)
        elif wanted is NUMBER or (term.type is ANY and wanted is not ANY):
            term = converted(term, wanted)
    except ValueError as error:
        raise ExpressionError(str(error), node.at) from None
    return _quiet(term)


def _quiet(term: Term) -> Term:
    """Silence NumPy's warnings in a term. The rows that cause them are flagged as bad anyway."""

    def run(scope: Scope) -> Value:
        with np.errstate(all="ignore"):
            return term.run(scope)

    def retype(type: Type) -> Term:
        return _quiet(converted(term, type))

    return replace(made_of(term.type, run, term.one, term), retype=retype if term.retype else None)


def _compiled(node: Expr, resolve: Resolver) -> Term:
    if node.name == LITERAL:
        return constant(node.value, _LITERALS[type(node.value)])
    if term := resolve(node):
        return term
    assert node.name != FIELD
    if node.name not in FORMS and node.name not in FUNCTIONS:
        names = [name for name in [*FORMS, *FUNCTIONS] if name.isidentifier()]
        hint = "".join(f"; did you mean {n}?" for n in get_close_matches(node.name, names, 1))
        raise ExpressionError(f"there is no function {node.name}{hint}", node.at)
    arguments = [_compiled(argument, resolve) for argument in node.arguments]
    try:
        return _call(node.name, arguments)
    except ValueError as error:
        raise ExpressionError(f"{node.name}: {error}", node.at) from None


def _call(name: str, arguments: list[Term]) -> Term:
    if form := FORMS.get(name):
        try:
            inspect.signature(form).bind(*arguments)
        except TypeError:
            raise ValueError(f"it cannot take {len(arguments)} arguments") from None
        return form(*arguments)
    if name == "||":
        arguments = [converted(argument, TEXT) for argument in arguments]
    for rereading in (False, True):
        for function in FUNCTIONS[name]:
            if 0 <= len(function.takes) - len(arguments) <= function.optional and all(
                isinstance(term.literal, kind)
                if kind in (str, float)
                else fits(term, kind, rereading)
                for term, kind in zip(arguments, function.takes, strict=False)
            ):
                return _applied(function, arguments)
    described: dict[Any, str] = {str: "a quoted constant", float: "a constant number"}
    forms = [", ".join(described.get(k) or k.value for k in f.takes) for f in FUNCTIONS[name][:2]]
    given = ", ".join(argument.type.value for argument in arguments)
    raise ValueError(f"it takes ({') or ('.join(forms)}), and was given ({given})")


def _applied(function: Function, arguments: list[Term]) -> Term:
    pairs = list(zip(arguments, function.takes, strict=False))
    parts = [t.literal if kind in (str, float) else converted(t, kind) for t, kind in pairs]
    terms = [part for part in parts if isinstance(part, Term)]
    if function.check:
        function.check(*(part for part in parts if not isinstance(part, Term)))

    def run(scope: Scope) -> Value:
        given = [part.run(scope) if isinstance(part, Term) else part for part in parts]
        result = function.run(*[scope.zone] * function.zoned, *given)
        columns = (v for v, part in zip(given, parts, strict=True) if isinstance(part, Term))
        return scope.checked(result if terms else np.full(scope.rows, result), *columns)

    return made_of(function.gives, run, _applied_to_one(function, parts), *terms)


def _applied_to_one(function: Function, parts: list[Any]) -> One:
    """Any function of a null is null. Any other null result is a bad value."""
    gives = function.gives

    def by_columns(*given: Any) -> Any:
        zone, values = given[: function.zoned], given[function.zoned :]
        pairs = zip(values, parts, strict=True)
        columns = [as_column(value) if isinstance(part, Term) else value for value, part in pairs]
        with np.errstate(all="ignore"):
            result = function.run(*zone, *columns)
        return result if isinstance(result, float) else only_value(result)

    def one(row: Row) -> str:
        given = [p.one(row) if isinstance(p, Term) else row.constant(p) for p in parts]
        typed = [(v, p.type) for v, p in zip(given, parts, strict=True) if isinstance(p, Term)]
        given, result, null = [row.zone] * function.zoned + given, row.variable(), null_of(gives)
        is_invalid = f"not isfinite({result})"
        if gives is TEXT:
            is_invalid = f"{result} is None or {too_long(row, result)}"
        row.add(f"if {row.is_null(*typed)}: {result} = {null}")
        with row.block("else"):
            row.add(
                f"try: {result} = {row.call(function.one or by_columns, *given)}",
                f"except (ArithmeticError, ValueError): {result} = NotImplemented",
                f"if {result} is NotImplemented: {result} = {row.call(by_columns, *given)}",
                f"if {is_invalid}: {result}, bad = {null}, True",
            )
        return result

    return one

"""Special forms, such as `case` and `in`, which accept any type or treat null in their own way."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.expressions.casts import cast, common, converted, fits
from streamfraud.expressions.kinds import ANY, BOOLEAN, NUMBER, TEXT, Type
from streamfraud.expressions.row import Row, null_of
from streamfraud.expressions.terms import (
    Scope,
    Term,
    Value,
    constant,
    floats,
    is_null,
    made_of,
    too_long,
    where,
)
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.source import as_list

_COMPARISONS = {
    "=": (operator.eq, pc.equal),
    "<>": (operator.ne, pc.not_equal),
    "<": (operator.lt, pc.less),
    "<=": (operator.le, pc.less_equal),
    ">": (operator.gt, pc.greater),
    ">=": (operator.ge, pc.greater_equal),
}
_QUANTITY = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d\d?)?$"  # Not 007, nor a card number.
_is_quantity = re.compile(_QUANTITY.strip("^$"), re.ASCII).fullmatch


def condition(term: Term) -> Term:
    if not fits(term, BOOLEAN, rereading=True) and term.type is not NUMBER:
        raise ValueError(f"{term.type.value} is not true or false")
    return converted(term, BOOLEAN)


def _alike(terms: tuple[Term, ...]) -> list[Term]:
    """Convert terms to a common type. Text that is compared with a number is read as a number."""
    if any(term.type is NUMBER for term in terms):
        terms = tuple(converted(t, NUMBER) if t.type is TEXT else t for t in terms)
    type = common(terms)
    return [converted(term, type) for term in terms]


def _compared(sign: str, a: Value, b: Value, untyped: bool) -> Array:
    """Two fields of no known type are compared as numbers in the rows where both hold one."""
    of_numbers, of_text = _COMPARISONS[sign]
    if isinstance(a, np.ndarray):
        return np.where(np.isnan(a + b), np.nan, of_numbers(a, b))
    result = floats(of_text(a, b))
    if (
        untyped
        and _may_be_numbers(a)
        and (both := pc.match_substring_regex(a, _QUANTITY)).true_count
    ):
        both = pc.and_(both, pc.match_substring_regex(b, _QUANTITY))
        x, y = (floats(pc.if_else(both, side, None).cast(pa.float64())) for side in (a, b))
        return np.where(np.isnan(x), result, of_numbers(x, y))
    return result


def _may_be_numbers(text: pa.Array) -> bool:
    """A quick check that spares a column of plain words the slow regular expression."""
    return bool(pc.ascii_is_alpha(text).false_count)


def _compared_one(row: Row, sign: str, a: str, b: str, type: Type) -> str:
    """Writes what `_compared` does, for two variables of this type."""
    sign = {"=": "==", "<>": "!="}.get(sign, sign)
    test = f"{a} {sign} {b}"
    if type is ANY:
        are_numbers = f"{row.call(_is_quantity, a)} and {row.call(_is_quantity, b)}"
        test = f"float({a}) {sign} float({b}) if {are_numbers} else {test}"
    return row.let(f"nan if {row.is_null((a, type), (b, type))} else {test}")


def _compare(sign: str, left: Term, right: Term) -> Term:
    a, b = _alike((left, right))
    return made_of(
        BOOLEAN,
        lambda scope: _compared(sign, a.run(scope), b.run(scope), a.type is ANY),
        lambda row: _compared_one(row, sign, a.one(row), b.one(row), a.type),
        a,
        b,
    )


def _is(left: Term, right: Term) -> Term:
    a, b = _alike((left, right))

    def run(scope: Scope) -> Array:
        x, y = a.run(scope), b.run(scope)
        return np.where(is_null(x) & is_null(y), 1.0, _compared("=", x, y, a.type is ANY) == 1)

    def one(row: Row) -> str:
        x, y = a.one(row), b.one(row)
        are_null = f"{row.is_null((x, a.type))} and {row.is_null((y, a.type))}"
        return row.let(f"{are_null} or {_compared_one(row, '=', x, y, a.type)} == 1")

    return made_of(BOOLEAN, run, one, a, b)


def _is_null(term: Term) -> Term:
    def one(row: Row) -> str:
        return row.let(row.is_null((term.one(row), term.type)))

    return made_of(BOOLEAN, lambda scope: is_null(term.run(scope)) * 1.0, one, term)


def _in(*terms: Term) -> Term:
    subject, *options = parts = _alike(terms)
    listed = [option.literal for option in options]
    known = None if None in listed else pa.array(listed) if subject.type is TEXT else listed

    def run(scope: Scope) -> Array:
        values = subject.run(scope)
        if known is None:
            tests = (_compared("=", values, o.run(scope), o.type is ANY) for o in options)
            return reduce(partial(_joined, 1), tests)
        found = floats(pc.is_in(values, known)) if subject.type is TEXT else np.isin(values, known)
        return np.where(is_null(values), np.nan, found)

    def one(row: Row) -> str:
        value, type = subject.one(row), subject.type
        if known is not None:
            members = row.name_of(frozenset(listed))
            return row.let(f"nan if {row.is_null((value, type))} else {value} in {members}")
        tests = row.let(as_list(_compared_one(row, "=", value, o.one(row), type) for o in options))
        return row.let(f"1.0 if 1 in {tests} else sum({tests})")

    return made_of(BOOLEAN, run, one, *parts)


def _joined(decisive: int, a: Array, b: Array) -> Array:
    """One true side settles an `or`, and one false side an `and`, even if the other is null."""
    return np.where((a == decisive) | (b == decisive), decisive, a * b)


def _logic(decisive: int, *terms: Term) -> Term:
    first, *rest = parts = list(map(condition, terms))

    def run(scope: Scope) -> Value:
        result = first.run(scope)
        for part in rest:
            if not (open := result != decisive).any():
                break
            with scope.only(open):
                result = _joined(decisive, result, part.run(scope))
        return result

    def one(row: Row) -> str:
        result = row.let(first.one(row))
        for part in rest:
            with row.block(f"if {result} != {decisive}"):
                value = part.one(row)
                row.add(f"if {value} != {1 - decisive}: {result} = {value}")
        return result

    return made_of(BOOLEAN, run, one, *parts)


def _choice(build: Callable[..., Term], *terms: Term) -> Term:
    """Build a term that picks one of `terms` per row. If all are fields, its type stays open."""
    type = common(terms)

    def retype(wanted: Type) -> Term:
        return build(wanted, *(converted(term, wanted) for term in terms))

    return replace(retype(type), retype=retype if type is ANY else None)


def _case(*terms: Term) -> Term:
    tests = list(map(condition, terms[:-1:2]))

    def build(type: Type, *results: Term) -> Term:
        def run(scope: Scope) -> Value:
            undecided, chosen = np.ones(scope.rows, bool), constant(None, type).run(scope)
            for test, result in zip([*tests, constant(True, BOOLEAN)], results, strict=True):
                with scope.only(undecided):
                    rows = undecided & (test.run(scope) == 1)
                with scope.only(rows):
                    chosen, undecided = where(rows, result.run(scope), chosen), undecided & ~rows
            return chosen

        def one(row: Row) -> str:
            chosen, is_open = row.variable(), row.let("True")
            for test, result in zip([*tests, constant(True, BOOLEAN)], results, strict=True):
                holds = row.let("False")
                with row.block(f"if {is_open}"):
                    row.add(f"{holds} = {test.one(row)} == 1")
                with row.block(f"if {holds}"):
                    row.add(f"{chosen}, {is_open} = {result.one(row)}, False")
            return chosen

        return made_of(type, run, one, *tests, *results)

    return _choice(build, *terms[1::2], terms[-1])


def _fold(sign: str, type: Type, *terms: Term) -> Term:
    """Keep one value per row. The next term replaces it if it is null, or if `sign` holds."""

    def run(scope: Scope) -> Value:
        held = terms[0].run(scope)
        for term in terms[1:]:
            missing = is_null(held)
            with scope.only(missing | bool(sign)):
                other = term.run(scope)
            replaced = (
                missing | (_compared(sign, held, other, type is ANY) == 1) if sign else missing
            )
            held = where(replaced, other, held)
        return held

    def one(row: Row) -> str:
        held = row.let(terms[0].one(row))
        for term in terms[1:]:
            missing = row.is_null((held, type))
            with row.block(f"if {missing} or {bool(sign)}"):
                other = term.one(row)
                yields = _compared_one(row, sign, held, other, type) if sign else "0"
                row.add(f"if {missing} or {yields} == 1: {held} = {other}")
        return held

    return made_of(type, run, one, *terms)


def _nullif(*terms: Term) -> Term:
    a, b = _alike(terms)

    def run(scope: Scope) -> Value:
        values = a.run(scope)
        same = _compared("=", values, b.run(scope), a.type is ANY) == 1
        return where(same, constant(None, a.type).run(scope), values)

    def one(row: Row) -> str:
        same = _compared_one(row, "=", value := a.one(row), b.one(row), a.type)
        return row.let(f"{null_of(a.type)} if {same} == 1 else {value}")

    nulled = made_of(ANY if terms[0].type is ANY and a.type is TEXT else a.type, run, one, a, b)
    retype = partial(converted, replace(nulled, type=TEXT)) if nulled.type is ANY else None
    return replace(nulled, retype=retype)


def _concat_ws(separator: Term, first: Term, *rest: Term) -> Term:
    parts = [converted(term, TEXT) for term in (separator, first, *rest)]

    def run(scope: Scope) -> Value:
        between, held = parts[0].run(scope), parts[1].run(scope)
        valid = np.ones(scope.rows, bool)
        for part in parts[2:]:
            other = part.run(scope)
            given = pc.coalesce(pc.binary_join_element_wise(held, other, between), held, other)
            held = scope.checked(given, given)
            valid &= is_null(held) == is_null(given)
        return where(valid & ~is_null(between), held.fill_null(""), pa.scalar(None, pa.string()))

    def one(row: Row) -> str:
        between, *texts = [part.one(row) for part in parts]
        present = f"[text for text in {as_list(texts)} if text is not None]"
        whole = row.let(f"None if {between} is None else {between}.join({present})")
        row.add(f"if {whole} and {too_long(row, whole)}: {whole}, bad = None, True")
        return whole

    return made_of(TEXT, run, one, *parts)


FORMS: dict[str, Callable[..., Term]] = {
    **{sign: partial(_compare, sign) for sign in _COMPARISONS},
    "is": _is,
    "is null": lambda term: _is_null(term),
    "in": _in,
    "and": partial(_logic, 0),
    "or": partial(_logic, 1),
    "case": _case,
    "if": lambda test, then, otherwise: _case(test, then, otherwise),
    "coalesce": lambda first, *rest: _choice(partial(_fold, ""), first, *rest),
    "ifnull": lambda first, second: _choice(partial(_fold, ""), first, second),
    "least": lambda first, *rest: _choice(partial(_fold, ">"), first, *rest),
    "greatest": lambda first, *rest: _choice(partial(_fold, "<"), first, *rest),
    "nullif": lambda term, other: _nullif(term, other),
    "concat": lambda first, *rest: _concat_ws(constant("", TEXT), first, *rest),
    "concat_ws": _concat_ws,
    "cast": lambda term, name: cast(term, str(name.literal), lenient=False),
    "try_cast": lambda term, name: cast(term, str(name.literal), lenient=True),
    "pi": lambda: constant(np.pi, NUMBER),
}

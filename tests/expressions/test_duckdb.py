"""Seeded random expressions give what DuckDB gives, where each of its errors is a null."""

import random
import re
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from streamfraud.config.schema import Schema
from streamfraud.expressions.compiler import compile_tree
from streamfraud.expressions.kinds import NUMBER, TEXT, TIME
from streamfraud.expressions.syntax import FIELD, parse
from streamfraud.expressions.terms import Scope, field, to_arrow
from streamfraud.intake.deriving import read_as
from streamfraud.intake.one_value import Moment, RecordRow

ROWS = 60
WORDS = ["a@b.com", "Ann@Mail.org", "éclair", "a.b.c", "12", "-3.5", "x_y%", "a\\b", "ab ab", "b"]
# N, T, B and M stand for a number, text, a truth and a moment, and I for a small whole number.
# DuckDB gets a part in [brackets] as a finite double or null.
FORMS = {
    "N": """[N + N] | [N - N] | [N * N] | [N / N] | [N % N] | [- N] | [power(N, I)] | abs(N)
        | [I // I] | floor(N) | ceil(N) | trunc(N) | [sign(N)] | round(N) | round(N, 1) | [sqrt(N)]
        | [ln(N)] | [log10(N)] | [exp(least(N, 9))] | [acos(N)] | least(N, N) | greatest(N, N, N)
        | coalesce(N, N) | nullif(N, N) | case when B then N when B then N end | if(B, N, N)
        | case T when 'b' then N else N end | [length(T)] | [strpos(T, T)] | [try_cast(T as double)]
        | [cast(N as bigint)] | [try_cast(T as integer)] | [B::integer] | [hour(M)] | [month(M)]
        | [dayofweek(M)] | [isodow(M)] | [week(M)] | [extract(year from M)] | [epoch(M)]
        | [date_diff('hour', M, M)] | [date_diff('day', M, M)] | [date_diff('month', M, M)]
        | [date_diff('year', M, M)] | [cast(M as date) - cast(M as date)] | [dayofyear(M)]""",
    "T": r"""lower(T) | upper(T) | T || T | concat(T, T) | concat_ws('-', T, T, T) | trim(T)
        | ltrim(T, 'ab') | rtrim(T, T) | substr(T, I) | substr(T, I, I) | left(T, I) | right(T, I)
        | split_part(T, '.', I) | split_part(T, T, I) | replace(T, T, 'xx') | lpad(T, I, '0')
        | rpad(T, 7, '.') | reverse(T) | coalesce(T, T) | nullif(T, T) | least(T, T) | T || I
        | case when B then T else T end | cast(B as varchar) || '!'
        | regexp_extract(T, '[a-c]+')
        | regexp_extract(T, '(\w)@(\w+)', 2) | regexp_replace(T, '(a)|b$', '<\1\0>')
        | regexp_replace(T, '[^a-z]', '', 'g') | strftime(M, '%Y/%m/%d %H:%M:%S')""",
    "B": r"""N < N | N >= N | N = N | N <> N | T = T | T < T | M <= M | B and B | B or B | not B
        | N is null | T is not null | B is true | B is not false | T is distinct from T
        | N between N and N | N not between 0 and 3 | N in (1, 2.5, 0) | N not in (N, null)
        | T in ('b', '12') | T not in (T, 'b') | T like 'a%' | T not like '_b%' | T ilike '%M_IL%'
        | T like '%\%' | T like T | starts_with(T, T) | ends_with(T, 'b') | contains(T, T)
        | regexp_matches(T, '^[a-z]+@') | regexp_full_match(T, 'a|b') | M > '2026-03-01 12:00'
        | B or B and not N + 1 * 2 > - N is null""",
    "M": """M + interval 90 minute | M - interval '5 hours' | date_trunc('day', M)
        | date_trunc('month', M) | date_trunc('week', M) | date_trunc('hour', M) | coalesce(M, M)
        | greatest(M, M) | to_timestamp(I * 1e8)""",
}
LEAVES = {
    "N": ["x", "y", "x", "y", "0e0", "2e0", "2.5e0"],
    "T": ["s", "t", "s", "t", "'b'", "''", "'a.b'"],
    "B": ["x > y", "s = t", "true", "x < 1"],
    "M": ["m", "n"],
    "I": ["i", "0", "1", "2", "3", "-1", "-2"],
}


def expression(rng, kind, depth):
    """As we take it, and as DuckDB does."""
    if kind == "I" or not depth or rng.random() < 0.15:
        return (f"({rng.choice(LEAVES[kind])})",) * 2
    form = rng.choice([f.strip() for f in re.split(r"\s\|\s", FORMS[kind])])
    guarded, ours, theirs = form.startswith("["), "", ""
    for piece in re.split(r"('[^']*'|\b[NTBMI]\b)", form[1:-1] if guarded else form):
        a, b = expression(rng, piece, depth - 1) if piece in LEAVES else (piece, piece)
        ours, theirs = ours + a, theirs + b
    return f"({ours})", f"finite(try(({theirs})::double))" if guarded else f"({theirs})"


def columns(rng):
    def gaps(values):
        return pa.array(values, mask=rng.random(ROWS) < 0.12)

    numbers = [rng.choice([0, 1, 2, 2.5, -0.5, -3, 7.25, 1234.5], ROWS) for _ in "xy"]
    seconds = [1_770_000_000 + rng.integers(-(10**7), 10**7, ROWS) for _ in "mn"]
    times = [gaps(s * 10**6).cast(pa.timestamp("us", "UTC")) for s in seconds]
    texts = [gaps(rng.choice(WORDS, ROWS)) for _ in "st"]
    small = gaps(rng.integers(-8, 9, ROWS).astype("i4"))
    return pa.table([*map(gaps, numbers), *texts, *times, small], list("xystmni"))


def compiled(text):
    types = dict(zip("xystmni", [NUMBER] * 2 + [TEXT] * 2 + [TIME] * 2 + [NUMBER], strict=True))
    return compile_tree(
        parse(text), lambda n: field(n.value, types[n.value]) if n.name == FIELD else None
    )


def evaluate(text, table, zone="UTC"):
    term = compiled(text)
    reader = partial(read_as, Schema(time="m", amount="x", timezone=zone))
    return to_arrow(term.run(Scope(len(table), table, reader, zone)), term.type)


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize("kind", FORMS)
def test_random_expressions(kind, zone):
    rng, table = random.Random(kind + zone), columns(np.random.default_rng(len(zone)))
    database = duckdb.connect()
    database.execute(f"set timezone = '{zone}'")
    database.execute("create macro finite(v) as case when isfinite(v) then v end")
    database.from_arrow(table).create("data")
    wrong = []
    for _ in range(150):
        ours, theirs = expression(rng, kind, rng.choice([1, 1, 2, 3]))
        found = evaluate(ours, table, zone)
        expected = database.sql(f"select {theirs} from data").to_arrow_table()[0].cast(found.type)
        a, b = found.to_pandas(), expected.to_pandas()
        same = (
            np.isclose(a, b, rtol=1e-12, equal_nan=True)
            if kind == "N"
            else (a == b) | (pd.isna(a) & pd.isna(b))
        )
        if not same.all():
            row = int(np.argmin(same))
            wrong.append((len(ours), ours, a[row], b[row], table.slice(row, 1).to_pylist()))
        assert evaluate(ours, table[7:8], zone).equals(found[7:8]), ours
    assert not wrong, "\n".join(map(str, sorted(wrong, key=lambda w: w[0])[:6]))


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize("kind", FORMS)
def test_one_row_gives_the_very_same_value_and_is_bad_just_as_in_a_batch(kind, zone):
    rng, table = random.Random(zone + kind), columns(np.random.default_rng(len(zone)))[:20]
    fields = Schema(time="m", amount="x", timezone=zone)
    moments = [table[name].cast(pa.int64()).to_pylist() for name in "mn"]
    records = [
        record | {"m": m and Moment(m), "n": n and Moment(n)}
        for record, m, n in zip(table.to_pylist(), *moments, strict=True)
    ]
    for _ in range(200):
        term = compiled(text := expression(rng, kind, rng.choice([1, 1, 2, 3]))[0])
        column = term.run(scope := Scope(len(table), table, partial(read_as, fields), zone))
        expected = column.to_pylist() if kind == "T" else column.tolist()
        row = RecordRow(fields)
        found, bad = zip(*map(row.compiled(f"{term.one(row)}, bad"), records), strict=True)
        found = found if kind == "T" else map(float, found)
        assert list(map(str, found)) == list(map(str, expected)), text
        assert list(bad) == scope.bad.tolist(), text

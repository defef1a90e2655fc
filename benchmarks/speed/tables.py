"""The tables on which speed is measured."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import duckdb
import numpy as np

from streamfraud.primitives.compiled import Array

_SPANS = (1, 7, 30)
_DELAY = 7


@dataclass(frozen=True)
class Table:
    """Rows in time order."""

    X: Array
    fraud: Array
    seconds: Array

    def head(self, rows: int) -> "Table":
        return Table(self.X[:rows], self.fraud[:rows], self.seconds[:rows])


def week() -> Table:
    """The training set of the Fraud Detection Handbook's protocol: 67,240 rows by 15 features."""
    return handbook("2018-07-25")


def later_week() -> Table:
    """The days on which that protocol tests, with the cards known to be compromised left in."""
    return handbook("2018-08-08")


@cache
def wide(rows: int = 90_000, columns: int = 120, rate: float = 0.035, gaps: float = 0) -> Table:
    """Weak signal in a fifth of the columns, so that trees grow to thousands of nodes.

    A third of the columns are counts with few values. `gaps` is the share of missing cells.
    """
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), np.float32)
    telling = X[:, : columns // 5]
    risk = telling @ rng.standard_normal(columns // 5) + 2 * X[:, 0] * X[:, 1]
    risk += rng.normal(scale=0.8 * risk.std(), size=rows)
    X[:, ::3] = np.floor(np.exp(X[:, ::3]))
    X[rng.random(X.shape, np.float32) < gaps] = np.nan
    return Table(X, risk > np.quantile(risk, 1 - rate), np.linspace(0, 7 * 86_400, rows))


@cache
def handbook(first_day: str, length_days: int = 7) -> Table:
    """These days of the Handbook's stream, with its 15 features."""

    def over(entity: str, days: int) -> str:
        return f"OVER (PARTITION BY {entity} ORDER BY second RANGE {days * 86_400 - 1} PRECEDING)"

    def delayed(total: str, days: int) -> str:
        since, until = over("TERMINAL_ID", days + _DELAY), over("TERMINAL_ID", _DELAY)
        return f"({total} {since} - {total} {until})"

    features = ["TX_AMOUNT", "isodow(TX_DATETIME) > 5", "hour(TX_DATETIME) <= 6"]
    for days in _SPANS:
        count, card = delayed("count(*)", days), over("CUSTOMER_ID", days)
        features += [f"count(*) {card}", f"avg(TX_AMOUNT) {card}", count]
        features += [f"{delayed('sum(TX_FRAUD)', days)} / greatest({count}, 1)"]
    query = f"""
        WITH history AS (
            SELECT *, epoch(TX_DATETIME)::BIGINT AS second,
                   date_diff('day', $day::DATE, TX_DATETIME::DATE) AS day
            FROM read_parquet($file) WHERE day BETWEEN {-max(_SPANS) - _DELAY} AND {length_days - 1}
        )
        SELECT second, TX_FRAUD, {", ".join(features)}
        FROM history QUALIFY day >= 0 ORDER BY second, TRANSACTION_ID
    """
    file = Path(os.environ["STREAMFRAUD_DATA"], "handbook.parquet")
    found = duckdb.execute(query, {"day": first_day, "file": str(file)}).fetchnumpy()
    seconds, fraud, *columns = found.values()
    return Table(np.column_stack(columns).astype(np.float32), fraud.astype(bool), seconds)

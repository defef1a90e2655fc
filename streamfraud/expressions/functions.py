"""The registry of functions, and the mathematical ones. text.py and times.py add the rest."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamfraud.expressions.kinds import BOOLEAN, NUMBER, TEXT, Type
from streamfraud.expressions.terms import Value
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.currencies import decimal_places

_EARTH_KM = 6371.0088  # The mean radius.


@dataclass(frozen=True)
class Function:
    """One overload of a function. `run` gets a column for each of the argument types in `takes`.

    Where the type is `str` or `float` it gets a constant, which `check` may reject with ValueError
    at compile time. The last `optional` may be left out. If `zoned`, it gets the time zone first.

    `one` does the same for one row's values, none of which is null, and gives exactly the same
    result. Where it is missing or returns NotImplemented, `run` gets columns of one row instead.
    """

    takes: tuple[Any, ...]
    gives: Type
    run: Callable[..., Value]
    optional: int = 0
    check: Callable[..., object] | None = None
    zoned: bool = False
    one: Callable[..., Any] | None = None


FUNCTIONS: dict[str, list[Function]] = defaultdict(list)


def define(
    names: str, takes: list[Any], gives: Type, run: Callable[..., Value], **options: Any
) -> None:
    """Register an overload under each of the `names`. A call uses the first overload that fits."""
    for name in names.split():
        FUNCTIONS[name].append(Function(tuple(takes), gives, run, **options))


def _round(values: Array, digits: Any = 0.0) -> Array:
    """Round halves away from zero."""
    scale = 10.0 ** np.abs(digits := np.rint(digits))
    scaled = np.where(digits < 0, values / scale, values * scale)
    rounded = np.trunc(scaled) + np.sign(scaled) * (np.abs(scaled - np.trunc(scaled)) >= 0.5)
    return np.asarray(np.where(digits < 0, rounded * scale, rounded / scale))


def round_one(value: float, digits: float = 0.0) -> Any:
    if abs(digits := round(digits)) > 15:
        return NotImplemented
    scale = 10.0 ** abs(digits)
    fraction, rounded = math.modf(value / scale if digits < 0 else value * scale)
    rounded += 0.0 if value == 0 else math.copysign(abs(fraction) >= 0.5, value)
    return rounded * scale if digits < 0 else rounded / scale


def _whole(rounding: Callable[[float], int]) -> Callable[[float], float]:
    return lambda value: math.copysign(rounding(value), value)


def _power(base: Array, exponent: Array) -> Array:
    return np.where(np.isnan(base + exponent), np.nan, base**exponent)


def _logarithm(base: Array, values: Array) -> Array:
    return np.where(base == 0, np.nan, np.log10(values) / np.log10(base))


def _distance_km(*degrees: Array) -> Array:
    """The great-circle distance between two (latitude, longitude) points, by haversine."""
    north, east, north_2, east_2 = map(np.radians, degrees)
    across = np.cos(north) * np.cos(north_2) * np.sin((east_2 - east) / 2) ** 2
    half = np.sqrt((np.sin((north_2 - north) / 2) ** 2 + across).clip(0, 1))
    on_earth = np.abs(degrees[::2]).max(axis=0) <= 90
    return np.where(on_earth, 2 * _EARTH_KM * np.arcsin(half), np.nan)


def _from_minor(amounts: Array, currencies: pa.Array, unit: str = "minor") -> Array:
    """Turns cents into dollars, and leaves yen as they are. A fraction of a cent is a bad value."""
    codes = currencies.dictionary_encode(null_encoding="encode")
    scales = [
        10.0 ** decimal_places(c, unit) if c else np.nan for c in codes.dictionary.to_pylist()
    ]
    whole = np.where(amounts == np.floor(amounts), amounts, np.nan)
    return np.asarray(whole / np.array(scales)[codes.indices.to_numpy()])


def _one_from_minor(amount: float, currency: str, unit: str = "minor") -> float:
    return (
        math.nan if amount % 1 or not currency else amount / 10.0 ** decimal_places(currency, unit)
    )


def _known_unit(unit: str = "minor") -> None:
    if unit not in ("minor", "stripe", "adyen"):
        raise ValueError("the unit must be 'minor', 'stripe' or 'adyen'")


_AS_IN_NUMPY = "abs sign floor trunc sqrt exp log2 sin cos tan radians degrees"
_UNARY: dict[str, Callable[..., Value]] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    "+": np.positive,
    "-": np.negative,
    "ceil ceiling": np.ceil,
    "ln": np.log,
    "log log10": np.log10,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
}
_BINARY: dict[str, Callable[..., Value]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": lambda above, below: np.trunc(above / below),
    "% mod": np.fmod,
    "^ pow power": _power,
    "atan2": np.arctan2,
    "log": _logarithm,
}
# NumPy's logarithms, powers and sines may differ from Python's in the last bit, so those stay.
_OF_ONE: list[dict[str, Any]] = [
    {
        "+": operator.pos,
        "-": operator.neg,
        "abs": abs,
        "sqrt": math.sqrt,
        "floor": _whole(math.floor),
        "trunc": _whole(math.trunc),
        "ceil ceiling": _whole(math.ceil),
    },
    {
        "+": operator.add,
        "-": operator.sub,
        "*": operator.mul,
        "/": operator.truediv,
        "//": lambda above, below: math.modf(above / below)[1],
        "% mod": math.fmod,
    },
]
for _count, _table in enumerate([_UNARY, _BINARY], 1):
    for _names, _run in _table.items():
        define(_names, [NUMBER] * _count, NUMBER, _run, one=_OF_ONE[_count - 1].get(_names))
define("round", [NUMBER, NUMBER], NUMBER, _round, optional=1, one=round_one)
define("distance_km", [NUMBER] * 4, NUMBER, _distance_km)
define(
    "from_minor",
    [NUMBER, TEXT, str],
    NUMBER,
    _from_minor,
    optional=1,
    check=_known_unit,
    one=_one_from_minor,
)
define("not", [BOOLEAN], BOOLEAN, lambda truths: 1 - truths, one=lambda truth: 1.0 - truth)

"""The functions on text."""

import ipaddress
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.expressions import one_text
from streamfraud.expressions.functions import define
from streamfraud.expressions.kinds import BOOLEAN, NUMBER, TEXT
from streamfraud.expressions.terms import TEXT_BYTES, Value, floats, is_null, whole
from streamfraud.primitives.columns import lower_one
from streamfraud.primitives.compiled import Array

_REPLACEMENT = 32  # The longest replacement. It limits how much one call can grow a value.
_OCTET = r"(?P<{}>25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = "^(?:::ffff:)?" + r"\.".join(map(_OCTET.format, "abcd")) + "$"
_is_ipv4 = re.compile(_IPV4.strip("^$"), re.ASCII).fullmatch


def _define(names: str, takes: list[Any], gives: Any, run: Any, **options: Any) -> None:
    """Register an Arrow function that takes scalar arguments. Rows are grouped by their values."""

    def once(text: pa.Array, given: list[Any]) -> Value:
        if any(value is None or value != value for value in given):
            return pa.nulls(len(text), pa.string() if gives is TEXT else pa.float64())
        far = 2 * TEXT_BYTES
        given = [round(np.clip(v, -far, far)) if isinstance(v, float) else v for v in given]
        return run(text, *given).cast(pa.string() if gives is TEXT else pa.float64())

    def grouped(text: pa.Array, *columns: Any) -> Value:
        if not len(text):
            result = once(text, [None])
        elif all(map(_is_constant, columns)):
            result = once(text, [_at(column, 0) for column in columns])
        else:
            frame = pd.DataFrame({n: np.asarray(c) for n, c in enumerate(columns) if np.ndim(c)})
            groups = list(frame.groupby(list(frame), dropna=False).indices.values())
            parts = [once(text.take(rows), [_at(c, rows[0]) for c in columns]) for rows in groups]
            result = pa.concat_arrays(parts).take(np.argsort(np.concatenate(groups)))
        return result if gives is TEXT else floats(result)

    define(names, [TEXT, *takes], gives, grouped, **options)


def _is_constant(column: Any) -> bool:
    if isinstance(column, str | float) or len(column) == 1:
        return True
    if isinstance(column, np.ndarray):
        return bool((column == column[0]).all())
    return bool(column[1:].equals(column[:-1]))


def _at(column: Any, row: int) -> Any:
    if isinstance(column, str | float):
        return column
    return float(column[row]) if isinstance(column, np.ndarray) else column[row].as_py()


def _slice(text: pa.Array, start: int, stop: int | None) -> pa.Array:
    return pc.utf8_slice_codeunits(text, start, TEXT_BYTES if stop is None else stop)


def _substring(text: pa.Array, start: int, length: int = 4 * TEXT_BYTES) -> pa.Array:
    """`start` counts from 1, or from the end if negative. A negative `length` goes backwards."""
    first, stop = sorted([start - (start >= 0), start - (start >= 0) + length])
    if start >= 0:
        return _slice(text, max(first, 0), max(stop, 0))
    return _slice(text, first, None if stop >= 0 else stop)


def _split_part(text: pa.Array, separator: str, number: int) -> pa.Array:
    if not separator or not number:
        return _substring(text, number, int(number != 0))
    lists = pc.split_pattern(text, separator, max_splits=number if number > 0 else None)
    bounds = lists.offsets.to_numpy()
    at = bounds[:-1] + number - 1 if number > 0 else bounds[1:] + number
    at = np.where((at >= bounds[:-1]) & (at < bounds[1:]), at, len(lists.values))
    return pa.concat_arrays([lists.values, pa.array([""])]).take(pa.array(at, mask=is_null(text)))


def _position(text: pa.Array, part: str) -> pa.Array:
    before = pc.utf8_length(_split_part(text, part, 1 if part else 0))
    return pc.if_else(pc.match_substring(text, part), pc.add(before, 1), 0)


def _padder(pad: Callable[..., pa.Array]) -> Callable[..., pa.Array]:
    return lambda text, width, mark: pad(_slice(text, 0, max(width, 0)), max(width, 0), mark)


def _one_character(mark: str) -> None:
    if len(mark) != 1:
        raise ValueError("it pads with one character")


def _like(text: pa.Array, pattern: str, ignore_case: bool = False) -> pa.Array:
    return pc.match_like(text, pattern.replace("\\", "\\\\"), ignore_case=ignore_case)


def _matches(text: pa.Array, pattern: str, flags: str = "") -> pa.Array:
    return pc.match_substring_regex(text, pattern, ignore_case="i" in flags)


def _full_match(text: pa.Array, pattern: str, flags: str = "") -> pa.Array:
    return _matches(text, f"^(?:{pattern})$", flags)


def _extract(text: pa.Array, pattern: str, group: int = 0) -> pa.Array:
    if not 0 <= group <= 8:  # RE2 can name nine, and we add one.
        raise ValueError("the group is a number from 0 to 8")
    found = pc.replace_substring_regex(text, f"^(?s:.*?)({pattern})(?s:.*)$", f"\\{group + 1}")
    return pc.if_else(pc.match_substring_regex(text, pattern), found, "")


def _replace_pattern(text: pa.Array, pattern: str, new: str, flags: str = "") -> pa.Array:
    pattern = "(?i)" * ("i" in flags) + pattern
    if "g" in flags:
        return pc.replace_substring_regex(text, pattern, _short(new))
    if "\\8" in new or "\\9" in new:
        raise ValueError("without 'g', a replacement can name only the groups up to 7")
    # Arrow's `max_replacements` ignores the text around the match, so anchor the pattern instead.
    shifted = "\\".join(
        f"{int(part[0]) + 2}{part[1:]}" if at and part[:1].isdigit() else part
        for at, part in enumerate(_short(new).split("\\"))
    )
    return pc.replace_substring_regex(text, f"^((?s:.*?))({pattern})", "\\1" + shifted)


def _replace(text: pa.Array, old: str, new: str) -> pa.Array:
    return pc.replace_substring(text, old, new) if old else text


def _short(replacement: str) -> str:
    if len(replacement) > _REPLACEMENT:
        raise ValueError(f"a replacement has at most {_REPLACEMENT} characters")
    return replacement


def _ip_prefix(text: pa.Array, bits: int = 24, bits_6: int = 48) -> pa.Array:
    """Each address's network, as in 203.0.113.0/24. It is null for 0.0.0.0 and for ::."""
    if not (0 <= bits <= 32 and 0 <= bits_6 <= 128):
        raise ValueError("a prefix has up to 32 bits, and one of IPv6 up to 128")
    octets = [floats(part.cast(pa.int16())) for part in pc.extract_regex(text, _IPV4).flatten()]
    address: Array = np.dot(256.0 ** np.arange(3, -1, -1), octets)
    network = np.where(address == 0, np.nan, address - address % 2 ** (32 - bits))
    parts = [whole(network // 256**at % 256).cast(pa.string()) for at in (3, 2, 1, 0)]
    found = pc.binary_join_element_wise(pc.binary_join_element_wise(*parts, "."), f"{bits}", "/")
    if (others := np.isnan(address) & ~is_null(text)).any():
        networks = [_ipv6_prefix(one, bits_6) for one in text.filter(others).to_pylist()]
        return pc.replace_with_mask(found, others, pa.array(networks, pa.string()))
    return found


def _one_ip_prefix(text: str, bits: float = 24, bits_6: float = 48) -> Any:
    if not (found := _is_ipv4(text)):
        return _ipv6_prefix(text, round(bits_6))
    address, spare = int.from_bytes(bytes(map(int, found.groups()))), 32 - round(bits)
    network = ".".join(map(str, (address >> spare << spare).to_bytes(4)))
    return f"{network}/{round(bits)}" if address else None


def _ipv6_prefix(text: str, bits: int) -> str | None:
    try:
        address = ipaddress.IPv6Address(text)
    except ValueError:
        return None
    return str(ipaddress.IPv6Network((int(address), bits), False)) if int(address) else None


def _trimmer(trim: Callable[..., pa.Array]) -> Callable[..., pa.Array]:
    return lambda text, characters=" \xa0": trim(text, characters)


def _define_checked(
    name: str, takes: list[Any], gives: Any, run: Any, optional: int = 1, one: Any = None
) -> None:
    """Check a function's constants on a sample, as Arrow validates a pattern only when used."""

    def check(*given: Any) -> None:
        run(pa.array(["a"]), *(int(v) if isinstance(v, float) else v for v in given))

    _define(name, takes, gives, run, optional=optional, check=check, one=one)


define("lower", [TEXT], TEXT, pc.utf8_lower, one=lower_one)
define("upper", [TEXT], TEXT, pc.utf8_upper, one=one_text.upper)
define("reverse", [TEXT], TEXT, pc.utf8_reverse, one=lambda text: text[::-1])
define(
    "length len",
    [TEXT],
    NUMBER,
    lambda text: floats(pc.utf8_length(text)),
    one=lambda text: float(len(text)),
)
define(
    "||",
    [TEXT, TEXT],
    TEXT,
    lambda *parts: pc.binary_join_element_wise(*parts, ""),
    one=operator.add,
)
for _names, _run in [("trim", pc.utf8_trim), ("ltrim", pc.utf8_ltrim), ("rtrim", pc.utf8_rtrim)]:
    _define(_names, [TEXT], TEXT, _trimmer(_run), optional=1, one=one_text.TRIMS[_names])
for _names, _run in [("lpad", pc.utf8_lpad), ("rpad", pc.utf8_rpad)]:
    _define(
        _names, [NUMBER, str], TEXT, _padder(_run), check=_one_character, one=one_text.PADS[_names]
    )
_define("substr substring", [NUMBER, NUMBER], TEXT, _substring, optional=1, one=one_text.substring)
_define("left", [NUMBER], TEXT, lambda text, count: _slice(text, 0, count), one=one_text.left)
_define(
    "right",
    [NUMBER],
    TEXT,
    lambda text, count: _slice(text, -count, None if count else 0),
    one=one_text.right,
)
_define("split_part", [TEXT, NUMBER], TEXT, _split_part, one=one_text.split_part)
_define("strpos instr", [TEXT], NUMBER, _position, one=lambda text, part: text.find(part) + 1.0)
_define("starts_with", [TEXT], BOOLEAN, pc.starts_with, one=str.startswith)
_define("ends_with", [TEXT], BOOLEAN, pc.ends_with, one=str.endswith)
_define("contains", [TEXT], BOOLEAN, pc.match_substring, one=operator.contains)
_define("like", [TEXT], BOOLEAN, _like, one=one_text.like)
_define(
    "ilike",
    [TEXT],
    BOOLEAN,
    lambda text, pattern: _like(text, pattern, ignore_case=True),
    one=one_text.ilike,
)
_define("replace", [TEXT, str], TEXT, _replace, check=_short, one=one_text.replace)
_define_checked("regexp_matches", [str, str], BOOLEAN, _matches)
_define_checked("regexp_full_match", [str, str], BOOLEAN, _full_match)
_define_checked("regexp_extract", [str, float], TEXT, _extract)
_define_checked("regexp_replace", [str, str, str], TEXT, _replace_pattern)
_define_checked("ip_prefix", [float, float], TEXT, _ip_prefix, optional=2, one=_one_ip_prefix)

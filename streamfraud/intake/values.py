"""Reads a column as text, numbers or labels, whatever type and spelling it came in."""

# ruff: noqa: RUF001
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.domain.events import FRAUD, LEGITIMATE, UNKNOWN
from streamfraud.intake.characters import normalise_column, normalise_text
from streamfraud.primitives.columns import single_chunk
from streamfraud.primitives.compiled import Array

_FLOAT = pa.float64()
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_is_whole = re.compile(r"-?[0-9]+\.0").fullmatch
_GAPS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "?"])
# How exports write null, true and false. NA is not listed, because it is also Namibia.
LITERALS = {
    **dict.fromkeys(["", "null", "NULL", "\\N", "nan", "NaN"]),
    **dict.fromkeys(["True", "TRUE"], "true"),
    **dict.fromkeys(["False", "FALSE"], "false"),
}
_SPELT, _MEANT = pa.array(list(LITERALS)), pa.array(list(LITERALS.values()))

# The words that mean fraud or not fraud in the major languages, in lower case.
_YES = """1 true t yes y sim sí si sì s oui ja j tak da да так evet ano igen kyllä ναι نعم כן はい
    是 예 네 ya vrai wahr verdadero verdadeiro vero waar истина
    fraud fraudulent fraude frode betrug chargeback cbk"""
_NO = """0 false f no n não nao non nein nee nej nei nie ne nu нет ні hayır hayir nem ei όχι لا לא
    いいえ 否 아니요 아니오 tidak faux falsch falso onwaar ложь
    legit legitimate genuine legítima legítimo légitime nonfraud non-fraud not_fraud no_fraud"""
_MEANINGS = {
    **dict.fromkeys(_YES.split(), FRAUD),
    **dict.fromkeys([*_NO.split(), "not fraud", "no fraud", "not disputed"], LEGITIMATE),
}
_LABEL_WORDS, _LABELS = pa.array(list(_MEANINGS)), np.array([*_MEANINGS.values(), UNKNOWN], np.int8)


def as_text(column: pa.ChunkedArray) -> pa.Array:
    """Reads a column as text. 5411, 5411.0 and " 5411" become equal, and "" becomes null."""
    values = single_chunk(column)
    if pa.types.is_floating(values.type):  # Arrow would write a long whole number with an exponent.
        values = pc.if_else(pc.is_nan(values), None, values.cast(pa.float64()))
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        digits = values.cast(pa.int64(), safe=False).cast(pa.string())
        return pc.if_else(whole, digits, values.cast(pa.string()))
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    if pc.ends_with(text, ".0").true_count:
        text = pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
    if pc.string_is_ascii(text).false_count:  # An accent may be a character of its own.
        text = pa.array([v and unicodedata.normalize("NFC", v) for v in text.to_pylist()])
    if (literal := pc.index_in(text, _SPELT)).null_count < len(text):
        text = pc.if_else(literal.is_valid(), _MEANT.take(literal), text)
    return text


def as_words(column: pa.ChunkedArray) -> pa.Array:
    """Like `as_text`, but with single spaces and ASCII digits. Do not use it on ids or entities."""
    text = as_text(column)
    tidied = normalise_column(text)
    return text if tidied is text else as_text(pa.chunked_array([tidied]))


def cleaned_text(text: str) -> str | None:
    """Returns what `as_text` does for one text."""
    text = text.strip()
    if text[-2:] == ".0" and _is_whole(text):
        return text[:-2]
    if text in LITERALS:
        return LITERALS[text]
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def cleaned_words(text: str | None) -> str | None:
    """Returns what `as_words` does for one text that has been cleaned."""
    return (
        text
        if text is None or (text.isalpha() and text.isascii())
        else cleaned_text(normalise_text(text))
    )


def verdict_of(text: str) -> int | None:
    """Returns the label that a word in lower case stands for, if it is one of those known."""
    return _MEANINGS.get(text)


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def as_verdicts(column: pa.ChunkedArray) -> tuple[Array, Array]:
    """Returns each row's label, or UNKNOWN, and a mask of the rows with an unknown word."""
    words = pc.utf8_lower(as_words(column))
    spelling = pc.index_in(words, _LABEL_WORDS).fill_null(-1).to_numpy()
    return _LABELS[spelling], (spelling < 0) & ~_is_gap(words)


def is_review(sources: pa.ChunkedArray) -> Array:
    return matches(as_words(sources), r"(?i)^review\.?$")


def as_numbers(column: pa.ChunkedArray) -> tuple[Array, Array]:
    """Returns the values as floats, NaN where missing, and a mask of the non-numeric rows."""
    unread, kind = np.zeros(len(column), bool), column.type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        text = pc.utf8_lower(as_words(column))
        text = pc.if_else(
            pc.equal(text, "true"), "1", pc.if_else(pc.equal(text, "false"), "0", text)
        )
        is_number = pc.match_substring_regex(text, _NUMBER)
        unread, column = ~as_mask(is_number) & ~_is_gap(text), pc.if_else(is_number, text, None)
    floats = column if column.type == _FLOAT else column.cast(_FLOAT, safe=False)
    return floats.to_numpy(zero_copy_only=False), unread


def _is_gap(lowered: pa.Array) -> Array:
    return as_mask(pc.is_in(lowered.fill_null(""), _GAPS))


def matches(text: pa.Array, pattern: str) -> Array:
    return as_mask(pc.match_substring_regex(text, pattern))


def as_mask(flags: pa.Array) -> Array:
    flags = flags.fill_null(False) if flags.null_count else flags
    return np.asarray(flags.to_numpy(zero_copy_only=False))

"""Encrypts what analysts may read later: the fields in `console.show`, and their own notes."""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

import msgspec
import pyarrow as pa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from streamfraud.config import Settings
from streamfraud.expressions.casts import converted
from streamfraud.expressions.kinds import TEXT
from streamfraud.intake.characters import passes_luhn, visible
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.names import words

SHOW = "$show "  # With a field's name, it names that field's column in a clean table.
UNREADABLE = "(It was encrypted under another secret.)"

_MOST_CHARACTERS, _SALT_BYTES = 256, 8
_CARD_NAME = re.compile(r"card|\b(pan|cc|ccn|ccnum)\b")
_CARD_SHAPED = re.compile(r"\d(?:[ .-]?[\d*xX•]){7,14}(?:[ .-]?\d){4}")
_LONG_NUMBER = re.compile(r"(?<!\d)\d(?:[ .-]?\d){12,}")


class Vault:
    """Authenticated encryption (AES-SIV) under a workspace's secret.

    It needs no random numbers, so a backtest stays repeatable. The salt keeps equal texts from
    looking equal.

    >>> vault = Vault("secret")
    >>> vault.read(vault.seal(b"called the customer", salt=7))
    'called the customer'
    """

    def __init__(self, secret: str) -> None:
        self._cipher = AESSIV(blake2b(secret.encode(), person=b"vault").digest())

    def seal(self, data: bytes, salt: int) -> str:
        return b64encode(self._cipher.encrypt(salt.to_bytes(_SALT_BYTES) + data, None)).decode()

    def read(self, sealed: str | None) -> str:
        """Returns a sealed text, "" if there is none, or `UNREADABLE`."""
        if not sealed:
            return ""
        try:
            return self._cipher.decrypt(b64decode(sealed), None)[_SALT_BYTES:].decode()
        except (InvalidTag, ValueError):
            return UNREADABLE

    def fields(self, sealed: str | None) -> dict[str, str]:
        """Returns the shown fields that a payment had, by name."""
        return {name: text for name, text in self.kept_fields(sealed).items() if text}

    def kept_fields(self, sealed: str | None) -> dict[str, str]:
        """Returns each field that was in `console.show` at the time. A missing one is empty."""
        text = self.read(sealed)
        return {} if text in ("", UNREADABLE) else msgspec.json.decode(text, type=dict[str, str])


class ShownFields:
    """The fields in `console.show`. `terms` reads each as text. An entity stands for its fields.

    `whole` are those that hold no card number, and so are kept as they came.
    """

    def __init__(self, settings: Settings, secret: str) -> None:
        fields, self._vault = settings.fields, Vault(secret) if secret else None
        names = [
            n for name in settings.console.show for n in fields.entity_fields.get(name, [name])
        ]
        self.terms = {name: converted(fields.derivation.field(name), TEXT) for name in names}
        cards = {n for e, own in fields.entity_fields.items() if _names_a_card(e) for n in own}
        self._cards = cards | set(filter(_names_a_card, names))
        self.whole = self.terms.keys() - self._cards

    def sealed(self, values: Mapping[str, Sequence[Any]], keys: Array) -> pa.Array | None:
        """Returns each payment's fields, encrypted. Without a secret, nothing is kept."""
        if not (self.terms and self._vault):
            return None
        rows = ({name: values[name][at] for name in self.terms} for at in range(len(keys)))
        return pa.array(list(map(self.sealed_one, rows, keys.tolist())), pa.string())

    def sealed_one(self, values: Mapping[str, Any], key: int) -> str | None:
        row = {}
        for name, value in values.items():
            text = "" if value is None else str(value).strip()[: 2 * _MOST_CHARACTERS]
            row[name] = without_card_numbers(text, name in self._cards)[:_MOST_CHARACTERS]
        return self._vault.seal(msgspec.json.encode(row), key) if self._vault else None


def without_card_numbers(text: str, is_card: bool = False) -> str:
    """Cuts each card number to its last four digits. In a card's field, any long number is one.

    >>> without_card_numbers("paid with 4111 1111 1111 1111 12 times")
    'paid with •••• 1111 12 times'
    >>> without_card_numbers("411111******1112", is_card=True)
    '•••• 1112'
    """
    text = text if text.isascii() else "\n".join(map(visible, text.split("\n")))
    if is_card and _CARD_SHAPED.fullmatch(text):
        return _last_four(text)
    return _LONG_NUMBER.sub(lambda found: _cut(found[0]), text)


def _cut(run: str) -> str:
    """Cuts the card numbers in a run of digits, which may have other numbers around them."""
    groups = list(re.finditer(r"\d+", run))
    for at, first in enumerate(groups):
        for last in reversed(groups[at : at + 19]):
            digits = re.sub(r"\D", "", run[first.start() : last.end()])
            if 13 <= len(digits) <= 19 and passes_luhn(digits):
                return run[: first.start()] + _last_four(digits) + _cut(run[last.end() :])
    return run


def _last_four(number: str) -> str:
    return "•••• " + re.sub(r"\D", "", number)[-4:]


def _names_a_card(name: str) -> bool:
    return bool(_CARD_NAME.search(" ".join(words(name))))

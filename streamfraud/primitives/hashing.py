"""Keyed 64-bit hashes of text, so that no card number is kept: SipHash-2-4, over whole columns."""

from collections.abc import Sequence
from hashlib import blake2b
from struct import Struct

import numpy as np
import pyarrow as pa

from streamfraud.primitives.compiled import Array, inner, lean_kernel
from streamfraud.primitives.program import Program

REHASHING = "rehash-"


def derive_key(secret: str, purpose: str) -> Array:
    digest = blake2b(f"{len(secret)}:{secret}{purpose}".encode(), digest_size=16).digest()
    return np.frombuffer(digest, "<u8").copy()


def fingerprint(secret: str) -> str:
    """Return a short digest that shows whether two secrets differ, and reveals neither."""
    return derive_key(secret, "fingerprint").tobytes()[:4].hex()


class Hasher:
    """A hasher of users' values under a secret.

    If the secret begins with `REHASHING`, a value is first hashed without a secret, and the result
    is hashed with it. So `sealed` can later add the secret to hashes that were stored without one.
    """

    def __init__(self, secret: str) -> None:
        rehashes = secret.startswith(REHASHING)
        self._first_secret = "" if rehashes else secret
        self.second_key = derive_key(secret, REHASHING) if rehashes else None
        self._keys: dict[str, Array] = {}

    def key(self, purpose: str) -> Array:
        """Returns the key of the first hash. Each field, and each other purpose, has its own."""
        if purpose not in self._keys:
            self._keys[purpose] = derive_key(self._first_secret, purpose)
        return self._keys[purpose]

    def sealed(self, hashes: Array) -> Array:
        """Applies the second hash, if this secret has one. A hash of 0 means missing, and stays.

        It reads only the 62 bits that `list_codes` keeps, so that stored codes can be keyed too.
        """
        if self.second_key is None:
            return hashes
        words = (hashes.ravel() >> np.uint64(2)).astype("<u8", copy=False)
        out, bounds = np.empty(len(words), np.uint64), np.arange(len(words) + 1, dtype=np.int32) * 8
        _siphash(words.view(np.uint8), bounds, self.second_key, out)
        return np.asarray(out.reshape(hashes.shape) * (hashes != 0))

    def text(self, values: pa.Array, purpose: str) -> Array:
        """Returns the stored hash of each value, and 0 for a missing one."""
        return self.sealed(hash_text(values, self.key(purpose)))


def hash_text(values: pa.Array, key: Array) -> Array:
    """Return a uint64 hash of each value, and 0 for a missing one."""
    hashes = np.zeros(len(values), np.uint64)
    if values.null_count < len(values):
        _, offsets, data = values.buffers()
        bounds = np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)
        _siphash(np.frombuffer(data or b"", np.uint8).copy(), bounds.copy(), key, hashes)
        if values.null_count:
            hashes[values.is_null().to_numpy(zero_copy_only=False)] = 0
    return hashes


def hash_bytes(value: bytes, key: Array) -> int:
    data, bounds = np.frombuffer(bytearray(value), np.uint8), np.array([0, len(value)], np.int32)
    _siphash(data, bounds, key, hashes := np.empty(1, np.uint64))
    return int(hashes.item())


class TextHasher:
    """Hashes the texts of one record in one call, each under its own key. It is for one thread."""

    def __init__(self, keys: Sequence[Array]) -> None:
        self._keys = np.array(keys, np.uint64).reshape(len(keys), 2)
        self._sizes, self._hashes = np.zeros(len(keys), np.int32), np.zeros(len(keys), np.uint64)
        self._write_sizes, self._data = Struct(f"{len(keys)}i").pack_into, bytearray()
        self._bind(4096)

    def of(self, texts: Sequence[str | None]) -> list[int]:
        """Returns what `hash_text` does for each text."""
        if None not in texts:
            return self.of_bytes(list(map(str.encode, texts)))  # type: ignore[arg-type]
        hashes = self.of_bytes([(text or "").encode() for text in texts])
        return [0 if text is None else own for text, own in zip(texts, hashes, strict=True)]

    def of_bytes(self, values: Sequence[bytes]) -> list[int]:
        if len(data := b"".join(values)) > len(self._data):
            self._bind(2 * len(data))
        self._data[: len(data)] = data
        self._write_sizes(self._sizes.data, 0, *map(len, values))
        self._program.run()
        return self._hashes.tolist()

    def _bind(self, size: int) -> None:
        self._data, self._program = bytearray(size), Program()
        data, bounds = np.frombuffer(self._data, np.uint8), np.zeros(2, np.int32)
        self._program.call(_hash_each, data, self._sizes, self._keys, bounds, self._hashes)


def combine(hashes: list[Array]) -> Array:
    """Combine several fields' hashes into one key per row, which is 0 if any field is missing."""
    key = hashes[0]
    for other in hashes[1:]:
        mixed = (key * np.uint64(0x9E3779B97F4A7C15) + other) | np.uint64(1)
        key = mixed * (key != 0) * (other != 0)
    return key


def combine_one(hashes: Sequence[int]) -> int:
    key = hashes[0]
    for other in hashes[1:]:
        key = key and other and (key * 0x9E3779B97F4A7C15 + other) % 2**64 | 1
    return key


def draws(hashes: list[Array]) -> Array:
    """Draw a number from 0 to 1 from each row's first nonzero hash. The last must never be 0."""
    first = hashes[-1]
    for other in hashes[-2::-1]:
        first = np.where(other == 0, first, other)
    return np.asarray((first >> np.uint64(1) & np.uint64(2**32 - 1)) / 2**32)


def list_codes(hashes: Array) -> Array:
    """Store 62 bits of each hash in a finite float, so that it fits in a column of numbers."""
    return np.asarray((hashes >> np.uint64(2)).view(np.float64))


ID_KEY = derive_key("", "id")


def hash_ids(ids: pa.Array) -> Array:
    """Hash transaction ids. They are stored in the clear, so no secret is needed."""
    return hash_text(ids, ID_KEY)


def as_row_numbers(keys: Array) -> Array:
    """Turn the keys of ids such as "7" into the keys of a file's row numbers, such as row 7.

    Only the last bit differs, so a sample that is drawn by key takes the same rows.
    """
    return keys ^ np.uint64(1)


@inner
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return (word << np.uint64(bits)) | (word >> np.uint64(64 - bits))


@lean_kernel
def _siphash(data: Array, bounds: Array, key: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        a, b = key[0] ^ np.uint64(0x736F6D6570736575), key[1] ^ np.uint64(0x646F72616E646F6D)
        c, d = key[0] ^ np.uint64(0x6C7967656E657261), key[1] ^ np.uint64(0x7465646279746573)
        start, size = bounds[i], bounds[i + 1] - bounds[i]
        words = size // 8 + 1
        for at in range(words + 1):  # The last turn is the finalisation.
            word = np.uint64(size) << np.uint64(56) if at == words - 1 else np.uint64(0)
            for byte in range(min(8, size - 8 * at)):
                word |= np.uint64(data[start + 8 * at + byte]) << np.uint64(8 * byte)
            c ^= np.uint64(0xFF if at == words else 0)
            d ^= word
            for _ in range(4 if at == words else 2):
                a, c = a + b, c + d
                b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
                a, c = _rotate(a, 32) + d, c + b
                b, d = _rotate(b, 17) ^ c, _rotate(d, 21) ^ a
                c = _rotate(c, 32)
            a ^= word
        hashes[i] = max(a ^ b ^ c ^ d, np.uint64(1))


@lean_kernel
def _hash_each(data: Array, sizes: Array, keys: Array, bounds: Array, hashes: Array) -> None:
    bounds[1] = 0
    for i in range(len(hashes)):
        bounds[0], bounds[1] = bounds[1], bounds[1] + sizes[i]
        _siphash(data, bounds, keys[i], hashes[i : i + 1])

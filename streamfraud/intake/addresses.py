"""Reads IP addresses and ranges, and gives each range a code that a list can hold.

An address is a row of 18 bytes: the IP version, the address itself padded with zeros, and the
length of its prefix. The length counts the version's 8 bits too, so that no range of one version
holds an address of the other. Any other value is a row of zeros.
"""

import ipaddress
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.primitives.compiled import Array
from streamfraud.primitives.hashing import derive_key, hash_bytes, hash_text, list_codes

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
_WIDTH = 18
_NO_ADDRESS = bytes(_WIDTH)
_ADDRESS = r"(\d{1,3}(?:\.\d{1,3}){3}|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*)"
ADDRESS_OR_NETWORK = rf"^{_ADDRESS}(?:/(\d{{1,3}}))?$"
RANGE = rf"^{_ADDRESS}(/[\d.]+| ?- ?{_ADDRESS})$|^(\d{{1,3}}\.){{1,3}}\*(\.\*)*$"
is_address = re.compile(ADDRESS_OR_NETWORK, re.ASCII).match
_MASKS = np.packbits(np.arange(8 * _WIDTH) < np.arange(8 * _WIDTH)[:, None], axis=1)
_RANGE_KEY = derive_key("", "range")  # The engine matches ranges, and it has no secret.


def addresses_of(values: pa.Array) -> Array | None:
    """Returns a row for each value, or None if no value is an address or a network."""
    likely = values.filter(pc.match_substring_regex(values, ADDRESS_OR_NETWORK)).unique()
    if not len(likely):
        return None
    places = pc.index_in(values, likely).fill_null(-1).to_numpy()
    return np.asarray(address_matrix([*map(packed, likely.to_pylist()), None])[places])


def prefix_lengths(addresses: Array) -> Array:
    return addresses[:, -1]


def range_codes(addresses: Array, lengths: Array) -> Array:
    """Returns the code of the range around each address, given each range's prefix length."""
    networks = addresses & _MASKS[lengths]
    networks[:, -1] = lengths
    bounds = np.arange(len(networks) + 1, dtype=np.int32) * _WIDTH
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(networks)]
    column = pa.Array.from_buffers(pa.binary(), len(networks), buffers)
    return list_codes(hash_text(column, _RANGE_KEY)).view(np.int64)


def codes_around(row: bytes, lengths: Sequence[int]) -> list[int]:
    """Returns what `range_codes` does for one address, and each of the lengths that can hold it."""
    address, codes = int.from_bytes(row), []
    for length in lengths:
        if length <= row[-1]:
            codes.append(_range_code(address >> (spare := 8 * _WIDTH - length) << spare | length))
    return codes


@lru_cache(2**14)
def _range_code(network: int) -> int:
    return hash_bytes(network.to_bytes(_WIDTH), _RANGE_KEY) >> 2


def networks_in(text: str) -> list[str]:
    """Returns the networks that make up a `RANGE`. A network of one address is that address.

    >>> networks_in("192.0.2.7/24"), networks_in("192.0.*"), networks_in("192.0.2.4 - 192.0.2.6")
    (['192.0.2.0/24'], ['192.0.0.0/16'], ['192.0.2.4/31', '192.0.2.6'])

    It raises ValueError if the text only looks like a range.
    """
    if "*" in text:
        octets = text.rstrip(".*").split(".")
        text = ".".join([*octets, "0", "0", "0"][:4]) + f"/{8 * len(octets)}"
    networks: list[Network]
    if "-" in text:
        first, last = (ipaddress.ip_address(end.strip()) for end in text.split("-"))
        if first.version != last.version:
            raise ValueError("its ends are of two IP versions")
        networks = list(ipaddress.summarize_address_range(first, last))
    else:
        networks = [ipaddress.ip_network(text, strict=False)]
    return [str(n.network_address if n.num_addresses == 1 else n) for n in map(_unmapped, networks)]


def _unmapped(network: Network) -> Network:
    """Turns an IPv4-mapped IPv6 network into the IPv4 network that it stands for."""
    if isinstance(network, ipaddress.IPv6Network) and network.network_address.ipv4_mapped:
        return ipaddress.IPv4Network((network.network_address.ipv4_mapped, network.prefixlen - 96))
    return network


def packed(value: str) -> bytes | None:
    """Returns the row of one value, or None if it does not even look like an address."""
    if not (found := is_address(value)):
        return None
    address, length = found.groups()
    try:
        if ":" in address:
            start, bits = b"\6" + ipaddress.IPv6Address(address).packed, 128
        else:
            start, bits = b"\4" + bytes(map(int, address.split("."))) + bytes(12), 32
    except ValueError:
        return _NO_ADDRESS
    prefix = bits if length is None else int(length)
    return _NO_ADDRESS if prefix > bits else b"%b%c" % (start, 8 + prefix)


def address_matrix(rows: Sequence[bytes | None]) -> Array:
    data = b"".join([row or _NO_ADDRESS for row in rows])
    return np.frombuffer(data, np.uint8).reshape(-1, _WIDTH)

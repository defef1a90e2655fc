"""Writes the code that hashes all of one record's texts in one call, as `Intake` hashes columns."""

import re
from collections.abc import Callable
from functools import lru_cache
from struct import Struct

from streamfraud.config import Settings
from streamfraud.domain.payments import Listed
from streamfraud.intake.addresses import is_address, packed
from streamfraud.intake.characters import category
from streamfraud.intake.facts import LISTS, WHOLE_PREFIX
from streamfraud.intake.intake import Intake
from streamfraud.intake.spellings import canonical
from streamfraud.primitives.columns import lower_one
from streamfraud.primitives.hashing import ID_KEY, TextHasher, combine_one
from streamfraud.primitives.source import Source, as_list

_without_whole_prefix = re.compile(WHOLE_PREFIX, re.ASCII).sub
_BITS, _FLOAT = Struct("q"), Struct("d")


def write_keys(
    code: Source,
    settings: Settings,
    intake: Intake,
    words: dict[str, str],
    lookups: dict[str, str],
) -> dict[str, str]:
    """Sets the variables `key`, `keys`, `written_keys`, `nominals`, `draw` and `listed`.

    `words` has the variable of each text field, and `lookups` that of each fact that is text. The
    variable `id` has the id. Returns the variables of those facts as numbers.
    """
    fields, hasher, entities = settings.fields, intake.keys.hasher, len(settings.fields.entities)
    parts = list(dict.fromkeys(name for names in fields.entity_fields.values() for name in names))
    written = [*(words[name] for name in parts), *lookups.values()]
    normal = [code.let(f"{w} and {code.call(canonical, w)}") for w in written[: len(parts)]]
    pairs = list(zip(written, normal, strict=False))
    for text in lookups.values():  # A rule mostly looks up an entity's field, which is done.
        reuse = "".join(f"{own} if {text} is {raw} else " for raw, own in pairs)
        normal.append(code.let(f"{reuse}{text} and {code.call(canonical, text)}"))
    spelt = normal[: len(parts)] + [
        code.let(f"{code.call(_bare_address, text)} if {text} and '/' in {text} else {text}")
        for text in normal[len(parts) :]
    ]
    categories = [code.let(code.call(_category, words[name])) for name in fields.categorical]
    nominals, lowered = ([f"{pair}[{at}]" for pair in categories] for at in (0, 1))

    purposes = [*map(hasher.key, parts), *[hasher.key(LISTS)] * len(lookups)]
    ids = [intake.draw_key, ID_KEY] if settings.holds_out else [ID_KEY]
    everything = TextHasher([*purposes, *map(hasher.key, fields.categorical), *ids])
    stored = _stored_keys(settings, intake, parts, len(lookups))
    code.add(
        f"hashes = {code.call(everything.of, as_list([*spelt, *lowered, *['id'] * len(ids)]))}",
        f"own = other = {code.call(stored, 'hashes')}",
        f"key, keys = hashes[-1], own[:{entities}] + hashes[{len(spelt)}:-{len(ids)}]",
        "written_keys = draw = None",
        "listed = {}",
    )
    differs = [f"{a} != {b}" for a, b in zip(spelt, written, strict=True)]
    with code.block(f"if {' or '.join([*differs, 'False'])}"):
        as_written = code.call(TextHasher(purposes).of, as_list(written))
        code.add(f"other = {code.call(stored, as_written)}")
        with code.block(f"if {' or '.join([*differs[: len(parts)], 'False'])}"):
            code.add(f"written_keys = other[:{entities}]")
    for at, name in enumerate(fields.categorical):
        if name in fields.hidden:
            entity = list(fields.entity_fields.values()).index((name,))
            code.add(f"keys[{entities + at}] = keys[{entity}]")
            nominals[at] = f"str(keys[{entity}]) if keys[{entity}] else None"
    code.add(f"nominals = {as_list(nominals)}")
    if settings.holds_out:
        first = " or ".join([*(f"keys[{at}]" for at in range(entities)), "hashes[-2]"])
        code.add(f"draw = (({first}) >> 1) % 2**32 / 2**32")

    facts = {}
    for at, (name, text) in enumerate(zip(lookups, normal[len(parts) :], strict=True), entities):
        facts[name] = code.let("nan")
        with code.block(f"if {text} is not None"):
            code.add(f"a, b = own[{at}] >> 2, other[{at}] >> 2")
            value = code.call(Listed, code.call(packed, text), "(a,) if a == b else (a, b)")
            code.add(f"listed[{code.name_of(name)}] = {value}")
            code.add(f"{facts[name]} = {code.call(as_fact, 'a')}")
    return facts


def as_fact(code: int) -> float:
    """Returns the float that has these bits."""
    return _FLOAT.unpack(_BITS.pack(code))[0]  # type: ignore[no-any-return]


@lru_cache(4096)
def _category(word: str | None) -> tuple[str | None, str | None]:
    """Returns a category as it is stored, and as it is hashed."""
    nominal = word and (category(word) or None)
    return nominal, nominal and lower_one(nominal)


def _bare_address(text: str) -> str:
    return _without_whole_prefix(r"\1\2", text) if is_address(text) else text


def _stored_keys(
    settings: Settings, intake: Intake, parts: list[str], lookups: int
) -> Callable[[list[int]], list[int]]:
    """Returns the function from a record's hashes to its entities' keys and its lookups' hashes."""
    code, hashes, second_key = Source("hashes"), {}, intake.keys.hasher.second_key
    for at, name in enumerate(parts):
        placeholders = code.name_of(frozenset(intake.keys.placeholders[name].tolist()))
        hashes[name] = f"0 if hashes[{at}] in {placeholders} else hashes[{at}]"
    keys = [
        code.call(combine_one, as_list(map(hashes.__getitem__, names)))
        if len(names) > 1
        else hashes[names[0]]
        for names in settings.fields.entity_fields.values()
    ]
    keys += [f"hashes[{len(parts) + at}]" for at in range(lookups)]
    if second_key is None:
        return code.compiled(returning=as_list(keys))
    sealer = TextHasher([second_key] * len(keys))

    def sealed(stored: list[int]) -> list[int]:
        seconds = sealer.of_bytes([(own >> 2).to_bytes(8, "little") for own in stored])
        return [own and second for own, second in zip(stored, seconds, strict=True)]

    return code.compiled(returning=code.call(sealed, as_list(keys)))

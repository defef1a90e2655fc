"""JSON Schemas of the request bodies, as this config reads them.

A request is read as leniently as a file is, so a number may come as text, and a text as a number.
"""

from typing import Any

from streamfraud.config import Settings
from streamfraud.domain.timeline import KIND_BYTES, Kind
from streamfraud.intake.events import EventIntake
from streamfraud.intake.intake import EARLIEST, LARGEST, Intake
from streamfraud.intake.times import MICROS

Json = dict[str, Any]

_SCALAR = ["string", "number", "boolean"]
_BLANK = r"\s*(null|NULL|\\N|nan|NaN)?\s*"  # Each of these is read as null.
_NOT_BLANK = rf"^(?!{_BLANK}$)\s*[^\s\x1c-\x1f\x85]"
_KIND = r"^(?!.*[0-9]{6})(?!(null|NULL|nan|NaN)$)[A-Za-z0-9_][A-Za-z0-9_.:-]*$"
_DURATION = r"^[0-9]+(\.[0-9]+)? ?(w|d|h|m|s|ms|us)$"
_TIME = "ISO 8601, a number of schema.time_unit, or in schema.time_format. Not in the future"


def request_bodies(settings: Settings) -> dict[str, Json]:
    """Returns the schema of each body, by its name in the description."""
    fields, most = settings.fields, settings.limits.text_bytes
    text = {"type": [*_SCALAR, "null"], "maxLength": most}
    id = {"type": _SCALAR, "maxLength": most, "pattern": _NOT_BLANK}
    number = {"type": [*_SCALAR, "null"], "minimum": -LARGEST, "maximum": LARGEST}
    number["pattern"] = rf"^({_BLANK}|[-+]?([0-9]{{1,18}}(\.[0-9]*)?|\.[0-9]+))$"
    time, blank = _time(settings), {"type": ["string", "null"], "pattern": f"^{_BLANK}$"}
    optional_time = time | {"anyOf": [*time["anyOf"], blank]}

    intake = Intake(settings)
    typed = {**dict.fromkeys(fields.numbers, number), intake.id: id, fields.time: time}
    plain = {n: shape for n, shape in typed.items() if n not in (*fields.derived, *fields.aliases)}
    needed = [name for name in (intake.id, fields.time) if name in plain and "." not in name]
    paid = {name: plain.get(name, text) for name in intake.inputs if not name.startswith("$")}
    done = {name: paid.get(name, text) for name in EventIntake(settings, "").activity_fields}
    done |= {name: {"type": [*_SCALAR, "null"]} for name in ("id", intake.id)}
    done["kind"] = {"type": _SCALAR, "pattern": _KIND, "maxLength": KIND_BYTES}
    done["kind"] |= {"minimum": 0, "maximum": 99_999, "multipleOf": 1, "examples": ["login"]}
    fraud = {
        "anyOf": [{"type": ["boolean", "null", "string"]}, {"enum": [0, 1]}],
        "description": "A text is a dispute's reason, or a word in labels.spellings",
    }
    label = {"id": id, "fraud": fraud, "time": optional_time}
    label["source"] = {"description": "`review` makes it an analyst's verdict"}
    label["dispute"] = {"description": "The dispute's own id"}
    outcome = {
        "id": id,
        "status": {"type": "string", "enum": [kind.word for kind in Kind if kind]},
        "time": optional_time,
        "reference": {"type": [*_SCALAR, "null"], "description": "The attempt's or refund's id"},
    }
    values = {"type": ["string", "integer"], "minLength": 1, "maxLength": most}
    change = {
        "values": {"type": "array", "items": values},
        "for": {"type": ["string", "null"], "pattern": _DURATION, "description": "At most 3650d"},
    }
    return {
        "Transaction": _record(paid, needed) | {"description": "a.b is b inside a"},
        "Label": _record(label, ["id", "fraud"]),
        "Outcome": _record(outcome, ["id", "status"]),
        "Activity": _record(done, ["kind", *{"time"}.intersection(needed)]),
        "ListValues": _record(change, ["values"]) | {"additionalProperties": False},
    }


def _record(properties: Json, required: list[str]) -> Json:
    return {"type": "object", "properties": properties, "required": required}


def _time(settings: Settings) -> Json:
    if settings.fields.time_format or settings.fields.time_unit not in MICROS:
        return {"anyOf": [{"type": _SCALAR}], "description": _TIME}
    earliest = EARLIEST / MICROS[settings.fields.time_unit]
    dated = {"type": "string", "format": "date-time", "pattern": "^(19[1-9]|2)"}
    counted = {"type": _SCALAR, "minimum": earliest, "pattern": r"^[0-9]+(\.[0-9]+)?$"}
    return {"anyOf": [dated, counted], "description": _TIME}

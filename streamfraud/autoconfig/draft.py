"""Puts the guesses together, and writes them as commented TOML."""

import json
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.autoconfig import roles
from streamfraud.autoconfig.sample import Column, sample
from streamfraud.autoconfig.schedule import schedule
from streamfraud.errors import UserError
from streamfraud.events import FRAUD
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import DAY, NEVER
from streamfraud.settings import Settings
from streamfraud.settings.running import Kafka
from streamfraud_connectors.files.formats import Source
from streamfraud_connectors.files.history import open_history
from streamfraud_connectors.files.vocabulary import LABEL

_COMMENTS = {
    "schema.id": "Labels name a transaction by this.",
    "schema.time": 'A time with no offset is in UTC, unless timezone = "Europe/Paris" or the like.',
    "schema.time_unit": "What the numbers in the time column count.",
    "schema.label": "Only a backtest reads this. The daemon gets its labels from a topic.",
    "schema.incumbent": "Your present score: compared with ours, and not learnt from.",
    "schema.numeric": "Keep only the fields that are known at the moment of payment.",
    "schema.entities": "Each gets a rolling history. Their values are stored only as hashes.",
    "features.spans": "The lengths of those histories.",
    "labels.delay": "Check this: how long a fraud takes to be reported. Too short flatters us.",
    "labels.maturity": "At this age, a transaction with no label counts as legitimate.",
    "window.span": "How much mature history a model learns from.",
    "race.every": "How often the balancing strategy is chosen again. Drift also starts a race.",
    "kafka.bootstrap_servers": "Only the daemon needs this section.",
}


@dataclass(frozen=True)
class Draft:
    toml: str
    warnings: list[str]


def draft(source: Source, labels: Path | None, chosen: dict[str, str | None]) -> Draft:
    """`chosen` has the user's own word on the `id`, `time` and `label` columns."""
    columns, stride = sample(source)
    given = {key: roles.named(columns, name, source.path) for key, name in chosen.items() if name}
    time, id = (
        given.get("time") or roles.find_time(columns),
        given.get("id") or roles.find_id(columns),
    )
    label = None if labels else given.get("label") or roles.find_label(columns)
    if time.times is None or not (length := int(np.ptp(time.times[time.times != NEVER]))):
        raise UserError(f"column {time.name!r} does not hold a range of times; see --time")
    if label and label.frauds is None:
        raise UserError(f"column {label.name!r} does not mark some rows 1, true, yes or fraud")

    schema: dict[str, Any] = {"id": id and id.name, "time": time.name, **time.time_keys}
    config = {
        "schema": schema | {"label": label and label.name},
        "files": source.files.model_dump(),
    }
    rest = [column for column in columns if all(column is not used for used in (id, time, label))]
    fraud, delay, warnings = label.frauds if label else None, None, []
    if labels:
        unchecked = _with_features(config, roles.find_features(rest, time.times, None))
        fraud, delay = _join(source, labels, Settings.parse(unchecked), id, stride, len(time.times))
    elif not label:
        warnings.append("No column looks like a label. Name one with --label, or give --labels.")
    elif not (given.get("label") or label.words & LABEL):
        warnings.append(f"Check the label: {label.name!r} is just the only rare yes-or-no column.")

    found = roles.find_features(rest, time.times, fraud)
    warnings += [f"Left out {name!r}: it gives the label away." for name in found.leaks]
    frauds = None if fraud is None else int(fraud.sum()) * stride
    config |= schedule(length, frauds, delay)
    config["kafka"] = Kafka().model_dump(
        include={"bootstrap_servers", "transactions", "labels", "scores"}
    )
    Settings.parse(config := _with_features(config, found))

    size = (
        f"{'About ' * (stride > 1)}{len(time.times) * stride:,} rows over {length / DAY:.3g} days"
    )
    remarks = [size + (f", {frauds:,} of them fraud." if frauds else "."), *warnings]
    remarks += [f"Left out {name!r}: {reason}." for name, reason in found.unused.items()]
    return Draft("\n".join([*(f"# {remark}" for remark in remarks), *_lines(config)]), warnings)


def _join(
    source: Source, labels: Path, settings: Settings, id: Column | None, stride: int, rows: int
) -> tuple[Array, float | None]:
    """Which sampled rows are fraud, and how long 95% of the labels took."""
    with open_history(source.path, settings, labels) as history:
        assert history.chargebacks
        table, paid = history.chargebacks.labels, history.chargebacks.paid
    ids = id.text if id else pa.array(np.arange(rows) * stride).cast(pa.string())
    frauds = table["id"].filter(table["label"].to_numpy() == FRAUD).combine_chunks()
    known = table["time"].to_numpy()
    delays = (known - paid)[(known != NEVER) & (paid != NEVER)]
    fraud = pc.is_in(ids, frauds).to_numpy(zero_copy_only=False)
    return fraud, float(np.quantile(delays, 0.95)) if len(delays) else None


def _with_features(config: dict[str, Any], found: roles.Features) -> dict[str, Any]:
    keys = ("amount", "incumbent", "numeric", "categorical", "entities")
    config = config | {"schema": config["schema"] | {key: getattr(found, key) for key in keys}}
    sections = {name: {k: v for k, v in keys.items() if v} for name, keys in config.items()}
    return {name: keys for name, keys in sections.items() if keys}


def _lines(sections: dict[str, Any], prefix: str = "") -> list[str]:
    lines = []
    for name, value in sections.items():
        path = prefix + name
        comment = [f"# {_COMMENTS[path]}"] if path in _COMMENTS else []
        if isinstance(value, dict):
            lines += ["", *comment, f"[{path}]", *_lines(value, f"{path}.")]
        else:
            key = name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)
            lines += [*comment, f"{key} = {_value(value)}"]
    return lines


def _value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    if not isinstance(value, list) or len(text) < 80:
        return text
    items = " ".join(_value(item).replace(" ", "\0") + "," for item in value)
    lines = textwrap.wrap(items, 96, break_long_words=False, break_on_hyphens=False)
    return "".join(["[\n", *(f"    {line}\n" for line in lines), "]"]).replace("\0", " ")

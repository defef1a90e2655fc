"""A workspace as a real shop would have it, and the records that its checkout sends.

It has a million cards, five entities, five derived fields, 20 rules, and times as text.
"""

import shutil
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.speed.traffic import link_or_copy
from streamfraud.config import Settings
from streamfraud.domain.events import Step
from streamfraud.simulator import START, Simulator
from streamfraud.storage.lists import ListFolder
from streamfraud.storage.position import Position
from streamfraud.storage.workspace import Workspace
from streamfraud_connectors.codecs.reader import Reader
from streamfraud_connectors.codecs.records import encode_rows
from tests.harness.command import streamfraud
from tests.harness.deployment import stored_features, write_config

SECRET = "the benchmark's secret"
CARDS = 1_000_000
QUIET_PER_DAY = 8640  # A payment every ten seconds.
_HISTORY_DAYS, _SETTLING = 8, 150_000
_DOMAINS = np.array(["gmail.com", "web.de", "Outlook.com", "proton.me", "yahoo.fr"])
_COUNTRIES = np.array(["DE", "FR", "GB", "NL", "ES", "US"])
_CITIES = np.array(["Berlin", "München", "Paris", "Málaga", "London", "Utrecht", "Köln"])

_RULES = [
    ("approve", "amount < 2 and channel = 'in store'"),
    ("decline", "in_list('bad_emails', email)"),
    ("decline", "in_list('bad_ips', ip)"),
    ("decline", "is_blocked('card')"),
    ("decline", "country in ('KP', 'IR', 'SY')"),
    ("decline", "score > 0.98 and amount > 300"),
    ("decline", '"card: transactions in 1d" > 40'),
    ("decline", '"device: distinct card in 1d" > 25'),
    ("challenge", "abroad = 1 and amount > 400"),
    ("challenge", "email_domain in ('mailinator.com', 'tempmail.org')"),
    ("challenge", "email like '%+%+%'"),
    ("challenge", '"ip: distinct card in 1d" > 30 and score > 0.05'),
    ("review", "amount > 2000"),
    ("review", "km_from_home > 3000 and channel = 'in store'"),
    ("review", "category = 'electronics' and amount > 600"),
    ("review", "hour(time) < 5 and amount > 500"),
    ("review", '"card: amount / mean in 7d" > 15'),
    ("review", '"terminal: known-fraud rate in 7d" > 0.9 and score > 0.5'),
    ("review", "account_days < 1 and amount > 250"),
    ("review", "score * amount > 400"),
]
CONFIG: dict[str, Any] = {
    "schema": {
        "id": "id",
        "time": "time",
        "timezone": "Europe/Berlin",
        "amount": "amount",
        "label": "fraud",
        "numeric": ["km_from_home", "abroad", "account_days", "cents"],
        "categorical": ["channel", "category", "city", "email_domain"],
        "entities": {
            "card": "card",
            "terminal": "terminal",
            "email": "email",
            "device": "device",
            "ip": "ip",
        },
        "derived": {
            "email_domain": "lower(split_part(email, '@', 2))",
            "abroad": "country <> card_country",
            "account_days": "epoch(time - cast(signed_up as timestamp)) / 86400",
            "cents": "round(amount * 100) % 100",
            "bin": "left(card, 6)",
        },
    },
    "features": {"spans": ["1d", "7d"]},
    "labels": {"delay": "3d", "maturity": "3d"},
    "window": {"span": "14d"},
    "training": {"every": "7d"},
    "race": {"strategies": ["none"], "learners": ["blend"], "tune": False},
    "rules": [
        {"name": f"rule {n}", "when": when, "action": action}
        for n, (action, when) in enumerate(_RULES)
    ],
}


def _as_text(times: pd.Series) -> pd.Series:
    """Local time with no offset, as most databases export it."""
    return times.dt.tz_convert("Europe/Berlin").dt.strftime("%Y-%m-%d %H:%M:%S.%f").str[:-3]


def _with_identity(rows: pd.DataFrame, person: Any) -> pd.DataFrame:
    """Each person has a card, an email and a device, and shares a few IP addresses with others."""
    rng, name = np.random.default_rng(len(rows)), pd.Series(person, rows.index).astype(str)
    address = (person + rng.integers(3, size=len(rows))) % 200_000
    home = _COUNTRIES[person % len(_COUNTRIES)]
    signed_up = pd.to_datetime(START - (person % 900 + 1) * 86_400_000_000, unit="us", utc=True)
    return rows.assign(
        card="4" + (pd.Series(person, rows.index) * 7919 + 10**14).astype(str),
        email="customer." + name + "@" + _DOMAINS[person % len(_DOMAINS)],
        device="dev_" + name.str.zfill(12),
        ip=[f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in address],
        card_country=home,
        country=np.where(rng.random(len(rows)) < 0.05, "US", home),
        city=_CITIES[person % len(_CITIES)],
        signed_up=_as_text(pd.Series(signed_up, rows.index)),
    )


def _days(first: int, stop: int) -> pd.DataFrame:
    days = map(Simulator(0, QUIET_PER_DAY, None).day, range(first, stop))
    rows = pd.concat(days, ignore_index=True).drop(columns="reported")
    return _with_identity(rows, rows["card"].str[1:].astype(int).to_numpy())


def _encoded(rows: pd.DataFrame) -> list[bytes]:
    table = pa.Table.from_pandas(rows.drop(columns="fraud").assign(time=_as_text(rows["time"])))
    return encode_rows({name: table[name] for name in rows.columns if name != "fraud"})


def prepare(beside: Path, cards: int = CARDS) -> Path:
    """Returns a folder with a workspace `trained`, in which each card has paid. It is made once.

    Its last rows are ordinary traffic again, or else that would be taken for an attack.
    """
    if (folder := beside.with_name(f"checkout-{cards}")).exists():
        return folder
    folder.mkdir()
    history, config = _days(0, _HISTORY_DAYS), write_config(folder / "history.toml", CONFIG)
    history.assign(time=_as_text(history["time"])).to_parquet(path := folder / "history.parquet")
    env = {"STREAMFRAUD_SECRET": SECRET}
    streamfraud("backtest", path, "--config", config, "--out", folder / "trained", env=env)
    _train_peer(folder, history)
    workspace = Workspace(folder / "trained")
    engine, reader = workspace.snapshot(), Reader(workspace.settings, SECRET)
    engine.monitors.attacks.is_on = False  # So many new cards at once would be an attack.
    like, rng = history[-10_000:].assign(time=history["time"].max()), np.random.default_rng(1)
    for first in range(0, cards + _SETTLING, len(like)):
        number = first + np.arange(len(like))
        if first < cards:
            rows = _with_identity(like, QUIET_PER_DAY + number)
        else:
            rows = _with_payers(history.sample(len(like), random_state=rng), cards, rng)
        rows = rows.assign(id=[f"n{n}" for n in number], time=like["time"].max())
        fresh = reader.intake.transactions(reader.transactions(_encoded(rows))[0])
        engine.step(Step(fresh, int(fresh.time[-1])))
        engine.ledger.seal()
    workspace.checkpoints.checkpoint(engine, Position())
    return folder


def fresh_copy(folder: Path) -> Path:
    """Returns a new copy of the trained workspace, with the lists that its rules read."""
    shutil.rmtree(path := folder / "serving", ignore_errors=True)
    shutil.copytree(folder / "trained", path, copy_function=link_or_copy)
    lists = ListFolder(path, Settings.parse(CONFIG), SECRET)
    lists.add("bad_emails", pa.chunked_array([[f"thief{n}@x.org" for n in range(10_000)]]), None)
    lists.add("bad_ips", pa.chunked_array([[f"172.16.{n}.0/24" for n in range(200)]]), None)
    lists.change_keys("blocked.card", range(2**40, 2**50, 2**40), adding=True)
    return path


def _with_payers(rows: pd.DataFrame, cards: int, rng: np.random.Generator) -> pd.DataFrame:
    """Leaves a twentieth of the payments to the regular customers, and gives the rest to anyone."""
    rows, rare = rows.copy(), rng.random(len(rows)) < 0.95
    rows[rare] = _with_identity(rows[rare], QUIET_PER_DAY + rng.integers(cards, size=rare.sum()))
    return rows


def _train_peer(folder: Path, history: pd.DataFrame) -> None:
    """The peer learns from our features, and is later given the newest of them ready made."""
    X = stored_features(folder / "trained").select_dtypes("number").astype(float)
    keys = {"objective": "binary", "learning_rate": 0.05, "verbose": -1}
    fraud = history.set_index("id")["fraud"][X.index]
    data = lightgbm.Dataset(X.values[-20_000:], fraud[-20_000:])
    lightgbm.train(keys, data, 200).save_model(folder / "peer.txt")
    X[-30_000:].to_parquet(folder / "features.parquet")


def peer(folder: Path) -> tuple[lightgbm.Booster, pd.DataFrame]:
    """LightGBM's model of the same shop, and rows of features to score with it."""
    booster = lightgbm.Booster(model_file=folder / "peer.txt")
    return booster, pd.read_parquet(folder / "features.parquet")


def records(count: int, per_second: float | None = None, cards: int = CARDS) -> list[bytes]:
    """The payments after the history: as the quiet shop has them, or else `per_second`."""
    rows = _days(_HISTORY_DAYS, _HISTORY_DAYS + count // (QUIET_PER_DAY - 1000) + 1)[:count]
    rows = _with_payers(rows, cards, np.random.default_rng(0))
    if per_second:
        steps = pd.to_timedelta(np.arange(count) * 1e6 // per_second, unit="us")
        rows["time"] = rows["time"][0] + steps
    return _encoded(rows)

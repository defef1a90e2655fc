"""Configs that use every kind of setting, and seeded records that are spelt in every way."""

import json
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from streamfraud.config import Settings
from streamfraud.host import host
from streamfraud.intake.deriving import count_bad
from tests.harness.planned import as_batch

START = 1_743_120_000  # Two days before Berlin's clocks go forward.
FORMAT = "%d/%m/%Y %H:%M:%S"

_RULES = [
    ("approve", "amount < 3 and channel = 'shop'"),
    ("decline", "in_list('emails', email)"),
    ("review", "in_list('ips', ip) or in_list('ips', ip_prefix(ip, 32))"),
    ("decline", "is_blocked('card')"),
    ("challenge", "email = 'Person3@example.com' or note like '%gift%'"),
    ("review", '"card: transactions in 1d" / items > 7.5 and score > 0.01'),
    ("decline", '"card: amount / mean in 7d" > 9.2 and hour(time) < 12'),
    ("review", '"card: issuer declines in 1h" > 0 or "card: hours since login" < 0.01'),
    ("challenge", "amount * score > 300 and city in ('Köln', 'Paris') and never_sent is null"),
]
_SCHEMA = {
    "id": "id",
    "time": "time",
    "amount": "amount",
    "numeric": ["age", "per_item"],
    "categorical": ["channel", "city", "domain"],
    "entities": {"card": "card", "email": "email", "ip": "ip"},
    "derived": {
        "domain": "lower(split_part(email, '@', 2))",
        "per_item": "amount / items",
        "age": "date_diff('day', cast(account.since as timestamp), time)",
    },
}
_BASE = {
    "features": {"spans": ["1d", "7d"], "discover": False},
    "labels": {"maturity": "1d"},
    "window": {"span": "4d"},
    "ledger": {"segment_rows": 150},
    "limits": {"duplicate_horizon": "1d"},
    "training": {"trees": 8, "threads": 1, "min_frauds": 10},
    "race": {"strategies": ["none"], "learners": ["blend"], "trees": 3, "tune": False},
}
_BANDS = {"challenge": {"policy": "score", "score": 0.3}}
_COSTS = {"margin": 0.1, "chargeback_fee": 15, "challenge_fee": 0.2}

# Each has a secret, the keys that it changes in the schema, and its other sections.
CONFIGS = {
    "rules, segments and budgets": (
        "secret",
        {"timezone": "Europe/Berlin", "derived": _SCHEMA["derived"] | {"channel": "trim(channel)"}},
        {
            "alerts": {"policy": "budget", "per_day": 6},
            "decline": {"policy": "score", "score": 0.6, "holdout": 0.4, "holdout_max_amount": 400},
            "features": _BASE["features"] | {"history": {"card": ["channel", "age"]}},
            "console": {"show": ["email", "card"]},
            "decisions": {"copy_fields": ["note"]},
            "segments": [
                {"name": "a", "when": "city = 'Köln'", "alerts": {"policy": "budget", "rate": 0.1}},
                {"name": "b", "when": "score > 0.2", "decline": {"policy": "rate", "rate": 0.3}},
                {"name": "c", "when": "channel = 'web'", **_BANDS},
            ],
        },
    ),
    "costs, currencies and aliases": (
        "rehash-secret",
        {
            "time_format": FORMAT,
            "timezone": "America/New_York",
            "currency": "currency",
            "rates": {"EUR": 1, "JPY": 0.006},
            "aliases": {"city": "town"},
            "where": "coalesce(items, 1) < 9",
            "categorical": ["channel", "city", "ip"],
            "entities": {"card": "card", "address": "ip", "buyer": ["email", "city"]},
        },
        {
            "alerts": {"policy": "cost", "review_cost": 8},
            "decline": {"policy": "cost", "holdout": 0.2},
            "challenge": {"policy": "cost"},
            "costs": _COSTS,
            "race": _BASE["race"] | {"learners": ["boosting"]},
        },
    ),
    "nothing but numbers": (
        "",
        {"categorical": [], "entities": {}},
        {"rules": [{"name": "a", "when": "amount > 300 or in_attack()", "action": "review"}]},
    ),
    "one entity and no amount": (
        "",
        {"amount": None, "numeric": ["per_item"], "categorical": [], "entities": {"card": "card"}},
        {"rules": [], "race": _BASE["race"] | {"learners": ["bagging"]}, **_BANDS},
    ),
}


def configured(name):
    """Returns the settings and the secret."""
    secret, schema, sections = CONFIGS[name]
    rules = [{"name": f"r{n}", "when": when, "action": a} for n, (a, when) in enumerate(_RULES)]
    rules[4]["shadow"] = True
    keys = _BASE | {"schema": _SCHEMA | schema, "rules": rules} | sections
    return Settings.parse(keys), secret


def _time(rng, seconds, fields):
    moment = datetime.fromtimestamp(seconds, UTC)
    local = moment.astimezone(ZoneInfo(fields.timezone)).replace(tzinfo=None)
    if fields.time_format:
        return local.strftime(fields.time_format)
    elsewhere = moment.astimezone(timezone(timedelta(hours=5.5))).isoformat()
    usual = [local.isoformat(" "), elsewhere, f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z", seconds]
    return rng.choice([*usual, str(int(seconds)), f"{moment:%Y-%m-%d %H:%M:%S} UTC"])


def payment(rng, id, seconds, fields, is_fraud=False):
    """`rng` is a `random.Random`. Nearly every record is valid, and many need cleaning."""
    person = rng.randrange(12) if rng.random() < 0.5 else rng.randrange(200)
    card, email, ip = f"4111{person:012d}", f"person{person}@example.com", f"10.0.{person % 9}.1"
    amount = round(rng.lognormvariate(5.5 if is_fraud else 3, 0.8), 2)
    since = rng.choice(["2024-10-27 02:30:00", "2025-03-30 02:30", "2021-06-01", "soon", None])
    return {
        "id": id,
        "time": _time(rng, seconds, fields),
        "amount": rng.choice([*[amount] * 20, str(amount), round(amount), 19.99, None]),
        "currency": rng.choice([*["EUR"] * 20, " eur", "JPY", "XXX", None]),
        "items": rng.choice([*[1] * 40, 2, "3", 0, None, "many", 9]),
        "card": rng.choice(
            [*[card] * 6, int(card), f"{card[:4]} {card[4:8]} {card[8:12]} {card[12:]}"]
        ),
        "email": rng.choice([*[email] * 6, email.title(), f" {email} ", "unknown", None]),
        "ip": rng.choice([*[ip] * 6, f"::ffff:{ip}", f"{ip}:443", f"2001:DB8::{person:x}", ""]),
        "channel": "web"
        if is_fraud
        else rng.choice(["shop", "shop", "Shop ", "web", True, 5411.0]),
        rng.choice(["city", "town"]): rng.choice(
            ["Köln", "Ko\u0308ln", "Paris", "İzmir", "東京", "Le\u00a0Mans", "\u200b", "NULL"]
        ),
        "note": rng.choice(["a gift", "paid with 4111 1111 1111 1111", None]),
        "account": {"since": since},
    }


def assert_read_alike(reader, records):
    """Returns how many of these JSON records were read one at a time, all just as in a batch."""
    payments = [reader.payment(record, host.clock.now()) for record in records]
    rows, problems = reader.transactions(records)
    for at, (record, one) in enumerate(zip(records, payments, strict=True)):
        assert one is None or at not in problems, record
    taken = [at for at, one in enumerate(payments) if one]
    rows = rows.take(pa.array(taken, pa.int64()))
    slow = reader.intake.transactions(rows)
    quick = as_batch([payments[at] for at in taken], reader)
    for at, row in enumerate(taken):
        one, other = (_values(batch.take(np.array([at]))) for batch in (quick, slow))
        np.testing.assert_equal(one, other, str(records[row]))
        bad = [name.rpartition("values in ")[2] for name in count_bad(rows[at : at + 1])]
        assert [*filter(None, [payments[row].bad])] == bad, records[row]
    return len(taken)


def _values(row):
    values = vars(row) | {"id": [row.id, *row.nominals, row.copied, row.shown]}
    texts = [text and text[0].as_py() for text in values.pop("id")]
    return values | {"nominals": texts, "copied": None, "shown": None}


def encoded(records):
    return [json.dumps(record).encode() for record in records]

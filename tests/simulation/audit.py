"""What must hold once the faults are over."""

import json
from collections import Counter, defaultdict

import pytest

from streamfraud.primitives.durations import NEVER
from streamfraud_connectors.workspace.folder import Workspace
from tests.daemon.payments import CARD_FRAUDS


def stored(site, traffic):
    """The ledger's rows, each with its payment. That is found by its time, which erasure keeps."""
    ledger, by_time = (
        Workspace(site.workspace).snapshot().learner.ledger,
        {row["time"]: row for row in traffic.sent.values()},
    )
    rows = [row for first, _ in ledger.chunks(NEVER) for row in ledger.served(first)[1].to_pylist()]
    return [(by_time[round(row["time"].timestamp())], row) for row in rows]


def check_outcomes(site, traffic, ledger, erased, expired):
    """Each record has one. Only one that expired unread may have none, and then not in silence."""
    published = [json.loads(record.value) for record in site.broker.read("scores")]
    headers = [dict(record.headers) for record in site.broker.read("dead-letters")]
    letters = Counter((f"transactions/{int(h['partition'])}", int(h["offset"])) for h in headers)
    on_topic, kept = Counter(d["id"] for d in published), Counter(sent["id"] for sent, _ in ledger)
    for what, counts in [("dead letters", letters), ("scores", on_topic), ("ledger", kept)]:
        twice = [key for key, count in counts.items() if count > 1]
        assert not twice, f"doubled in the {what}: {twice[:5]}"
    for place, id in traffic.places.items():
        assert (place in letters) <= (id is None), f"{place} is readable, but a dead letter"
        if not (id in kept or place in letters):
            assert place in expired and site.gaps, f"{id} at {place} has no outcome"
    missing = (kept.keys() ^ on_topic.keys()) - erased
    assert not missing, f"in only one of the ledger and the scores: {sorted(missing)[:5]}"

    decisions = {d["id"]: d for d in published}
    for id, answer in traffic.answers.items():
        assert id in kept, f"{id} was answered, and is lost"
        assert decisions.get(id, answer) == answer, f"{answer} was published as {decisions[id]}"
    for sent, row in ledger:
        assert row["id"] == ("" if sent["id"] in erased else sent["id"]), f"{sent} is {row['id']!r}"
        if own := decisions.get(row["id"]):
            names = ("score", "model", "action", "rule")
            same = [row[name] for name in names] == pytest.approx([own[name] for name in names])
            assert same, f"{own} is stored as {row}"


def check_features(site, ledger):
    """Against a count of the rows before. In a fleet, an entity's rows may pass in any order."""
    amounts, served = defaultdict(list), defaultdict(list)
    for sent, row in ledger:
        features = row["features"]
        names = [n.partition(":")[0] for n in features if n.endswith(": transactions in 1000d")]
        for entity in names:
            if (value := sent.get(entity.rstrip("0123456789"))) is None:
                continue
            (own := amounts[entity, value]).append(sent["amount"])
            count, mean = (
                features[f"{entity}: {n} in 1000d"] for n in ("transactions", "mean amount")
            )
            if row["id"] and site.fleet:
                served[entity, value].append(count)
            elif row["id"]:
                right = count == len(own) and mean == pytest.approx(sum(own) / len(own), 1e-4)
                assert right, f"{row['id']} was {entity}'s number {len(own)}, not {count}"
    for key, counts in served.items():
        right = len(set(counts)) == len(counts) and max(counts) <= len(amounts[key])
        assert right, f"{key} has {len(amounts[key])} rows, and was counted as {sorted(counts)}"


def check_probes(site, traffic, ledger, probes, blocked):
    """The last payments show that no label, no list's entry and no rule was lost."""
    frauds = Counter(sent["card"] for sent, _ in ledger if sent["id"] in traffic.frauds)
    for sent, row in ledger:
        if sent in probes:
            known = row["features"][CARD_FRAUDS]
            assert known == frauds[sent["card"]], (
                f"{sent['card']} has {frauds[sent['card']]} frauds, not {known}"
            )
            rule = "blocked" if sent["terminal"] in blocked else None
            rule = f"large {len(site.limits) - 1}" if sent["amount"] > site.limits[-1] else rule
            assert row["rule"] == rule, f"{sent} met the rule {row['rule']}, not {rule}"

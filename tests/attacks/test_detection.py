"""What is an attack and what is not, and how good its rule is when a user pastes it."""

import numpy as np
import pandas as pd
import pytest

from streamfraud.attacks import screen
from streamfraud.config import Settings
from streamfraud.domain.events import LEGITIMATE, VOID, Step
from streamfraud.domain.timeline import Kind, PaymentEvent, event_records
from streamfraud.engine.engine import Engine
from streamfraud.errors import UserError
from streamfraud.policy.policy import Policy
from streamfraud.primitives.durations import SECOND
from streamfraud.storage.segments import SegmentFolder
from streamfraud_connectors.kafka.fleet.scope import fleet_settings
from tests.harness import attacked, streams
from tests.harness.attacked import NOON, card_tests, fresh, stream, surge
from tests.harness.payments import DAY, HOUR, START


class Run:
    def __init__(self, records, folder, batch=10_000, events=(), rules=(), **changes):
        settings = Settings.parse(attacked.settings(**changes).given() | {"rules": list(rules)})
        self.engine, frame = Engine(settings, SegmentFolder(folder)), pd.DataFrame(records)
        rows, tables = streams.transactions(frame, settings), []
        for first in range(0, len(rows), batch):
            part = rows.take(np.arange(first, min(first + batch, len(rows))))
            step = Step(part, int(part.time[-1]), events=event_records(() if first else events))
            tables.append(self.engine.step(step).select(["action", "rule"]).to_pandas())
            self.engine.ledger.seal()
        self.decisions = pd.concat(tables, ignore_index=True)
        self.attacks, self.times = self.engine.monitors.attacks.attacks, rows.time
        self.planted = ~frame["id"].str.startswith("usual").to_numpy()

    @property
    def outcomes(self):
        return self.engine.ledger.state_of(np.arange(len(self.times)))["outcome"]


ATTACKS = {
    "small amounts on fresh cards": card_tests(),
    "one terminal": surge("attack", 200, NOON, HOUR, terminal="m-unknown"),
    "one domain": surge("attack", 200, NOON, 6 * HOUR, card=fresh, domain="O'Hare.example"),
    "one price": surge("attack", 200, NOON, HOUR, card=fresh, amount=19.99),
    "one number": surge("attack", 200, NOON, HOUR, card=fresh, **{"Ship km": 1234.56789}),
    "slow": surge("attack", 150, NOON - 6 * HOUR, DAY, card=fresh, domain="mail9.example"),
}


@pytest.mark.parametrize("planted", ATTACKS.values(), ids=ATTACKS)
def test_an_attack_is_found_soon_and_its_pasted_rule_takes_it_and_little_else(planted, tmp_path):
    run = Run(records := stream(planted), tmp_path)
    (attack,), times = run.attacks, run.times[run.planted]
    assert np.sum(times <= attack.detected) <= 50
    assert abs(attack.started - times[0]) < HOUR * SECOND > abs(attack.ended - times[-1])
    assert attack.payments == pytest.approx(len(planted), rel=0.1)
    assert set(run.decisions["action"]) == {"approve"}

    rule = {"name": "pasted", "when": attack.when, "action": "review"}
    hit = Run(records, tmp_path, rules=[rule]).decisions["action"] == "review"
    assert hit[run.planted].mean() >= 0.9 and hit[~run.planted].mean() < 0.005
    assert "m-unknown" not in attack.when


def backlog():
    records, end = stream(), START + NOON + 6 * HOUR
    for record in records:
        if end - 6 * HOUR < record["time"] < end:
            record["time"] = end - (end - record["time"]) / 100
    return records


def from_noon(change):
    return [r | change(r) if r["time"] > START + NOON else r for r in stream()]


INNOCENT = {
    "nothing": stream,
    "a sale": lambda: stream(surge("sale", 600, NOON, 3 * HOUR, channel="web")),
    "a terminal's sale": lambda: stream(surge("sale", 300, NOON, HOUR, terminal="m7")),
    "subscriptions": lambda: stream(surge("run", 300, NOON, 600, amount=1.99, terminal="m7")),
    "a backlog": backlog,
    "a renamed value": lambda: from_noon(lambda record: {"domain": "hidden"}),
    "a new card vault": lambda: from_noon(lambda record: {"card": "token " + record["id"]}),
}


@pytest.mark.parametrize("records", INNOCENT.values(), ids=INNOCENT)
def test_an_innocent_surge_is_no_attack(records, tmp_path):
    assert Run(records(), tmp_path).attacks == []


def test_issuer_declines_tell_an_attack_from_a_sale(tmp_path):
    planted = surge("attack", 100, NOON, HOUR, terminal="m7")
    declines = [
        PaymentEvent([record["id"]], Kind.ISSUER_DECLINED, int((record["time"] + 1) * SECOND))
        for record in planted[::4] + planted[1::4] + planted[2::4]
    ]
    (attack,) = Run(stream(planted), tmp_path, events=declines).attacks
    assert attack.signs == ["issuer declines"]
    assert Run(stream(planted), tmp_path, batch=300, events=declines).attacks == [attack]


def test_an_attack_does_not_become_its_own_baseline(tmp_path):
    waves = [card_tests(f"wave{day}", NOON + day * DAY, day) for day in range(6)]
    run = Run(stream(*waves, days=10), tmp_path)
    waits = [
        np.sum(run.planted & (a.started <= run.times) & (run.times <= a.detected))
        for a in run.attacks
    ]
    assert len(waits) == 6 and max(waits) <= 25


def test_two_attacks_at_once_get_a_rule_each(tmp_path):
    slow = surge("slow", 200, NOON - 3 * HOUR, 6 * HOUR, card=fresh, domain="evil.example")
    quick = surge("quick", 200, NOON, HOUR / 2, amount=attacked.tiny)
    first, second = Run(stream(slow, quick), tmp_path).attacks
    assert "evil.example" in first.when and "amount" in second.when
    assert [first.payments, second.payments] == pytest.approx([200, 200], rel=0.1)


def test_an_action_lasts_as_long_as_the_attack_and_no_batch_size_changes_anything(tmp_path):
    later = surge("usual later", 3, NOON + 5 * HOUR, HOUR, card=fresh, amount=1.0)
    records = stream(card_tests(), later)
    changes = {"attacks": {"action": "decline"}, "labels": {"maturity": "2h"}}
    whole = Run(records, tmp_path, **changes)
    declined = whole.decisions["action"] == "decline"
    assert declined[whole.planted].sum() >= 170 and not declined[~whole.planted].any()
    assert set(whole.decisions["rule"][declined]) == {"Attack in progress"}
    parts = Run(records, tmp_path, 37, ledger={"segment_rows": 1000}, **changes)
    assert parts.attacks == whole.attacks and parts.decisions.equals(whole.decisions)
    assert np.array_equal(parts.outcomes, whole.outcomes)


def test_a_rule_that_is_too_broad_does_not_act_and_the_users_rules_come_first(tmp_path):
    planted = surge("attack", 300, NOON, HOUR, amount=lambda rng: rng.uniform(3, 8))
    usual = surge("usual cheap", 40, 0, 5 * DAY, amount=lambda rng: rng.uniform(3, 8))
    run = Run(records := stream(planted, usual), tmp_path, attacks={"action": "decline"})
    assert run.attacks[0].usual_share > 0.005 and set(run.decisions["action"]) == {"approve"}
    ours = {"name": "ours", "when": "channel = 'web'", "action": "approve"}
    run = Run(records, tmp_path, rules=[ours], attacks={"action": "decline", "max_share": 0.05})
    declined = pd.DataFrame(records)[run.decisions["action"] == "decline"]
    assert len(declined) > 150 and set(declined["channel"]) == {"shop"}


@pytest.mark.parametrize("batch", [10_000, 150])
def test_an_attacks_undisputed_payments_do_not_mature_as_good(batch, tmp_path):
    run = Run(stream(card_tests()), tmp_path, batch)
    mature = np.arange(len(run.times)) < run.engine.ledger.mature
    assert set(run.outcomes[run.planted]) == {VOID}
    assert np.mean(run.outcomes[mature & ~run.planted] == LEGITIMATE) > 0.999


def test_it_can_be_turned_off_and_a_fleet_refuses_it(tmp_path):
    run = Run(stream(card_tests()), tmp_path, attacks={"action": "off"})
    assert run.attacks == [] and set(run.outcomes[run.planted]) == {LEGITIMATE}
    assert not fleet_settings(attacked.settings()).watches_attacks
    with pytest.raises(UserError, match="attacks: a fleet"):
        fleet_settings(attacked.settings(attacks={"action": "decline"}))


@pytest.mark.parametrize("when", ["has_key('card')", "has_key('shop', '0')", "in_attack(1)"])
def test_a_misused_function_is_refused(when):
    rules = [{"name": "bad", "when": when, "action": "review"}]
    with pytest.raises(UserError, match=r"write (has_key|in_attack)\("):
        Policy(attacked.settings().playing({"rules": rules}))


def test_the_screens_kernel_is_a_plain_cusum():
    rng = np.random.default_rng(0)
    hits = rng.random(3000) < np.where(np.arange(3000) < 2000, 0.01, 0.2)
    runs = np.zeros(1, screen._RUN)
    runs["usual"] = 0.01
    firsts, found = np.zeros((1, 3000), np.int32), np.zeros((1, 3000), np.float32)
    times, taken = np.zeros(3000, np.int64), np.zeros(1, np.int64)
    screen._test(runs, hits[None].astype(np.int64) - 1, 0, times, taken, firsts, found)
    plain = [0.0]
    for hit in hits:
        plain.append(max(plain[-1] - 4 * 0.01, 0) + hit * np.log(5))
    looks = np.flatnonzero(found[0])
    assert found[0, looks] == pytest.approx(np.array(plain)[looks + 1], rel=1e-4)
    assert 2000 < looks[0] < 2150 and abs(firsts[0, looks[0]] - 2000) < 100

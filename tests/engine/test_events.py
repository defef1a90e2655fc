"""Statuses, links and activities, as the engine takes them."""

import json
from itertools import pairwise, permutations

import numpy as np
import pyarrow as pa
import pytest

from streamfraud.domain.events import FRAUD, LEGITIMATE, UNKNOWN, VOID, Erasure, FeatureRows, Step
from streamfraud.domain.timeline import Kind, PaymentEvent, event_records, is_recovered
from streamfraud.engine.engine import Engine
from streamfraud.features.events import before_any_event
from streamfraud.features.layout import Layout
from streamfraud.ledger.blanking import brought_up_to_date, with_traces
from streamfraud.ledger.timeline import MOST_EVENTS
from streamfraud.primitives.durations import NEVER, SECOND
from streamfraud.primitives.hashing import hash_ids
from streamfraud.query.timeline import life
from streamfraud.storage.segments import SegmentFolder
from streamfraud.training.backfill import Backfill
from streamfraud.training.sampling import read_window
from streamfraud.training.window import LabelCompleteness
from streamfraud_connectors.codecs.reader import Reader
from tests.harness import payments
from tests.harness.payments import DAY, HOUR, START, payment
from tests.harness.traces import signs, traces

DECLINES = "card: issuer declines in 1h"


def event(ids, kind, at=None, reference=""):
    return PaymentEvent(
        ids.split(), kind, NEVER if at is None else (START + at) * SECOND, reference
    )


def activity(id, kind, at, **entities):
    return {"id": id, "kind": kind, "time": START + at} | entities


class Shop:
    """An engine that is stepped as `serve` steps it: the newest payment sets the watermark."""

    def __init__(self, folder, rules=(), **changes):
        folder.mkdir(exist_ok=True)
        self.settings = payments.Settings.parse(payments.config(**changes) | {"rules": rules})
        self.reader, self.engine = (
            Reader(self.settings, ""),
            Engine(self.settings, SegmentFolder(folder)),
        )

    def step(self, *items):
        def encoded(wanted):
            return [json.dumps(i).encode() for i in items if isinstance(i, dict) and wanted in i]

        rows, problems = self.reader.transactions(encoded("amount"))
        activities, more = self.reader.events.activities(encoded("kind"))
        assert not problems and not more
        paid = self.reader.intake.transactions(rows)
        events = event_records([item for item in items if isinstance(item, PaymentEvent)])
        watermark = int(paid.time.max(initial=self.engine.watermark))
        step = Step(paid, watermark, events=events, activities=activities)
        return self.engine.step(step).to_pylist()

    def features(self, *items):
        return self.step(*items)[-1]["features"]

    def row(self, id):
        return self.engine.ledger.rows.find(hash_ids(pa.array([id])))

    def life(self, id):
        return life(self.engine, int(self.row(id)[0]))

    def outcome(self, id):
        return self.engine.ledger.state_of(self.row(id))["outcome"][0]

    def served(self):
        """Every row's features. Those that came later are filled in, as training fills them."""
        ledger = self.engine.ledger
        rows = FeatureRows.from_struct(ledger.served(0)[1]["features"])
        rows = rows.select(self.engine.scorer.names, len(rows.nominals))
        for name, first in ledger.exact_from.items():
            if first:
                rows.numbers[:first, rows.names.index(name)] = before_any_event(self.settings, name)
        return rows

    def restart(self):
        self.engine = self.engine.under(self.settings)


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


def test_every_order_and_repeat_of_a_payments_events_gives_one_timeline(shop):
    lives = []
    for n, order in enumerate(permutations(range(4))):
        story = [
            payment(f"p{n}"),
            event(f"p{n} ch{n} pi{n}", Kind.AUTHORIZED, 20, "second"),
            event(f"pi{n}", Kind.ISSUER_DECLINED, 10, "first"),
            event(f"ch{n}", Kind.FRAUD_WARNING, 30, "warning"),
        ]
        for at in order * 2:
            shop.step(story[at])
        lives.append(shop.life(f"p{n}"))
    assert all(found == lives[0] for found in lives)
    assert (lives[0]["status"], lives[0]["label"]) == ("authorized", "fraud")
    kinds = [line["kind"] for line in lives[0]["events"]]
    assert kinds == ["issuer_declined", "authorized", "fraud_warning"]
    assert shop.engine.follower.matcher.waiting == 0
    assert shop.features(payment("last", 60))[DECLINES] == len(lives)


def test_one_event_told_with_several_times_counts_once_and_shows_the_earliest(shop):
    for n, times in enumerate(permutations([None, 5, 9])):
        shop.step(payment(n))
        for at in times:
            shop.step(event(str(n), Kind.ISSUER_DECLINED, at))
        assert [line["time"] for line in shop.life(str(n))["events"]] == ["2025-01-01T00:00:05Z"]
    assert shop.features(payment("last", 60))[DECLINES] == 6


@pytest.mark.parametrize("kind", [Kind.ISSUER_DECLINED, Kind.CHALLENGE_FAILED, Kind.ABANDONED])
def test_an_unpaid_payment_has_no_outcome_until_it_is_authorized(shop, kind):
    shop.step(*map(payment, "abcd"), *(event(id, kind) for id in "abc"))
    shop.step(event("b", Kind.AUTHORIZED))
    assert list(map(shop.outcome, "abcd")) == [VOID, UNKNOWN, VOID, UNKNOWN]
    shop.step(payment("later", 2 * DAY))
    assert list(map(shop.outcome, "abcd")) == [VOID, LEGITIMATE, VOID, LEGITIMATE]
    shop.step(event("c", Kind.AUTHORIZED), event("d", kind))
    assert list(map(shop.outcome, "abcd")) == [VOID, LEGITIMATE, LEGITIMATE, VOID]
    shop.step(event("a", Kind.FRAUD_WARNING))
    rate = shop.features(payment("last", 2 * DAY))["card: known-fraud rate in 1000d"]
    assert rate == pytest.approx(1 / 3)


def test_an_unpaid_payment_is_not_trained_on_even_if_it_was_flagged(shop):
    shop.step(*map(payment, "ab"), event("a", Kind.ISSUER_DECLINED))
    shop.engine.ledger.rows.tail["flagged"] = True
    shop.step(payment("later", 2 * DAY))
    knowledge = LabelCompleteness(shop.settings.labels, None, shop.engine.watermark)
    window = read_window(shop.engine.ledger, [], NEVER, 100, knowledge)
    assert len(window) == 1 and not window.imputed.any()


def test_only_fraud_is_a_report_and_a_won_dispute_stays_fraud(shop):
    shop.step(*map(payment, "abc"))
    shop.step(*(event(id, Kind.FRAUD_DISPUTE, reference=id) for id in "ab"))
    shop.step(*(event(id, kind) for id in "bc" for kind in (Kind.DISPUTE, Kind.INQUIRY)))
    shop.step(event("a", Kind.DISPUTE_WON), event("b", Kind.DISPUTE_LOST))
    assert list(map(shop.outcome, "abc")) == [FRAUD, FRAUD, UNKNOWN]
    assert is_recovered(shop.engine.ledger.timeline.seen(np.arange(3))).tolist() == [1, 0, 0]
    assert [line["kind"] for line in shop.life("c")["events"]] == ["dispute", "inquiry"]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_two_payments_on_one_intent_keep_their_own_charges(shop, order):
    shop.step(payment("a"), payment("b", 5))
    story = [
        event("a ch1 pi", Kind.ISSUER_DECLINED),
        event("b ch2 pi", Kind.AUTHORIZED),
        event("b ch2", Kind.CHALLENGE_PASSED),
    ]
    for at in order:
        shop.step(story[at])
    shop.step(event("ch2 pi", Kind.FRAUD_DISPUTE), event("pi", Kind.REFUNDED))
    assert (shop.life("a")["status"], shop.life("a")["label"]) == ("issuer_declined", None)
    assert (shop.life("b")["status"], shop.life("b")["label"]) == ("refunded", "fraud")


def test_an_outcome_counts_from_its_time_and_never_for_its_own_payment(shop):
    shop.step(event("a", Kind.ISSUER_DECLINED, -5), event("b", Kind.ISSUER_DECLINED, 100))
    times = {"a": 0, "b": 10, "c": 99, "d": 100, "e": 2 * HOUR}
    served = shop.step(*(payment(id, at) for id, at in times.items()))
    assert [row["features"][DECLINES] for row in served] == [0, 1, 1, 2, 0]
    assert served[-1]["features"]["all traffic: issuer declines in 1d"] == 2


def test_a_rule_may_name_an_event_feature_before_any_event(tmp_path):
    rules = [
        {"name": "taken", "when": '"card: hours since password_change" < 1', "action": "review"},
        {"name": "tested", "when": f'"{DECLINES}" > 0', "action": "review"},
    ]
    shop = Shop(tmp_path, rules)
    [first] = shop.step(payment("a"))
    assert first["action"] == "approve" and list(first["features"]) == Layout(shop.settings).names
    assert shop.step(event("a", Kind.ISSUER_DECLINED), payment("b", 1))[0]["rule"] == "tested"
    shop.step(activity("x", "Password Change", 2, card="c2"))
    [last] = shop.step(payment("c", 1802, card="c2"))
    assert last["rule"] == "taken" and last["features"]["card: hours since password_change"] == 0.5
    assert "terminal: hours since password_change" not in last["features"]
    assert shop.engine.ledger.rows.stop == 3


def test_only_keys_that_have_had_an_event_take_room(shop):
    shop.step(*(payment(n, card=f"c{n}") for n in range(50)), activity("x", "login", 0, card="c1"))
    assert len(shop.engine.scorer.tables["events"]) == 2  # That card, and all traffic.


def test_an_early_event_outlasts_the_payment_that_ends_a_quiet_fortnight(shop):
    shop.step(payment("before"))
    shop.step(event("late", Kind.AUTHORIZED))
    shop.step(payment("first", 14 * DAY))
    shop.step(payment("late", 14 * DAY))
    assert shop.life("late")["status"] == "authorized"


def test_kinds_waiting_events_and_a_payments_timeline_are_bounded(tmp_path):
    shop = Shop(tmp_path, limits={"activity_kinds": 2, "waiting_labels": 100})
    shop.step(payment("a"), *(activity("x", kind, 0) for kind in "cab"))
    assert {kind for _, kind in shop.engine.settings.event_series} == {"a", "c"}
    shop.step(*(event(f"nobody{n} ch{n}", Kind.AUTHORIZED) for n in range(150)))
    shop.step(*(event("a", Kind.ISSUER_DECLINED, 0, str(n)) for n in range(MOST_EVENTS)))
    shop.step(event("a", Kind.ISSUER_DECLINED, 0, "more"), event("a", Kind.AUTHORIZED))
    assert len(shop.life("a")["events"]) == MOST_EVENTS + 1
    shop.step(payment("b", 1))
    shop.step(payment("c", 8 * DAY))
    counts = shop.engine.take_counts()
    assert (counts["events evicted"], counts["events expired"]) == (50, 100)
    assert counts["activities dropped"] == 1


def test_links_go_with_their_payment_when_it_is_erased_or_past_the_retention(tmp_path):
    shop = Shop(tmp_path, ledger={"segment_rows": 100, "retention": "10d"})
    ledger, ids = shop.engine.ledger, range(100)
    shop.step(
        *(payment(n, card=f"c{n}") for n in ids), *(activity(str(n), "login", 0) for n in ids)
    )
    shop.step(*(event(f"{n} charge-{n}", Kind.AUTHORIZED) for n in ids))
    shop.step(
        event("never-paid unknown-charge", Kind.AUTHORIZED), event("unknown-charge", Kind.REFUNDED)
    )
    ledger.seal()
    for id in ("7", "never-paid"):
        asked = Erasure("", int(hash_ids(pa.array([id]))[0]), np.empty(0, np.int64), 0)
        asked = brought_up_to_date(asked, ledger.rows, shop.settings.fields.key_names)
        shop.engine.step(shop.engine.empty_step(with_traces(asked, ledger)))
    ledger.purge()
    assert not traces(tmp_path, signs(["charge-7"])) and traces(tmp_path, signs(["charge-8"]))
    assert shop.engine.follower.matcher.waiting == 0
    shop.step(event("charge-7", Kind.FRAUD_WARNING), event("charge-8", Kind.FRAUD_WARNING))
    assert shop.engine.follower.matcher.waiting == 1 and shop.outcome("8") == FRAUD

    shop.step(payment("much later", 11 * DAY))
    ledger.seal()
    assert not (ledger.links.segments or ledger.timeline.segments or ledger.activities.segments)


def random_stream(seed):
    """Payments in time order, and each other event among them, no later than its own time."""
    rng, items = np.random.default_rng(seed), []
    for n, at in enumerate(np.cumsum(rng.choice([0, 1, 600, 20_000], 150)).tolist()):
        card = f"c{rng.integers(4)}"
        items.append((at, 1, payment(n, at, card=card, amount=float(rng.integers(1, 100)))))
        for kind in rng.choice(list(Kind)[1:7], rng.integers(3), replace=False):
            known = at + int(rng.choice([0, 2, 900, 30_000]))
            items.append((known - rng.choice([0, 50_000]), 0, event(str(n), kind, known)))
        if rng.random() < 0.3:
            items.append((at - 5, 0, activity(f"a{n}", "login", at - 5, card=card)))
    return [item for *_, item in sorted(items, key=lambda each: each[:2])]


def plain_counts(stream, wanted, kind, span, blind_from=np.inf):
    """For each payment, the events of its card in the ring's 8 buckets, counted by a plain loop."""
    paid = [item for item in stream if isinstance(item, dict) and "amount" in item]
    counts, width = [], span / 8
    for row, own in enumerate(paid):
        earlier = {
            p["id"] for p in paid[:row] if p["card"] == own["card"] and p["amount"] < blind_from
        }
        times = [
            item.time / SECOND
            for item in stream
            if isinstance(item, PaymentEvent) and item.kind == kind and item.ids[0] in earlier
        ]
        counts.append(
            sum(t <= own["time"] and own["time"] // width - t // width < 8 for t in times)
        )
    assert wanted.tolist() == counts


@pytest.mark.parametrize(("seed", "blind"), [(0, False), (1, False), (2, True)])
def test_features_match_a_plain_count_whatever_the_batches_and_restarts(tmp_path, seed, blind):
    stream, rng = random_stream(seed), np.random.default_rng(seed)
    rules = [{"name": "large", "when": "amount >= 70", "action": "decline"}] * blind
    whole, parts = (Shop(tmp_path / name, rules) for name in ("whole", "parts"))
    whole.engine.joiner.blind = blind
    whole.step(*stream)
    for start, stop in pairwise([0, *np.sort(rng.choice(len(stream), 60)), len(stream)]):
        parts.engine.joiner.blind = blind
        parts.step(*stream[start:stop])
        if rng.random() < 0.1:
            parts.restart()
    rows, every = whole.served(), np.arange(150)
    assert rows.names == parts.served().names
    np.testing.assert_array_equal(rows.numbers, parts.served().numbers)
    assert [life(whole.engine, n) for n in every] == [life(parts.engine, n) for n in every]
    for name, kind, span in [
        (DECLINES, Kind.ISSUER_DECLINED, HOUR),
        ("card: refunds in 1d", Kind.REFUNDED, DAY),
    ]:
        column = rows.numbers[:, rows.names.index(name)]
        plain_counts(stream, column, kind, span, 70 if blind else np.inf)


def test_a_backfill_gives_the_features_that_were_served(shop, monkeypatch):
    monkeypatch.setattr("streamfraud.training.backfill._ROWS_AT_ONCE", 16)
    stream = random_stream(3)
    for start in range(0, len(stream), 40):
        shop.step(*stream[start : start + 40])
    shop.step(activity("after the last row", "login", 0, card="c9"))
    engine, served = shop.engine, shop.served()
    found = Backfill(engine.ledger, [], {DECLINES}).features_at(engine.ledger, np.arange(150))
    expected = served.select(list(found), 0).numbers
    np.testing.assert_array_equal(np.column_stack(list(found.values())), expected)
    engine.adopt(Backfill(engine.ledger, [], {DECLINES}))
    last = payment("last", engine.watermark // SECOND - START, card="c9")
    assert shop.features(last)["card: login events in 1000d"] == 1

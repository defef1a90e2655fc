"""The plan for one payment gives exactly what the batch path gives, under any setting."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from streamfraud.config import Settings
from streamfraud.domain.decisions import count_decisions
from streamfraud.domain.events import FRAUD, LEGITIMATE, FeatureRows, Step, keyed, label_table
from streamfraud.domain.timeline import Kind, PaymentEvent, event_records
from streamfraud.engine.engine import Engine
from streamfraud.engine.plan import Plan
from streamfraud.engine.retraining import InlineTrainer, Retraining
from streamfraud.features.found import CATEGORY, ENTITY, NUMBER, Part
from streamfraud.features.layout import Layout
from streamfraud.features.packed import unpacked
from streamfraud.intake.addresses import addresses_of, prefix_lengths, range_codes
from streamfraud.intake.facts import LISTS
from streamfraud.intake.payment_rows import payments_of
from streamfraud.policy.watchlist import Watchlist
from streamfraud.primitives.durations import SECOND
from streamfraud.primitives.frozen import ArraySnapshot
from streamfraud.primitives.hashing import list_codes
from streamfraud.runtime.batches import Batch, screen
from streamfraud.storage.segments import SegmentFolder
from streamfraud.training.backfill import Backfill
from streamfraud.training.registry import Registry
from streamfraud_connectors.codecs.reader import Reader
from streamfraud_connectors.codecs.records import encode_decisions, encode_run
from tests.harness import attacked, messy, payments
from tests.harness.planned import as_batch

PER_DAY, FIRST_DAYS, LAST_DAY = 200, 3, 6


class Batched:
    """An engine that takes every payment through the batch path, as `serve` submits it."""

    def __init__(self, folder, settings, secret):
        folder.mkdir()
        self.engine, self.reader = Engine(settings, SegmentFolder(folder)), Reader(settings, secret)
        self.engine.scorer.lists = lists_for(self.reader)
        self.answers = []

    def pay(self, records):
        rows, problems = self.reader.transactions(records)
        self.step(self.reader.intake.transactions(rows.filter(problems.spared(len(rows)))))

    def step(self, transactions=None, **news):
        step = replace(self.whole.empty_step(), **news)
        step = replace(step, transactions=transactions or step.transactions)
        batch = Batch(step, Counter(), np.arange(len(step.transactions)))
        self.answers += encode_decisions(self.engine.step(screen(batch, self.engine)[0]))

    @property
    def whole(self):
        """The engine, for anything but a payment."""
        return self.engine


class Planned(Batched):
    """An engine that gives the batch path only the payments that its plan declines."""

    sizes = (1, 1, 1, 3)  # Of the requests.
    upkeep = 0.1  # The chance that the ledger gets the pending payments after each request.

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.plan, self.rng, self.planned = Plan(self.engine), random.Random(0), Counter()

    def pay(self, records):
        payments = [*filter(None, (self.reader.payment(record, 2**52) for record in records))]
        if self.rng.random() < 0.3:  # As a stream's are, while the checkout is asking.
            rows, problems = self.reader.transactions(records)
            batch = self.reader.intake.transactions(rows.filter(problems.spared(len(rows))))
            payments = payments_of(batch, self.engine.scorer.playbook.rules)
        while payments:
            size = self.rng.choice(self.sizes)
            some, payments = payments[:size], payments[size:]
            if not (self.decide(some) or self.resume() or self.decide(some)):
                self.step(as_batch(some, self.reader))
            if self.plan.is_ready and self.rng.random() < self.upkeep:
                self.enter()
                ahead = self.plan.look_ahead()
                if payments and self.decide(payments[:1]):  # As another thread may.
                    payments = payments[1:]
                self.plan.extend(ahead)

    def decide(self, payments):
        if decided := self.plan.decide(payments):
            self.answers += encode_run(run := self.plan.run_of(decided))
            self.planned.update(count_decisions(run.served(self.engine.scorer.names)))
        return decided

    def resume(self):
        self.enter()
        self.plan.resume()

    def enter(self):
        if run := self.plan.take_pending():
            self.engine.enter(run.step(), run.served(self.engine.scorer.names))

    @property
    def whole(self):
        self.enter()
        self.plan.suspend()
        return self.engine


def lists_for(reader):
    def codes(hashes):
        return np.sort(list_codes(hashes).view(np.int64))

    if not (keys := reader.intake.keys).placeholders:  # There is no entity.
        return {}
    emails = [pa.array([f"person{n}@example.com", "Person9@Example.Com"]) for n in (1, 2)]
    old, new = (codes(keys.hasher.text(values, LISTS)) for values in emails)
    network = addresses_of(pa.array(["10.0.4.0/24"]))
    lengths = prefix_lengths(network).astype(np.int64)
    cards = keys.entity(["card"], {"card": pa.array([f"4111{5:012d}"])})
    return {
        "emails": Watchlist(old, added=np.setdiff1d(new, old), removed=np.setdiff1d(old, new)),
        "ips": Watchlist(range_codes(network, lengths), lengths),
        "blocked.card": Watchlist(codes(cards)),
    }


def hours(rng, settings):
    """Yields six hours at a time: records, with their labels, events and logins."""
    for quarter in range(4 * LAST_DAY):
        start, records, labels, events, logins = messy.START + quarter * 21_600, [], [], [], []
        for n, at in enumerate(sorted(rng.uniform(0, 21_600) for _ in range(PER_DAY // 4))):
            id, is_fraud = f"p{quarter}-{n}", rng.random() < 0.12
            at = round(start + at - rng.choice([*[0] * 20, 90, 4000]), 3)
            records.append(record := messy.payment(rng, id, at, settings.fields, is_fraud))
            later = round((at + rng.uniform(1, 30_000)) * SECOND)
            if is_fraud or rng.random() < 0.01:
                labels.append((id, later, FRAUD if is_fraud else LEGITIMATE))
            if rng.random() < 0.1:
                kind = rng.choice([Kind.ISSUER_DECLINED, Kind.REFUNDED])
                events.append(PaymentEvent([id], kind, later))
            if rng.random() < 0.1:
                logins.append(record | {"id": f"a{id}", "kind": "login"})
            if rng.random() < 0.02:
                records.append(rng.choice(records))
        yield messy.encoded(records), labels, events, messy.encoded(logins)


def rows_by_key(table):
    """A table's rows. A frozen one's are read now."""
    lines = table["lines"]
    if callable(lines.get("packed")):
        lines = lines | {"packed": lines["packed"]().combine_chunks()}
    lines = unpacked(table | {"lines": lines})["lines"]
    for name, values in lines.items():
        if isinstance(values, ArraySnapshot):
            lines[name] = np.concatenate([values.live[:0], *values.parts()])
    return {name: values[np.argsort(lines["keys"])] for name, values in lines.items()}


@pytest.mark.parametrize("name", messy.CONFIGS)
def test_the_plan_and_the_batch_path_agree_on_everything(name, tmp_path):
    settings, secret = messy.configured(name)
    rng, frozen, as_it_was = random.Random(name), {}, {}
    both = batched, planned = [
        k(tmp_path / k.__name__, settings, secret) for k in (Batched, Planned)
    ]
    if "in_attack" in str(settings.rules):  # An array of payments then takes the batch path.
        planned.sizes = [*[1] * 30, 3]
    for number, (records, labels, events, logins) in enumerate(hours(rng, settings)):
        if number == 4 * FIRST_DAYS:
            promote_a_model(both)
        if number == 4 * FIRST_DAYS + 2:  # A checkpoint is being written from here on.
            tables = planned.whole.scorer.tables
            as_it_was = {name: rows_by_key(table.state()) for name, table in tables.items()}
            frozen = {name: table.state(frozen=True) for name, table in tables.items()}
        early = [event for event in events if event.kind == Kind.REFUNDED][:1]
        for side in both:
            activities, _ = side.reader.events.activities(logins)
            side.step(activities=activities, events=event_records(early))
            side.pay(records)
            known = keyed(label_table(*map(list, zip(*labels, strict=True)))) if labels else None
            side.step(events=event_records(events), **({"labels": known} if labels else {}))
            side.whole.ledger.seal()
        assert planned.answers == batched.answers

    ours, theirs = planned.whole.ledger, batched.whole.ledger
    for log in ("rows", "outcomes", "counted", "timeline"):
        found = [np.concatenate([r for _, r in side.logs[log].runs(0)]) for side in (ours, theirs)]
        assert found[0].tobytes() == found[1].tobytes(), log
    for first in [*(segment.first for segment in theirs.rows.segments), theirs.rows.stop - 1]:
        np.testing.assert_equal(*(side.served(first)[1].to_pylist() for side in (ours, theirs)))
    assert planned.engine.take_counts() + planned.planned == batched.engine.take_counts()
    paces = [side.engine.scorer.pace.state() for side in both]
    np.testing.assert_equal(*([dict(part) for part in pace.values()] for pace in paces))
    np.testing.assert_equal({name: rows_by_key(table) for name, table in frozen.items()}, as_it_was)
    assert planned.planned["decisions"] > 0.75 * len(batched.answers)
    assert planned.planned["alerts"] > 20


def promote_a_model(both):
    """Both engines get one champion, and then found entities that it does not know."""
    retraining = Retraining(both[0].whole, Registry(), InlineTrainer())
    assert retraining.start()
    model, settings = retraining.collect(), both[0].engine.settings
    found = [(Part(ENTITY, "card"), Part(NUMBER, "per_item"))] * bool(settings.fields.entities)
    found += [(Part(CATEGORY, name),) for name in settings.fields.categorical[:1]]
    for side in both:
        side.whole.promote(model)
        names = set(Layout(settings, found).names) - side.engine.ledger.exact_from.keys()
        side.engine.adopt(Backfill(side.engine.ledger, found, names))


@pytest.mark.parametrize("name", messy.CONFIGS)
def test_one_record_is_read_as_its_row_in_a_batch_is(name):
    (settings, secret), rng = messy.configured(name), random.Random(name)
    times = [messy.START + round(rng.uniform(-4e8, 4e7), 3) for _ in range(300)]
    records = [messy.payment(rng, f"p{n}", at, settings.fields) for n, at in enumerate(times)]
    assert messy.assert_read_alike(Reader(settings, secret), messy.encoded(records)) > 280


def test_an_entity_keeps_the_history_that_it_has_under_another_spelling(tmp_path):
    settings, secret = messy.configured("rules, segments and budgets")
    both = [kind(tmp_path / kind.__name__, settings, secret) for kind in (Batched, Planned)]
    usual = messy.payment(random.Random(0), "", messy.START, settings.fields)
    emails = ["Ann@Example.com", "Ann@Example.com", "ann@example.com", "ANN@example.com"]
    records = messy.encoded(usual | {"id": n, "email": email} for n, email in enumerate(emails))
    for side in both:
        first = side.reader.intake.transactions(side.reader.transactions(records[:1])[0])
        first.keys[:, : first.written_keys.shape[1]] = first.written_keys  # As format 2 kept it.
        side.engine.step(Step(replace(first, written_keys=None), int(first.time[0])))
        for record in records[1:]:
            side.pay([record])
        counts = side.whole.ledger.served(0)[1]["features"].combine_chunks()
        assert counts.field("email: transactions in 1d").to_pylist() == [1, 2, 3, 4]
    assert both[1].planned["decisions"] == 2


def test_an_attack_is_found_and_kept_from_maturing_under_the_plan_too(tmp_path):
    records = attacked.stream(attacked.card_tests())
    card = Reader(attacked.settings(), "").payment(messy.encoded(records[:1])[0], 2**52).keys[0]
    rule = {"name": "key", "when": f"has_key('card', '{card:016x}')", "action": "review"}
    settings = Settings.parse(payments.config(**attacked.CHANGES) | {"rules": [rule]})
    both = [kind(tmp_path / kind.__name__, settings, "") for kind in (Batched, Planned)]
    both[1].upkeep = 0.01
    for side in both:
        side.pay(messy.encoded(records))
    batched, planned = (side.whole.ledger for side in both)
    assert planned.suspects.are_in_doubt(np.arange(planned.mature)).sum() > 150
    assert planned.outcomes.tail.tobytes() == batched.outcomes.tail.tobytes()
    rows = [FeatureRows.from_struct(side.served(0)[1]["features"]) for side in (planned, batched)]
    np.testing.assert_array_equal(rows[0].numbers, rows[1].numbers)
    assert both[0].answers == both[1].answers
    assert both[1].planned["decisions"] > 5000 and both[1].planned["hits of key"] > 10


def test_the_plan_acts_on_an_attack_from_the_very_same_payment(tmp_path):
    records = attacked.stream(attacked.card_tests())
    settings = Settings.parse(
        payments.config(**attacked.CHANGES) | {"attacks": {"action": "decline"}}
    )
    both = [kind(tmp_path / kind.__name__, settings, "") for kind in (Batched, Planned)]
    both[1].upkeep, both[1].sizes = 0.01, [*[1] * 200, 3]
    for side in both:
        side.pay(messy.encoded(records))
    assert both[0].answers == both[1].answers
    batched, planned = (side.whole.monitors.attacks.state()["attacks"] for side in both)
    assert planned == batched and planned[0]["ended"]
    assert both[1].planned["decisions"] > 0.95 * len(records)
    assert both[1].planned["hits of Attack in progress"] > 100

"""Records and event time as real streams have them."""

import time
from collections import Counter

import numpy as np
import pytest

from streamfraud.domain.events import FRAUD, LEGITIMATE, UNKNOWN, VOID
from streamfraud.storage.workspace import Workspace
from tests.harness.payments import CARD_COUNT, CARD_FRAUDS, DAY, HOUR, START, days, label, payment


def test_bad_records_become_dead_letters_once(rig):
    records = [payment(1), b"\xff\xfe", None, b"[]", b'{"id": "2", "ti', payment(3)]
    daemon = rig().send(records).run(killed=True).run()
    assert daemon.column("id") == ["1", "3"]
    assert [letter.value for letter in daemon.dead_letters] == [records[at] for at in (1, 3, 4)]
    assert (daemon.totals["tombstones"], daemon.totals["dead letters"]) == (1, 3)


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (payment(2, note="x" * 300_000), "limits.record_bytes"),
        (b'{"a":' * 20_000 + b"1" + b"}" * 20_000, "limits.nesting"),
        (payment("x" * 300), "limits.text_bytes"),
        (payment(2, amount="4111111111111111x"), "amount is not a number"),
        (payment(2, card=["a"]), "$.card"),
        (payment(2, time=None), "time is missing"),
    ],
    ids=range(6),
)
def test_a_refusal_names_its_cause_but_no_value_and_leaves_the_id_free(rig, record, reason):
    daemon = rig().send([record, payment(2)]).run()
    assert reason in daemon.dead_letters[0].reason and "4111" not in daemon.dead_letters[0].reason
    assert daemon.column("id") == ["2"]


def test_a_repeated_id_is_decided_and_counted_once_even_after_a_restart(rig):
    daemon = rig().send([payment(1), payment(1)]).run(killed=True)
    daemon.send([payment(1), payment(2)]).run()
    assert (daemon.column("id"), daemon.column(CARD_COUNT)) == (["1", "2"], [1, 2])
    assert daemon.totals["duplicates"] == 2


@pytest.mark.parametrize("segment_rows", [100, 10_000])
def test_past_the_horizon_only_an_id_with_its_first_time_is_a_repeat(rig, segment_rows):
    daemon = rig(ledger={"segment_rows": segment_rows}, limits={"duplicate_horizon": "1d"})
    daemon.send([payment(n, n) for n in range(98)])
    daemon.send([payment(id, 2 * DAY) for id in ("recent", "too")]).run()
    daemon.send([payment(1, 1), payment(2, 2 * DAY), payment("recent", 2 * DAY + 1)]).run()
    assert daemon.column("id")[100:] == ["2"]


@pytest.mark.parametrize("absurd", ["2099-01-01T00:00:00Z", START * 1000])
def test_an_absurd_time_is_rejected_and_nothing_matures(rig, absurd):
    daemon = rig().send([payment(1), payment(2, time=absurd), payment(3, 5)]).run()
    assert "in the future" in daemon.dead_letters[0].reason
    assert daemon.column(CARD_COUNT) == [1, 2] and daemon.outcome(1) == UNKNOWN


def test_the_stream_carries_on_after_a_gap_and_scores_late_events(trained):
    records = [payment("a", 11 * DAY), payment("b", 11 * DAY - 5), payment("c", 5 * DAY)]
    trained.send([*records, payment("d", 11 * DAY + 1)]).run()
    assert trained.column(CARD_COUNT)[-4:] == [1, 2, 3, 4]
    assert None not in trained.column("score")[-4:]


def test_a_label_45_days_late_joins_its_row_across_a_restart(rig):
    daemon = rig().send([payment(1), payment(0, 44 * DAY), payment(2, 44 * DAY)])
    daemon.run(killed=True)
    assert daemon.outcome(1) == LEGITIMATE
    daemon.send([label(1, at=45 * DAY)], "labels")
    daemon.send([payment(3, 45 * DAY - 1), payment(4, 45 * DAY + 1)]).run()
    assert daemon.outcome(1) == FRAUD and daemon.column(CARD_FRAUDS) == [0, 0, 0, 0, 1]


def test_an_early_label_outlasts_the_payment_that_ends_a_quiet_fortnight(rig):
    daemon = rig().send([payment(0)]).run().send([label("late")], "labels").run()
    daemon.send([payment(1, 14 * DAY)]).run().send([payment("late", 14 * DAY)]).run()
    assert daemon.outcome("late") == FRAUD


def test_labels_early_twice_reversed_void_or_unknown(rig):
    daemon = rig().send([label("early"), label("nobody")], "labels").send([payment(0)]).run()
    ids = ["early", "twice", "reversed", "overtaken", "declined"]
    daemon.send([payment(id, 10) for id in ids]).run()
    labels = [label("twice"), label("twice"), label("reversed"), label("reversed", False)]
    labels += [label("overtaken", False, at=30), label("overtaken", at=20), label("declined", None)]
    daemon.send(labels, "labels").send([payment(1, HOUR)]).run()
    assert [daemon.outcome(id) for id in ids] == [FRAUD, FRAUD, LEGITIMATE, LEGITIMATE, VOID]
    assert daemon.column(CARD_FRAUDS)[-1] == 2 and "labels expired" not in daemon.totals
    assert daemon.send([payment(n, 9 * DAY) for n in (2, 3)]).run().totals["labels expired"] == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_backlog_read_in_any_order_gives_the_features_of_the_true_order(rig, seed, tmp_path):
    rng, (rows, labels) = np.random.default_rng(seed), days(0, 4, per_day=200, cards=20)
    rows = list({row["time"]: row for row in rows}.values())  # No ties, whose order is open.
    orderly = rig().send(rows).send(labels, "labels").run()
    orderly.path.rename(tmp_path / "orderly")
    daemon = rig(partitions=4, kafka={"batch_records": 40})
    daemon.pick = [min, max, lambda names: rng.choice(names)][seed]
    for topic, records in [("transactions", rows), ("labels", labels)]:
        for record in records:
            daemon.send([record], topic, rng.integers(3))  # The fourth partitions stay idle.
    features = [str(row["features"]) for row in daemon.run().decisions]
    assert features == [str(row["features"]) for row in orderly.decisions]


def test_no_row_matures_while_its_label_waits_unread_but_scoring_goes_on(rig):
    daemon = rig().send([payment(1), payment(2, 5 * DAY), payment(0, 5 * DAY)])
    daemon.send([label(1, at=HOUR)], "labels")
    daemon.down = {"labels/0"}
    assert daemon.run().column("id") == ["1", "2", "0"] and daemon.outcome(1) == UNKNOWN
    daemon.down = set()
    assert daemon.send([payment(n, 5 * DAY) for n in (3, 4)]).run().outcome(1) == FRAUD


def test_labels_far_ahead_of_a_backlog_are_not_evicted(rig):
    rows = [payment(n, 60 * n) for n in range(1000)]
    daemon = rig(limits={"waiting_labels": 100}, kafka={"batch_records": 20}).send(rows)
    daemon.send([label(n, at=60 * n + 1) for n in range(1000)], "labels").run()
    assert daemon.column(CARD_FRAUDS) == list(range(1000))


def test_evictions_are_counted(rig):
    rows = [payment(n, n, card=f"c{n}") for n in range(500)]
    daemon = rig(limits={"entities": 100}, kafka={"batch_records": 20}).send(rows).run()
    assert daemon.totals["keys evicted"] >= 400 and len(daemon.decisions) == 500


def test_a_failed_training_is_retried_while_scoring_goes_on(trained):
    start, attempts = trained.trainer.start, []

    def fail_once(job, ledger):
        attempts.append(job.id)
        start(job, ledger)
        if len(attempts) == 1:
            trained.trainer._result = RuntimeError("killed")

    trained.trainer.start, trained.on_poll = fail_once, lambda: time.sleep(0.1)
    trained.send_days(8, 11).run()
    assert trained.outcomes[:2] == ["failed", "passed"] and attempts[0] == attempts[1]
    assert set(Counter(trained.column("id")).values()) == {1} and len(trained.decisions) == 5500
    assert Workspace(trained.path).models.latest.id == attempts[-1]

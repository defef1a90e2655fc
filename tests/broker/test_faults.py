"""The short form of `python -m benchmarks.faults`."""

from benchmarks.faults.single import SingleTrial


def test_kills_an_outage_and_a_zombie_lose_double_and_change_nothing(broker, tmp_path):
    audit = SingleTrial(broker, tmp_path, 8000, http=True).run(kills=4)
    assert audit.passed and audit.answered > 800, audit
    assert len(set(audit.kills) - {"elsewhere"}) >= 2


def test_without_the_replay_the_audit_fails(broker, tmp_path):
    changes = {"workspace": {"checkpoint_batches": 1000}, "kafka": {"client": "confluent-kafka"}}
    audit = SingleTrial(broker, tmp_path, 4000, replay=False, **changes).run(1, outages=False)
    assert audit.wrong_counts > 0 and not (audit.passed or audit.lost or audit.doubled)

"""The short form of `python -m benchmarks.faults`."""

from benchmarks.faults.single import SingleTrial


def test_kills_a_broker_restart_and_a_zombie_lose_and_double_nothing(broker, tmp_path, client):
    audit = SingleTrial(broker, tmp_path, 12_000, kafka={"client": client}).run(kills=6)
    assert audit.passed, audit
    assert {"commit", "checkpoint", "recovery"} <= set(audit.kills)


def test_without_the_replay_the_audit_fails(broker, tmp_path):
    changes = {"workspace": {"checkpoint_batches": 1000}}
    audit = SingleTrial(broker, tmp_path, 6000, replay=False, **changes).run(1, outages=False)
    assert audit.wrong_counts > 0 and not audit.passed

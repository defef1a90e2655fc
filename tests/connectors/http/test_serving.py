"""A deployment without Kafka: it learns, and keeps its word through a kill."""

import tomllib

import numpy as np
import pandas as pd
from typer.testing import CliRunner

from streamfraud.cli.main import app
from streamfraud.primitives.frozen import ArraySnapshot
from streamfraud_connectors.http.queue import PendingRequest, RequestQueue
from tests.harness import payments
from tests.harness.deployment import stored_features, write_config
from tests.harness.described import check_fit
from tests.harness.rig import Rig


def test_it_learns_from_labels_by_http_and_a_kill_changes_no_answer(serve, tmp_path):
    changes = {"ledger": {"segment_rows": 500}}
    server, (rows, labels) = serve(**changes).answering(), payments.days(0, 5)
    assert server.ask("POST", "/v1/labels", labels)[0] == 200
    answers = [a for at in range(0, 2000, 25) for a in server.decide(rows[at : at + 25])]
    server.wait_for("champion")
    answers += [server.decide(row) for row in rows[2000:2200]]
    assert answers[-1]["model"] and any(answer["reasons"] for answer in answers)
    description = server.ask("GET", "/openapi.json")[1]
    described = description["paths"]["/v1/decisions"]["post"]["responses"]["200"]
    check_fit(answers[2000:], described, description)  # These have scores and reasons.
    server.kill()

    server = serve(**changes).answering()
    assert [a for at in range(0, 2200, 550) for a in server.decide(rows[at : at + 550])] == answers
    server.decide(rows[2200:])
    server.reaches("inline_decisions_total", len(rows))
    server.stop()
    by_kafka = Rig(tmp_path / "by kafka", **payments.UNTRAINED).send(rows).send(labels, "labels")
    expected = stored_features(by_kafka.run().path)
    pd.testing.assert_frame_equal(stored_features(server.workspace), expected)


def test_a_challenge_is_answered_and_a_reload_brings_in_a_segment(trained, serve):
    band = {"challenge": {"policy": "score", "score": 0.25}, "ledger": {"segment_rows": 1000}}
    server = serve(**band, **payments.UNTRAINED).answering()

    def decide(name):
        """Asks about a likely fraud on the web, and an ordinary payment in a shop."""
        pair = [{"channel": "web", "amount": 400}, {"channel": "shop", "amount": 15}]
        rows = [payments.payment(name + p["channel"], 8 * payments.DAY, **p) for p in pair]
        return [(answer["action"], answer["segment"]) for answer in server.decide(rows)]

    assert decide("first ") == [("challenge", None), ("approve", None)]
    server.ask("POST", "/v1/outcomes", {"id": "first web", "status": "challenge_failed"})
    found = server.ask("GET", "/v1/payments/first%20web")[1]
    assert (found["status"], found["label"]) == ("challenge_failed", None)

    web = {"name": "web", "when": "channel = 'web'", "decline": {"policy": "score", "score": 0.25}}
    write_config(server.config, tomllib.loads(server.config.read_text()) | {"segments": [web]})
    assert CliRunner().invoke(app, ["reload", "--config", str(server.config)]).exit_code == 0
    assert decide("second ") == [("decline", "web"), ("approve", None)]
    server.reaches("segment_decisions_total", 1, segment="web", action="decline")
    assert server.metric("challenges_total") == 1
    server.ask("POST", "/v1/labels", payments.label("first web", None))
    server.reaches("void_labels_total", 1)
    server.kill()

    server = serve(**band, **payments.UNTRAINED).answering()  # Its config has no segment.
    assert decide("second ") == [("decline", "web"), ("approve", None)]
    assert decide("third ") == [("challenge", None), ("approve", None)]


def test_a_full_queue_refuses_but_an_empty_one_takes_any_order():
    queue = RequestQueue(5)
    assert [queue.submit(PendingRequest([b"{}"] * n, "transactions")) for n in (6, 1)] == [
        True,
        False,
    ]


def test_a_frozen_array_reads_as_a_copy_would():
    rng = np.random.default_rng(0)
    live = rng.random((50_000, 8))
    frozen, copy, parts = ArraySnapshot(live), live.copy(), []
    for part in frozen.parts():
        parts.append(part)
        frozen.keep(lines := rng.integers(len(live), size=3000))
        live[lines] += 1
    assert len(parts) > 1 and np.array_equal(np.concatenate(parts), copy)

"""`--replace`, under load."""

import json
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPSConnection

import pandas as pd
import pytest

from streamfraud.runtime.node import Node
from streamfraud.storage.workspace import Workspace, for_daemon
from streamfraud_connectors.http.batcher import RequestBatcher
from streamfraud_connectors.http.queue import PendingRequest
from tests.harness import payments
from tests.harness.deployment import stored_features, write_config
from tests.harness.pair import ADMIN, RULES, Host, Payers, clients_of, decided, in_sync

SLOW = "requests will wait while the workspace takes on the new schema"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def test_no_request_is_refused_and_a_failed_successor_changes_nothing(tmp_path, stack):
    host, payers = Host(tmp_path / "a", stack, **payments.UNTRAINED), Payers()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(notify := f"\0{tmp_path}")
        old = host.start("--replace", env={"NOTIFY_SOCKET": f"@{notify[1:]}"}).answering()
        standby = Host(tmp_path / "b", stack, **payments.UNTRAINED).follow(host)
        idle = stack.enter_context(closing(HTTPConnection("127.0.0.1", host.port)))

        def pay_when_idle(id):
            idle.request("POST", "/v1/decisions", json.dumps(payments.payment(id, amount=5000)))
            return json.loads(idle.getresponse().read())["rule"]

        with payers.paying(*clients_of(host.port)):
            # This one fails late: the old daemon is already holding still for it.
            keys = host.keys | {"http": {"port": host.port, "ssl_certfile": "absent.pem"}}
            failed = host.start("--replace", config=write_config(host.folder / "bad.toml", keys))
            assert failed.exit_code() == 2 and "ssl_certfile" in failed.output
            old.wait_for("replacement failed")
            assert old.ask("PUT", "/v1/lists/blocked", {"values": ["stolen"]}, **ADMIN)[0] == 200

            large = {"name": "large", "when": "amount > 1000", "action": "review"}
            changes = {"rules": [*RULES, large], "labels": {"maturity": "2d"}}
            changes["features"] = {"spans": ["1h", "9d", "1000d"]}
            write_config(host.config, host.keys | changes)
            assert pay_when_idle("before") is None
            new = host.start("--replace")
            assert old.exit_code() == 0
            payers.await_more()
        assert systemd.recv(100) == b"MAINPID=%d" % new.process.pid
    assert payers.failures == []
    assert not new.events(SLOW)
    assert pay_when_idle("after") == "large"
    assert new.decide(payments.payment("next", card="stolen"))["rule"] == "blocked"
    assert new.get("/readyz")[0] == 200
    assert decided(new) == len(payers.answers) + 1
    payers.check(new)
    in_sync(standby)
    second = host.start()
    assert second.exit_code() == 2 and "in use" in second.output
    new.stop()


@pytest.mark.parametrize("is_killed", [False, True], ids=["stopped", "killed at once"])
def test_new_features_need_no_pause_and_have_their_whole_history(tmp_path, is_killed):
    """The old daemon decides on while the new one catches up, so their rows lack the feature."""
    counted, keys = "card: transactions in 9d", payments.config(**payments.UNTRAINED)
    rule = {"name": "busy", "when": f'"{counted}" > 1000', "action": "review"}
    before = payments.Settings.parse(keys)
    after = payments.Settings.parse(
        keys | {"features": {"spans": ["1h", "9d", "1000d"]}, "rules": [rule]}
    )
    rows = payments.days(0, 1, cards=20)[0]

    def pay(node, settings, records):
        request = PendingRequest([json.dumps(row).encode() for row in records], "transactions")
        RequestBatcher(node, settings, "secret").serve([request])

    with for_daemon(tmp_path / "expected", after, "secret") as workspace:
        (node := Node(workspace, "secret")).open()
        pay(node, after, rows)
    with for_daemon(path := tmp_path / "replaced", before, "secret") as workspace:
        (old := Node(workspace, "secret")).open()
        pay(old, before, rows[:100])
        with old.holding_still():
            (new := Node(Workspace(path, after), "secret")).catch_up()
            pay(old, before, rows[100:200])
            new.catch_up()
        written = sorted(path.glob("checkpoints/*.npz"))
        new.open()
        pay(new, after, rows[200:300])
        assert sorted(path.glob("checkpoints/*.npz")) == written
        if not is_killed:
            new.checkpoint()
    with for_daemon(path, after, "secret") as workspace:
        (node := Node(workspace, "secret")).open()
        pay(node, after, rows[300:])
        node.checkpoint()
        exact_from = workspace.snapshot().ledger.exact_from[counted]
    ours, expected = stored_features(path), stored_features(tmp_path / "expected")
    assert exact_from >= 200 and ours[counted][200:].max() > 5
    pd.testing.assert_frame_equal(ours[expected.columns][200:], expected[200:])


def test_clients_with_tls_reconnect_and_none_is_refused_for_a_new_schema(tmp_path, stack):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    make += ["-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = {"ssl_certfile": certificate, "ssl_keyfile": key}
    host, payers = Host(tmp_path / "a", stack, http=tls, **payments.UNTRAINED), Payers()
    old, trusting = host.start(), ssl.create_default_context(cafile=certificate)
    old.ready()
    with payers.paying(*clients_of(host.port, HTTPSConnection, context=trusting)):
        schema = host.keys["schema"] | {"categorical": ["channel", "town"]}
        write_config(host.config, host.keys | {"schema": schema})
        new = host.start("--replace")
        assert old.exit_code() == 0
        payers.await_more()
    assert payers.failures == []
    assert new.events(SLOW)

"""`--replace`, under load."""

import json
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPSConnection

import pytest

from tests.harness import payments
from tests.harness.deployment import write_config
from tests.harness.pair import ADMIN, RULES, Host, Payers, clients_of, decided, in_sync

SLOW = "requests will wait while the workspace takes on the new features"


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

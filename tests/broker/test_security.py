"""TLS and SASL, with good and bad credentials."""

import pytest

from tests.broker.server import KEY_PASSWORD, PASSWORD, USER, make_certificate
from tests.command import streamfraud
from tests.daemon.payments import UNTRAINED, config, payment

SECRETS = {
    "STREAMFRAUD_KAFKA_PASSWORD": PASSWORD,
    "STREAMFRAUD_KAFKA_KEY_PASSWORD": KEY_PASSWORD,
    "STREAMFRAUD_SECRET": "hash-key-9082",
}


def secured(site, protocol, **keys):
    broker = site.broker
    kafka = {"security_protocol": protocol, "bootstrap_servers": broker.listener(protocol)}
    kafka |= {"sasl_username": USER, "ssl_cafile": broker.certificate, "timeout": "4s"}
    kafka |= dict(zip(["ssl_certfile", "ssl_keyfile"], broker.client, strict=True))
    return site.configure("secured", kafka=kafka | keys)


def check(path, code=0, **env):
    done = streamfraud("check", "--config", path, code=code, env=SECRETS | env)
    for secret in (SECRETS | env).values():
        assert secret not in done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("protocol", "mechanism"), [("SASL_PLAINTEXT", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-256")]
)
def test_sasl_takes_the_right_password_only(deploy, protocol, mechanism):
    path = secured(deploy(config()), protocol, sasl_mechanism=mechanism)
    assert f"Connected to Kafka by {protocol}" in check(path)
    assert "the credentials" in check(path, 2, STREAMFRAUD_KAFKA_PASSWORD="wrong-5512")


def test_tls_needs_trust_both_ways(deploy, tmp_path):
    site, (stranger, key) = deploy(config()), make_certificate(tmp_path, "stranger")
    assert "Connected" in check(secured(site, "SSL"))
    assert "CERTIFICATE_VERIFY_FAILED" in check(secured(site, "SSL", ssl_cafile=stranger), 2)
    assert "cannot reach" in check(secured(site, "SSL", ssl_certfile=stranger, ssl_keyfile=key), 2)


def test_the_daemon_runs_over_sasl_and_tls_and_shows_no_secret_or_card(deploy, tmp_path, client):
    site, card = deploy(config(**UNTRAINED, kafka={"client": client})), "4111111111111111"
    site.send("transactions", [payment(1, card=card), payment(2, amount=f"{card}x")])
    (tmp_path / "password").write_text(PASSWORD + "\n")
    env = SECRETS | {"STREAMFRAUD_KAFKA_PASSWORD": ""}
    env["STREAMFRAUD_KAFKA_PASSWORD_FILE"] = str(tmp_path / "password")
    path = secured(site, "SASL_SSL", sasl_mechanism="SCRAM-SHA-512", timeout="30s")
    site.drain(daemon := site.start(config=path, env=env))
    shown = daemon.get("/metrics")[1]
    daemon.stop()
    shown += daemon.output + "".join(str(p.read_bytes()) for p in site.workspace.rglob("*.*"))
    assert len(site.decisions()) == 1
    assert [secret for secret in [*SECRETS.values(), card] if secret in shown] == []

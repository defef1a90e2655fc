"""The server's thread never waits for the ledger, so nothing else holds up a payment."""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import pytest

from streamfraud.runtime.listeners import Listeners
from streamfraud.runtime.node import Node
from streamfraud.runtime.ports import Observer
from streamfraud.storage.credentials import Secrets
from streamfraud.storage.secret import secret_for_daemon
from streamfraud.storage.workspace import for_daemon
from streamfraud_connectors.http.source import HttpSource, listen
from streamfraud_connectors.http.tally import HttpTally
from tests.harness import payments
from tests.harness.broker import until
from tests.harness.deployment import ask, stored_features


@pytest.fixture
def served(tmp_path, request):
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    settings, stop = payments.settings(http={"port": 0}, **payments.UNTRAINED), Event()
    secret, listening = secret_for_daemon(tmp_path), partial(listen, listeners=Listeners())
    with for_daemon(tmp_path, settings, secret) as workspace, ThreadPoolExecutor(1) as pool:
        node = Node(workspace, secret)
        source = HttpSource(node, Observer(), settings, Secrets(), tmp_path, HttpTally(), listening)
        running = pool.submit(source.run, stop)
        try:
            until(lambda: ask(source.port, "GET", "/readyz")[0] == 200, "readiness")
            yield node, source
        finally:
            stop.set()
        running.result()


@pytest.mark.parametrize(
    "route, body",
    [
        ("labels", {"id": "0", "fraud": True}),
        ("outcomes", {"id": "0", "status": "authorized"}),
        ("decisions", payments.payment(0)),
        ("decisions", [payments.payment(100 + n, at=1) for n in range(40)]),
    ],
    ids=["a label", "an outcome", "a retry", "a long array"],
)
def test_a_payment_is_answered_while_another_request_waits_for_the_ledger(served, route, body):
    node, source = served
    post = partial(ask, source.port, "POST")
    assert post("/v1/decisions", payments.payment(0))[0] == 200
    with ThreadPoolExecutor(1) as pool:
        with node.query() as view:
            view.monitors.attacks.watch()  # As the upkeep would. The plan looks ahead from there.
            node.resume_plan()
            waiting = pool.submit(post, f"/v1/{route}", body)
            until(lambda: source._is_batching, "the batch")
            status, answer = post("/v1/decisions", payments.payment(1, at=1), timeout_s=20)
            assert (status, answer["id"], waiting.done()) == (200, "1", False)
        assert waiting.result()[0] in (200, 202)


def test_requests_of_all_kinds_at_once_count_once_each(served, tmp_path):
    node, source = served
    post, count = partial(ask, source.port, "POST"), 120

    def pay(number):
        answer = post("/v1/decisions", payment := payments.payment(number))
        assert answer[0] == 200
        assert post("/v1/outcomes", {"id": str(number), "status": "authorized"})[0] in (200, 202)
        assert post("/v1/decisions", payment) == answer

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(pay, range(count)))
    # The journal alone gives these, as it would after a kill.
    assert stored_features(tmp_path)[payments.CARD_COUNT].tolist() == [*range(1, count + 1)]
    with node.query() as view:
        assert view.event_counts["authorized"] == count

"""A node decides by its plan while other threads have the ledger, and a kill loses no answer."""

import json
import random
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

from streamfraud.domain.events import Step
from streamfraud.features import packed, state
from streamfraud.runtime import node as nodes
from streamfraud.runtime.batches import Batch
from streamfraud.runtime.node import Node
from streamfraud.runtime.yielding import decide_between_requests
from streamfraud.storage.workspace import Workspace, for_daemon
from streamfraud_connectors.codecs.reader import Reader
from streamfraud_connectors.codecs.records import encode_decisions
from streamfraud_connectors.http.batcher import RequestBatcher
from streamfraud_connectors.http.queue import PendingRequest
from tests.harness import payments

RULES = [{"name": "large", "when": "amount > 300", "action": "decline"}]
KEYS = payments.config(
    **payments.UNTRAINED, ledger={"segment_rows": 400}, workspace={"checkpoint_batches": 3}
)
SETTINGS = payments.Settings.parse(KEYS | {"rules": RULES})


class Idle:
    """A source with no work, so that the node does nothing but its upkeep."""

    publish_every_s = 0

    def turns(self, stop):
        while not stop.wait(0.001):
            yield


def ask(batcher, records, planned=True):
    request = PendingRequest([json.dumps(record).encode() for record in records], "transactions")
    if planned:
        batcher.plan([request])
    if not request.answers:
        batcher.serve([request])
    return request.answers


def stored(path):
    ledger = Workspace(path).snapshot().ledger
    parts = (ledger.served(first)[1]["features"].to_pylist() for first, _ in ledger.chunks(0))
    features = [str(row) for part in parts for row in part]
    return encode_decisions(ledger.decisions(0, ledger.rows.stop)()), features


def test_upkeep_beside_the_plan_changes_no_decision(tmp_path, monkeypatch, request):
    monkeypatch.setattr(nodes, "UPKEEP_EVERY_S", 0.002)
    for module in (state, packed):
        monkeypatch.setattr(module, "LARGE", 64)
    monkeypatch.setattr(state.KeyedState, "is_cramped", property(lambda _: random.random() < 0.02))
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-4)
    records, stop = payments.days(0, 4, cards=600)[0], Event()
    with for_daemon(tmp_path / "batched", SETTINGS, "secret") as workspace:
        (node := Node(workspace, "secret")).open()
        expected = ask(RequestBatcher(node, SETTINGS, "secret"), records, planned=False)
        with node.query() as view:
            totals = view.position.totals
    with for_daemon(tmp_path / "planned", SETTINGS, "secret") as workspace:
        (node := Node(workspace, "secret")).open()
        batcher = RequestBatcher(node, SETTINGS, "secret")
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(node.run, stop, Idle())
            try:
                answers = [ask(batcher, [record])[0] for record in records[:-50]]
            finally:
                stop.set()
            running.result()
        answers += [ask(batcher, [record])[0] for record in records[-50:]]
        node.sync()
        shutil.copytree(tmp_path / "planned", tmp_path / "killed")
        assert ask(batcher, records[-1:]) == [len(records) - 1]  # A retry finds its row.
    assert answers == expected
    assert stored(tmp_path / "killed") == stored(tmp_path / "batched")
    assert Workspace(tmp_path / "killed").checkpoints.positions()[-1].totals == totals


def test_the_plan_decides_while_another_thread_has_the_ledger(tmp_path):
    with for_daemon(tmp_path, SETTINGS, "secret") as workspace, ThreadPoolExecutor(1) as pool:
        (node := Node(workspace, "secret")).open()
        batcher = RequestBatcher(node, SETTINGS, "secret")
        ask(batcher, [payments.payment(0)])
        with node.query() as view:
            view.monitors.attacks.watch()  # As the upkeep would. The plan looks ahead from there.
        ask(batcher, [payments.payment(1)])
        with node.query() as view:
            [answer] = pool.submit(ask, batcher, [payments.payment(2, at=1)]).result(60)
            assert view.rows == 2
        with node.query() as view:
            assert (json.loads(answer)["id"], view.rows) == ("2", 3)


def test_a_stream_that_yields_decides_as_a_batch_does_and_a_crash_doubles_nothing(tmp_path):
    rows, frauds = payments.days(0, 1, cards=100)
    reader = Reader(SETTINGS, "secret")

    def step(first, stop):
        clean = reader.transactions([json.dumps(row).encode() for row in rows[first:stop]])[0]
        batch, earlier = reader.intake.transactions(clean), {row["id"] for row in rows[:first]}
        known = [{"id": each["id"], "fraud": True} for each in frauds if each["id"] in earlier]
        labels = reader.labels([json.dumps(label).encode() for label in known])[0]
        return Step(batch, int(batch.time.max()), labels)

    steps = step(0, 200), step(200, 300)
    assert len(steps[1].labels)
    with for_daemon(tmp_path / "batched", SETTINGS, "secret") as workspace:
        (node := Node(workspace, "secret")).open()
        for each in steps:
            node.submit(Batch(each, Counter()))
    with for_daemon(tmp_path / "yielding", SETTINGS, "secret") as workspace:
        (node := Node(workspace, "secret")).open()
        node.submit(Batch(steps[0], Counter()))
        rest = decide_between_requests(node, steps[1], node.playbook)
        assert not len(rest.transactions) and not rest.has_news
        node.sync()
    with for_daemon(tmp_path / "yielding", SETTINGS, "secret") as workspace:
        (node := Node(workspace, "secret")).open()  # The offsets never moved, so it reads again.
        node.submit(Batch(decide_between_requests(node, steps[1], node.playbook), Counter()))
        with node.query() as view:
            totals = view.position.totals
    assert stored(tmp_path / "yielding") == stored(tmp_path / "batched")
    assert (totals["decisions"], totals["duplicates"]) == (300, 100)
    assert "inline decisions" not in totals

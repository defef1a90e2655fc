"""Sends payments and labels, by Kafka and by HTTP, and records all that was sent and answered."""

import json
from collections import defaultdict
from functools import partial

from tests.harness.payments import DAY, HOUR
from tests.harness.simulation.events import Events
from tests.harness.simulation.shoppers import LABELS_WITHIN_S, trace_of

_STEP_S = 1000  # For each payment. A label waits 7 days for its own, and a run takes about 4.
_MOST_IN_A_REQUEST = 50
ANSWER_LOST = "answer lost on its way"


class Traffic:
    """`places` has the id in each record on the input, or None if it must become a dead letter.

    `dates` has the time in each of a partition's payments, by offset. `answered_s` has the wall
    clock at each first answer, and `backtested` the ids that were in the backtest's file.
    """

    def __init__(self, site, shoppers):
        self._site, self._shoppers = site, shoppers
        self._world, self._rng = site.world, site.world.rng
        self.places, self.dates, self.answers, self.answered_s = {}, defaultdict(dict), {}, {}
        self.requests, self.backtested, self._is_quiet = [], set(), True
        self.events = Events(site.world, site.scenario, shoppers, self._tell)
        for _ in range(0 if site.fleet else 2):
            self._world.spawn(self._call)

    def export(self, count):
        """So many payments and all their labels, for a backtest. Then weeks go by."""
        shoppers, rows = self._shoppers, []
        for _ in range(count):
            shoppers.let_pass(self._rng.randint(1, 4 * _STEP_S))
            rows.append(shoppers.shop())
        shoppers.let_pass(self._rng.randint(10, 40) * DAY)
        self.backtested = {row["id"] for row in rows}
        return sorted(rows, key=lambda row: row["time"]), shoppers.due_labels()

    def flow(self, seconds, count):
        """Sends so many payments in bursts, over about so long, and single ones between them."""
        shoppers, rng = self._shoppers, self._rng
        pace_s, left = seconds / count / 1.5, count
        self._end_the_quiet()
        while left > 0:
            left -= (size := rng.randint(1, 8))
            self._pay_singly(size * pace_s)
            if self._site.scenario.gaps and rng.random() < 0.06:
                self._is_quiet = True
                self._fall_quiet()
                self._end_the_quiet()
            shoppers.let_pass(rng.randint(1, 2 * size * _STEP_S))
            self.events.happen(rows := [shoppers.shop() for _ in range(size)])
            self._burst(rows)
            self.report()
        self._is_quiet = True
        shoppers.let_pass(LABELS_WITHIN_S)
        self.events.send(1)
        self.report()

    def produce(self, record, topic="transactions"):
        broker = self._site.broker
        name = self._rng.choice(broker.names(topic))
        value = json.dumps(record).encode() if record else b"{cut"
        offset = broker.append(name, value, None, record and [("trace", trace_of(record["id"]))])
        if topic == "transactions":
            self.places[name, offset] = record["id"] if self._is_as_made(record) else None
            self.dates[name] |= {offset: record["time"]} if record else {}

    def repeat_all(self, ids):
        """Sends each of these payments again, by HTTP if there is a server."""
        rows = [self._shoppers.sent[id] for id in ids]
        for row in self._rng.sample(rows, min(len(rows), 20)):
            self.produce(row)
        for first in range(0, 0 if self._site.fleet else len(rows), _MOST_IN_A_REQUEST):
            self._ask(rows[first : first + _MOST_IN_A_REQUEST])

    def await_calm(self, patience_s=float("inf")):
        """Waits until all that has been sent so far is dealt with, and says whether it was."""
        site, asked, deadline_s = self._site, list(self.requests), self._world.now_s + patience_s

        def until(holds):
            return self._world.until(holds, deadline_s - self._world.now_s, every_s=0.3)

        is_calm = until(lambda: not any(request in self.requests for request in asked))
        # A fleet's records pass through one topic after another.
        for _ in range(len(site.own.stages) + 2 if site.fleet else 1):
            ends = {n: site.broker.log(n).end for n in site.broker.names(*site.broker.topics)}
            is_calm &= until(lambda ends=ends: site.is_read(ends))
        return is_calm

    def pay_at_once(self):
        """Sends the primary a payment, so that a fault that follows meets it under way."""
        if self._is_quiet:
            return
        self._ask([self._shoppers.shop()])
        self._world.spawn(partial(self._send, self._site.keeper, self.requests[-1]))

    def _pay_singly(self, seconds):
        """A checkout's customers pay one by one, so that most faults find an answer under way."""
        until_s = self._world.now_s + 1.5 * seconds
        while self._world.now_s < until_s:
            if not self._site.fleet and len(self.requests) < 3:
                self._ask([self._shoppers.shop()])
            self._world.sleep(self._rng.expovariate(4))

    def _fall_quiet(self):
        """Before a gap of days all is read, since a label would not wait so long for its row."""
        if self._rng.random() < 0.7 and self.await_calm(6):
            self._world.fault("gap of days")
            self._shoppers.let_pass(self._rng.randint(2, 12) * DAY)
        else:
            self._world.fault("gap of hours")
            self._shoppers.let_pass(self._rng.randint(2, 10) * HOUR)

    def _end_the_quiet(self):
        """The first payment comes alone, so that no neighbour vouches for its date."""
        row = self._shoppers.shop()
        if self._site.fleet or self._rng.random() < 0.3:
            self.produce(row)
        else:
            self._ask([row])
        self._world.until(lambda: row["id"] in self.answers, 2)
        self._is_quiet = False

    def report(self):
        for own in self._shoppers.due_labels():
            self._tell(own, "labels")

    def _tell(self, record, topic):
        if self._site.fleet or self._rng.random() < 0.7:
            self.produce(record, topic)
        else:
            self.requests.append(("POST", f"/v1/{topic}", [record]))

    def _burst(self, rows):
        rng = self._rng
        asked = [] if self._site.fleet else [row for row in rows if rng.random() < 0.3]
        for row in rows:
            if row not in asked or rng.random() < 0.3:
                self.produce(row)
        if asked:
            self._ask(asked)
        if rng.random() < 0.2:
            self.produce(None)
        if (old := rng.choice(list(self._shoppers.sent.values())))["card"] in self._shoppers.cards:
            self._repeat(old)

    def _repeat(self, row):
        """A retry, or else another payment under the id of one that was answered."""
        rng, is_answered = self._rng, row["id"] in self.answers
        if is_answered and self._site.scenario.reused_ids and rng.random() < 0.6:
            self._world.fault("id used again")
            row = row | rng.choice([{"amount": row["amount"] + 9000}, {"terminal": "another"}])
        if is_answered and rng.random() < 0.6:
            self._ask([row])
        elif is_answered or rng.random() < 0.2:
            self.produce(row)

    def _is_as_made(self, row):
        return bool(row) and row == self._shoppers.sent[row["id"]]

    def _ask(self, rows):
        self.requests.append(("POST", "/v1/decisions", rows))

    def _call(self):
        """It asks until it has an answer. Meanwhile it may look a decision up."""
        while True:
            self._world.until(lambda: self.requests, every_s=0.1)
            daemon = self._rng.choice([*[self._site.keeper] * 3, *self._site.zombies])
            self._send(daemon, self._rng.choice(self.requests[:3]), self._rng.random() < 0.15)
            self._world.sleep(0.05)

    def _send(self, daemon, request, looks_up=False):
        method, path, body = request
        if looks_up and path == "/v1/decisions":
            method, path, request = "GET", f"{path}/{body[0]['id']}", None
        if daemon.server and not (daemon.dead or daemon.paused):
            daemon.server.ask(method, path, body, partial(self._heard, daemon, request))

    def _heard(self, daemon, request, status, answer):
        if status == 503 or (status == 404 and not request) or self._site.may_lose(daemon):
            return
        is_reuse = request and request[1] == "/v1/decisions" and not self._is_as_made(request[2][0])
        assert status == (409 if is_reuse else 200), f"{request} got {status}: {answer}"
        if request and self._world.sprung("answer"):  # The caller will ask again.
            self._world.fault(ANSWER_LOST)
        elif request in self.requests:
            self.requests.remove(request)
        if is_reuse:
            return
        for decision in answer if isinstance(answer, list) else [answer] * ("id" in answer):
            first = self.answers.setdefault(decision["id"], decision)
            self.answered_s.setdefault(decision["id"], self._world.seconds())
            assert first == decision, f"an answer changed from {first} to {decision}"

"""Payments and labels, by Kafka and by HTTP, and a record of all that was sent and answered."""

import json

from tests.daemon.payments import HOUR, START, label, payment

CARDS, TERMINALS = [f"card-number-{n:03}" for n in range(25)], [f"m{n}" for n in range(6)]
_STREAM_S = 5 * 24 * HOUR  # Of event time. A label waits 7 days for its payment.


class Traffic:
    """`places` has the id in each record on the input, or None if that is unreadable."""

    def __init__(self, site):
        self._site, self._world, self._rng = site, site.world, site.world.rng
        self.sent, self.frauds, self.places, self.answers = {}, set(), {}, {}
        self.cards, self.at, self.requests, self._labels = list(CARDS), 0, [], []
        for _ in range(0 if site.fleet else 2):
            self._world.spawn(self._call)

    def flow(self, seconds, count):
        """So many payments, in bursts, over about so long."""
        while len(self.sent) < count:
            self._world.sleep((size := self._rng.randint(1, 8)) * seconds / count / 1.5)
            self._burst([self._payment(_STREAM_S // count) for _ in range(size)])
            self.report(START + self.at)
        self.report(float("inf"))

    def pay(self, step_s, **fields):
        self.at += step_s
        row = payment(f"payment-{len(self.sent)}-id", self.at, **fields)
        self.sent[row["id"]] = row
        return row

    def produce(self, record, topic="transactions"):
        name = self._rng.choice(self._site.broker.names(topic))
        offset = self._site.broker.append(name, json.dumps(record).encode() if record else b"{cut")
        if topic == "transactions":
            self.places[name, offset] = record and record["id"]

    def report(self, now):
        for own in [own for own in self._labels if own["time"] <= now]:
            self._labels.remove(own)
            self.frauds.add(own["id"])
            if self._site.fleet or self._rng.random() < 0.7:
                self.produce(own, "labels")
            else:
                self.requests.append(("POST", "/v1/labels", [own]))

    def retire(self):
        """A card that will never pay again, and its payments."""
        card = self.cards.pop(self._rng.randrange(len(self.cards)))
        ids = [id for id, row in self.sent.items() if row["card"] == card]
        self._labels = [own for own in self._labels if own["id"] not in ids]
        return card, ids

    def _payment(self, step_s):
        rng = self._rng
        fraud = rng.random() < 0.12
        row = self.pay(
            rng.randint(1, 2 * step_s),
            amount=round(rng.lognormvariate(5.5 if fraud else 3, 0.6), 2),
            card=rng.choice(self.cards),
            terminal=rng.choice(TERMINALS),
            device=f"d{rng.randrange(4)}",
        )
        if fraud:
            self._labels.append(label(row["id"], at=self.at + rng.randint(1, 10 * HOUR)))
        return row

    def _burst(self, rows):
        rng = self._rng
        asked = [] if self._site.fleet else [row for row in rows if rng.random() < 0.3]
        for row in rows:
            if row not in asked or rng.random() < 0.3:
                self.produce(row)
        if asked:
            self.requests.append(("POST", "/v1/decisions", asked))
        if rng.random() < 0.2:
            self.produce(None)
        if (old := rng.choice(list(self.sent.values())))["card"] in self.cards:
            if (draw := rng.random()) < 0.1:
                self.produce(old)
            elif draw < 0.3 and old["id"] in self.answers:
                self.requests.append(("POST", "/v1/decisions", [old]))

    def _call(self):
        """It asks until it has an answer. Meanwhile it may look a decision up."""
        while True:
            self._world.until(lambda: self.requests, every_s=0.1)
            method, path, body = request = self._rng.choice(self.requests[:3])
            if path == "/v1/decisions" and self._rng.random() < 0.3:
                method, path, request = "GET", f"{path}/{body[0]['id']}", None
            daemon = self._rng.choice([self._site.keeper, *self._site.zombies])
            if daemon.server and not (daemon.dead or daemon.paused):
                daemon.server.ask(
                    method, path, body, lambda answer, own=request: self._heard(own, answer)
                )
            self._world.sleep(0.05)

    def _heard(self, request, answer):
        if request in self.requests:
            self.requests.remove(request)
        for decision in answer if isinstance(answer, list) else [answer] * ("id" in answer):
            first = self.answers.setdefault(decision["id"], decision)
            assert first == decision, f"an answer changed from {first} to {decision}"

"""One seed's run: traffic, an operator and faults together; then calm, and the audit."""

from collections import Counter
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import format_exc

from tests.daemon.payments import HOUR
from tests.simulation import audit
from tests.simulation.broker import Broker
from tests.simulation.faults import Faults
from tests.simulation.operations import Operator
from tests.simulation.site import Site
from tests.simulation.traffic import TERMINALS, Traffic
from tests.simulation.wiring import wired
from tests.simulation.world import World

_SECONDS, _PAYMENTS, _RECOVERY_S = 70, 300, 300
_TRAINED = {"model passed", "model rejected", "training skipped"}


@dataclass
class Result:
    seed: int
    faults: Counter
    events: list
    failure: str

    def __str__(self):
        return f"{self.failure}To repeat it: python -m benchmarks.simulation --seed {self.seed}"


def is_fleet(seed):
    return seed % 4 == 3


def simulate(seed):
    world, failure = World(seed), ""
    broker = Broker(world)
    with TemporaryDirectory() as folder, wired(world, broker):
        try:
            _run(Site(world, broker, Path(folder), is_fleet(seed)))
        except Exception:
            failure = format_exc()
        events = [event.replace(folder, "") for event in world.events]
    return Result(seed, world.faults, events, failure)


def _run(site):
    world, traffic, faults = site.world, Traffic(site), Faults(site)
    operator = Operator(site, traffic, faults)
    world.spawn(faults.strike)
    working, flowing = (
        world.spawn(operator.work),
        world.spawn(lambda: traffic.flow(_SECONDS, _PAYMENTS)),
    )
    world.until(lambda: flowing.dead)
    faults.end()

    def settle(holds, what):
        assert world.until(holds, _RECOVERY_S, 0.5), f"it does not recover: {what}"

    settle(lambda: working.dead, "the operator's command does not end")
    settle(lambda: site.is_read() and not traffic.requests, "records wait")
    site.keeper.logged -= _TRAINED
    for _ in range(40):  # Until every label is due, and a training too.
        traffic.produce(traffic.pay(HOUR, card=None, terminal=None))
    settle(site.is_read, "later records wait")

    settle(lambda: _TRAINED & site.keeper.logged, "it does not train")
    settle(site.is_read, "outcomes wait")
    world.sleep(2)
    places = zip(traffic.cards, cycle(TERMINALS), cycle([10, 10, 10, 10, 1000]))
    probes = [traffic.pay(1, card=card, terminal=t, amount=amount) for card, t, amount in places]
    for probe in probes:
        traffic.produce(probe)
    settle(site.is_read, "the last records wait")

    ledger = audit.stored(site, traffic)
    audit.check_outcomes(site, traffic, ledger, operator.erased, faults.expired)
    audit.check_features(site, ledger)
    audit.check_probes(site, traffic, ledger, probes, operator.blocked)
    operator.look_for_traces()

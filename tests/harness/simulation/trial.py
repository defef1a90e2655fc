"""One seed's run: traffic, an operator and faults together; then calm, and the audit."""

import json
from collections import Counter
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import format_exc

from tests.harness.payments import HOUR
from tests.harness.simulation import audit, timing
from tests.harness.simulation.broker import Broker
from tests.harness.simulation.faults import Faults
from tests.harness.simulation.following import Following, check_journal
from tests.harness.simulation.operations import Operator
from tests.harness.simulation.pair import PairSite
from tests.harness.simulation.scenario import BACKTEST, Scenario
from tests.harness.simulation.shoppers import TERMINALS, Shoppers
from tests.harness.simulation.site import Site
from tests.harness.simulation.storm import Storm
from tests.harness.simulation.threads import TOKEN
from tests.harness.simulation.traffic import Traffic
from tests.harness.simulation.wiring import wired
from tests.harness.simulation.world import World

_PAYMENTS, _BACKTESTED, _RECOVERY_S = 120, 100, 300
_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # SQLite's syncs are real.
SECONDS = 20
_TRAINED = {"model passed", "model rejected", "training skipped"}


@dataclass
class Result:
    """`answers` counts the payments that were answered over HTTP within the guarantee."""

    seed: int
    pair: bool
    seconds: int
    faults: Counter
    answers: int
    events: list
    failure: str

    def __str__(self):
        flags = f"--seed {self.seed} --seconds {self.seconds}{' --pair' * self.pair}"
        return f"{self.failure}To repeat it: python -m benchmarks.simulation {flags}"


def simulate(seed, pair=False, seconds=SECONDS):
    """Runs a site through so many seconds of faults, by the simulation's clock."""
    world, answers, failure = World(seed), 0, ""
    broker, kind = Broker(world), PairSite if pair else Site
    with (
        TemporaryDirectory(dir=_MEMORY) as folder,
        wired(world, broker, STREAMFRAUD_ADMIN_TOKEN=TOKEN),
    ):
        try:
            answers = _run(kind(world, broker, Path(folder), Scenario.of(seed, pair)), seconds)
        except Exception:
            failure = format_exc()
        events = [event.replace(folder, "") for event in world.events]
    return Result(seed, pair, seconds, world.faults, answers, events, failure)


def _run(site, seconds):
    world, shoppers = site.world, Shoppers(site.world, site.scenario)
    is_pair = site.scenario.pair
    traffic = Traffic(site, shoppers)
    faults = Storm(site, traffic) if is_pair else Faults(site)
    operator = Operator(site, shoppers, traffic, faults)
    world.note(str(site.scenario))
    if site.scenario.start == BACKTEST:
        site.backtest(*traffic.export(_BACKTESTED))
    site.open()
    world.spawn(faults.strike)
    if not is_pair:
        world.spawn((following := Following(site)).work)
    working, flowing = (
        world.spawn(operator.work),
        world.spawn(lambda: traffic.flow(seconds, _PAYMENTS)),
    )
    assert world.until(lambda: flowing.dead, 30 * seconds), "the traffic waits for ever"
    faults.end()

    def settle(holds, what):
        assert world.until(holds, _RECOVERY_S, 0.5), f"it does not recover: {what}"

    settle(lambda: working.dead, "the operator's command does not end")
    settle(lambda: site.is_read() and not traffic.requests, "records wait")
    site.keeper.logged -= _TRAINED
    for hour in range(40):  # Until a training is due, with frauds for it even after a gap.
        traffic.produce(row := shoppers.pay(HOUR, card=None, terminal=None))
        if hour < 8:
            shoppers.defraud(row)
            traffic.report()
    settle(lambda: site.is_read() and not traffic.requests, "later records wait")

    settle(lambda: _TRAINED & site.keeper.logged, "it does not train")
    settle(site.is_read, "outcomes wait")
    world.sleep(2)
    places = zip(shoppers.cards, cycle(TERMINALS), cycle([10, 10, 10, 10, 1000]))
    probes = [shoppers.pay(1, card=card, terminal=t, amount=amount) for card, t, amount in places]
    for probe in probes:
        traffic.produce(probe)
    settle(site.is_read, "the last records wait")

    # Days after its first answer, and after a kill, each payment is sent once more.
    decided = [json.loads(record.value)["id"] for record in site.broker.read("scores")]
    site.keeper.dead = True
    traffic.repeat_all([id for id in decided if id not in operator.erased])
    settle(lambda: site.is_read() and not traffic.requests, "the retries wait")

    ledger = audit.stored(site, shoppers)
    audit.check_outcomes(site, traffic, ledger, operator.erased, faults.expired)
    audit.check_features(site, ledger, left_out := operator.left_out())
    audit.check_labels(shoppers, ledger)
    audit.check_probes(site, shoppers, ledger, probes, operator.blocked)
    traffic.events.check(site, ledger, probes)
    if is_pair:
        operator.analyst.check()
        site.check_copy()
    else:
        check_journal(site, traffic, operator, ledger, records := site.disk.journal())
        following.check(records)
    timing.check_times(shoppers, traffic, ledger, decided_s := timing.decided_by(site, traffic))
    if not site.fleet:  # In a fleet, an entity's rows may pass in any order.
        timing.check_velocity(shoppers, traffic, ledger, decided_s, left_out[-1])
    operator.look_for_traces()
    return len(traffic.answers)

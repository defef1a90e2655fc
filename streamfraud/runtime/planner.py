"""Runs the plan for one payment on a node's engine, and does the plan's upkeep beside it."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from streamfraud.domain.actions import ACTIONS, ALERTS
from streamfraud.domain.decisions import HITS, segment_count
from streamfraud.domain.payments import Decided, Payment, Run
from streamfraud.engine.engine import Engine
from streamfraud.engine.plan import Plan
from streamfraud.features.state import KeyedState
from streamfraud.host import host
from streamfraud.intake.deriving import BAD_VALUES
from streamfraud.primitives.compiled import Array
from streamfraud.storage.checkpoints import Checkpoints
from streamfraud.storage.position import Position


class Planner:
    """A node's `Plan`. Its `lock` guards the scorer, the position and the end of the journal.

    A request needs only that lock. The node's own lock guards the ledger and the monitors, and is
    always taken first. `decide` is called with this lock, and every other method with the node's.
    """

    plan: Plan

    def __init__(self, store: Checkpoints) -> None:
        self._store, self.lock = store, host.spawner.lock()
        self._renewer = host.spawner.worker()
        self._renewal: tuple[KeyedState, Future[KeyedState]] | None = None

    def start(self, engine: Engine) -> None:
        self._engine, self.plan = engine, Plan(engine)

    def decide(
        self, requests: Sequence[Sequence[Payment]], position: Position, inline: bool
    ) -> Run | None:
        """Decides, counts and journals requests, up to the first that the plan declines.

        It does not sync.
        """
        payments, decided = list[Payment](), list[Decided]()
        for request in requests:
            if not (own := self.plan.decide(request)):
                break
            payments += request
            decided += own
        if not decided:
            return None
        _count(run := self.plan.run_of(decided), payments, position.totals)
        add_to(position.totals, {"inline decisions": inline * len(decided)})
        self._store.journal_run(run, self._engine.scorer.names, position)
        return run

    def enter(self) -> Array | None:
        """Gives the ledger what the plan has decided, once it is synced. Returns its scores."""
        if not self.plan.has_pending:
            return None
        with self.lock:
            run = self.plan.take_pending()
        assert run
        self._store.sync_run(run)
        self._engine.enter(run.step(), served := run.served(self._engine.scorer.names))
        return served.lines["score"]

    def maintain(self) -> None:
        """Does ahead of time what a payment would wait for. Call it straight after `enter`."""
        plan = self.plan
        if plan.is_ready and plan.wants_look_ahead:
            ahead = plan.look_ahead()
            with self.lock:
                plan.extend(ahead)
        plan.let_go_of_snapshots()
        self._renew_a_table()
        with self.lock:
            plan.follow_tables()

    def _renew_a_table(self) -> None:
        """Has another thread copy a table that is nearly full, since that may take seconds."""
        engine = self._engine
        if self._renewal:
            table, renewed = self._renewal
            if renewed.done():
                with self.lock:
                    table.adopt(renewed.result())
                    self.plan.follow_tables()
                self._renewal = None  # The old arrays are freed here, and not under the lock.
            return
        for cramped in [table for table in engine.scorer.tables.values() if table.is_cramped][:1]:
            with self.lock:
                renew = cramped.start_renewal(engine.watermark)
                self.plan.follow_tables()
            self._renewal = cramped, self._renewer.submit(renew)


def add_to(totals: dict[str, int], counts: Mapping[str, int]) -> None:
    for name, count in counts.items():
        if count:
            totals[name] = totals.get(name, 0) + count


def _count(run: Run, payments: list[Payment], totals: dict[str, int]) -> None:
    """Counts what `count_decisions` and the intake would."""
    for payment, decided in zip(payments, run.decided, strict=True):
        line, names = decided.line, ["decisions"]
        if line.action:
            names += ["alerts", ALERTS[line.action].plural]
        if line.holdout:
            names.append("holdouts")
        if line.segment < len(run.segments):
            names.append(segment_count(run.segments[line.segment], ACTIONS[line.action]))
        if payment.bad:
            names.append(BAD_VALUES + payment.bad)
        for at in decided.hits:
            names.append(HITS + run.rules[at])
        for name in names:
            totals[name] = totals.get(name, 0) + 1

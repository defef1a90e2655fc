"""The plan for one payment: the engine's step, compiled from its config, model and state.

A batch of one row spends its time on a thousand small calls. The plan moves the same entity state
with the same kernels, in one call, and decides with plain values. The ledger and the monitors get
its payments later, as one batch. tests/engine/test_plan.py holds the two paths equal.
"""

from collections.abc import Sequence
from math import nan

from streamfraud.attacks.lookout import Lookout
from streamfraud.domain.actions import APPROVE, BLOCKS
from streamfraud.domain.events import EARLIER_PAYMENTS
from streamfraud.domain.payments import Decided, Payment, Run
from streamfraud.engine.engine import Engine
from streamfraud.engine.look_ahead import LookAhead
from streamfraud.features.one_payment import DECLINE, EVENT, MATURING, PAYMENT, StagePlan
from streamfraud.intake.rule_compiler import ATTACK
from streamfraud.model.model import Model
from streamfraud.model.one_score import RowScorer
from streamfraud.policy.one_action import RowPolicy
from streamfraud.policy.policy import Policy
from streamfraud.policy.unread import unread_amount
from streamfraud.primitives.durations import DAY, HOUR
from streamfraud.primitives.local_time import to_local

_BLOCKS = BLOCKS.tolist()
_MOST_PENDING = 4096
_FEW_AHEAD, _MANY_AHEAD = 256, 4096  # Rows to look ahead: for a waiting request, and in upkeep.


class Plan:
    """Decides payments on an engine's scorer, and keeps them until they are entered in its ledger.

    `decide` touches only the scorer, so another thread may have the ledger and the monitors
    meanwhile. Before anything else changes the engine, enter what is pending and `suspend` the
    plan. It then declines every payment until `resume`.
    """

    _stages: StagePlan
    _policy: RowPolicy
    _ahead: LookAhead

    def __init__(self, engine: Engine) -> None:
        self._engine, self._scorer = engine, engine.scorer
        self._zone, self._maturity = (
            engine.settings.fields.timezone,
            engine.settings.labels.maturity,
        )
        self._numbers, self._names = len(engine.settings.fields.numbers), list[str]()
        self._entities = list(engine.settings.fields.entities)
        self._champion: Model | None = None
        self._playbook: Policy | None = None
        self._model: RowScorer | None = None
        self._lookout: Lookout | None = None
        self._pending: list[Decided] = []
        self._ids: set[int] = set()  # Of the payments that `_ahead` has not seen.
        self._horizon = self._newest = self.watermark = engine.watermark
        self.is_ready = False

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def suspend(self) -> None:
        self.is_ready = False

    def resume(self) -> None:
        """Compiles whatever has changed in the engine. No payment may be pending."""
        engine, scorer, fields = self._engine, self._scorer, self._engine.settings.fields
        if is_new := scorer.names is not self._names:
            self._stages = StagePlan(scorer.stages, len(fields.key_names), self._numbers)
        self._names, features = scorer.names, self._stages.features
        if is_new or scorer.champion is not self._champion:
            self._champion = champion = scorer.champion
            self._model = RowScorer(champion, self._names, features) if champion else None
        if is_new or scorer.playbook is not self._playbook:
            self._playbook = scorer.playbook
            self._policy = RowPolicy(scorer.playbook, self._names, features)
        self._newest = engine.ledger.max_event_time
        self.watermark = max(engine.watermark, self._newest)
        self._stages.follow(engine.watermark)
        self._resume_lookout()
        self.extend(LookAhead(engine, self._stages.dtype, _FEW_AHEAD))
        self.is_ready = True

    @property
    def wants_look_ahead(self) -> bool:
        """Whether half of what has been looked ahead at is used up."""
        return self._ahead.is_half_used(len(self._ids))

    def let_go_of_snapshots(self) -> None:
        """Stops saving rows for a checkpoint that has been written. `decide` may run meanwhile."""
        if self.is_ready:
            self._stages.bind()

    def follow_tables(self) -> None:
        """Makes room in the small tables, and takes up the new arrays of any."""
        if self.is_ready:
            self._stages.follow(self._engine.watermark)

    def look_ahead(self) -> LookAhead:
        """Reads the ledger for `extend`. It does not touch what `decide` does."""
        return LookAhead(self._engine, self._stages.dtype, _MANY_AHEAD)

    def extend(self, ahead: LookAhead) -> None:
        """Goes on with a newer look ahead. Only the pending payments may be missing from it."""
        for queue in (ahead.maturing, ahead.events) if self._pending else ():
            queue.done = queue.count_until(self.watermark)
        self._ahead, self._horizon = ahead, ahead.horizon
        self._ids = {decided.key for decided in self._pending}
        if self._pending:
            first = max(self._engine.ledger.max_event_time, self._pending[0].time)
            self._horizon = min(ahead.horizon, first + self._maturity)

    def decide(self, payments: Sequence[Payment]) -> list[Decided] | None:
        """Decides all of one request's payments, or else returns None and changes nothing.

        It leaves to a step a repeated id, and a payment that a label reaches first.
        """
        if not self.is_ready or len(self._pending) > _MOST_PENDING:
            return None
        ahead, clock, keys = self._ahead, self.watermark, set()
        for payment in payments:
            if payment.key in self._ids or ahead.may_know(payment.key, payment.stated):
                return None
            if payment.written_keys and self._finds_alias(payment.keys, payment.written_keys):
                return None
            clock = max(clock, payment.time)
            keys.add(payment.key)
        # None of the pending payments may mature, since the look ahead has not seen them.
        newest = max(self._newest, payments[0].time)
        horizon = min(self._horizon, newest + self._maturity)
        if clock >= horizon or len(keys) < len(payments):
            return None
        if self._lookout and (len(payments) > 1 or not self._lookout.is_clear(newest)):
            return None
        due = ahead.count_until(clock)
        if not self._stages.spend(len(payments) + due):
            return None
        self._horizon = horizon
        self._ids |= keys
        decided = [self._decide(payment, due > 0) for payment in payments]
        self._pending += decided
        return decided

    def take_pending(self) -> Run | None:
        """Returns the payments that `Engine.enter` has yet to get, and forgets them."""
        pending, self._pending = self._pending, []
        return self.run_of(pending) if pending else None

    def _resume_lookout(self) -> None:
        """Only a rule on `in_attack()` needs to know of an attack before the ledger does."""
        if ATTACK not in self._scorer.playbook.rules.facts:
            self._lookout = None
            return
        self._lookout = Lookout(self._engine.monitors.attacks, self._lookout)
        names = [EARLIER_PAYMENTS + name for name in self._entities]
        exact = self._engine.ledger.exact_from.keys() & self._names
        self._earlier = [self._names.index(name) if name in exact else None for name in names]

    def _finds_alias(self, keys: list[int], written: list[int]) -> bool:
        """Whether an entity has a history only under this spelling, as formats 1 and 2 kept it."""
        tables, keys = self._scorer.tables, self._scorer.aliases.stored_of(keys, len(written))
        return any(
            own != other and tables[name].has_one(other) and not tables[name].has_one(own)
            for name, own, other in zip(self._entities, keys, written, strict=False)
        )

    def run_of(self, decided: list[Decided]) -> Run:
        policy, numbers = self._scorer.playbook, self._numbers
        return Run(decided, self.watermark, numbers, policy.names, policy.segments, policy.text)

    def _decide(self, payment: Payment, are_any_due: bool) -> Decided:
        stages, scorer, model, ahead = self._stages, self._scorer, self._model, self._ahead
        self._newest = max(self._newest, payment.time)
        self.watermark = clock = max(self.watermark, payment.time)
        while are_any_due and (row := ahead.maturing.pop(clock)):
            stages.record[:] = row
            stages.programs[MATURING].run()
        while are_any_due and (row := ahead.events.pop(clock)):
            stages.record[:] = row
            stages.programs[EVENT].run()
        keys = scorer.aliases.stored_of(payment.keys, len(self._entities))
        days, time = divmod(to_local(self._zone, payment.stated), DAY)
        stages.write(payment.time, clock, keys, payment.numbers, time // HOUR, (days + 3) % 7)
        stages.programs[PAYMENT].run()
        is_in_attack = False
        if self._lookout:
            earlier = [nan if at is None else stages.features.item(at) for at in self._earlier]
            is_in_attack = self._lookout.flag(payment.numbers, earlier, keys, self._newest)
        score = model.score(payment.nominals) if model else nan
        canonical = None if keys is payment.keys else payment.keys
        hits = self._policy.match(payment, score, clock, keys, scorer.lists, is_in_attack)
        card = self._champion.card if self._champion else None
        line = self._policy.decide(payment, score, clock, hits, card, scorer.pace)
        reasons = []
        if line.action != APPROVE:
            settings = scorer.playbook.settings
            reasons = model.reasons(settings.alerts.reasons) if model else []
            if settings.fields.amount and payment.numbers[0] != payment.numbers[0]:
                reasons = unread_amount(reasons, payment.is_unconverted, settings.fields)
            if _BLOCKS[line.action]:
                stages.programs[DECLINE].run()
        return Decided(
            payment.id,
            payment.key,
            payment.time,
            payment.nominals,
            keys,
            canonical,
            payment.checksum,
            stages.features.tobytes(),
            line,
            hits and [at for at in hits if at < len(scorer.playbook.names)],
            reasons,
            payment.copied,
            payment.shown,
        )

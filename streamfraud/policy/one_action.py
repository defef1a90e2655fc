"""Chooses one payment's action, exactly as `Policy` does for a batch."""

from collections.abc import Callable
from math import floor, inf, log10, nan
from struct import Struct
from typing import Any

from streamfraud.domain.actions import ACTIONS, APPROVE, BLOCKS, REVIEW
from streamfraud.domain.payments import Line, Payment
from streamfraud.expressions.kinds import BOOLEAN, NUMBER
from streamfraud.expressions.row import Row
from streamfraud.intake.rule_compiler import ATTACK, SCORE
from streamfraud.model.card import ModelCard
from streamfraud.policy.paces import Paces
from streamfraud.policy.policy import Lists, Policy
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.source import as_list

_BLOCKS, _FLOAT32 = BLOCKS.tolist(), Struct("f")


class RowPolicy:
    """A policy, bound to the float32 `features` that have these `names`.

    `match` returns the numbers of the rules that match, and of the segments, which follow them. It
    takes a payment, its score, the clock, the keys that it is stored under, the lists, and whether
    it is in an attack.
    """

    def __init__(self, policy: Policy, names: list[str], features: Array) -> None:
        settings, self._policy, self._features = policy.settings, policy, features.data
        self._is_priced = bool(settings.fields.amount)
        self._actions = [-1 if r.shadow else ACTIONS.index(r.action) for r in settings.rules]
        self._holdout, self._cap = policy.holdout.tolist(), policy.holdout_cap.tolist()
        self.match: Callable[[Payment, float, int, list[int], Lists, bool], list[int]]
        self.match = self._compiled(names)

    def _compiled(self, names: list[str]) -> Callable[..., Any]:
        rules, zone = self._policy.rules, self._policy.settings.fields.timezone
        row = Row(zone, "payment", "score", "clock", "keys", "lists", "is_in_attack")
        policy, facts = row.name_of(self._policy), [row.variable() for _ in rules.facts]
        row.add(f"{as_list(facts)} = payment.facts", "hits = []")
        row.add(f"if {policy}.unseen: {row.call(self._count_absences, 'payment')}")
        for (name, term), fact in zip(rules.facts.items(), facts, strict=True):
            row.known(name, term.type, "is_in_attack" if name == ATTACK else fact)
        row.known(SCORE, NUMBER, "score")
        for name, blank in self._policy.before_events.items():
            value = row.constant(nan if blank is None else blank)
            if name in names:
                feature = f"{row.name_of(self._features)}[{names.index(name)}]"
                value = row.let(feature)
                row.add(f"if {value} % 1 > 0: {value} = {row.call(_as_written, value)}")
            row.known(name, NUMBER, value)
        self._write_lookups(row)
        for at, condition in enumerate(rules.conditions):
            row.add(f"if {condition.one(row)} == 1: hits.append({at})")
        row.add(f"if bad: {policy}.bad += 1")
        return row.compiled(returning="hits")

    def _write_lookups(self, row: Row) -> None:
        rules, has = self._policy.rules, "found is not None and found.holds"
        for key, (name, fact) in rules.lookups.items():
            row.add(
                f"found = lists.get({row.name_of(key)}, lists.get({row.name_of(name)}))",
                f"value = payment.listed.get({row.name_of(fact)})",
            )
            is_listed = f"nan if value is None else {has}(value.codes, clock, value.address)"
            row.known(key, BOOLEAN, row.let(is_listed))
        for name, at in rules.blocks.items():
            row.add(f"found = lists.get({row.name_of(name)})")
            is_blocked = f"{has}({{keys[{at}] >> 2, payment.keys[{at}] >> 2}}, clock)"
            row.known(f"${name}", BOOLEAN, row.let(is_blocked))
        for name, (at, own) in rules.keyed.items():
            wanted = row.name_of(frozenset(own))
            has_key = f"keys[{at}] in {wanted} or payment.keys[{at}] in {wanted}"
            row.known(name, BOOLEAN, row.let(has_key))

    def _count_absences(self, payment: Payment) -> None:
        unseen, rules = self._policy.unseen, self._policy.rules
        facts = dict(zip(rules.facts, payment.facts, strict=True))
        for name in list(unseen):
            if facts[rules.undeclared[name]] == 1:
                unseen[name] += 1
            else:
                del unseen[name]

    def decide(
        self,
        payment: Payment,
        score: float,
        clock: int,
        hits: list[int],
        card: ModelCard | None,
        paces: Paces,
    ) -> Line:
        policy, rules, amount = self._policy, len(self._actions), self._features[0]
        rule, segment, ruled = rules, len(policy.segments), -1
        for at in reversed(hits):
            if at >= rules:
                segment = at - rules
            elif self._actions[at] >= 0:
                rule, ruled = at, self._actions[at]
        line = Line(payment.stated, 0, score, nan, inf, inf, 1.0, rule, segment, 0, APPROVE, False)
        if card:
            line.model = card.id
            policy.bands.judge_one(line, card, amount, clock, ruled, paces, policy.share)
        is_unread = ruled < 0 and self._is_priced and amount != amount
        line.action = ruled if ruled >= 0 else (line.own or REVIEW) if is_unread else line.own
        if _BLOCKS[line.action]:
            line.chance = 0.0
            is_eligible = ruled < 0 and not is_unread and not amount > self._cap[segment]
            if is_eligible and payment.draw is not None:
                line.chance = self._holdout[segment]
                if payment.draw < line.chance:
                    line.holdout, line.action = True, APPROVE
        return line


def _as_written(value: float) -> float:
    """Returns what `policy.as_written` does for one float32 that is not a whole number."""
    scale = 10.0 ** (6 - floor(log10(min(max(abs(value), 1e-15), 1e6))))
    short: float = round(value * scale) / scale
    return short if _FLOAT32.unpack(_FLOAT32.pack(short))[0] == value else value

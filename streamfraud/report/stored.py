"""Recomputes the facts that rules need from the ledger, which keeps only part of each record."""

from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.config import Settings
from streamfraud.domain.events import FeatureRows
from streamfraud.expressions.kinds import TEXT
from streamfraud.expressions.syntax import FIELD, Expr
from streamfraud.expressions.terms import Scope
from streamfraud.intake.deriving import read_as
from streamfraud.intake.facts import as_fact, facts_of
from streamfraud.intake.intake import DRAW
from streamfraud.intake.rule_compiler import IN_ATTACK, Rules
from streamfraud.intake.shown import SHOW
from streamfraud.policy.policy import as_written
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.hashing import Hasher, derive_key, draws, hash_text

_BY_HASH = ("=", "<>", "in", "is", "is null")


class StoredFacts:
    """A source of rules' facts for ledger rows, which keep the id, time, numbers and categories.

    An entity is stored as a hash, so it can only be tested for equality. `hashed` maps each fact
    that is simply an entity's field to that field; the ledger's hash stands in for its value.
    The caller decrypts the `shown` fields, and adds a column to the decisions for each.
    """

    def __init__(
        self, settings: Settings, rules: Rules, secret: str, shown: Collection[str] = ()
    ) -> None:
        self._fields, self._rules, self._secret = fields, _, _ = settings.fields, rules, secret
        parts = enumerate(fields.entity_fields.values())
        self._entities = {n[0]: at for at, n in parts if len(n) == 1 and n[0] not in shown}
        stored = {fields.id or "id", fields.time, *fields.numbers, *fields.categorical}
        self._stored, self._shown = stored - fields.hidden | set(shown), shown
        self.hashed = {
            name: tree.value
            for name, tree in rules.trees.items()
            if rules.facts[name].type is TEXT
            and tree.name == FIELD
            and tree.value in self._entities
        }
        constants = {text for tree in rules.trees.values() for text in _texts(tree)}
        self._constants = pa.array(constants, pa.string())

    def lacks(self, rule: int) -> set[str]:
        """Returns the fields that this rule needs and the ledger does not keep."""
        rules = self._rules
        facts = {name for name, _ in rules.needs(rules.conditions[rule])} & rules.trees.keys()
        trees = (rules.trees[fact] for fact in facts - self.hashed.keys())
        return {name for tree in trees for name in self._missing_fields(tree)}

    def of(self, served: pa.Table, rows: FeatureRows, keys: Array) -> dict[str, Array]:
        fields, rules = self._fields, self._rules
        columns = {fields.id or "id": served["id"], fields.time: served["time"]}
        columns |= {name: served[SHOW + name] for name in self._shown}
        wanted = {name for tree in rules.trees.values() for name in tree.fields}
        for name in wanted & self._entities.keys():
            columns[name] = self._recognised(name, keys[:, self._entities[name]])
        for name in wanted & self._stored - columns.keys():
            at = rows.names.index(name) - rows.numbers.shape[1]
            values = rows.nominals[at] if at >= 0 else pa.array(as_written(rows.numbers[:, at]))
            columns[name] = pa.chunked_array([values])
        scope = Scope(len(rows), columns, partial(read_as, fields), fields.timezone)
        ids = hash_text(served["id"].combine_chunks(), derive_key(self._secret, DRAW))
        facts = {DRAW: _matching_holdout(draws([*keys.T[: len(fields.entities)], ids]), served)}
        for name, term in rules.facts.items():
            if name in self.hashed:
                facts[name] = as_fact(keys[:, self._entities[self.hashed[name]]])
            elif self._missing_fields(rules.trees[name]):
                continue
            elif term.type is TEXT:
                facts |= facts_of(name, term.run(scope), Hasher(self._secret))
            else:
                facts[name] = term.run(scope)
        return facts

    def _missing_fields(self, tree: Expr) -> set[str]:
        if tree.name == IN_ATTACK:  # The ledger has each attack as it ended, not as it was known.
            return {f"{IN_ATTACK}()"}
        if tree.name == FIELD:
            return {tree.value} - self._stored
        others = [part for part in tree.arguments if not part.is_text]
        if tree.name in _BY_HASH and len(others) == 1 and others[0].value in self._entities:
            return set()
        return {name for part in tree.arguments for name in self._missing_fields(part)}

    def _recognised(self, field: str, keys: Array) -> pa.ChunkedArray:
        """Returns an entity's value where it is a constant in the rules, and else a placeholder."""
        hashes = pa.array(Hasher(self._secret).text(self._constants, field))
        known = self._constants.take(pc.index_in(pa.array(keys), hashes)).fill_null("\0")
        return pa.chunked_array([pc.if_else(pa.array(keys == 0), None, known)])


def _matching_holdout(numbers: Array, served: pa.Table) -> Array:
    """Moves each draw to the side of its `chance` that agrees with the real holdout.

    A backtest draws without the secret, and so did a daemon before it had one. Those draws cannot
    be recomputed from keyed hashes. A number that is moved is still uniformly distributed.
    """
    chance, held = served["chance"].to_numpy().astype(np.float64), served["holdout"].to_numpy()
    wrong = (chance > 0) & (chance < 1) & ((numbers < chance) != held)
    draw, chance, moved = numbers[wrong], chance[wrong], numbers.copy()
    below, above = (draw - chance) / (1 - chance) * chance, chance + draw / chance * (1 - chance)
    moved[wrong] = np.where(held[wrong], below, above)
    return moved


def _texts(tree: Expr) -> list[str]:
    return [tree.value] if tree.is_text else [t for part in tree.arguments for t in _texts(part)]

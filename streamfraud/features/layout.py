"""Which features a config gives, under the names that an analyst sees."""

from collections import Counter

from streamfraud.errors import UserError
from streamfraud.features.stages import entity_feature_names
from streamfraud.primitives.durations import spell_duration
from streamfraud.settings import Settings


class Layout:
    """Columns come in the order fields, calendar, entities, nominal histories, nominal fields."""

    def __init__(self, settings: Settings) -> None:
        fields, longest = settings.fields, spell_duration(settings.features.spans[-1])
        self.names: list[str] = []
        self.inputs = self._add(fields.numbers)
        self.hour, self.weekday = self._add(["hour of day", "day of week"])
        entities = [entity_feature_names(settings, at) for at in range(len(fields.entities))]
        self.histories = self._add([name for names in entities for name in names if name])
        self.shares = self._add([f"{f}: share of traffic in {longest}" for f in fields.categorical])
        self.rates = self._add([f"{f}: known-fraud rate in {longest}" for f in fields.categorical])
        self.nominals = self._add(list(fields.categorical))
        # A record's numbers, then its keys. A witness is a feature that goes missing with it.
        self.fields = [*fields.numbers, *fields.entities.values(), *fields.categorical]
        counts = [
            self.names.index(f"{name}: transactions in {longest}") for name in fields.entities
        ]
        self.witnesses = [*self.inputs, *counts, *self.nominals]
        name, uses = Counter(self.names).most_common(1)[0]
        if uses > 1:
            raise UserError(f"schema: {name!r} is also the name of a feature that is computed")

    def _add(self, names: list[str]) -> list[int]:
        self.names += names
        return list(range(len(self.names) - len(names), len(self.names)))

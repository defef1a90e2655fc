"""Turns a file's rows into clean transactions, each with what the file says of its label."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamfraud.config import Settings
from streamfraud.config.security_codes import refuse_security_codes
from streamfraud.domain.events import FRAUD, UNKNOWN, VOID
from streamfraud.domain.timeline import EVENT, SOURCES
from streamfraud.errors import UserError
from streamfraud.expressions.kinds import NUMBER, TEXT, TIME, Type
from streamfraud.expressions.terms import Scope
from streamfraud.host import host
from streamfraud.intake.deriving import Deriver, bad_values, count_bad, given
from streamfraud.intake.events import UNKNOWN_STATUS
from streamfraud.intake.intake import Intake
from streamfraud.intake.labels import LabelIntake
from streamfraud.intake.problems import Problems
from streamfraud.intake.statuses import NO_STATUS, UNREAD, as_kinds
from streamfraud.intake.values import as_text
from streamfraud.primitives.compiled import Array
from streamfraud.primitives.durations import NEVER
from streamfraud.primitives.hashing import hash_ids
from streamfraud.primitives.names import fold
from streamfraud.primitives.records import records
from streamfraud_connectors.files.batch import FileRows
from streamfraud_connectors.files.formats import Source
from streamfraud_connectors.files.notation import Notation
from streamfraud_connectors.files.rejects import Rejects

LABEL, KNOWN, INCUMBENT, SENT = "$label", "$known", "$incumbent", "$sent "


class Cleaning:
    """One pass over a transaction file, which yields clean tables and counts what it finds.

    `labelled` is False if the labels come from another file. `sending` also keeps the raw fields
    that a Kafka record needs, prefixed with `SENT`. `latest` is the newest `schema.label_time`.
    `counts` includes the frauds, and how many are undated or dated no later than their payment.
    `statuses` has what `schema.status` says, as undated `EVENT` records.
    """

    def __init__(self, source: Source, settings: Settings, labelled: bool, sending: bool) -> None:
        self._source, self._fields, self._sending = source, settings.fields, sending
        refuse_security_codes(settings)
        fields = settings.fields
        self._label, self._dated = (fields.label, fields.label_time) if labelled else (None, None)
        self._declined = fields.conditions.get("declined")
        more = [self._label, self._dated, fields.status, fields.incumbent]
        more += [name for name, _ in self._declined.reads] if self._declined else []
        self._intake, self._live = Intake(settings, more=[*filter(None, more)]), Intake(settings)
        self._labels = LabelIntake(settings)
        self._wanted, reads = self._find_columns()
        derived = fields.derivation.derived
        self._joined = fields.time in derived and derived[fields.time].type is TEXT
        times = [name for name, type in reads if type is TIME] + [given(fields.time)] * self._joined
        numbers = [name for name, type in reads if type is NUMBER]
        times = [] if fields.time_format else times
        amount = fields.amount if fields.amount in numbers else None
        currency_of = self._currencies if fields.currency else None
        self._notation = Notation(source, [*numbers, *times], times, amount, currency_of)
        self.latest, self.counts = NEVER, Counter[str]()
        self.statuses: list[Array] = []

    def tables(self, rejects: Rejects) -> Iterator[pa.Table]:
        """Yields clean tables, then raises a UserError for many rejects or mixed currencies."""
        intake, fields, first, kept = self._intake, self._fields, 0, 0
        for batch in self._notation.read(self._batches):
            raw, problems, now = batch.table, batch.problems, host.clock.now()
            if fields.id is None:
                raw = raw.append_column(intake.id, pa.array(np.arange(first, first + len(raw))))
            scope, bad = intake.deriver.derive(raw)
            clean = self._labelled(intake.cleaned(scope, bad, now, problems), scope, now, problems)
            if name := fields.incumbent:
                scores = intake.numbers(scope.columns[name], name, Problems())
                clean = clean.append_column(INCUMBENT, scores)
            for name in self._live.inputs if self._sending else ():
                if name in raw.column_names and not self._live.is_kept(name):
                    clean = clean.append_column(SENT + name, as_text(raw[name]))
            if fields.status:
                self._note_statuses(clean, scope.columns[fields.status], problems.spared(len(raw)))
            rejects.add(batch)
            first += len(raw)
            self.counts.update(count_bad(clean := clean.filter(problems.spared(len(raw)))))
            kept += len(clean)
            yield clean
        rejects.check_share(self._source.path, kept)
        self._check_currencies()

    def warnings(self) -> Iterator[str]:
        counts, fields = self.counts, self._fields
        if self._dated and counts["undated"]:
            yield (
                f"{counts['undated']:,} frauds have no {self._dated!r}, so a delay is assumed"
                " for each."
            )
        if counts["early"] > counts["frauds"] / 2:
            yield f"{self._dated!r} is mostly no later than the payment, which flatters a backtest."
        if counts["unread statuses"]:
            yield (
                f"{counts['unread statuses']:,} transactions have no status, as {fields.status!r}"
                f" {UNKNOWN_STATUS}. A field in schema.derived can translate your own words."
            )
        fraction = ", or a fraction of a minor unit" * (fields.amount_unit != "major")
        for name, count in bad_values(counts).items():
            if name == fields.currency:
                yield (
                    f"{count:,} transactions have a {name!r} that schema.rates lacks{fraction}."
                    " Their amounts are missing, from the features and from the sums of money."
                )
            else:
                yield f"In {count:,} transactions a bad value gave null in {name!r}."

    def _check_currencies(self) -> None:
        """Refuses mixed currencies without rates. One sign and one code, as $ and USD, are fine."""
        fields = self._fields
        marks = self._notation.currencies.get(fields.amount or "", set())
        codes = set(filter(str.isalpha, marks))
        if max(len(codes), len(marks - codes)) > 1 and not fields.rates:
            raise UserError(
                f"{self._source.path}: {fields.amount!r} is in {', '.join(sorted(marks))}, which"
                " cannot be added up. Set schema.currency and schema.rates; init writes both"
            )

    def _currencies(self, raw: pa.Table) -> pa.ChunkedArray:
        name = str(self._fields.currency)
        return Deriver(self._fields, [name]).derive(raw)[0].columns[name]

    def _find_columns(self) -> tuple[list[str], set[tuple[str, Type]]]:
        """Returns the columns to read, with types. An alias in the file replaces its target."""
        deriver, fields = self._intake.deriver, self._fields
        wanted = [name for name in deriver.names if fields.id or name != self._intake.id]
        reads = set(deriver.reads)
        if deriver.aliased:
            header = self._source.names(self._intake.inputs)
            present = set(map(fold, header))
            # An export's `Amount` is not the live `amount`, which its alias may convert from cents.
            spare = present - {fold(name) for name in wanted if name in header}
            for name, inputs in deriver.aliased.items():
                if all(field in header or fold(field) in spare for field, _ in inputs):
                    replaced = fields.derivation.needs([name])
                    wanted = [n for n in wanted if n not in replaced or fold(n) in present]
                    wanted, reads = [*wanted, *(field for field, _ in inputs)], reads | inputs
        return wanted, {(name, type) for name, type in reads if name in wanted}

    def _batches(self) -> Iterator[FileRows]:
        """Yields the raw batches. A time derived as text is added, so its notation is inferred."""
        for batch in self._source.read(self._wanted, self._intake.rule_inputs):
            if self._joined:
                name = self._fields.time
                text = self._intake.deriver.derive(batch.table)[0].columns[name]
                batch = replace(batch, table=batch.table.append_column(given(name), text))
            yield batch

    def _labelled(self, clean: pa.Table, scope: Scope, now: int, problems: Problems) -> pa.Table:
        raw = scope.columns
        paid = clean[self._fields.time].cast(pa.int64()).to_numpy()
        verdicts, known = np.full(len(clean), UNKNOWN, np.int8), np.full(len(clean), NEVER)
        if self._label:
            verdicts = self._labels.verdicts(raw[self._label], self._label, problems)
        if self._dated:
            known = self._labels.times(raw[self._dated], self._dated, now, problems, paid)
            if not self._label:  # Only a disputed payment has a date of dispute.
                verdicts[known != NEVER] = FRAUD
        kept = problems.spared(len(clean))
        self._count(known[kept], paid[kept], verdicts[kept] == FRAUD)
        if self._declined:
            void = (self._declined.run(scope) == 1) & (verdicts != FRAUD)
            verdicts[void], known[void] = VOID, paid[void]
            self.counts["declined"] += int(np.sum(void & kept))
        if self._dated or self._declined:
            clean = clean.append_column(KNOWN, pa.array(known, mask=known == NEVER))
        return clean.append_column(LABEL, pa.array(verdicts))

    def _note_statuses(self, clean: pa.Table, column: pa.ChunkedArray, kept: Array) -> None:
        kinds = as_kinds(column, exact=False)
        self.counts["unread statuses"] += int(np.sum(kept & (kinds == UNREAD)))
        keys = hash_ids(clean[self._intake.id].combine_chunks())
        events = records(EVENT, len(keys), id=keys, time=NEVER, kind=kinds)
        events["source"] = SOURCES.index("file")
        self.statuses.append(events[kept & (kinds > NO_STATUS)])

    def _count(self, known: Array, paid: Array, fraud: Array) -> None:
        self.latest, undated = int(known.max(initial=self.latest)), known == NEVER
        kinds = {"frauds": True, "undated": undated, "early": ~undated & (known <= paid)}
        self.counts.update({kind: int(np.sum(fraud & rows)) for kind, rows in kinds.items()})

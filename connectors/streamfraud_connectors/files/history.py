"""A file of past transactions, cleaned, put in time order, and paired with its labels."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from streamfraud.durations import NEVER
from streamfraud.errors import UserError
from streamfraud.events import LABELS, LEGITIMATE, UNKNOWN
from streamfraud.intake import Intake, Problems
from streamfraud.settings import Settings
from streamfraud_connectors.files import formats

_ROW, _LABEL, INCUMBENT = "$row", "$label", "$incumbent"


@dataclass
class History:
    """`chunks` yields clean transactions, with the labels to hand over no later than them.

    `labelled_until` is the time after which a lack of a label says nothing yet, if there is one.
    """

    chunks: Iterable[tuple[pa.Table, pa.Table]]
    rows: int
    rejected: Counter[str] = field(default_factory=Counter)
    labelled_until: int | None = None


@contextmanager
def open_history(path: Path, settings: Settings, labels: Path | None = None) -> Iterator[History]:
    """Rows pass through a temporary file, so memory does not grow with their number."""
    intake, rejected = Intake(settings), Counter[str]()
    given = _read_labels(labels, settings, rejected) if labels else LABELS.empty_table()
    with TemporaryDirectory(prefix="streamfraud-") as folder:
        spool, writer, rows = Path(folder) / "clean.parquet", None, 0
        newest, in_order = NEVER, True
        for clean in _clean(path, settings, intake, labels is None, rejected):
            writer = writer or pq.ParquetWriter(spool, clean.schema, use_dictionary=False)
            writer.write_table(clean)
            times = np.append(newest, clean[settings.fields.time].cast(pa.int64()))
            in_order &= bool(np.all(times[1:] >= times[:-1]))
            rows, newest = rows + len(clean), int(times.max())
        if writer:
            writer.close()
        if not rows:
            causes = "".join(f"; {count:,} rows: {why}" for why, count in rejected.most_common(3))
            raise UserError(f"{path} holds no usable transaction{causes}")
        tables = _in_time_order(spool, intake.columns.index(settings.fields.time), in_order)
        known = (
            max(newest, int(given["time"].to_numpy().max(initial=NEVER))) - settings.labels.maturity
        )
        chunks = _with_labels(tables, given, settings, intake.id)
        yield History(chunks, rows, rejected, known if labels else None)


def _clean(
    path: Path, settings: Settings, intake: Intake, labelled: bool, rejected: Counter[str]
) -> Iterator[pa.Table]:
    fields, first = settings.fields, 0
    label = fields.label if labelled else None
    wanted = [*intake.columns[fields.id is None :], *filter(None, [label, fields.incumbent])]
    for raw, problems in formats.read(path, wanted, settings.limits):
        numbers = pa.array(np.arange(first, first + len(raw)))
        if fields.id is None:
            raw = raw.append_column(intake.id, numbers)
        clean = intake.clean(raw, time.time_ns() // 1000, problems).append_column(_ROW, numbers)
        verdicts = np.full(len(raw), UNKNOWN, np.int8)
        if label:
            verdicts = intake.verdicts(raw[label], label, problems)
        clean = clean.append_column(_LABEL, pa.array(verdicts))
        if name := fields.incumbent:
            clean = clean.append_column(INCUMBENT, intake.numbers(raw[name], name, Problems()))
        rejected.update(problems.values())
        first += len(raw)
        yield clean.filter(problems.spared(len(raw)))


def _in_time_order(spool: Path, time_column: int, in_order: bool) -> Iterator[pa.Table]:
    file = pq.ParquetFile(spool)
    if in_order:
        yield from map(pa.table, file.iter_batches(formats.BATCH_ROWS))
        return
    options = {"temp_directory": str(spool.parent), "memory_limit": "1GB"}
    with duckdb.connect(config=dict(options)) as database:
        query = f'FROM read_parquet(?) ORDER BY {time_column + 1}, "{_ROW}"'
        for batch in database.execute(query, [str(spool)]).to_arrow_reader(formats.BATCH_ROWS):
            yield pa.table(batch.columns, schema=file.schema_arrow)


def _read_labels(path: Path, settings: Settings, rejected: Counter[str]) -> pa.Table:
    intake, parts = Intake(settings), [LABELS.empty_table()]
    for raw, problems in formats.read(path, ["id", "fraud"], settings.limits, ["time"]):
        labels = intake.labels(raw, time.time_ns() // 1000, problems)
        parts.append(labels.filter(problems.spared(len(raw))))
        rejected.update(f"in the labels, {why}" for why in problems.values())
    return pa.concat_tables(parts).combine_chunks()


def _with_labels(
    tables: Iterable[pa.Table], given: pa.Table, settings: Settings, id: str
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """A label with no time of its own becomes known `labels.delay` after its transaction."""
    is_timed = given["time"].to_numpy() != NEVER
    timed, untimed = given.filter(is_timed), given.filter(~is_timed)[::-1]
    silent = [UNKNOWN, LEGITIMATE] if settings.labels.unlabelled == "legitimate" else [UNKNOWN]
    for table in tables:
        verdicts = table[_LABEL]
        keep = ~np.isin(verdicts, silent)
        if len(untimed):
            verdicts = untimed["label"].take(pc.index_in(table[id], untimed["id"]))
            keep = verdicts.is_valid()
        due = pc.add(table[settings.fields.time].cast(pa.int64()), settings.labels.delay)
        labels = pa.table([table[id], due, verdicts], schema=LABELS).filter(keep)
        yield table, pa.concat_tables([timed, labels])
        timed = timed[:0]

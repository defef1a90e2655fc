"""The simulator's stream, in the form in which a file's would come."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from streamfraud.durations import NEVER
from streamfraud.events import FRAUD, LABELS
from streamfraud.intake import Intake, Problems
from streamfraud.settings import Settings
from streamfraud.simulator import Simulator


def simulated_chunks(
    simulator: Simulator, days: Iterable[int], settings: Settings
) -> Iterator[tuple[pa.Table, pa.Table]]:
    intake = Intake(settings)
    for day in days:
        table = pa.Table.from_pandas(simulator.day(day))
        frauds = table.filter(table["fraud"])
        columns = [frauds["id"], frauds["reported"].cast(pa.int64()), np.full(len(frauds), FRAUD)]
        yield intake.clean(table, -NEVER, Problems()), pa.table(columns, schema=LABELS)

"""A decision as the ledger keeps it: the record that was sent, and all that it was made on."""

from collections import Counter
from functools import lru_cache
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfraud.events import ACTIONS, DECISION, DECLINE, REVIEW
from streamfraud.primitives.compiled import Array

# `own` is the thresholds' action, whatever the rules said. `chance` is that of being let through.
# `hits` are all the rules that matched, and `playbook` is the number of the settings in force.
SERVED = pa.schema(
    [
        *DECISION,
        ("threshold", pa.float64()),
        ("decline_threshold", pa.float64()),
        ("own", pa.int8()),
        ("chance", pa.float32()),
        ("hits", pa.list_(pa.string())),
        ("playbook", pa.int64()),
    ]
)
# In a batch's first row, until the ledger takes it out: the playbook itself.
TEXT = "playbook_text"
HITS, HOLDOUTS = "hits of ", "holdouts"
TOTALS = {REVIEW: "reviews", DECLINE: "declines"}
ACTION_NAMES = pa.array(ACTIONS)


@lru_cache(maxsize=16)
def playbook_number(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=6).digest())


def completed(served: pa.Table) -> pa.Table:
    """Decisions that were stored without an action were reviewed if they raised an alert."""
    if "action" in served.column_names:
        return served
    own, count = served["alert"].cast(pa.int8()), len(served)
    columns = dict(zip(served.column_names, served.columns, strict=True))
    columns |= {"action": ACTION_NAMES.take(own), "own": own, "hits": [[]] * count}
    same = {"holdout": False, "decline_threshold": np.inf, "chance": 1, "playbook": 0}
    columns |= {name: np.full(count, value) for name, value in same.items()}
    table = pa.table([columns.get(name, pa.nulls(count)) for name in SERVED.names], schema=SERVED)
    return table.append_column("features", served["features"])


def actions_of(served: pa.Table) -> Array:
    return np.asarray(pc.index_in(served["action"], ACTION_NAMES).to_numpy(), np.int8)


def count_decisions(served: pa.Table, actions: Array) -> Counter[str]:
    _, reviews, declines = np.bincount(actions, minlength=3).tolist()
    counts = Counter(decisions=len(served), alerts=reviews + declines)
    counts.update({TOTALS[REVIEW]: reviews, TOTALS[DECLINE]: declines})
    counts[HOLDOUTS] = served["holdout"].combine_chunks().true_count
    if len(hits := served["hits"].combine_chunks().flatten()):
        names, numbers = pc.value_counts(hits).flatten()
        counts.update(
            {HITS + n: c for n, c in zip(names.to_pylist(), numbers.to_pylist(), strict=True)}
        )
    return counts

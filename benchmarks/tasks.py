"""Runs a benchmark's parts on every core, and keeps each result so that a run can be resumed."""

from pathlib import Path
from typing import Any

from joblib import Memory, Parallel, delayed


def run(work: Path, tasks: dict[Any, tuple[Any, ...]]) -> dict[Any, Any]:
    """A task is a function and its arguments. Empty `work` after a change to the product."""
    memory = Memory(work / "finished", verbose=0)
    calls = (delayed(memory.cache(call))(*arguments) for call, *arguments in tasks.values())
    return dict(zip(tasks, Parallel(-1, batch_size=1, verbose=11)(calls), strict=True))

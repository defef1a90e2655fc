"""Decides where to go on after a start or a failure. Kafka's commit is the truth."""

import logging
from dataclasses import replace

from streamfraud.engine.engine import Engine
from streamfraud.engine.ports import Offsets, Position, Store, Stream
from streamfraud.errors import FatalError

log = logging.getLogger(__name__)

_WAY_ON = "To go on regardless, from the group's offsets, run once with --accept-gap."
_COST = "entity history lacks the gap's rows, and one that is sent again is decided again"


def recover(stream: Stream, store: Store, accept_gap: bool) -> tuple[Engine, Position, int]:
    """Take the group over, and bring the engine and the stream to the same place.

    Also says how many batches were replayed.
    """
    positions = store.positions()
    stored = positions[-1].offsets

    def plan(committed: Offsets) -> tuple[int, Position, list[str]]:
        batches, position, gaps = resume(positions, committed, stream)
        # A backtest's workspace has no offsets either, but it has history, and is meant to be new.
        if committed and not stored and not store.recover(0).learner.ledger.rows.stop:
            gaps.append(
                "the group has read before, but this workspace is empty: it was lost, or"
                " workspace.path, if relative, was resolved from another folder"
            )
        if gaps and not accept_gap:
            raise FatalError(
                f"The workspace and Kafka disagree: {'; '.join(gaps[:5])}. If another daemon has"
                f" run since, use its workspace. {_WAY_ON}"
            )
        return batches, position, gaps

    # A daemon whose workspace is stale must find out before it shuts out the one that is not.
    committed = stream.committed()
    if any(offset > stored.get(name, -1) for name, offset in committed.items()):
        plan(committed)
    batches, position, gaps = plan(stream.fence())
    for gap in gaps:
        log.warning("accepted a gap", extra={"gap": gap, "cost": _COST})
    if committed and not stored and not gaps:
        log.warning("this workspace is new to the group, and goes on from the group's offsets")
    engine = store.recover(batches)
    engine.take_counts()
    if position != positions[batches]:
        store.checkpoint(engine, position)
    stream.start(position.offsets)
    return engine, position, batches


def resume(
    positions: list[Position], committed: Offsets, stream: Stream
) -> tuple[int, Position, list[str]]:
    """How many journalled batches to replay, the position from which to read, and the gaps.

    A batch is journalled before it is committed, so only the last one can be in doubt.
    """

    def differences(position: Position) -> list[str]:
        """A partition that was added since the workspace last ran is at 0 in it."""
        return [
            f"{name} is at {stored} in the workspace and at {offset} in the group"
            for name, offset in committed.items()
            if position.offsets and (stored := position.offsets.get(name, 0)) != offset
        ]

    batches = len(positions) - 1
    if batches and not differences(positions[-2]):
        # Only the offsets that it moved can vouch for it: Kafka forgets those that stay idle.
        moved = positions[-1].offsets.items() - positions[-2].offsets.items()
        if moved:
            batches -= not moved <= committed.items()
        else:
            batches -= positions[-1].serial not in (None, stream.serial)
    position, topic_ids = positions[batches], stream.topic_ids

    recreated = [t for t, known in position.topic_ids.items() if topic_ids.get(t, known) != known]
    problems = [f"topic {topic} was deleted and made again" for topic in recreated]
    problems += differences(position)
    offsets = {}
    for name, available in stream.retained().items():
        stored = None if name.rpartition("/")[0] in recreated else position.offsets.get(name)
        offset = committed.get(name, available.start if stored is None else stored)
        if offset not in available:
            problems.append(f"{name} no longer holds offset {offset}: records were lost unread")
        offsets[name] = offset if offset in available else available.start
    return batches, replace(position, offsets=offsets, topic_ids=topic_ids), problems

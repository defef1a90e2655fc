"""Decides where to go on after a start or a failure. Kafka's commit is the truth."""

import logging

from streamfraud.engine.engine import Engine
from streamfraud.engine.ports import Offsets, Position, Store, Stream
from streamfraud.errors import FatalError

log = logging.getLogger(__name__)

_WAY_ON = "To go on regardless, from the group's offsets, run once with --accept-gap."


def recover(stream: Stream, store: Store, accept_gap: bool) -> tuple[Engine, Position]:
    """Take the group over, and bring the engine and the stream to the same place."""
    positions = store.positions()

    def plan(committed: Offsets) -> tuple[int, Position]:
        return resume(positions, committed, stream.retained(), stream.topic_ids, accept_gap)

    # A daemon whose workspace is stale must find out before it shuts out the one that is not.
    committed, stored = stream.committed(), positions[-1].offsets
    if any(offset > stored.get(name, offset) for name, offset in committed.items()):
        plan(committed)
    batches, position = plan(stream.fence())
    engine = store.recover(batches)
    engine.take_counts()
    if position != positions[batches]:
        store.checkpoint(engine, position)
    stream.start(position.offsets)
    champion = engine.scorer.champion
    log.info("ready", extra={"replayed": batches, "model": champion and champion.card.id})
    return engine, position


def resume(
    positions: list[Position],
    committed: Offsets,
    retained: dict[str, range],
    topic_ids: dict[str, str],
    accept_gap: bool,
) -> tuple[int, Position]:
    """How many journalled batches to replay, and the position from which to read.

    A batch is journalled before it is committed, so only the last one can be in doubt.
    """

    def differences(position: Position) -> list[str]:
        return [
            f"{name} is at {offset} in the workspace and at {committed[name]} in the group"
            for name, offset in position.offsets.items()
            if committed.get(name, offset) != offset
        ]

    batches = len(positions) - 1
    if batches and not differences(positions[-2]):
        # Only the offsets that it moved can vouch for it: Kafka forgets those that stay idle.
        moved = positions[-1].offsets.items() - positions[-2].offsets.items()
        batches -= not moved <= committed.items()
    position = positions[batches]
    if committed and not position.offsets:
        log.warning("this workspace is new to the group, and goes on from the group's offsets")

    recreated = [t for t, known in position.topic_ids.items() if topic_ids.get(t, known) != known]
    problems = [f"topic {topic} was deleted and made again" for topic in recreated]
    problems += differences(position)
    offsets = {}
    for name, available in retained.items():
        stored = None if name.rpartition("/")[0] in recreated else position.offsets.get(name)
        offset = committed.get(name, available.start if stored is None else stored)
        if offset not in available:
            problems.append(f"{name} no longer holds offset {offset}: records were lost unread")
        offsets[name] = offset if offset in available else available.start
    if problems and not accept_gap:
        raise FatalError(
            f"The workspace and Kafka disagree: {'; '.join(problems[:5])}. If another daemon has"
            f" run since, use its workspace. {_WAY_ON}"
        )
    for problem in problems:
        log.warning("accepted a gap", extra={"gap": problem})
    return batches, Position(offsets, topic_ids, position.totals)

"""What a fleet was founded with. A process that differs from it must not take part."""

from contextlib import closing

import msgspec

from streamfraud.errors import UserError
from streamfraud.settings import Settings
from streamfraud_connectors.kafka.clients import Clients
from streamfraud_connectors.kafka.fleet.blobs import Blobs, Tail
from streamfraud_connectors.kafka.fleet.topics import FleetTopics
from streamfraud_connectors.workspace.manifest import Manifest

FORMAT = 1  # Of the records in the fleet's topics.
CHARTER, MODEL, SNAPSHOT = "charter", "model", "snapshot"


class Charter(msgspec.Struct):
    """`seeded_rows` is the length of the ledger that seeded the fleet, which identifies it."""

    format: int
    manifest: Manifest
    seeded_rows: int


def find_charter(settings: Settings, clients: Clients, secret: str) -> Charter | None:
    """The fleet's charter, if it has one yet, once its topics and this config are found to fit."""
    ours, admin = FleetTopics(settings), clients.admin()
    try:
        if problems := clients.within(lambda: ours.problems(admin)):
            raise UserError("\n".join(problems))
    finally:
        clients.close(admin)
    with closing(Tail(clients)) as tail:
        if (found := Blobs(tail, f"{ours.champion}/0").load(CHARTER)) is None:
            return None
    if found["format"] != FORMAT:
        raise UserError(f"The fleet has format {found['format']}; this streamfraud reads {FORMAT}.")
    charter = msgspec.convert(found, Charter)
    if changes := charter.manifest.changes(settings, secret):
        raise UserError(
            f"The fleet {settings.kafka.group} does not fit this config: {'; '.join(changes)}."
            " Change it back, or found a new fleet under another kafka.group."
        )
    return charter


def read_charter(settings: Settings, clients: Clients, secret: str) -> Charter:
    if charter := find_charter(settings, clients, secret):
        return charter
    raise UserError("The fleet was never fully set up; run `streamfraud topics`.")

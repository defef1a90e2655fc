"""What a fleet was set up with. A process that differs from it must not take part."""

from collections.abc import Iterator
from contextlib import closing

import msgspec

from streamfraud.errors import UserError
from streamfraud.settings import Settings
from streamfraud_connectors.kafka.clients import Clients
from streamfraud_connectors.kafka.fleet.blobs import Blobs, blob_records
from streamfraud_connectors.kafka.fleet.topics import FleetTopics
from streamfraud_connectors.kafka.tail import Tail
from streamfraud_connectors.kafka.transport import Outgoing
from streamfraud_connectors.workspace.manifest import Manifest
from streamfraud_connectors.workspace.migrations import upgraded

MANIFEST, MODEL, SNAPSHOT = "charter", "model", "snapshot"  # The keys under which they are stored.
PLAYBOOK, LIST = "playbook", "list "


class FleetManifest(msgspec.Struct):
    """`seeded_rows` is the length of the ledger that seeded the fleet, which identifies it.

    `format` is the newest that the fleet's topics may hold, and keeps older releases out.
    """

    format: int
    manifest: Manifest
    seeded_rows: int

    def records(self, topics: FleetTopics) -> Iterator[Outgoing]:
        return blob_records(f"{topics.champion}/0", MANIFEST, msgspec.to_builtins(self))


def find_fleet_manifest(settings: Settings, clients: Clients, secret: str) -> FleetManifest | None:
    """The fleet's manifest, if it has one yet, once its topics and this config are found to fit."""
    ours, admin = FleetTopics(settings), clients.admin()
    try:
        if problems := clients.within(lambda: ours.problems(admin)):
            raise UserError("\n".join(problems))
    finally:
        clients.close(admin)
    with closing(Tail(clients)) as tail:
        if (found := Blobs(tail, f"{ours.champion}/0").load(MANIFEST)) is None:
            return None
    fleet = msgspec.convert(
        found | {"manifest": upgraded("manifest", found["manifest"])}, FleetManifest
    )
    if changes := fleet.manifest.changes(settings, secret, fixed=True):
        raise UserError(
            f"The fleet {settings.kafka.group} does not fit this config: {'; '.join(changes)}."
            " Change it back, or set up a new fleet under another kafka.group."
        )
    return fleet


def read_fleet_manifest(settings: Settings, clients: Clients, secret: str) -> FleetManifest:
    if manifest := find_fleet_manifest(settings, clients, secret):
        return manifest
    raise UserError("The fleet was never fully set up; run `streamfraud topics`.")

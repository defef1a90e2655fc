"""`streamfraud run`: a single daemon, or one process of a fleet."""

import gc
import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from threading import Event

from streamfraud.cli.logs import start_logging
from streamfraud.drivers.daemon import Daemon
from streamfraud.drivers.warmup import warm_up
from streamfraud.engine.ports import DeniedError, Stream
from streamfraud.errors import FatalError
from streamfraud_connectors.config import Secrets, read_settings
from streamfraud_connectors.http.endpoints import serve
from streamfraud_connectors.kafka.clients import Clients
from streamfraud_connectors.kafka.fleet.learner import LearnerStream
from streamfraud_connectors.kafka.fleet.manifest import read_fleet_manifest
from streamfraud_connectors.kafka.fleet.member import Member
from streamfraud_connectors.kafka.reader import Reader
from streamfraud_connectors.kafka.stream import KafkaStream, Owner
from streamfraud_connectors.prometheus import Exporter
from streamfraud_connectors.trainer import SpawnedTrainer
from streamfraud_connectors.workspace.controls import Controls
from streamfraud_connectors.workspace.folder import Workspace, for_daemon, for_learner, hand_over
from streamfraud_connectors.workspace.segments import SegmentFolder

log = logging.getLogger(__name__)

_OBJECTS_PER_COLLECTION = 500_000


def run(
    config: Path, role: str, port: int | None, accept_gap: bool, stop: Event, hangup: Event
) -> None:
    try:
        _run(config, role, port, accept_gap, stop, hangup)
    except DeniedError as error:  # It may pass, and a restart reads a rotated password.
        raise FatalError(str(error)) from None


def _run(
    config: Path, role: str, port: int | None, accept_gap: bool, stop: Event, hangup: Event
) -> None:
    start_logging()
    settings, secrets = read_settings(config), Secrets()
    if not (secret := secrets.reveal("secret")) and (
        settings.fields.entities or settings.decline.holdout
    ):
        log.warning(
            "STREAMFRAUD_SECRET is not set, so stored entity hashes and the holdout can be guessed"
        )
    clients, reader, owner = Clients(settings.kafka, secrets), Reader(settings, secret), Owner()
    path, metrics = Path(settings.workspace.path), settings.metrics

    def start(exporter: Exporter) -> Exporter:
        # Several of a fleet's processes may share a machine and a config.
        spare = 100 if port is None and role != "single" else 0
        server = serve(exporter, metrics.host, metrics.port if port is None else port, spare)
        log.info("serving metrics", extra={"host": metrics.host, "port": server.server_port})
        warm_up(settings, SegmentFolder(path))
        # A batch is many short-lived objects. By default the collector takes a third of the time.
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        return exporter

    def learn(workspace: Workspace, connect: Callable[[], Stream]) -> None:
        exporter = start(Exporter(settings, workspace.models, scoring=role == "single"))
        with closing(SpawnedTrainer()) as trainer:
            controls = Controls(workspace, secret, config, hangup, reader.follow)
            daemon = Daemon(
                connect, workspace.checkpoints, workspace.models, trainer, exporter, controls
            )
            daemon.run(stop, accept_gap)

    if role == "worker":
        Member(settings, clients, secret, start(Exporter(settings))).run(stop, accept_gap)
    elif role == "learner":
        with for_learner(path, settings, secret) as workspace:

            def connect() -> Stream:
                fleet = read_fleet_manifest(settings, clients, secret)
                hand_over(workspace, secret, fleet.seeded_rows, accept_gap)
                return LearnerStream(settings, clients, reader, owner, fleet)

            learn(workspace, connect)
    else:
        with for_daemon(path, settings, secret) as workspace:

            def is_new() -> bool:
                return not workspace.checkpoints.positions()[-1].offsets

            learn(workspace, lambda: KafkaStream(settings, clients, reader, owner, is_new))
    log.info("stopped")

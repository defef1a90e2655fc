"""`streamfraud run`."""

import logging
import signal
from contextlib import closing
from pathlib import Path
from threading import Event


def run(config: Path, accept_gap: bool) -> None:
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())

    # Imported once the signals are ours, so that an early SIGTERM also ends cleanly.
    from streamfraud.cli.logs import start_logging
    from streamfraud.daemon import Daemon
    from streamfraud.warmup import warm_up
    from streamfraud_connectors.config import Secrets, read_settings
    from streamfraud_connectors.kafka.clients import Clients
    from streamfraud_connectors.kafka.inbox import Reader
    from streamfraud_connectors.kafka.stream import KafkaStream, Owner
    from streamfraud_connectors.prometheus import Exporter, serve
    from streamfraud_connectors.trainer import SpawnedTrainer
    from streamfraud_connectors.workspace.folder import for_daemon

    start_logging()
    log, settings, secrets = logging.getLogger(__name__), read_settings(config), Secrets()
    if not (secret := secrets.reveal("secret")) and settings.fields.entities:
        log.warning("STREAMFRAUD_SECRET is not set, so stored entity hashes can be guessed")
    clients, reader, owner = Clients(settings.kafka, secrets), Reader.of(settings, secret), Owner()
    with (
        for_daemon(Path(settings.workspace.path), settings, secret) as workspace,
        closing(SpawnedTrainer()) as trainer,
    ):
        exporter = Exporter(settings, workspace.models)
        server = serve(exporter, settings.metrics.host, settings.metrics.port)
        log.info(
            "serving metrics", extra={"host": settings.metrics.host, "port": server.server_port}
        )
        warm_up(settings, workspace.shelf)
        Daemon(
            lambda: KafkaStream(settings, clients, reader, owner),
            workspace.checkpoints,
            workspace.models,
            trainer,
            exporter,
        ).run(stop, accept_gap)
    log.info("stopped")

"""Serves /metrics, /healthz and /readyz."""

import errno
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from streamfraud.errors import FatalError, UserError
from streamfraud_connectors.http.tally import HttpTally
from streamfraud_connectors.prometheus import Exporter


def serve(
    exporter: Exporter, host: str, port: int, spare: int = 0, tally: HttpTally | None = None
) -> ThreadingHTTPServer:
    """If the port is taken, try this many `spare` ones after it."""
    registry = CollectorRegistry()
    registry.register(exporter)
    if tally:
        registry.register(tally)
    ProcessCollector("streamfraud", registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, kind = self.path.partition("?")[0], "text/plain"
            checks = {"/healthz": exporter.vitals.alive, "/readyz": exporter.vitals.ready}
            if path == "/metrics":
                encode, kind = choose_encoder(self.headers.get("Accept", ""))
                status, body = 200, encode(registry)
            elif path in checks:
                status, body = (200, b"ok\n") if checks[path] else (503, b"no\n")
            else:
                status, body = 404, b"try /metrics, /healthz or /readyz\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Scrapes are not news."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, request: Any, client_address: Any) -> None:
            """A scraper that hangs up is no reason for a traceback among the logs."""
            if not isinstance(sys.exception(), OSError):
                super().handle_error(request, client_address)

    while True:
        try:
            server = Server((host, port), Handler)
            break
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not spare or port == 65535:
                # A port may come free, and an address may come up.
                passing = error.errno in (errno.EADDRINUSE, errno.EADDRNOTAVAIL, socket.EAI_AGAIN)
                message = f"cannot serve metrics on {host}:{port}: {error.strerror}"
                raise (FatalError if passing else UserError)(message) from None
            port, spare = port + 1, spare - 1
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server

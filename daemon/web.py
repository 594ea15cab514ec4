"""The read-only HTTP endpoints. They read what the loop has published, and never call into it."""

import socket
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from time import monotonic

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from msgode.daemon.settings import HttpSettings
from msgode.streams.records import InputError

STALL_SECONDS = 120.0
# A restart cures no outage, so it must not come sooner than this.
STUCK_SECONDS = 600.0
_TEXT = "text/plain; charset=utf-8"


@dataclass(slots=True)
class Status:
    turned: float = field(default_factory=monotonic)
    """When the loop last went round."""
    worked: float = field(default_factory=monotonic)
    """When it last did so while ready."""
    ready: bool = False
    modes: bytes = b"[]"

    def turn(self, *, ready: bool) -> None:
        self.turned, self.ready = monotonic(), ready
        self.worked = self.turned if ready else self.worked

    @property
    def ailment(self) -> bytes:
        if monotonic() - self.turned >= STALL_SECONDS:
            return b"the loop has stalled\n"
        return b"it has not been ready for too long\n" * (monotonic() - self.worked >= STUCK_SECONDS)


def serve(settings: HttpSettings, status: Status, registry: CollectorRegistry) -> ThreadingHTTPServer:
    """Start serving in a thread."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    encode, kind = choose_encoder(self.headers.get("Accept", ""))
                    self._answer(200, encode(registry), kind)
                case "/healthz":
                    self._verdict(status.ailment)
                case "/readyz":
                    self._verdict(b"" if status.ready else b"not ready\n")
                case "/modes":
                    self._answer(200, status.modes, "application/json")
                case "/":
                    self._answer(200, b"msgode serves /metrics, /healthz, /readyz and /modes\n")
                case _:
                    self._answer(404, b"not found\n")

        def _verdict(self, complaint: bytes) -> None:
            self._answer(503 if complaint else 200, complaint or b"ok\n")

        def _answer(self, code: int, body: bytes, kind: str = _TEXT) -> None:
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes and scrapes would drown the daemon's own log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET

    try:
        server = Server((settings.host, settings.port), Handler)
    except OSError as error:
        where = f"{settings.host}:{settings.port}"
        raise InputError(f"cannot serve HTTP at {where} (http.host, http.port): {error.strerror}") from None
    Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server

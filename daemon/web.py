"""The read-only HTTP endpoints. They read what the loop has published, and never call into it."""

import re
import socket
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from ipaddress import ip_address
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from msgode.daemon.board import Board
from msgode.daemon.settings import HttpSettings
from msgode.daemon.status import Status
from msgode.streams.records import InputError

_TEXT, _JSON = "text/plain; charset=utf-8", "application/json"
_QUICK_SWITCH, _USUAL_SWITCH = 0.00005, sys.getswitchinterval()
_PAGE = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_LOCAL_HOST = re.compile(r"(localhost|[\d.]+|\[[\da-f:]+])?(:\d+)?", re.IGNORECASE)


def serve(settings: HttpSettings, status: Status, registry: CollectorRegistry, board: Board) -> ThreadingHTTPServer:
    """Start serving in a thread."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            match path:
                case "/metrics":
                    encode, kind = choose_encoder(self.headers.get("Accept", ""))
                    self._answer(200, encode(registry), kind)
                case "/healthz":
                    self._verdict(status.ailment)
                case "/readyz":
                    self._verdict(b"" if status.ready else b"not ready\n")
                case "/modes":
                    self._answer(200, status.modes, _JSON)
                case "/status":
                    self._report(dict(parse_qsl(query)))
                case _ if path in _PAGE:
                    name, kind = _PAGE[path]
                    self._answer(200, (files("msgode.daemon") / "page" / name).read_bytes(), kind)
                case _:
                    self._answer(404, b"not found\n")

        def _report(self, asked: dict[str, str]) -> None:
            """It holds users' data, which a web site could reach on loopback by pointing a name of its own there."""
            if private and not _LOCAL_HOST.fullmatch(self.headers.get("Host", "")):
                self._answer(403, b"on loopback, the Host header must be localhost or an address\n")
                return
            channel = int(number) if re.fullmatch("[0-9]{1,6}", number := asked.get("channel", "")) else 0
            self._answer(200, board.report(asked.get("search", ""), asked.get("stream", ""), channel), _JSON)

        def _verdict(self, complaint: bytes) -> None:
            self._answer(503 if complaint else 200, complaint or b"ok\n")

        def _answer(self, code: int, body: bytes, kind: str = _TEXT) -> None:
            with suppress(ConnectionError):
                self.send_response(code)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Content-Security-Policy", "default-src 'self'; img-src data:")
                self.send_header("X-Content-Type-Options", "nosniff")
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Probes and scrapes would drown the daemon's own log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET

        def get_request(self) -> Any:
            # A scrape makes dozens of system calls, and after each it waits this long for a busy loop to yield.
            sys.setswitchinterval(_QUICK_SWITCH)
            return super().get_request()

        def close_request(self, request: Any) -> None:
            sys.setswitchinterval(_USUAL_SWITCH)
            super().close_request(request)

    try:
        server = Server((settings.host, settings.port), Handler)
    except OSError as error:
        where = f"{settings.host}:{settings.port}"
        raise InputError(f"cannot serve HTTP at {where} (http.host, http.port): {error.strerror}") from None
    private = ip_address(str(server.server_address[0])).is_loopback
    Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server

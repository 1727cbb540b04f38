"""Serves the dashboard's page and its state.

No request is proxied to the cluster, so the page cannot do anything with the caller's credentials.
"""

import hashlib
import json
import secrets
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from socketserver import TCPServer

from sublet import clock
from sublet.api.base import Json
from sublet.client import Client
from sublet.dashboard.last_lines import LastLines
from sublet.dashboard.liveness import Liveness
from sublet.dashboard.view import past_the_queue, view
from sublet.views.fetch import LiveClusterState

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:;"
        " frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_REBUILD_SECONDS = 15


class Dashboard(ThreadingHTTPServer):
    def __init__(self, client: Client, namespace: str | None, port: int) -> None:
        self._cluster = client.context or client.api.server
        self._lock = threading.Lock()
        self._state, self._built_at = b"", 0.0
        self._live = LiveClusterState(client.api, namespace, client.namespace)
        self._liveness, self._problem = Liveness(client, self._live), ""
        self._last_lines = LastLines(client.api, self._live.changed.set)
        super().__init__(("127.0.0.1", port), _Handler)
        # Every user of this machine can connect to loopback, so reading the state needs a token.
        self.token = secrets.token_urlsafe(18)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/#token={self.token}"

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's version would wait for a reverse DNS lookup.

    def server_close(self) -> None:
        for part in (self._live, self._liveness, self._last_lines):
            part.stop()
        super().server_close()

    def state(self) -> bytes:
        """Returns the state as JSON.

        It is rebuilt if the cluster has changed, and periodically because GPU-hours grow.
        """
        with self._lock:
            live, problem = self._live, self._liveness.problem
            self._last_lines.ask_for()
            if problem != self._problem:
                live.changed.set()
            if live.changed.is_set() or time.monotonic() > self._built_at + _REBUILD_SECONDS or not self._state:
                live.changed.clear()
                state: Json = {"cluster": self._cluster, "error": problem}
                self._problem, cluster = problem, live.current()
                self._last_lines.ask_for(past_the_queue(cluster))
                state["view"] = view(cluster, clock.now(), self._last_lines.lines) if live.synced else None
                self._state, self._built_at = json.dumps(state).encode(), time.monotonic()
            return self._state


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard

    def do_GET(self) -> None:
        host = self.headers.get("Host", "").rpartition(":")[0] or self.headers.get("Host", "")
        if host not in ("127.0.0.1", "localhost"):  # This guards against DNS rebinding by another site.
            self._answer(HTTPStatus.FORBIDDEN)
        elif found := _FILES.get(self.path.partition("?")[0]):
            self._answer(HTTPStatus.OK, (files(__package__) / "static" / found[0]).read_bytes(), found[1])
        elif self.path != "/state":
            self._answer(HTTPStatus.NOT_FOUND)
        elif not secrets.compare_digest(self.headers.get("X-Token", "").encode(), self.server.token.encode()):
            self._answer(HTTPStatus.FORBIDDEN)
        elif (tag := f'"{hashlib.sha256(state := self.server.state()).hexdigest()}"') == self.headers["If-None-Match"]:
            self._answer(HTTPStatus.NOT_MODIFIED)
        else:
            self._answer(HTTPStatus.OK, state, "application/json", tag)

    def _answer(self, status: HTTPStatus, body: bytes = b"", kind: str = "text/plain", tag: str = "") -> None:
        headers = _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        with suppress(ConnectionError):  # The user has closed the tab.
            self.send_response(status)
            for name, value in (headers | ({"ETag": tag} if tag else {})).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def date_time_string(self, timestamp: float | None = None) -> str:
        """Puts the API server's time in the Date header, from which the page computes ages."""
        return super().date_time_string(clock.now().timestamp())

    def log_message(self, format: str, *args: object) -> None:
        pass

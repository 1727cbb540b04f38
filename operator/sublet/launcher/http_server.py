"""A small HTTP server that runs in the background, on IPv4 and IPv6."""

from __future__ import annotations

import os
import socket
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def reply(self, status: HTTPStatus, body: bytes = b"", content_type: str = "application/octet-stream") -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def read_body(self, max_bytes: int) -> bytes | None:
        """Return the request's body. If it is invalid, send an error response and return None."""
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self.reply(HTTPStatus.LENGTH_REQUIRED)
        elif int(length) > max_bytes:
            self.reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        elif len(body := self.rfile.read(int(length))) < int(length):
            self.reply(HTTPStatus.BAD_REQUEST)
        else:
            return body
        return None

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, because the container's log is for the training's output."""


def serve(handler: type[Handler], port: int, *, max_connections: int, address: str = "") -> int:
    """Serve until the process ends, and return the port. Raise OSError if the port cannot be bound."""
    address = address or os.environ.get("SUBLET_BIND_ADDRESS") or ("::" if socket.has_dualstack_ipv6() else "0.0.0.0")
    server = _Server(address, port, handler, max_connections)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return int(server.server_address[1])


class _Server(socketserver.ThreadingTCPServer):
    """This is not an HTTPServer, because that looks up its own name in DNS before it listens."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address: str, port: int, handler: type[Handler], max_connections: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._slots = threading.Semaphore(max_connections)
        super().__init__((address, port), handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._slots.acquire()  # Further clients wait in the listen backlog.
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore the error. A client that disconnects or stalls affects only itself."""

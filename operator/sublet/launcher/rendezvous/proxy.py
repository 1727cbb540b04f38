"""A proxy from a worker's ranks to the rendezvous store.

Horovod's client cannot send credentials. The ranks therefore talk to their own launcher on loopback, which adds its
credential and forwards the request.
"""

from __future__ import annotations

import os
import socket
import sys
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

from ..gang import Gang
from ..http_server import Handler, serve
from ..process_tree import ProcessTree
from .membership import CREDENTIAL_HEADER
from .store import max_value_bytes

PROXY_ADDRESS = "127.0.0.1"


def serve_proxy(store_host: str, store_port: int, credential: str, gang: Gang) -> int:
    """Run the proxy until the process ends, and return its port."""

    class Proxy(Handler):
        def parse_request(self) -> bool:
            if not super().parse_request():
                return False
            if gang.host_network and not _comes_from_this_worker(self.connection):
                self.reply(HTTPStatus.FORBIDDEN)
                return False
            return True

        def do_GET(self) -> None:
            self._forward(None)

        def do_DELETE(self) -> None:
            self._forward(None)

        def do_PUT(self) -> None:
            if (body := self.read_body(max_value_bytes(gang.workers * gang.ranks_per_worker))) is not None:
                self._forward(body)

        def _forward(self, body: bytes | None) -> None:
            try:
                with closing(HTTPConnection(store_host, store_port, timeout=gang.wait_seconds)) as store:
                    store.request(self.command, self.path, body, {CREDENTIAL_HEADER: credential})
                    response = store.getresponse()
                    status, answer = HTTPStatus(response.status), response.read()
            except (OSError, HTTPException):
                status, answer = HTTPStatus.BAD_GATEWAY, b""
            self.reply(status, answer)

    return serve(Proxy, 0, max_connections=64 + gang.ranks_per_worker, address=PROXY_ADDRESS)


def _comes_from_this_worker(connection: socket.socket) -> bool:
    """Return whether the client descends from this launcher. With hostNetwork, other pods share the loopback."""
    ends = [_as_in_proc(*connection.getpeername()), _as_in_proc(*connection.getsockname())]
    with open("/proc/net/tcp") as table:
        sockets = {f"socket:[{columns[9]}]" for columns in map(str.split, table) if columns[1:3] == ends}
    tree = ProcessTree()
    return any(sockets & _open_files(pid) for pid in tree.descendants(tree.children(os.getpid())))


def _as_in_proc(address: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"


def _open_files(pid: int) -> set[str]:
    files = set()
    with suppress(OSError):  # The process may exit, or close a file, at any moment.
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                files.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return files

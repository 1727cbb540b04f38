"""The HTTP store through which Horovod's Gloo ranks exchange addresses: PUT, GET and DELETE on /scope/key."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from ..errors import LaunchError
from ..http_server import Handler, serve
from .membership import CREDENTIAL_HEADER, Members

# Every other launcher keeps a request for this scope open while it runs, so that worker 0 knows whether the store is
# still needed.
_PRESENCE_SCOPE = "sublet-attendance"
_MAX_PATH_LENGTH = 512


def max_value_bytes(ranks: int) -> int:
    """Return the size limit of one value. A rank publishes one address for each other rank."""
    return 64 * 1024 + 256 * ranks


class Store:
    """The store answers only the gang's own launchers, and is limited to what a gang of this size needs."""

    def __init__(self, workers: int, ranks_per_worker: int) -> None:
        ranks = workers * ranks_per_worker
        self.port = 0
        self.max_keys = 1024 + 64 * ranks
        self.max_value_bytes = max_value_bytes(ranks)
        self.max_bytes = 8 * 1024 * 1024 + 512 * ranks * ranks
        self._max_connections = 64 + workers + ranks
        self._lock = threading.Lock()
        self._scopes: dict[str, dict[str, bytes]] = {}
        self._finished: dict[str, set[str]] = {}
        self._keys = 0
        self._bytes = 0
        self._absent = set(range(1, workers))
        self._connections = 0

    def serve(self, port: int, members: Members) -> None:
        handler = type("Handler", (_StoreHandler,), {"store": self, "members": members})
        try:
            self.port = serve(handler, port, max_connections=self._max_connections)
        except OSError as error:
            raise LaunchError(
                f"The rendezvous store cannot listen on port {port}: {error.strerror}. "
                "Set HOROVOD_GLOO_RENDEZVOUS_PORT in env to a free port."
            ) from error

    def get(self, scope: str, key: str) -> bytes | None:
        with self._lock:
            return self._scopes.get(scope, {}).get(key)

    def put(self, scope: str, key: str, value: bytes) -> bool:
        """Store a value. Return False, and store nothing, if the store would exceed its limits."""
        with self._lock:
            old = self._scopes.get(scope, {}).get(key)
            keys, size = self._keys + (old is None), self._bytes + len(value) - len(old or b"")
            if keys > self.max_keys or size > self.max_bytes:
                return False
            self._scopes.setdefault(scope, {})[key] = value
            self._keys, self._bytes = keys, size
            return True

    def finish(self, scope: str, rank: str) -> None:
        """Handle Horovod's DELETE, which says that a rank is done with a scope. Other ranks may still read its key.

        The scope is emptied once all ranks are done, so that a second `hvd.init()` does not read old addresses.
        """
        with self._lock:
            values = self._scopes.get(scope, {})
            if rank not in values:
                return
            finished = self._finished.setdefault(scope, set())
            finished.add(rank)
            if finished.issuperset(key for key in values if key.isdecimal()):
                self._keys -= len(values)
                self._bytes -= sum(map(len, values.values()))
                del self._scopes[scope], self._finished[scope]

    def absent_workers(self) -> set[int]:
        """Return the workers whose launchers have not connected yet."""
        with self._lock:
            return set(self._absent)

    def has_connections(self) -> bool:
        return self._connections > 0

    @contextmanager
    def connected(self, worker: int) -> Iterator[None]:
        with self._lock:
            self._connections += 1
            self._absent.discard(worker)
        try:
            yield
        finally:
            with self._lock:
                self._connections -= 1


def connect_to_store(host: str, port: int, credential: str, worker: int) -> socket.socket | None:
    """Open a connection that keeps the store running until it is closed. Return None if the store is not up yet."""
    try:
        connection = socket.create_connection((host, port), timeout=5)
    except OSError:
        return None
    # A service mesh accepts connections even for a server that is not running, so wait for a response.
    with suppress(OSError), connection.makefile("rb") as answer:
        headers = f"Host: {host}:{port}\r\n{CREDENTIAL_HEADER}: {credential}\r\n"
        connection.sendall(f"GET /{_PRESENCE_SCOPE}/{worker} HTTP/1.1\r\n{headers}\r\n".encode())
        if answer.readline(100).split()[1:2] == [b"200"]:
            return connection
    connection.close()
    return None


class _StoreHandler(Handler):
    store: Store
    members: Members
    scope: str
    key: str

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        if not self.members.verify(str(self.headers.get(CREDENTIAL_HEADER))):
            self.reply(HTTPStatus.FORBIDDEN)
            return False
        self.scope, _, self.key = self.path[1:].partition("/")
        if not self.key or len(self.path) > _MAX_PATH_LENGTH:
            self.reply(HTTPStatus.BAD_REQUEST)
            return False
        return True

    def do_GET(self) -> None:
        if self.scope == _PRESENCE_SCOPE and self.key.isdecimal():
            self._hold_open(int(self.key))
        elif (value := self.store.get(self.scope, self.key)) is None:
            self.reply(HTTPStatus.NOT_FOUND)
        else:
            self.reply(HTTPStatus.OK, value)

    def do_PUT(self) -> None:
        if (value := self.read_body(self.store.max_value_bytes)) is not None:
            self.reply(
                HTTPStatus.OK if self.store.put(self.scope, self.key, value) else HTTPStatus.INSUFFICIENT_STORAGE
            )

    def do_DELETE(self) -> None:
        self.store.finish(self.scope, self.key)
        self.reply(HTTPStatus.OK)

    def _hold_open(self, worker: int) -> None:
        with self.store.connected(worker):
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            self.connection.settimeout(None)
            # A worker on a dead node never closes its connection, so use TCP keepalive.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
            self.rfile.read(1)

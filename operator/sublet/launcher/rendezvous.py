"""The HTTP store at which Gloo ranks exchange addresses: PUT, GET and DELETE on /scope/key."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

from .errors import LaunchError
from .membership import CREDENTIAL_HEADER, Members
from .serving import Handler, serve

# Each other launcher holds a request for this scope open while it lives, so worker 0 knows who still needs the store.
_ATTENDANCE = "sublet-attendance"
_MAX_PATH_LENGTH = 512


def max_value_bytes(ranks: int) -> int:
    """A rank publishes one address for each other rank."""
    return 64 * 1024 + 256 * ranks


class Store:
    """It answers only the gang's own launchers, and is bounded by what a gang of this size needs."""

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
        self._attending = 0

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
        """Returns False, and stores nothing, if the store would outgrow its bounds."""
        with self._lock:
            old = self._scopes.get(scope, {}).get(key)
            keys, size = self._keys + (old is None), self._bytes + len(value) - len(old or b"")
            if keys > self.max_keys or size > self.max_bytes:
                return False
            self._scopes.setdefault(scope, {})[key] = value
            self._keys, self._bytes = keys, size
            return True

    def finish(self, scope: str, rank: str) -> None:
        """Horovod's DELETE says that a rank is done with a scope, whose other ranks may have yet to read its key.

        The scope is emptied once all are done, so that a second `hvd.init()` does not read old addresses.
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
        """The workers whose launchers have not been here yet."""
        with self._lock:
            return set(self._absent)

    def attended(self) -> bool:
        return self._attending > 0

    @contextmanager
    def attendance(self, worker: int) -> Iterator[None]:
        with self._lock:
            self._attending += 1
            self._absent.discard(worker)
        try:
            yield
        finally:
            with self._lock:
                self._attending -= 1


def attend(host: str, port: int, credential: str, worker: int) -> socket.socket | None:
    """A connection that keeps the store up for as long as it is open, or None if the store is not up yet."""
    try:
        connection = socket.create_connection((host, port), timeout=5)
    except OSError:
        return None
    # A service mesh accepts connections for a server that is not there, so only the answer counts.
    with suppress(OSError), connection.makefile("rb") as answer:
        headers = f"Host: {host}:{port}\r\n{CREDENTIAL_HEADER}: {credential}\r\n"
        connection.sendall(f"GET /{_ATTENDANCE}/{worker} HTTP/1.1\r\n{headers}\r\n".encode())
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
        if not self.members.admit(str(self.headers.get(CREDENTIAL_HEADER))):
            self.reply(HTTPStatus.FORBIDDEN)
            return False
        self.scope, _, self.key = self.path[1:].partition("/")
        if not self.key or len(self.path) > _MAX_PATH_LENGTH:
            self.reply(HTTPStatus.BAD_REQUEST)
            return False
        return True

    def do_GET(self) -> None:
        if self.scope == _ATTENDANCE and self.key.isdecimal():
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
        with self.store.attendance(worker):
            self.send_response(HTTPStatus.OK)
            self.end_headers()
            self.connection.settimeout(None)
            # A worker on a dead node never hangs up.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
            self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
            self.rfile.read(1)

"""Let worker 0 tell the gang's launchers from other pods, without a secret that is stored in Kubernetes.

Each launcher generates a secret, and serves its digest. The first time that worker 0 sees a secret, it fetches the
digest from the DNS name of the worker that the caller claims to be. This does not rely on a request's source address,
which a service mesh or hostNetwork changes.
"""

from __future__ import annotations

import hashlib
import re
import secrets
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

from ..errors import LaunchError
from ..gang import Gang
from ..http_server import Handler, serve

CREDENTIAL_HEADER = "X-Sublet-Credential"

_CREDENTIAL = re.compile(r"([0-9]{1,6}):([0-9]{1,5}):([0-9a-f]{32})")  # worker:port:secret
_DIGEST_PATH = "/sublet-credential-digest"
_TIMEOUT_SECONDS = 3


def new_credential(gang: Gang, store_port: int) -> str:
    """Generate this launcher's credential, and serve its digest until the process ends."""
    secret = secrets.token_hex(16)

    class DigestHandler(Handler):
        def do_GET(self) -> None:
            self.reply(HTTPStatus.OK, _digest(secret))

    port = _required_port(gang, store_port)
    if gang.worker:  # Worker 0 knows its own secret.
        try:
            port = serve(DigestHandler, port, max_connections=16)
        except OSError as error:
            raise LaunchError(
                f"The launcher cannot listen on port {port}: {error.strerror}. "
                "Set HOROVOD_GLOO_RENDEZVOUS_PORT in env to a free port."
            ) from error
    return f"{gang.worker}:{port}:{secret}"


class Members:
    """The launchers whose credentials worker 0 has verified."""

    def __init__(self, gang: Gang, store_port: int, own_credential: str) -> None:
        self._gang = gang
        self._required_port = _required_port(gang, store_port)
        self._known = {_digest(own_credential)}

    def verify(self, credential: str) -> bool:
        if not (parts := _CREDENTIAL.fullmatch(credential)):
            return False
        if _digest(credential) in self._known:
            return True
        worker, port, secret = int(parts[1]), int(parts[2]), parts[3]
        if not (0 < worker < self._gang.workers and 0 < port < 65536 and self._required_port in (0, port)):
            return False
        if _fetch_digest(self._gang.host(worker), port) != _digest(secret):
            return False
        self._known.add(_digest(credential))
        return True


def _required_port(gang: Gang, store_port: int) -> int:
    """Return the port that a member's digest must be on, or 0 for any.

    With hostNetwork, a worker shares its address with other pods, and only its declared ports are its own.
    """
    return store_port if gang.host_network else 0


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def _fetch_digest(host: str, port: int) -> bytes | None:
    try:
        with closing(HTTPConnection(host, port, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("GET", _DIGEST_PATH)
            return connection.getresponse().read(64)
    except (OSError, HTTPException):
        return None

"""Blocking requests to the API server. Unlike the operator's async client, they work inside a notebook's event loop."""

import base64
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

import urllib3

from sublet import __version__, clock
from sublet.api import names
from sublet.api.base import Json, Resource
from sublet.client._kube.connection import Connection, Context, connect
from sublet.client.errors import ApiError, BadInput, CannotConnect, Forbidden, NotFound, SubletError

if TYPE_CHECKING:
    from websocket import WebSocket

_CONNECT_SECONDS, _TIMEOUT_SECONDS = 10, 60
_PAGE_SIZE = 500
_MAX_LINE = 1 << 22
# Only reads are retried, because a write that got no response may still have been applied.
_RETRIES = urllib3.Retry(
    total=3,
    connect=0,
    read=1,
    other=0,
    redirect=False,
    allowed_methods=["GET"],
    status_forcelist=[429],
    raise_on_status=False,
)

Params = Mapping[str, str | int]


def path(version: str, plural: str, namespace: str | None = None, name: str = "", part: str = "") -> str:
    steps = [*(("namespaces", namespace) if namespace else ()), plural, name]
    if unsafe := [step for step in steps if step in (".", "..") or "/" in step or "%" in step]:
        raise BadInput(f"{unsafe[0]!r} is not the name of a Kubernetes object")
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    return "/".join([root, *(quote(step, safe=":", errors="replace") for step in steps if step), *filter(None, [part])])


def path_of(kind: type[Resource], namespace: str | None = None, name: str = "") -> str:
    return path(kind.API_VERSION, kind.PLURAL, namespace, name)


def is_transient(error: SubletError) -> bool:
    """Returns whether the same request may succeed later."""
    return isinstance(error, CannotConnect) or (
        isinstance(error, ApiError) and (error.status == 429 or error.status >= 500)
    )


class Stream:
    """A response that is read line by line. Another thread can interrupt it."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        rest = b""
        try:
            while chunk := self._response.read1(1 << 16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from lines
                if len(rest) > _MAX_LINE:
                    yield rest
                    rest = b""
            yield from filter(None, [rest])
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise CannotConnect(f"the connection to the cluster was lost: {_cause(error)}") from None
        finally:
            self._response.close()

    def interrupt(self) -> None:
        with suppress(OSError, ValueError, RuntimeError):  # The stream has already ended.
            self._response.shutdown()


class Api:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.Lock()
        self.server = context.server
        self._connection: Connection | None = None

    def get(self, where: str, params: Params | None = None) -> Json:
        return self._json(self._send("GET", where, params))

    def create(self, where: str, body: Json, *, dry_run: bool = False) -> Json:
        params = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return self._json(self._send("POST", where, params, body))

    def merge(self, where: str, changes: Json) -> Json:
        return self._json(self._send("PATCH", where, None, changes))

    def delete(self, where: str, uid: str) -> None:
        self._send("DELETE", where, None, {"preconditions": {"uid": uid}, "propagationPolicy": "Background"})

    def pages(self, where: str, params: Params | None = None) -> Iterator[Json]:
        params = {**(params or {}), "limit": _PAGE_SIZE}
        while True:
            yield (page := self.get(where, params))
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    def items(self, where: str, params: Params | None = None) -> Iterator[Json]:
        return (item for page in self.pages(where, params) for item in page["items"])

    def stream(self, where: str, params: Params, idle_timeout: float) -> Stream:
        """Opens a streaming response, which fails if nothing arrives for `idle_timeout` seconds."""
        return Stream(self._send("GET", where, params, idle_timeout=idle_timeout))

    def websocket(self, where: str, query: Sequence[tuple[str, str]], protocols: list[str]) -> "WebSocket":
        """Opens a WebSocket with the same credentials, certificates and proxy as any other request."""
        import websocket

        self.get(where.rpartition("/")[0])  # This renews credentials that have expired.
        connection = self._connect(renew=False)
        tls, proxy = connection.pool.connection_pool_kw, connection.pool.proxy
        options = {"http_no_proxy": ["*"]} if proxy is None else _proxy_options(connection.pool)
        try:
            opened = websocket.create_connection(
                f"ws{self.server.removeprefix('http')}{where}?{urlencode(query, errors='surrogateescape')}",
                timeout=_TIMEOUT_SECONDS,
                header=[f"{name}: {value}" for name, value in connection.headers],
                subprotocols=protocols,
                suppress_origin=True,
                sslopt={"context": tls["ssl_context"]} | {key: tls[key] for key in ["server_hostname"] if tls.get(key)},
                **options,
            )
        except websocket.WebSocketBadStatusException as error:
            raise _api_error(error.status_code, error.resp_body or b"", where) from None
        except (websocket.WebSocketException, OSError) as error:
            raise CannotConnect(f"cannot reach the cluster at {self.server}: {_cause(error)}") from None
        opened.settimeout(None)
        return opened

    def _send(
        self,
        method: str,
        where: str,
        params: Params | None,
        body: Json | None = None,
        idle_timeout: float | None = None,
    ) -> urllib3.BaseHTTPResponse:
        url = self.server + where + (f"?{urlencode(params, errors='replace')}" if params else "")
        for renew in (False, True):  # Tokens rotate, so after a 401 the credentials are loaded again, once.
            try:
                connection = self._connect(renew)
                headers = urllib3.HTTPHeaderDict([("User-Agent", f"sublet/{__version__}"), *connection.headers])
                headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else "application/json"
                asked_at = clock.now()
                response = connection.pool.request(
                    method,
                    url,
                    body=None if body is None else json.dumps(body),
                    headers=headers,
                    timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=idle_timeout or _TIMEOUT_SECONDS),
                    retries=_RETRIES,
                    redirect=False,
                    preload_content=idle_timeout is None,
                )
                _sync_clock(response, asked_at)
                if response.status < 300:
                    return response
                answer = response.data
            except (urllib3.exceptions.HTTPError, ValueError) as error:  # A malformed server URL raises ValueError.
                raise CannotConnect(f"cannot reach the cluster at {self.server}: {_cause(error)}") from None
            if response.status != 401:
                raise _api_error(response.status, answer, where)
        raise CannotConnect(f"the cluster at {self.server} does not accept your credentials; log in again")

    def _connect(self, renew: bool) -> Connection:
        with self._lock:
            if renew or self._connection is None or self._connection.expired:
                self._connection = connect(self._context)
            return self._connection

    def _json(self, response: urllib3.BaseHTTPResponse) -> Json:
        try:
            return dict(json.loads(response.data))
        except (ValueError, TypeError):
            raise CannotConnect(f"what answers at {self.server} is not a Kubernetes API server") from None


def _proxy_options(pool: Any) -> dict[str, Any]:
    login = base64.b64decode(dict(pool.proxy_headers).get("proxy-authorization", "").removeprefix("Basic ")).decode()
    credentials = tuple(login.split(":", 1)) if login else None
    return {"http_proxy_host": pool.proxy.host, "http_proxy_port": pool.proxy.port, "http_proxy_auth": credentials}


def _sync_clock(response: urllib3.BaseHTTPResponse, asked_at: datetime) -> None:
    """Sets `clock.now()` by the response's Date header.

    The client compares times with those in the cluster's objects, and writes times that the operator reads.
    """
    with suppress(ValueError, OverflowError):
        clock.adjust(parsedate_to_datetime(response.headers.get("Date", "")).replace(tzinfo=UTC), asked_at)


def _cause(error: BaseException) -> str:
    while inner := error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None):
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _api_error(status: int, answer: bytes, where: str) -> ApiError:
    try:
        body = json.loads(answer)
        message, named = str(body["message"]), bool((body.get("details") or {}).get("name"))
    except (ValueError, KeyError, TypeError):
        message, named = f"HTTP {status}: {answer[:200].decode(errors='replace').strip()}", False
    if status == 404 and not named and where.startswith(f"/apis/{names.GROUP}/"):
        return ApiError("Sublet is not installed in this cluster, or is too old; `sublet doctor` says more", status)
    return {404: NotFound, 403: Forbidden}.get(status, ApiError)(message, status)

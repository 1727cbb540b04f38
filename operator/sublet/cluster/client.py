"""Sends requests to the API server as plain JSON. Typed client models cost ten times the time and memory."""

import json
import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import aiohttp
from prometheus_client import Counter

from sublet import clock
from sublet.api.base import Json, Resource
from sublet.bounded_http import read_body
from sublet.cluster.fair_limiter import FairLimiter
from sublet.cluster.parsing import loads

_TIMEOUT = aiohttp.ClientTimeout(total=30)
_PAGE_SIZE, _PAGE_BYTES = 500, 8 * 2**20
_MAX_NAME = 253
_WATCH_SECONDS = 240
WATCH_TIMEOUT_SECONDS, CONNECT_SECONDS = _WATCH_SECONDS + 30, 10

Kind = type[Resource]

_COUNTED_APART = ("0", "401", "403", "404", "409", "410", "422", "429")
_REQUESTS = Counter("sublet_api_requests", "Requests to the API server, without watches.", ["method"])
_ERRORS = Counter("sublet_api_errors", "Failed requests and watches, by HTTP status. 0 is no answer.", ["code"])
for _code in (*_COUNTED_APART, "4xx", "5xx"):
    _ERRORS.labels(_code)


class ApiError(Exception):
    """An error response from the API server. Status 0 means that the server could not be reached."""

    def __init__(self, message: str, status: int, reason: str = "", causes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason
        self.causes = frozenset(causes)
        """The codes in the Status object's `details.causes`, such as NamespaceTerminating."""

    @classmethod
    def from_status(cls, code: int, status: Json) -> "ApiError":
        """Reads a Kubernetes Status object."""
        causes = (cause.get("reason", "") for cause in (status.get("details") or {}).get("causes") or ())
        return cls(status.get("message", f"HTTP {code}"), code, status.get("reason", ""), causes)

    @classmethod
    def from_response(cls, code: int, body: bytes) -> "ApiError":
        """Reads an error response, which is not a Status object if it comes from a proxy."""
        with suppress(ValueError, TypeError, AttributeError):
            if "message" in (status := loads(body)):
                return cls.from_status(code, status)
        return cls(f"HTTP {code}: {body[:200].decode(errors='replace')}", code)

    @property
    def transient(self) -> bool:
        return self.status in (0, 401, 429) or self.status >= 500

    @property
    def from_webhook_outage(self) -> bool:
        """Whether an admission webhook may be down.

        A webhook with the longest timeout outlasts the request itself. For a shorter one, the API server returns a
        generic InternalError with no cause code, so only the message tells it from other errors.
        """
        return self.status in (0, 504) or "failed calling webhook" in str(self)

    @property
    def loggable(self) -> str:
        """The message, cut off before any part that could quote the request, which may hold a worker's output."""
        if found := re.match(r".*?(denied (the )?request| is invalid(: [\w.\[\]]+)?)", str(self), re.DOTALL):
            return found[0]
        return f"HTTP {self.status} {self.reason}".strip() if self.status in (400, 422) else str(self)


class _TooLarge(Exception):
    pass


class Client:
    """Limits concurrent requests separately for each namespace, method and kind.

    Admission webhooks are registered by those three, so a webhook that hangs delays only the requests that it applies
    to.
    """

    def __init__(
        self, server: str, session: aiohttp.ClientSession, may_write: Callable[[], bool] = lambda: True
    ) -> None:
        self._server, self._session, self._may_write = server, session, may_write
        self._limiter = FairLimiter(at_once=48, each=16)

    def fence(self) -> None:
        """Raises unless this replica is the leader.

        Every write checks this, because a process can be frozen at any instant and wake up after it has lost its Lease.
        """
        if not self._may_write():
            raise ApiError("this replica is no longer the leader", 409)

    async def get(self, kind: Kind, namespace: str, name: str) -> Json:
        return await self._request("GET", kind, namespace, name)

    async def create(self, kind: Kind, namespace: str, body: Json, *, dry_run: bool = False) -> Json:
        params = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        body = {"apiVersion": kind.API_VERSION, "kind": kind.KIND} | body
        return await self._request("POST", kind, namespace, body=body, params=params)

    async def patch(self, kind: Kind, namespace: str, name: str, operations: list[Json], part: str = "") -> Json:
        return await self._request("PATCH", kind, namespace, name, part, body=operations, form="json-patch+json")

    async def merge(self, kind: Kind, namespace: str, name: str, changes: Json, part: str = "") -> Json:
        return await self._request("PATCH", kind, namespace, name, part, body=changes, form="merge-patch+json")

    async def delete(self, kind: Kind, namespace: str, name: str, options: Json) -> Json:
        return await self._request("DELETE", kind, namespace, name, body=options)

    async def try_eviction(self, kind: Kind, namespace: str, name: str) -> None:
        """Sends an eviction as a dry run. It raises ApiError if a real one would be refused."""
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        await self._request("POST", kind, namespace, name, "eviction", body=body, params={"dryRun": "All"})

    async def select(self, kind: Kind, namespace: str, labels: str = "", *, fields: str = "") -> list[Json]:
        params = {"labelSelector": labels, "fieldSelector": fields}
        items: list[Json] = (await self._request("GET", kind, namespace, params=params))["items"]
        return items

    async def pages(self, kind: Kind, only: tuple[str, str] | None = None) -> AsyncIterator[Json]:
        """Lists a kind page by page. Pages shrink when objects are huge, because 500 would not fit in memory."""
        (namespace, params), size = _selection(only), _PAGE_SIZE
        while True:
            params["limit"] = str(size)
            try:
                max_bytes = _PAGE_BYTES if size > 1 else math.inf
                page = await self._request("GET", kind, namespace, params=params, max_bytes=max_bytes)
            except _TooLarge:
                size = max(1, size // 8)
                continue
            yield page
            if not page["metadata"].get("continue"):
                return
            params["continue"], size = page["metadata"]["continue"], min(_PAGE_SIZE, size + size // 4 + 1)

    async def watch(
        self, kind: Kind, since: int, only: tuple[str, str] | None = None
    ) -> AsyncIterator[tuple[str, Json]]:
        """Yields the events after resource version `since`, until the server ends the watch."""
        namespace, selection = _selection(only)
        timeout = aiohttp.ClientTimeout(total=WATCH_TIMEOUT_SECONDS, sock_connect=CONNECT_SECONDS)
        request = self._session.get(self._url(kind, namespace), params=watch_query(since) | selection, timeout=timeout)
        async with await accepted(request) as response:
            async for event in watch_events(response.content, since):
                yield event

    def _url(self, kind: Kind, namespace: str = "", name: str = "", part: str = "") -> str:
        if name in (".", "..") or len(name) > _MAX_NAME:  # A name that comes from a user's manifest can be any text.
            raise ApiError(f"no {kind.KIND} can have that name", 400)
        root = "api" if kind.API_VERSION == "v1" else "apis"
        steps = [*(("namespaces", namespace) if namespace else ()), kind.PLURAL, name, part]
        return "/".join([self._server, root, kind.API_VERSION, *(quote(step, safe="") for step in steps if step)])

    async def _request(
        self,
        method: str,
        kind: Kind,
        namespace: str,
        name: str = "",
        part: str = "",
        *,
        body: Any = None,
        params: Mapping[str, str] | None = None,
        form: str = "json",
        max_bytes: float = math.inf,
    ) -> Json:
        url, headers = self._url(kind, namespace, name, part), {"Content-Type": f"application/{form}"}
        async with self._limiter.take((namespace, method, kind)):
            if method != "GET":
                self.fence()
            data = None if body is None else json.dumps(body)
            _REQUESTS.labels(method).inc()
            asked_at = clock.now()
            try:
                async with self._session.request(
                    method, url, data=data, params=params, headers=headers, timeout=_TIMEOUT
                ) as response:
                    if date := response.headers.get("Date"):
                        clock.adjust(parsedate_to_datetime(date), asked_at)
                    answer = await read_body(response, max_bytes, _TooLarge())
            except (aiohttp.ClientError, TimeoutError) as error:
                raise _unreachable(error) from error
        if response.status >= 300:
            raise _counted(ApiError.from_response(response.status, answer))
        return _parsed(answer)


def watch_query(since: int) -> dict[str, str]:
    query = {"watch": 1, "allowWatchBookmarks": 1, "resourceVersion": since, "timeoutSeconds": _WATCH_SECONDS}
    return {key: str(value) for key, value in query.items()}


async def accepted(request: Awaitable[aiohttp.ClientResponse]) -> aiohttp.ClientResponse:
    """Returns the response with its body unread, or raises ApiError if the request failed."""
    try:
        response = await request
        if response.status != 200:
            raise _counted(ApiError.from_response(response.status, await response.read()))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _unreachable(error) from error
    return response


async def watch_events(body: aiohttp.StreamReader, since: int) -> AsyncIterator[tuple[str, Json]]:
    """Reads the response to a watch. The first event is always a bookmark, which shows that the watch is open."""
    yield "BOOKMARK", {"metadata": {"resourceVersion": str(since)}}
    try:
        async for line in _lines(body):
            event = _parsed(line)
            if event["type"] == "ERROR":
                status = event["object"]
                raise _counted(ApiError.from_status(status.get("code", 500), status))
            yield event["type"], event["object"]
    except (aiohttp.ClientError, TimeoutError) as error:
        raise _unreachable(error) from error


def _selection(only: tuple[str, str] | None) -> tuple[str, dict[str, str]]:
    return (only[0], {"fieldSelector": f"metadata.name={only[1]}"}) if only else ("", {})


async def _lines(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """Splits a stream into lines. aiohttp's own line reader has a length limit that a large object exceeds."""
    begun: list[bytes] = []
    async for chunk in stream.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, begun = b"".join([*begun, end]), []
            if line:
                yield line
        begun.append(rest)


def _parsed(answer: bytes) -> Json:
    try:
        result: Json = loads(answer)
    except ValueError:
        raise _counted(ApiError("the API server's answer is not JSON", 0)) from None
    return result


def _unreachable(error: Exception) -> ApiError:
    return _counted(ApiError(f"the API server did not answer: {str(error) or type(error).__name__}", 0))


def _counted(error: ApiError) -> ApiError:
    code = str(error.status)
    _ERRORS.labels(code if code in _COUNTED_APART else "4xx" if error.status < 500 else "5xx").inc()
    return error

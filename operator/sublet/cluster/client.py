"""Requests to the API server, as plain JSON. Typed client models cost ten times the time and memory."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

import aiohttp
from prometheus_client import Counter

from sublet import clock
from sublet.api.base import Json, Resource

_TIMEOUT = aiohttp.ClientTimeout(total=30)
_PAGE_SIZE = 500
_WATCH_SECONDS = 240

Kind = type[Resource]

_COUNTED_APART = ("0", "401", "403", "404", "409", "410", "422", "429")
_REQUESTS = Counter("sublet_api_requests", "Requests to the API server, without watches.", ["method"])
_ERRORS = Counter("sublet_api_errors", "Failed requests and watches, by HTTP status. 0 is no answer.", ["code"])
for _code in (*_COUNTED_APART, "4xx", "5xx"):
    _ERRORS.labels(_code)


class ApiError(Exception):
    """A refusal by the API server, or with status 0 a failure to reach it."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status, self.reason = status, reason

    @classmethod
    def from_answer(cls, status: int, answer: bytes) -> "ApiError":
        try:
            body = json.loads(answer)
            return cls(status, body["message"], body.get("reason", ""))
        except (ValueError, KeyError, TypeError):
            return cls(status, f"HTTP {status}: {answer[:200].decode(errors='replace')}")

    @property
    def transient(self) -> bool:
        return self.status in (0, 401, 429) or self.status >= 500


class Client:
    def __init__(
        self, server: str, session: aiohttp.ClientSession, may_write: Callable[[], bool] = lambda: True
    ) -> None:
        self._server, self._session, self._may_write = server, session, may_write

    def fence(self) -> None:
        """Comes before every write, because a process can be frozen at any instant and wake as a former leader."""
        if not self._may_write():
            raise ApiError(409, "this replica is no longer the leader")

    async def get(self, kind: Kind, namespace: str, name: str) -> Json:
        return await self._request("GET", self._url(kind, namespace, name))

    async def create(self, kind: Kind, namespace: str, body: Json, *, dry_run: bool = False) -> Json:
        params = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        body = {"apiVersion": kind.API_VERSION, "kind": kind.KIND} | body
        return await self._request("POST", self._url(kind, namespace), body, params)

    async def patch(self, kind: Kind, namespace: str, name: str, operations: list[Json], part: str = "") -> Json:
        url = self._url(kind, namespace, name, part)
        return await self._request("PATCH", url, operations, content_type="application/json-patch+json")

    async def merge(self, kind: Kind, namespace: str, name: str, changes: Json, part: str = "") -> Json:
        url = self._url(kind, namespace, name, part)
        return await self._request("PATCH", url, changes, content_type="application/merge-patch+json")

    async def delete(self, kind: Kind, namespace: str, name: str, options: Json) -> Json:
        return await self._request("DELETE", self._url(kind, namespace, name), options)

    async def select(self, kind: Kind, namespace: str, labels: str) -> list[Json]:
        items: list[Json] = (await self._request("GET", self._url(kind, namespace), params={"labelSelector": labels}))[
            "items"
        ]
        return items

    async def pages(self, kind: Kind, only: tuple[str, str] | None = None) -> AsyncIterator[Json]:
        url, params = self._collection(kind, only)
        params["limit"] = str(_PAGE_SIZE)
        while True:
            page = await self._request("GET", url, params=params)
            yield page
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def watch(
        self, kind: Kind, since: int, only: tuple[str, str] | None = None
    ) -> AsyncIterator[tuple[str, Json]]:
        """Events after a resource version, until the server ends the watch."""
        params = {"watch": "1", "allowWatchBookmarks": "1", "resourceVersion": since, "timeoutSeconds": _WATCH_SECONDS}
        url, selection = self._collection(kind, only)
        timeout = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, sock_connect=10)
        try:
            async with self._session.get(url, params=_text(params) | selection, timeout=timeout) as response:
                if response.status != 200:
                    raise _counted(ApiError.from_answer(response.status, await response.read()))
                rest = b""
                yield "BOOKMARK", {"metadata": {"resourceVersion": since}}  # it is open
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(json.loads, filter(None, lines)):
                        if event["type"] == "ERROR":
                            status = event["object"]
                            raise _counted(ApiError(status.get("code", 500), status.get("message", "")))
                        yield event["type"], event["object"]
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _unreachable(error) from error

    def _collection(self, kind: Kind, only: tuple[str, str] | None) -> tuple[str, dict[str, str]]:
        if only is None:
            return self._url(kind), {}
        return self._url(kind, only[0]), {"fieldSelector": f"metadata.name={only[1]}"}

    def _url(self, kind: Kind, namespace: str = "", name: str = "", part: str = "") -> str:
        root = "api" if kind.API_VERSION == "v1" else "apis"
        steps = [*(("namespaces", namespace) if namespace else ()), kind.PLURAL, name, part]
        return "/".join([self._server, root, kind.API_VERSION, *(quote(step, safe="") for step in steps if step)])

    async def _request(
        self,
        method: str,
        url: str,
        body: Any = None,
        params: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        if method != "GET":
            self.fence()
        data = None if body is None else json.dumps(body)
        headers = {"Content-Type": content_type}
        _REQUESTS.labels(method).inc()
        asked_at = clock.now()
        try:
            async with self._session.request(
                method, url, data=data, params=params, headers=headers, timeout=_TIMEOUT
            ) as response:
                if date := response.headers.get("Date"):
                    clock.adjust(parsedate_to_datetime(date), asked_at)
                answer = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _unreachable(error) from error
        if response.status >= 300:
            raise _counted(ApiError.from_answer(response.status, answer))
        result: Json = json.loads(answer)
        return result


def _text(params: Mapping[str, object]) -> dict[str, str]:
    return {key: str(value) for key, value in params.items()}


def _unreachable(error: Exception) -> ApiError:
    return _counted(ApiError(0, f"the API server did not answer: {error or type(error).__name__}"))


def _counted(error: ApiError) -> ApiError:
    code = str(error.status)
    _ERRORS.labels(code if code in _COUNTED_APART else "4xx" if error.status < 500 else "5xx").inc()
    return error

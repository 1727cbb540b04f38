"""Prometheus's query API, with every request bounded in time and size."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Annotated, Generic, Literal, TypeVar

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from sublet.bounded_http import read_body

SECONDS = 10
MAX_RESPONSE_BYTES = 16 << 20
_CONNECTIONS = 8

T = TypeVar("T")

_CHECK_URL = "check prometheus.url in Sublet's Helm values"
_CHECK_TOKEN = "check prometheus.tokenSecret in Sublet's Helm values"


class QueryError(Exception):
    """A query failed. The message gives the cause and the cure.

    Tenants can read it, so it quotes nothing that was sent or received.
    """


class Series(BaseModel):
    metric: dict[str, str]
    values: list[tuple[float, float]]
    """Pairs of a Unix time and the value at that time."""


class _Data(BaseModel, Generic[T]):
    result: T


class _Response(BaseModel, Generic[T]):
    status: Literal["success"]
    data: _Data[T]
    warnings: list[str] = []


_Scalar = tuple[float, Annotated[float, Field(ge=0, le=1e10)]]


def range_query(metrics: Iterable[str], labels: Mapping[str, str], seconds: int) -> str:
    # A JSON string is also a PromQL string, except that PromQL has no surrogate pairs.
    matchers = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items()]
    return f'{{__name__=~"{"|".join(metrics)}",{",".join(matchers)}}}[{seconds}s]'


class Api:
    def __init__(self, url: str, token: Callable[[], str] | None) -> None:
        self._url = f"{url.rstrip('/')}/api/v1/query"
        self._token = token
        self._connections = asyncio.Semaphore(_CONNECTIONS)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[aiohttp.ClientSession]:
        """Open a session. One deadline covers the wait for a free connection and all the queries in the block."""
        try:
            async with (
                asyncio.timeout(SECONDS),
                self._connections,
                aiohttp.ClientSession(headers=self._headers()) as http,
            ):
                yield http
        except TimeoutError:
            raise QueryError("Prometheus does not answer in time; check its load, and NetworkPolicies") from None
        except aiohttp.ClientSSLError:
            raise QueryError(f"Prometheus has no certificate that Sublet trusts; {_CHECK_URL}") from None
        except (aiohttp.ClientError, OSError, ValueError):
            raise QueryError(f"Prometheus cannot be reached; {_CHECK_URL}") from None

    async def query(self, http: aiohttp.ClientSession, query: str) -> list[Series]:
        return await self._request(_Response[list[Series]], http, query)

    async def time(self, http: aiohttp.ClientSession) -> float:
        """Return the current Unix time by Prometheus's clock, which is the clock that dates its samples."""
        _, seconds = await self._request(_Response[_Scalar], http, "time()")
        return seconds

    async def _request(self, kind: type[_Response[T]], http: aiohttp.ClientSession, query: str) -> T:
        async with http.get(self._url, params={"query": query}, allow_redirects=False) as response:
            if response.status in (401, 403):
                raise QueryError(f"Prometheus refuses Sublet (HTTP {response.status}); {_CHECK_TOKEN}")
            if response.status != 200:
                cure = _CHECK_URL if response.status < 500 else "check its log"
                raise QueryError(f"Prometheus answers with HTTP {response.status}; {cure}")
            too_large = QueryError("Prometheus sends too many samples; shorten idleAfter or gpuQuietLimit")
            body = await read_body(response, MAX_RESPONSE_BYTES, too_large)
        try:
            answer = kind.model_validate_json(body)
        except ValidationError:
            raise QueryError(f"what answers is not Prometheus; {_CHECK_URL}") from None
        if answer.warnings:
            raise QueryError("Prometheus warns that its answer may be incomplete; check its remote stores")
        return answer.data.result

    def _headers(self) -> dict[str, str]:
        if self._token is None:
            return {}
        try:
            token = self._token().strip()
        except Exception:
            token = ""
        if not (token and token.isascii() and token.isprintable()):
            raise QueryError(f"the token for Prometheus cannot be read; {_CHECK_TOKEN}")
        return {"Authorization": f"Bearer {token}"}

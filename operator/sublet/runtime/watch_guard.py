"""Makes kopf's watches safe to plan from.

By itself, kopf exits when a watch fails in an unusual way or an object is nested too deeply to parse. It does not say
when a list is complete or a watch is down, and it misses what was deleted while a watch had expired. This middleware in
kopf's HTTP session gives its watches the same `Reflector` as Sublet's own.
"""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Iterable
from typing import Any, cast

import aiohttp

from sublet.api.base import Json
from sublet.cluster import reflector
from sublet.cluster.client import ApiError, Client, accepted, watch_events, watch_query
from sublet.cluster.store import Store

log = logging.getLogger(__name__)


class WatchGuard:
    def __init__(self, client: Client, stores: Iterable[Store[Any]]) -> None:
        self._reflectors: dict[str, reflector.Reflector] = {}
        self._must_name: dict[str, set[str]] = {"/apis": set()}
        """What the answer must contain, for each path of API discovery."""
        for store in stores:
            self._reflectors[store.kind.PLURAL] = reflector.Reflector(client, store)
            self._must_name["/apis"].add(store.kind.API_VERSION)
            self._must_name.setdefault(f"/apis/{store.kind.API_VERSION}", set()).add(store.kind.PLURAL)

    async def __call__(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Repeats a request until it succeeds. That is safe because kopf only reads."""
        if "watch" in request.url.query:
            return await _watch(self._reflectors[request.url.name], request, send)
        names = {name for path, each in self._must_name.items() if request.url.path.endswith(path) for name in each}
        return await _discover(names, request, send)


async def _watch(
    source: reflector.Reflector, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Opens the watch where the store's contents end.

    kopf asks for the existing objects as the watch's first events. A list puts them in the store instead, because kopf
    would start a task for each.
    """
    while True:
        try:
            since = await source.resume()
            request.url = request.url.with_query(watch_query(since))
            response = await accepted(send(request))
        except ApiError as error:
            await source.recover(error)
        else:
            events = source.track(watch_events(response.content, since))
            response.content = cast(aiohttp.StreamReader, _CheckedBody(response.content, events))
            return response


async def _discover(
    names: set[str], request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Waits for an answer that contains `names`. kopf looks for its kinds only once, when it starts."""
    while True:
        try:
            response = await accepted(send(request))
            answer = await response.text()
        except (ApiError, aiohttp.ClientError) as error:
            log.warning("Cannot read %s: %s", request.url.path, error)
        else:
            if not (missing := sorted(name for name in names if f'"{name}"' not in answer)):
                return response
            log.warning("The API server does not have %s; %s", missing[0], reflector.INSTALL_THE_CRDS)
        await asyncio.sleep(reflector.RETRY_SECONDS)


class _CheckedBody:
    """The body of a watch as kopf reads it: events that have already been parsed safely, and no errors."""

    def __init__(self, body: aiohttp.StreamReader, events: AsyncIterator[tuple[str, Json]]) -> None:
        self._body, self._events = body, events

    def __getattr__(self, name: str) -> object:
        return getattr(self._body, name)

    async def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        async for event, raw in self._events:
            yield json.dumps({"type": event, "object": raw}).encode() + b"\n"

"""Keeps a store up to date by listing and watching its kind, like client-go's Reflector."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from typing import Any, NoReturn

from sublet.api.base import Json
from sublet.cluster.client import ApiError, Client
from sublet.cluster.store import Store

log = logging.getLogger(__name__)

RETRY_SECONDS, _LOOK_AGAIN_SECONDS = 2, 30
INSTALL_THE_CRDS = "install the CRDs with `kubectl apply -f crds/`"


class Reflector:
    """Knows where a store's next watch must begin. It lists again only if the server cannot resume the watch."""

    def __init__(self, client: Client, store: Store[Any]) -> None:
        self._client, self._store = client, store
        self._version: int | None = None

    async def resume(self) -> int:
        """Returns the resource version to watch from, after filling the store from a list if that is needed."""
        if self._version is None:
            items, version = [], 0
            async for page in self._client.pages(self._store.kind, self._store.only):
                version = int(page["metadata"]["resourceVersion"])
                items += [item for raw in page["items"] if (item := self._store.parse_unless_cached(raw))]
            self._store.unavailable = None
            self._store.replace(items, version)
            self._version = version
        return self._version

    async def track(self, watch: AsyncIterator[tuple[str, Json]]) -> AsyncIterator[tuple[str, Json]]:
        """Yields a watch's events until it ends or fails. The caller must put them in the store."""
        try:
            async for event, raw in watch:
                self._store.behind_since = None
                self._version = int(raw["metadata"]["resourceVersion"])
                yield event, raw
        except ApiError as error:
            await self.recover(error)

    async def recover(self, error: ApiError) -> None:
        """Marks the store as behind, and returns when it is time to try again."""
        if self._store.optional and error.status in (403, 404):
            await self._do_without("may not be read by Sublet" if error.status == 403 else "is not served")
            return
        self._store.behind_since = self._store.behind_since or time.monotonic()
        # The version is either too old, or newer than the server's, as it is after etcd has been restored.
        if error.status == 410 or "ResourceVersionTooLarge" in error.causes:
            self._version = None
        else:
            cure = f"; {INSTALL_THE_CRDS}" if error.status == 404 else ""
            log.warning("Cannot watch %s: %s%s", self._store.kind.PLURAL, error, cure)
            await asyncio.sleep(RETRY_SECONDS)

    async def _do_without(self, why: str) -> None:
        """Empties the store of an optional kind that cannot be read, and waits before the next try."""
        store, self._version = self._store, None
        store.behind_since = None
        if store.unavailable != (why := f"{store.kind.API_VERSION} {store.kind.PLURAL} {why}"):
            log.info("Going on without this: %s", why)
            store.unavailable = why
            store.clear()
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)


async def follow(client: Client, store: Store[Any]) -> NoReturn:
    reflector = Reflector(client, store)
    while True:
        try:
            since = await reflector.resume()
        except ApiError as error:
            await reflector.recover(error)
            continue
        async for event, raw in reflector.track(client.watch(store.kind, since, store.only)):
            if event != "BOOKMARK":
                store.observe(event, raw)

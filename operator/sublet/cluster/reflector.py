"""Keeps a store up to date by listing and watching its kind, like client-go's Reflector."""

import asyncio
import logging
import time
from typing import Any, NoReturn

from sublet.cluster.client import ApiError, Client
from sublet.cluster.store import Store

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


async def follow(client: Client, store: Store[Any]) -> NoReturn:
    """Lists once, and then watches. It lists again only if the server cannot resume the watch."""
    version: int | None = None
    while True:
        try:
            if version is None:
                version = await _relist(client, store)
            async for event, raw in client.watch(store.kind, version, store.only):
                store.behind_since = None
                version = int(raw["metadata"]["resourceVersion"])
                if event != "BOOKMARK":
                    store.observe(event, raw)
        except ApiError as error:
            store.behind_since = store.behind_since or time.monotonic()
            # The version is either too old, or newer than the server's, as it is after etcd has been restored.
            if error.status == 410 or "ResourceVersionTooLarge" in error.causes:
                version = None
            else:
                cure = "; install the CRDs with `kubectl apply -f crds/`" if error.status == 404 else ""
                log.warning("Cannot watch %s: %s%s", store.kind.PLURAL, error, cure)
                await asyncio.sleep(_RETRY_SECONDS)


async def _relist(client: Client, store: Store[Any]) -> int:
    items, version = [], 0
    async for page in client.pages(store.kind, store.only):
        version = int(page["metadata"]["resourceVersion"])
        items += [item for raw in page["items"] if (item := store.parse_unless_cached(raw))]
    store.replace(items, version)
    return version

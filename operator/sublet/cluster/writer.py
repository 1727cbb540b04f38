"""Writes objects, and stores each response in the cache.

The next cycle therefore sees Sublet's own changes, even if the watch is behind.
"""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sublet import clock
from sublet.api.base import Json, Model, OwnerReference, Resource
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import Event, PriorityClass
from sublet.cluster.parsing import read
from sublet.cluster.store import Store, T
from sublet.text import printable

log = logging.getLogger(__name__)

_RETRY_PAUSES = (0.1, 0.2, 0.5, 1, 2)
# This is less than a hung webhook takes to fail. A gang that retried through several such failures would hold its GPUs
# all that time.
_RETRY_FOR_SECONDS = 8
_CLASS_IS_NEW_FOR_SECONDS = 5


@dataclass(frozen=True)
class NewEvent:
    """An Event to record."""

    reason: str
    message: str
    warning: bool = False


class Writer:
    def __init__(self, client: Client, cache: Cache) -> None:
        self.client, self._cache = client, cache
        self._classes_made_at: dict[str, float] = {}

    async def create(self, kind: type[T], namespace: str, body: Json) -> T:
        made = self._keep(kind, await self.client.create(kind, namespace, body))
        if isinstance(made, PriorityClass):
            self._classes_made_at[made.name] = time.monotonic()
        return made

    async def ensure(self, kind: type[Resource], namespace: str, body: Json) -> None:
        """Creates an object unless it exists, with retries. The object's name must determine its content."""
        deadline = time.monotonic() + _RETRY_FOR_SECONDS
        for pause in (*_RETRY_PAUSES, None):
            try:
                await self._create_or_find(kind, namespace, body)
                return
            except ApiError as error:
                if pause is None or time.monotonic() > deadline or not self._may_pass(error, body):
                    raise
            await asyncio.sleep(pause)

    def _may_pass(self, error: ApiError, body: Json) -> bool:
        """Whether a refusal to create `body` may not last.

        Admission reads PriorityClasses from a cache, so for a moment it forbids a pod that names a new one.
        """
        made_at = self._classes_made_at.get(body.get("spec", {}).get("priorityClassName"), -math.inf)
        names_a_new_class = time.monotonic() < made_at + _CLASS_IS_NEW_FOR_SECONDS
        return error.transient or error.status == 409 or (error.status == 403 and names_a_new_class)

    async def _create_or_find(self, kind: type[Resource], namespace: str, body: Json) -> None:
        try:
            await self.create(kind, namespace, body)
        except ApiError as error:
            name = body["metadata"]["name"]
            if error.reason == "AlreadyExists":
                # An earlier response was lost, and the watch may not have delivered the object yet.
                if self._store_of(kind):
                    self._keep(kind, await self.client.get(kind, namespace, name))
            # Admission runs before the name is checked, so a quota that this very object fills answers 403.
            elif error.status != 403 or not await self._find(kind, namespace, name):
                raise

    async def _find(self, kind: type[Resource], namespace: str, name: str) -> bool:
        try:
            self._keep(kind, await self.client.get(kind, namespace, name))
        except ApiError as error:
            if error.transient:
                raise
            return False
        return True

    async def patch(self, item: T, operations: list[Json], part: str = "") -> T:
        """Fails with 409 if the object has changed since it was cached."""
        unchanged = {"op": "replace", "path": "/metadata/resourceVersion", "value": str(item.metadata.resource_version)}
        try:
            answer = await self.client.patch(type(item), item.namespace, item.name, [unchanged, *operations], part)
        except ApiError as error:
            if error.status == 404:
                self._forget(item)
            raise
        return self._keep(type(item), answer)

    async def annotate(self, item: T, annotations: Mapping[str, str | None]) -> T:
        """Sets or removes annotations with a merge patch, because the cache holds only some of an object's."""
        return await self.merge(item, {"metadata": {"annotations": dict(annotations)}})

    async def merge(self, item: T, changes: Json, part: str = "") -> T:
        """Changes the object with this uid, whatever else has changed in it since it was cached."""
        changes = changes | {"metadata": changes.get("metadata", {}) | {"uid": item.uid}}
        return self._keep(type(item), await self.client.merge(type(item), item.namespace, item.name, changes, part))

    async def set_status(self, item: T, status: Model) -> T:
        return await self.patch(item, [{"op": "add", "path": "/status", "value": status.dump()}], "status")

    async def delete(self, item: Resource, grace_seconds: int | None = None) -> None:
        """Deletes the object with this uid, and never a newer object of the same name."""
        options: Json = {"preconditions": {"uid": item.uid}, "propagationPolicy": "Background"}
        if grace_seconds is not None:
            options["gracePeriodSeconds"] = grace_seconds
        try:
            answer = await self.client.delete(type(item), item.namespace, item.name, options)
        except ApiError as error:
            # Any other conflict leaves it there, and forgetting it would leak what it holds.
            if error.status != 404 and not (error.status == 409 and await self._is_gone(item)):
                raise
            answer = {}
        if answer.get("metadata", {}).get("deletionTimestamp"):
            self._keep(type(item), answer)
        else:
            self._forget(item)

    async def _is_gone(self, item: Resource) -> bool:
        """Tells a failed uid precondition from other conflicts, for which the API server gives the same reason.

        It lists by name, because Sublet may list every kind that it deletes, but may not get them all.
        """
        found = await self.client.select(type(item), item.namespace, fields=f"metadata.name={item.name}")
        return all(each["metadata"]["uid"] != item.uid for each in found)

    async def record(self, namespace: str, subject: OwnerReference, event: NewEvent) -> None:
        fields = {"kind": subject.kind, "namespace": namespace, "name": subject.name, "reason": event.reason}
        # The message is not logged. It can quote a worker's or a notebook's output, which is private to its namespace.
        log.info("%s %s/%s: %s", *fields.values(), extra={"fields": fields})
        now = clock.now().strftime("%Y-%m-%dT%H:%M:%SZ")
        body = {
            "metadata": {"generateName": f"{subject.name[:50].rstrip('.-')}-"},
            "involvedObject": subject.replace(controller=None).dump() | {"namespace": namespace},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": printable(event.message),
            "source": {"component": "sublet"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self.client.create(Event, namespace, body)
        except ApiError as error:  # Raising would repeat the step that the Event reports.
            log.warning("Cannot record an event in %s: %s", namespace, error.loggable)

    def _keep(self, kind: type[T], raw: Json) -> T:
        item = read(kind, raw)
        if store := self._store_of(kind):
            store.put(item)
        return item

    def _store_of(self, kind: type[Resource]) -> Store[Any] | None:
        """The store that caches all objects of this kind. The ConfigMap store does not: it holds only the policy."""
        store = self._cache.stores.get(kind)
        return store if store and store.only is None else None

    def _forget(self, item: Resource) -> None:
        if store := self._store_of(type(item)):
            store.forget(item.namespace, item.name, item.uid)

"""Stores GPU-hours in GpuUsage objects, where they survive a restart and each namespace can read its own."""

import asyncio
import logging
from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NoReturn

from pydantic import ValidationError

from sublet.accounting.allocations import Allocations
from sublet.accounting.gpu_hours import GpuHours, NamespaceMonth
from sublet.api import GpuUsage
from sublet.api.usage import UsageStatus
from sublet.cluster.client import ApiError, Client
from sublet.cluster.fair_limiter import FairLimiter
from sublet.cluster.parsing import read
from sublet.cluster.workqueue import WorkQueue

log = logging.getLogger(__name__)

_SAVE_EVERY_SECONDS = 5
_RETRY_SECONDS = 30


class GpuHoursWriter:
    def __init__(self, client: Client, tasks: WorkQueue, namespaces: Container[str] | None = None) -> None:
        self._client, self._tasks, self._namespaces = client, tasks, namespaces
        self._limiter = FairLimiter(at_once=4, each=1)
        self._gpu_hours: GpuHours | None = None

    def observe(self, held: Allocations, now: datetime) -> None:
        if self._gpu_hours:
            self._gpu_hours.observe(held, now)

    async def run(self) -> NoReturn:
        """Loads the stored hours, and then saves changes. Nothing waits for this, so an error never delays a job."""
        while True:
            try:
                self._gpu_hours = gpu_hours = self._gpu_hours or GpuHours(await self._load())
                await asyncio.sleep(_SAVE_EVERY_SECONDS)
                for key in sorted(gpu_hours.unsaved):
                    self._tasks.start(f"GpuUsage {'/'.join(key)}", partial(self._save, gpu_hours, key), wake=False)
            except ApiError as error:
                log.warning("Cannot keep count of GPU-hours for now: %s", error)
                await asyncio.sleep(_SAVE_EVERY_SECONDS if error.transient else _RETRY_SECONDS)
            except Exception:
                log.exception("Cannot keep count of GPU-hours")
                await asyncio.sleep(_RETRY_SECONDS)

    async def _load(self) -> dict[NamespaceMonth, UsageStatus]:
        stored = {}
        async for page in self._client.pages(GpuUsage):
            for raw in page["items"]:
                with suppress(ValidationError):
                    usage = read(GpuUsage, raw)
                    if usage.name == usage.spec.month and (
                        self._namespaces is None or usage.namespace in self._namespaces
                    ):
                        stored[usage.namespace, usage.name] = usage.status
        return stored

    async def _save(self, gpu_hours: GpuHours, key: NamespaceMonth) -> None:
        try:
            async with self._limiter.take(key[0]):
                status = gpu_hours.statuses[key]
                await self._write(*key, status)
        except ApiError as error:
            if error.transient:
                raise
            if error.status == 404 or "NamespaceTerminating" in error.causes:  # The namespace is gone.
                gpu_hours.forget(key)
                return
            log.warning("Cannot write the GpuUsage %s/%s: %s", *key, error)  # The next change retries.
        if gpu_hours.statuses.get(key) is status:
            gpu_hours.unsaved.discard(key)

    async def _write(self, namespace: str, month: str, status: UsageStatus) -> None:
        operations = [{"op": "add", "path": "/status", "value": status.dump()}]
        try:
            await self._client.patch(GpuUsage, namespace, month, operations, "status")
        except ApiError as error:
            if error.status != 404:
                raise
            await self._client.create(GpuUsage, namespace, {"metadata": {"name": month}, "spec": {"month": month}})
            await self._client.patch(GpuUsage, namespace, month, operations, "status")

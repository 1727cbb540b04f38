"""Sublet's kopf handlers.

kopf starts and stops the operator, answers its liveness probe, and watches GpuTrainingJobs and NotebookGpuQuotas. The
event handlers only update the cache, which wakes the loop, because the planner decides about all objects together.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, cast

import kopf

from sublet.api import GpuTrainingJob, NotebookGpuQuota
from sublet.api.base import Json
from sublet.cluster.cache import Cache
from sublet.cluster.client import CONNECT_SECONDS, WATCH_TIMEOUT_SECONDS, Client
from sublet.cluster.connection import Connection
from sublet.runtime.watch_guard import WatchGuard

WATCHED_BY_KOPF = (GpuTrainingJob, NotebookGpuQuota)

_registry = kopf.OperatorRegistry()


@dataclass
class Operator:
    """What the handlers share. kopf passes it to each of them as `memo`."""

    connection: Connection
    client: Client
    cache: Cache
    work: Callable[[], Awaitable[object]]
    """Runs everything that kopf does not, until it is cancelled."""
    stalled: Callable[[], str | None]
    """Returns why the process should be restarted, if it should."""
    task: asyncio.Future[object] = field(init=False)
    stop: asyncio.Event = field(default_factory=asyncio.Event)


@kopf.on.startup(registry=_registry)
async def start(memo: Any, **_: Any) -> None:
    memo.task = asyncio.ensure_future(memo.work())
    memo.task.add_done_callback(lambda _task: memo.stop.set())  # kopf does not supervise the tasks of its handlers.


@kopf.on.cleanup(registry=_registry)
async def clean_up(memo: Any, **_: Any) -> None:
    memo.task.cancel()
    await asyncio.wait([memo.task])


@kopf.on.login(registry=_registry)
async def log_in(memo: Any, **_: Any) -> kopf.AiohttpSession:
    guard = WatchGuard(memo.client, [memo.cache.stores[kind] for kind in WATCHED_BY_KOPF])
    return kopf.AiohttpSession(server=memo.connection.server, aiohttp_session=memo.connection.session(guard))


@kopf.on.event(GpuTrainingJob.API_VERSION, GpuTrainingJob.PLURAL, registry=_registry)
async def job_changed(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.cache.jobs.observe(event["type"], cast(Json, event["object"]))


@kopf.on.event(NotebookGpuQuota.API_VERSION, NotebookGpuQuota.PLURAL, registry=_registry)
async def quota_changed(event: kopf.RawEvent, memo: Any, **_: Any) -> None:
    memo.cache.notebook_quotas.observe(event["type"], cast(Json, event["object"]))


@kopf.on.probe(id="planning", registry=_registry, errors=kopf.ErrorsMode.PERMANENT)
async def probe(memo: Any, **_: Any) -> bool:
    if problem := memo.stalled():
        raise kopf.PermanentError(problem)
    return True


async def serve(operator: Operator, liveness_endpoint: str) -> None:
    """Runs until SIGTERM or SIGINT. If the operator's work fails, this stops kopf and raises the error."""
    for noisy in ("kopf.objects", "kopf.activities", "kopf._core", "aiohttp.access"):
        logging.getLogger(noisy).setLevel(logging.WARNING)
    await kopf.operator(
        registry=_registry,
        settings=_settings(),
        memo=operator,
        standalone=True,  # Replicas use a Lease, and not kopf's peering.
        clusterwide=True,
        liveness_endpoint=liveness_endpoint,
        stop_flag=operator.stop,
    )
    if not operator.task.cancelled():
        operator.task.result()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # kopf then needs no access to CRDs or namespaces.
    settings.posting.enabled = False  # Sublet writes its own Events.
    settings.watching.initial_streaming = True  # kopf then leaves the list to WatchGuard.
    settings.watching.inactivity_timeout = WATCH_TIMEOUT_SECONDS
    settings.watching.connect_timeout = CONNECT_SECONDS
    settings.networking.request_timeout = None  # WatchGuard repeats discovery for as long as it takes.
    settings.queueing.idle_timeout = 0.1  # kopf keeps a task for each object until this long after its last event.
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.persistence.finalizer = ""  # No object can have this finalizer, so kopf never writes to remove it.
    return settings


class _NoDiffs(kopf.DiffBaseStorage):
    """Stops kopf from copying each event's object for a comparison that no handler needs."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass

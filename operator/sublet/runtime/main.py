"""Puts the operator together, and runs the controllers while this replica leads."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import aiohttp
import prometheus_client
from yarl import URL

from sublet.accounting.fair_share_history import FairShareHistory
from sublet.accounting.writer import GpuHoursWriter
from sublet.cluster.cache import Cache
from sublet.cluster.client import Client
from sublet.cluster.connection import Connection
from sublet.cluster.reflector import follow
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.jobs.builder.pods import Images
from sublet.jobs.controller import JobController
from sublet.notebooks.controller import NotebookController
from sublet.other_pods.controller import OtherPodsController
from sublet.runtime import handlers, metrics
from sublet.runtime.cluster_status import ClusterStatusWriter
from sublet.runtime.leader_election import Leadership
from sublet.runtime.loop import Loop
from sublet.runtime.settings import Settings
from sublet.runtime.webhook.server import WebhookServer

log = logging.getLogger(__name__)

# The cache holds millions of objects without cycles, and a full collection takes seconds.
GC_THRESHOLDS = 50_000, 20, 100
_STALLED_AFTER_SECONDS = 60
_CUT_OFF_FOR_SECONDS = 300
_POLL_SECONDS = 0.1
_PAUSE_AFTER_FAULT_SECONDS = 5

Part = Coroutine[Any, Any, Any]


async def run(settings: Settings) -> None:
    """Runs until SIGTERM or SIGINT. Controllers that fail are restarted, and any other failure ends the process."""
    gc.set_threshold(*GC_THRESHOLDS)
    connection = await Connection.load(settings.kubeconfig)
    # The Lease has connections of its own, so that no amount of work can hold up its renewal.
    async with connection.session() as session, connection.session() as for_lease:
        cache, client = Cache(settings.policy, settings.namespaces), Client(connection.server, session)
        leadership = Leadership(Client(connection.server, for_lease), settings.lease)
        runner = _LeaderRunner(settings, cache, Client(connection.server, session, leadership.is_leader), leadership)
        address = settings.address or every_address(connection.server)
        if settings.metrics_port:
            prometheus_client.start_http_server(settings.metrics_port, address)

        async def work() -> None:
            parts: list[Part] = [
                follow(client, store) for kind, store in cache.stores.items() if kind not in handlers.WATCHED_BY_KOPF
            ]
            if prometheus := settings.integrations.prometheus:
                parts.append(metrics.check_gpu_metrics(prometheus.client()))
            if settings.webhook_configuration:
                server = WebhookServer(client, cache, settings.webhook_configuration)
                parts.append(server.run(settings.address, settings.webhook_port))
            try:
                await _run_alongside(parts, runner.run())
            finally:
                await leadership.resign()

        liveness = URL.build(scheme="http", host=address, port=settings.health_port, path="/healthz")
        await handlers.serve(handlers.Operator(connection, client, cache, work, runner.stalled), str(liveness))


def every_address(api_server: str) -> str:
    """The wildcard address of the cluster's primary IP family, in which the kubelet probes a pod."""
    return "::" if ":" in (URL(api_server).host or "") else "0.0.0.0"


async def _run_alongside(parts: list[Part], main: Part) -> None:
    async with asyncio.TaskGroup() as group:
        running = [group.create_task(part) for part in parts]
        await main
        for task in running:
            task.cancel()


class _LeaderRunner:
    """Runs the controllers while this replica leads.

    Each term starts with new controllers, because what the old ones remembered may be stale after another leader has
    acted.
    """

    def __init__(self, settings: Settings, cache: Cache, client: Client, leadership: Leadership) -> None:
        self._settings, self._cache, self._client, self._leadership = settings, cache, client, leadership
        self._loop: Loop | None = None

    def stalled(self) -> str | None:
        if self._loop and time.monotonic() - self._loop.cycled_at > _STALLED_AFTER_SECONDS:
            return "the planning loop has stalled"
        stuck = [
            store.kind.PLURAL for store in self._cache.stores.values() if store.seconds_behind > _CUT_OFF_FOR_SECONDS
        ]
        return f"the watch on {stuck[0]} has stalled" if stuck else None

    async def run(self) -> None:
        await _until(lambda: self._cache.synced)  # A replica competes for the Lease only once it could act.
        await _run_alongside([self._leadership.run()], self._serve())

    async def _serve(self) -> NoReturn:
        while True:
            await _until(self._leadership.is_leader)
            log.info("This replica now acts")
            try:
                await self._act()
            except Exception:  # Exiting would also take down the webhook, which enforces the notebooks' caps.
                log.exception("Planning failed, and starts afresh")
                await asyncio.sleep(_PAUSE_AFTER_FAULT_SECONDS)
            else:
                log.warning("This replica could not renew its Lease in time, and has stopped acting")

    async def _act(self) -> None:
        settings, cache, client, is_leader = self._settings, self._cache, self._client, self._leadership.is_leader
        writer, tasks = Writer(client, cache), WorkQueue(cache.changed.set)
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http:
            defaults = settings.integrations.worker_defaults
            images = Images(settings.workload_registry, settings.workload_tag, settings.storage_image, defaults)
            jobs = JobController(cache, writer, tasks, http, images)
            notebooks = NotebookController(cache, settings.integrations.dependencies(writer, http), tasks)
            usage, gpu_hours = FairShareHistory(client, cache), GpuHoursWriter(client, tasks, settings.namespaces)
            other_pods = OtherPodsController(cache, writer, tasks, images.storage)
            cluster_status = ClusterStatusWriter(client, cache, tasks, images)
            self._loop = Loop(cache, jobs, notebooks, other_pods, usage, gpu_hours, cluster_status)
            parts: list[Part] = [self._loop.run(is_leader), gpu_hours.run()]
            parts += [usage.run(*settings.policy)] if settings.policy else []
            try:
                await _run_alongside(parts, _until(lambda: not is_leader()))
            finally:
                self._loop = None
                metrics.STATE.clear()
                await tasks.cancel()


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():  # noqa: ASYNC110 - a lease runs out without any event
        await asyncio.sleep(_POLL_SECONDS)

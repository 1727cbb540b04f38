"""The operator's one loop. Each cycle builds a snapshot from the cache, plans, and starts the resulting writes."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NoReturn

from sublet import clock
from sublet.accounting.allocations import current_allocations
from sublet.accounting.fair_share_history import FairShareHistory
from sublet.accounting.writer import GpuHoursWriter
from sublet.cluster.cache import Cache
from sublet.cluster.error_log import ErrorLog
from sublet.cluster.pod import Pod
from sublet.jobs.controller import JobController
from sublet.notebooks.controller import NotebookController
from sublet.other_pods.controller import OtherPodsController
from sublet.planner.constraints import Resources
from sublet.planner.model import Snapshot
from sublet.runtime import metrics
from sublet.runtime.cluster_status import ClusterStatusWriter
from sublet.runtime.planning import POLICY_UNREADABLE, GuardedPlanner, standstill
from sublet.snapshot.builder import SnapshotBuilder
from sublet.snapshot.requirements_cache import RequirementsCache

_TICK_SECONDS = 1.0  # A cycle runs at least this often, because deadlines pass without any event.
_QUICK_SECONDS, _SENT_WITHIN_SECONDS = 0.01, 0.001
_MIN_REST_SECONDS, _LONG_REST_SECONDS = 0.002, 0.15
_SHORT_QUEUE = 200
_WARM_UP_PODS, _WARM_UP_JOBS, _WARM_UP_REST_SECONDS = 2000, 400, 0.02


class _PeriodicWork:
    """Schedules work that a cycle can skip, so that it takes at most `share` of the time."""

    def __init__(self, share: float, least_seconds: float = 0) -> None:
        self._share, self._least, self._next = share, least_seconds, 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    def took(self, seconds: float) -> None:
        self._next = time.monotonic() + min(10.0, max(self._least, seconds / self._share))


class Loop:
    def __init__(
        self,
        cache: Cache,
        jobs: JobController,
        notebooks: NotebookController,
        other_pods: OtherPodsController,
        history: FairShareHistory,
        gpu_hours: GpuHoursWriter,
        cluster_status: ClusterStatusWriter | None = None,
    ) -> None:
        self._cache, self._jobs, self._notebooks, self._other_pods = cache, jobs, notebooks, other_pods
        self._history, self._gpu_hours, self._cluster_status = history, gpu_hours, cluster_status
        self._errors = ErrorLog()
        self._planner = GuardedPlanner(self._errors)
        self._requirements = RequirementsCache()
        self._explaining, self._counting = _PeriodicWork(share=0.1), _PeriodicWork(share=0.02, least_seconds=0.9)
        self.cycled_at = time.monotonic()

    async def run(self, is_leader: Callable[[], bool]) -> NoReturn:
        def may_act() -> bool:
            return self._cache.current and self._history.loaded and is_leader()

        await self.warm_up()
        while True:
            if may_act() and self._jobs.start_dry_runs(clock.now()):
                await asyncio.sleep(_SENT_WITHIN_SECONDS)  # Let them be sent, to run during the cycle.
            began = time.monotonic()
            self._cache.changed.clear()
            if may_act():
                with metrics.CYCLE.time():
                    self.cycle(clock.now())
            self.cycled_at = time.monotonic()
            await asyncio.sleep(_rest(self.cycled_at - began))
            await self._jobs.launches.wait_for_launches()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):  # Python 3.11's wait_for can swallow a cancellation.
                    await self._cache.changed.wait()

    async def warm_up(self) -> None:
        """Reads the cluster in parts. In a large one, a first cycle that read it all would outlast the Lease."""
        while self._requirements.read_some(self._cache, clock.now(), _WARM_UP_PODS):
            await self._pause()
        jobs = list(self._cache.jobs)
        for start in range(0, len(jobs), _WARM_UP_JOBS):
            builder = SnapshotBuilder(self._cache, self._requirements, clock.now())
            self._jobs.add_to_snapshot(builder, jobs[start : start + _WARM_UP_JOBS])
            await self._pause()

    async def _pause(self) -> None:
        self.cycled_at = time.monotonic()
        await asyncio.sleep(_WARM_UP_REST_SECONDS)

    def cycle(self, now: datetime) -> None:
        """Never yields, so the cache cannot change during a cycle.

        An exception in any step after the snapshot leaves the other steps to run. Without a snapshot nothing is safe to
        do, so an exception that the controllers have not confined to one object is raised, and they start afresh.
        """
        others = self._other_pods
        builder = SnapshotBuilder(self._cache, self._requirements, now, others.lessons(now))
        self._jobs.add_to_snapshot(builder)
        self._notebooks.add_to_snapshot(builder)
        snapshot = builder.snapshot()
        with self._errors.isolating("the fair-share history"):
            snapshot = replace(snapshot, usage=self._history.observe(snapshot))
        # Telling a long queue why it waits takes longer than deciding what starts, so not every cycle does it.
        explain, began = len(snapshot.jobs) <= _SHORT_QUEUE or self._explaining.due, time.monotonic()
        with metrics.PLAN.time():
            if self._cache.has_policy:
                plan = self._planner.plan(snapshot, explain_queue=explain)
            else:
                plan = standstill(snapshot, POLICY_UNREADABLE)
        with self._errors.isolating("the plan for jobs"):
            self._jobs.act(plan, now)
        if explain:
            self._explaining.took(time.monotonic() - began)
        with self._errors.isolating("the plan for notebooks"):
            self._notebooks.act(plan, now)
        with self._errors.isolating("the plan for other pods"):
            others.act(plan, snapshot, builder, self._jobs.awaiting_nodes)
        if self._counting.due:
            began = time.monotonic()
            with self._errors.isolating("the metrics"):
                self._count(snapshot, builder.others.with_gpus)
            self._counting.took(time.monotonic() - began)
        if self._cluster_status:
            self._cluster_status.beat(now)

    def _count(self, snapshot: Snapshot, foreign_pods: Sequence[tuple[Pod, Resources]]) -> None:
        """Updates the GpuCluster's figures, the GPU-hours and the metrics."""
        views = self._notebooks.views
        allocations = current_allocations(self._cache.jobs, views, foreign_pods)
        if self._cluster_status:
            self._cluster_status.observe(snapshot)
        with self._errors.isolating("the GPU-hours"):
            self._gpu_hours.observe(allocations, snapshot.now)
        metrics.STATE.update(snapshot, self._cache, views, allocations, self._jobs.longest_wait(snapshot.now))


def _rest(cycle_seconds: float) -> float:
    """The pause after a cycle. It leaves time for watches and writes, and lets one cycle take a burst of changes."""
    if cycle_seconds < _QUICK_SECONDS:
        return _MIN_REST_SECONDS
    return max(min(4 * cycle_seconds, _LONG_REST_SECONDS), cycle_seconds / 2)

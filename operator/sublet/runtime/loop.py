"""The operator's one loop: cache, snapshot, plan, act."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NoReturn

from sublet import clock
from sublet.accounting.allocations import current_allocations
from sublet.accounting.fair_share_history import FairShareHistory
from sublet.accounting.writer import GpuHoursWriter
from sublet.cluster.cache import Cache
from sublet.jobs.controller import JobController
from sublet.notebooks.controller import NotebookController
from sublet.planner import plan
from sublet.runtime import metrics
from sublet.runtime.standstill import standstill
from sublet.snapshot.builder import RequirementsCache, SnapshotBuilder

_TICK_SECONDS = 1.0  # deadlines pass without any event
_QUICK_SECONDS, _SENT_WITHIN_SECONDS = 0.01, 0.001
_MIN_REST_SECONDS, _LONG_REST_SECONDS = 0.002, 0.15
_SHORT_QUEUE = 200


class _PeriodicWork:
    """Work that can be left out of a cycle. It is done as often as its share of the time allows."""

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
        usage: FairShareHistory,
        gpu_hours: GpuHoursWriter,
    ) -> None:
        self._cache, self._jobs, self._notebooks, self._usage, self._gpu_hours = (
            cache,
            jobs,
            notebooks,
            usage,
            gpu_hours,
        )
        self._requirements = RequirementsCache()
        self._explaining, self._counting = _PeriodicWork(share=0.1), _PeriodicWork(share=0.02, least_seconds=0.9)
        self.cycled_at = time.monotonic()

    async def run(self, leads: Callable[[], bool]) -> NoReturn:
        def may_act() -> bool:
            return self._cache.current and self._usage.loaded and leads()

        while True:
            if may_act() and self._jobs.start_dry_runs(clock.now()):
                await asyncio.sleep(_SENT_WITHIN_SECONDS)  # so that the API server works on them during the cycle
            began = time.monotonic()
            self._cache.changed.clear()
            if may_act():
                with metrics.CYCLE.time():
                    self.cycle(clock.now())
            self.cycled_at = time.monotonic()
            await asyncio.sleep(_rest(self.cycled_at - began))
            await self._jobs.launches.wait_for_launches()
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):  # Python 3.11's wait_for can swallow a cancellation
                    await self._cache.changed.wait()

    def cycle(self, now: datetime) -> None:
        """Never yields, so the cache cannot change under it."""
        builder = SnapshotBuilder(self._cache, self._requirements, now)
        self._jobs.add_to_snapshot(builder)
        self._notebooks.survey(builder)
        snapshot = builder.snapshot()
        # Telling a long queue why it waits takes longer than deciding what starts.
        explain, began = len(snapshot.jobs) <= _SHORT_QUEUE or self._explaining.due, time.monotonic()
        with metrics.PLAN.time():
            snapshot = replace(snapshot, usage=self._usage.observe(snapshot))
            decisions = plan(snapshot, explain_queue=explain) if self._cache.has_policy else standstill(snapshot)
        self._jobs.act(decisions, now)
        if explain:
            self._explaining.took(time.monotonic() - began)
        self._notebooks.act(decisions, now)
        if self._counting.due:
            views, began = self._notebooks.cases, time.monotonic()
            held = current_allocations(self._cache.jobs, views)
            self._gpu_hours.observe(held, now)
            metrics.STATE.update(snapshot, self._cache, views, held, self._jobs.longest_wait(now))
            self._counting.took(time.monotonic() - began)


def _rest(cycle_seconds: float) -> float:
    """It leaves time to watches, writes and the webhook, and gathers a burst of changes into one cycle."""
    if cycle_seconds < _QUICK_SECONDS:
        return _MIN_REST_SECONDS
    return max(min(4 * cycle_seconds, _LONG_REST_SECONDS), cycle_seconds / 2)

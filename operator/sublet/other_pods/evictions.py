"""Deletes the placeholders whose room the plan needs, whether they are Sublet's own or not."""

from datetime import datetime, timedelta
from functools import partial

from sublet import clock
from sublet.api.base import EPOCH
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import NewEvent, Writer
from sublet.planner.model import Plan

# A scheduler that ignores holds would put each new placeholder back at once.
_BETWEEN_EVICTIONS = timedelta(seconds=3)
_CLOSED_FOR = timedelta(minutes=10)


class PlaceholderEvictor:
    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue) -> None:
        self._cache, self._writer, self._tasks = cache, writer, tasks
        self._evicted_at = EPOCH
        self._closed_until: dict[str, datetime] = {}

    def closed_namespaces(self, now: datetime) -> set[str]:
        """The namespaces in which the API server has lately refused to delete a placeholder."""
        self._closed_until = {namespace: until for namespace, until in self._closed_until.items() if now < until}
        return set(self._closed_until)

    def act(self, plan: Plan, now: datetime) -> None:
        if plan.evictions and now > self._evicted_at + _BETWEEN_EVICTIONS:
            self._evicted_at = now
            for pod in filter(None, (self._cache.pods.get(*each) for each in plan.evictions)):
                self._tasks.start(f"pod {pod.namespace}/{pod.name}", partial(self._evict, pod))

    async def _evict(self, pod: Pod) -> None:
        try:
            await self._writer.delete(pod)
        except ApiError as error:
            if not error.transient:
                self._closed_until[pod.namespace] = clock.now() + _CLOSED_FOR
            raise
        if pod.namespace == self._cache.own_namespace:
            return
        message = f"this placeholder of negative priority made way for other work on {pod.spec.node_name}"
        await self._writer.record(pod.namespace, pod.reference(), NewEvent(Reason.PREEMPTED, message))

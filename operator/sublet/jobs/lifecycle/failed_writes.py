"""Jobs that cannot go on because the API server does not take their requests. They keep no room from other jobs."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from sublet import clock
from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.cluster import fair_limiter
from sublet.cluster.client import ApiError
from sublet.planner.model import Wait

STALLED = Wait(
    "WaitingForApiServer",
    "the API server is slow to answer Sublet's requests for it, or refuses them; an admin should look for an admission"
    " webhook that hangs, and at the operator's log",
)

_FAILURES_IN_A_ROW = 3
_REMEMBERED_FOR = timedelta(minutes=1)
_TRIED_AFTER = timedelta(seconds=5)


class FailedWrites:
    """Remembers for which jobs one sort of write keeps failing. One that hangs counts for its whole namespace."""

    def __init__(self) -> None:
        self._failures: dict[str, tuple[int, datetime]] = {}
        """By the job's uid: how many there have been in a row, and when they are forgotten."""
        self._hung: dict[str, datetime] = {}
        """By namespace: when that is forgotten."""

    def hung_namespaces(self, now: datetime) -> frozenset[Hashable]:
        """Also forgets old failures, so ask in each cycle."""
        self._failures = {uid: each for uid, each in self._failures.items() if now < each[1]}
        self._hung = {namespace: until for namespace, until in self._hung.items() if now < until}
        return frozenset(self._hung)

    def failing(self, job: GpuTrainingJob) -> bool:
        return job.namespace in self._hung or self._in_a_row(job) >= _FAILURES_IN_A_ROW

    def worth_trying(self, job: GpuTrainingJob, now: datetime) -> bool:
        """Whether to write although nothing has changed. A write whose answer was lost leaves nothing else to write."""
        forgotten_at = max(self._failures.get(job.uid, (0, EPOCH))[1], self._hung.get(job.namespace, EPOCH))
        return self.failing(job) and now > forgotten_at - _REMEMBERED_FOR + _TRIED_AFTER

    @contextmanager
    def attempt(self, job: GpuTrainingJob) -> Iterator[None]:
        began = clock.now()
        try:
            yield
        except ApiError as error:
            if error.status not in (404, 409):  # those only mean that the cache was behind
                now = clock.now()
                self._failures[job.uid] = self._in_a_row(job) + 1, now + _REMEMBERED_FOR
                if (now - began).total_seconds() > fair_limiter.SLOW_AFTER_SECONDS:
                    self._hung[job.namespace] = now + _REMEMBERED_FOR
            raise
        self._failures.pop(job.uid, None)
        self._hung.pop(job.namespace, None)

    def _in_a_row(self, job: GpuTrainingJob) -> int:
        return self._failures.get(job.uid, (0, EPOCH))[0]

"""Tracks the jobs whose writes keep failing, so that the planner reserves no room for them."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from sublet import clock
from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.api.reasons import Reason
from sublet.cluster import fair_limiter
from sublet.cluster.client import ApiError
from sublet.planner.model import Wait

STALLED = Wait(
    Reason.WAITING_FOR_API_SERVER,
    "the API server is slow to answer Sublet's requests for it, or refuses them; an admin should look for an admission"
    " webhook that hangs, and at the operator's log",
)

_FAILURES_IN_A_ROW = 3
_REMEMBERED_FOR = timedelta(minutes=1)
_TRIED_AFTER = timedelta(seconds=5)


class FailedWrites:
    """Tracks one kind of write, such as status updates. A write that hangs counts against its whole namespace."""

    def __init__(self) -> None:
        self._failures: dict[str, tuple[int, datetime]] = {}
        """For each job's uid, the number of consecutive failures and when they expire."""
        self._hung: dict[str, datetime] = {}
        """For each namespace in which a write hung, when that expires."""

    def hung_namespaces(self, now: datetime) -> frozenset[Hashable]:
        """Returns the namespaces in which writes hang. It also expires old failures, so call it in every cycle."""
        self._failures = {uid: each for uid, each in self._failures.items() if now < each[1]}
        self._hung = {namespace: until for namespace, until in self._hung.items() if now < until}
        return frozenset(self._hung)

    def failing_jobs(self) -> frozenset[Hashable]:
        """The uids of the jobs whose own writes keep failing."""
        return frozenset(uid for uid, (in_a_row, _) in self._failures.items() if in_a_row >= _FAILURES_IN_A_ROW)

    def failing(self, job: GpuTrainingJob) -> bool:
        return job.namespace in self._hung or self._in_a_row(job) >= _FAILURES_IN_A_ROW

    def worth_trying(self, job: GpuTrainingJob, now: datetime) -> bool:
        """Whether to rewrite an unchanged status, to find out if writes work again.

        If a write succeeded and only its response was lost, the job counts as failing and has nothing else to write.
        """
        forgotten_at = max(self._failures.get(job.uid, (0, EPOCH))[1], self._hung.get(job.namespace, EPOCH))
        return self.failing(job) and now > forgotten_at - _REMEMBERED_FOR + _TRIED_AFTER

    @contextmanager
    def attempt(self, job: GpuTrainingJob) -> Iterator[None]:
        began = clock.now()
        try:
            yield
        except ApiError as error:
            if error.status not in (404, 409):  # 404 and 409 only mean that the cache was behind.
                now = clock.now()
                self._failures[job.uid] = self._in_a_row(job) + 1, now + _REMEMBERED_FOR
                if (now - began).total_seconds() > fair_limiter.SLOW_AFTER_SECONDS:
                    self._hung[job.namespace] = now + _REMEMBERED_FOR
            raise
        self._failures.pop(job.uid, None)
        self._hung.pop(job.namespace, None)

    def _in_a_row(self, job: GpuTrainingJob) -> int:
        return self._failures.get(job.uid, (0, EPOCH))[0]

"""The order of the queue: guarantees, then priority, then fair share, then age."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from operator import attrgetter, ge

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.model import PendingWorkload, Snapshot

_Rank = tuple[bool, int, bool, float, datetime, str, str]
_Turn = Callable[[PendingWorkload], bool | None]
"""Returns whether a job has found room, or None if it is deferred."""
_REMEMBERED_REFUSALS = 8
by_age = attrgetter("queue_time", "namespace", "name")


def similar_groups(jobs: Iterable[PendingWorkload]) -> list[list[PendingWorkload]]:
    """Groups jobs by their similarity keys, in their given order."""
    groups: dict[str, list[PendingWorkload]] = defaultdict(list)
    for job in jobs:
        groups[job.similarity_key].append(job)
    return list(groups.values())


class _Line:
    """Similar jobs that wait for their turn, oldest first."""

    __slots__ = ("_refused", "jobs")

    def __init__(self, jobs: list[PendingWorkload]) -> None:
        self.jobs = deque(sorted(jobs, key=by_age) if len(jobs) > 1 else jobs)
        self._refused: list[tuple[int, ...]] = []
        """The amounts that each refused job requested."""

    def serve_first(self, admit: _Turn, would_gain: _Turn) -> bool:
        """Returns False if the first job is deferred. It then stays in the line."""
        if (admitted := admit(self.jobs[0])) is None:
            return False
        job = self.jobs.popleft()
        if self.jobs and not admitted:
            self._refused.append(job.requirements.amounts)
            # If the smallest of each request is still too much, the whole line is refused. Finding those takes a look
            # at every job, so it is done only after the 1st, 2nd, 4th, 8th... refusal.
            if len(self._refused).bit_count() == 1 and self._all_would_be_refused(job, would_gain):
                self.jobs.clear()
        while self._refused and self.jobs and self._is_refused(self.jobs[0]):
            self.jobs.popleft()
        return True

    def _all_would_be_refused(self, refused: PendingWorkload, would_gain: _Turn) -> bool:
        if {job.requirements.amounts for job in self.jobs} == {refused.requirements.amounts}:
            return True
        smallest = refused.bound(self.jobs, min)
        if self._is_refused(smallest):
            return True
        return len(self.jobs) > 1 and would_gain(replace(smallest, key=f"the jobs behind {refused.key}")) is False

    def _is_refused(self, job: PendingWorkload) -> bool:
        """Whether a job requests at least as much of everything as one that has been refused."""
        return any(all(map(ge, job.requirements.amounts, each)) for each in self._refused[-_REMEMBERED_REFUSALS:])


class QueueOrder:
    def __init__(self, snapshot: Snapshot, capacity: ClusterCapacity) -> None:
        self._capacity, self._usage = capacity, snapshot.usage
        self._holder = next((job for job in snapshot.jobs if job.reserved), None)

    def serve(
        self, jobs: Sequence[PendingWorkload], admit: _Turn, would_gain: _Turn, singled_out: Container[str]
    ) -> list[PendingWorkload]:
        """Calls `admit` for each job in order, until one is deferred. Returns that job and those behind it.

        After a refusal, it skips the similar jobs that would be refused too. It never skips a job in `singled_out`.
        """
        groups = similar_groups(job for job in jobs if job.key not in singled_out)
        groups += [[job] for job in jobs if job.key in singled_out] if singled_out else []
        heap = [(self._rank(line.jobs[0]), number, line) for number, line in enumerate(map(_Line, groups))]
        heapq.heapify(heap)
        while heap:
            rank, number, line = heap[0]
            # The rank is out of date if the job's namespace has been given GPUs since it was computed.
            if rank == self._rank(line.jobs[0]) and not line.serve_first(admit, would_gain):
                break
            if line.jobs:
                heapq.heapreplace(heap, (self._rank(line.jobs[0]), number, line))
            else:
                heapq.heappop(heap)
        return [job for _, _, line in heap for job in line.jobs]

    def passed_by_guarantees(self, jobs: Iterable[PendingWorkload]) -> list[PendingWorkload]:
        """Finds the jobs that are too large for their namespace's guarantee, and that its smaller jobs would overtake.

        Without a reservation, those smaller jobs would keep taking the quota that such a job waits for.
        """
        policy, held = self._capacity.policy, self._capacity.quotas.held
        left = {namespace: share.guarantee - held[namespace] for namespace, share in policy.namespaces.items()}
        if not policy.defaults.guarantee and all(gpus <= 0 for gpus in left.values()):
            return []
        passed, reached = dict[Hashable, PendingWorkload](), set[str]()
        for job in sorted(jobs, key=lambda job: (-job.priority, by_age(job))):
            gpus = left.get(job.namespace, policy.defaults.guarantee - held[job.namespace])
            if 0 < job.gpus <= gpus:
                reached.add(job.namespace)
            elif gpus > 0 and job.namespace not in reached:
                passed.setdefault(job.equivalence_key, job)
        return [job for job in passed.values() if job.namespace in reached]

    def positions(self, jobs: Iterable[PendingWorkload], never_fits: Container[str]) -> dict[str, int]:
        """The order in which the jobs would start if there were room for one after another."""
        ahead: dict[str, int] = defaultdict(int)
        ranks = []
        for job in sorted(jobs, key=lambda job: (-job.priority, not job.reserved, by_age(job))):
            ranks.append((job.key in never_fits, self._rank(job, ahead[job.namespace]), job.key))
            ahead[job.namespace] += 0 if job.key in never_fits else job.gpus
        return {key: position for position, (*_, key) in enumerate(sorted(ranks), 1)}

    def _rank(self, job: PendingWorkload, ahead: int = 0) -> _Rank:
        share, held = self._capacity.policy.of(job.namespace), self._capacity.quotas.held[job.namespace] + ahead
        guaranteed = job.gpus > 0 and held + job.gpus <= share.guarantee
        if (holder := self._holder) and holder is not job and holder.namespace == job.namespace:
            # A guarantee does not let a small job overtake its own namespace's job that holds the reservation.
            guaranteed &= job.priority > holder.priority
        load = (self._usage.get(job.namespace, 0) + held) / share.weight
        # The holder of the reservation ranks above fair share, or a large job would lose its room when shares shift.
        return not guaranteed, -job.priority, not job.reserved, load, job.queue_time, job.namespace, job.name

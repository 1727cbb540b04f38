"""The order of the queue: guarantees, then priority, then fair share, then age."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Iterable
from datetime import datetime
from operator import attrgetter

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.model import PendingWorkload, Snapshot

_Rank = tuple[bool, int, bool, float, datetime, str, str]
by_age = attrgetter("created", "namespace", "name")


class QueueOrder:
    def __init__(self, snapshot: Snapshot, capacity: ClusterCapacity) -> None:
        self._capacity, self._usage = capacity, snapshot.usage
        self._holder = next((job for job in snapshot.jobs if job.reserved), None)

    def serve(self, jobs: Iterable[PendingWorkload], admit: Callable[[PendingWorkload], bool]) -> None:
        """Calls `admit` for each job in order. If a job is refused, equivalent jobs are skipped in this cycle."""
        lines: dict[Hashable, list[PendingWorkload]] = defaultdict(list)
        for job in jobs:
            lines[job.equivalence_key].append(job)
        heap: list[tuple[_Rank, int, deque[PendingWorkload]]] = []
        for line in lines.values():
            line.sort(key=by_age)
            heap.append((self._rank(line[0]), len(heap), deque(line)))
        heapq.heapify(heap)
        while heap:
            rank, number, waiting = heapq.heappop(heap)
            # The rank is out of date if the job's namespace has been given GPUs since it was computed.
            if rank == self._rank(waiting[0]):
                if not admit(waiting[0]):
                    continue
                waiting.popleft()
            if waiting:
                heapq.heappush(heap, (self._rank(waiting[0]), number, waiting))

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

    def positions(self, jobs: Iterable[PendingWorkload], never_fits: Container[Hashable]) -> dict[str, int]:
        """The order in which the jobs would start if there were room for one after another."""
        ahead: dict[str, int] = defaultdict(int)
        ranks = []
        for job in sorted(jobs, key=lambda job: (-job.priority, not job.reserved, by_age(job))):
            ranks.append((job.equivalence_key in never_fits, self._rank(job, ahead[job.namespace]), job.key))
            ahead[job.namespace] += 0 if job.equivalence_key in never_fits else job.gpus
        return {key: position for position, (*_, key) in enumerate(sorted(ranks), 1)}

    def _rank(self, job: PendingWorkload, ahead: int = 0) -> _Rank:
        share, held = self._capacity.policy.of(job.namespace), self._capacity.quotas.held[job.namespace] + ahead
        guaranteed = job.gpus > 0 and held + job.gpus <= share.guarantee
        if (holder := self._holder) and holder is not job and holder.namespace == job.namespace:
            # A guarantee does not let a small job overtake its own namespace's job that holds the reservation.
            guaranteed &= job.priority > holder.priority
        load = (self._usage.get(job.namespace, 0) + held) / share.weight
        # The holder of the reservation ranks above fair share, or a large job would lose its room whenever shares
        # shift.
        return not guaranteed, -job.priority, not job.reserved, load, job.created, job.namespace, job.name

"""Decides whether free GPUs are really spare, or whether work waits for them or is about to.

Returning GPUs to an absent user restarts their notebook, and lending them again restarts it once more.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from datetime import datetime, timedelta

from sublet.planner.admission import Admission
from sublet.planner.contention import Contention, Shortage
from sublet.planner.model import Horizon, PendingWorkload, Plan, Resize, Snapshot

_MOST_SHORTAGES = 64
# Once it has spent this many steps on finding out which blocked jobs could ever start, it assumes that the rest could.
_CHECKING_STEPS = 10_000


class Demand:
    """The work that wants GPUs at the end of one cycle."""

    def __init__(
        self, snapshot: Snapshot, admission: Admission, plan: Plan, blocked: Sequence[PendingWorkload]
    ) -> None:
        self._now, self._before = snapshot.now, snapshot.contention
        self._capacity, self._reservations = admission.capacity, admission.reservations
        self._checking = self._capacity.steps.budget(_CHECKING_STEPS)
        # If nothing could reserve nodes, then nothing is waiting for nodes.
        holder = self._reservations.on_nodes
        waiting = self._one_of_each_kind([holder.job, *blocked]) if holder else {}
        self._lending, new_loans = set[str](), Counter[tuple[str, str]]()
        for key, resize in plan.notebooks.items():
            if isinstance(resize, Resize) and resize.restart and (borrower := resize.borrower):
                waiting[kind := (borrower.gpu_resource, borrower.requirements.node_filter)] = borrower
                new_loans[kind] += key not in self._before.lending
                self._lending.add(key)
        known = {kind: Shortage(job.requirements, self._now) for kind, job in waiting.items()}
        known |= {kind: each for kind, each in self._before.shortages.items() if not each.is_forgotten(self._now)}
        self._shortages = {kind: each.at(self._now, kind in waiting, new_loans[kind]) for kind, each in known.items()}
        self._expected = list(self._one_of_each_kind(snapshot.expected_jobs).values())
        self._spare_since: dict[str, datetime] = {}
        self._wanted: dict[str, set[str]] = {}

    def _one_of_each_kind(self, jobs: Iterable[PendingWorkload]) -> dict[tuple[str, str], PendingWorkload]:
        """For each set of nodes, a job that more of their GPUs would help, if there is one."""
        kinds: dict[tuple[str, str], list[PendingWorkload]] = defaultdict(list)
        for job in jobs:
            kinds[job.gpu_resource, job.requirements.node_filter].append(job)
        found = {key: next(filter(self._lacks_only_room, similar), None) for key, similar in kinds.items()}
        return {key: job for key, job in found.items() if job}

    def _lacks_only_room(self, job: PendingWorkload) -> bool:
        if not (job.gpus and job.may_disturb) or self._capacity.quotas.shortfall_of(job, Horizon.AFTER_TERMINATIONS):
            return False
        return self._checking.exhausted or self._reservations.could_start(job)

    def expect(self, job: PendingWorkload) -> None:
        """Notes that a job will soon take free GPUs."""
        self._expected.append(job)

    def wanted_nodes(self, resource: str) -> Set[str]:
        """The nodes whose free GPUs are not to go back to notebooks unasked. An admin's pause lets them all go."""
        if self._capacity.policy.paused:
            return set()
        if resource not in self._wanted:
            wanting = [job.requirements for job in self._expected if job.gpu_resource == resource]
            for (short_of, _), shortage in self._latest().items():
                if short_of == resource and not shortage.is_over(self._now):
                    wanting.append(shortage.requirements)
            self._wanted[resource] = set().union(*map(self._capacity.eligible_nodes, wanting))
        return self._wanted[resource]

    def has_settled(self, key: str, settling: timedelta) -> bool:
        """Notes that there are spare GPUs for a notebook or a gang, and returns whether that has lasted long enough.

        Jobs that run back to back then cause no restarts.
        """
        since = self._spare_since[key] = self._before.spare_since.get(key, self._now)
        return self._now >= since + settling

    def remembered(self) -> Contention:
        return Contention(self._latest(), self._spare_since, frozenset(self._lending))

    def _latest(self) -> dict[tuple[str, str], Shortage]:
        return dict(heapq.nlargest(_MOST_SHORTAGES, self._shortages.items(), lambda each: (each[1].last_wait, each[0])))

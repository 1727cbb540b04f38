"""Estimates when waiting jobs will start, by playing the queue forward on the GPUs alone.

Each GPU has a time at which it comes free. A job takes the GPUs that come free first, in the order of the queue, and
holds them for its own run time. A run time is drawn from those of recent jobs, and is cut short by a deadline. With
neither, it is infinite, and the jobs that depend on it get no estimate.
"""

import heapq
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Container, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import count
from math import inf

from sublet.planner.admission import Admission
from sublet.planner.constraints import is_cap
from sublet.planner.model import Horizon, PendingWorkload, Plan, Snapshot
from sublet.planner.placement import capped, place

ESTIMATED_POSITIONS = 1000
_ESTIMATING_STEPS = 8_000
_REMEMBERED_RUNS = 1000
_FEWEST_RUNS = 10
_GOLDEN_RATIO = 0.6180339887
# A start after this time, such as an infinite one, gives no estimate.
_LATEST_START = datetime(9001, 1, 1, tzinfo=UTC).timestamp()


class RunTimes:
    """Remembers for how long the latest jobs ran."""

    def __init__(self) -> None:
        self._latest: deque[tuple[str, float]] = deque()
        self.sorted: dict[str, list[float]] = {}
        """The value for `Snapshot.run_times`."""

    def add(self, namespace: str, seconds: float) -> None:
        self._latest.append((namespace, seconds))
        for key in (namespace, ""):
            insort(self.sorted.setdefault(key, []), seconds)
        if len(self._latest) > _REMEMBERED_RUNS:
            namespace, seconds = self._latest.popleft()
            for key in (namespace, ""):
                self.sorted[key].remove(seconds)
                if not self.sorted[key]:
                    del self.sorted[key]


def estimate_starts(
    snapshot: Snapshot, admission: Admission, plan: Plan, never_fits: Container[str]
) -> dict[str, datetime]:
    """When each waiting job should start, where that can be told. The plan must already have their positions."""
    queue = [
        job
        for job in snapshot.jobs
        if plan.positions.get(job.key, inf) <= ESTIMATED_POSITIONS and job.key not in never_fits and job.gpus_per_worker
    ]
    if not queue:
        return {}
    capacity, reservation = admission.capacity, admission.reservations.on_nodes
    forecast, budget = _Forecast(snapshot, admission), capacity.steps.budget(_ESTIMATING_STEPS)
    starts = {}
    for job in sorted(queue, key=lambda job: plan.positions[job.key]):
        if budget.exhausted:
            break
        if admitted := capacity.admitted_workloads.get(job.key):
            # Its room is being vacated.
            stopping = (pod.gone_by for node in admitted.frees for pod in capacity.pod_usages.get(node, ()))
            start = max([snapshot.now, *filter(None, stopping)]).timestamp() if job.ready else inf
        elif reservation and reservation.job is job:
            start = min(forecast.start(job), reservation.until)
        else:
            start = forecast.start(job)
        if start < _LATEST_START:
            starts[job.key] = datetime.fromtimestamp(start, UTC)
    return starts


class _Forecast:
    def __init__(self, snapshot: Snapshot, admission: Admission) -> None:
        self._capacity, self._admission = admission.capacity, admission
        self._now, self._run_times = snapshot.now.timestamp(), snapshot.run_times
        # Evenly spread quantiles stand in for random draws, so that the same snapshot gives the same estimates.
        self._quantiles: Iterator[float] = ((0.5 + step * _GOLDEN_RATIO) % 1 for step in count())
        self._ends: dict[str, float] = {}
        for gang in sorted(self._capacity.admitted_workloads.values(), key=lambda gang: (gang.started_at, gang.key)):
            end = gang.started_at + self._run_time(gang.namespace, self._now - gang.started_at)
            self._ends[gang.key] = max(self._now, min(end, gang.ends_by.timestamp()) if gang.ends_by else end)
        self._starts: dict[str, float] = {}
        self._nodes: dict[str, dict[str, list[float]]] = {}
        """For each GPU resource and node, the times at which its GPUs come free, in ascending order."""
        self._quotas: dict[str, list[float]] = {}
        """The same for the GPUs in each namespace's tightest quota."""
        self._soonest: dict[tuple[str, str, int], list[tuple[float, str]]] = {}
        """For each kind of worker, a heap of the nodes by a time before which they have no room for one."""

    def start(self, job: PendingWorkload) -> float:
        """When a job would start. Its GPUs are then taken until it would end."""
        quota, times = self._quota_times(job), self._times(job.gpu_resource)
        if quota is not None and len(quota) < job.gpus:
            return inf
        if not (taken := self._first_slots(job)):
            return inf
        start = max([times[node][gpus - 1] for node, gpus in taken.items()] + ([quota[job.gpus - 1]] if quota else []))
        if start <= self._now:
            # The GPUs are there, so the job waits for a reservation, or for something that is not modelled here.
            reservation = self._admission.reservations.on_nodes
            if not (reservation and place(self._capacity, job, Horizon.AFTER_TERMINATIONS)):
                return inf
            start = max(start, self._starts.get(reservation.job.key, inf))
        self._starts[job.key] = start
        limit = job.time_limit.total_seconds() if job.time_limit else inf
        end = start + min(limit, self._run_time(job.namespace, 0))
        pools = [(times[node], gpus) for node, gpus in taken.items()] + ([(quota, job.gpus)] if quota else [])
        for free, gpus in pools:
            free[:] = sorted([*free[gpus:], *[end] * gpus])
        return start

    def _first_slots(self, job: PendingWorkload) -> Mapping[str, int]:
        """How many GPUs of each node the job would take. Empty if too few are ever known to come free."""
        times, each = self._times(job.gpu_resource), job.gpus_per_worker
        at_once = job.workers if job.confined_by else 1
        size, key = each * at_once, (job.gpu_resource, job.requirements.node_filter, each * at_once)
        if (heap := self._soonest.get(key)) is None:
            nodes = self._capacity.eligible_nodes(job.requirements)
            heap = self._soonest[key] = sorted((self._now, node) for node in nodes if len(times.get(node, ())) >= size)
            self._capacity.steps.spend(len(nodes) // 8)
        taken: dict[str, int] = {}
        further: list[tuple[float, str]] = []  # These are the next slots on the nodes in `taken`.
        for _ in range(job.workers // at_once):
            while heap and heap[0][0] < (actual := times[node := heap[0][1]][size - 1]):
                self._capacity.steps.spend(1)
                heapq.heapreplace(heap, (actual, node))
            self._capacity.steps.spend(1)
            if not (heap or further):
                break
            _, node = heapq.heappop(further if further and (not heap or further[0] <= heap[0]) else heap)
            gpus = taken[node] = taken.get(node, 0) + size
            if gpus + size <= len(times[node]) and capped(job, gpus // each + 1) > gpus // each:
                heapq.heappush(further, (times[node][gpus + size - 1], node))
        for node in taken:
            heapq.heappush(heap, (times[node][size - 1], node))
        return taken if sum(taken.values()) == each * job.workers else {}

    def _times(self, resource: str) -> dict[str, list[float]]:
        if resource not in self._nodes:
            times = {node: [self._now] * free for node, free in self._capacity.free(resource).items()}
            for key, end in self._ends.items():
                for node, amounts in self._capacity.admitted_workloads[key].frees.items() if end < inf else ():
                    times.get(node, []).extend([end] * amounts.get(resource, 0))
            self._nodes[resource] = {node: sorted(each) for node, each in times.items() if each}
        return self._nodes[resource]

    def _quota_times(self, job: PendingWorkload) -> list[float] | None:
        """None if no quota limits the job's GPUs. Empty if the job waits for some other part of a quota."""
        spare = self._capacity.quotas.spare(job, Horizon.AFTER_TERMINATIONS)
        of_gpus = [room for key, room in spare.items() if is_cap(key) or job.gpu_resource in key]
        if min(spare.values(), default=0) < 0 <= min(of_gpus, default=0):
            return []
        if of_gpus and job.namespace not in self._quotas:
            own = (gang for gang in self._capacity.admitted_workloads.values() if gang.namespace == job.namespace)
            ends = sorted(end for gang in own for end in [self._ends[gang.key]] * gang.gpus)
            left = min(min(of_gpus) + job.gpus, sum(map(len, self._times(job.gpu_resource).values())))
            self._quotas[job.namespace] = [self._now] * left + ends[max(0, -left) :]
        return self._quotas[job.namespace] if of_gpus else None

    def _run_time(self, namespace: str, ran: float) -> float:
        """Draws a run time from those of recent jobs that ran for longer than `ran`, preferring the namespace's own."""
        for key in (namespace, ""):
            times: Sequence[float] = self._run_times.get(key, ())
            if (longer := len(times) - bisect_right(times, ran)) >= _FEWEST_RUNS:
                return times[len(times) - longer + int(next(self._quantiles) * longer)]
        return inf

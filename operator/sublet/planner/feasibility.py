"""Finds out whether a job would fit an empty cluster, and explains why if it would not."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache

from sublet.api.reasons import Reason
from sublet.planner import wait_messages
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import Resources, copies, plus
from sublet.planner.model import Horizon, Layout, PendingWorkload, PodUsage, Wait
from sublet.planner.placement import allowed_slots, capped, free_slots, slots_in, usable
from sublet.planner.topology import Slots, rule_in_the_way
from sublet.text import count, some


class Feasibility:
    """Answers questions about the empty cluster, and caches the answers for one cycle."""

    def __init__(self, capacity: ClusterCapacity) -> None:
        self._capacity = capacity
        # These answers are the same for all jobs with one placement key, and are slow to compute.
        self._never: dict[Hashable, Wait | None] = {}
        self._slots: dict[Hashable, Slots] = {}

    def slots(self, job: PendingWorkload) -> Slots:
        if job.placement_key not in self._slots:
            self._slots[job.placement_key] = free_slots(self._capacity, job, Horizon.EMPTY_CLUSTER)
        return self._slots[job.placement_key]

    def why_never(self, job: PendingWorkload) -> Wait | None:
        if short := self._capacity.quotas.shortfall_of(job, Horizon.EMPTY_CLUSTER):
            return Wait(Reason.QUOTA_EXCEEDED, wait_messages.over_quota(short))
        if job.placement_key not in self._never:
            slots = allowed_slots(self._capacity, job, Horizon.EMPTY_CLUSTER, self.slots(job))
            fits = usable(job, slots) >= job.workers
            self._never[job.placement_key] = None if fits else self._never_fits(job)
        return self._never[job.placement_key]

    def indispensable(self, job: PendingWorkload, notebooks: Iterable[PodUsage]) -> tuple[str, ...]:
        """The names of the notebooks that would each keep the job from fitting an otherwise empty cluster."""
        capacity = self._capacity
        slots, spare = self.slots(job), capacity.quotas.spare(job, Horizon.EMPTY_CLUSTER)
        total = sum(slots.values())
        # One node takes at most the whole gang, so with room for two gangs no single notebook can block it.
        if not spare and not job.confined_by and total >= 2 * job.workers:
            return ()
        roomy = {name for name, number in slots.items() if number >= job.workers}

        def in_the_way(notebook: PodUsage) -> bool:
            held = capacity.quotas.quota_usage_of_pod(notebook.namespace, notebook.requirements)
            if any(held.get(key, 0) > room for key, room in spare.items()):
                return True
            if not notebook.node or notebook.node not in slots:
                return False
            room = plus(capacity.nodes[notebook.node].allocatable, notebook.requirements.requests, -1)
            left = slots_in(job, notebook.node, room)
            if job.confined_by:
                return left < job.workers and roomy == {notebook.node}
            return total - slots[notebook.node] + left < job.workers

        holding = (each for each in notebooks if each.requirements.requests.get(job.gpu_resource))
        return tuple(sorted(each.title.removeprefix("notebook ") for each in holding if in_the_way(each)))

    def _never_fits(self, job: PendingWorkload) -> Wait:
        if usable(job, self.slots(job)) >= job.workers:
            rule = rule_in_the_way(self._capacity, job, Horizon.EMPTY_CLUSTER, self.slots(job))
            detail = f"{rule.source} cannot be met"
        else:
            detail = some(self._causes(job), wait_messages.SHOWN) or "the cluster has no nodes"
        return Wait(
            Reason.DOES_NOT_FIT,
            f"{wait_messages.needs(job)}, which does not fit even with nothing else running: {detail}",
        )

    def _causes(self, job: PendingWorkload) -> list[str]:
        by_cause: dict[str, list[str]] = defaultdict(list)
        eligible, (sizes, size_of) = self._capacity.eligible_nodes(job.requirements), self._capacity.node_sizes
        self._capacity.steps.spend(len(self._capacity.nodes) // (16 if len(eligible) == len(size_of) else 4))
        describe = cache(lambda size: self._describe_size(job, sizes[size]))
        for name, node in self._capacity.nodes.items():
            barred = None if name in eligible else job.requirements.barred_from(node)
            uncounted = None if node.allocatable.get(job.gpu_resource) else node.uncounted.get(job.gpu_resource)
            by_cause[barred or uncounted or describe(size_of[name])].append(name)
        return [
            f"{names[0]} {cause}" if len(names) == 1 else f"each of {some(names, 2, ', ')} {cause}"
            for cause, names in by_cause.items()
        ]

    def _describe_size(self, job: PendingWorkload, allocatable: Resources) -> str:
        slots = capped(job, copies(job.requirements.requests, allocatable))
        if slots and job.layout is Layout.ONE_PER_NODE:
            return "takes 1 worker"
        name = wait_messages.lacking(job, allocatable, slots + 1)
        if words := wait_messages.none_left(name):
            return f"{words} after {count(slots, 'worker')}" if slots else words
        if name == job.gpu_resource and not allocatable.get(name) and (others := wait_messages.gpu_names(allocatable)):
            return f"has no GPUs of {wait_messages.gpu_name(name)}, but offers {others}"
        has = f"has {wait_messages.amount(name, allocatable.get(name, 0))} of {name}"
        if slots:
            return f"{has}, enough for {count(slots, 'worker')}"
        return f"{has} where a worker needs {wait_messages.amount(name, job.requirements.requests[name])}"

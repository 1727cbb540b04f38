"""Chooses nodes for a gang. A slot is room for one of its workers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import Resources, copies
from sublet.planner.model import Horizon, Layout, PendingWorkload
from sublet.planner.topology import Slots, Topology

_Ranks = dict[str, tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Reservation:
    """Room that is kept for a blocked job. It is expressed as what other workloads may still take."""

    job: PendingWorkload
    until: float
    """When the job can start at the latest, as a timestamp. Infinite if that is not known."""
    nodes: dict[str, Resources]
    quota: dict[str, int]
    """What others may still take from the quotas of the job's own namespace."""


def capped(job: PendingWorkload, slots: int) -> int:
    """How many of a node's slots the job could use."""
    return min(slots, 1 if job.layout is Layout.ONE_PER_NODE else job.workers)


def slots_in(job: PendingWorkload, node: str, room: Resources, respected: Sequence[Reservation] = ()) -> int:
    slots = copies(job.requirements.requests, room)
    for reservation in respected:
        if node in reservation.nodes:
            slots = min(slots, copies(job.requirements.requests, reservation.nodes[node]))
    return slots and capped(job, slots)


def free_slots(
    capacity: ClusterCapacity, job: PendingWorkload, when: Horizon, respected: Sequence[Reservation] = ()
) -> Slots:
    allowed = capacity.eligible_nodes(job.requirements)
    if when is Horizon.EMPTY_CLUSTER and not respected:
        sizes, _ = capacity.node_sizes
        capacity.steps.spend(len(sizes) + len(allowed) // 128)  # Callers add up the slots, which is quick.
        return capacity.slots_when_empty(job.requirements, tuple(slots_in(job, "", size) for size in sizes))
    gpus = 0 if when is Horizon.EMPTY_CLUSTER else job.requirements.requests.get(job.gpu_resource, 0)
    nodes = capacity.with_room(job.gpu_resource, gpus) if gpus > 0 else allowed
    capacity.steps.spend(1 + len(nodes))
    return {
        name: slots
        for name, node in nodes.items()
        if name in allowed and (slots := slots_in(job, name, capacity.room(node, when), respected))
    }


def reserved_quota_allows(capacity: ClusterCapacity, job: PendingWorkload, respected: Sequence[Reservation]) -> bool:
    """Whether the reservations leave the job enough of its namespace's quotas."""
    for reservation in respected:
        for key, spare in reservation.quota.items():
            if capacity.quotas.quota_usage_of(job).get(key, 0) > max(0, spare):
                return False
    return True


def place(
    capacity: ClusterCapacity, job: PendingWorkload, when: Horizon, respected: Sequence[Reservation] = ()
) -> tuple[str, ...] | None:
    """A node for each worker, or None if the gang does not fit."""
    gpus = job.requirements.requests.get(job.gpu_resource, 0)
    if gpus > 0 and when is not Horizon.EMPTY_CLUSTER and not capacity.with_room(job.gpu_resource, gpus):
        capacity.steps.spend(1)
        return None
    if capacity.quotas.shortfall_of(job, when) or not reserved_quota_allows(capacity, job, respected):
        return None
    plain = job.layout is Layout.PACKED and not (job.requirements.pod_rules or job.confined_by)
    if plain and gpus > 0 and when is not Horizon.EMPTY_CLUSTER and (job.workers == 1 or capacity.one_domain):
        return _pack_fullest_first(capacity, job, when, respected)
    if not (slots := free_slots(capacity, job, when, respected)):
        return None
    return arrange(capacity, job, allowed_slots(capacity, job, when, slots))


def allowed_slots(capacity: ClusterCapacity, job: PendingWorkload, when: Horizon, slots: Slots) -> Slots:
    """Narrows the slots to those that the job's pod rules allow."""
    return Topology(capacity, job, when).narrow(slots) if job.requirements.pod_rules and slots else slots


def preference(capacity: ClusterCapacity, job: PendingWorkload) -> Callable[[str], tuple[int, int]]:
    """A sort key that puts the best node first, among nodes that would take equally many of a job's workers.

    A full node is best, so that whole nodes stay free. But one GPU that cannot be moved keeps its node from ever being
    emptied, so such work is kept apart from the work that can be.
    A job that is being moved fills the gaps on such nodes.
    """
    resource, free = job.gpu_resource, capacity.free(job.gpu_resource)
    if not (capacity.policy.defragment and job.gpus_per_worker):
        return lambda name: (0, free[name])
    nodes, movable = capacity.nodes, capacity.preemptible_gpus

    def key(name: str) -> tuple[int, int]:
        moving = movable.get(name, 0)
        fixed = max(0, nodes[name].allocatable.get(resource, 0) - free[name] - moving)
        if job.moving:
            return fixed == 0, free[name]
        if job.preemptible:
            return fixed > 0, free[name]
        return -fixed if fixed else moving > 0, free[name]

    return key


def _pack_fullest_first(
    capacity: ClusterCapacity, job: PendingWorkload, when: Horizon, respected: Sequence[Reservation]
) -> tuple[str, ...] | None:
    """A fast path for most gangs. It chooses what `arrange` would, without counting the slots of every node."""
    gpus, free = job.requirements.requests[job.gpu_resource], capacity.free(job.gpu_resource)
    allowed = capacity.eligible_nodes(job.requirements)
    nodes = sorted(sorted(capacity.with_room(job.gpu_resource, gpus)), key=preference(capacity, job))
    capacity.steps.spend(1 + len(nodes) // 8)
    slots, chosen = dict[str, int](), list[str]()
    # Each pass looks for nodes that take this many workers. No node that takes more is left, or is needed.
    each = min(job.workers, max(map(free.__getitem__, nodes)) // gpus)
    while each:
        for name in nodes:
            if free[name] < each * gpus:
                continue
            if name not in slots:
                capacity.steps.spend(1)
                slots[name] = name in allowed and slots_in(job, name, capacity.room(allowed[name], when), respected)
            if slots[name] >= each:
                slots[name] = 0
                chosen += [name] * each
                if job.workers - len(chosen) < each:
                    break
        each = min(each - 1, job.workers - len(chosen))
    return tuple(chosen) if len(chosen) == job.workers else None


def usable(job: PendingWorkload, slots: Slots) -> int:
    """How many workers fit in the slots. A gang that is confined to one node can use only the best node."""
    return max(slots.values(), default=0) if job.confined_by else sum(slots.values())


def arrange(capacity: ClusterCapacity, job: PendingWorkload, slots: Slots) -> tuple[str, ...] | None:
    """Chooses a slot for each worker, or returns None if there are too few.

    It prefers one type of GPU, then few topology domains, then few nodes, and then goes by `preference`.
    """
    if usable(job, slots) < job.workers:
        return None
    left = {name: number for name, number in slots.items() if number >= (job.workers if job.confined_by else 1)}
    if job.layout is Layout.SPREAD and not job.confined_by:
        turns = sorted((turn, name) for name, number in left.items() for turn in range(number))
        return tuple(name for _, name in turns[: job.workers])
    key = preference(capacity, job)
    ranks = {name: key(name) for name in left}
    for label in (capacity.policy.gpu_type_label, capacity.policy.topology_label):
        if label and job.workers > 1:
            left = _within_few(capacity, label, job.workers, left, ranks)
    return _pack(job.workers, left, ranks)


def _within_few(capacity: ClusterCapacity, label: str, workers: int, slots: Slots, ranks: _Ranks) -> dict[str, int]:
    """Narrows the slots to nodes with as few different values of a label as the gang needs."""
    domains: dict[str, dict[str, int]] = defaultdict(dict)
    for name, number in slots.items():
        domains[capacity.nodes[name].labels.get(label, "")][name] = number
    if len(domains) == 1:
        return dict(slots)

    def tightness(candidate: Slots) -> tuple[int, ...]:
        nodes = set(_pack(workers, candidate, ranks))
        return len(nodes), *map(sum, zip(*map(ranks.__getitem__, nodes), strict=True)), sum(candidate.values())

    chosen: dict[str, int] = {}
    rest = [domains[value] for value in sorted(domains, key=lambda value: (-sum(domains[value].values()), value))]
    while sum(chosen.values()) + sum(rest[0].values()) < workers:
        chosen |= rest.pop(0)
    missing = workers - sum(chosen.values())
    return min((chosen | domain for domain in rest if sum(domain.values()) >= missing), key=tightness)


def _pack(workers: int, slots: Slots, ranks: _Ranks) -> tuple[str, ...]:
    left, chosen = dict(slots), list[str]()
    while missing := workers - len(chosen):
        best = min(left, key=lambda name: (-min(left[name], missing), ranks[name], name))
        chosen += [best] * min(left.pop(best), missing)
    return tuple(chosen)

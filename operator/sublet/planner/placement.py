"""Chooses nodes for a gang."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sublet.planner.capacity import Ledger
from sublet.planner.constraints import Resources, copies
from sublet.planner.model import Job, Layout, When
from sublet.planner.topology import Slots, Topology


@dataclass(frozen=True, eq=False)
class Hold:
    """Room that is kept for a blocked job, given as what others may still take."""

    job: Job
    until: float
    """When the job can start at the latest, as a timestamp. Infinite if that is not known."""
    nodes: dict[str, Resources]
    quota: dict[str, int]
    """In the job's own namespace."""


def capped(job: Job, slots: int) -> int:
    """How many of a node's slots the job could use."""
    return min(slots, 1 if job.layout is Layout.ONE_PER_NODE else job.workers)


def slots_in(job: Job, node: str, room: Resources, holds: Sequence[Hold] = ()) -> int:
    slots = copies(job.shape.requests, room)
    for hold in holds:
        if node in hold.nodes:
            slots = min(slots, copies(job.shape.requests, hold.nodes[node]))
    return slots and capped(job, slots)


def free_slots(ledger: Ledger, job: Job, when: When, holds: Sequence[Hold] = ()) -> dict[str, int]:
    allowed = ledger.open_to(job.shape)
    gpus = 0 if when is When.EVER else job.shape.requests.get(job.gpu_resource, 0)
    return {
        name: slots
        for name, node in (ledger.with_room(job.gpu_resource, gpus) if gpus > 0 else allowed).items()
        if name in allowed and (slots := slots_in(job, name, ledger.room(node, when), holds))
    }


def within(ledger: Ledger, job: Job, holds: Sequence[Hold]) -> bool:
    """Whether the holds leave it enough of its namespace's quotas."""
    for hold in holds:
        for key, spare in hold.quota.items():
            if ledger.quotas.charge_of(job).get(key, 0) > max(0, spare):
                return False
    return True


def place(ledger: Ledger, job: Job, when: When, holds: Sequence[Hold] = ()) -> tuple[str, ...] | None:
    """A node for each worker, or None if the gang does not fit."""
    if ledger.quotas.shortfall_of(job, when) or not within(ledger, job, holds):
        return None
    if not holds and when is not When.EVER and (node := _fullest_that_takes_all(ledger, job, when)):
        return (node,) * job.workers
    if not (slots := free_slots(ledger, job, when, holds)):
        return None
    return arrange(ledger, job, allowed_slots(ledger, job, when, slots))


def allowed_slots(ledger: Ledger, job: Job, when: When, slots: Slots) -> Slots:
    """Those that its pod rules leave it."""
    return Topology(ledger, job, when).narrow(slots) if job.shape.pod_rules and slots else slots


def _fullest_that_takes_all(ledger: Ledger, job: Job, when: When) -> str | None:
    """The usual case. It is what `arrange` would choose, found without a look at every node."""
    gpus = job.shape.requests.get(job.gpu_resource, 0) * job.workers
    if gpus <= 0 or job.shape.pod_rules or job.layout is not Layout.PACKED:
        return None
    if job.workers > 1 and not ledger.one_domain:
        return None
    allowed, free = ledger.open_to(job.shape), ledger.free(job.gpu_resource)
    for name in sorted(sorted(ledger.with_room(job.gpu_resource, gpus)), key=free.__getitem__):
        if name in allowed and ledger.slots(allowed[name], job.shape, when) >= job.workers:
            return name
    return None


def usable(job: Job, slots: Slots) -> int:
    """How many workers the slots take together."""
    return max(slots.values(), default=0) if job.confined_by else sum(slots.values())


def arrange(ledger: Ledger, job: Job, slots: Slots) -> tuple[str, ...] | None:
    """Keeps to one type of GPU if it can, then to few topology domains, then to few nodes, and packs those tightly."""
    if usable(job, slots) < job.workers:
        return None
    left = {name: number for name, number in slots.items() if number >= (job.workers if job.confined_by else 1)}
    if job.layout is Layout.SPREAD and not job.confined_by:
        turns = sorted((turn, name) for name, number in left.items() for turn in range(number))
        return tuple(name for _, name in turns[: job.workers])
    free = {name: ledger.room(ledger.nodes[name], When.SOON).get(job.gpu_resource, 0) for name in left}
    for label in (ledger.policy.gpu_type_label, ledger.policy.topology_label):
        if label and job.workers > 1:
            left = _within_few(ledger, label, job.workers, left, free)
    return _pack(job.workers, left, free)


def _within_few(ledger: Ledger, label: str, workers: int, slots: Slots, free: Slots) -> dict[str, int]:
    """The slots under as few values of a label as will do."""
    domains: dict[str, dict[str, int]] = defaultdict(dict)
    for name, number in slots.items():
        domains[ledger.nodes[name].labels.get(label, "")][name] = number
    if len(domains) == 1:
        return dict(slots)

    def tightness(candidate: Slots) -> tuple[int, int, int]:
        nodes = set(_pack(workers, candidate, free))
        return len(nodes), sum(free[name] for name in nodes), sum(candidate.values())

    chosen: dict[str, int] = {}
    rest = [domains[value] for value in sorted(domains, key=lambda value: (-sum(domains[value].values()), value))]
    while sum(chosen.values()) + sum(rest[0].values()) < workers:
        chosen |= rest.pop(0)
    missing = workers - sum(chosen.values())
    return min((chosen | domain for domain in rest if sum(domain.values()) >= missing), key=tightness)


def _pack(workers: int, slots: Slots, free: Slots) -> tuple[str, ...]:
    left, chosen = dict(slots), list[str]()
    while missing := workers - len(chosen):
        best = min(left, key=lambda name: (-min(left[name], missing), free[name], name))
        chosen += [best] * min(left.pop(best), missing)
    return tuple(chosen)

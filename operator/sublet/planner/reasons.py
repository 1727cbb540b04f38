"""Says why a job or a notebook waits. Names from other namespaces never appear."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice

from sublet.planner.constraints import CAP_PREFIX, FIRM, HELD, Node, is_cap, plus
from sublet.planner.ledger import Ledger, Shortfall, When
from sublet.planner.model import Job, Layout, Occupant, Runner, Stay, Wait
from sublet.planner.placement import capped, free_slots, place, slots_in, usable
from sublet.planner.reservation import Reservations
from sublet.planner.room import Room, rivals_for
from sublet.planner.sources import Sources
from sublet.text import count, some

_SHOWN = 4


def awaiting_exits() -> Wait:
    return Wait("WaitingForPodsToStop", "its room is reserved; the pods that are there now are stopping")


def awaiting_room(job: Job, room: Room) -> Wait:
    lenders = dict.fromkeys(title(job.namespace, each.namespace, f"notebook {each.name}") for each in room.lenders)
    victims = dict.fromkeys(title(job.namespace, each.namespace, f"job {each.name}") for each in room.victims)
    gpus = count(sum(lender.gpus for lender in room.lenders), "GPU")
    parts = [f"borrowing {gpus} from {some(list(lenders), _SHOWN, ', ')}; saving variables first"] if lenders else []
    parts += [f"preempting {some(list(victims), _SHOWN, ', ')}"] if victims else []
    return Wait("WaitingForLoan" if lenders else "WaitingForPreemption", "; ".join(parts), borrowing=True)


def at_cap(short: Shortfall) -> Wait:
    return Wait("WaitingForQuota", f"it needs {count(short.needed, 'GPU')}, and {short.left} of {_cap(short)} are left")


def behind_others(job: Job) -> Wait:
    return Wait("WaitingInQueue", f"{_needs(job)}; other jobs are ahead of it in the queue")


def title(reader: str, namespace: str, name: str) -> str:
    """How one namespace may hear of another's "job resnet"."""
    return name if namespace == reader else f"a {name.split()[0]} in another namespace"


class Explainer:
    """Good for as long as the ledger does not change."""

    def __init__(self, ledger: Ledger, sources: Sources, reservations: Reservations) -> None:
        self._ledger, self._sources, self._reservations = ledger, sources, reservations
        self._told: dict[Hashable, Wait] = {}
        self._behind: dict[Hashable, Wait] = {}
        # Each of these takes a look at every node, and is the same for all jobs of one footprint.
        self._never: dict[str, Wait | None] = {}
        self._slots: dict[str, dict[str, int]] = {}
        self._busy: dict[str, dict[str, str]] = {}

    def why_never(self, job: Job) -> Wait | None:
        if short := self._ledger.shortfall(job.namespace, job.shape, job.workers, When.EVER):
            return Wait("QuotaExceeded", _over_quota(short))
        if job.footprint not in self._never:
            self._never[job.footprint] = None if usable(job, self._ever(job)) >= job.workers else self._never_fits(job)
        return self._never[job.footprint]

    def _ever(self, job: Job) -> dict[str, int]:
        if job.footprint not in self._slots:
            self._slots[job.footprint] = free_slots(self._ledger, job, When.EVER)
        return self._slots[job.footprint]

    def why_blocked(self, job: Job) -> Wait:
        if job.likeness not in self._told:
            never = self.why_never(job)
            self._told[job.likeness] = never or replace(self._why_not_yet(job), needs=self._indispensable(job))
        wait, hold = self._told[job.likeness], self._reservations.on_nodes
        notes = ["room is reserved for it as it comes free"] if hold and hold.job.key == job.key else []
        notes += [] if job.may_disturb else ["it takes only free GPUs, because its last attempt could not start"]
        notes += ["the admin has paused loans and preemption"] if self._ledger.policy.paused else []
        return replace(wait, message="; ".join([wait.message, *notes]))

    def why_behind(self, job: Job) -> Wait:
        if job.likeness not in self._behind:
            self._behind[job.likeness] = replace(behind_others(job), needs=self._indispensable(job))
        return self._behind[job.likeness]

    def _why_not_yet(self, job: Job) -> Wait:
        ledger = self._ledger
        if short := ledger.shortfall(job.namespace, job.shape, job.workers, When.SOON):
            return Wait("QuotaExceeded", some([_over_quota(short), *self._charged(job, short)], _SHOWN))
        if place(ledger, job, When.SOON):
            return self._held_back(job)
        if job.footprint not in self._busy:
            self._busy[job.footprint] = {
                name: self._lacking(job, ledger.nodes[name], slots + 1, When.SOON)
                for name, most in self._ever(job).items()
                if (slots := capped(job, ledger.slots(ledger.nodes[name], job.shape, When.SOON))) < most
            }
        busy = self._busy[job.footprint]
        # The user can act on notebooks, and above all on those of their own namespace.
        own = sorted({each.node for each in self._notebooks.get(job.namespace, ()) if each.node})
        first = islice((name for name in chain(own, self._notebook_nodes, busy) if name in busy), 3 * _SHOWN)
        shown = list(dict.fromkeys(first))[:_SHOWN]
        details = [self._describe_busy(job, ledger.nodes[name], busy[name]) for name in shown]
        details += [""] * (len(busy) - len(details))
        reason = "WaitingForGpus" if job.gpu_resource in busy.values() else "WaitingForResources"
        return Wait(reason, f"{_needs(job)}; {some(details, _SHOWN)}")

    @cached_property
    def _notebook_nodes(self) -> list[str]:
        return sorted({each.node for notebooks in self._notebooks.values() for each in notebooks if each.node})

    def _indispensable(self, job: Job) -> tuple[str, ...]:
        ledger, notebooks = self._ledger, self._notebooks.get(job.namespace)
        if not notebooks:
            return ()
        slots, headroom = self._ever(job), ledger.headroom(job.namespace, job.shape, When.EVER)
        total = sum(slots.values())
        if not headroom and not job.confined_by and total >= 2 * job.workers:  # no one node gives it more than half
            return ()
        roomy = {name for name, number in slots.items() if number >= job.workers}

        def in_the_way(notebook: Occupant) -> bool:
            held = notebook.shape.charge
            if any(job.shape.charge[key] * job.workers > room - held.get(key, 0) for key, room in headroom.items()):
                return True
            if not notebook.node or notebook.node not in slots:
                return False
            left = slots_in(
                job, notebook.node, plus(ledger.nodes[notebook.node].allocatable, notebook.shape.requests, -1)
            )
            if job.confined_by:
                return left < job.workers and roomy == {notebook.node}
            return total - slots[notebook.node] + left < job.workers

        holding = (each for each in notebooks if each.shape.requests.get(job.gpu_resource))
        return tuple(sorted(each.title.removeprefix("notebook ") for each in holding if in_the_way(each)))

    @cached_property
    def _notebooks(self) -> dict[str, list[Occupant]]:
        by_namespace = defaultdict(list)
        for occupants in self._ledger.occupants.values():
            for occupant in occupants:
                if occupant.doing and occupant.stay is Stay.STAYING:
                    by_namespace[occupant.namespace].append(occupant)
        return by_namespace

    def _held_back(self, job: Job) -> Wait:
        holds = [hold for hold in self._reservations.binding(job) if hold.job.key != job.key]
        if not holds:  # the room has come free in this very cycle
            return awaiting_exits()
        hold = next((hold for hold in holds if not place(self._ledger, job, When.SOON, [hold])), holds[0])
        message = (
            f"{_needs(job)}; what is free is reserved for {title(job.namespace, hold.job.namespace, hold.job.title)}"
        )
        if not job.notebook and not job.preemptible:
            message += "; to run in the gap, it must be preemptible, or end in time by spec.activeDeadlineSeconds"
        return Wait("WaitingForTurn", message)

    def _charged(self, job: Job, short: Shortfall) -> list[str]:
        notebooks = [
            f"{occupant.title} holds {_amount(short.key, held)} and {_doing(job, occupant)}"
            for occupants in self._ledger.occupants.values()
            for occupant in occupants
            if occupant.doing and occupant.namespace == job.namespace and (held := occupant.shape.charge.get(short.key))
        ]
        jobs = [
            f"job {runner.name} holds {_amount(short.key, held)}"
            for runner in self._ledger.runners.values()
            if runner.namespace == job.namespace and (held := runner.refunds.get(short.key))
        ]
        return [*sorted(notebooks), *sorted(jobs)]

    def _never_fits(self, job: Job) -> Wait:
        by_cause: dict[str, list[str]] = defaultdict(list)
        for node in self._ledger.nodes.values():
            by_cause[job.shape.barred_from(node) or self._describe_size(job, node)].append(node.name)
        causes = [
            f"{names[0]} {cause}" if len(names) == 1 else f"each of {some(names, 2, ', ')} {cause}"
            for cause, names in by_cause.items()
        ]
        detail = some(causes, _SHOWN) or "the cluster has no nodes"
        return Wait("DoesNotFit", f"{_needs(job)}, which does not fit even with nothing else running: {detail}")

    def _describe_size(self, job: Job, node: Node) -> str:
        slots = capped(job, self._ledger.slots(node, job.shape, When.EVER))
        if slots and job.layout is Layout.ONE_PER_NODE:
            return "takes 1 worker"
        name = self._lacking(job, node, slots + 1, When.EVER)
        has = f"has {_amount(name, node.allocatable.get(name, 0))} of {name}"
        if slots:
            return f"{has}, enough for {count(slots, 'worker')}"
        return f"{has} where a worker needs {_amount(name, job.shape.requests[name])}"

    def _lacking(self, job: Job, node: Node, workers: int, when: When) -> str:
        """The resource that keeps this many workers off a node. GPUs come first."""
        room = self._ledger.room(node, when)
        short = [name for name, amount in job.shape.requests.items() if amount and amount * workers > room.get(name, 0)]
        return min(short, key=lambda name: (name != job.gpu_resource, name))

    def _describe_busy(self, job: Job, node: Node, lacking: str) -> str:
        room = self._ledger.room(node, When.SOON)
        free = max(0, room.get(lacking, 0))
        if lacking != job.gpu_resource:
            each = _amount(lacking, job.shape.requests[lacking])
            return f"{node.name} has {_amount(lacking, free)} of {lacking} free where a worker needs {each}"
        held: Counter[tuple[str, str]] = Counter()
        for namespace, name, doing, gpus in self._holders(job, node):
            held[title(job.namespace, namespace, name), doing] += gpus
        holders = [
            f"{name} holds {gpus}{f' and {doing}' if doing else ''}"
            for (name, doing), gpus in sorted(held.items(), key=lambda item: (not item[0][1], item[0]))
            if gpus
        ]
        for source in (*self._sources.lenders_for(job), *self._sources.victims_for(job)):
            room = plus(room, source.frees[node.name]) if node.name in source.frees else room
        if room.get(lacking, 0) > free:
            rivals = (title(job.namespace, r.namespace, f"pod {r.name}") for r in rivals_for(self._ledger, node, room))
            holders += [f"{rival} is Pending and would take any that come free" for rival in sorted(rivals)[:1]]
        return f"{node.name} has {free} free" + (f": {some(holders, _SHOWN, ', ')}" if holders else "")

    def _holders(self, job: Job, node: Node) -> Iterator[tuple[str, str, str, int]]:
        for each in self._ledger.occupants.get(node.name, ()):
            if each.stay is not Stay.LEAVING:
                yield each.namespace, each.title, _doing(job, each), each.shape.requests.get(job.gpu_resource, 0)
        for runner in self._runners[node.name]:
            gpus = runner.frees[node.name].get(job.gpu_resource, 0)
            yield runner.namespace, f"job {runner.name}", self._sources.protection(job, runner), gpus

    @cached_property
    def _runners(self) -> dict[str, list[Runner]]:
        by_node = defaultdict(list)
        for runner in self._ledger.runners.values():
            for name in runner.frees:
                by_node[name].append(runner)
        return by_node


def _needs(job: Job) -> str:
    gpus = job.shape.requests.get(job.gpu_resource, 0)
    if not gpus:
        need = f"needs room for {count(job.workers, 'worker')}"
    elif job.workers == 1:
        need = f"needs {count(gpus, 'GPU')}"
    else:
        need = f"needs {count(gpus, 'GPU')} for each of {job.workers} workers"
    if job.confined_by and job.workers > 1:
        return f"{need}, all on one node because the claim {job.confined_by} is ReadWriteOnce"
    return f"{need}, one to a node" if job.layout is Layout.ONE_PER_NODE and job.workers > 1 else need


def _cap(short: Shortfall) -> str:
    names = {HELD: "the admin's cap for its namespace", FIRM: "the admin's cap on GPUs that cannot be preempted"}
    other = "its quota's maxGpus" if short.key.startswith(CAP_PREFIX) else "the admin's cap for its user"
    return f"{names.get(short.key, other)} ({short.quota.hard[short.key]})"


def _over_quota(short: Shortfall) -> str:
    if is_cap(short.key):
        cure = "; give it a checkpoint, or set spec.preemptible" if short.key == FIRM else ""
        return at_cap(short).message + cure
    needed, left, hard = (_amount(short.key, n) for n in (short.needed, short.left, short.quota.hard[short.key]))
    return f"exceeded quota: {short.quota.name}: the gang needs {needed} of {short.key}, and {left} of {hard} is left"


def _doing(job: Job, occupant: Occupant) -> str:
    shown = occupant.detail and occupant.namespace == job.namespace
    return f"{occupant.doing} ({occupant.detail})" if shown else occupant.doing


def _amount(resource: str, amount: int) -> str:
    if is_cap(resource):
        return str(amount)
    if resource.endswith("cpu"):
        return f"{amount / 1000:g}"
    if resource.endswith(("memory", "storage")) or "hugepages-" in resource:
        return f"{amount / 2**30:.4g}Gi" if amount >= 2**30 else f"{amount / 2**20:.4g}Mi"
    return str(amount)

"""Works out why a blocked job or notebook waits. Names from other namespaces never appear."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, islice
from operator import attrgetter

from sublet.api.reasons import Reason
from sublet.planner import wait_messages
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import Node, plus
from sublet.planner.feasibility import Feasibility
from sublet.planner.foreign_pods import foreign_pods_for
from sublet.planner.model import BriefReason, Horizon, PendingWorkload, PodUsage, Stay, Wait
from sublet.planner.ordering import similar_groups
from sublet.planner.placement import free_slots, place, slots_in, usable
from sublet.planner.preemption.candidates import Candidate, Candidates
from sublet.planner.quotas import Shortfall
from sublet.planner.reservation import Reservations
from sublet.planner.topology import rule_in_the_way
from sublet.planner.wait_messages import SHOWN, amount, needs, title
from sublet.planner.work_budget import Budget
from sublet.text import some


class Explainer:
    """Explains waits. It caches its answers, so it must not be used after the capacity has changed."""

    def __init__(
        self,
        capacity: ClusterCapacity,
        candidates: Candidates,
        reservations: Reservations,
        usual: Feasibility | None = None,
    ) -> None:
        """`usual` covers the nodes in their best recent state. It is given only if some node is worse now."""
        self._capacity, self._candidates, self._reservations = capacity, candidates, reservations
        self._feasibility = Feasibility(capacity)
        self._usual = usual or self._feasibility
        self._detailed: dict[Hashable, Wait] = {}
        self._offered: dict[str, list[Candidate]] = {}
        self._described: dict[tuple[str, str], str] = {}
        self._busy: dict[Hashable, dict[str, str]] = {}

    def brief_reasons(self, jobs: Iterable[PendingWorkload], budget: Budget | None) -> dict[str, BriefReason]:
        """A reason for each job, or for as many as the budget allows, which is at least one.

        These reasons stay the same when jobs end and nodes flap, and so cause few status writes.
        """
        reasons: dict[str, BriefReason] = {}
        groups = similar_groups(jobs)
        while groups and not (reasons and budget and budget.exhausted):
            group = groups.pop()
            reason = self._brief_reason(group[0].bound(group, max))
            # What does not hold back the largest of each request holds back no job of the group.
            if not (reason.never_fits or reason.wait.needs) or len({job.requirements.amounts for job in group}) == 1:
                reasons |= dict.fromkeys([job.key for job in group], reason)
            else:
                groups += _split(group)
        return reasons

    def _brief_reason(self, job: PendingWorkload) -> BriefReason:
        if never := self._feasibility.why_never(job) and self._usual.why_never(job):
            return BriefReason(never, never_fits=True)
        wait = replace(wait_messages.behind_others(job), needs=self._needed(job, self._usual))
        return BriefReason(wait, never_fits=False)

    def why_blocked(self, job: PendingWorkload) -> Wait:
        """A detailed reason, which names the nodes and who holds their GPUs."""
        if never := self._feasibility.why_never(job):
            return never
        if job.equivalence_key not in self._detailed:
            self._detailed[job.equivalence_key] = replace(
                self._why_not_yet(job), needs=self._needed(job, self._feasibility)
            )
        wait, reservation = self._detailed[job.equivalence_key], self._reservations.on_nodes
        remarks = ["room is reserved for it as it comes free"] if reservation and reservation.job.key == job.key else []
        remarks += [] if job.may_disturb else ["it takes only free GPUs, because its last attempt could not start"]
        remarks += ["the admin has paused loans and preemption"] if self._capacity.policy.paused else []
        return replace(wait, message="; ".join([wait.message, *remarks]))

    def _needed(self, job: PendingWorkload, feasibility: Feasibility) -> tuple[str, ...]:
        notebooks = self._notebooks.get(job.namespace)
        return feasibility.indispensable(job, notebooks) if notebooks else ()

    def _why_not_yet(self, job: PendingWorkload) -> Wait:
        capacity = self._capacity
        if short := capacity.quotas.shortfall_of(job, Horizon.AFTER_TERMINATIONS):
            message = some([wait_messages.over_quota(short), *self._charged(job, short)], SHOWN)
            return Wait(Reason.QUOTA_EXCEEDED, message, quota_key=short.key)
        if nodes := place(capacity, job, Horizon.AFTER_TERMINATIONS):
            with (bounds := self._candidates.bounds).applied_to(job):
                if place(capacity, job, Horizon.AFTER_TERMINATIONS):
                    return self._held_back(job)
            return wait_messages.would_overstay(job, bounds.closed_to(job, nodes))
        if (
            job.requirements.pod_rules
            and usable(job, slots := free_slots(capacity, job, Horizon.AFTER_TERMINATIONS)) >= job.workers
        ):
            return wait_messages.ruled_out(job, rule_in_the_way(capacity, job, Horizon.AFTER_TERMINATIONS, slots))
        if job.placement_key not in self._busy:
            self._busy[job.placement_key] = self._busy_nodes(job)
        busy = self._busy[job.placement_key]
        # Nodes with notebooks come first, starting with the namespace's own, because the user can act on those.
        own = sorted({each.node for each in self._notebooks.get(job.namespace, ()) if each.node})
        first = islice((name for name in chain(own, self._notebook_nodes, busy) if name in busy), 3 * SHOWN)
        shown = list(dict.fromkeys(first))[:SHOWN]
        details = [self._describe_busy(job, capacity.nodes[name], busy[name]) for name in shown]
        details += [""] * (len(busy) - len(details))
        reason = Reason.WAITING_FOR_GPUS if job.gpu_resource in busy.values() else Reason.WAITING_FOR_RESOURCES
        return Wait(reason, f"{needs(job)}; {some(details, SHOWN)}")

    def _busy_nodes(self, job: PendingWorkload) -> dict[str, str]:
        """The nodes that would take more of the job's workers if they were empty, each with the resource it lacks."""
        capacity, slots = self._capacity, self._feasibility.slots(job)
        busy = dict.fromkeys(slots, job.gpu_resource)
        # Only the nodes that have GPUs for a worker need a closer look.
        gpus = job.gpus_per_worker
        for name in slots.keys() & capacity.with_room(job.gpu_resource, gpus).keys() if gpus > 0 else slots:
            capacity.steps.spend(1)
            room = capacity.room(capacity.nodes[name], Horizon.AFTER_TERMINATIONS)
            if (free := slots_in(job, name, room)) < slots[name]:
                busy[name] = wait_messages.lacking(job, room, free + 1)
            else:
                del busy[name]
        return busy

    @cached_property
    def _notebook_nodes(self) -> list[str]:
        return sorted({each.node for notebooks in self._notebooks.values() for each in notebooks if each.node})

    @cached_property
    def _notebooks(self) -> dict[str, list[PodUsage]]:
        by_namespace = defaultdict(list)
        for pod_usages in self._capacity.pod_usages.values():
            for pod_usage in pod_usages:
                if pod_usage.doing and pod_usage.stay is Stay.STAYING:
                    by_namespace[pod_usage.namespace].append(pod_usage)
        return by_namespace

    def _held_back(self, job: PendingWorkload) -> Wait:
        binding = self._reservations.binding(job)
        # The room has come free later in this same cycle.
        if not binding:
            return wait_messages.awaiting_exits()
        blocking = (each for each in binding if not place(self._capacity, job, Horizon.AFTER_TERMINATIONS, [each]))
        reservation = next(blocking, binding[0])
        holder = title(job.namespace, reservation.job.namespace, reservation.job.title)
        message = f"{needs(job)}; what is free is reserved for {holder}"
        if not (job.notebook or job.foreign or job.preemptible):
            message += "; to run in the gap, it must be preemptible, or end in time by spec.activeDeadlineSeconds"
        return Wait(Reason.WAITING_FOR_TURN, message)

    def _charged(self, job: PendingWorkload, short: Shortfall) -> list[str]:
        notebooks = [
            f"{pod_usage.title} holds {amount(short.key, held)} and {_doing(job, pod_usage)}"
            for pod_usages in self._capacity.pod_usages.values()
            for pod_usage in pod_usages
            if pod_usage.doing
            and pod_usage.namespace == job.namespace
            and (held := pod_usage.requirements.quota_usage.get(short.key))
            if short.quota.covers(pod_usage.requirements.scopes)
        ]
        jobs = [
            f"{workload.pods[0].title} holds {amount(short.key, held)}"
            for workload in self._capacity.admitted_workloads.values()
            if workload.namespace == job.namespace and (held := workload.refunds.get(short.key))
            if short.quota.covers(workload.pods[0].requirements.scopes)
        ]
        return [*sorted(notebooks), *sorted(jobs)]

    def _describe_busy(self, job: PendingWorkload, node: Node, lacking: str) -> str:
        if words := wait_messages.none_left(lacking):
            return f"{node.name} {words}"
        room = self._capacity.room(node, Horizon.AFTER_TERMINATIONS)
        free = max(0, room.get(lacking, 0))
        if lacking != job.gpu_resource:
            each = amount(lacking, job.requirements.requests[lacking])
            return f"{node.name} has {amount(lacking, free)} of {lacking} free where a worker needs {each}"
        if (key := (job.similarity_key, node.name)) not in self._described:
            self._described[key] = self._describe_gpus(job, node, free)
        return self._described[key]

    def _describe_gpus(self, job: PendingWorkload, node: Node, free: int) -> str:
        held: Counter[tuple[str, str]] = Counter()
        for namespace, name, doing, gpus in self._holders(job, node):
            held[title(job.namespace, namespace, name), doing] += gpus
        holders = [
            f"{name} holds {gpus}{f' and {doing}' if doing else ''}"
            for (name, doing), gpus in sorted(held.items(), key=lambda item: (not item[0][1], item[0]))
            if gpus
        ]
        holders += [f"{pod} is Pending and would take any that come free" for pod in self._competitors(job, node)[:1]]
        loans = self._capacity.free_on_loan(node.name, job.gpu_resource, Horizon.AFTER_TERMINATIONS)
        lenders = list(dict.fromkeys(title(job.namespace, loan.namespace, f"notebook {loan.name}") for loan in loans))
        on_loan = f" ({sum(loan.gpus for loan in loans)} on loan from {some(lenders, SHOWN, ', ')})" if loans else ""
        return f"{node.name} has {free} free{on_loan}" + (f": {some(holders, SHOWN, ', ')}" if holders else "")

    def _competitors(self, job: PendingWorkload, node: Node) -> list[str]:
        """The titles of the Pending pods that would take the GPUs that loans and preemptions could free on a node."""
        if not self._capacity.foreign_pods:
            return []
        room = self._capacity.room(node, Horizon.AFTER_TERMINATIONS)
        free = max(0, room.get(job.gpu_resource, 0))
        if job.similarity_key not in self._offered:
            self._offered[job.similarity_key] = self._candidates.lenders_for(job) + self._candidates.victims_for(job)
        for candidate in self._offered[job.similarity_key]:
            room = plus(room, candidate.frees[node.name]) if node.name in candidate.frees else room
        pods = (
            foreign_pods_for(self._capacity, node, room, job.priority) if room.get(job.gpu_resource, 0) > free else ()
        )
        return sorted(title(job.namespace, pod.namespace, f"pod {pod.name}") for pod in pods if pod.key != job.key)

    def _holders(self, job: PendingWorkload, node: Node) -> Iterator[tuple[str, str, str, int]]:
        obstacles = {
            (lender.namespace, f"notebook {lender.name}"): f", but {wait_messages.cannot_restart(job.namespace, why)}"
            for lender, why in self._candidates.obstacles_on(node.name)
        }
        for each in self._capacity.pod_usages.get(node.name, ()):
            if each.stay is not Stay.LEAVING:
                doing = _doing(job, each) + obstacles.get((each.namespace, each.title), "")
                if each.claim_within and not self._candidates.bounds.lends_for(each, job):
                    doing += f", but lends {wait_messages.only_for_brief_work(each.claim_within)}"
                yield each.namespace, each.title, doing, each.requirements.requests.get(job.gpu_resource, 0)
        for workload in self._capacity.gangs_on(node.name):
            gpus = workload.frees[node.name].get(job.gpu_resource, 0)
            yield workload.namespace, workload.pods[0].title, self._candidates.protection(job, workload), gpus


def _split(jobs: Sequence[PendingWorkload]) -> list[list[PendingWorkload]]:
    """Splits jobs in two, so that the first part has the smaller half of their distinct amounts."""
    amounts = attrgetter("requirements.amounts")
    equal = [list(each) for _, each in groupby(sorted(jobs, key=amounts), key=amounts)]
    return [list(chain.from_iterable(half)) for half in (equal[: len(equal) // 2], equal[len(equal) // 2 :])]


def _doing(job: PendingWorkload, pod_usage: PodUsage) -> str:
    shown = pod_usage.detail and pod_usage.namespace == job.namespace
    return f"{pod_usage.doing} ({pod_usage.detail})" if shown else pod_usage.doing

"""Works out why a blocked job or notebook waits. Names from other namespaces never appear."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice

from sublet.planner import reasons
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import Node, plus
from sublet.planner.feasibility import Feasibility
from sublet.planner.foreign_pods import foreign_pods_for
from sublet.planner.model import AdmittedWorkload, Horizon, PendingWorkload, PodUsage, Stay, Wait
from sublet.planner.placement import capped, free_slots, place, usable
from sublet.planner.preemption.candidates import Candidates
from sublet.planner.quotas import Shortfall
from sublet.planner.reasons import SHOWN, amount, needs, title
from sublet.planner.reservation import Reservations
from sublet.planner.topology import rule_in_the_way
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
        """`usual` covers the nodes in their best recent state.

        It is given only if some node is in a worse state now.
        """
        self._capacity, self._candidates, self._reservations = capacity, candidates, reservations
        self._feasibility = Feasibility(capacity)
        self._usual = usual or self._feasibility
        self._detailed: dict[Hashable, Wait] = {}
        self._behind: dict[Hashable, Wait] = {}
        self._busy: dict[str, dict[str, str]] = {}

    def why_never_fits(self, job: PendingWorkload) -> Wait | None:
        """Why a job would not fit an empty cluster, even if the nodes that have just gone out of service came back."""
        return self._feasibility.why_never(job) and self._usual.why_never(job)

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

    def why_behind(self, job: PendingWorkload) -> Wait:
        """A general reason. It stays the same when jobs end and nodes come and go, and so causes few status writes."""
        if job.equivalence_key not in self._behind:
            self._behind[job.equivalence_key] = replace(
                reasons.behind_others(job), needs=self._needed(job, self._usual)
            )
        return self._behind[job.equivalence_key]

    def _needed(self, job: PendingWorkload, feasibility: Feasibility) -> tuple[str, ...]:
        notebooks = self._notebooks.get(job.namespace)
        return feasibility.indispensable(job, notebooks) if notebooks else ()

    def _why_not_yet(self, job: PendingWorkload) -> Wait:
        capacity = self._capacity
        if short := capacity.quotas.shortfall_of(job, Horizon.AFTER_TERMINATIONS):
            return Wait("QuotaExceeded", some([reasons.over_quota(short), *self._charged(job, short)], SHOWN))
        if place(capacity, job, Horizon.AFTER_TERMINATIONS):
            return self._held_back(job)
        if (
            job.requirements.pod_rules
            and usable(job, slots := free_slots(capacity, job, Horizon.AFTER_TERMINATIONS)) >= job.workers
        ):
            return reasons.ruled_out(job, rule_in_the_way(capacity, job, Horizon.AFTER_TERMINATIONS, slots))
        if job.placement_key not in self._busy:
            self._busy[job.placement_key] = {
                name: reasons.lacking(job, capacity.room(capacity.nodes[name], Horizon.AFTER_TERMINATIONS), free + 1)
                for name, most in self._feasibility.slots(job).items()
                if (
                    free := capped(
                        job, capacity.slots(capacity.nodes[name], job.requirements, Horizon.AFTER_TERMINATIONS)
                    )
                )
                < most
            }
        busy = self._busy[job.placement_key]
        # Show nodes with notebooks first, and those of the job's namespace before others, because the user can act on
        # them.
        own = sorted({each.node for each in self._notebooks.get(job.namespace, ()) if each.node})
        first = islice((name for name in chain(own, self._notebook_nodes, busy) if name in busy), 3 * SHOWN)
        shown = list(dict.fromkeys(first))[:SHOWN]
        details = [self._describe_busy(job, capacity.nodes[name], busy[name]) for name in shown]
        details += [""] * (len(busy) - len(details))
        reason = "WaitingForGpus" if job.gpu_resource in busy.values() else "WaitingForResources"
        return Wait(reason, f"{needs(job)}; {some(details, SHOWN)}")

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
            return reasons.awaiting_exits()
        reservation = next(
            (
                reservation
                for reservation in binding
                if not place(self._capacity, job, Horizon.AFTER_TERMINATIONS, [reservation])
            ),
            binding[0],
        )
        holder = title(job.namespace, reservation.job.namespace, reservation.job.title)
        message = f"{needs(job)}; what is free is reserved for {holder}"
        if not job.notebook and not job.preemptible:
            message += "; to run in the gap, it must be preemptible, or end in time by spec.activeDeadlineSeconds"
        return Wait("WaitingForTurn", message)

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
            f"job {workload.name} holds {amount(short.key, held)}"
            for workload in self._capacity.admitted_workloads.values()
            if workload.namespace == job.namespace and (held := workload.refunds.get(short.key))
            if short.quota.covers(workload.pods[0].requirements.scopes)
        ]
        return [*sorted(notebooks), *sorted(jobs)]

    def _describe_busy(self, job: PendingWorkload, node: Node, lacking: str) -> str:
        if words := reasons.none_left(lacking):
            return f"{node.name} {words}"
        room = self._capacity.room(node, Horizon.AFTER_TERMINATIONS)
        free = max(0, room.get(lacking, 0))
        if lacking != job.gpu_resource:
            each = amount(lacking, job.requirements.requests[lacking])
            return f"{node.name} has {amount(lacking, free)} of {lacking} free where a worker needs {each}"
        held: Counter[tuple[str, str]] = Counter()
        for namespace, name, doing, gpus in self._holders(job, node):
            held[title(job.namespace, namespace, name), doing] += gpus
        holders = [
            f"{name} holds {gpus}{f' and {doing}' if doing else ''}"
            for (name, doing), gpus in sorted(held.items(), key=lambda item: (not item[0][1], item[0]))
            if gpus
        ]
        for candidate in (*self._candidates.lenders_for(job), *self._candidates.victims_for(job)):
            room = plus(room, candidate.frees[node.name]) if node.name in candidate.frees else room
        if room.get(lacking, 0) > free:
            foreign_pods = (
                title(job.namespace, r.namespace, f"pod {r.name}") for r in foreign_pods_for(self._capacity, node, room)
            )
            holders += [
                f"{foreign_pod} is Pending and would take any that come free"
                for foreign_pod in sorted(foreign_pods)[:1]
            ]
        return f"{node.name} has {free} free" + (f": {some(holders, SHOWN, ', ')}" if holders else "")

    def _holders(self, job: PendingWorkload, node: Node) -> Iterator[tuple[str, str, str, int]]:
        obstacles = {
            (lender.namespace, f"notebook {lender.name}"): f", but {reasons.cannot_restart(job.namespace, why)}"
            for lender, why in self._candidates.obstacles_on(node.name)
        }
        for each in self._capacity.pod_usages.get(node.name, ()):
            if each.stay is not Stay.LEAVING:
                doing = _doing(job, each) + obstacles.get((each.namespace, each.title), "")
                yield each.namespace, each.title, doing, each.requirements.requests.get(job.gpu_resource, 0)
        for workload in self._admitted_workloads[node.name]:
            gpus = workload.frees[node.name].get(job.gpu_resource, 0)
            yield workload.namespace, f"job {workload.name}", self._candidates.protection(job, workload), gpus

    @cached_property
    def _admitted_workloads(self) -> dict[str, list[AdmittedWorkload]]:
        by_node = defaultdict(list)
        for workload in self._capacity.admitted_workloads.values():
            for name in workload.frees:
                by_node[name].append(workload)
        return by_node


def _doing(job: PendingWorkload, pod_usage: PodUsage) -> str:
    shown = pod_usage.detail and pod_usage.namespace == job.namespace
    return f"{pod_usage.doing} ({pod_usage.detail})" if shown else pod_usage.doing

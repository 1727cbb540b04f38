"""Tracks the room on each node, both now and once terminating pods have gone and promised pods have arrived."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from sublet.planner.constraints import NODE_NAME, Node, PodRequirements, Resources, copies, plus
from sublet.planner.model import (
    AdmittedWorkload,
    ForeignPendingPod,
    Horizon,
    Lender,
    LentGpus,
    PodUsage,
    Snapshot,
    Stay,
)
from sublet.planner.neighbors import Neighbors
from sublet.planner.pod_rules import TopologySpread
from sublet.planner.quotas import Quotas
from sublet.planner.undo import UndoLog
from sublet.planner.work_budget import Steps


class ClusterCapacity:
    """The planner's working copy of the cluster. Each booking updates the nodes, the quotas and the neighbors.

    Every booking can be undone through `log`. All the work of a cycle is counted in `steps`.
    """

    def __init__(self, snapshot: Snapshot, steps: Steps | None = None) -> None:
        self.policy, self.log, self.steps = snapshot.policy, UndoLog(), steps or Steps()
        self.nodes = {node.name: node for node in sorted(snapshot.nodes, key=lambda node: node.name)}
        self.pod_usages: dict[str | None, list[PodUsage]] = defaultdict(list)
        self.admitted_workloads = {workload.key: workload for workload in snapshot.admitted_workloads}
        self.quotas = Quotas(snapshot, self.log)
        self.neighbors = Neighbors(snapshot, self.log)
        self._soon = {node.name: dict(node.allocatable) for node in snapshot.nodes}
        # The resources that `_soon` counts as free, but that terminating pods still hold. Few nodes have any.
        self._terminating: dict[str, Counter[str]] = defaultdict(Counter)
        self._promised: dict[str, Resources] = {}
        self._spread_domains: dict[TopologySpread, frozenset[str]] = {}
        self._with_room: dict[tuple[str, int], dict[str, Node]] = {}
        self._free: dict[str, dict[str, int]] = {}
        self._when_empty: dict[tuple[str, tuple[int, ...]], dict[str, int]] = {}
        self._eligible: dict[str, dict[str, Node]] = {}
        self.foreign_pods: list[ForeignPendingPod] = []
        self.equivalent_foreign_pods: list[list[ForeignPendingPod]] = []
        self.loans: dict[str, tuple[LentGpus, ...]] = {}
        """The GPUs that are on loan, by node."""
        self.now = snapshot.now
        self._preemptible_gpus: dict[str, int] | None = None
        self._first_admitted, self._admitted_since = snapshot.admitted_workloads, defaultdict[str, list[str]](list)
        self._withheld_once_vacated: dict[str, tuple[tuple[str, Resources], ...]] = {}
        for loan in snapshot.lent_gpus:
            self._add_loan(loan)
        self._count(snapshot)
        self.set_foreign_pods([pod for pod in snapshot.foreign_pods if pod.refused or not self._assume_scheduled(pod)])

    def set_foreign_pods(self, foreign_pods: list[ForeignPendingPod]) -> None:
        """Sets the Pending pods that compete for room. They are grouped, because most are copies of a few templates."""
        alike: dict[Hashable, list[ForeignPendingPod]] = defaultdict(list)
        for foreign_pod in foreign_pods:
            rights = foreign_pod.priority, foreign_pod.respects_holds
            alike[foreign_pod.requirements.equivalence_key, rights].append(foreign_pod)
        self.log.assign(self, "foreign_pods", foreign_pods)
        self.log.assign(self, "equivalent_foreign_pods", list(alike.values()))

    def _count(self, snapshot: Snapshot) -> None:
        """Books the snapshot's pods.

        Staying pods are subtracted in bulk, because one by one they would take most of a cycle.
        """
        taken: list[tuple[str | None, Resources]] = []
        moving = []
        for workload in snapshot.admitted_workloads:
            taken += workload.frees.items()
        for pod_usage in snapshot.pod_usages:
            self.pod_usages[pod_usage.node].append(pod_usage)
            if pod_usage.stay is Stay.STAYING:
                taken.append((pod_usage.node, pod_usage.requirements.requests))
            elif pod_usage.node:
                moving.append(pod_usage)
                self._book_on_node(pod_usage.node, pod_usage.requirements, pod_usage.stay, 1)
                if pod_usage.stay is Stay.ARRIVING:
                    self._promise(pod_usage.node, pod_usage.requirements.requests)
        self._protect_arrivals(moving)
        for node, amounts in taken:
            if node and (soon := self._soon.get(node)) is not None:
                for name in amounts:
                    soon[name] = soon.get(name, 0) - amounts[name]

    def _protect_arrivals(self, moving: Sequence[PodUsage]) -> None:
        leaving = {(o.namespace, o.title, o.node): o.requirements for o in moving if o.stay is Stay.LEAVING}
        for each in moving:
            if each.stay is Stay.ARRIVING and each.node:
                self.protect_arrival(each.node, each.requirements, leaving.get((each.namespace, each.title, each.node)))

    def _assume_scheduled(self, foreign_pod: ForeignPendingPod) -> bool:
        """Books the room that kube-scheduler is about to give to a new pod. Returns False if the pod fits nowhere."""
        for node in self.eligible_nodes(foreign_pod.requirements).values():
            if self.slots(node, foreign_pod.requirements, Horizon.NOW):
                requirements = replace(foreign_pod.requirements, quota_usage={})
                self.add(PodUsage(foreign_pod.namespace, f"pod {foreign_pod.name}", requirements, node.name))
                return True
        return False

    def add(self, pod_usage: PodUsage) -> None:
        self.log.append(self.pod_usages[pod_usage.node], pod_usage)
        self._book(pod_usage.namespace, pod_usage.node, pod_usage.requirements, pod_usage.stay, 1)
        if pod_usage.node and pod_usage.stay is Stay.ARRIVING:
            self._promise(pod_usage.node, pod_usage.requirements.requests)

    def protect_arrival(self, node: str, arriving: PodRequirements, replaced: PodRequirements | None = None) -> None:
        """Keeps other work out of the free room that an arriving pod needs.

        The arriving pod then has to wait only for the pod that it replaces, and not for other terminating pods.
        """
        extra = plus(arriving.requests, replaced.requests if replaced else {}, -1)
        self._take(node, {name: max(0, amount) for name, amount in extra.items()}, Stay.LEAVING, 1)

    def admit(self, workload: AdmittedWorkload, stay: Stay) -> None:
        self.log.put(self.admitted_workloads, workload.key, workload)
        self._count_preemptible(workload, 1)
        for node in workload.frees:
            self.log.append(self._admitted_since[node], workload.key)
        self._book_workload(workload, stay, 1)
        for node, amounts in workload.frees.items() if stay is Stay.ARRIVING else ():
            self._promise(node, amounts)

    def vacate(self, target: Lender | AdmittedWorkload, sign: int = 1) -> None:
        """Counts the room that a loan or a preemption would free as free after terminations. A sign of -1 fills it."""
        if isinstance(target, Lender):
            self._book(target.namespace, target.node, target.requirements, Stay.ARRIVING, -sign)
            self._book(target.namespace, target.node, target.shrunk, Stay.ARRIVING, sign)
        else:
            self._book_workload(target, Stay.ARRIVING, -sign)
            for node, amounts in self._withheld_once_vacated.get(target.key, ()):
                self._take(node, amounts, Stay.ARRIVING, sign)

    def preempt(self, workload: AdmittedWorkload) -> None:
        """Counts a gang, or one worker of an elastic gang, as terminating."""
        self._count_preemptible(workload, -1)
        if workload.part_of:
            pods = list((gang := self.admitted_workloads[workload.part_of]).pods)
            pods.remove(workload.pods[0])
            self.log.put(self.admitted_workloads, gang.key, replace(gang, pods=tuple(pods)))
        self.log.delete(self.admitted_workloads, workload.key)
        self.vacate(workload)

    def withdraw(self, workload: AdmittedWorkload) -> None:
        """Takes back the admission of a gang that was to start now."""
        self._count_preemptible(workload, -1)
        self.log.delete(self.admitted_workloads, workload.key)
        self._book_workload(workload, Stay.STAYING, -1)

    def withhold(self, node: str, resource: str, amount: int) -> None:
        """Hides free room from later searches, until the end of the trial or else of the cycle."""
        self._take(node, {resource: amount}, Stay.STAYING, 1)

    def withhold_once_vacated(self, keys: Iterable[str], node: str, resource: str, amount: int) -> None:
        """Hides from the searches of one trial a part of the room that these workloads would free."""
        for key in keys:
            withheld = *self._withheld_once_vacated.get(key, ()), (node, {resource: amount})
            self.log.put(self._withheld_once_vacated, key, withheld)

    def gangs_on(self, node: str) -> list[AdmittedWorkload]:
        gangs = map(self.admitted_workloads.get, dict.fromkeys(self._gangs_on[node] + self._admitted_since[node]))
        return [gang for gang in gangs if gang and node in gang.frees]

    @cached_property
    def _gangs_on(self) -> dict[str, list[str]]:
        """The keys of the gangs that were on each node when the cycle began."""
        keys = defaultdict(list)
        for workload in self._first_admitted:
            for node in workload.frees:
                keys[node].append(workload.key)
        return keys

    @property
    def preemptible_gpus(self) -> Mapping[str, int]:
        """The GPUs that preemptible gangs hold on each node."""
        if (held := self._preemptible_gpus) is None:
            held = defaultdict(int)
            for workload in self.admitted_workloads.values():
                for node, gpus in workload.gpus_by_node if workload.preemptible else ():
                    held[node] += gpus
            self.log.assign(self, "_preemptible_gpus", held)
        return held

    def _count_preemptible(self, workload: AdmittedWorkload, sign: int) -> None:
        if (held := self._preemptible_gpus) is not None and workload.preemptible:
            for node, gpus in workload.gpus_by_node:
                self.log.put(held, node, held[node] + sign * gpus)

    def shrink(self, lender: Lender) -> None:
        """Counts a lender's pod as terminating, and promises room to its smaller replacement."""
        self.vacate(lender)
        self._promise(lender.node, lender.shrunk.requests)
        where = lender.key, lender.namespace, lender.name, lender.node, lender.gpu_resource
        self._add_loan(LentGpus(*where, lender.gpus, lender.claim_within, self.now))

    def _add_loan(self, loan: LentGpus) -> None:
        self.log.put(self.loans, loan.node, (*self.loans.get(loan.node, ()), loan))

    def end_loans_of(self, key: str) -> None:
        """Notes that a notebook is getting its GPUs back, on whichever node."""
        for node, loans in self.loans.items():
            if any(loan.key == key for loan in loans):
                self.log.put(self.loans, node, tuple(loan for loan in loans if loan.key != key))

    def free_on_loan(self, node: str, resource: str, when: Horizon) -> list[LentGpus]:
        """Which of a node's free GPUs are on loan, and from whom.

        A node's GPUs are interchangeable, so the free ones count as lent first: they are what a claim could have back
        without a preemption. If fewer are free than were lent, the notebooks are served in the order of their keys.
        """
        if node not in self.loans or node not in self.nodes:
            return []
        free, found = self.room(self.nodes[node], when).get(resource, 0), []
        for loan in sorted(self.loans[node], key=lambda loan: loan.key):
            if loan.gpu_resource == resource and (gpus := min(free, loan.gpus)) > 0:
                found.append(replace(loan, gpus=gpus))
                free -= gpus
        return found

    def remove(self, namespace: str, node: str | None, requirements: PodRequirements) -> None:
        """Counts a pod as gone already. A trial uses this to find out where the pod's replacement would fit."""
        self._book(namespace, node, requirements, Stay.STAYING, -1)

    def replace(self, namespace: str, node: str | None, requirements: PodRequirements, replacement: PodUsage) -> None:
        """Counts a pod as leaving, and another as taking its place."""
        self._book(namespace, node, requirements, Stay.ARRIVING, -1)
        self.add(replacement)

    def _promise(self, node: str, amounts: Resources) -> None:
        self.log.put(self._promised, node, plus(self.promised(node), amounts))

    def _book(self, namespace: str, node: str | None, requirements: PodRequirements, stay: Stay, sign: int) -> None:
        if node:
            self._book_on_node(node, requirements, stay, sign)
        self.quotas.book(namespace, self.quotas.quota_usage_of_pod(namespace, requirements), stay, sign)

    def _book_on_node(self, node: str, requirements: PodRequirements, stay: Stay, sign: int) -> None:
        self._take(node, requirements.requests, stay, sign)
        if requirements.identity:
            self.neighbors.book(requirements.identity, node, stay, sign)

    def _book_workload(self, workload: AdmittedWorkload, stay: Stay, sign: int) -> None:
        for node, amounts in workload.frees.items():
            self._take(node, amounts, stay, sign)
        for pod in workload.neighbors:
            self.neighbors.book(pod.identity, pod.node, stay, sign)
        self.quotas.book(workload.namespace, self.quotas.refunds_of(workload), stay, sign)

    def _take(self, node: str, amounts: Resources, stay: Stay, sign: int) -> None:
        if node in self._soon:
            self._change_room(node, amounts, stay, sign)
            # Undoing by the opposite change also corrects the indexes that were first built during the trial.
            self.log.record(self._change_room, node, amounts, stay, -sign)

    def _change_room(self, node: str, amounts: Resources, stay: Stay, sign: int) -> None:
        soon = self._soon[node]
        if stay is not Stay.LEAVING:
            for name, amount in amounts.items():
                soon[name] = soon.get(name, 0) - sign * amount
            for resource, free in self._free.items():
                free[node] = soon.get(resource, 0)
            for (resource, least), nodes in self._with_room.items():
                if soon.get(resource, 0) >= least:
                    nodes[node] = self.nodes[node]
                else:
                    nodes.pop(node, None)
        if stay is not Stay.STAYING:
            terminating, change = self._terminating[node], sign if stay is Stay.LEAVING else -sign
            for name, amount in amounts.items():
                soon.setdefault(name, 0)
                terminating[name] += change * amount

    @cached_property
    def node_sizes(self) -> tuple[list[Resources], dict[str, int]]:
        """The distinct values of `allocatable`, which are usually few, and each node's index into that list."""
        sizes: dict[tuple[tuple[str, int], ...], int] = {}
        index = {
            name: sizes.setdefault(tuple(node.allocatable.items()), len(sizes)) for name, node in self.nodes.items()
        }
        return [dict(size) for size in sizes], index

    @cached_property
    def one_domain(self) -> bool:
        """Whether all nodes are alike in their type of GPU and their place in the topology."""
        labels = filter(None, (self.policy.gpu_type_label, self.policy.topology_label))
        return all(len({node.labels.get(label, "") for node in self.nodes.values()}) <= 1 for label in labels)

    def eligible_nodes(self, requirements: PodRequirements) -> dict[str, Node]:
        """The nodes that a pod could run on if they had room, in order of name."""
        key = requirements.node_filter
        if key not in self._eligible:
            self.steps.spend(len(self.nodes) // 4)
            self._eligible[key] = {
                name: node for name, node in self.nodes.items() if not requirements.barred_from(node)
            }
        return self._eligible[key]

    def slots_when_empty(self, requirements: PodRequirements, by_size: tuple[int, ...]) -> Mapping[str, int]:
        """The slots of the eligible nodes that have any, given the slots for each of `node_sizes`."""
        if (key := (requirements.node_filter, by_size)) not in self._when_empty:
            allowed, (_, size_of) = self.eligible_nodes(requirements), self.node_sizes
            self.steps.spend(len(allowed) // 16)
            self._when_empty[key] = {name: slots for name in allowed if (slots := by_size[size_of[name]])}
        return self._when_empty[key]

    def spread_domains(self, rule: TopologySpread) -> frozenset[str]:
        if rule not in self._spread_domains:
            nodes = (node for node in self.nodes.values() if rule.includes(node))
            values = (node.name if rule.key == NODE_NAME else node.labels.get(rule.key) for node in nodes)
            self._spread_domains[rule] = frozenset(value for value in values if value is not None)
        return self._spread_domains[rule]

    def promised(self, node: str) -> Resources:
        """The resources that are promised on a node to pods that are not there yet."""
        return self._promised.get(node, {})

    def free(self, resource: str) -> Mapping[str, int]:
        """How much of a resource each node has free after terminations."""
        if resource not in self._free:
            self._free[resource] = {name: soon.get(resource, 0) for name, soon in self._soon.items()}
        return self._free[resource]

    def with_room(self, resource: str, least: int) -> Mapping[str, Node]:
        """The nodes that have at least this much of a resource free after terminations, in no particular order.

        In a busy cluster there are few, so callers can skip most nodes.
        """
        if (nodes := self._with_room.get((resource, least))) is None:
            nodes = {name: self.nodes[name] for name, free in self.free(resource).items() if free >= least}
            self._with_room[resource, least] = nodes
        return nodes

    def room(self, node: Node, when: Horizon) -> Resources:
        if when is Horizon.EMPTY_CLUSTER:
            return node.allocatable
        soon = self._soon[node.name]
        if when is Horizon.NOW and (terminating := self._terminating.get(node.name)):
            return {name: amount - max(0, terminating[name]) for name, amount in soon.items()}
        return soon

    def slots(self, node: Node, requirements: PodRequirements, when: Horizon) -> int:
        """How many pods with these requirements fit on a node."""
        return copies(requirements.requests, self.room(node, when))

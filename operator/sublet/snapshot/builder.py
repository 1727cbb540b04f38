"""Gathers the planner's snapshot. Jobs and notebooks add what they manage; every other pod is counted as it is."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from sublet.api import names
from sublet.cluster.cache import Cache
from sublet.cluster.pinning import unpinned
from sublet.cluster.pod import Pod
from sublet.cluster.store import Follower, Store
from sublet.planner.constraints import HELD, NodeRule, Shape
from sublet.planner.model import Creditor, Entrant, Job, Lender, Occupant, Quota, Rival, Runner, Snapshot, Stay
from sublet.snapshot.affinity import Namespaces, with_pod_rules
from sublet.snapshot.foreign_pods import Bystanders
from sublet.snapshot.nodes import Nodes
from sublet.snapshot.pdbs import Budgets
from sublet.snapshot.requirements import one_of_a_kind, shape_of, with_launcher_ports
from sublet.snapshot.resource_quotas import quota_of
from sublet.snapshot.volumes import Volumes

# A pod that has outlived its grace period by this much is stuck, and nobody should wait for its room.
_STUCK_AFTER = timedelta(seconds=60)
# kube-scheduler judges a new pod well within this time, unless the pod is not meant for it.
_UNJUDGED_FOR = timedelta(seconds=10)


class Shapes:
    """Remembers each pod and node in the planner's terms, for as long as it is unchanged."""

    def __init__(self) -> None:
        self.nodes, self._namespaces = Nodes(), Namespaces()
        self._shapes: dict[str, tuple[Pod, Shape]] = {}
        self._next: dict[int, tuple[Pod, Shape]] = {}
        """By the pod's address. Those that a whole cycle has not asked for are dropped."""
        self._last_next = self._next
        self._follower, self.bystanders = Follower[Pod](), Bystanders(self._namespaces)

    def follow(self, cache: Cache, now: datetime) -> None:
        """Call at the start of each cycle."""
        self.nodes.follow(cache, now)
        self._last_next, self._next = self._next, {}
        if self._namespaces.follow(cache.namespace_objects):
            self._last_next = {}
            self._shapes = {uid: known for uid, known in self._shapes.items() if not known[1].pod_rules}
            self.bystanders.read_rules_again()

    def of(self, pod: Pod) -> Shape:
        """Every pod that has a node counts against its namespace's share. A bound worker's pin no longer matters."""
        known = self._shapes.get(pod.uid)
        if known is None or known[0] is not pod:
            shape = shape_of(pod.spec)
            if node := pod.spec.node_name:
                shape = (unpinned(shape, node) if pod.job_uid else shape).charged(HELD)
            known = self._shapes[pod.uid] = pod, self.complete(one_of_a_kind(shape), pod, pod.namespace)
        return known[1]

    def of_next(self, pod: Pod) -> Shape:
        """A notebook's pod as its owner would make it again, without Sublet's pin."""
        known = self._next.get(id(pod)) or self._last_next.get(id(pod))
        if known is None:
            shape, node = shape_of(pod.spec), pod.metadata.annotations.get(names.PINNED_ANNOTATION)
            known = pod, self.complete(one_of_a_kind(unpinned(shape, node) if node else shape), pod, pod.namespace)
        self._next[id(pod)] = known
        return known[1]

    def complete(self, shape: Shape, pod: Pod, namespace: str) -> Shape:
        """Adds to the shape of a pod's spec what depends on its labels and its namespace."""
        if pod.spec.host_network and names.JOB_LABEL in pod.metadata.labels:
            shape = one_of_a_kind(with_launcher_ports(shape))
        return with_pod_rules(shape, pod, namespace, self._namespaces)

    def unmanaged(self, pods: Store[Pod], managed: Set[str]) -> list[Pod]:
        """The pods that are neither among the uids in `managed` nor in `bystanders`. Ask once in each cycle."""
        came, went = self._follower.news(pods)
        for pod in went:
            if (known := self._shapes.get(pod.uid)) and known[0] is pod:
                del self._shapes[pod.uid]
        return self.bystanders.update(came, went, managed)


@dataclass
class Inventory:
    cache: Cache
    shapes: Shapes
    now: datetime
    occupants: list[Occupant] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    runners: list[Runner] = field(default_factory=list)
    lenders: list[Lender] = field(default_factory=list)
    creditors: list[Creditor] = field(default_factory=list)
    entrants: list[Entrant] = field(default_factory=list)
    caps: list[Quota] = field(default_factory=list)
    borrowers: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.shapes.follow(self.cache, self.now)
        self.volumes = Volumes(self.cache)
        self.budgets = Budgets(self.cache)
        self.policy = self.cache.policy
        self._counted: set[str] = set()
        self._leaving: set[str] = set()

    def occupant(self, pod: Pod, title: str, *, node: str | None = None, leaving: bool = False) -> Occupant | None:
        """A pod on its node, or on `node` until it has one. The caller must put it in the snapshot."""
        self._counted.add(pod.uid)
        if pod.ended:
            return None
        if leaving:
            self._leaving.add(pod.uid)
        if deadline := pod.metadata.deletion_timestamp:
            leaving = self.now < deadline + _STUCK_AFTER
        stay = Stay.LEAVING if leaving else Stay.STAYING
        shape = self.shapes.of(pod)
        if pod.job_uid and pod.spec.has_claims and not leaving:
            shape = self._with_volumes(pod, shape)
        return Occupant(pod.namespace, title, shape, pod.spec.node_name or node, stay)

    def _with_volumes(self, worker: Pod, shape: Shape) -> Shape:
        """An unbound worker has yet to take its volumes. Those of a bound one say where its job could start again."""
        if not worker.spec.node_name:
            return self.volumes.limits(worker.namespace, worker.spec, 1).narrow(shape)
        limits = self.volumes.limits(worker.namespace, worker.spec, 1, replacing=worker.job_uid)
        nowhere = [NodeRule("its volumes", ())] if limits.problem else []
        return replace(
            shape, rules=(*shape.rules, *limits.rules, *nowhere), pod_rules=(*shape.pod_rules, *limits.pod_rules)
        )

    def count(
        self, pod: Pod, title: str, *, leaving: bool = False, doing: str = "", detail: str = "", may_lend: int = 0
    ) -> None:
        if occupant := self.occupant(pod, title, leaving=leaving):
            may_lend = 0 if pod.terminating else may_lend  # no reservation may wait for a pod that cannot be killed
            self.occupants.append(
                replace(occupant, doing=doing, detail=detail, may_lend=may_lend) if doing else occupant
            )

    def stands_in_for(self, *uids: str) -> None:
        """Leaves out pods whose room has been added in another form."""
        self._counted.update(uids)

    def snapshot(self) -> Snapshot:
        pods, bystanders = self.shapes.unmanaged(self.cache.pods, self._counted), self.shapes.bystanders
        self.occupants += bystanders.sums
        rivals = []
        for pod in pods:
            self.count(pod, f"pod {pod.name}")
            if not (pod.spec.node_name or pod.spec.scheduling_gates or pod.terminating):
                refused = bool(pod.unschedulable) or self.now > pod.metadata.created + _UNJUDGED_FOR
                shape = self.volumes.limits(pod.namespace, pod.spec, 1).narrow(self.shapes.of(pod))
                rivals.append(Rival(pod.namespace, pod.name, shape, refused))
        givers: list[Runner | Lender] = [*self.runners, *self.lenders]
        return Snapshot(
            now=self.now,
            nodes=self.shapes.nodes.current,
            occupants=tuple(self.occupants),
            rivals=tuple(rivals),
            quotas=(*self.caps, *(quota_of(quota, self.cache) for quota in self.cache.resource_quotas)),
            jobs=tuple(self.jobs),
            lenders=tuple(self.lenders),
            creditors=tuple(self.creditors),
            entrants=tuple(self.entrants),
            borrowers=frozenset(self.borrowers),
            runners=tuple(self.runners),
            policy=self.policy,
            budgets=self.budgets.spare({uid for giver in givers for uid in giver.budgets}, self._leaving),
            bystanders=bystanders.neighbors,
            bystander_rules=bystanders.repels,
            usual_nodes=self.shapes.nodes.usual,
        )

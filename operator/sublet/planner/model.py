"""What the planner is told, and what it answers."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cached_property
from sys import intern
from typing import NamedTuple

from sublet.planner.constraints import TOTAL_GPUS, Node, PodRequirements, Requirement, Resources, Scopes, plus
from sublet.planner.pod_rules import AntiAffinity, PodIdentity
from sublet.planner.policy import Policy


class Horizon(Enum):
    NOW = auto()
    """Free now, and not promised to anyone."""
    AFTER_TERMINATIONS = auto()
    """Free once leaving pods have gone and promised ones have come."""
    EMPTY_CLUSTER = auto()
    """Free if nothing else ran."""


class Stay(Enum):
    STAYING = auto()
    LEAVING = auto()
    """Here now, and gone soon."""
    ARRIVING = auto()
    """Not here yet, but its room is promised."""


@dataclass(frozen=True, slots=True)
class PodUsage:
    """A pod, or the room promised to one."""

    namespace: str
    title: str
    """How its own namespace knows it: "job resnet"."""
    requirements: PodRequirements
    node: str | None
    """None if it only counts against ResourceQuotas."""
    stay: Stay = Stay.STAYING
    doing: str = ""
    """For a notebook, why it keeps its GPUs: "is running a cell"."""
    detail: str = ""
    """More about that, for its own namespace only."""
    may_lend: int = 0
    """For a notebook in use, the GPUs that it could lend once it is idle."""


class Neighbor(NamedTuple):
    """A pod on a node, as other pods' rules see it."""

    identity: PodIdentity
    node: str
    now: int = 1
    """What it adds to the count of pods that are there now."""
    soon: int = 1
    """What it adds to that count once the moves under way have ended."""


@dataclass(frozen=True, slots=True)
class ForeignPendingPod:
    """A Pending pod that Sublet does not manage. kube-scheduler would give it any room that came free."""

    namespace: str
    name: str
    requirements: PodRequirements
    refused: bool
    """kube-scheduler has found no node for it as things stand."""


@dataclass(frozen=True, slots=True)
class Quota:
    """A ResourceQuota, a NotebookGpuQuota's maxGpus, or one of the admin's caps."""

    namespace: str
    name: str
    hard: Resources
    used: Resources
    """As the API server has recorded it, which can lag behind the pods."""
    others: Resources = field(default_factory=dict)
    """What is used by objects that are not in the snapshot, such as claims and pods that have ended."""
    scopes: tuple[Requirement, ...] = ()
    """It counts only the pods that meet all of these. Their keys are the names of ResourceQuota scopes."""

    def covers(self, scopes: Scopes) -> bool:
        """A pod can have several values for one scope, and any of them will do."""
        return all(
            any(map(each.accepts, [value for name, value in scopes if name == each.key] or [None]))
            for each in self.scopes
        )


class Layout(Enum):
    PACKED = auto()
    SPREAD = auto()
    ONE_PER_NODE = auto()


@dataclass(frozen=True)
class PendingWorkload:
    """A job in the queue. Its shape is charged to TOTAL_GPUS, and to FIRM unless it is preemptible."""

    key: str
    namespace: str
    name: str
    created: datetime
    workers: int
    requirements: PodRequirements
    gpu_resource: str
    layout: Layout = Layout.PACKED
    confined_by: str | None = None
    """The ReadWriteOnce claim that keeps all its workers on one node."""
    avoid: Collection[str] = ()
    """Nodes on which it has failed, in that order. They are its last resort."""
    disturbs_to_avoid: bool = True
    """If not, it takes free room on such a node before anybody is disturbed for it elsewhere."""
    ready: bool = True
    """False holds its place for a moment without starting it."""
    cleared: bool = True
    """It has just passed a dry run, so others may be disturbed for it."""
    priority: int = 0
    preempts: bool = True
    """It may displace other jobs."""
    may_disturb: bool = True
    """If not, it takes only free GPUs: no notebook lends to it, no job yields to it, and nothing is reserved for it."""
    preemptible: bool = False
    time_limit: timedelta | None = None
    """The longest that it could hold its room."""
    reserved: bool = False
    """It held the reservation in the last cycle."""
    notebook: bool = False
    """It stands for a notebook that waits for GPUs."""
    home: str | None = None
    """The node that such a notebook is on now."""

    @cached_property
    def gpus(self) -> int:
        return self.requirements.quota_usage.get(TOTAL_GPUS, 0) * self.workers

    @cached_property
    def quota_usage(self) -> Resources:
        """What the whole gang takes from its namespace's quotas."""
        return plus({}, self.requirements.quota_usage, self.workers)

    @cached_property
    def on_other_nodes(self) -> "PendingWorkload":
        """The same job, kept off the nodes that it avoids."""
        return replace(
            self, requirements=self.requirements.barred("the nodes on which it has not failed", self.avoid), avoid=()
        )

    @cached_property
    def equivalence_key(self) -> Hashable:
        """The same for jobs that get the same answer, as long as nothing starts in between."""
        rights = self.priority, self.preempts, self.preemptible, self.time_limit, self.reserved, self.ready
        avoidance = tuple(self.avoid), self.disturbs_to_avoid, self.may_disturb
        return intern(repr((self.namespace, self.placement_key, *avoidance, *rights)))

    @cached_property
    def placement_key(self) -> str:
        """The same for jobs that fit on the same nodes, whoever's they are."""
        return intern(
            repr(
                (self.workers, self.requirements.equivalence_key, self.gpu_resource, self.layout.name, self.confined_by)
            )
        )

    @property
    def title(self) -> str:
        return f"{'notebook' if self.notebook else 'job'} {self.name}"


@dataclass(frozen=True)
class AdmittedWorkload:
    """An admitted gang. Its pods are counted from here, and are not among the snapshot's occupants."""

    key: str
    namespace: str
    name: str
    pods: tuple[PodUsage, ...]
    started: datetime
    """When this attempt was admitted."""
    priority: int = 0
    preemptible: bool = False
    ends_by: datetime | None = None
    backfills: tuple[str, ...] = ()
    """The jobs in whose reserved room it runs. They can take that back."""
    budgets: tuple[str, ...] = ()
    """The PodDisruptionBudgets that cover it, each as often as it has pods under that budget."""
    cleared: bool = True
    """Its next gang has just passed a dry run, so it can be preempted without being stranded."""

    @cached_property
    def started_at(self) -> float:
        """As a timestamp."""
        return self.started.timestamp()

    @cached_property
    def frees(self) -> Mapping[str, Resources]:
        """What its end would free on each node."""
        freed: dict[str, Resources] = {}
        for pod in self.pods:
            if pod.node:
                freed[pod.node] = plus(freed.get(pod.node, {}), pod.requirements.requests)
        return freed

    @cached_property
    def refunds(self) -> Resources:
        """What its end would free in its namespace's quotas."""
        total: Resources = {}
        for pod in self.pods:
            total = plus(total, pod.requirements.quota_usage)
        return total

    @cached_property
    def gpus(self) -> int:
        return self.refunds.get(TOTAL_GPUS, 0)

    @cached_property
    def neighbors(self) -> tuple[Neighbor, ...]:
        return tuple(
            Neighbor(pod.requirements.identity, pod.node) for pod in self.pods if pod.node and pod.requirements.identity
        )

    @cached_property
    def anti_affinity(self) -> frozenset[AntiAffinity]:
        return frozenset(
            rule for pod in self.pods if pod.requirements.identity for rule in pod.requirements.identity.anti_affinity
        )


@dataclass(frozen=True, slots=True)
class Lender:
    """An idle notebook that could do with fewer GPUs."""

    key: str
    namespace: str
    name: str
    node: str
    gpu_resource: str
    requirements: PodRequirements
    shrunk: PodRequirements
    """At its smallest. It has no requests at all if it lends by stopping."""
    idle_since: datetime
    surrenders: int = 0
    """GPUs that it gives up whether or not a job waits."""
    begun: bool = False
    """Its save is under way or done."""
    saved: bool = False
    budgets: tuple[str, ...] = ()

    @property
    def gpus(self) -> int:
        return self.requirements.requests.get(self.gpu_resource, 0) - self.shrunk.requests.get(self.gpu_resource, 0)

    @property
    def frees(self) -> Mapping[str, Resources]:
        return {self.node: plus(self.requirements.requests, self.shrunk.requests, -1)}

    @property
    def refunds(self) -> Resources:
        return plus(self.requirements.quota_usage, self.shrunk.quota_usage, -1)

    @property
    def stops(self) -> bool:
        return not self.shrunk.requests

    @property
    def neighbors(self) -> tuple[Neighbor, ...]:
        """The pods that are gone for as long as it lends."""
        return (Neighbor(self.requirements.identity, self.node),) if self.stops and self.requirements.identity else ()

    def lending(self, gpus: int) -> "Lender":
        """The same notebook, giving up no more than it must to free this many."""
        if self.stops or gpus >= self.gpus:
            return self
        kept = self.requirements.requests[self.gpu_resource] - gpus
        return replace(self, shrunk=self.shrunk.with_gpus(self.gpu_resource, kept))


@dataclass(frozen=True, slots=True)
class GiveBackRequest:
    """A quiet notebook that is owed GPUs."""

    key: str
    namespace: str
    name: str
    node: str | None
    """None if it is stopped."""
    gpu_resource: str
    requirements: PodRequirements
    whole: PodRequirements
    lent_since: datetime
    claimed: bool = False
    saved: bool = False
    passive: bool = False
    """It only asks whether there would be room, and none is kept for it."""
    preempts: bool = True
    """A claim may displace training, because the GPUs were lent or are guaranteed."""


@dataclass(frozen=True, slots=True)
class PendingNotebook:
    """A new notebook pod that has no node yet."""

    key: str
    namespace: str
    created: datetime
    gpu_resource: str
    requirements: PodRequirements
    patient: bool = True
    """It can wait for GPUs that are changing hands."""
    name: str = ""
    gated: bool = True
    """If not, kube-scheduler has refused it, and it is among the rivals too."""
    guaranteed: bool = False
    """It may displace training."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    now: datetime
    nodes: tuple[Node, ...] = ()
    pod_usages: tuple[PodUsage, ...] = ()
    foreign_pods: tuple[ForeignPendingPod, ...] = ()
    quotas: tuple[Quota, ...] = ()
    jobs: tuple[PendingWorkload, ...] = ()
    lenders: tuple[Lender, ...] = ()
    give_back_requests: tuple[GiveBackRequest, ...] = ()
    pending_notebooks: tuple[PendingNotebook, ...] = ()
    borrowers: frozenset[str] = frozenset()
    """The jobs for which a notebook or another job has been disturbed."""
    admitted_workloads: tuple[AdmittedWorkload, ...] = ()
    policy: Policy = field(default_factory=Policy)
    usage: Mapping[str, float] = field(default_factory=dict)
    """The GPUs that each namespace has held, as a decaying average."""
    budgets: Mapping[str, int] = field(default_factory=dict)
    """How many more pods each PodDisruptionBudget can spare."""
    unmanaged_pods: Mapping[str, Collection[Neighbor]] = field(default_factory=dict)
    """By namespace, the pods that are among the occupants only as sums."""
    unmanaged_pod_rules: Collection[AntiAffinity] = ()
    """Their required anti-affinity."""
    usual_nodes: tuple[Node, ...] | None = None
    """Each node at its recent best, if any is worse than that now."""


@dataclass(frozen=True, slots=True)
class Start:
    nodes: tuple[str, ...]
    """One for each worker."""
    backfills: tuple[str, ...] = ()
    """The jobs in whose reserved room it starts."""


@dataclass(frozen=True, slots=True)
class Wait:
    reason: str
    message: str
    borrowing: bool = False
    """Others are about to be disturbed for it."""
    needs: tuple[str, ...] = ()
    """Notebooks of its namespace, each of which keeps it from fitting even an otherwise empty cluster."""


@dataclass(frozen=True, slots=True)
class Resize:
    """Save a notebook's state, to restart it in another shape."""

    requirements: PodRequirements
    node: str
    restart: bool
    """Everything that this is for has been saved, so go on."""
    borrower: PendingWorkload | None = None
    """The job or notebook that it makes room for."""


@dataclass(slots=True)
class Plan:
    jobs: dict[str, Start | Wait] = field(default_factory=dict)
    explained: bool = False
    """Blocked jobs have their reasons and positions too."""
    notebooks: dict[str, Resize] = field(default_factory=dict)
    """A save that is missing here is called off."""
    pending_notebooks: dict[str, Wait | None] = field(default_factory=dict)
    """None lets the pod through its gate."""
    nominated_nodes: dict[str, str] = field(default_factory=dict)
    """The node on which an entrant's room is free. A gated pod is pinned there."""
    waiting: dict[str, Wait] = field(default_factory=dict)
    """What a claim, or an entrant that is past its gate, waits for."""
    victims: dict[str, PendingWorkload] = field(default_factory=dict)
    """The runners to preempt, each with the job or notebook that needs its room."""
    victims_to_clear: set[str] = field(default_factory=set)
    """The runners that would be preempted, and hold that up because they have not been cleared."""
    reserved: str | None = None
    """Who holds the reservation."""
    positions: dict[str, int] = field(default_factory=dict)
    """Each waiting job's place in the queue, from 1."""

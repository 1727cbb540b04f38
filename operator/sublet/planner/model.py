"""The planner's input, a `Snapshot`, and its output, a `Plan`.

The parts of a snapshot come first in this file. The answers that make up a plan follow, from `Start` on.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum, StrEnum, auto
from functools import cached_property
from sys import intern
from typing import NamedTuple

from sublet.planner.constraints import TOTAL_GPUS, Node, PodRequirements, Requirement, Resources, Scopes, gpus_in, plus
from sublet.planner.contention import Contention
from sublet.planner.pod_rules import AntiAffinity, PodIdentity
from sublet.planner.policy import Policy

# A job that has used up a time slice queues behind the jobs that are submitted within this time.
_YIELDS_FOR = timedelta(hours=24)
DEFAULT_SCHEDULER = "default-scheduler"


class Horizon(Enum):
    """The moment for which free room on a node or in a quota is counted."""

    NOW = auto()
    """Room that is free now, and is not promised to a pod that is yet to arrive."""
    AFTER_TERMINATIONS = auto()
    """Room that will be free once the terminating pods have gone and the promised pods have arrived."""
    EMPTY_CLUSTER = auto()
    """Room that would be free if nothing else ran."""


class Stay(Enum):
    """Whether a pod holds its room now, later, or both."""

    STAYING = auto()
    LEAVING = auto()
    """The pod holds its room now, and will soon be gone."""
    ARRIVING = auto()
    """The pod is not on its node yet, but room there is promised to it."""


@dataclass(frozen=True, slots=True)
class PodUsage:
    """The room that one pod takes, or that is promised to it, on a node and in quotas."""

    namespace: str
    title: str
    """The name to show in messages to its own namespace, such as "job resnet"."""
    requirements: PodRequirements
    node: str | None
    """None if the pod counts only against quotas."""
    stay: Stay = Stay.STAYING
    doing: str = ""
    """For a notebook, a clause that says why it keeps its GPUs, such as "is running a cell"."""
    detail: str = ""
    """Details of `doing`, which only the notebook's own namespace may see."""
    may_lend: int = 0
    """For a notebook in use, the GPUs that it could lend once it is idle."""
    claim_within: timedelta | None = None
    """For a notebook, its quota's claimWithin."""
    gone_by: datetime | None = None
    """For a terminating pod, when its grace period ends."""
    foreign: "ForeignPod | None" = None
    """Set for a pod that Sublet does not manage, and that has GPUs or is a placeholder."""


@dataclass(frozen=True, slots=True)
class ForeignPod:
    """What the planner knows of a running pod that Sublet does not manage."""

    name: str
    scheduler: str = DEFAULT_SCHEDULER
    ends_by: datetime | None = None
    """When it will be gone, if it has a deadline."""
    placeholder: bool = False
    """True if it only keeps room for others. It counts as leaving, and is evicted if its room is needed."""


class Neighbor(NamedTuple):
    """A pod on a node, as the affinity and spread rules of other pods see it."""

    identity: PodIdentity
    node: str
    now: int = 1
    """What this entry adds to the number of pods that are on the node now: 1, 0 or -1."""
    soon: int = 1
    """What it adds to that number once the terminating pods have gone and the promised pods have arrived."""


@dataclass(frozen=True, slots=True)
class ForeignPendingPod:
    """A Pending pod that Sublet does not manage. kube-scheduler would give it any room that came free."""

    namespace: str
    name: str
    requirements: PodRequirements
    refused: bool
    """True if kube-scheduler has tried to place the pod and found no node."""
    priority: int = 0
    respects_holds: bool = False
    """Whether a hold keeps the pod out of its room, if the hold's priority is at least the pod's."""
    key: str = ""

    def is_held_off_at(self, priority: int | None) -> bool:
        return self.respects_holds and priority is not None and self.priority <= priority


@dataclass(frozen=True, slots=True)
class Hold:
    """Promised room on one node that a scheduler must give to no pod of this priority or lower. See `holds.py`."""

    owner: str
    """The key of the job, notebook or pod that the room is promised to."""
    node: str
    requests: tuple[tuple[str, int], ...]
    priority: int
    scheduler: str = DEFAULT_SCHEDULER


@dataclass(frozen=True, slots=True)
class Quota:
    """A ResourceQuota, a NotebookGpuQuota's maxGpus, or one of the admin's caps."""

    namespace: str
    name: str
    hard: Resources
    used: Resources
    """The usage that the API server has recorded, which can lag behind the pods."""
    others: Resources = field(default_factory=dict)
    """The usage of objects that are not in the snapshot, such as PersistentVolumeClaims and pods that have ended."""
    scopes: tuple[Requirement, ...] = ()
    """The quota counts only the pods that meet all of these. Their keys are the names of ResourceQuota scopes."""

    def covers(self, scopes: Scopes) -> bool:
        """Whether the quota counts a pod that has these scopes.

        If the pod has several values for one scope, one match is enough.
        """
        return all(
            any(map(each.accepts, [value for name, value in scopes if name == each.key] or [None]))
            for each in self.scopes
        )


class Layout(Enum):
    PACKED = auto()
    SPREAD = auto()
    ONE_PER_NODE = auto()


@dataclass(frozen=True, slots=True)
class PendingWorkload:
    """A gang of identical pods that needs room: a queued job, the next pod of a notebook, or a pod that may borrow.

    A job's requirements count its GPUs under TOTAL_GPUS, and under NON_PREEMPTIBLE_GPUS unless it is preemptible.
    """

    key: str
    namespace: str
    name: str
    created: datetime
    workers: int
    """The fewest workers that it can start with."""
    requirements: PodRequirements
    gpu_resource: str
    layout: Layout = Layout.PACKED
    confined_by: str | None = None
    """The ReadWriteOnce claim that keeps all its workers on one node."""
    avoid: Collection[str] = ()
    """The nodes on which the job has failed, oldest failure first. They are used only as a last resort."""
    disturbs_to_avoid: bool = True
    """If False, the job takes free room on an avoided node rather than borrow or preempt on another node."""
    ready: bool = True
    """If False, room is set aside for the job in this cycle, but the job does not start."""
    awaits_dry_run: bool = False
    """True if that is why it is not ready, so that it soon will be."""
    dry_run_fresh: bool = True
    """True if its pod has just passed a dry run. Until then, no notebook restarts and no job is preempted for it."""
    priority: int = 0
    preempts: bool = True
    """Whether jobs may be preempted for it."""
    may_disturb: bool = True
    """If False, the job takes only free GPUs. It neither borrows nor preempts, and nothing is reserved for it."""
    preemptible: bool = False
    time_limit: timedelta | None = None
    """The longest time for which the job could run, if it has a deadline."""
    reserved: bool = False
    """True if it held the reservation in the last cycle."""
    notebook: bool = False
    """True if the workload is a notebook's pod and not a job."""
    home: str | None = None
    """For a notebook, the node on which its current pod runs."""
    max_workers: int = 0
    """The most workers that an elastic gang can use."""
    grace: timedelta = timedelta(0)
    """The longest time that its workers would take to stop if it were preempted."""
    requeued: datetime | None = None
    """When the job last returned to the queue, or None if it has waited since it was created."""
    yielded: datetime | None = None
    """When the job was last stopped at the end of a time slice."""
    destination: tuple[str, ...] = ()
    """For a job that was stopped to be moved or resized, the node that was chosen for each worker."""
    moving: bool = False
    """True while the planner looks for another place for a running job."""
    foreign: bool = False
    """True for a Pending pod that Sublet does not manage. It can borrow, but kube-scheduler places it."""
    device_class: str | None = None
    """The DeviceClass from which each worker claims its GPUs, if it does not request them as a resource."""
    awaits_nodes_for: timedelta = timedelta(minutes=15)
    """For how long the nodes that it asks an autoscaler for may take to come."""
    queue_time: datetime = field(init=False, compare=False, repr=False)
    """The time that decides its place among the jobs of equal rank."""
    gpus: int = field(init=False, compare=False)
    similarity_key: str = field(init=False, compare=False, repr=False)
    """Equal for jobs that differ only in how much they request of resources other than GPUs.

    If one such job does not fit, neither does one that requests at least as much of everything.
    """

    def __post_init__(self) -> None:
        object.__setattr__(self, "queue_time", self.yielded + _YIELDS_FOR if self.yielded else self.created)
        object.__setattr__(self, "gpus", self.requirements.quota_usage.get(TOTAL_GPUS, 0) * self.workers)
        gpus = self.gpus, self.gpu_resource, self.requirements.requests.get(self.gpu_resource)
        gang = self.workers, self.layout.name, self.confined_by, self.requirements.similarity_key
        rights = self.priority, self.preempts, self.preemptible, self.time_limit, self.grace, self.reserved, self.ready
        avoidance = tuple(self.avoid), self.disturbs_to_avoid, self.may_disturb, self.foreign
        object.__setattr__(self, "similarity_key", intern(repr((self.namespace, *gpus, *gang, *rights, *avoidance))))

    @property
    def gpus_per_worker(self) -> int:
        return self.requirements.requests.get(self.gpu_resource, 0)

    @property
    def waiting_since(self) -> datetime:
        return self.requeued or self.created

    @property
    def on_other_nodes(self) -> "PendingWorkload":
        """A copy of the job that is not allowed on the nodes in `avoid`."""
        return replace(
            self, requirements=self.requirements.barred("the nodes on which it has not failed", self.avoid), avoid=()
        )

    @property
    def equivalence_key(self) -> Hashable:
        """Equal for jobs that get the same answer, as long as nothing starts in between."""
        return self.similarity_key, self.requirements.amounts

    def bound(self, similar: "Iterable[PendingWorkload]", pick: Callable[[Iterable[int]], int]) -> "PendingWorkload":
        """A copy that requests the `min` or the `max` of each resource among jobs with the same similarity key."""
        amounts = tuple(map(pick, zip(*{job.requirements.amounts for job in similar}, strict=True)))
        if amounts == self.requirements.amounts:
            return self
        return replace(self, requirements=self.requirements.with_amounts(amounts))

    @property
    def placement_key(self) -> Hashable:
        """Equal for jobs that fit on the same nodes, whatever their namespace and priority."""
        return self.workers, self.requirements.equivalence_key, self.gpu_resource, self.layout, self.confined_by

    @property
    def shape(self) -> Hashable:
        """Equal for workloads that would ask an autoscaler for the same nodes."""
        gang, requirements = self.workers > 1, self.requirements
        together, apart = gang and bool(self.confined_by), gang and self.layout is Layout.ONE_PER_NODE
        return self.workers, together, apart, tuple(requirements.requests.items()), requirements.node_filter

    @property
    def title(self) -> str:
        return f"{'notebook' if self.notebook else 'pod' if self.foreign else 'job'} {self.name}"


@dataclass(frozen=True, slots=True)
class Resumption:
    """What the planner must know to stop a gang that nobody outranks, and to start it again elsewhere or resized."""

    key: str
    """The key that the job will have in the queue."""
    gpu_resource: str
    layout: Layout = Layout.PACKED
    confined_by: str | None = None
    avoid: tuple[str, ...] = ()
    min_workers: int = 0
    """For an elastic gang, the fewest workers that it can run with."""
    max_workers: int = 0
    checkpoints: bool = True
    """False if the job is preemptible only by default, and has not been seen to write a checkpoint."""
    moves: int = 0
    """How often the job has been moved."""
    shrinks: int = 0
    watched: bool = True
    """False if Sublet could not see the job's checkpoints."""


@dataclass(frozen=True)
class AdmittedWorkload:
    """A job's admitted gang. Its pods are counted from here, and are not repeated in `Snapshot.pod_usages`."""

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
    """The keys of the jobs in whose reserved room this gang runs. Those jobs may preempt it."""
    budgets: tuple[str, ...] = ()
    """The PodDisruptionBudgets that cover the gang. Each is listed once for every pod that it covers."""
    dry_run_fresh: bool = True
    """True if the job's next worker has just passed a dry run, so the job could start again after a preemption."""
    grace: timedelta = timedelta(0)
    """The longest time that its workers take to stop."""
    checkpointed: datetime | None = None
    """When this gang was last seen to write a checkpoint."""
    checkpoints_on_stop: bool = False
    """True if the job has been seen to write a checkpoint when it is told to stop."""
    resumption: Resumption | None = None
    part_of: str | None = None
    """If this stands for one worker of an elastic gang, the key of that gang."""

    def worker_key(self, index: int) -> str:
        """The key of the workload that stands for one worker of an elastic gang."""
        return f"{self.key}/worker {index:04}"

    def unsaved_seconds(self, now: datetime) -> int:
        """For how long the gang has done work that it would lose if it were stopped now."""
        saved = now if self.checkpoints_on_stop else max(self.started, self.checkpointed or self.started)
        return max(0, int((now - saved).total_seconds()))

    def restarted(self, now: datetime) -> PendingWorkload:
        """The job as it would queue after a stop, to start again at its present size."""
        how, workers = self.resumption, len(self.pods)
        assert how
        return PendingWorkload(
            *(how.key, self.namespace, self.name, self.started, workers, self.pods[0].requirements, how.gpu_resource),
            layout=how.layout,
            confined_by=how.confined_by,
            avoid=how.avoid,
            disturbs_to_avoid=False,
            dry_run_fresh=self.dry_run_fresh,
            priority=self.priority,
            preemptible=all(budget == self.key for budget in self.budgets),
            time_limit=max(self.ends_by - now, timedelta(seconds=1)) + self.grace if self.ends_by else None,
            grace=self.grace,
        )

    @cached_property
    def started_at(self) -> float:
        """`started` as a POSIX timestamp."""
        return self.started.timestamp()

    @cached_property
    def frees(self) -> Mapping[str, Resources]:
        """The resources that the end of the gang would free, by node."""
        freed: dict[str, Resources] = {}
        for pod in self.pods:
            if pod.node:
                freed[pod.node] = plus(freed.get(pod.node, {}), pod.requirements.requests)
        return freed

    @cached_property
    def gpus_by_node(self) -> tuple[tuple[str, int], ...]:
        return tuple((node, gpus_in(amounts)) for node, amounts in self.frees.items())

    @cached_property
    def refunds(self) -> Resources:
        """What the end of the gang would free in its namespace's quotas."""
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
    """An idle notebook that could be restarted with fewer GPUs, or stopped."""

    key: str
    namespace: str
    name: str
    node: str
    gpu_resource: str
    requirements: PodRequirements
    shrunk: PodRequirements
    """The notebook's next pod after the largest possible loan. It has no requests if the notebook lends by stopping."""
    idle_since: datetime
    must_give_up: int = 0
    """The number of GPUs that the notebook must give up even if no job waits."""
    save_begun: bool = False
    """True if the save of its variables is under way or done."""
    saved: bool = False
    budgets: tuple[str, ...] = ()
    claim_within: timedelta | None = None
    """The notebook lends only for work that can be gone within this time."""
    priority: int = 0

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
        """The pods that other pods' rules no longer see during the loan. Only a stopped notebook's pod disappears."""
        return (Neighbor(self.requirements.identity, self.node),) if self.stops and self.requirements.identity else ()

    def lending(self, gpus: int) -> "Lender":
        """A copy that lends only this many GPUs. A notebook that lends by stopping always lends them all."""
        if self.stops or gpus >= self.gpus:
            return self
        kept = self.requirements.requests[self.gpu_resource] - gpus
        return replace(self, shrunk=self.shrunk.with_gpus(self.gpu_resource, kept))


@dataclass(frozen=True, slots=True)
class LentGpus:
    """The GPUs that one notebook has lent on a node, and may claim back. They may be free or in use."""

    key: str
    """The notebook's key."""
    namespace: str
    name: str
    node: str
    gpu_resource: str
    gpus: int
    claim_within: timedelta | None = None
    """Only work that can be gone within this time may use them."""
    since: datetime | None = None
    """A gang that started before this time is not running on them."""


@dataclass(frozen=True, slots=True)
class GiveBackRequest:
    """A notebook that has fewer GPUs than it is entitled to, and is quiet enough to be restarted with them."""

    key: str
    namespace: str
    name: str
    node: str | None
    """The node of its current pod, or None if the notebook is stopped."""
    gpu_resource: str
    requirements: PodRequirements
    with_all_gpus: PodRequirements
    """Its pod once the GPUs are back. `requirements` are those of its current pod."""
    lent_since: datetime
    claimed: bool = False
    saved: bool = False
    passive: bool = False
    """If True, the planner only says whether there would be room, and sets none aside."""
    preempts: bool = True
    """Whether a claim may preempt jobs. It may if the GPUs were lent or are guaranteed."""
    settling: timedelta = timedelta(0)
    """Unless they are claimed, the GPUs go back only after they have stayed free for this long."""
    priority: int = 0


@dataclass(frozen=True, slots=True)
class PendingNotebook:
    """A new notebook pod that has no node yet."""

    key: str
    namespace: str
    created: datetime
    gpu_resource: str
    requirements: PodRequirements
    can_wait_at_gate: bool = True
    """Whether the pod may be kept behind its scheduling gate while GPUs are changing hands."""
    name: str = ""
    gated: bool = True
    """If False, kube-scheduler has refused the pod, which is then also in `Snapshot.foreign_pods`."""
    guaranteed: bool = False
    """Whether its GPUs are guaranteed, so that jobs may be preempted for it."""
    priority: int = 0


@dataclass(frozen=True, slots=True)
class RequestProgress:
    """What has become of the placeholders of a request for nodes."""

    bound: int = 0
    """How many of them have a node."""
    new_nodes: tuple[str, ...] = ()
    """For each placeholder that is on a node that has come since the request began, that node."""


@dataclass(frozen=True, slots=True)
class FailedRequest:
    """A request for nodes that was given up. No workload of its shape asks again before `retry`."""

    problem: str
    """What went wrong, as a clause."""
    retry: datetime
    nothing_came: bool = False
    """True if no placeholder got a new node."""
    failures: int = 1
    """How many requests of this shape have failed lately."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Everything that one planning cycle knows about the cluster."""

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
    """The keys of the jobs for which a notebook is lending, or for which a job has been preempted."""
    admitted_workloads: tuple[AdmittedWorkload, ...] = ()
    policy: Policy = field(default_factory=Policy)
    usage: Mapping[str, float] = field(default_factory=dict)
    """The GPUs that each namespace has held, as a decaying average."""
    budgets: Mapping[str, int] = field(default_factory=dict)
    """How many more pods each PodDisruptionBudget can spare."""
    unmanaged_pods: Mapping[str, Collection[Neighbor]] = field(default_factory=dict)
    """By namespace, the pods that appear in `pod_usages` only as part of a sum."""
    unmanaged_pod_rules: Collection[AntiAffinity] = ()
    """The required anti-affinity of `unmanaged_pods`."""
    usual_nodes: tuple[Node, ...] | None = None
    """Every node in its best recent state, or None if no node is in a worse state now."""
    lent_gpus: tuple[LentGpus, ...] = ()
    expected_jobs: tuple[PendingWorkload, ...] = ()
    """The jobs that will return to the queue when their back-off ends."""
    contention: Contention = field(default_factory=Contention)
    """The `contention` of the last plan."""
    run_times: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For how many seconds recent jobs ran, in ascending order: by namespace, and under "" for the whole cluster."""
    borrowing_pods: tuple[PendingWorkload, ...] = ()
    """Those of `foreign_pods` that may borrow."""
    holds: frozenset[Hold] = frozenset()
    """The holds that are in force."""
    can_hold: bool = False
    """False if the operator cannot place holds at the moment."""
    node_requests: Mapping[str, RequestProgress] = field(default_factory=dict)
    """By the key of each workload that has placeholders."""
    failed_requests: Mapping[Hashable, FailedRequest] = field(default_factory=dict)
    """By the `shape` of the workloads that must not ask yet."""
    movable_notebooks: tuple[GiveBackRequest, ...] = ()
    """The idle notebooks that have lent all their GPUs. Here, `with_all_gpus` is a next pod that has none either."""


@dataclass(frozen=True, slots=True)
class Start:
    """The answer that a job starts now."""

    nodes: tuple[str, ...]
    """The node of each worker."""
    backfills: tuple[str, ...] = ()
    """The keys of the jobs in whose reserved room the job starts."""


@dataclass(frozen=True, slots=True)
class Wait:
    """The answer that a job or a notebook must wait, with the reason to show to its user."""

    reason: str
    message: str
    borrowing: bool = False
    """True if notebooks are about to lend, or jobs to be preempted, for this workload."""
    needs: tuple[str, ...] = ()
    """The notebooks in the job's namespace that would each keep it from fitting an otherwise empty cluster."""
    quota_key: str = ""
    """The key of the quota in which the workload waits for room, such as requests.cpu."""
    until: datetime | None = field(default=None, compare=False)
    """For a claim, the latest time at which its room will be free, if that is known."""


class RestartCause(StrEnum):
    """Why a gang is stopped that nobody has the right to preempt. The values are stored in jobs' statuses."""

    MOVE = "Move"
    SHRINK = "Shrink"
    GROW = "Grow"
    TIME_SLICE = "TimeSlice"


@dataclass(frozen=True, slots=True)
class Restart:
    cause: RestartCause
    nodes: tuple[str, ...] = ()
    """The node of each worker of the next gang. Empty if the job must wait for its turn."""


@dataclass(frozen=True, slots=True)
class Resize:
    """The answer that a notebook's state is to be saved, so that it can restart with other requirements."""

    requirements: PodRequirements
    node: str
    restart: bool
    """True once every save and check that the move depends on is done, so the notebook may restart."""
    borrower: PendingWorkload | None = None
    """The job or notebook that this restart makes room for."""


@dataclass(frozen=True, slots=True)
class NodeRequest:
    """The answer that a job or a claim asks an autoscaler for nodes, with this many placeholder pods."""

    workload: PendingWorkload
    pods: int


@dataclass(frozen=True, slots=True)
class Deferred:
    """The answer that the planner has not decided, because the cycle's budget ran out. Leave everything as it is."""


DEFERRED = Deferred()


@dataclass(frozen=True, slots=True)
class BriefReason:
    """Why a blocked job waits, without the names of those who hold the GPUs."""

    wait: Wait
    never_fits: bool
    """True if the job would not fit even an empty cluster."""


@dataclass(frozen=True, slots=True)
class Round:
    """The progress through work that takes several cycles. See `deferral.py`."""

    deferred: frozenset[str] = frozenset()
    """The keys of the workloads that are still waiting for their turn."""
    served: Mapping[str, bool] = field(default_factory=dict)
    """For each workload that has had its turn, whether it found room."""
    reasons: Mapping[str, BriefReason] = field(default_factory=dict)
    """The blocked jobs' latest reasons. They are kept only while one cycle's budget is too small to find them all."""
    explained: frozenset[str] = frozenset()
    """The keys of the jobs whose reasons are not worked out again until all the others' have been."""


@dataclass(slots=True)
class Plan:
    """The decisions of one planning cycle, by the keys of the snapshot's jobs and notebooks.

    A missing key is never an order. Read answers with the `for_` methods, which treat a missing one as deferred.
    """

    jobs: dict[str, Start | Wait | Deferred] = field(default_factory=dict)
    """The answer to each job. Some of the pods that may borrow also have a `Wait` here."""
    explained: bool = False
    """True if blocked jobs have been given reasons and positions. Otherwise they are missing from `jobs`."""
    notebooks: dict[str, Resize | Deferred] = field(default_factory=dict)
    not_resized: set[str] = field(default_factory=set)
    """The notebooks that are to stay as they are. If one of them is being saved, that is called off."""
    pending_notebooks: dict[str, Wait | Deferred | None] = field(default_factory=dict)
    """Why each gated pod stays gated, or None if its gate is to be lifted. Other pods appear only if deferred."""
    nominated_nodes: dict[str, str] = field(default_factory=dict)
    """For a pending notebook or a pod that may borrow, the node where its room is free. A gated pod is pinned there."""
    waiting: dict[str, Wait] = field(default_factory=dict)
    """Why a claim, or a pending notebook that has no gate, has to wait."""
    victims: dict[str, PendingWorkload] = field(default_factory=dict)
    """The admitted jobs to preempt, each with the job or notebook that needs its room."""
    restarts: dict[str, Restart] = field(default_factory=dict)
    """The victims that are not preempted outright."""
    victims_to_check: set[str] = field(default_factory=set)
    """The chosen victims that need a dry run of their next worker before the preemption can go ahead."""
    reserved: str | None = None
    """The key of the workload that holds the reservation."""
    positions: dict[str, int] = field(default_factory=dict)
    """Each waiting job's place in the queue, from 1."""
    estimates: dict[str, datetime] = field(default_factory=dict)
    """When each waiting job should start, if there is a basis for saying."""
    overstayed: set[str] = field(default_factory=set)
    """The notebooks whose lent GPUs have been taken by pods that may not be gone within their claimWithin."""
    holds: dict[Hold, None] = field(default_factory=dict)
    """The holds that should be in force."""
    node_requests: dict[str, NodeRequest] = field(default_factory=dict)
    """The requests for nodes that should be open, by the key of the job or the claim."""
    evictions: list[tuple[str, str]] = field(default_factory=list)
    """The namespace and name of each placeholder whose room is needed."""
    contention: Contention = field(default_factory=Contention, compare=False)
    steps: int = field(default=0, compare=False)
    """How much work the cycle took. See `work_budget.py`."""
    round: Round = Round()
    """What the next cycle needs to go on where this one stopped."""

    def is_deferred(self, key: str) -> bool:
        """Whether a job, a notebook or a pod got no turn in this cycle."""
        return any(isinstance(each.get(key), Deferred) for each in (self.jobs, self.notebooks, self.pending_notebooks))

    def for_job(self, key: str) -> Start | Wait | Deferred:
        return self.jobs.get(key, DEFERRED)

    def for_notebook(self, key: str) -> Resize | Deferred | None:
        """The answer to a `Lender` or a `GiveBackRequest`. None means that the notebook is not to be resized."""
        return None if key in self.not_resized else self.notebooks.get(key, DEFERRED)

    def for_gate(self, key: str) -> Wait | Deferred | None:
        """The answer to a gated `PendingNotebook`. None means that its gate is to be lifted."""
        return self.pending_notebooks.get(key, DEFERRED)

"""Describes the pods that Sublet does not manage: which may borrow, when they end, and which make way."""

from collections import Counter
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from sublet.api.base import INT32_MAX
from sublet.api.borrowers import why_not_a_borrower
from sublet.api.names import PLACEHOLDER_LABEL
from sublet.cluster.cache import Cache
from sublet.cluster.kinds import BatchJob
from sublet.cluster.pod import Pod
from sublet.gpus import is_gpu
from sublet.planner.constraints import NON_PREEMPTIBLE_GPUS, TOTAL_GPUS, PodRequirements, Resources, gpus_in
from sublet.planner.model import (
    DEFAULT_SCHEDULER,
    FailedRequest,
    ForeignPendingPod,
    ForeignPod,
    PendingWorkload,
    PodUsage,
    Stay,
)
from sublet.snapshot.devices import claims
from sublet.snapshot.requirements_cache import PendingDescription, RequirementsCache
from sublet.snapshot.volumes import Volumes

# kube-scheduler tries a new pod well within this time, unless the pod is meant for another scheduler.
_UNJUDGED_FOR = timedelta(seconds=10)


@dataclass(frozen=True)
class Lessons:
    """What the operator has learnt from carrying out earlier plans. `other_pods/controller.py` collects it."""

    can_hold: bool = False
    """Whether holds can be placed."""
    stuck: Container[str] = ()
    """The keys of the pods that stayed Pending although they had room."""
    closed_namespaces: Container[str] = ()
    """The namespaces in which the API server has lately refused to evict a placeholder."""
    failed_requests: Mapping[Hashable, FailedRequest] = field(default_factory=dict)
    """The requests for nodes that must not be repeated yet, by shape."""
    expected: Sequence[PendingWorkload] = ()
    """The next pods of the batch Jobs that have borrowed, and are between two pods."""


class OtherPods:
    """Collects one cycle's unmanaged pods. Those that only add to a sum never get here: see `summed_pods.py`."""

    def __init__(
        self, cache: Cache, requirements: RequirementsCache, volumes: Volumes, lessons: Lessons, now: datetime
    ) -> None:
        self._cache, self._requirements, self._volumes = cache, requirements, volumes
        self._lessons, self._now = lessons, now
        self._last_descriptions, requirements.pending = requirements.pending, {}
        self.pod_usages: list[PodUsage] = []
        self.pending: list[ForeignPendingPod] = []
        self.borrowers: list[PendingWorkload] = []
        self.notebook_pods: set[str] = set()
        """The uids of the notebooks' pods that have no node. They compete for room, but are not foreign."""
        self.unbound: dict[str, Pod] = {}
        """The pending notebooks' pods and the pods that may borrow, by their keys."""
        self.with_gpus: list[tuple[Pod, Resources]] = []
        """The foreign pods that hold GPUs, each with what it holds."""

    def add(self, pod: Pod, usage: PodUsage) -> None:
        requirements, makes_way = usage.requirements, pod.is_placeholder and self._makes_way(pod)
        if usage.node and makes_way and not pod.terminating:
            # Its replacement will count against the same ResourceQuotas, but its GPUs are no part of any share.
            in_quotas = replace(requirements, quota_usage={**requirements.quota_usage, TOTAL_GPUS: 0})
            self.pod_usages.append(replace(usage, requirements=in_quotas, node=None))
            foreign = ForeignPod(pod.name, pod.spec.scheduler_name, placeholder=True)
            usage = replace(
                usage, requirements=replace(requirements, quota_usage={}), stay=Stay.LEAVING, foreign=foreign
            )
        elif usage.node and gpus_in(requirements.requests):
            usage = replace(usage, foreign=self._running(pod))
            self.with_gpus.append((pod, requirements.requests))
        elif not (usage.node or pod.spec.scheduling_gates or pod.terminating or makes_way):
            self._add_pending(pod, requirements)
        self.pod_usages.append(usage)

    def add_claims(self, managed: Container[str]) -> None:
        """Adds the allocated devices that no pod's requests account for. `managed` has the uids of Sublet's pods."""
        for usage, pod in self._unrequested_devices:
            if pod and pod.uid not in managed:
                self.with_gpus.append((pod, usage.requirements.requests))
                usage = replace(usage, foreign=self._running(pod))
            self.pod_usages.append(usage)

    @cached_property
    def own_devices(self) -> Mapping[str, int]:
        """By uid, the GPUs that pods hold through claims of their own, and not through their requests."""
        held = Counter[str]()
        for usage, pod in self._unrequested_devices:
            held[pod.uid if pod else ""] += gpus_in(usage.requirements.requests)
        return held

    @cached_property
    def _unrequested_devices(self) -> list[tuple[PodUsage, Pod | None]]:
        """The allocated devices that are in no pod's requests, each with the pod that uses them, if one does."""
        allocated = [claim for claim in self._cache.resource_claims if claim.status.allocation]
        users = ((claim.namespace, each.name) for claim in allocated for each in claims.users_of(claim))
        live = {pod.uid: pod for key in users if (pod := self._cache.pods.get(*key)) and not pod.ended}
        found = []
        for held in claims.holdings(allocated, self._requirements.inventory, live):
            pod, claim_users = live.get(held.pod or ""), claims.users_of(held.claim)
            if devices := held.devices - Counter(self._requirements.of(pod).requests if pod else {}):
                # Kubernetes deallocates a claim as soon as its last pod has ended.
                stays = not claim_users or any(
                    not live[each.uid].terminating for each in claim_users if each.uid in live
                )
                title = f"pod {pod.name}" if pod else f"claim {held.claim.name}"
                stay = Stay.STAYING if stays else Stay.LEAVING
                requirements = PodRequirements(dict(devices), {}).charged(TOTAL_GPUS)
                found.append((PodUsage(held.namespace, title, requirements, held.node, stay), pod))
        return found

    def _makes_way(self, pod: Pod) -> bool:
        """Whether Sublet can evict a placeholder, and keep its replacement out."""
        cache, lessons = self._cache, self._lessons
        if pod.namespace == cache.own_namespace and PLACEHOLDER_LABEL in pod.metadata.labels:
            return True
        if pod.job_uid or pod.uid in self.notebook_pods or pod.spec.has_claims:
            return False
        # If the cluster's default priority is negative, then every ordinary pod has it.
        if (priority := cache.priority_classes.get("", pod.spec.priority_class_name)) and priority.global_default:
            return False
        # No hold protects the devices of Dynamic Resource Allocation.
        can_hold = lessons.can_hold and pod.spec.node_name not in self._requirements.inventory.nodes
        return can_hold and cache.covers(pod.namespace) and pod.namespace not in lessons.closed_namespaces

    def _running(self, pod: Pod) -> ForeignPod:
        ends = (start + lasts for start, lasts in _deadlines(pod, batch_job_of(pod, self._cache)) if start)
        return ForeignPod(pod.name, pod.spec.scheduler_name, min(ends, default=None))

    def _add_pending(self, pod: Pod, requirements: PodRequirements) -> None:
        """Reuses the last cycle's description if it can, because a batch system can leave thousands of pods Pending."""
        key = f"{pod.uid}/0"  # It has the form of a job's key, because a GpuLoan records either.
        job, foreign = batch_job_of(pod, self._cache), pod.uid not in self.notebook_pods
        may_borrow = foreign and key not in self._lessons.stuck
        inputs = pod, requirements, job, self._cache.policy.borrowers, self._lessons.can_hold, foreign, may_borrow
        known = self._last_descriptions.get(key)
        # `inputs` covers neither the time, which decides when a pod counts as refused, nor the state of its claims.
        reusable = known and known.inputs == inputs and known.pending.refused
        if not (known and reusable) or pod.spec.volumes or pod.spec.resource_claims:
            limits = self._volumes.limits(pod.namespace, pod.spec, 1)
            requirements, exact = claims.with_unallocated_claims(
                limits.narrow(requirements), pod, self._cache, self._requirements.inventory
            )
            refused = bool(pod.unschedulable) or self._now > pod.metadata.created + _UNJUDGED_FOR
            # Another scheduler may not honour nominations, and a notebook goes ahead of queued jobs.
            respects_holds = self._lessons.can_hold and foreign and pod.spec.scheduler_name == DEFAULT_SCHEDULER
            pending = ForeignPendingPod(
                pod.namespace, pod.name, requirements, refused, pod.spec.priority, respects_holds, key
            )
            borrower = self._as_borrower(pod, pending, job) if may_borrow and exact and not limits.problem else None
            known = PendingDescription(inputs, pending, borrower)
        self._requirements.pending[key] = known
        self.pending.append(known.pending)
        if known.borrower:
            self.borrowers.append(known.borrower)
            self.unbound[key] = pod

    def _as_borrower(self, pod: Pod, pending: ForeignPendingPod, job: BatchJob | None) -> PendingWorkload | None:
        """Returns a Pending pod as a workload for the queue, or None if no notebook lends to it."""
        spec, requirements = pod.spec, pending.requirements
        resource = next((name for name, amount in requirements.requests.items() if amount and is_gpu(name)), None)
        is_waiting = pod.unschedulable and not (job and job.spec.suspend)
        if not (resource and is_waiting and self._cache.covers(pod.namespace)) or pod.job_uid:
            return None
        if why_not_a_borrower(
            self._cache.policy.borrowers,
            has_controller=pod.metadata.controller is not None,
            restart_policy=spec.restart_policy,
            priority=spec.priority,
        ):
            return None
        # The pod exists, so its ResourceQuotas already count it, and only the admin's caps are left to charge.
        capped = replace(requirements, quota_usage={}).charged(TOTAL_GPUS, NON_PREEMPTIBLE_GPUS)
        return PendingWorkload(
            *(pending.key, pod.namespace, pod.name, pod.metadata.created, 1, capped, resource),
            priority=spec.priority,
            preempts=False,
            time_limit=min((lasts for _, lasts in _deadlines(pod, job)), default=None),
            foreign=True,
        )


def _deadlines(pod: Pod, job: BatchJob | None) -> list[tuple[datetime | None, timedelta]]:
    """For each deadline, a time by which it has begun to count, and its length with the grace period."""
    grace = min(pod.spec.termination_grace_period_seconds, INT32_MAX)
    own = pod.status.scheduled_at, pod.spec.active_deadline_seconds
    of_job = pod.metadata.created, job.spec.active_deadline_seconds if job else None
    return [(start, timedelta(seconds=min(seconds, INT32_MAX) + grace)) for start, seconds in (own, of_job) if seconds]


def batch_job_of(pod: Pod, cache: Cache) -> BatchJob | None:
    owner = pod.metadata.controller
    job = cache.batch_jobs.get(pod.namespace, owner.name) if owner else None
    return job if job and owner and job.uid == owner.uid else None

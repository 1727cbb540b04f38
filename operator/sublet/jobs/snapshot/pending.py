"""Turns a queued job into a PendingWorkload for the planner, or says why it cannot be planned yet."""

from dataclasses import replace
from datetime import datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH, INT32_MAX
from sublet.api.reasons import Reason
from sublet.cluster.interning import shared
from sublet.cluster.pod import Pod
from sublet.cluster.priority_classes import class_for
from sublet.jobs import shared_gpus
from sublet.jobs.checks.dry_run import DryRun
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.metrics import queued_since
from sublet.jobs.snapshot.preemption_rights import JobPriority
from sublet.planner.constraints import NON_PREEMPTIBLE_GPUS, TOTAL_GPUS, PodRequirements
from sublet.planner.model import Layout, PendingWorkload, Wait
from sublet.planner.policy import Policy
from sublet.snapshot.builder import SnapshotBuilder
from sublet.snapshot.devices.claims import with_devices
from sublet.snapshot.requirements import PRIORITY_SCOPE, priority_scopes

# A job whose back-off ends within this time keeps its room. Otherwise a notebook could get the GPUs and lose them
# again.
_KEEPS_ROOM_WITHIN = timedelta(seconds=6)
# After its gangs have failed to start, a job disturbs nobody for this long. The time doubles with each further failure.
_NO_DISTURBING_FOR, _NO_DISTURBING_AT_MOST = timedelta(minutes=30), timedelta(hours=24)


def own_obstacle(job: GpuTrainingJob, gang: Gang, now: datetime) -> Wait | None:
    """What the job must wait for even if there is room: its back-off, or the pods of its previous attempt."""
    if job.status.retry_time and now < job.status.retry_time:
        return Wait(job.status.reason, job.status.message)
    live = [pod for pod in gang.pods if not pod.ended]
    if stuck := next((pod for pod in live if gang.stuck(pod, now)), None):
        return _awaiting_stuck(stuck, cut_off=gang.cut_off(stuck, now))
    if live:  # Two gangs must never write to one checkpoint.
        if job.status.reason in (Reason.PREEMPTED, Reason.MOVING, Reason.RESIZING) and job.status.preemption:
            return Wait(job.status.reason, job.status.message)
        return Wait(Reason.WAITING_FOR_PODS_TO_STOP, "the workers of its previous attempt are still stopping")
    return None


def _awaiting_stuck(pod: Pod, *, cut_off: bool) -> Wait:
    node = pod.spec.node_name
    if not cut_off:
        message = f"{node} cannot stop {pod.name}, a worker of its previous attempt; an admin must repair that node"
        return Wait(Reason.WAITING_FOR_PODS_TO_STOP, message)
    message = (
        f"{node} does not answer, and its worker {pod.name} may be writing still; it starts again once that node is"
        " back, is deleted, or has the taint node.kubernetes.io/out-of-service"
    )
    return Wait(Reason.WAITING_FOR_LOST_NODE, message)


def is_backing_off(job: GpuTrainingJob, now: datetime) -> bool:
    return job.status.retry_time is not None and now < job.status.retry_time - _KEEPS_ROOM_WITHIN


def may_disturb(job: GpuTrainingJob, now: datetime) -> bool:
    status = job.status
    if not (status.start_problem and status.retry_time):
        return True
    pause = _NO_DISTURBING_FOR * 2 ** min(max(status.setbacks - 1, 0), 8)
    return now >= status.retry_time + min(pause, _NO_DISTURBING_AT_MOST)


def request(
    job: GpuTrainingJob,
    dry_run: DryRun,
    rights: JobPriority,
    builder: SnapshotBuilder,
    *,
    ready: bool,
    dry_run_fresh: bool,
    dry_run_done: bool = True,
) -> PendingWorkload | Wait:
    """Returns the job's workload, or why it has none."""
    status, now = job.status, builder.now
    if rights.refusal:
        return rights.refusal
    if problem := _why_no_devices(job, builder):
        return Wait(Reason.DEVICE_CLASS_UNUSABLE, f"spec.gpuDeviceClass: {problem}")
    if dry_run.refusal:
        return Wait(Reason.CREATION_REFUSED, f"the API server refuses its pods: {dry_run.refusal}")
    limits = builder.volumes.limits(job.namespace, dry_run.pod.spec, job.spec.workers)
    if limits.problem:
        return Wait(Reason.WAITING_FOR_VOLUME, limits.problem)
    preemptible = job.preemptible and not builder.budgets.covering(job.namespace, dry_run.pod)
    return PendingWorkload(
        key=job.attempt_key,
        namespace=job.namespace,
        name=job.name,
        created=job.metadata.created,
        workers=job.min_workers,
        requirements=charged(limits.narrow(shared_gpus.narrow(job, _requirements(job, dry_run, builder))), preemptible),
        gpu_resource=builder.inventory.resource_for(job.gpu_resource),
        layout=layout_of(dry_run.pod),
        confined_by=limits.single_node,
        avoid=tuple(job.status.avoid_nodes),
        # A worker that ran and then failed is more often at fault than its node, so nobody yields for that.
        disturbs_to_avoid=bool(job.status.never_started),
        ready=ready,
        awaits_dry_run=not dry_run_done,
        dry_run_fresh=dry_run_fresh,
        priority=rights.priority,
        preempts=rights.preempts,
        may_disturb=may_disturb(job, now),
        preemptible=preemptible,
        time_limit=_time_limit(job, dry_run.pod),
        reserved=bool(job.status.reserved),
        max_workers=job.spec.workers,
        grace=grace_of(dry_run.pod, builder.policy),
        requeued=queued_since(job, EPOCH) if status.attempt else None,
        yielded=status.yield_time,
        device_class=job.spec.gpu_device_class,
        awaits_nodes_for=timedelta(seconds=job.spec.startup_deadline_seconds),
        destination=tuple(status.preemption.nodes) if status.preemption else (),
    )


def _why_no_devices(job: GpuTrainingJob, builder: SnapshotBuilder) -> str | None:
    if not ((name := job.spec.gpu_device_class) and job.spec.gpus_per_worker):
        return None
    if why := builder.cache.why_no_devices:
        return f"it needs Dynamic Resource Allocation, but {why}"
    if name not in builder.inventory.resources:
        return f"there is no DeviceClass {name}"
    problem = builder.inventory.problems.get(name)
    return problem and f"the DeviceClass {name} cannot be used, because {problem}"


def grace_of(worker: Pod, policy: Policy) -> timedelta:
    """The longest time that a worker takes to stop when it is preempted."""
    return timedelta(seconds=min(worker.spec.termination_grace_period_seconds, policy.max_grace_period.total_seconds()))


def _requirements(job: GpuTrainingJob, dry_run: DryRun, builder: SnapshotBuilder) -> PodRequirements:
    requirements = dry_run.requirements
    if copy := class_for(dry_run.pod.spec, builder.cache):  # The dry run did not name this class.
        requirements = shared(
            (*requirements.equivalence_key, name := copy["metadata"]["name"]),
            lambda: _in_class(dry_run.requirements, name),
        )
    requirements = with_devices(requirements, dry_run.pod, builder.inventory)
    return builder.requirements.complete(requirements, dry_run.pod, job.namespace)


def _in_class(requirements: PodRequirements, name: str) -> PodRequirements:
    others = (scope for scope in requirements.scopes if scope[0] != PRIORITY_SCOPE)
    return replace(requirements, scopes=(*others, *priority_scopes(name)))


def charged(requirements: PodRequirements, preemptible: bool) -> PodRequirements:
    """Returns a worker's requirements with its GPUs counted against the namespace's caps in the admin's policy."""
    keys = (TOTAL_GPUS,) if preemptible else (TOTAL_GPUS, NON_PREEMPTIBLE_GPUS)
    common = shared((*requirements.equivalence_key, keys), lambda: requirements.known_as(None).charged(*keys))
    return common.known_as(requirements.identity)


def _time_limit(job: GpuTrainingJob, pod: Pod) -> timedelta | None:
    if (deadline := job.spec.active_deadline_seconds) is None:
        return None
    seconds = deadline - job.status.active_seconds + pod.spec.termination_grace_period_seconds
    return timedelta(seconds=seconds) if 0 < seconds <= INT32_MAX else None


def layout_of(pod: Pod) -> Layout:
    """Chooses how to arrange workers. Hard spread constraints and anti-affinity are requirements, not layouts."""
    spec = pod.spec
    if spec.host_network or any(port.host_port for c in spec.containers for port in c.ports):
        return Layout.ONE_PER_NODE
    soft = (
        each.label_selector for each in spec.topology_spread_constraints if each.when_unsatisfiable != "DoNotSchedule"
    )
    return Layout.SPREAD if any(each and each.matches(pod.metadata.labels) for each in soft) else Layout.PACKED

"""Decides which of a job's pods must stop, and how. It does no I/O: `actions.tear_down` carries it out."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.cluster.pod import Pod
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.lifecycle.worker_state import halted

# A gang that never ran has nothing to checkpoint, so it must not hold GPUs for a long grace period.
_UNSTARTED_GRACE_SECONDS = 5


@dataclass
class Teardown:
    halt: list[Pod] = field(default_factory=list)
    """The pods to stop gracefully and keep, so that their logs can be read."""
    delete: list[tuple[Pod, int | None]] = field(default_factory=list)
    """The pods to delete, each with a grace period, or None for the pod's own."""
    expired: bool = False
    """Whether to delete the job itself, because its time to live has passed."""

    def __bool__(self) -> bool:
        return bool(self.halt or self.delete or self.expired)


def teardown(job: GpuTrainingJob, gang: Gang, now: datetime) -> Teardown:
    status, ttl = job.status, job.spec.ttl_seconds_after_finished
    if status.completion_time and ttl is not None and now >= status.completion_time + timedelta(seconds=ttl):
        return Teardown(expired=True)

    result = Teardown()
    latest = {pod.uid for pod in gang.workers.values()} if status.nodes else set()
    for pod in gang.pods:
        if pod.uid in latest and job.admitted and not status.stopping_since:
            continue
        worth_reading = pod.uid in latest or (status.failure and status.failure.pod == pod.name)
        cut_off = not pod.ended and gang.cut_off(pod, now)
        if cut_off and _given_up(gang, pod, now):
            if not pod.terminating or pod.metadata.deletion_grace_period_seconds:
                result.delete.append((pod, 0))  # No kubelet is left to confirm that the pod has stopped.
        elif pod.terminating:
            continue
        elif worth_reading and pod.spec.node_name and not cut_off:
            if not pod.ended and not halted(pod):
                result.halt.append(pod)
        else:
            result.delete.append((pod, _grace(job, pod) if pod.job_uid else None))
    return result


def _given_up(gang: Gang, pod: Pod, now: datetime) -> bool:
    """Whether it is safe to force-delete the pod. The next gang then starts, even if this worker is still running."""
    deadline = pod.metadata.deletion_timestamp
    return gang.fenced(pod) or (not gang.may_write(pod) and deadline is not None and now >= deadline)


def _grace(job: GpuTrainingJob, pod: Pod) -> int | None:
    preemption = job.status.preemption
    limit = _UNSTARTED_GRACE_SECONDS if job.status.never_started else preemption.grace_seconds if preemption else None
    return limit and min(limit, pod.spec.termination_grace_period_seconds)

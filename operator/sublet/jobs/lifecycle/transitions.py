"""The changes that a job's status can go through, each with the conditions that go with it."""

from datetime import datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.api.base import Condition
from sublet.api.job import JobGpus, JobPhase, JobStatus, Preemption
from sublet.api.reasons import Reason
from sublet.planner.model import RestartCause, Start
from sublet.text import count, printable, some

_MAX_BACKOFF_SECONDS = 300
_MAX_MESSAGE = 4000


def with_condition(
    status: JobStatus, kind: str, holds: bool | None, reason: str, message: str, now: datetime
) -> JobStatus:
    value = "Unknown" if holds is None else str(holds)
    old = next((condition for condition in status.conditions if condition.type == kind), None)
    since = old.last_transition_time if old and old.status == value else now.replace(microsecond=0)
    fields = {"type": kind, "status": value, "reason": reason, "message": message, "last_transition_time": since}
    others = [condition for condition in status.conditions if condition is not old]
    return status.replace(conditions=sorted([*others, Condition.model_validate(fields)], key=lambda c: c.type))


def moved(status: JobStatus, phase: JobPhase, reason: str, message: str) -> JobStatus:
    if phase != "Queued":
        status = status.replace(position=None, estimated_start=None, reserved=None, needs_notebooks=[])
    return status.replace(phase=phase, reason=reason, message=printable(message, _MAX_MESSAGE))


def waiting(status: JobStatus, phase: JobPhase, reason: str, message: str, now: datetime) -> JobStatus:
    status = moved(status, phase, reason, message)
    return with_condition(status, "Admitted", False, reason, status.message, now)


def preempted(status: JobStatus, by: str, preemption: Preemption, now: datetime) -> JobStatus:
    """Requeues a job that is stopped for others, or to change its size, without a back-off."""
    size, nodes = count(len(preemption.nodes), "worker"), some(sorted(set(preemption.nodes)), 5, ", ")
    status = released(status, now).replace(restarts=status.restarts + 1, preemption=preemption)
    reason, message = Reason.PREEMPTED, f"stopping to make room for {by}; it resumes in its turn"
    match preemption.cause:
        case RestartCause.MOVE:
            status = status.replace(moves=status.moves + 1)
            reason, message = Reason.MOVING, f"moving to {nodes}, to make room for {by}"
        case RestartCause.SHRINK:
            status = status.replace(shrinks=status.shrinks + 1)
            reason, message = Reason.RESIZING, f"restarting with {size}, to make room for {by}"
        case RestartCause.GROW:
            reason, message = Reason.RESIZING, f"restarting with {size}, because there are spare GPUs"
        case RestartCause.TIME_SLICE:
            status = status.replace(yield_time=now)
            message = f"its time slice is over, so it is {message}"
    return waiting(status, "Queued", reason, message, now)


def unable_to_return(status: JobStatus, obstacle: str) -> JobStatus:
    message = f"{status.message}; it is not being preempted, because it could not start again: {obstacle}"
    return moved(status, "Running", status.reason, message)


def admitted(status: JobStatus, start: Start, now: datetime) -> JobStatus:
    nodes = start.nodes
    message = f"placed {count(len(nodes), 'worker')} on {some(sorted(set(nodes)), 5, ', ')}"
    status = status.replace(
        attempt=status.attempt + 1,
        nodes=list(nodes),
        workers=len(nodes),
        backfills=list(start.backfills),
        preemption=None,
        admission_time=now,
        retry_time=None,
        never_started=None,
        conditions=[condition for condition in status.conditions if condition.type != "GpusUsable"],
    )
    return with_condition(
        moved(status, "Starting", Reason.ADMITTED, message), "Admitted", True, Reason.ADMITTED, message, now
    )


def released(status: JobStatus, now: datetime) -> JobStatus:
    """Clears the fields that describe the admitted gang, which gives up its room on the nodes."""
    return status.replace(
        nodes=[],
        workers=None,
        backfills=[],
        admission_time=None,
        stopping_since=None,
        finished_workers=None,
        active_seconds=round(active_seconds(status, now)),
        gpus=JobGpus(requested=status.gpus.requested),
    )


def requeued(status: JobStatus, reason: str, message: str, now: datetime, *, doublings: int) -> JobStatus:
    delay = min(_MAX_BACKOFF_SECONDS, 2 ** min(doublings, 16))
    status = released(status, now).replace(retry_time=now + timedelta(seconds=delay))
    return waiting(status, "Queued", reason, f"{message}; trying again after {delay} s", now)


def set_back(status: JobStatus, reason: Reason, message: str, now: datetime) -> JobStatus:
    """Requeues a job that the cluster disrupted. This does not count against `backoffLimit`."""
    return requeued(status.replace(setbacks=status.setbacks + 1), reason, message, now, doublings=status.setbacks)


def not_started(
    status: JobStatus, reason: str, message: str, now: datetime, *, certain: bool = False, least_doublings: int = 0
) -> JobStatus:
    """Requeues a job whose gang never started.

    The next gang is expected to fail too if the cause makes that `certain`, or if this was not the first setback.
    `startProblem` records that, and keeps the job from disturbing others for a while.
    """
    problem = printable(message) if certain or status.setbacks else None
    after = status.replace(setbacks=status.setbacks + 1, never_started=True, start_problem=problem)
    return requeued(after, reason, message, now, doublings=status.setbacks + least_doublings)


def ended(status: JobStatus, succeeded: bool, reason: Reason, message: str, now: datetime) -> JobStatus:
    status = moved(status, "Succeeded" if succeeded else "Failed", reason, message).replace(
        completion_time=now, stopping_since=None, retry_time=None, finished_workers=None
    )
    return with_condition(status, "Complete" if succeeded else "Failed", True, reason, status.message, now)


def current(job: GpuTrainingJob, status: JobStatus) -> JobStatus:
    """Fills in the status fields that depend only on the spec."""
    gpus = status.gpus.replace(requested=job.spec.workers * job.spec.gpus_per_worker)
    return status.replace(observed_generation=job.metadata.generation, gpus=gpus)


def active_seconds(status: JobStatus, now: datetime) -> float:
    return status.active_seconds + ((now - status.admission_time).total_seconds() if status.admission_time else 0)

"""Computes a job's next status from its pods. It does no I/O: the controller writes the result."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.api.job import BEFORE_OUTPUT, Failure, FinishedWorkers, JobStatus
from sublet.api.reasons import Reason
from sublet.jobs import shared_gpus
from sublet.jobs.builder.security_context import FALLBACK_USER, lacks_user
from sublet.jobs.lifecycle import transitions as change
from sublet.jobs.lifecycle import worker_state
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.lifecycle.worker_state import Disruption
from sublet.jobs.reports.fetch import Report, final_report
from sublet.jobs.reports.gpu_status import with_gpu_report
from sublet.jobs.reports.result import result_of
from sublet.planner.model import Wait
from sublet.text import count

# After a worker fails, Sublet waits this long for the others to stop before it counts the failure. If one never stops,
# its node may be dead, and that would be the real cause. Kubernetes takes 50 s to notice a dead node.
STOPPING_TIMEOUT = timedelta(seconds=75)
_MAX_AVOIDED_NODES = 32
# Workers are bound within moments of each other, so Sublet waits this long to report them in one status write.
_BOUND_WITHIN = timedelta(seconds=5)
# A gang that ends this soon after its admission has done no work.
_JUST_ADMITTED = timedelta(seconds=30)


def advance(
    job: GpuTrainingJob, gang: Gang, reports: Mapping[str, Report], now: datetime, missing: Wait | None = None
) -> JobStatus:
    """Returns the job's next status. A job that stays in the queue gets its reason from the planner instead.

    `missing` describes a ConfigMap that the workers need and that does not exist.
    """
    status = job.status
    if job.finished:
        return status
    if job.admitted:
        binding = any(not pod.spec.node_name for pod in gang.workers.values())
        if not (binding and status.admission_time and now < status.admission_time + _BOUND_WITHIN):
            status = with_gpu_report(job, gang, reports, now)
        status = _with_finished_workers(job, gang, status)
        if (finished := status.finished_workers) and not gang.unfinished:
            message = "; ".join(filter(None, (f"{count(job.gang_size, 'worker')} finished", finished.problem)))
            return change.ended(status.replace(result=finished.result), True, Reason.COMPLETED, message, now)
    if job.spec.cancel:
        return change.ended(status, False, Reason.CANCELLED, "it was cancelled", now)
    if job.spec.suspend:
        status = change.released(status, now).replace(active_seconds=0, retry_time=None, start_problem=None)
        status = status.replace(shared_gpu_nodes=[])
        status = status.replace(preemption=status.preemption.replace(nodes=[])) if status.preemption else status
        return change.waiting(status, "Suspended", Reason.SUSPENDED, "set spec.suspend to false to resume", now)
    deadline = job.spec.active_deadline_seconds
    if deadline is not None and change.active_seconds(status, now) >= deadline:
        message = f"it was active for longer than spec.activeDeadlineSeconds ({deadline} s)"
        return change.ended(status, False, Reason.DEADLINE_EXCEEDED, message, now)
    if not job.admitted:
        return status
    if disruption := gang.disruption(now):
        return _disrupted(gang, status.replace(failure=None) if status.stopping_since else status, disruption, now)
    if failure := gang.first_failure():
        since = status.stopping_since or now
        if gang.stopped or now >= since + STOPPING_TIMEOUT:
            return _failed(job, gang, status, failure, now)
        if status.stopping_since:
            return status
        status = status.replace(failure=failure, stopping_since=since)
        return change.moved(
            status, status.phase or "Running", Reason.STOPPING, f"{_headline(failure)}; stopping the others"
        )
    if gang.running:
        message = f"{count(job.gang_size, 'worker')} running"
        return change.moved(status.replace(setbacks=0, start_problem=None), "Running", Reason.RUNNING, message)
    return _while_starting(job, gang, status, missing, now) if status.phase == "Starting" else status


def _with_finished_workers(job: GpuTrainingJob, gang: Gang, status: JobStatus) -> JobStatus:
    """Records the finished workers and worker 0's result, because a drain may delete their pods before the job ends."""
    if not gang.finished:
        return status
    finished = status.finished_workers or FinishedWorkers()
    if 0 in gang.finished and 0 not in finished.indexes:
        result, problem = result_of(job, gang.workers[0])
        finished = finished.replace(result=result, problem=problem)
    return status.replace(finished_workers=finished.replace(indexes=sorted(gang.finished)))


def _while_starting(
    job: GpuTrainingJob, gang: Gang, status: JobStatus, missing: Wait | None, now: datetime
) -> JobStatus:
    if missing:
        return change.not_started(status, missing.reason, missing.message, now)
    cause = lacking = None
    if start_blocker := gang.start_blocker():
        index, waiting = start_blocker
        if lacks_user(waiting.message) and status.run_as_user is None:
            message = f"the pod may not run as root and the image names no other numeric user; using {FALLBACK_USER}"
            return change.not_started(
                status.replace(run_as_user=FALLBACK_USER), Reason.IMAGE_RUNS_AS_ROOT, message, now
            )
        cause = f"worker {index} cannot start: {waiting.reason}: {waiting.message}"
        lacking = worker_state.missing(waiting)
        status = change.moved(status, "Starting", waiting.reason, cause)

    limit = job.spec.startup_deadline_seconds
    if lacking and cause and gang.missing_input_timed_out(now):
        reason, message = lacking, cause
    elif status.admission_time and now >= status.admission_time + timedelta(seconds=limit):
        cause = cause or f"not every worker started; see `kubectl describe pods -l sublet.dev/job={job.name}`"
        reason = Reason.STARTUP_DEADLINE_EXCEEDED
        message = f"the gang was not running within spec.startupDeadlineSeconds ({limit} s): {cause}"
    else:
        return status
    slow = (pod.spec.node_name for pod in gang.workers.values() if not worker_state.started(pod))
    status = _avoiding(status, slow).replace(restarts=status.restarts + 1)
    return change.not_started(status, reason, message, now, certain=bool(lacking), least_doublings=3)


def _disrupted(gang: Gang, status: JobStatus, disruption: Disruption, now: datetime) -> JobStatus:
    status = _avoiding(status, [disruption.node]).replace(restarts=status.restarts + 1)
    if disruption.node and shared_gpus.is_refusal(disruption.message):
        status = status.replace(shared_gpu_nodes=sorted({*status.shared_gpu_nodes, disruption.node}))
        if len(status.shared_gpu_nodes) >= shared_gpus.MAX_REFUSALS:
            message = f"{shared_gpus.MAX_REFUSALS} nodes give a pod only one shared GPU; {disruption.message}"
            return change.ended(status, False, Reason.GPUS_SHARED, message, now)
    # The phase alone cannot show that the gang never ran, because it may have run while the operator was down.
    pending = any(pod.status.phase == "Pending" for pod in gang.workers.values())
    never_ran = status.phase == "Starting" and not gang.running and (pending or _just_admitted(status, now))
    if never_ran and disruption.reason in (Reason.UNSCHEDULABLE, Reason.NODE_REFUSED):
        return change.not_started(status, disruption.reason, disruption.message, now)
    return change.set_back(status, disruption.reason, disruption.message, now)


def _failed(job: GpuTrainingJob, gang: Gang, status: JobStatus, failure: Failure, now: datetime) -> JobStatus:
    status = status.replace(failure=failure, failures=status.failures + 1)
    for index, pod in sorted(gang.workers.items()):
        report = final_report(pod)
        if report and report.invalid and report.failure:
            return change.ended(status, False, Reason.INVALID_SPEC, f"spec.command: {report.failure.output}", now)
        if job.spec.gpu_check == "Fail" and report and report.refused and report.problem:
            message = f"spec.gpuCheck is Fail, and worker {index} cannot use its GPUs: {report.problem.message}"
            return change.ended(status, False, Reason.GPUS_UNUSABLE, message, now)
    if status.failures > job.spec.backoff_limit:
        output = f"{BEFORE_OUTPUT}{failure.output}" if failure.output else ""
        message = f"{_headline(failure)}, and spec.backoffLimit ({job.spec.backoff_limit}) is used up{output}"
        return change.ended(status, False, Reason.BACKOFF_LIMIT_EXCEEDED, message, now)
    if status.failures > 1 and _just_admitted(status, status.stopping_since or now):
        status = status.replace(start_problem=_headline(failure))
    status = _avoiding(status, status.nodes[failure.worker : failure.worker + 1]).replace(restarts=status.restarts + 1)
    return change.requeued(status, Reason.WORKER_FAILED, _headline(failure), now, doublings=status.failures)


def _just_admitted(status: JobStatus, now: datetime) -> bool:
    return status.admission_time is not None and now < status.admission_time + _JUST_ADMITTED


def _avoiding(status: JobStatus, nodes: Iterable[str | None]) -> JobStatus:
    """Adds nodes to `avoidNodes`.

    If they were all listed already, the job ran there because it had no other choice. The list then restarts with only
    these nodes, so that the others are tried again.
    """
    bad = sorted(set(filter(None, nodes)))
    if not bad:
        return status
    others = [] if set(bad) <= set(status.avoid_nodes) else [node for node in status.avoid_nodes if node not in bad]
    return status.replace(avoid_nodes=[*others, *bad][-_MAX_AVOIDED_NODES:])


def _headline(failure: Failure) -> str:
    code = "" if failure.exit_code is None else f" with exit code {failure.exit_code}"
    cure = "; raise its memory limit" if failure.reason.endswith("OOMKilled") else ""
    return f"worker {failure.worker} (pod {failure.pod}) failed{code} ({failure.reason}{cure})"

"""Sums the workers' reports into `status.gpus` and the GpusUsable condition."""

from collections.abc import Mapping
from datetime import datetime

from sublet.api import GpuTrainingJob
from sublet.api.job import JobGpus, JobStatus
from sublet.api.reasons import Reason
from sublet.jobs.builder.pods import has_launcher
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.lifecycle.transitions import with_condition
from sublet.jobs.reports.fetch import Report, final_report
from sublet.text import count, printable


def with_gpu_report(job: GpuTrainingJob, gang: Gang, live: Mapping[str, Report], now: datetime) -> JobStatus:
    """Updates the GPU counts. A total changes only when every worker has reported, so it is never a guess."""
    spec, old = job.spec, job.status.gpus
    pods = gang.workers.items()
    reports = {i: r for i, pod in pods if has_launcher(job) and (r := final_report(pod) or live.get(pod.uid))}
    bound = sum(1 for _, pod in pods if pod.spec.node_name)
    gpus = JobGpus(
        requested=spec.workers * spec.gpus_per_worker,
        allocated=max(old.allocated, bound * spec.gpus_per_worker),
        visible=_total([report.visible for report in reports.values()], job.gang_size, old.visible),
        used=_total([report.used for report in reports.values()], job.gang_size, old.used),
    )
    status = job.status.replace(gpus=gpus)
    if not spec.gpus_per_worker:
        return with_condition(status, "GpusUsable", True, Reason.NO_GPUS_REQUESTED, "the job runs on CPUs", now)
    for worker, report in sorted(reports.items()):
        if problem := report.problem:
            message = f"worker {worker}: {printable(problem.message)}"
            return with_condition(status, "GpusUsable", False, problem.reason, message, now)
    if len(reports) == job.gang_size and gpus.visible is not None:
        given = job.gang_size * spec.gpus_per_worker
        message = f"{job.framework} sees {count(gpus.visible, 'GPU')} of {given}"
        usable = gpus.visible >= given
        return with_condition(
            status, "GpusUsable", usable, Reason.ALL_VISIBLE if usable else Reason.SOME_MISSING, message, now
        )
    if any(condition.type == "GpusUsable" for condition in status.conditions):
        return status
    return with_condition(status, "GpusUsable", None, *_why_unknown(job), now)


def _total(values: list[int | None], workers: int, previous: int | None) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if len(known) == workers else previous


def _why_unknown(job: GpuTrainingJob) -> tuple[str, str]:
    if job.spec.gpu_check == "Skip":
        return Reason.NOT_CHECKED, "spec.gpuCheck is Skip"
    if job.framework == "plain":
        return Reason.NOT_CHECKED, "a plain job has no framework to ask"
    if not has_launcher(job):
        return Reason.NOT_CHECKED, "the image's entrypoint runs as it is; set spec.command to have its GPUs checked"
    return Reason.NOT_REPORTED, "not every worker has reported yet"

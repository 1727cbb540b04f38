"""Turns what worker 0 has seen of a job's checkpoints into `status.lastCheckpointTime` and ProgressSaved."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.api.job import JobStatus
from sublet.api.reasons import Reason
from sublet.jobs.builder.pods import has_launcher
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.lifecycle.transitions import with_condition
from sublet.jobs.reports.fetch import Report, final_report

PROGRESS_SAVED = "ProgressSaved"
_UNSAVED = "its last gang was stopped with no checkpoint"
# A job may checkpoint every few seconds, and each change of its status is a write.
_RECORDED_EVERY = timedelta(minutes=10)


@dataclass(frozen=True, slots=True)
class SeenCheckpoint:
    """The latest checkpoint of the current gang, or of the one that was stopped last."""

    number: int
    time: datetime
    on_stop: bool


def can_see_checkpoints(job: GpuTrainingJob) -> bool:
    on_host_network = (job.spec.template or {}).get("spec", {}).get("hostNetwork")
    return job.spec.checkpoint is not None and has_launcher(job) and not on_host_network


def latest(known: SeenCheckpoint | None, report: Report | None, now: datetime) -> SeenCheckpoint | None:
    """Returns `known` itself unless the report has a newer checkpoint."""
    new = report.checkpoint if report else None
    if new is None or (known and known.number >= new.number):
        return known
    return SeenCheckpoint(new.number, (now - timedelta(seconds=new.age)).replace(microsecond=0), new.on_stop)


def with_final_report(known: SeenCheckpoint | None, gang: Gang, now: datetime) -> SeenCheckpoint | None:
    return latest(known, final_report(gang.workers[0]), now) if 0 in gang.workers else known


def progress_saved(status: JobStatus) -> str | None:
    """The reason of the ProgressSaved condition, which describes the last time that the job was stopped."""
    return next((each.reason for each in status.conditions if each.type == PROGRESS_SAVED), None)


def unsaved_work(status: JobStatus) -> str | None:
    """Returns a warning for the job's message, if its last gang was stopped with no checkpoint."""
    found = (each for each in status.conditions if each.type == PROGRESS_SAVED)
    return next((each.message for each in found if each.reason in (Reason.NO_CHECKPOINT, Reason.NOT_CHECKED)), None)


def when_stopping(job: GpuTrainingJob, status: JobStatus, seen: SeenCheckpoint | None, now: datetime) -> JobStatus:
    """Resets ProgressSaved for a gang that is about to be stopped."""
    if not can_see_checkpoints(job):
        return with_condition(
            status, PROGRESS_SAVED, None, Reason.NOT_CHECKED, f"{_UNSAVED} that Sublet could see", now
        )
    status = with_condition(status, PROGRESS_SAVED, None, Reason.STOPPING, "no checkpoint has been seen yet", now)
    return _saved(status, seen, now) if seen else status


def with_checkpoints(gang: Gang, status: JobStatus, seen: SeenCheckpoint | None, now: datetime) -> JobStatus:
    if status.preemption and seen:
        return _saved(status, seen, now)
    if status.preemption and progress_saved(status) == Reason.STOPPING and all(pod.ended for pod in gang.pods):
        return with_condition(
            status, PROGRESS_SAVED, False, Reason.NO_CHECKPOINT, f"{_UNSAVED} written, so its work is lost", now
        )
    recorded, pause = status.last_checkpoint_time, _RECORDED_EVERY if status.phase == "Running" else timedelta(0)
    if seen and (not recorded or seen.time > recorded + pause):
        return status.replace(last_checkpoint_time=seen.time)
    return status


def _saved(status: JobStatus, seen: SeenCheckpoint, now: datetime) -> JobStatus:
    status = status.replace(last_checkpoint_time=seen.time)
    if seen.on_stop:
        message = "its last gang wrote a checkpoint when it was told to stop"
        return with_condition(status, PROGRESS_SAVED, True, Reason.CHECKPOINTED_ON_STOP, message, now)
    message = f"its last gang's work is saved up to {seen.time:%Y-%m-%dT%H:%M:%SZ}"
    return with_condition(status, PROGRESS_SAVED, True, Reason.CHECKPOINTED, message, now)

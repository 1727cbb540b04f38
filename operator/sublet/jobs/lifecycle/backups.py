"""Restores a job from a backup, such as Velero's, which keeps its annotations and pods but not its status or uid."""

import json
import re
from datetime import timedelta

from pydantic import ValidationError

from sublet import clock
from sublet.api import GpuTrainingJob, names
from sublet.api.base import EPOCH, INT32_MAX, Model
from sublet.api.job import JobStatus
from sublet.api.job_rules import FIXED_FIELDS
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.jobs.builder import object_names
from sublet.jobs.lifecycle.checkpoint_folders import ROOT

_OUTCOME = {"phase", "reason", "message", "result", "completion_time", "conditions", "gpus", "restarts", "failures"}
_MAX_RECORD = 32 * 1024
# A record may come from another cluster, whose clock was ahead.
_CLOCKS_DIFFER_BY = timedelta(days=365)


class _Record(Model):
    job: str
    """A digest of the job's name and spec. A manifest that was copied and edited is another job."""
    status: JobStatus


def record_to_write(job: GpuTrainingJob) -> str | None:
    """Returns a new value for the record annotation, if it lacks status that could not be worked out again."""
    status, wanted = job.status, job.spec.checkpoint
    at_root = wanted and not wanted.sub_path and status.checkpoint and status.checkpoint.sub_path == ROOT
    if not (job.finished or at_root) or status.reason == Reason.INVALID_SPEC:
        return None
    if (known := _read(job)) and known.status.phase == (status.phase if job.finished else None):
        return None
    kept = {"checkpoint"} | (_OUTCOME if job.finished else set())
    fields = status.model_dump(mode="json", by_alias=True, exclude_none=True, include=kept)
    return json.dumps({"job": _digest(job), "status": fields}, ensure_ascii=False, separators=(",", ":"))


def restored_status(job: GpuTrainingJob) -> JobStatus | None:
    """Rebuilds the status of a job that has none. Users can write the annotation, so it must never grant anything."""
    record = None if job.status.phase or job.status.checkpoint else _read(job)
    if record is None:
        return None
    known, wanted = record.status, job.spec.checkpoint
    if known.phase in ("Succeeded", "Failed"):
        note = f"restored as it had ended; to run it again, leave out the annotation {names.RECORD_ANNOTATION}"
        outcome = {name: getattr(known, name) for name in (*_OUTCOME, "checkpoint")}
        return JobStatus().replace(**outcome).replace(message=f"{known.message} ({note})")
    return JobStatus(checkpoint=wanted.replace(sub_path=ROOT)) if wanted and not wanted.sub_path else None


def restored_workers(job: GpuTrainingJob, cache: Cache) -> list[Pod]:
    """The job's workers that were restored from a backup. They have no owner, and cannot resolve their peers."""
    pods = cache.orphans_of(job)
    return [pod for pod in pods if re.fullmatch(rf"{re.escape(job.name)}-[0-9]+-[0-9a-f]{{6}}", pod.name)]


def _read(job: GpuTrainingJob) -> _Record | None:
    text = job.metadata.annotations.get(names.RECORD_ANNOTATION)
    if not text or len(text) > _MAX_RECORD:
        return None
    try:
        record = _Record.model_validate_json(text)
    except ValidationError:
        return None
    return record if record.job == _digest(job) and _plausible(record.status) else None


def _plausible(status: JobStatus) -> bool:
    """Whether Sublet could have written this status. The API server would refuse any other."""
    gpus, latest = status.gpus, clock.now() + _CLOCKS_DIFFER_BY
    counts = (status.restarts, status.failures, gpus.requested, gpus.allocated, gpus.visible or 0, gpus.used or 0)
    times = filter(None, (status.completion_time, *(each.last_transition_time for each in status.conditions)))
    return (
        all(0 <= count <= INT32_MAX for count in counts)
        and all(time.tzinfo and EPOCH <= time <= latest for time in times)
        and len({each.type for each in status.conditions}) == len(status.conditions)
    )


def _digest(job: GpuTrainingJob) -> str:
    spec = job.spec.dump()
    fixed = {name: spec[name] for name in FIXED_FIELDS if name in spec}
    return object_names.digest(job.name, json.dumps(fixed, sort_keys=True), length=16)

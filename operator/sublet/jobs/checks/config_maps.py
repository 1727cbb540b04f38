"""Checks that the ConfigMaps that a job's workers need exist. Otherwise the pods would hold GPUs and not start."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sublet import clock
from sublet.api import GpuTrainingJob, names
from sublet.api.reasons import Reason
from sublet.cluster import references
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import ConfigMap
from sublet.jobs.builder import object_names
from sublet.planner.model import Wait

_FRESH_FOR = timedelta(seconds=10)
_SOONEST, _LATEST = timedelta(seconds=0.1), timedelta(seconds=30)


@dataclass(frozen=True, slots=True)
class Lookup:
    time: datetime
    code: str | None = None
    """The digest of the job's archive."""
    missing: Wait | None = None


def task_key(job: GpuTrainingJob) -> str:
    return f"ConfigMaps of {job.uid}"


def needs_any(job: GpuTrainingJob) -> bool:
    return bool(job.spec.code or _named_in_spec(job))


def due(job: GpuTrainingJob, last: Lookup | None, *, urgent: bool, now: datetime) -> bool:
    """Whether to look again for the ConfigMaps of a job that needs some.

    `urgent` means that the job holds GPUs, or that others are about to yield to it.
    """
    if last is None:  # After a restart, the operator avoids fetching the code of every queued job again.
        found_before = job.status.phase and job.status.reason not in (
            Reason.CODE_UNAVAILABLE,
            Reason.CONFIG_UNAVAILABLE,
        )
        return urgent or not found_before or bool(job.spec.checkpoint and not job.status.checkpoint)
    if last.missing:  # `sublet run` creates the code just after the job, so look again soon at first
        return now >= last.time + min(max((now - job.metadata.created) / 4, _SOONEST), _LATEST)
    return urgent and now >= last.time + _FRESH_FOR


async def look_up(client: Client, job: GpuTrainingJob) -> Lookup:
    code = job.spec.code.sha256 if job.spec.code else None
    if job.spec.code and (name := job.spec.code.config_map_name):
        found = await _binary_data(client, job.namespace, name)
        if not found or names.CODE_KEY not in found:
            cause = "does not exist" if found is None else f'has no binaryData["{names.CODE_KEY}"]'
            message = f"spec.code.configMapName: the ConfigMap {name} {cause}; create it, or submit the job again"
            return Lookup(clock.now(), missing=Wait(Reason.CODE_UNAVAILABLE, message))
        code = object_names.digest(found[names.CODE_KEY], length=32)
    if problem := await references.missing(client, job.namespace, _named_in_spec(job)):
        return Lookup(
            clock.now(), code, Wait(Reason.CONFIG_UNAVAILABLE, f"its workers cannot start, because {problem}")
        )
    return Lookup(clock.now(), code)


async def _binary_data(client: Client, namespace: str, name: str) -> dict[str, str] | None:
    try:
        return dict((await client.get(ConfigMap, namespace, name)).get("binaryData") or {})
    except ApiError as error:
        if error.status in (400, 404):  # 400 is for a name that no object can have.
            return None
        raise


def _named_in_spec(job: GpuTrainingJob) -> references.Needs:
    template = (job.spec.template or {}).get("spec", {})
    containers = [*(template.get("containers") or ()), {"env": job.spec.env}]
    return references.needed(template | {"containers": containers}, [ConfigMap])

"""Creates a job's worker as a dry run, to learn whether admission accepts the pod and how it changes it."""

import re
from dataclasses import dataclass, replace
from datetime import datetime

from sublet.api import GpuTrainingJob, names
from sublet.api.base import EPOCH, Json, Metadata
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError, Client
from sublet.cluster.parsing import read
from sublet.cluster.pod import Pod
from sublet.jobs.builder.devices import uses_claims
from sublet.jobs.builder.pods import Images, worker_pod
from sublet.jobs.builder.template import InvalidJob
from sublet.jobs.checks import resource_quotas
from sublet.planner.constraints import PodRequirements
from sublet.snapshot.requirements import interned, requirements_of
from sublet.storage.pods import demands_hardening


@dataclass(frozen=True, slots=True)
class DryRun:
    pod: Pod
    """The worker, with the defaults, sidecars and tolerations that admission adds."""
    requirements: PodRequirements
    time: datetime
    restricted: bool = False
    refusal: str | None = None
    """Why the API server refuses the pod for now."""
    outage: bool = False
    """Whether the refusal is a failure of the API server or of a webhook, which says nothing about the pod."""
    rules: int = 0
    """The version of the admission rules at the time of the dry run."""
    expires: datetime = EPOCH
    """When the dry run must be repeated."""


def without_dry_run(job: GpuTrainingJob, images: Images, now: datetime) -> DryRun:
    """Returns the worker as Sublet builds it, for use until a dry run has been made. Raises InvalidJob."""
    return _result(_draft(job, images, restricted=False), now)


async def dry_run_job(
    client: Client, cache: Cache, job: GpuTrainingJob, images: Images, now: datetime, *, was_valid: bool = False
) -> DryRun:
    """Makes a dry run of one worker. Raises InvalidJob if the pod is invalid.

    If the job `was_valid` earlier, the cluster must have changed and can be changed back, so the result is a refusal
    instead.
    """
    if uses_claims(job) and cache.why_no_devices:  # An API server without DRA would call the pod invalid for good.
        return without_dry_run(job, images, now)
    worker = await _try_pod(client, cache, job, images, now, was_valid)
    try:
        return replace(
            worker, refusal=worker.refusal or await resource_quotas.owned_resource_refusal(client, cache, job)
        )
    except ApiError as error:
        return replace(worker, refusal=str(error), outage=error.transient)


async def _try_pod(
    client: Client, cache: Cache, job: GpuTrainingJob, images: Images, now: datetime, was_valid: bool
) -> DryRun:
    restricted = False
    while True:
        draft = _draft(job, images, restricted)
        try:
            return _result(await client.create(Pod, job.namespace, draft, dry_run=True), now, restricted)
        except ApiError as error:
            if restricted or not demands_hardening(str(error)):
                if not was_valid and not _exceeds_default_limit(draft, error):
                    raise_if_invalid(error)
                worker = _result(resource_quotas.with_defaults(draft, job.namespace, cache), now, restricted)
                if resource_quotas.planned_for(str(error), worker.pod.spec, job.namespace, cache):
                    return worker
                return replace(worker, refusal=str(error), outage=error.transient)
            restricted = True


def raise_if_invalid(error: ApiError) -> None:
    """Raises InvalidJob if the pod can never be valid, but not if a policy or an outage refused it."""
    text = str(error)
    if error.status in (400, 422) and not re.search("admission webhook|ValidatingAdmissionPolicy", text):
        detail = re.sub(r'^Pod (".*?" is invalid|in version "v1" cannot be handled as a Pod): ', "", text)
        raise InvalidJob(f"the worker pod built from spec is invalid: {detail}") from error


def _exceeds_default_limit(draft: Json, error: ApiError) -> bool:
    """Whether a request is above a limit that the pod does not set, and that a LimitRange must therefore have added."""
    pattern = r"spec\.(containers|initContainers)\[([0-9]+)\]\.resources\.requests: .*? or equal to (\S+) limit"
    if not (found := re.search(pattern, str(error))):
        return False
    containers = draft["spec"].get(found[1], [])[int(found[2]) :]
    return not containers or found[3] not in containers[0].get("resources", {}).get("limits", {})


def _draft(job: GpuTrainingJob, images: Images, restricted: bool) -> Json:
    return worker_pod(job, images, attempt=job.status.attempt + 1, worker=0, node=None, restricted=restricted)


def _result(raw: Json, now: datetime, restricted: bool = False) -> DryRun:
    pod = read(Pod, raw)
    devices = {key: value for key, value in pod.metadata.annotations.items() if key == names.DEVICES_ANNOTATION}
    # Every queued job keeps its dry run in memory, so the metadata that the planner does not read is dropped.
    slim = Pod(metadata=Metadata(labels=pod.metadata.labels, annotations=devices), spec=pod.spec)
    return DryRun(slim, interned(requirements_of(pod.spec)), now, restricted)

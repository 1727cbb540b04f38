"""The ResourceQuota checks that the planner does not make: for a job's dry run, and for the objects that it owns."""

import copy
import re
from collections.abc import Iterator

from sublet.api import GpuTrainingJob
from sublet.api.base import Json
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError, Client
from sublet.cluster.pod import PodSpec
from sublet.jobs.builder.pods import owned_resources
from sublet.snapshot.requirements import amounts, requirements_of
from sublet.snapshot.resource_quotas import counts


def with_defaults(draft: Json, namespace: str, cache: Cache) -> Json:
    """Applies LimitRanges and the default PriorityClass to a pod, because a dry run that is refused returns no pod."""
    spec = copy.deepcopy(draft["spec"])
    items = [item for each in cache.limit_ranges_in[namespace] for item in each.spec.limits]
    for container in (*spec["containers"], *(spec.get("initContainers") or ())):
        given = container.get("resources") or {}
        limits = given.get("limits") or {}
        requests = limits | (given.get("requests") or {})
        for item in (item for item in items if item.type == "Container"):
            limits, requests = item.default | limits, item.default_request | requests
        container["resources"] = given | {"limits": limits, "requests": requests}
    if not spec.get("priorityClassName") and (found := cache.default_priority_class):
        spec |= {"priorityClassName": found.name, "priority": found.value, "preemptionPolicy": found.preemption_policy}
    return draft | {"spec": spec}


def planned_for(refusal: str, spec: PodSpec, namespace: str, cache: Cache) -> bool:
    """Whether the dry run was refused by a quota that the planner tracks, and in which it can therefore make room.

    The planner cannot if the pod asked for more than `spec` does, as when a webhook adds a sidecar. The API server
    gives the quota's name and the amounts only in its message.
    """
    found = re.search(r"is forbidden: exceeded quota: ([^,\s]+), requested: (\S+), used: ", refusal)
    quota = cache.resource_quotas.get(namespace, found[1]) if found else None
    if not (found and quota and counts(quota, spec)):
        return False
    requested = amounts(dict(re.findall(r"([^,=]+)=([0-9][0-9.]*(?:[numkMGTPE]|[KMGTPE]i|e[0-9]+)?)(?:,|$)", found[2])))
    quota_usage = requirements_of(spec).quota_usage
    return bool(requested) and all(quota_usage.get(key, 0) >= amount for key, amount in requested.items())


async def owned_resource_refusal(client: Client, cache: Cache, job: GpuTrainingJob) -> str | None:
    """Says why a quota would refuse the job's Service, ConfigMap or ResourceClaimTemplate.

    A full quota does not matter if the object already exists, so the API server is asked about that when a quota is
    full.
    """
    full = dict(_full_quotas(cache, job.namespace))
    for kind, body in owned_resources(job) if full else ():
        if kind.PLURAL in full:
            try:
                await client.get(kind, job.namespace, body["metadata"]["name"])
            except ApiError as error:
                if error.status != 404:
                    raise
                return full[kind.PLURAL]
    return None


def _full_quotas(cache: Cache, namespace: str) -> Iterator[tuple[str, str]]:
    """Yields each resource that the namespace has used up, such as `services`, with a message that says so."""
    for quota in (each for each in cache.resource_quotas_in[namespace] if not each.scoped):
        used = amounts(quota.status.used)
        for key, hard in amounts(quota.spec.hard).items():
            if used[key] >= hard:
                plural = key.removeprefix("count/").removesuffix(".resource.k8s.io")
                yield plural, f"exceeded quota: {quota.name}: the job needs 1 of {key}, and 0 of {hard} is left"

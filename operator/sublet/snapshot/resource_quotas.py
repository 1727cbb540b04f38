"""Converts ResourceQuotas for the planner."""

from sublet.cluster.cache import Cache
from sublet.cluster.kinds import ResourceQuota
from sublet.cluster.pod import ClaimSpec, PodSpec
from sublet.planner.constraints import Requirement, Resources
from sublet.planner.model import Quota
from sublet.snapshot.requirements import ALL_PODS, amounts, scopes_of

CLAIM_SCOPE = "VolumeAttributesClass"
_BY_CLASS = ".storageclass.storage.k8s.io/"
_CLAIM_KEYS = "persistentvolumeclaims", "requests.storage"


def claim_quota_usage(spec: ClaimSpec) -> Resources:
    """What a new PersistentVolumeClaim takes from its namespace's quotas."""
    quota_usage = dict(zip(_CLAIM_KEYS, (1, amounts(spec.resources.requests)["storage"]), strict=True))
    by_class = {
        f"{spec.storage_class_name}{_BY_CLASS}{key}": n for key, n in quota_usage.items() if spec.storage_class_name
    }
    return quota_usage | by_class | {"count/persistentvolumeclaims": 1}


def counts(quota: ResourceQuota, spec: PodSpec) -> bool:
    """Whether a pod is within the quota's scopes."""
    return Quota(quota.namespace, quota.name, {}, {}, scopes=_requirements(quota)).covers(scopes_of(spec))


def quota_of(quota: ResourceQuota, cache: Cache) -> Quota:
    """Converts one ResourceQuota.

    The planner itself counts the pods that have not ended. For PersistentVolumeClaims it uses the quota's status.
    """
    scopes, used, enforced = _requirements(quota), amounts(quota.status.used), amounts(quota.status.hard)
    for_claims = any(each.key == CLAIM_SCOPE for each in scopes)
    hard = {
        key: min(amount, enforced.get(key, amount))  # a raised limit takes a moment to reach the status
        for key, amount in amounts(quota.spec.hard).items()
        if not scopes or key.endswith(_CLAIM_KEYS) == for_claims
    }
    others = {key: used[key] for key in hard if key.endswith(_CLAIM_KEYS)}
    if ALL_PODS in hard:
        ended = (pod for pod in cache.pods_in(quota.namespace) if pod.ended)
        others[ALL_PODS] = sum(not scopes or counts(quota, pod.spec) for pod in ended)
    return Quota(quota.namespace, quota.name, hard, used, others, scopes)


def _requirements(quota: ResourceQuota) -> tuple[Requirement, ...]:
    selected = (Requirement(r.scope_name, r.operator, r.values) for r in quota.spec.scope_selector.match_expressions)
    return (*(Requirement(scope, "Exists") for scope in quota.spec.scopes), *selected)

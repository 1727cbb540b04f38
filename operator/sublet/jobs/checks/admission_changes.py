"""Detects changes to the objects that the API server's admission reads. Such a change makes a dry run stale."""

from collections.abc import Hashable

from sublet.api import GpuTrainingJob
from sublet.api.base import Resource
from sublet.cluster.cache import Cache


class AdmissionRules:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._stores = (
            *(cache.namespace_objects, cache.limit_ranges, cache.resource_quotas, cache.service_accounts),
            *(cache.priority_classes, cache.runtime_classes),
        )
        self._changes = -1
        self._of_cluster: Hashable = None
        self._versions: dict[tuple[str, str], int] = {}

    @property
    def changes(self) -> int:
        """A counter of changes. While it stays the same, `version` stays the same for every job."""
        return sum(store.changes for store in self._stores)

    def version(self, job: GpuTrainingJob) -> int:
        """A hash of everything that admission reads for this job's pods."""
        if (changes := self.changes) != self._changes:
            self._changes, self._of_cluster, self._versions = changes, self._cluster_rules(), {}
        key = job.namespace, _account_of(job)
        if key not in self._versions:
            self._versions[key] = hash((self._of_cluster, self._namespace_rules(*key)))
        return self._versions[key]

    def _cluster_rules(self) -> Hashable:
        """A worker names no PriorityClass, so only the default one matters. A webhook may give it any RuntimeClass."""
        defaults = (each for each in self._cache.priority_classes if each.global_default)
        return frozenset(map(_identity, (*defaults, *self._cache.runtime_classes)))

    def _namespace_rules(self, namespace: str, account: str) -> Hashable:
        """Leaves out ResourceQuotas' status, which changes with every pod and which the planner tracks itself."""
        cache = self._cache
        return (
            _identity(cache.namespace_objects.get("", namespace)),
            _identity(cache.service_accounts.get(namespace, account)),
            frozenset(map(_identity, cache.limit_ranges_in[namespace])),
            frozenset((quota.uid, quota.spec.model_dump_json()) for quota in cache.resource_quotas_in[namespace]),
        )


def _identity(item: Resource | None) -> Hashable:
    return item and (item.uid, item.metadata.resource_version)


def _account_of(job: GpuTrainingJob) -> str:
    spec = (job.spec.template or {}).get("spec") or {}
    name = spec.get("serviceAccountName") or spec.get("serviceAccount")
    return name if isinstance(name, str) else "default"

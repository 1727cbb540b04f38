"""The operator's cache of the cluster: one store for each watched kind, and the indexes over them."""

import asyncio
import logging
import threading
from collections.abc import Container
from typing import Any

from sublet.api import GpuLoan, GpuTrainingJob, NotebookGpuQuota
from sublet.api.autoscalers import STATUS_CONFIG_MAP
from sublet.api.base import INT32_MAX, Resource
from sublet.api.names import (
    HOLD,
    JOB_LABEL,
    OUTPUT_CLAIM_LABEL,
    PLACEHOLDER_LABEL,
    PROTECTED_ANNOTATION,
    SCHEDULING_GATE,
    STORAGE_LABEL,
)
from sublet.cluster.device_kinds import DeviceClass, ResourceClaim, ResourceSlice
from sublet.cluster.kinds import (
    AutoscalerStatus,
    BatchJob,
    ConfigMap,
    DisruptionBudget,
    LimitRange,
    Namespace,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    PriorityClass,
    ResourceQuota,
    RuntimeClass,
    ServiceAccount,
    StorageClass,
)
from sublet.cluster.pod import Pod
from sublet.cluster.store import Store, T
from sublet.planner.policy import Policy
from sublet.policy import BadPolicy, parse_policy

log = logging.getLogger(__name__)

POLICY_KEY = "policy.yaml"
_MAX_SECONDS_BEHIND = 5
_UNKNOWN_POLICY = Policy(paused=True)


class Cache:
    def __init__(self, policy_map: tuple[str, str] | None = None, namespaces: Container[str] | None = None) -> None:
        """`policy_map` is the namespace and name of the ConfigMap that holds the admin's policy.

        If `namespaces` is given, Sublet manages only those. Pods elsewhere are still cached, because they use nodes.
        """
        self.own_namespace = policy_map[0] if policy_map else None
        self.changed = asyncio.Event()
        self.lock = threading.RLock()
        """Held during every change. Only the main thread makes changes, so only other threads need it to read."""
        self.stores: dict[type[Resource], Store[Any]] = {}
        self.jobs = self._add(GpuTrainingJob)
        self.notebook_quotas = self._add(NotebookGpuQuota)
        self.loans = self._add(GpuLoan)
        self.jobs.namespaces = self.notebook_quotas.namespaces = self.loans.namespaces = namespaces
        self.pods = self._add(Pod)
        self._pods_by_namespace = self.pods.index(lambda pod: [(pod.namespace, pod.job_uid is not None)])
        self._pods_by_job = self.pods.index(lambda pod: [(pod.namespace, uid)] if (uid := pod.job_uid) else [])
        self._pods_by_claim = self.pods.index(lambda pod: [(pod.namespace, name) for name in pod.spec.claims])
        self._pods_by_gate = self.pods.index(lambda pod: [gate.name for gate in pod.spec.scheduling_gates])
        self._pods_by_priority = self.pods.index(
            lambda pod: [] if pod.ended or self._roles_of(pod) else [pod.spec.priority]
        )
        self._pods_by_folder = self.pods.index(
            lambda pod: [(pod.namespace, *folder)] if not pod.ended and (folder := pod.checkpoint_folder) else []
        )
        self._storage_pods = self.pods.index(lambda pod: [True] if STORAGE_LABEL in pod.metadata.labels else [])
        self._protected_pods = self.pods.index(lambda pod: [True] * (PROTECTED_ANNOTATION in pod.metadata.annotations))
        self.output_claims_in_use = self.pods.index(
            lambda pod: (
                [(pod.namespace, claim)]
                if (claim := pod.metadata.labels.get(OUTPUT_CLAIM_LABEL)) and not pod.ended
                else []
            )
        )
        self._orphans = self.pods.index(
            lambda pod: [] if pod.metadata.controller else [(pod.namespace, pod.metadata.labels.get(JOB_LABEL))]
        )
        self._own_pods = self.pods.index(self._roles_of)
        self.autoscaler_status = self._add(AutoscalerStatus, only=STATUS_CONFIG_MAP, optional=True)
        self.batch_jobs = self._add(BatchJob)
        self.nodes = self._add(Node)
        self.device_classes = self._add(DeviceClass, optional=True)
        self.resource_slices = self._add(ResourceSlice, optional=True)
        self.resource_claims = self._add(ResourceClaim, optional=True)
        self.claims = self._add(PersistentVolumeClaim)
        self.volumes = self._add(PersistentVolume)
        self.storage_classes = self._add(StorageClass)
        self.resource_quotas = self._add(ResourceQuota)
        self.priority_classes = self._add(PriorityClass)
        self.budgets = self._add(DisruptionBudget)
        self.namespace_objects = self._add(Namespace)
        self.limit_ranges = self._add(LimitRange)
        self.service_accounts = self._add(ServiceAccount)
        self.runtime_classes = self._add(RuntimeClass)
        self.limit_ranges.namespaces = self.service_accounts.namespaces = namespaces
        self.limit_ranges_in = self.limit_ranges.index(lambda each: [each.namespace])
        self.resource_quotas_in = self.resource_quotas.index(lambda each: [each.namespace])
        self.policy_source = Store(ConfigMap, self._read_policy, policy_map, self.lock) if policy_map else None
        if self.policy_source:
            self.stores[ConfigMap] = self.policy_source
        self._policy = None if policy_map else Policy()
        self.policy_problem: str | None = None
        """Why the policy, as it is written now, cannot be read. The text may name any namespace or user."""

    def _add(self, kind: type[T], *, only: tuple[str, str] | None = None, optional: bool = False) -> Store[T]:
        self.stores[kind] = store = Store(kind, self.changed.set, only, self.lock)
        store.optional = optional
        return store

    def _roles_of(self, pod: Pod) -> list[str]:
        """Returns the labels that mark the pod as a hold or a placeholder.

        Any user can set those labels, so they count only in the operator's namespace.
        """
        own = pod.namespace == self.own_namespace
        return [label for label in (HOLD, PLACEHOLDER_LABEL) if own and label in pod.metadata.labels]

    def pods_in(self, namespace: str, *, workers: bool = True) -> list[Pod]:
        return self._pods_by_namespace[namespace, False] + (self._pods_by_namespace[namespace, True] if workers else [])

    def pods_of(self, job: GpuTrainingJob) -> list[Pod]:
        return self._pods_by_job[job.namespace, job.uid]

    def orphans_of(self, job: GpuTrainingJob) -> list[Pod]:
        """The pods that have the job's label and no controller."""
        return self._orphans[job.namespace, job.name]

    def version_of_pods(self, namespace: str, name: str, uid: str) -> tuple[int, int]:
        """A value that differs whenever `pods_of` or `orphans_of` would for this job."""
        return self._pods_by_job.version((namespace, uid)), self._orphans.version((namespace, name))

    def pods_writing(self, namespace: str, claim: str, folder: str) -> list[Pod]:
        """The workers that have this checkpoint folder and have not ended."""
        return self._pods_by_folder[namespace, claim, folder]

    @property
    def lowest_priority(self) -> int:
        """The lowest priority among the pods that have not ended, apart from Sublet's holds and placeholders."""
        return min((key for key in self._pods_by_priority if isinstance(key, int)), default=INT32_MAX)

    @property
    def default_priority_class(self) -> PriorityClass | None:
        """The class of a pod that names none. If several are marked as the default, Kubernetes takes the lowest."""
        defaults = (each for each in self.priority_classes if each.global_default)
        return min(defaults, key=lambda each: each.value, default=None)

    def pods_mounting(self, namespace: str, claim: str) -> list[Pod]:
        return self._pods_by_claim[namespace, claim]

    @property
    def gated_pods(self) -> list[Pod]:
        """The pods that have Sublet's scheduling gate, in the namespaces that Sublet manages."""
        return [pod for pod in self._pods_by_gate[SCHEDULING_GATE] if self.covers(pod.namespace)]

    @property
    def storage_pods(self) -> list[Pod]:
        """The output servers and the clients' helpers, in the namespaces that Sublet manages."""
        return [pod for pod in self._storage_pods[True] if self.covers(pod.namespace)]

    @property
    def protected_pods(self) -> list[Pod]:
        """The notebooks' pods that Sublet has annotated against autoscalers, in the namespaces that it manages."""
        return [pod for pod in self._protected_pods[True] if self.covers(pod.namespace)]

    @property
    def holds(self) -> list[Pod]:
        """The pods that hold promised room."""
        return [pod for pod in self._own_pods[HOLD] if not pod.terminating]

    @property
    def placeholders(self) -> list[Pod]:
        """The pods with which Sublet asks for nodes."""
        return self._own_pods[PLACEHOLDER_LABEL]

    @property
    def why_no_devices(self) -> str | None:
        """Why Sublet cannot count the devices of Dynamic Resource Allocation at all, if it cannot."""
        return self.device_classes.unavailable or self.resource_slices.unavailable or self.resource_claims.unavailable

    def covers(self, namespace: str) -> bool:
        return self.jobs.namespaces is None or namespace in self.jobs.namespaces

    @property
    def synced(self) -> bool:
        return all(store.synced for store in self.stores.values())

    @property
    def current(self) -> bool:
        """Whether every watch is up to date. A watch can fail while writes succeed, and Sublet must not act then."""
        return all(store.synced and store.seconds_behind < _MAX_SECONDS_BEHIND for store in self.stores.values())

    @property
    def policy(self) -> Policy:
        """The latest policy that could be read."""
        return self._policy or _UNKNOWN_POLICY

    @property
    def has_policy(self) -> bool:
        """False until a policy has been read. Nobody knows the caps until then, so nothing new may start."""
        return self.policy is not _UNKNOWN_POLICY

    def _read_policy(self) -> None:
        """Parses the policy on every change, so that a standby replica also keeps the last valid one."""
        assert self.policy_source
        self.changed.set()
        try:
            self._policy, self.policy_problem = parse_policy(_policy_text(self.policy_source)), None
        except BadPolicy as error:
            if str(error) != self.policy_problem:
                effect = "Ignoring the new policy" if self._policy else "Nothing starts until the policy can be read"
                log.error("%s: %s", effect, error)
            self.policy_problem = str(error)


def _policy_text(source: Store[ConfigMap]) -> str:
    """Raises BadPolicy for a missing ConfigMap or key. Treating those as an empty policy would lift every cap."""
    config_map, name = next(iter(source), None), "/".join(source.only or ())
    if config_map is None:
        raise BadPolicy(f"the ConfigMap {name} does not exist")
    if POLICY_KEY not in config_map.data:
        raise BadPolicy(f"the ConfigMap {name} has no key {POLICY_KEY}")
    return config_map.data[POLICY_KEY]

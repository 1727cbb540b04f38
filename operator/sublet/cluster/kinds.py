"""The other built-in kinds, reduced to what Sublet reads."""

from datetime import datetime

from pydantic import field_validator

from sublet.api.base import EPOCH, Condition, Model, Resource
from sublet.api.selector import LabelSelector
from sublet.cluster.pod import NodeSelector, Quantities


class Taint(Model):
    key: str
    value: str = ""
    effect: str


class NodeSpec(Model):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Model):
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()

    @field_validator("conditions", mode="before")
    @classmethod
    def _only_ready(cls, conditions: list[dict[str, object]] | None) -> list[dict[str, object]]:
        return [condition for condition in conditions or () if condition.get("type") == "Ready"]


class Node(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Node", "nodes"

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def down_since(self) -> datetime | None:
        ready = next(iter(self.status.conditions), None)
        return None if ready is None or ready.status == "True" else ready.last_transition_time or EPOCH


class Namespace(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Namespace", "namespaces"


class ClaimSpec(Model):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_name: str | None = None


class Claim(Resource):
    API_VERSION, KIND, PLURAL = "v1", "PersistentVolumeClaim", "persistentvolumeclaims"

    spec: ClaimSpec = ClaimSpec()


class VolumeAffinity(Model):
    required: NodeSelector | None = None


class PersistentVolumeSpec(Model):
    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(Resource):
    API_VERSION, KIND, PLURAL = "v1", "PersistentVolume", "persistentvolumes"

    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class StorageClass(Resource):
    API_VERSION, KIND, PLURAL = "storage.k8s.io/v1", "StorageClass", "storageclasses"

    volume_binding_mode: str = "Immediate"


class ResourceQuotaSpec(Model):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: dict[str, object] | None = None


class ResourceQuotaStatus(Model):
    used: Quantities = {}


class ResourceQuota(Resource):
    API_VERSION, KIND, PLURAL = "v1", "ResourceQuota", "resourcequotas"

    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()

    @property
    def scoped(self) -> bool:
        """It counts only some of its namespace's pods."""
        return bool(self.spec.scopes or self.spec.scope_selector)


class PriorityClass(Resource):
    API_VERSION, KIND, PLURAL = "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"

    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class BudgetSpec(Model):
    selector: LabelSelector | None = None


class BudgetStatus(Model):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    desired_healthy: int = 0


class DisruptionBudget(Resource):
    API_VERSION, KIND, PLURAL = "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class ClaimRetention(Model):
    when_scaled: str = "Retain"


class ReplicaSpec(Model):
    replicas: int = 1
    persistent_volume_claim_retention_policy: ClaimRetention = ClaimRetention()


class Deployment(Resource):
    API_VERSION, KIND, PLURAL = "apps/v1", "Deployment", "deployments"

    spec: ReplicaSpec = ReplicaSpec()


class StatefulSet(Resource):
    API_VERSION, KIND, PLURAL = "apps/v1", "StatefulSet", "statefulsets"

    spec: ReplicaSpec = ReplicaSpec()


class KubeflowNotebook(Resource):
    API_VERSION, KIND, PLURAL = "kubeflow.org/v1", "Notebook", "notebooks"


class Service(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Service", "services"


class ConfigMap(Resource):
    API_VERSION, KIND, PLURAL = "v1", "ConfigMap", "configmaps"

    data: dict[str, str] = {}


class Secret(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Secret", "secrets"


class Event(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Event", "events"


class WebhookConfiguration(Resource):
    API_VERSION, KIND = "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"
    PLURAL = "mutatingwebhookconfigurations"


class Lease(Resource):
    API_VERSION, KIND, PLURAL = "coordination.k8s.io/v1", "Lease", "leases"

"""The built-in kinds other than Pod, reduced to the fields that Sublet reads."""

from typing import Any

from pydantic import field_validator, model_validator

from sublet.api.base import Condition, Model, Resource
from sublet.api.selector import LabelSelector
from sublet.cluster.pod import ClaimSpec, NodeRequirement, NodeSelector, NodeTerm, Quantities
from sublet.planner.constraints import HOSTNAME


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
    def is_down(self) -> bool:
        return any(ready.status != "True" for ready in self.status.conditions)


class Namespace(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Namespace", "namespaces"


def _with_annotation(raw: Any, annotation: str, field: str) -> Any:
    """Copies an annotation to a field, because cached objects drop the annotations that are not Sublet's."""
    annotations = raw.get("metadata", {}).get("annotations") or {}
    return raw | {field: annotations[annotation]} if annotation in annotations else raw


class VolumeStatus(Model):
    phase: str = ""


class PersistentVolumeClaim(Resource):
    API_VERSION, KIND, PLURAL = "v1", "PersistentVolumeClaim", "persistentvolumeclaims"

    spec: ClaimSpec = ClaimSpec()
    status: VolumeStatus = VolumeStatus()
    selected_node: str = ""
    """The node for which kube-scheduler has asked that its volume be provisioned."""

    @model_validator(mode="before")
    @classmethod
    def _read_annotation(cls, raw: Any) -> Any:
        return _with_annotation(raw, "volume.kubernetes.io/selected-node", "selectedNode")


class VolumeAffinity(Model):
    required: NodeSelector | None = None


class ClaimReference(Model):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class PersistentVolumeSpec(Model):
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    capacity: Quantities = {}
    claim_ref: ClaimReference | None = None


class PersistentVolume(Resource):
    API_VERSION, KIND, PLURAL = "v1", "PersistentVolume", "persistentvolumes"

    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def free(self) -> bool:
        return self.status.phase == "Available" and not (self.spec.claim_ref or self.metadata.deletion_timestamp)

    @property
    def hostname(self) -> str | None:
        """The hostname of the volume's node, if it is a local volume."""
        required = self.spec.node_affinity.required
        match required.node_selector_terms if required else ():
            case [NodeTerm(match_expressions=[NodeRequirement(key=key, operator="In", values=[value])])]:
                return value if key == HOSTNAME else None
        return None

    def is_kept_for(self, claim: PersistentVolumeClaim) -> bool:
        kept = self.spec.claim_ref
        named = kept is not None and (kept.namespace, kept.name) == (claim.namespace, claim.name)
        return kept is not None and named and kept.uid in ("", claim.uid)


class TopologyRequirement(Model):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Model):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Resource):
    API_VERSION, KIND, PLURAL = "storage.k8s.io/v1", "StorageClass", "storageclasses"

    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()
    default_mark: str = ""

    @model_validator(mode="before")
    @classmethod
    def _read_annotation(cls, raw: Any) -> Any:
        raw = _with_annotation(raw, "storageclass.beta.kubernetes.io/is-default-class", "defaultMark")
        return _with_annotation(raw, "storageclass.kubernetes.io/is-default-class", "defaultMark")

    @property
    def is_default(self) -> bool:
        return self.default_mark == "true"

    @property
    def provisions(self) -> bool:
        return self.provisioner != "kubernetes.io/no-provisioner"

    @property
    def waits_for_a_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"


class ScopeRequirement(Model):
    scope_name: str
    operator: str
    values: tuple[str, ...] = ()


class ScopeSelector(Model):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Model):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuotaStatus(Model):
    hard: Quantities = {}
    used: Quantities = {}


class ResourceQuota(Resource):
    API_VERSION, KIND, PLURAL = "v1", "ResourceQuota", "resourcequotas"

    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus = ResourceQuotaStatus()

    @property
    def scoped(self) -> bool:
        """Whether the quota applies to only some of its namespace's pods."""
        return bool(self.spec.scopes or self.spec.scope_selector.match_expressions)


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


class Deployment(Resource):
    API_VERSION, KIND, PLURAL = "apps/v1", "Deployment", "deployments"


class StatefulSet(Resource):
    API_VERSION, KIND, PLURAL = "apps/v1", "StatefulSet", "statefulsets"


class BatchJobSpec(Model):
    suspend: bool = False
    active_deadline_seconds: int | None = None


class BatchJobStatus(Model):
    active: int = 0
    conditions: tuple[Condition, ...] = ()


class BatchJob(Resource):
    API_VERSION, KIND, PLURAL = "batch/v1", "Job", "jobs"

    spec: BatchJobSpec = BatchJobSpec()
    status: BatchJobStatus = BatchJobStatus()

    @property
    def is_under_way(self) -> bool:
        """Whether the Job has pods, or will make more."""
        return not (self.spec.suspend or any(each.status == "True" for each in self.status.conditions))


class KubeflowNotebook(Resource):
    API_VERSION, KIND, PLURAL = "kubeflow.org/v1", "Notebook", "notebooks"


class Workspace(Resource):
    API_VERSION, KIND, PLURAL = "kubeflow.org/v1beta1", "Workspace", "workspaces"


class AuthorizationPolicy(Resource):
    API_VERSION, KIND, PLURAL = "security.istio.io/v1beta1", "AuthorizationPolicy", "authorizationpolicies"


class Service(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Service", "services"


class ConfigMap(Resource):
    API_VERSION, KIND, PLURAL = "v1", "ConfigMap", "configmaps"

    data: dict[str, str] = {}


class AutoscalerStatus(Resource):
    """The cluster autoscaler's ConfigMap. Only its existence matters."""

    API_VERSION, KIND, PLURAL = "v1", "ConfigMap", "configmaps"


class Secret(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Secret", "secrets"


class Event(Resource):
    API_VERSION, KIND, PLURAL = "v1", "Event", "events"


class WebhookConfiguration(Resource):
    API_VERSION, KIND = "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration"
    PLURAL = "mutatingwebhookconfigurations"


class Lease(Resource):
    API_VERSION, KIND, PLURAL = "coordination.k8s.io/v1", "Lease", "leases"


# Admission reads the kinds below. A dry run shows their effect on a pod, so Sublet needs few of their fields.


class LimitItem(Model):
    type: str = ""
    default: Quantities = {}
    default_request: Quantities = {}


class LimitRangeSpec(Model):
    limits: tuple[LimitItem, ...] = ()


class LimitRange(Resource):
    API_VERSION, KIND, PLURAL = "v1", "LimitRange", "limitranges"

    spec: LimitRangeSpec = LimitRangeSpec()


class ServiceAccount(Resource):
    API_VERSION, KIND, PLURAL = "v1", "ServiceAccount", "serviceaccounts"


class RuntimeClass(Resource):
    API_VERSION, KIND, PLURAL = "node.k8s.io/v1", "RuntimeClass", "runtimeclasses"

"""The labels, annotations and other fixed names that Sublet puts on, or reads from, Kubernetes objects."""

from collections.abc import Mapping

GROUP = "sublet.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
DEFAULT_GPU_RESOURCE = "nvidia.com/gpu"

# On jobs and notebook pods: the user for whom their GPU-hours are counted. It is not verified, and grants nothing.
USER_ANNOTATION = f"{GROUP}/user"

# On jobs: a copy of the part of the status that must survive a restore from a backup.
RECORD_ANNOTATION = f"{GROUP}/record"

# The key of the archive in the ConfigMap that a job's `spec.code` names.
CODE_KEY = "code.tar.gz"

# Worker pods.
JOB_LABEL = f"{GROUP}/job"
WORKER_LABEL = f"{GROUP}/worker"
ATTEMPT_LABEL = f"{GROUP}/attempt"
TRAINER_CONTAINER = "trainer"
SETUP_CONTAINER = "sublet-setup"
# For a job with a gpuDeviceClass: the name of each worker's claim, and on the worker, CLASS=COUNT.
DEVICE_CLAIM = "sublet-gpus"
DEVICES_ANNOTATION = f"{GROUP}/devices"
CHECKPOINT_DIR = "/checkpoint"
# The PriorityClass WORKER_CLASS_PREFIX + "VALUE.NAME" is a copy of the class NAME that never preempts.
WORKER_CLASS_PREFIX = "sublet-worker-"

# On the jobs of a sweep: its name, and each job's values of its parameters as JSON.
SWEEP_LABEL = f"{GROUP}/sweep"
PARAMETERS_ANNOTATION = f"{GROUP}/parameters"

# On a pod that mounts a claim for Sublet: its role. The label also marks the claims that Sublet has made.
STORAGE_LABEL = f"{GROUP}/storage"
# On those pods, and on the workers that write through them: a digest of the claim's name.
STORAGE_CLAIM_LABEL = f"{GROUP}/storage-claim"
OUTPUT_CLAIM_LABEL = f"{GROUP}/output-claim"

# On a hold, which keeps promised room from other Pending pods: its label and scheduling gate, and whose room it is.
HOLD = f"{GROUP}/hold"
HOLD_ANNOTATION = f"{GROUP}/holds"
# On a placeholder that asks an autoscaler for a node: a digest of its request, when that began, and who it is for.
PLACEHOLDER_LABEL = f"{GROUP}/placeholder"
ASKED_ANNOTATION = f"{GROUP}/asked-since"
ASKER_ANNOTATION = f"{GROUP}/asks-for"
# On a Pending pod that is handed the room of a hold: that hold's name.
HANDED_OVER_ANNOTATION = f"{GROUP}/handed-over"

# Users write these on notebook pods, and on their owners.
NOTEBOOK_LABEL = f"{GROUP}/notebook"
CLAIM_ANNOTATION = f"{GROUP}/claim"
LEND_ANNOTATION = f"{GROUP}/lend"
KEEP_ANNOTATION = f"{GROUP}/keep-until"

# The operator writes these on notebook pods.
REQUESTED_ANNOTATION = f"{GROUP}/gpus-requested"
RESOURCE_ANNOTATION = f"{GROUP}/gpu-resource"
ADMISSION_UID_ANNOTATION = f"{GROUP}/admission"
PINNED_ANNOTATION = f"{GROUP}/pinned-to"
EVICTION_ANNOTATION = f"{GROUP}/eviction"
# Its value lists those of NO_CONSOLIDATION that Sublet has added, and may therefore remove.
PROTECTED_ANNOTATION = f"{GROUP}/protected-by"
SCHEDULING_GATE = f"{GROUP}/loan"

# The webhook adds this to the dry run of a GpuLoan, which proves that the API server calls the webhook.
ANSWERED_ANNOTATION = f"{GROUP}/webhook-answered"

# On the dry run of a notebook's next pod: the grant that the webhook is to apply, as RESOURCE=COUNT.
TRIAL_ANNOTATION = f"{GROUP}/trial-grant"

# The labels that keep a pod out of Istio's mesh, in its sidecar mode and in its ambient mode.
ISTIO_INJECT = "sidecar.istio.io/inject"
OUTSIDE_MESH = {ISTIO_INJECT: "false", "istio.io/dataplane-mode": "none"}
ISTIO_CONTAINER = "istio-proxy"

# The annotations that keep the cluster autoscaler and Karpenter from evicting a pod to save a node.
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
NO_CONSOLIDATION = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", DO_NOT_DISRUPT: "true"}

# Written by JupyterHub and Kubeflow.
HUB_USER_ANNOTATION = "hub.jupyter.org/username"
HUB_SERVER_ANNOTATION = "hub.jupyter.org/servername"
KUBEFLOW_STOP_ANNOTATION = "kubeflow-resource-stopped"
KUBEFLOW_CREATOR_ANNOTATION = "notebooks.kubeflow.org/creator"
WORKSPACE_CREATOR_ANNOTATION = "notebooks.kubeflow.org/created-by"
WORKSPACE_LABEL = "notebooks.kubeflow.org/workspace-name"
FOREIGN_ANNOTATIONS = (
    HUB_USER_ANNOTATION,
    HUB_SERVER_ANNOTATION,
    KUBEFLOW_STOP_ANNOTATION,
    KUBEFLOW_CREATOR_ANNOTATION,
    WORKSPACE_CREATOR_ANNOTATION,
    *NO_CONSOLIDATION,
)


def kubeflow_creator(annotations: Mapping[str, str]) -> str | None:
    """Returns who made a Notebook or a Workspace."""
    return annotations.get(KUBEFLOW_CREATOR_ANNOTATION) or annotations.get(WORKSPACE_CREATOR_ANNOTATION)

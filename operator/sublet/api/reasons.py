"""Every reason that Sublet gives in a status, an Event or a metric, each with its cure.

To add a reason, add a member to `Reason` and use it where the decision is made. `sublet why` and `sublet doctor` then
show its cure. Code decides by the reason, and never by the wording of the message beside it.

The values are stored in objects, so they must never change. The fields that hold them are plain strings, because an
object may have been written by another release, and a starting job's reason may be the kubelet's.

The planner imports this module, so it uses only the standard library.
"""

from enum import StrEnum
from typing import Self

SMALLER = "Submit it with fewer workers or GPUs, and it may fit sooner."
HIGHER_PRIORITY = "A higher spec.priorityClassName moves it up the queue, if your namespace may use one."
CHECKPOINT_TO_BACKFILL = "Submit it with a checkpoint (--checkpoint), and it can run in the gap."
TIME_TO_BACKFILL = (
    "Submit it with a time limit that ends in time (--time, or activeDeadlineSeconds), and it can run in the gap."
)
_BY_ITSELF = "Nothing is needed: it starts by itself once that is done."
_RETRIED = "Nothing is needed: it is tried again, and this does not count against its retries."
_OR_BEST_EFFORT = ", or set state: BestEffort on the quota"
_SEE_MESSAGE = "put right what the notebook's message names"


class Reason(StrEnum):
    """A member is its stored value, followed by its cures.

    A job's cures are sentences, in which `{name}` stands for the job's name. A notebook's cure is one clause, which can
    follow the cause in a message. A reason that only reports progress has no cure.
    """

    cures: tuple[str, ...]

    def __new__(cls, value: str, *cures: str) -> Self:
        member = str.__new__(cls, value)
        member._value_, member.cures = value, cures
        return member

    @classmethod
    def lookup(cls, value: str) -> Self | None:
        """Returns the member for a stored value, or None if this release does not know it."""
        try:
            return cls(value)
        except ValueError:
            return None

    @property
    def cure(self) -> str:
        return " ".join(self.cures)

    # Why a job is queued.
    WAITING_FOR_GPUS = (
        "WaitingForGpus",
        "It starts when enough of these holders end, or when notebooks among them go idle.",
        SMALLER,
        HIGHER_PRIORITY,
    )
    WAITING_FOR_RESOURCES = (
        "WaitingForResources",
        "It starts when other pods end.",
        "Submit it with less of what the message names, such as CPU, memory or a host port.",
    )
    WAITING_FOR_PLACEMENT = (
        "WaitingForPlacement",
        "It starts when the pods that this rule selects come or go.",
        "If the rule is its own, submit it with a looser one in spec.template.",
    )
    WAITING_FOR_TURN = (
        "WaitingForTurn",
        "It starts after the job that the room is kept for.",
        CHECKPOINT_TO_BACKFILL,
        TIME_TO_BACKFILL,
    )
    WAITING_FOR_UNLENT_GPUS = (
        "WaitingForUnlentGpus",
        "It starts when other GPUs come free.",
        CHECKPOINT_TO_BACKFILL,
        TIME_TO_BACKFILL,
        "To use these, its grace period must also fit that time.",
    )
    WAITING_FOR_NODES = (
        "WaitingForNodes",
        "Nothing is needed: it starts once the cluster's autoscaler has added them, or other GPUs come free.",
    )
    NODES_UNAVAILABLE = (
        "NodesUnavailable",
        "It starts when GPUs come free, or when its next request is met. Sublet keeps trying.",
        "An admin can find the cause in the autoscaler's log, such as a full node pool or a cloud that has run out.",
        SMALLER,
    )
    WAITING_FOR_JOBS = "WaitingForJobs", "It starts once those jobs have succeeded."
    WAITING_FOR_GROUP = "WaitingForGroup", "It starts in its turn, when another job of its group ends."
    WAITING_FOR_OUTPUT = (
        "WaitingForOutput",
        "It starts once that pod runs, or after two minutes without it unless its code is in that claim.",
    )
    WAITING_IN_QUEUE = "WaitingInQueue", "It starts after the jobs ahead of it.", HIGHER_PRIORITY
    WAITING_FOR_LOAN = "WaitingForLoan", _BY_ITSELF
    WAITING_FOR_PREEMPTION = "WaitingForPreemption", _BY_ITSELF
    WAITING_FOR_PODS_TO_STOP = "WaitingForPodsToStop", _BY_ITSELF
    WAITING_FOR_CHECKPOINT = (
        "WaitingForCheckpoint",
        "It starts once the other job has stopped writing that folder.",
        "To run both at once, submit it with a folder of its own: --checkpoint CLAIM:FOLDER, or checkpoint.subPath.",
    )
    WAITING_FOR_LOST_NODE = (
        "WaitingForLostNode",
        "It starts once that node answers again.",
        "If the machine is off, an admin can delete its Node, or taint it node.kubernetes.io/out-of-service.",
    )
    WAITING_FOR_API_SERVER = (
        "WaitingForApiServer",
        "An admin should check the admission webhooks of this namespace. Sublet keeps trying.",
    )
    WAITING_FOR_VOLUME = (
        "WaitingForVolume",
        "Create the claim or free it, and the job goes on. `sublet volume list` lists the claims.",
    )
    DOES_NOT_FIT = (
        "DoesNotFit",
        "Waiting will not help unless nodes are added. Submit one that fits: `sublet top` shows the nodes.",
        "If a taint or a nodeSelector is in the way, see spec.template, and ask an admin about workerDefaults.",
        "If the nodes offer their GPUs under another name, give it in spec.gpuResource or spec.gpuDeviceClass.",
    )
    QUOTA_EXCEEDED = (
        "QuotaExceeded",
        "It starts when other work in your namespace ends, or an admin raises the limit.",
        SMALLER,
    )
    DEVICE_CLASS_UNUSABLE = (
        "DeviceClassUnusable",
        "`kubectl get deviceclasses` lists the classes. Submit it with another, or with spec.gpuResource.",
    )
    POLICY_UNREADABLE = (
        "PolicyUnreadable",
        "An admin must correct the Helm value `policy`. The operator's log says what is wrong.",
    )
    PLANNING_FAILED = (
        "PlanningFailed",
        "An admin can find the error in the operator's log. Sublet tries again each minute.",
    )
    UNKNOWN_PRIORITY_CLASS = (
        "UnknownPriorityClass",
        "Remove spec.priorityClassName, or ask an admin which classes there are.",
        "`kubectl get priorityclasses` lists the classes.",
    )
    PRIORITY_NOT_ALLOWED = "PriorityNotAllowed", "Change or remove spec.priorityClassName, or ask an admin to allow it."
    CREATION_REFUSED = (
        "CreationRefused",
        "Remove what the refusal names, or ask an admin about the policy. Sublet keeps trying.",
    )
    # The metrics use this for a job that has no status yet.
    UNSEEN = (
        "Unseen",
        "If this lasts, the operator is down, or is limited to other namespaces. `sublet doctor` checks it.",
    )

    # Why a job's gang was released, so that the job is queued again.
    IMAGE_UNAVAILABLE = (
        "ImageUnavailable",
        "If the image's name is wrong, run `sublet delete {name}`, and submit it again with the right one.",
        "Otherwise push the image, or give the namespace a pull secret for its registry. Sublet keeps trying.",
    )
    CONFIG_UNAVAILABLE = (
        "ConfigUnavailable",
        "Create the Secret or ConfigMap that the message names, or add the key that it lacks. Sublet keeps trying.",
        "If the job itself is wrong, run `sublet delete {name}`, and submit it again.",
    )
    CODE_UNAVAILABLE = (
        "CodeUnavailable",
        "Create that ConfigMap, or run `sublet delete {name}` and submit it again with its code.",
    )
    STARTUP_DEADLINE_EXCEEDED = (
        "StartupDeadlineExceeded",
        "Check the image's name and pull secret, or raise spec.startupDeadlineSeconds.",
    )
    WORKER_FAILED = (
        "WorkerFailed",
        "It is retried. `sublet logs {name}` has its output, and `sublet cancel {name}` ends it.",
    )
    PREEMPTED = "Preempted", "Nothing is needed: it keeps its place, and resumes in its turn.", HIGHER_PRIORITY
    MOVING = "Moving", "Nothing is needed: room is kept for it, and it resumes there from its checkpoint."
    RESIZING = "Resizing", "Nothing is needed: room is kept for it, and it resumes there from its checkpoint."
    EVICTED = "Evicted", _RETRIED
    WORKER_DELETED = "WorkerDeleted", _RETRIED
    NODE_LOST = "NodeLost", _RETRIED
    NODE_RESTARTED = "NodeRestarted", _RETRIED
    NODE_REFUSED = "NodeRefused", _RETRIED
    UNSCHEDULABLE = "Unschedulable", _RETRIED
    IMAGE_RUNS_AS_ROOT = "ImageRunsAsRoot", _RETRIED

    # A job's progress, and why it ended.
    ADMITTED = "Admitted", "It runs once every worker has its image and volumes."
    RUNNING = "Running", "`sublet logs -f {name}` follows its output."
    STOPPING = "Stopping", "`sublet logs -f {name}` follows its output."
    SUSPENDED = "Suspended", "`sublet resume {name}` puts it back in the queue."
    COMPLETED = "Completed"
    BACKOFF_LIMIT_EXCEEDED = (
        "BackoffLimitExceeded",
        "Read `sublet logs {name}`, fix the cause, and `sublet rerun {name} --code .`.",
    )
    CANCELLED = (
        "Cancelled",
        "`sublet rerun {name}` runs it again, and `sublet delete {name}` removes its logs and files.",
    )
    DEPENDENCY_FAILED = "DependencyFailed", "Rerun that job, and then `sublet rerun {name} --after NEW-JOB`."
    DEADLINE_EXCEEDED = "DeadlineExceeded", "`sublet rerun {name} --time TIME` runs it again with a longer limit."
    GPUS_SHARED = "GpusShared", "Submit it with one GPU for each worker, or for nodes that do not share their GPUs."
    GPUS_UNUSABLE = "GpusUnusable", "Cure what the message names, and submit it again."
    INVALID_SPEC = (
        "InvalidSpec",
        "Correct the field that is named, and submit it again. `sublet validate` checks a file first.",
    )

    # A job's GpusUsable condition. When a worker finds a fault, its launcher supplies the reason and the cure.
    NO_GPUS_REQUESTED = "NoGpusRequested"
    ALL_VISIBLE = "AllVisible"
    SOME_MISSING = "SomeMissing", "Run `nvidia-smi` in the workers, and look at the device plugin on their nodes."
    NOT_CHECKED = "NotChecked"
    NOT_REPORTED = "NotReported"

    # A job's ProgressSaved condition.
    CHECKPOINTED = "Checkpointed"
    CHECKPOINTED_ON_STOP = "CheckpointedOnStop"
    NO_CHECKPOINT = "NoCheckpoint", "Make it write checkpoints to $SUBLET_CHECKPOINT_DIR, at intervals and on SIGTERM."

    # A notebook's phase, which is also its reason when there is no more specific one.
    WAITING = "Waiting", "it starts when what is in its way ends, or when an admin raises its cap"
    ACTIVE = "Active"
    IDLE = "Idle"
    SAVING = "Saving"
    LENT = "Lent"
    STOPPED = "Stopped"
    RESTORING = "Restoring"
    UNKNOWN = "Unknown", "look for the notebook's name in the operator's log"

    # What is wrong with a loan.
    LENT_GPUS_TAKEN = "LentGpusTaken", "ask an admin to stop or move the pod that has taken them"

    # Why a new notebook waits.
    WAITING_FOR_QUOTA = "WaitingForQuota", "stop another notebook, or ask an admin to raise the cap"

    # Why it is not known whether a notebook is in use.
    NOT_RUNNING = "NotRunning", "see `kubectl describe pod`"
    NOT_PROBED = "NotProbed", "ask again in a minute"
    CONNECTION_REFUSED = (
        "ConnectionRefused",
        "make Jupyter listen on 0.0.0.0, on the container's first port, or else on 8888",
    )
    PROBE_TIMEOUT = "ProbeTimeout", "let the operator's namespace through the NetworkPolicies in front of the notebook"
    TOKEN_REFUSED = "TokenRefused", "put Jupyter's token in the container's JUPYTER_TOKEN, in place of a password"
    MESH_REFUSED = (
        "MeshRefused",
        "let the operator through Istio's AuthorizationPolicies, as docs/admins/kubeflow.md describes",
    )
    TOKEN_UNREADABLE = "TokenUnreadable", "check that the Secret exists, and that Sublet's service account may get it"
    HOST_NETWORK = "HostNetwork", "remove hostNetwork from its pod"
    HUB_CHECK_FAILED = "HubCheckFailed", f"{_SEE_MESSAGE}, in JupyterHub or in the Helm value jupyterhub"
    PROBE_FAILED = (
        "ProbeFailed",
        "check that the container's first port is Jupyter's, and that NB_PREFIX is its base URL",
    )
    NO_GPU_METRICS = (
        "NoGpuMetrics",
        "check that Prometheus can be reached, and scrapes dcgm-exporter on the notebook's node",
    )

    # Why an idle notebook may not lend.
    NO_QUOTA = "NoQuota", "create a NotebookGpuQuota that selects it"
    NO_GPUS = "NoGpus"
    AT_MINIMUM = "AtMinimum", "lower the quota's minGpusPerNotebook"
    RECLAIM_NEVER = "ReclaimNever", "set the quota's reclaim to OnDemand"
    KEPT = "Kept", "lower the quota's maxKeep"
    NO_OWNER = "NoOwner", "run the notebook under a Deployment or a StatefulSet"
    SEVERAL_REPLICAS = "SeveralReplicas", "use one replica, or a StatefulSet"
    UNWATCHED_CONTAINER = "UnwatchedContainer", "give the GPUs to the container that runs Jupyter"
    OWN_CLAIMS = "OwnClaims", "ask for its GPUs in resources.limits, and not through resourceClaims"
    BUSY_KERNEL = "BusyKernel", f"interrupt the kernel{_OR_BEST_EFFORT}"
    WOULD_NOT_RETURN = "WouldNotReturn", f"{_SEE_MESSAGE}, so that its next pod can start"
    WEBHOOK_UNREACHABLE = "WebhookUnreachable", "let the API server reach Sublet's webhook"
    RESTARTS_FAILED = "RestartsFailed", f"{_SEE_MESSAGE}, then run %sublet lend"
    # The metrics use this for any reason that BLOCKED_CURES does not list.
    OTHER = "Other", "see the notebook's message in its quota's status"

    # Why a notebook's variables were not saved. Code in the kernel gives some of these, and cannot import this module.
    IN_USE = "InUse", "it can lend once that has finished"
    NO_VOLUME = "NoVolume", f"mount a PersistentVolumeClaim that its user can write to{_OR_BEST_EFFORT}"
    NO_SPACE = "NoSpace", f"free some space or enlarge the volume{_OR_BEST_EFFORT}"
    NO_MEMORY = "NoMemory", f"delete large variables or raise the memory limit{_OR_BEST_EFFORT}"
    UNSAVABLE_VARIABLE = "UnsavableVariable", "run %sublet check in it, and delete what that names or use %sublet allow"
    UNCHECKED_SAVE = "UncheckedSave", f"delete variables that are slow to load or crash Python{_OR_BEST_EFFORT}"
    UNSUPPORTED_KERNEL = "UnsupportedKernel", f"shut that kernel down{_OR_BEST_EFFORT}"
    FILES_OUTSIDE_VOLUME = (
        "FilesOutsideVolume",
        f"move them to the volume or delete them, and put packages in the image or on the volume{_OR_BEST_EFFORT}",
    )
    NO_PYTHON_KERNEL = "NoPythonKernel", "install ipykernel in its image, so that Sublet can check for running commands"
    TOO_MANY_KERNELS = "TooManyKernels", "shut some down"
    TIMEOUT = "Timeout", "delete large variables, or shut down kernels that are not needed"
    SAVE_FAILED = "SaveFailed", "check the notebook's volume and its log"
    UNREACHABLE = "Unreachable", "check the notebook's log"

    # What went wrong while a notebook was being restarted.
    STOP_FAILED = "StopFailed", f"{_SEE_MESSAGE}, so that its pod can be stopped"
    START_FAILED = "StartFailed", f"{_SEE_MESSAGE}, so that its pod can be started"
    NOT_RESTORED = "NotRestored", "run the cells that made the variables which the message names"

    # Events about a notebook.
    IDLE_WARNING = "IdleWarning", "run a cell or `%sublet keep` to keep its GPUs"
    FEWER_GPUS = "FewerGpus", "stop another notebook, or ask an admin to raise the cap"
    LENDING = "Lending"
    EVICTING = "Evicting"
    CALLED_OFF = "CalledOff"
    LEAVING_NODE = "LeavingNode"
    GIVING_BACK = "GivingBack"
    FALLING_BACK = "FallingBack"
    GIVEN_BACK = "GivenBack"
    RESTORED = "Restored"
    RELEASED = "Released"


FROM_KUBELET = {
    "ErrImagePull": Reason.IMAGE_UNAVAILABLE,
    "ImagePullBackOff": Reason.IMAGE_UNAVAILABLE,
    "InvalidImageName": Reason.IMAGE_UNAVAILABLE,
    "ErrImageNeverPull": Reason.IMAGE_UNAVAILABLE,
    "ImageInspectError": Reason.IMAGE_UNAVAILABLE,
    "RegistryUnavailable": Reason.IMAGE_UNAVAILABLE,
    "SignatureValidationFailed": Reason.IMAGE_UNAVAILABLE,
    "CreateContainerConfigError": Reason.CONFIG_UNAVAILABLE,
}
"""The kubelet's reasons for a container that lacks its image or configuration, with the job's reason for each."""

BLOCKED_CURES = {
    Reason.NO_VOLUME: f"mount a persistent volume in the notebook{_OR_BEST_EFFORT}",
    Reason.NO_SPACE: "free or add space on the notebook's volume",
    Reason.NO_MEMORY: "raise the notebook's memory limit",
    Reason.TIMEOUT: "keep less in the notebook's variables, or give it a faster volume",
    Reason.UNSAVABLE_VARIABLE: f"its user can delete or allow what %sublet check names{_OR_BEST_EFFORT}",
    Reason.UNCHECKED_SAVE: f"delete variables that are slow to load{_OR_BEST_EFFORT}",
    Reason.UNSUPPORTED_KERNEL: f"shut down kernels that are not Python{_OR_BEST_EFFORT}",
    Reason.FILES_OUTSIDE_VOLUME: f"keep packages and files on the notebook's volume or in its image{_OR_BEST_EFFORT}",
    Reason.IN_USE: "none is needed",
} | {
    reason: reason.cure
    for reason in (
        *(Reason.BUSY_KERNEL, Reason.NO_OWNER, Reason.SEVERAL_REPLICAS, Reason.WOULD_NOT_RETURN),
        *(Reason.RESTARTS_FAILED, Reason.UNWATCHED_CONTAINER, Reason.WEBHOOK_UNREACHABLE, Reason.KEPT),
        *(Reason.RECLAIM_NEVER, Reason.OWN_CLAIMS, Reason.OTHER),
    )
}
"""The reasons by which idle GPU-hours that could not be lent are counted, in `status.blocked` and in the metrics.

An admin reads these cures without any notebook's message, so those of a failed save are worded to stand alone. They
are the values of a metric's label, so changing one starts a new series.
"""


def counted_reason(value: str) -> Reason:
    """Returns the reason under which a stored value is counted, so that metrics have a fixed set of labels."""
    return Reason(value) if value in BLOCKED_CURES else Reason.OTHER

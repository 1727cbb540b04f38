"""Explains the state of a job or a notebook, and what would change it, for `sublet why`."""

from dataclasses import dataclass
from datetime import datetime

from sublet.api import GpuTrainingJob
from sublet.api.base import Json, parse_duration
from sublet.api.job import EXACT_POSITIONS
from sublet.client.notebook import Notebook

_MORE_ROOM = "Submit it with fewer workers or GPUs, and it may fit sooner."
_PRIORITY = "A higher spec.priorityClassName moves it up the queue, if your namespace may use one."
_BY_ITSELF = "Nothing is needed: it starts by itself once that is done."
_RETRIED = "Nothing is needed: it is tried again, and this does not count against its retries."
_FIX = "Read `sublet logs {name}`, fix the cause, and submit it again."
_NO_IMAGE = (
    "If the image's name is wrong, run `sublet cancel {name}`, and submit it again with the right one.",
    "Otherwise push the image, or give the namespace a pull secret for its registry. Sublet keeps trying.",
)
_NO_CONFIG = (
    "Create the Secret or ConfigMap that the message names, or add the key that it lacks. Sublet keeps trying.",
    "If the job itself is wrong, run `sublet cancel {name}`, and submit it again.",
)

_CURES = {
    "WaitingForGpus": (
        "It starts when enough of these holders end, or when notebooks among them go idle.",
        _MORE_ROOM,
        _PRIORITY,
    ),
    "WaitingForResources": (
        "It starts when other pods end.",
        "Submit it with less of what the message names, such as CPU, memory or a host port.",
    ),
    "WaitingForPlacement": (
        "It starts when the pods that this rule selects come or go.",
        "If the rule is its own, submit it with a looser one in spec.template.",
    ),
    "PolicyUnreadable": ("An admin must correct the Helm value `policy`. The operator's log says what is wrong.",),
    "WaitingForTurn": (
        "It starts after the job that the room is kept for.",
        "It can run in the gap if it has a checkpoint, or an activeDeadlineSeconds that ends in time.",
    ),
    "WaitingInQueue": ("It starts after the jobs ahead of it.", _PRIORITY),
    "WaitingForLoan": (_BY_ITSELF,),
    "WaitingForPreemption": (_BY_ITSELF,),
    "WaitingForPodsToStop": (_BY_ITSELF,),
    "WaitingForCheckpoint": (
        "It starts once the other job has stopped writing that folder.",
        "To run both at once, submit it with a folder of its own: --checkpoint CLAIM:FOLDER, or checkpoint.subPath.",
    ),
    "WaitingForLostNode": (
        "It starts once that node answers again.",
        "If the machine is off, an admin can delete its Node, or taint it node.kubernetes.io/out-of-service.",
    ),
    "WaitingForApiServer": ("An admin should check the admission webhooks of this namespace. Sublet keeps trying.",),
    # While the job is Starting, its reason is the kubelet's.
    **dict.fromkeys(("ImageUnavailable", "ErrImagePull", "ImagePullBackOff", "InvalidImageName"), _NO_IMAGE),
    **dict.fromkeys(("ConfigUnavailable", "CreateContainerConfigError"), _NO_CONFIG),
    "CodeUnavailable": ("Create that ConfigMap, or run `sublet cancel {name}` and submit it again with its code.",),
    "WaitingForVolume": ("Create the claim or free it, and the job goes on. `kubectl get pvc` lists the claims.",),
    "DoesNotFit": (
        "Waiting will not help unless nodes are added. Submit one that fits: `sublet top` shows the nodes.",
    ),
    "QuotaExceeded": ("It starts when other work in your namespace ends, or an admin raises the limit.", _MORE_ROOM),
    "UnknownPriorityClass": ("Set spec.priorityClassName to one that `kubectl get priorityclasses` lists.",),
    "PriorityNotAllowed": ("Change or remove spec.priorityClassName, or ask an admin to allow it.",),
    "CreationRefused": ("Remove what the refusal names, or ask an admin about the policy. Sublet keeps trying.",),
    "Preempted": ("Nothing is needed: it keeps its place, and resumes in its turn.", _PRIORITY),
    "StartupDeadlineExceeded": ("Check the image's name and pull secret, or raise spec.startupDeadlineSeconds.",),
    "WorkerFailed": ("It is retried. `sublet logs {name}` has its output, and `sublet cancel {name}` ends it.",),
    "BackoffLimitExceeded": (_FIX,),
    "DeadlineExceeded": ("Submit it again with a longer activeDeadlineSeconds.",),
    "GpusUnusable": ("Cure what the message names, and submit it again.",),
    "InvalidSpec": ("Correct the field that is named, and submit it again. `sublet validate` checks a file first.",),
    **dict.fromkeys(("Evicted", "WorkerDeleted", "NodeLost", "NodeRestarted"), (_RETRIED,)),
    **dict.fromkeys(("NodeRefused", "Unschedulable", "ImageRunsAsRoot"), (_RETRIED,)),
}
_BY_PHASE = {
    "Suspended": ("`sublet resume {name}` puts it back in the queue.",),
    "Starting": ("It runs once every worker has its image and volumes.",),
    "Running": ("`sublet logs -f {name}` follows its output.",),
    "Succeeded": (),
    "Failed": (_FIX,),
}


@dataclass(frozen=True)
class Explanation:
    kind: str
    namespace: str
    name: str
    phase: str
    reason: str
    message: str
    details: tuple[str, ...]
    cures: tuple[str, ...]


def format_position(number: int | None) -> str:
    return "" if number is None else str(number) if number <= EXACT_POSITIONS else f"<={number}"


def format_checkpoint(checkpoint: Json | None) -> str:
    """Formats a checkpoint's claim and folder in the form that `--checkpoint` takes."""
    return f"{checkpoint['claimName']}:{checkpoint.get('subPath', '.')}" if checkpoint else ""


def explain_job(job: GpuTrainingJob) -> Explanation:
    status = job.status
    if status.phase is None:
        cure = "If this lasts, the operator is down, or is limited to other namespaces. `sublet doctor` checks it."
        return Explanation("job", job.namespace, job.name, "Queued", "", "the operator has not seen it", (), (cure,))
    details, cures = [], list(_CURES.get(status.reason) or _BY_PHASE.get(status.phase, (_RETRIED,)))
    if status.position:
        details.append(f"Its place in the queue is {format_position(status.position).replace('<=', 'at most ')}.")
    if status.checkpoint:
        details.append(f"Its checkpoints are in {format_checkpoint(status.checkpoint.dump())}.")
    if status.start_problem and not job.finished and status.start_problem not in status.message:
        details.append(f"It has failed to start before: {status.start_problem}")
    details += [f"Its GPUs: {c.message}" for c in status.conditions if (c.type, c.status) == ("GpusUsable", "False")]
    if status.failure and status.phase != "Succeeded" and status.failure.output not in status.message:
        details.append(f"Worker {status.failure.worker} last failed with:\n{status.failure.output}")
    if status.failure and status.failure.reason == "OOMKilled" and status.phase == "Failed":
        cures.insert(0, "Give it more memory, with --memory or spec.resources.")
    cures = [cure.format(name=job.name) for cure in cures]
    needs = [
        f"It cannot start without the GPUs of notebook {name}. `sublet lend {name}` lends them once no cell is running."
        for name in status.needs_notebooks[:4]
    ]
    return Explanation(
        "job", job.namespace, job.name, status.phase, status.reason, status.message, tuple(details), (*needs, *cures)
    )


def explain_notebook(notebook: Notebook, now: datetime) -> Explanation:
    row, policy, name = notebook.status, notebook.quota.spec, notebook.name
    record = notebook.loan.status if notebook.loan else None
    details = [f"It holds {row.gpus_held} of its {row.gpus_requested} GPUs, under the quota {notebook.quota.name}."]
    if record and record.borrower and row.gpus_held < row.gpus_requested:
        details.append(f"They were lent to {record.borrower.name or 'work in another namespace'}.")
    keep = [f"`sublet keep {name} --for 2h` stops it from lending."] if parse_duration(policy.max_keep) else []
    claim = f"`sublet claim {name}` gets its GPUs back, with its variables, as soon as they can be freed."
    lends = {"OnDemand": "as soon as waiting work needs them", "WhenIdle": "at once", "Never": "only if it is told to"}
    cures = {
        "Active": [
            f"After {policy.idle_after} without use, it lends its GPUs {lends[policy.reclaim]}.",
            f"`sublet lend {name}` lends them once no cell is running.",
            *keep,
        ],
        "Idle": [f"It lends its GPUs {lends[policy.reclaim]}.", "Running a cell makes it active again.", *keep],
        "Lent": [claim],
        "Stopped": [claim, "Starting it as usual also brings its variables back."],
        "Saving": ["It restarts once its variables are saved. Running a cell calls that off."],
        "Restoring": ["Nothing is needed: it is back once its variables are restored."],
        "Waiting": ["It starts when what is in its way ends, or when an admin raises its cap."],
        "Unknown": ["It never lends while Sublet cannot tell whether it is in use. `sublet doctor` gives the cure."],
    }[row.phase]
    if record and record.pins and record.pins[-1].end > now and row.gpus_held:
        cures = [f"`sublet keep {name} --for 0` lets it lend again."]
    elif row.message.startswith("is idle, but"):
        cures = ["It lends once what the message names is cured."]
    if row.phase in ("Active", "Idle") and row.gpus_held < policy.allows(row.gpus_requested):
        cures.insert(0, claim)
    return Explanation(
        "notebook", notebook.namespace, name, row.phase, "", f"it {row.message}", tuple(details), tuple(cures)
    )

"""The Prometheus metrics about notebooks. Every label's value comes from a fixed list."""

from typing import get_args

from prometheus_client import Counter

from sublet.api.loan import Cause

_BEST_EFFORT = "or set the quota's state to BestEffort"
CURES = {
    "NoVolume": f"mount a persistent volume in the notebook, {_BEST_EFFORT}",
    "NoSpace": "free or add space on the notebook's volume",
    "NoMemory": "raise the notebook's memory limit",
    "Timeout": "keep less in the notebook's variables, or give it a faster volume",
    "UnsavableVariable": f"delete the variable that the notebook's message names, {_BEST_EFFORT}",
    "UncheckedSave": f"delete variables that are slow to load, {_BEST_EFFORT}",
    "UnsupportedKernel": f"shut down kernels that are not Python, {_BEST_EFFORT}",
    "FilesOutsideVolume": f"keep packages and files on the notebook's volume or in its image, {_BEST_EFFORT}",
    "BusyKernel": f"interrupt the kernel, {_BEST_EFFORT}",
    "NoOwner": "run the notebook under a Deployment or a StatefulSet",
    "SeveralReplicas": "use one replica, or a StatefulSet",
    "WouldNotReturn": "put right what the notebook's message names, so that its next pod can start",
    "RestartsFailed": "put right what the notebook's message names, then run %sublet lend",
    "UnwatchedContainer": "give the GPUs to the container that runs Jupyter",
    "WebhookUnreachable": "let the API server reach Sublet's webhook",
    "Kept": "lower the quota's maxKeep",
    "ReclaimNever": "set the quota's reclaim to OnDemand",
    "InUse": "none is needed",
    "Other": "see the notebook's message in its quota's status",
}

BLOCKED = Counter("sublet_blocked_idle_gpu_hours", "Idle GPU time that could not be lent.", ["reason", "cure"])
LENT = Counter("sublet_lent_gpu_hours", "GPU time that notebooks have lent.")
LOANS = Counter("sublet_loans", "Notebooks restarted or stopped to free GPUs.", ["cause"])
FAILED_SAVES = Counter("sublet_failed_saves", "Moves called off because the state was not saved.", ["reason"])

# Every series starts at 0, because Prometheus sees no increase in one that first appears at 1.
for _cause in get_args(Cause):
    LOANS.labels(_cause)
for _reason in CURES:
    FAILED_SAVES.labels(_reason)


def known_cause(reason: str) -> str:
    return reason if reason in CURES else "Other"

"""Builds the pod, the quota and the GpuLoan that a simulated notebook would have in a cluster."""

from functools import cache

from sublet.api import GpuLoan, NotebookGpuQuota, names
from sublet.api.base import EPOCH, Json
from sublet.cluster.pod import Pod
from sublet.notebooks.model import Notebook
from sublet.notebooks.owners import Identity
from sublet.simulation.snapshot import GPU

_IDENTITY = Identity("StatefulSet", "notebook", 0)
_METADATA = {"name": "notebook", "namespace": "team", "creationTimestamp": EPOCH}


@cache
def as_the_operator_sees_it(gpus: int, held: int, saving_for: int | None, saved: bool, idle_after: int) -> Notebook:
    """A running notebook that asks for `gpus` and has `held`. `saving_for` is the size of a move that has begun."""
    status: Json = {"step": "Kept", "gpusRequested": gpus}
    if held < gpus:
        status |= {"step": "Lent", "gpusGranted": held, "cause": "Job"}
    if saving_for is not None:
        status |= {"step": "Saved" if saved else "Saving", "move": {"fromGpus": held, "toGpus": saving_for}}
    loan = GpuLoan.model_validate({"metadata": _METADATA, "spec": _IDENTITY.spec(GPU), "status": status})
    quota = NotebookGpuQuota.model_validate({"metadata": _METADATA, "spec": {"idleAfter": f"{idle_after}m"}})
    return Notebook("team", GPU, _IDENTITY, (_pod(gpus, held),), quota, loan)


def _pod(gpus: int, held: int) -> Pod:
    container = {
        "name": "jupyter",
        "resources": {"limits": {GPU: held}, "requests": {GPU: held}},
        "volumeMounts": [{"name": "home", "mountPath": "/home"}],
    }
    volume = {"name": "home", "persistentVolumeClaim": {"claimName": "home"}}
    running = {"name": "jupyter", "state": {"running": {"startedAt": EPOCH}}}
    return Pod.model_validate(
        {
            "metadata": {**_METADATA, "annotations": {names.REQUESTED_ANNOTATION: str(gpus)}},
            "spec": {"nodeName": "node", "containers": [container], "volumes": [volume]},
            "status": {"phase": "Running", "podIP": "192.0.2.1", "containerStatuses": [running]},
        }
    )

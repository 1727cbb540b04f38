"""Builds the pod that holds and placeholders are based on. It takes room on a node, and runs no user's code."""

from sublet.api.base import Json, Resource
from sublet.api.names import OUTSIDE_MESH
from sublet.planner.constraints import Resources

COMMAND = ["python", "-c", "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); signal.pause()"]
"""The chart's admission policy allows these pods no other command."""


def inert_pod(name: str, requests: Resources, image: str, priority_class: str, owner: Resource) -> Json:
    """Builds the pod. Kubernetes deletes it together with `owner`, so none is left if Sublet is removed.

    The owner is also its controller, because `kubectl drain` refuses a pod that has none.
    """
    amounts = {resource: f"{amount}m" if resource == "cpu" else str(amount) for resource, amount in requests.items()}
    container = {
        "name": "pause",
        "image": image,
        "command": COMMAND,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "metadata": {
            "name": name,
            "labels": dict(OUTSIDE_MESH),
            "annotations": {},
            "ownerReferences": [owner.reference().replace(controller=True).dump()],
        },
        "spec": {
            "containers": [container],
            "priorityClassName": priority_class,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 2,
            "securityContext": {"runAsNonRoot": True, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        },
    }

"""Builds the pod that mounts a claim, for the output server and for a client's helper."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from sublet.api import names
from sublet.api.worker_defaults import StorageDefaults

ROOT = "/claim"
_USER = 65532


def short_name(claim: str) -> str:
    """Returns a short hash of a claim's name, for labels and names in which the whole name might not fit."""
    return hashlib.sha256(claim.encode()).hexdigest()[:10]


def command(name: str, arguments: Mapping[str, object] = {}) -> list[str]:
    return ["python", "-m", "sublet.storage", ROOT, name, json.dumps(arguments)]


def demands_hardening(refusal: str) -> bool:
    """Whether the API server has refused a pod because its namespace has the `restricted` Pod Security level."""
    return 'violates PodSecurity "restricted' in refusal


def storage_pod(
    role: str,
    claim: str,
    image: str,
    run: list[str],
    *,
    on_one_node: bool,
    node: str | None,
    own: bool,
    restricted: bool,
    defaults: StorageDefaults,
) -> dict[str, Any]:
    """Returns the metadata and spec of a pod that mounts `claim` and runs `run`.

    `on_one_node` is for a ReadWriteOnce claim, and `node` is where it is in use. `own` says that Sublet made the claim.
    The pod runs as root, so that it can read every job's files, unless the namespace is `restricted`.
    """
    labels = {names.STORAGE_LABEL: role, names.STORAGE_CLAIM_LABEL: short_name(claim)}
    container: dict[str, Any] = {
        "name": "storage",
        "image": image,
        "command": run,
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}},
        "volumeMounts": [{"name": "claim", "mountPath": ROOT}],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "securityContext": {"allowPrivilegeEscalation": False},
    }
    security: dict[str, Any] = {"runAsUser": 0, "seccompProfile": {"type": "RuntimeDefault"}}
    if restricted:
        container["securityContext"]["capabilities"] = {"drop": ["ALL"]}
        security |= {"runAsUser": _USER, "runAsNonRoot": True}
        # fsGroup changes the group of every file, which is not for Sublet to do to somebody else's volume.
        security |= {"fsGroup": _USER, "fsGroupChangePolicy": "OnRootMismatch"} if own else {}
    spec: dict[str, Any] = {
        "containers": [container],
        "volumes": [{"name": "claim", "persistentVolumeClaim": {"claimName": claim}}],
        "securityContext": security,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 10,
        **defaults.dump(),
    }
    spec["tolerations"].append({"key": names.DEFAULT_GPU_RESOURCE, "operator": "Exists"})
    if on_one_node and node:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        }
        spec["tolerations"].append({"operator": "Exists", "effect": "NoSchedule"})
    elif on_one_node:
        same_claim = {"matchLabels": {names.STORAGE_CLAIM_LABEL: short_name(claim)}}
        together = {"labelSelector": same_claim, "topologyKey": "kubernetes.io/hostname"}
        spec["affinity"] = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [together]}}
    # Workers are outside Istio's mesh, so a sidecar would refuse them. It would also keep a helper from ending.
    metadata = {"labels": labels | names.OUTSIDE_MESH, "annotations": dict(names.NO_CONSOLIDATION)}
    return {"metadata": metadata | {"generateName": f"sublet-{role}-"}, "spec": spec}

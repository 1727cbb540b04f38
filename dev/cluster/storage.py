"""Two StorageClasses, and the provisioner that backs their volumes with folders."""

import shutil
import time
import traceback
from typing import Any

from dev.api_client import ApiClient
from dev.cluster.layout import NODE_VIEW, VOLUMES

_PROVISIONER = "sublet.dev/local-cluster"
_SHARED, _NODE_LOCAL = "shared", "node-local"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


def create_classes(api: ApiClient) -> None:
    for name, binding in ((_SHARED, "Immediate"), (_NODE_LOCAL, "WaitForFirstConsumer")):
        default = {"storageclass.kubernetes.io/is-default-class": str(name == _SHARED).lower()}
        api.create(
            "/apis/storage.k8s.io/v1/storageclasses",
            {
                "metadata": {"name": name, "annotations": default},
                "provisioner": _PROVISIONER,
                "volumeBindingMode": binding,
            },
        )


def provision_forever(api: ApiClient) -> None:
    while True:
        try:
            _reconcile(api)
        except Exception:
            traceback.print_exc()
        time.sleep(0.5)


def volume_for(claim: dict[str, Any]) -> dict[str, Any] | None:
    """Return the PersistentVolume to create for a claim, or None if the claim is not waiting for this provisioner."""
    metadata, spec = claim["metadata"], claim["spec"]
    annotations = metadata.get("annotations", {})
    # The volume controller sets this annotation when a volume should be made, which may be only after scheduling.
    ours = annotations.get("volume.kubernetes.io/storage-provisioner") == _PROVISIONER
    if not ours or spec.get("volumeName") or spec.get("volumeMode") == "Block":
        return None
    name = f"pvc-{metadata['uid']}"
    volume = {
        "storageClassName": spec["storageClassName"],
        "accessModes": spec["accessModes"],
        "capacity": {"storage": spec["resources"]["requests"]["storage"]},
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "persistentVolumeReclaimPolicy": "Delete",
        "hostPath": {"path": str(NODE_VIEW / "run" / VOLUMES.name / name), "type": "Directory"},
    }
    if node := annotations.get("volume.kubernetes.io/selected-node"):
        on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
        volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}}
    return {"metadata": {"name": name, "annotations": {_PROVISIONED_BY: _PROVISIONER}}, "spec": volume}


def _reconcile(api: ApiClient) -> None:
    volumes = {volume["metadata"]["name"]: volume for volume in api.get("/api/v1/persistentvolumes")["items"]}
    for name, volume in volumes.items():
        ours = volume["metadata"].get("annotations", {}).get(_PROVISIONED_BY) == _PROVISIONER
        released = volume["status"].get("phase") == "Released"
        if ours and released and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            shutil.rmtree(VOLUMES / name, ignore_errors=True)
            api.delete(f"/api/v1/persistentvolumes/{name}")
    for claim in api.get("/api/v1/persistentvolumeclaims")["items"]:
        if (wanted := volume_for(claim)) and (name := wanted["metadata"]["name"]) not in volumes:
            (VOLUMES / name).mkdir(parents=True, exist_ok=True)
            (VOLUMES / name).chmod(0o777)
            api.create("/api/v1/persistentvolumes", wanted)

"""Creates, lists and deletes PersistentVolumeClaims."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from sublet.api import names
from sublet.api.base import Json
from sublet.client._helper_pod import is_shared, users_of_claims
from sublet.client._kube.http import path
from sublet.client.errors import ApiError, BadInput, Forbidden, NotFound, SubletError
from sublet.text import some

if TYPE_CHECKING:
    from sublet.client.client import Client

OUTPUT_CLAIM, OUTPUT_CLAIM_SIZE = "sublet-output", "20Gi"


@dataclass(frozen=True)
class Volume:
    name: str
    size: str
    shared: bool
    """Whether pods on several nodes can use it at once."""
    phase: str
    storage_class: str
    created: datetime
    used_by: tuple[str, ...] = ()
    """The jobs and other pods that mount it now."""

    @classmethod
    def of(cls, claim: Json, users: list[Json]) -> "Volume":
        metadata, spec, status = claim["metadata"], claim["spec"], claim.get("status", {})
        holders = (pod["metadata"].get("labels", {}).get(names.JOB_LABEL) or pod["metadata"]["name"] for pod in users)
        return cls(
            metadata["name"],
            status.get("capacity", spec["resources"]["requests"])["storage"],
            is_shared(claim),
            "Terminating" if "deletionTimestamp" in metadata else status.get("phase", "Pending"),
            spec.get("storageClassName") or "",
            datetime.fromisoformat(metadata["creationTimestamp"]),
            tuple(sorted(set(holders))),
        )


def list_volumes(client: "Client") -> list[Volume]:
    users = users_of_claims(client, client.namespace)
    return [Volume.of(claim, users.get(claim["metadata"]["name"], [])) for claim in client.api.items(_path(client))]


def create_volume(client: "Client", name: str, size: str, shared: bool | None, storage_class: str | None) -> Volume:
    if not (found := re.fullmatch(r"(\d*[1-9]\d*(?:\.\d+)?|0\.\d*[1-9]\d*) ?([MGT])(i?)B?", size, re.IGNORECASE)):
        raise BadInput(f"size: {size!r} is not a size with a unit, such as 10Gi")
    cluster = None if storage_class else client.cluster()
    if cluster and not cluster.default_storage_class:
        raise BadInput("this cluster has no default StorageClass; ask an admin which to name with --storage-class")
    if shared is None:
        shared = bool(cluster and cluster.shared_by_default)
    spec = {
        "accessModes": ["ReadWriteMany" if shared else "ReadWriteOnce"],
        "resources": {"requests": {"storage": found[1] + found[2].upper() + found[3].lower()}},
    }
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "labels": {names.STORAGE_LABEL: "claim"}},
        "spec": spec | ({"storageClassName": storage_class} if storage_class else {}),
    }
    try:
        return Volume.of(client.api.create(_path(client), claim), [])
    except ApiError as error:
        raise (BadInput(str(error)) if error.status == 422 else error) from None


def delete_volume(client: "Client", name: str) -> None:
    """Refuses while a pod or an unfinished job uses the claim, which Kubernetes would delete as soon as they ended."""
    claim = client.api.get(_path(client, name or "."))
    pods = users_of_claims(client, client.namespace).get(name, [])
    users = set(
        Volume.of(claim, [pod for pod in pods if names.STORAGE_LABEL not in pod["metadata"].get("labels", {})]).used_by
    )
    users |= {job.name for job in client.jobs() if not job.ended and name in claims_of(job.manifest["spec"])}
    if users:
        raise SubletError(f"the claim {name} is in use by {some(sorted(users), 5, ', ')}")
    client.api.delete(_path(client, name), claim["metadata"]["uid"])


def claims_of(spec: Json) -> list[str]:
    volumes = (spec.get("template") or {}).get("spec", {}).get("volumes", ())
    sources = [*(each.get("persistentVolumeClaim") for each in volumes), spec.get("checkpoint"), spec.get("output")]
    return [source["claimName"] for source in sources if source and "claimName" in source]


def ensure_output_claim(client: "Client") -> str | None:
    """Makes the namespace's claim for jobs' logs and files, unless it exists. Returns why there is none, if so."""
    cluster = client.cluster()
    with suppress(NotFound, Forbidden):
        claim = client.api.get(_path(client, OUTPUT_CLAIM))
        return f"the claim {OUTPUT_CLAIM} is being deleted" if "deletionTimestamp" in claim["metadata"] else None
    if not (cluster and cluster.default_storage_class):
        return (
            "the cluster has no default StorageClass" if cluster else "the operator has not said what storage there is"
        )
    try:
        create_volume(client, OUTPUT_CLAIM, OUTPUT_CLAIM_SIZE, False, None)
    except ApiError as error:
        if error.status != 409:
            return f"the claim {OUTPUT_CLAIM} cannot be made: {error}"
    return None


def _path(client: "Client", name: str = "") -> str:
    return path("v1", "persistentvolumeclaims", client.namespace, name)

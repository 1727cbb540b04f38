"""Checks that the ConfigMaps and Secrets that a pod needs exist. Admission accepts a pod without them."""

import re
from collections.abc import Iterator
from datetime import datetime

from sublet.api.base import Json, Resource
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import ConfigMap, Event, Secret
from sublet.cluster.pod import Pod

# Admission adds this volume to every pod, and Kubernetes itself maintains what it holds.
_TOKEN_VOLUME_PREFIX = "kube-api-access-"
_SECRET_NOT_FOUND = re.compile(r'secret "([a-z0-9.-]{1,253})" not found')


async def missing(client: Client, namespace: str, spec: Json) -> str | None:
    """What would keep a pod with this spec from starting, with the cure. Raises ApiError.

    A Secret that Sublet may not read is taken to exist.
    """
    needed: dict[tuple[type[Resource], str], set[str]] = {}
    for kind, source in _sources(spec):
        if not source.get("optional") and (name := source.get("name") or source.get("secretName")):
            keys = (each["key"] for each in (source, *(source.get("items") or ())) if "key" in each)
            needed.setdefault((kind, name), set()).update(keys)
    for (kind, name), wanted in needed.items():
        if problem := await _problem(client, kind, namespace, name, wanted):
            return f"the {kind.KIND} {name} {problem}"
    return None


async def lost_by(client: Client, pod: Pod) -> str | None:
    """A mounted Secret that has gone since the pod started. Sublet may not read it, but the kubelet reports it."""
    states = (status.state.running for status in pod.status.container_statuses)
    started = min((state.started_at for state in states if state and state.started_at), default=None)
    for event in await client.select(Event, pod.namespace, fields=f"involvedObject.uid={pod.uid},reason=FailedMount"):
        lost, seen = _SECRET_NOT_FOUND.search(event.get("message", "")), event.get("lastTimestamp")
        # Both times are the kubelet's. An earlier report is about a Secret that was late, and has come.
        if lost and not (started and seen and datetime.fromisoformat(seen) <= started):
            return (
                f"its kubelet reports that the Secret {lost[1]} has gone; create it, and delete that FailedMount Event"
            )
    return None


def _sources(spec: Json) -> Iterator[tuple[type[Resource], Json]]:
    holders: list[Json] = []
    for volume in spec.get("volumes") or ():
        if not volume["name"].startswith(_TOKEN_VOLUME_PREFIX):
            holders += [volume, *((volume.get("projected") or {}).get("sources") or ())]
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        holders += container.get("envFrom") or ()
        holders += (variable.get("valueFrom") or {} for variable in container.get("env") or ())
    for holder in holders:
        for kind, stem in ((ConfigMap, "configMap"), (Secret, "secret")):
            yield from ((kind, holder[field]) for field in (stem, f"{stem}Ref", f"{stem}KeyRef") if holder.get(field))


async def _problem(client: Client, kind: type[Resource], namespace: str, name: str, keys: set[str]) -> str | None:
    try:
        found = await client.get(kind, namespace, name)
    except ApiError as error:
        if error.status == 404:
            return "does not exist; create it"
        if error.status == 403:  # Sublet reads only the Secrets that an admin has named
            return None
        raise
    if found["metadata"].get("deletionTimestamp"):
        return "is being deleted; create it again once it has gone"
    lacking = keys - {*found.get("data", ()), *found.get("binaryData", ())}
    return f"has no key {min(lacking)}; add it" if lacking else None

"""Checks that the ConfigMaps and Secrets that a pod needs exist. Admission accepts a pod without them."""

import re
from collections.abc import Container, Iterator
from datetime import datetime
from itertools import islice

from sublet.api.base import Json, Resource
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import ConfigMap, Event, Secret
from sublet.cluster.pod import Pod

# Admission adds this volume to every pod, and Kubernetes itself maintains what it holds.
_TOKEN_VOLUME_PREFIX = "kube-api-access-"
_SECRET_NOT_FOUND = re.compile(r'secret "([a-z0-9.-]{1,253})" not found')
_MOST_LOOKED_FOR = 64

Needs = dict[tuple[type[Resource], str], set[str]]
"""The keys that are needed of each object, by its kind and name."""


def needed(spec: Json, kinds: Container[type[Resource]] = (ConfigMap, Secret)) -> Needs:
    """Lists what a pod with this spec needs to start. Malformed parts are skipped, because a dry run reports those."""
    found: Needs = {}
    for kind, source in _sources(spec):
        name = source.get("name") or source.get("secretName")
        if kind in kinds and name and not source.get("optional"):
            keys = (str(each["key"]) for each in (source, *_objects(source, "items")) if "key" in each)
            found.setdefault((kind, str(name)), set()).update(keys)
    return found


async def missing(client: Client, namespace: str, needs: Needs) -> str | None:
    """Describes the first missing object or key, and how to fix it. Raises ApiError.

    A Secret that Sublet may not read is assumed to exist.
    """
    for (kind, name), wanted in islice(needs.items(), _MOST_LOOKED_FOR):
        if problem := await _problem(client, kind, namespace, name, wanted):
            return f"the {kind.KIND} {name} {problem}"
    return None


async def deleted_secret(client: Client, pod: Pod) -> str | None:
    """Describes a mounted Secret that was deleted after the pod started.

    Sublet may not read Secrets, so it relies on the kubelet's FailedMount Event, which names the Secret only in its
    message.
    """
    states = (status.state.running for status in pod.status.container_statuses)
    started = min((state.started_at for state in states if state and state.started_at), default=None)
    for event in await client.select(Event, pod.namespace, fields=f"involvedObject.uid={pod.uid},reason=FailedMount"):
        lost, seen = _SECRET_NOT_FOUND.search(event.get("message", "")), event.get("lastTimestamp")
        # Both times come from the kubelet. A report from before the start is about a Secret that has since arrived.
        if lost and not (started and seen and datetime.fromisoformat(seen) <= started):
            return (
                f"its kubelet reports that the Secret {lost[1]} has gone; create it, and delete that FailedMount Event"
            )
    return None


def _sources(spec: Json) -> Iterator[tuple[type[Resource], Json]]:
    holders: list[Json] = []
    for volume in _objects(spec, "volumes"):
        if not str(volume.get("name")).startswith(_TOKEN_VOLUME_PREFIX):
            holders += [volume, *(each for part in _objects(volume, "projected") for each in _objects(part, "sources"))]
    for container in _objects(spec, "initContainers", "containers"):
        holders += _objects(container, "envFrom")
        holders += (each for variable in _objects(container, "env") for each in _objects(variable, "valueFrom"))
    for holder in holders:
        for kind, stem in ((ConfigMap, "configMap"), (Secret, "secret")):
            yield from ((kind, each) for each in _objects(holder, stem, f"{stem}Ref", f"{stem}KeyRef"))


def _objects(parent: Json, *fields: str) -> Iterator[Json]:
    """Yields the objects in these fields, each of which may hold one object or a list."""
    for value in map(parent.get, fields):
        yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict))


async def _problem(client: Client, kind: type[Resource], namespace: str, name: str, keys: set[str]) -> str | None:
    try:
        found = await client.get(kind, namespace, name)
    except ApiError as error:
        if error.status in (400, 404):  # 400 is for a name that no object can have.
            return "does not exist; create it"
        if error.status == 403:  # Sublet may read only the Secrets that an admin has named.
            return None
        raise
    if found["metadata"].get("deletionTimestamp"):
        return "is being deleted; create it again once it has gone"
    lacking = keys - {*found.get("data", ()), *found.get("binaryData", ())}
    return f"has no key {min(lacking)}; add it" if lacking else None

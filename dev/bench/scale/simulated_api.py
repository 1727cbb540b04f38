"""A stand-in for the control plane, which puts each change straight into the operator's cache."""

import asyncio
import base64
import itertools
import json
import sqlite3
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import jsonpatch

from dev.bench.rig import HOSTNAME
from dev.demo.kubectl import Json
from sublet import clock
from sublet.api import GpuLoan, names
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError, Client, Kind
from sublet.cluster.kinds import Event, PersistentVolumeClaim, PriorityClass, StatefulSet
from sublet.cluster.parsing import loads
from sublet.cluster.pod import Pod
from sublet.notebooks.admission import webhook
from sublet.notebooks.admission.grants import Grants


class SimulatedApi(Client):
    """It stores objects, calls Sublet's webhook, binds pods and claims, and remakes the pods of StatefulSets.

    It validates nothing. The objects are kept in a temporary file, so that they do not count as the operator's memory.
    """

    def __init__(self) -> None:
        self.on_pod: Callable[[str, Json], None] = lambda event, pod: None
        self._versions, self._file = itertools.count(1), sqlite3.connect("")
        self._file.execute("CREATE TABLE objects (kind, namespace, name, body, PRIMARY KEY (kind, namespace, name))")
        self.stop_feeding()

    def feed(self, cache: Cache) -> None:
        """Fills a new cache, as the operator's first lists would, and sends it all later changes."""
        self._stores, self._grants = cache.stores, Grants(cache)
        for kind, store in cache.stores.items():
            rows = self._file.execute("SELECT body FROM objects WHERE kind = ?", [kind.KIND])
            store.replace([item for (body,) in rows if (item := store.parse(loads(body)))], next(self._versions))

    def stop_feeding(self) -> None:
        """Acts as if the operator were down. Its webhook then changes nothing."""
        self._stores, self._grants = {}, Grants(Cache())

    def fence(self) -> None:
        pass

    async def _request(
        self,
        method: str,
        kind: Kind,
        namespace: str,
        name: str = "",
        part: str = "",
        *,
        body: Any = None,
        params: Mapping[str, str] | None = None,
        form: str = "json",
        max_bytes: float = 0,
    ) -> Json:
        await asyncio.sleep(0)
        if method == "POST":
            return await self._create(kind, namespace, loads(json.dumps(body).encode()), "dryRun" in (params or {}))
        if kind is Event:  # None is stored.
            return {"items": []}
        stored = self._read(kind, namespace, name)
        if method == "DELETE":
            await self._delete(kind, stored)
        elif form == "merge-patch+json":
            return self._write(kind, _merged(stored, body))
        elif method == "PATCH":
            changed = jsonpatch.apply_patch(stored, body)
            if changed["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
                raise ApiError("the object has been modified", 409, "Conflict")
            return self._write(kind, changed)
        return stored

    async def _create(self, kind: Kind, namespace: str, body: Json, dry_run: bool = False) -> Json:
        made = {"namespace": namespace, "uid": str(uuid.uuid4()), "creationTimestamp": clock.now().isoformat()}
        body["metadata"] |= made | {"generation": 1, "resourceVersion": "1"}
        if kind is Pod:
            priority = body["spec"].get("priorityClassName")
            body["spec"]["priority"] = self._read(PriorityClass, "", priority)["value"] if priority else 0
            body["status"] = {"phase": "Pending"}
        elif kind is PersistentVolumeClaim:
            body["status"] = {"phase": "Bound"}
        elif kind is StatefulSet:
            body["status"] = {"observedGeneration": 1}
        if kind is GpuLoan or (kind is Pod and names.NOTEBOOK_LABEL in body["metadata"]["labels"]):
            request = {"uid": made["uid"], "kind": {"kind": kind.KIND}, "namespace": namespace, "dryRun": dry_run}
            response = (await webhook.review(self._grants, {"request": request | {"object": body}}))["response"]
            if "patch" in response:
                body = jsonpatch.apply_patch(body, base64.b64decode(response["patch"]))
        if dry_run or kind is Event:
            return body
        if self._find(kind, namespace, body["metadata"]["name"]):
            raise ApiError("it already exists", 409, "AlreadyExists")
        stored = self._write(kind, body)
        if kind is StatefulSet:
            await self._create_replica(stored)
        return stored

    async def _create_replica(self, owner: Json) -> None:
        name, pod = owner["metadata"]["name"], loads(json.dumps(owner["spec"]["template"]).encode())
        reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": owner["metadata"]["uid"]}
        pod["metadata"] |= {"name": f"{name}-0", "ownerReferences": [reference | {"controller": True}]}
        await self._create(Pod, owner["metadata"]["namespace"], pod)

    async def _delete(self, kind: Kind, item: Json) -> None:
        metadata = item["metadata"]
        key = kind.KIND, metadata["namespace"], metadata["name"]
        self._file.execute("DELETE FROM objects WHERE (kind, namespace, name) = (?, ?, ?)", key)
        self._announce(kind, "DELETED", item)
        for owner in metadata.get("ownerReferences", ()):
            if kind is Pod and owner["kind"] == StatefulSet.KIND:
                await self._create_replica(self._read(StatefulSet, metadata["namespace"], owner["name"]))

    def _find(self, kind: Kind, namespace: str, name: str) -> Json | None:
        query = "SELECT body FROM objects WHERE (kind, namespace, name) = (?, ?, ?)"
        row = self._file.execute(query, (kind.KIND, namespace, name)).fetchone()
        found: Json | None = loads(row[0]) if row else None
        return found

    def _read(self, kind: Kind, namespace: str, name: str) -> Json:
        if found := self._find(kind, namespace, name):
            return found
        raise ApiError(f"there is no {kind.KIND} {name}", 404, "NotFound")

    def _write(self, kind: Kind, item: Json) -> Json:
        metadata = item["metadata"]
        metadata["resourceVersion"] = str(next(self._versions))
        if kind is Pod and not (item["spec"].get("nodeName") or item["spec"].get("schedulingGates")):
            item["spec"]["nodeName"] = _only_node(item["spec"])
        row = kind.KIND, metadata["namespace"], metadata["name"], json.dumps(item).encode()
        self._file.execute("REPLACE INTO objects VALUES (?, ?, ?, ?)", row)
        self._announce(kind, "MODIFIED", item)
        return item

    def _announce(self, kind: Kind, event: str, item: Json) -> None:
        store = self._stores.get(kind)
        if store and store.only in (None, (item["metadata"]["namespace"], item["metadata"]["name"])):
            store.observe(event, item)
        if kind is Pod:
            self.on_pod(event, item)


def _only_node(spec: Json) -> str:
    """The scenario's notebooks select one node, and Sublet pins each worker to one."""
    if HOSTNAME in spec.get("nodeSelector", ()):
        return str(spec["nodeSelector"][HOSTNAME])
    terms = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return str(terms[0]["matchFields"][-1]["values"][0])


def _merged(old: Any, changes: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(changes, dict)):
        return changes
    both = old | {key: _merged(old.get(key), value) for key, value in changes.items()}
    return {key: value for key, value in both.items() if value is not None}

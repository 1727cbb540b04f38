"""Lets the operator, and nobody else, through the Istio sidecars in front of notebooks.

Kubeflow's Jupyter has no token, and only an AuthorizationPolicy protects it. That policy admits peers by their identity
in the mesh, which a request to a pod's address does not carry. So Sublet adds a policy that admits a request to
Jupyter's port only if it comes from the operator's address and has a random key in a header. Either alone would be
too weak: another pod can inherit the address, and whoever may read the policy can read the key.

A pod that no ALLOW policy selects is open, and the first such policy closes it to everybody else. Sublet's policy must
never be that first one, which would lock the notebook's user out. It therefore copies the selector of an ALLOW policy
that is already there, and is owned by it, so that the two are deleted together.
"""

import asyncio
import hashlib
import logging
import secrets
import socket
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from sublet.api.base import Json
from sublet.api.names import ISTIO_CONTAINER
from sublet.api.reasons import Reason
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import AuthorizationPolicy
from sublet.cluster.pod import Pod
from sublet.jupyter import JupyterError, Server
from sublet.jupyter.api import connect
from sublet.jupyter.model import MESH_KEY_HEADER

log = logging.getLogger(__name__)

_PREFIX = "sublet-probes-"
_REREAD_SECONDS = 30
_TAKES_EFFECT_SECONDS, _POLL_SECONDS = 3, 0.1


def has_sidecar(pod: Pod) -> bool:
    return any(each.name == ISTIO_CONTAINER for each in (*pod.spec.init_containers, *pod.spec.containers))


class Mesh:
    """The policies of one leader. The next leader has another address and other keys, and rewrites them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # A notebook sees the key that is sent to it, so each namespace has its own.
        self._keys: dict[str, str] = defaultdict(lambda: secrets.token_hex(24))
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._listed: dict[str, tuple[float, dict[str, Json]]] = {}

    async def admitted(self, pod: Pod, server: Server) -> Server:
        """Returns the server with the key for its sidecar, once a policy admits that key.

        If no policy can be written, the admin may have admitted Sublet in another way, so the probe still goes ahead.
        """
        server = replace(server, mesh_key=self._keys[pod.namespace])
        async with self._locks[pod.namespace]:
            try:
                if await self._write_policy(pod, server):
                    await _until_admitted(server)
            except (ApiError, OSError) as error:
                why = error.loggable if isinstance(error, ApiError) else error
                log.warning("Cannot let the operator through Istio in %s: %s", pod.namespace, why)
                self._listed[pod.namespace] = time.monotonic(), {}  # It is tried again with the next listing.
        return server

    async def _write_policy(self, pod: Pod, server: Server) -> bool:
        """Returns whether it has changed anything."""
        policies = await self._policies(pod.namespace)
        others = (each for name, each in policies.items() if not name.startswith(_PREFIX))
        theirs = next((each for each in others if _enforces_allow_list(each, pod)), None)
        if theirs is None:
            return False
        wanted = _policy_for_probes(theirs, server, _own_address(server))
        name = wanted["metadata"]["name"]
        if name not in policies:
            policies[name] = await self._client.create(AuthorizationPolicy, pod.namespace, wanted)
        elif policies[name].get("spec") != wanted["spec"]:
            replacement = [{"op": "add", "path": "/spec", "value": wanted["spec"]}]
            policies[name] = await self._client.patch(AuthorizationPolicy, pod.namespace, name, replacement)
        else:
            return False
        return True

    async def _policies(self, namespace: str) -> dict[str, Json]:
        if namespace not in self._listed or time.monotonic() > self._listed[namespace][0] + _REREAD_SECONDS:
            found = await self._client.select(AuthorizationPolicy, namespace)
            self._listed[namespace] = time.monotonic(), {each["metadata"]["name"]: each for each in found}
        return self._listed[namespace][1]


def _enforces_allow_list(policy: Json, pod: Pod) -> bool:
    """Whether the policy makes the pod's sidecar refuse every request that no ALLOW policy admits."""
    spec, annotations = policy.get("spec") or {}, policy["metadata"].get("annotations") or {}
    is_enforced = "istio.io/dry-run" not in annotations and "deletionTimestamp" not in policy["metadata"]
    for_sidecars = not (spec.get("targetRef") or spec.get("targetRefs"))
    selects = (spec.get("selector") or {}).get("matchLabels", {}).items() <= pod.metadata.labels.items()
    return is_enforced and for_sidecars and selects and spec.get("action", "ALLOW") == "ALLOW"


def _policy_for_probes(theirs: Json, server: Server, address: str) -> Json:
    """Builds Sublet's policy for the pods that another policy selects."""
    rule = {
        "from": [{"source": {"ipBlocks": [address]}}],
        "to": [{"operation": {"ports": [str(server.port)]}}],
        "when": [{"key": f"request.headers[{MESH_KEY_HEADER}]", "values": [server.mesh_key]}],
    }
    owner = {"apiVersion": AuthorizationPolicy.API_VERSION, "kind": AuthorizationPolicy.KIND}
    owner |= {field: theirs["metadata"][field] for field in ("name", "uid")}
    metadata = {
        "name": f"{_PREFIX}{server.port}-{hashlib.sha256(owner['uid'].encode()).hexdigest()[:10]}",
        "labels": {"app.kubernetes.io/managed-by": "sublet"},
        "ownerReferences": [owner],
    }
    selector = (theirs.get("spec") or {}).get("selector")
    spec: Json = {"action": "ALLOW", "rules": [rule]}
    return {"metadata": metadata, "spec": spec | ({"selector": selector} if selector else {})}


def _own_address(server: Server) -> str:
    """Returns the address from which the operator reaches a pod. Connecting a UDP socket sends nothing."""
    with socket.socket(socket.AF_INET6 if ":" in server.host else socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((server.host, server.port))
        return str(route.getsockname()[0])


async def _until_admitted(server: Server) -> None:
    """Waits briefly for a new policy to reach the sidecar, so that a new leader's save or restore does not fail."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_TAKES_EFFECT_SECONDS), connect(server) as api:
            while True:
                try:
                    await api.version()
                    return
                except JupyterError as error:
                    if error.reason != Reason.MESH_REFUSED:
                        return
                await asyncio.sleep(_POLL_SECONDS)

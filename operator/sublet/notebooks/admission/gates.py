"""Removes Sublet's scheduling gate from a pod."""

from sublet.api import names
from sublet.api.base import Json
from sublet.cluster.pinning import pinned
from sublet.cluster.pod import Pod
from sublet.cluster.writer import Writer


async def lift_gate(writer: Writer, pod: Pod, node: str | None = None) -> None:
    """With `node`, the same patch pins the pod to that node, where the planner has reserved room for it."""
    raw = await writer.client.get(Pod, pod.namespace, pod.name)
    gates = [gate for gate in raw["spec"].get("schedulingGates", ()) if gate["name"] != names.SCHEDULING_GATE]
    changes: Json = {"/spec/schedulingGates": gates}
    if node:
        changes["/spec/affinity"] = pinned(raw["spec"].get("affinity"), node)
        changes["/metadata/annotations"] = raw["metadata"].get("annotations", {}) | {names.PINNED_ANNOTATION: node}
    await writer.patch(pod, [{"op": "add", "path": path, "value": value} for path, value in changes.items()])

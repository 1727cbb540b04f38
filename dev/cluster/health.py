"""Checks the health of the cluster's nodes through the API server."""

from dev.api_client import ApiClient
from dev.cluster.layout import GPU_RESOURCE, GPUS_PER_NODE, Node


def is_ready(api: ApiClient, node: Node) -> bool:
    conditions = api.get(f"/api/v1/nodes/{node.name}")["status"].get("conditions", [])
    return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)


def takes_gpu_pods(api: ApiClient, node: Node) -> bool:
    if not api.answers(path := f"/api/v1/nodes/{node.name}") or not is_ready(api, node):
        return False
    found = api.get(path)
    taints = {taint["key"] for taint in found["spec"].get("taints", [])}
    has_gpus: bool = found["status"]["allocatable"].get(GPU_RESOURCE) == str(GPUS_PER_NODE)
    return has_gpus and taints.isdisjoint({"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"})

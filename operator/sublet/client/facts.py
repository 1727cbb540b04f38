"""The little that an overview needs of each object. There can be tens of thousands, so no model is built."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sublet.api import GpuLoan, GpuTrainingJob, GpuUsage, NotebookGpuQuota
from sublet.api.base import Json
from sublet.client._kube.http import Params, path

_SUFFIXES = {"": 1, "k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}


@dataclass(frozen=True, slots=True)
class NodeFacts:
    name: str
    resources: dict[str, int]
    product: str
    closed: str
    """Why it takes no new pods, if it does not."""


@dataclass(frozen=True, slots=True)
class PodFacts:
    namespace: str
    name: str
    node: str
    resources: dict[str, int]
    owner: str
    """Its controller's uid."""


@dataclass(frozen=True, slots=True)
class JobFacts:
    uid: str
    namespace: str
    name: str
    created: str
    gpu_resource: str
    gpus: int
    phase: str
    position: int | None
    reason: str
    message: str
    unused: bool
    """Its GPUs are known to be doing nothing."""


def extended(amounts: Json) -> dict[str, int]:
    """Only extended resources can be GPUs, and their amounts are whole."""
    found = ((name, re.fullmatch(r"(\d+)(|k|M|Ki|Mi)", str(text))) for name, text in amounts.items() if "/" in name)
    return {name: int(match[1]) * _SUFFIXES[match[2]] for name, match in found if match and int(match[1])}


def node_facts(raw: Json) -> NodeFacts | None:
    status = raw.get("status", {})
    down = any(each["type"] == "Ready" and each["status"] != "True" for each in status.get("conditions", ()))
    closed = "not ready" if down else "cordoned" if raw.get("spec", {}).get("unschedulable") else ""
    product = raw["metadata"].get("labels", {}).get("nvidia.com/gpu.product", "")
    resources = extended(status.get("allocatable", {}))
    return NodeFacts(raw["metadata"]["name"], resources, product, closed) if resources else None


def pod_facts(raw: Json) -> PodFacts | None:
    metadata, spec = raw["metadata"], raw["spec"]
    running: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        if held := extended(container.get("resources", {}).get("limits", {})):
            if container in spec["containers"] or container.get("restartPolicy") == "Always":
                running.update(held)
            else:
                starting |= running + Counter(held)
    if not (spec.get("nodeName") and (running or starting)):
        return None
    owner = next((each["uid"] for each in metadata.get("ownerReferences", ()) if each.get("controller")), "")
    return PodFacts(metadata["namespace"], metadata["name"], spec["nodeName"], dict(running | starting), owner)


def job_facts(raw: Json) -> JobFacts:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    blind = any((each["type"], each["status"]) == ("GpusUsable", "False") for each in status.get("conditions", ()))
    return JobFacts(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        created=metadata["creationTimestamp"],
        gpu_resource=spec["gpuResource"],
        gpus=spec["workers"] * spec["gpusPerWorker"],
        phase=status.get("phase", "Queued"),
        position=status.get("position"),
        reason=status.get("reason", ""),
        message=status.get("message", "the operator has not seen it yet"),
        unused=blind or status.get("gpus", {}).get("used") == 0,
    )


@dataclass(frozen=True)
class Source:
    version: str
    plural: str
    keep: Callable[[Json], Any]
    params: Params | None = None

    def path(self, namespace: str | None) -> str:
        return path(self.version, self.plural, None if self.plural == "nodes" else namespace)


SOURCES = {
    "nodes": Source("v1", "nodes", node_facts),
    "pods": Source("v1", "pods", pod_facts, {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}),
    "jobs": Source(GpuTrainingJob.API_VERSION, GpuTrainingJob.PLURAL, job_facts),
    "quotas": Source(NotebookGpuQuota.API_VERSION, NotebookGpuQuota.PLURAL, NotebookGpuQuota.model_validate),
    "loans": Source(GpuLoan.API_VERSION, GpuLoan.PLURAL, GpuLoan.model_validate),
    "usages": Source(GpuUsage.API_VERSION, GpuUsage.PLURAL, GpuUsage.model_validate),
}

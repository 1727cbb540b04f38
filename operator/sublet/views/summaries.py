"""Reduces nodes, pods and jobs to the few fields that the views need.

A cluster can have tens of thousands of them, so they are read from raw JSON, without pydantic models.
"""

import re
from collections import Counter
from dataclasses import dataclass

from sublet.api.base import Json

_SUFFIXES = {"": 1, "k": 10**3, "M": 10**6, "Ki": 2**10, "Mi": 2**20}


@dataclass(frozen=True, slots=True)
class NodeSummary:
    name: str
    resources: dict[str, int]
    product: str
    closed: str
    """Why the node takes no new pods, or empty if it does take them."""


@dataclass(frozen=True, slots=True)
class PodSummary:
    namespace: str
    name: str
    node: str
    resources: dict[str, int]
    owner: str
    """The uid of the pod's controller."""


@dataclass(frozen=True, slots=True)
class JobSummary:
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
    """True if the job's GPUs are known to be doing no work."""


def extended_resources(amounts: Json) -> dict[str, int]:
    """Returns the amounts of the extended resources, which are the only ones that can be GPUs."""
    found = ((name, re.fullmatch(r"(\d+)(|k|M|Ki|Mi)", str(text))) for name, text in amounts.items() if "/" in name)
    return {name: int(match[1]) * _SUFFIXES[match[2]] for name, match in found if match and int(match[1])}


def summarize_node(raw: Json) -> NodeSummary | None:
    status = raw.get("status", {})
    down = any(each["type"] == "Ready" and each["status"] != "True" for each in status.get("conditions", ()))
    closed = "not ready" if down else "cordoned" if raw.get("spec", {}).get("unschedulable") else ""
    product = raw["metadata"].get("labels", {}).get("nvidia.com/gpu.product", "")
    resources = extended_resources(status.get("allocatable", {}))
    return NodeSummary(raw["metadata"]["name"], resources, product, closed) if resources else None


def summarize_pod(raw: Json) -> PodSummary | None:
    metadata, spec = raw["metadata"], raw["spec"]
    running: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        if held := extended_resources(container.get("resources", {}).get("limits", {})):
            if container in spec["containers"] or container.get("restartPolicy") == "Always":
                running.update(held)
            else:
                starting |= running + Counter(held)
    if not (spec.get("nodeName") and (running or starting)):
        return None
    owner = next((each["uid"] for each in metadata.get("ownerReferences", ()) if each.get("controller")), "")
    return PodSummary(metadata["namespace"], metadata["name"], spec["nodeName"], dict(running | starting), owner)


def summarize_job(raw: Json) -> JobSummary:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    unusable = any((each["type"], each["status"]) == ("GpusUsable", "False") for each in status.get("conditions", ()))
    return JobSummary(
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
        unused=unusable or status.get("gpus", {}).get("used") == 0,
    )

"""Reduces nodes, pods and jobs to the few fields that the views need.

A cluster can have tens of thousands of them, so they are read from raw JSON, without pydantic models.
"""

import json
import shlex
from dataclasses import dataclass
from datetime import datetime, timedelta

from sublet.api import names
from sublet.api.base import Json
from sublet.api.borrowers import is_placeholder
from sublet.cluster.device_claims import declared_devices
from sublet.gpus import DEVICE_CLASS_RESOURCE, parse_quantity, pod_total
from sublet.text import duration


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
    uid: str = ""
    placeholder: bool = False
    pending: "Pending | None" = None
    """Set if the pod has no node."""
    kind: str = "pod"
    """It is "claim" if this stands for a ResourceClaim that holds devices, and that no pod uses."""


@dataclass(frozen=True, slots=True)
class Pending:
    created: str
    priority: int
    restart_policy: str
    gates: tuple[str, ...]
    refusal: str
    """What the scheduler has said, if it has tried the pod."""
    claims: tuple[str, ...]
    """The names of its ResourceClaims."""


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
    estimated_start: str | None
    reason: str
    message: str
    unused: bool
    """True if the job's GPUs are known to be doing no work."""
    attempt: int = 0
    args: str = ""
    """The arguments, as they would be typed."""
    result: str = ""
    failure_output: str = ""
    earlier_seconds: int = 0
    admitted: str | None = None
    ended: str | None = None

    def duration(self, now: datetime) -> str:
        """For how long the job has held its GPUs, in all its attempts."""
        end = datetime.fromisoformat(self.ended) if self.ended else now
        latest = end - datetime.fromisoformat(self.admitted) if self.admitted else timedelta()
        return duration(max(latest, timedelta()) + timedelta(seconds=self.earlier_seconds)) if self.attempt else ""


def extended_resources(amounts: Json) -> dict[str, int]:
    """Returns the amounts of the extended resources, which are the only ones that can be GPUs."""
    parsed = {name: parse_quantity(str(text)) for name, text in amounts.items() if "/" in name}
    return {name: amount for name, amount in parsed.items() if amount}


def summarize_node(raw: Json) -> NodeSummary:
    status = raw.get("status", {})
    down = any(each["type"] == "Ready" and each["status"] != "True" for each in status.get("conditions", ()))
    closed = "not ready" if down else "cordoned" if raw.get("spec", {}).get("unschedulable") else ""
    product = raw["metadata"].get("labels", {}).get("nvidia.com/gpu.product", "")
    resources = extended_resources(status.get("allocatable", {}))
    return NodeSummary(raw["metadata"]["name"], resources, product, closed)


def summarize_pod(raw: Json) -> PodSummary | None:
    def limits(container: Json) -> dict[str, int]:
        return extended_resources(container.get("resources", {}).get("limits", {}))

    metadata, spec = raw["metadata"], raw["spec"]
    init_containers = ((limits(each), each.get("restartPolicy") == "Always") for each in spec.get("initContainers", ()))
    held = pod_total(init_containers, map(limits, spec["containers"]))
    if "resourceClaims" in spec:
        declared = declared_devices(metadata.get("annotations", {}))
        held.update({DEVICE_CLASS_RESOURCE + name: number for name, number in declared.items()})
    elif not held:
        return None
    if not spec.get("nodeName") and ("deletionTimestamp" in metadata or _is_sublets(metadata)):
        return None
    owner = next((each["uid"] for each in metadata.get("ownerReferences", ()) if each.get("controller")), "")
    return PodSummary(
        *(
            metadata["namespace"],
            metadata["name"],
            spec.get("nodeName", ""),
            dict(held),
            owner,
            metadata.get("uid", ""),
        ),
        placeholder=is_placeholder(spec.get("priority", 0), spec.get("restartPolicy", "Always")),
        pending=None if spec.get("nodeName") else _pending(raw),
    )


def _is_sublets(metadata: Json) -> bool:
    """Whether the pod is a worker, a hold or a placeholder, which waits for a job or a notebook that is shown."""
    return not metadata.get("labels", {}).keys().isdisjoint((names.JOB_LABEL, names.HOLD, names.PLACEHOLDER_LABEL))


def _pending(pod: Json) -> Pending:
    spec, status = pod["spec"], pod.get("status", {})
    refusals = (each for each in status.get("conditions", ()) if each.get("reason") == "Unschedulable")
    claims = *spec.get("resourceClaims", ()), *status.get("resourceClaimStatuses", ())
    return Pending(
        created=pod["metadata"]["creationTimestamp"],
        priority=spec.get("priority", 0),
        restart_policy=spec.get("restartPolicy", "Always"),
        gates=tuple(gate["name"] for gate in spec.get("schedulingGates", ())),
        refusal=next((each.get("message") or "it cannot be scheduled" for each in refusals), ""),
        claims=tuple(each["resourceClaimName"] for each in claims if "resourceClaimName" in each),
    )


def _arguments(spec: Json) -> list[str]:
    """Returns the words after the script or module."""
    command = spec.get("command", [])
    return [*command[3 if command[1:2] == ["-m"] else 2 :], *spec.get("args", ())]


def summarize_job(raw: Json) -> JobSummary:
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    unusable = any((each["type"], each["status"]) == ("GpusUsable", "False") for each in status.get("conditions", ()))
    return JobSummary(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        created=metadata["creationTimestamp"],
        gpu_resource=DEVICE_CLASS_RESOURCE + spec["gpuDeviceClass"]
        if "gpuDeviceClass" in spec
        else spec["gpuResource"],
        gpus=(status.get("workers") or spec.get("minWorkers") or spec["workers"]) * spec["gpusPerWorker"],
        phase=status.get("phase", "Queued"),
        position=status.get("position"),
        estimated_start=status.get("estimatedStart"),
        reason=status.get("reason", ""),
        message=status.get("message", "the operator has not seen it yet"),
        unused=unusable or status.get("gpus", {}).get("used") == 0,
        attempt=status.get("attempt", 0),
        args=shlex.join(word.replace("$$", "$") for word in _arguments(spec))[:4000],
        result=",".join(
            f"{key}={json.dumps(value, separators=(',', ':'))}" for key, value in status.get("result", {}).items()
        ),
        failure_output=status.get("failure", {}).get("output", "").rstrip().rpartition("\n")[2],
        earlier_seconds=status.get("activeSeconds", 0),
        admitted=status.get("admissionTime"),
        ended=status.get("completionTime"),
    )

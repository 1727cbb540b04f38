"""Reads pods, gangs and notebooks out of a history."""

from collections import defaultdict
from dataclasses import dataclass

from dev.demo.kubectl import Json
from dev.demo.notebook import gpus_of
from dev.faults.history import EXPECTATION_LABEL, NEVER, History, Timeline

JOB = "GpuTrainingJob"


def status(item: Json) -> Json:
    return item.get("status") or {}


def expectation(job: Timeline) -> str | None:
    return job.labels.get(EXPECTATION_LABEL)


def gpus(pod: Timeline) -> int:
    return gpus_of(pod.first)


def node_of(pod: Timeline) -> str | None:
    node: str | None = pod.last["spec"].get("nodeName")
    return node


def bound(pod: Timeline) -> float:
    return pod.when(lambda version: version["spec"].get("nodeName"))


def started(pod: Timeline) -> float:
    return pod.when(lambda version: status(version).get("phase") == "Running")


def told_to_stop(pod: Timeline) -> float:
    """Returns when the pod was first told to stop, either by deletion or by being given a deadline."""
    told = pod.when(lambda v: "deletionTimestamp" in v["metadata"] or "activeDeadlineSeconds" in v["spec"])
    return min(told, pod.deleted)


def ended(pod: Timeline) -> float:
    return min(pod.when(lambda version: status(version).get("phase") in ("Succeeded", "Failed")), pod.deleted)


def released(pod: Timeline) -> float:
    return min(told_to_stop(pod), ended(pod))


def claims_of(pod: Json) -> dict[str, str]:
    """Maps the names of a pod's volumes to the names of their PersistentVolumeClaims."""
    volumes = (volume for volume in pod["spec"].get("volumes", ()) if "persistentVolumeClaim" in volume)
    return {volume["name"]: volume["persistentVolumeClaim"]["claimName"] for volume in volumes}


def variables_of(pod: Json) -> dict[str, str]:
    return {each["name"]: each["value"] for each in pod["spec"]["containers"][0].get("env", ()) if "value" in each}


@dataclass
class Gang:
    job_uid: str
    attempt: int
    pods: list[Timeline]

    def __str__(self) -> str:
        return f"attempt {self.attempt} of {self.pods[0].namespace}/{self.pods[0].labels['sublet.dev/job']}"

    @property
    def size(self) -> int:
        return int(variables_of(self.pods[0].first)["WORLD_SIZE"])

    @property
    def nodes(self) -> set[str]:
        return {node for pod in self.pods if (node := node_of(pod))}

    @property
    def created(self) -> float:
        return min(pod.created for pod in self.pods)

    @property
    def placed(self) -> float:
        """The time by which all the gang's workers were bound to nodes."""
        return max(map(bound, self.pods)) if len(self.pods) >= self.size else NEVER

    @property
    def running(self) -> float:
        return max(map(started, self.pods)) if len(self.pods) >= self.size else NEVER

    @property
    def released(self) -> float:
        return max(map(released, self.pods))


def gangs_of(history: History) -> list[Gang]:
    """Returns every gang, in order of creation."""
    found = defaultdict(list)
    for pod in history.timelines("Pod"):
        if attempt := pod.labels.get("sublet.dev/attempt"):
            found[pod.first["metadata"]["ownerReferences"][0]["uid"], int(attempt)].append(pod)
    return [Gang(uid, attempt, pods) for (uid, attempt), pods in found.items()]


def notebooks_of(history: History) -> dict[str, list[Timeline]]:
    """Maps each notebook's `app` label to its pods, in order of creation."""
    found = defaultdict(list)
    for pod in history.timelines("Pod"):
        if "sublet.dev/notebook" in pod.labels and "app" in pod.labels:
            found[pod.labels["app"]].append(pod)
    return found


def gpus_requested(history: History, notebook: str) -> int:
    owner = next(each for each in history.timelines("StatefulSet", "Deployment") if each.name == notebook)
    return gpus_of(owner.first["spec"]["template"])


def node_faults(history: History, nodes: set[str], start: float, end: float) -> set[str]:
    """The kinds of fault that these nodes had between two times."""
    return {n["kind"] for n in history.notes("node fault") if n["node"] in nodes and n.overlaps(start, end)}

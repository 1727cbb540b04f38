"""Checks that nobody is disturbed for work that then does not start, and that whoever is disturbed comes back."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from dev.faults.history import LACKS_CODE, LACKS_IMAGE, NEVER, NEVER_STARTS, History, Timeline
from dev.faults.observer.notebooks import has_open_request
from dev.faults.observer.objects import (
    JOB,
    Gang,
    bound,
    claims_of,
    expectation,
    gangs_of,
    gpus,
    node_faults,
    node_of,
    notebooks_of,
    released,
    status,
    told_to_stop,
)

STARTS_WITHIN_SECONDS = 45
FREED_WITHIN_SECONDS = 60
# The operator acts on what it saw a moment ago, so it cannot have foreseen a change that came just before.
_FORESIGHT_SECONDS = 5


@dataclass(frozen=True)
class Disturbance:
    kind: str
    """`loan`, `preemption`, or the cause of a move, a resize or the end of a time slice."""
    victim: str
    time: float
    nodes: set[str]
    for_job: str
    """The uid of the job for which room was made. It is empty if the room was for a notebook."""
    gang: Gang | None = None

    def __str__(self) -> str:
        return f"the {self.kind.lower()} of {self.victim} at {self.time:.0f} s"


def preemptions(history: History) -> Iterator[Disturbance]:
    for gang in gangs_of(history):
        job = history.timeline(JOB, gang.job_uid)
        for time, version in job.versions if job else ():
            if status(version).get("attempt") == gang.attempt and (record := status(version).get("preemption")):
                kind, nodes = record.get("cause", "preemption"), gang.nodes | {*record.get("nodes", ())}
                yield Disturbance(kind, str(gang), time, nodes, record.get("forJob", "").split("/")[0], gang)
                break


def loans(history: History) -> Iterator[Disturbance]:
    """The restarts that took GPUs from a notebook for waiting work."""
    borrowers = {
        status(version)["podUid"]: status(version).get("borrower")
        for loan in history.timelines("GpuLoan")
        for _, version in loan.versions
        if status(version).get("step") == "Restarting"
    }
    for uid, borrower in borrowers.items():
        if borrower and (pod := history.timeline("Pod", uid)) and gpus(pod) and told_to_stop(pod) != NEVER:
            yield Disturbance("loan", str(pod), told_to_stop(pod), {node_of(pod) or ""}, borrower["uid"])


def not_in_vain(history: History) -> Iterator[str]:
    gangs = defaultdict(list)
    for gang in gangs_of(history):
        gangs[gang.job_uid].append(gang)
    for each in (*preemptions(history), *loans(history)):
        job = history.timeline(JOB, each.for_job)
        if job is None:
            if not _helped_a_notebook(history, each):
                yield f"no notebook got GPUs after {each}"
        elif expectation(job) in (NEVER_STARTS, LACKS_CODE):
            yield f"{each} was for {job}, which can never start"
        elif expectation(job) == LACKS_IMAGE and any(
            pull_failed(pod) < each.time - _FORESIGHT_SECONDS for gang in gangs[job.uid] for pod in gang.pods
        ):
            yield f"{each} was for {job}, whose image had been seen to be missing"
        else:
            later = (gang.placed for gang in gangs[job.uid] if gang.placed > each.time - _FORESIGHT_SECONDS)
            placed = min([job.deleted, *later])
            if started_late(history, each, placed, job.namespace):
                yield f"{each} was for {job}, which was not placed within {STARTS_WITHIN_SECONDS} s"


def _helped_a_notebook(history: History, each: Disturbance) -> bool:
    for name, pods in notebooks_of(history).items():
        placed = min((bound(pod) for pod in pods if gpus(pod) and bound(pod) > each.time), default=NEVER)
        if history.uptime(each.time, placed) <= STARTS_WITHIN_SECONDS and placed != NEVER:
            return True
        if has_open_request(history, name, each.time, kind="claim"):
            # If the user runs a cell, Sublet postpones their claim, and other work may then take the GPUs again.
            cells = (cell.start for cell in history.notes("cell", notebook=name) if cell.end > each.time)
            if not started_late(history, each, min([placed, *cells]), pods[0].namespace):
                return True
    return False


def started_late(history: History, each: Disturbance, placed: float, namespace: str) -> bool:
    """Whether the work started late, with no change in the meantime that the operator could not have foreseen."""
    start, end = each.time - _FORESIGHT_SECONDS, each.time + STARTS_WITHIN_SECONDS
    newcomers = (pod for pod in history.timelines("Pod") if start < pod.created < end and node_of(pod) in each.nodes)
    return history.uptime(each.time, placed) > STARTS_WITHIN_SECONDS and not (
        any(note["node"] in each.nodes and start < note.start < end for note in history.notes("node fault"))
        or "unkillable pod" in node_faults(history, each.nodes, start, end)
        or any(note["lowered"] and note.overlaps(start, end) for note in history.notes("limit", namespace=namespace))
        or any("ownerReferences" not in pod.first["metadata"] for pod in newcomers)
    )


def pull_failed(pod: Timeline) -> float:
    return pod.when(lambda version: "ImagePull" in str(status(version).get("containerStatuses")))


def gangs_that_cannot_start_free_their_gpus(history: History) -> Iterator[str]:
    for gang in gangs_of(history):
        if (seconds := history.uptime(min(map(pull_failed, gang.pods)), gang.released)) > FREED_WITHIN_SECONDS:
            yield f"{gang} held its GPUs for {seconds:.0f} s with an image that cannot be pulled"
        job, seconds = history.timeline(JOB, gang.job_uid), history.uptime(gang.created, gang.released)
        if job and expectation(job) == LACKS_CODE and seconds > FREED_WITHIN_SECONDS:
            yield f"{gang} held its GPUs for {seconds:.0f} s with code that does not exist"


def single_node_volumes_stay_on_one_node(history: History) -> Iterator[str]:
    """Checks that no ReadWriteOnce claim is used on two nodes at once.

    The second pod would hold its GPUs while it waits for a volume that cannot be attached.
    """
    for claim in history.timelines("PersistentVolumeClaim"):
        if claim.first["spec"]["accessModes"] != ["ReadWriteOnce"]:
            continue
        pods = (pod for pod in history.timelines("Pod") if pod.namespace == claim.namespace)
        users = [(bound(pod), released(pod), pod) for pod in pods if claim.name in claims_of(pod.first).values()]
        for (start, end, one), (other_start, other_end, other) in combinations(users, 2):
            if node_of(one) != node_of(other) and max(start, other_start) < min(end, other_end):
                yield f"{one} and {other} were on different nodes with the ReadWriteOnce claim {claim.name}"


def jobs_finish(history: History) -> Iterator[str]:
    for job in history.timelines(JOB):
        last = status(job.last)
        if expectation(job) in (NEVER_STARTS, LACKS_IMAGE, LACKS_CODE) or last.get("phase") == "Succeeded":
            continue
        if last.get("phase") == "Failed" or not history.notes("deletion", uid=job.uid):
            yield f"{job} ended as {last.get('phase')}: {last.get('message')}"

"""Checks that Sublet rewrites no spec, that caps hold, and that its own death or a bad object delays nobody else."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product

from dev.faults.history import LACKS_CODE, NEVER, NEVER_STARTS, STARTS_AT_ONCE, History, Timeline
from dev.faults.observer.notebooks import made_unseen
from dev.faults.observer.objects import (
    JOB,
    bound,
    ended,
    expectation,
    gangs_of,
    gpus,
    notebooks_of,
    status,
    told_to_stop,
)

STARTS_WITHIN_SECONDS = 20
STUCK_AFTER_SECONDS, GIVES_WAY_WITHIN_SECONDS = 60, 10
# A gang that was admitted just before a cap was lowered still gets its pods.
CAP_TAKES_EFFECT_SECONDS = 10


def templates_unchanged(history: History) -> Iterator[str]:
    """Checks that no spec changes. The API server increments an object's generation whenever its spec does."""
    for each in history.timelines("StatefulSet", "Deployment", JOB):
        specs = {version["metadata"]["generation"]: version["spec"] for _, version in each.versions}
        if any(earlier != later for earlier, later in pairwise(specs.values())):
            yield f"the spec of {each} was rewritten"


def nothing_blocked_while_down(history: History) -> Iterator[str]:
    for probe in history.notes("probe", blocked=True):
        yield f"while the operator was down at {probe.start:.0f} s, nobody could {probe['action']}"
    for each in history.timelines(JOB, "Pod", "StatefulSet", "Deployment", "NotebookGpuQuota", "GpuLoan"):
        if each.when(lambda version: "sublet" in str(version["metadata"].get("finalizers"))) != NEVER:
            yield f"{each} has a finalizer that only the operator would remove"


def others_are_unharmed(history: History) -> Iterator[str]:
    for crash in history.notes("crash"):
        yield f"the operator {crash['message']}"
    placed: dict[str, float] = {}
    for gang in gangs_of(history):
        placed[gang.job_uid] = min(gang.placed, placed.get(gang.job_uid, NEVER))
    for job in history.timelines(JOB):
        waited = history.uptime(job.created, min(placed.get(job.uid, NEVER), job.deleted))
        if expectation(job) == STARTS_AT_ONCE and waited > STARTS_WITHIN_SECONDS:
            yield f"{job} had a node to itself, and waited for {waited:.0f} s from {job.created:.0f} s"
        if expectation(job) == NEVER_STARTS and job.uid in placed:
            yield f"{job} must never start, and was given pods"


def no_room_is_kept_in_vain(history: History) -> Iterator[str]:
    """Checks that a job holds no reservation if it can never start, or while one of its own pods will not stop."""
    stuck = defaultdict(list)
    for gang in gangs_of(history):
        for pod in gang.pods:
            overdue = told_to_stop(pod) + pod.first["spec"]["terminationGracePeriodSeconds"] + STUCK_AFTER_SECONDS
            if overdue < ended(pod):
                stuck[gang.job_uid].append((overdue, ended(pod)))
    for job in history.timelines(JOB):
        hopeless = [(0, NEVER)] if expectation(job) in (NEVER_STARTS, LACKS_CODE) else stuck[job.uid]
        for (start, end), (since, till) in product(
            job.spans(lambda version: status(version).get("reserved")), hopeless
        ):
            if (seconds := history.uptime(max(start, since), min(end, till))) > GIVES_WAY_WITHIN_SECONDS:
                yield f"room was kept for {job} for {seconds:.0f} s in which it could not start"


def caps_hold(history: History) -> Iterator[str]:
    """Checks the caps whenever a namespace gains GPUs. At other times it may exceed a cap that has been lowered."""
    notebooks = [pod for pods in notebooks_of(history).values() for pod in pods]
    workers = [pod for gang in gangs_of(history) for pod in gang.pods]
    exempt = set(_uncapped(history))
    for kind, managed in (("cap", notebooks + workers), ("maxGpus", notebooks)):
        for namespace in {note["namespace"] for note in history.notes("limit", kind=kind)}:
            pods = [pod for pod in managed if pod.namespace == namespace and gpus(pod)]
            held = [(bound(pod), ended(pod), gpus(pod)) for pod in pods]
            for pod, (time, _, _) in zip(pods, held, strict=True):
                total = sum(number for start, end, number in held if start <= time < end)
                if pod.uid not in exempt and total > (most := _limit(history, namespace, kind, time)):
                    yield f"with {pod} at {time:.0f} s, its namespace held {total} GPUs under a {kind} of {most:.0f}"


def _uncapped(history: History) -> Iterator[str]:
    """Yields the uids of the notebook pods that are exempt from the caps.

    These have no more GPUs than the notebook's previous pod, or were created while the operator was down.
    """
    for pods in notebooks_of(history).values():
        before: Timeline | None = None
        for pod in (pod for pod in pods if bound(pod) != NEVER):
            if made_unseen(history, pod) or (before and gpus(pod) <= gpus(before)):
                yield pod.uid
            before = pod


def _limit(history: History, namespace: str, kind: str, time: float) -> float:
    """Returns the highest value that the limit had shortly before `time`."""
    values = [NEVER]
    for note in history.notes("limit", namespace=namespace, kind=kind):
        if note.start <= time:
            recent = history.uptime(note.start, time) < CAP_TAKES_EFFECT_SECONDS
            values = [*values, note["value"]] if recent else [note["value"]]
    return max(values)

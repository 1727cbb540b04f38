"""Checks that a gang is admitted whole or not at all, and that a job has only one gang at a time."""

from collections.abc import Iterator

from dev.faults.history import NEVER, History, Timeline
from dev.faults.observer.objects import JOB, Gang, ended, gangs_of, released, status

PARTIAL_FOR_SECONDS = 30


def whole(history: History) -> Iterator[str]:
    for gang in gangs_of(history):
        if (job := history.timeline(JOB, gang.job_uid)) and not (
            (spec := job.first["spec"]).get("minWorkers", spec["workers"]) <= gang.size <= spec["workers"]
        ):
            yield f"{gang} has {gang.size} workers, which its spec does not allow"
        if len(gang.pods) > gang.size:
            yield f"{gang} has had {len(gang.pods)} pods for {gang.size} workers"
        forming = history.uptime(gang.created, min(gang.placed, gang.released))
        broken = history.uptime(min(map(_lost, gang.pods)), gang.released)
        if (seconds := max(forming, broken)) > PARTIAL_FOR_SECONDS:
            yield f"{gang} was a partial gang for {seconds:.0f} s"
        elif len(gang.pods) < gang.size and gang.released == NEVER:
            yield f"{gang} is left as a partial gang"


def _lost(pod: Timeline) -> float:
    """Returns when the pod stopped or was told to stop. A worker that succeeded is not lost, and gives NEVER."""
    succeeded = pod.when(lambda version: status(version).get("phase") == "Succeeded")
    return NEVER if succeeded == released(pod) else released(pod)


def one_at_a_time(history: History) -> Iterator[str]:
    earlier: dict[str, list[Gang]] = {}
    for gang in gangs_of(history):
        for other in earlier.setdefault(gang.job_uid, []):
            if gang.created < max(map(ended, other.pods)):
                yield f"two gangs at once: {gang} began at {gang.created:.0f} s, beside attempt {other.attempt}"
        earlier[gang.job_uid].append(gang)

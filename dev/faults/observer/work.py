"""Checks that a job loses no work: its checkpoints, its grace period, its retries and its outcome."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from dev.faults.history import NEVER, History, Note
from dev.faults.observer.objects import (
    JOB,
    Gang,
    claims_of,
    ended,
    gangs_of,
    node_faults,
    node_of,
    status,
    told_to_stop,
)

# The operator may release a gang for being slow to start, just as its last worker starts.
_NOTICED_WITHIN_SECONDS = 5
# A node that was cut off may have returned just after the operator decided that it was lost.
_RECENT_SECONDS = 10
_STOPS_ITS_PODS = {"cut off", "out of service", "reboot"}


def folder_of(gang: Gang) -> str | None:
    """Returns the claim and the subpath that a gang's workers mount at /checkpoint, if any."""
    pod = gang.pods[0]
    for mount in pod.first["spec"]["containers"][0].get("volumeMounts", ()):
        if mount["mountPath"] == "/checkpoint":
            return f"{pod.namespace}/{claims_of(pod.first)[mount['name']]}:/{mount.get('subPath', '')}"
    return None


def _trainers(history: History) -> dict[str, Note]:
    return {note["pod"]: note for note in history.notes("training")}


def one_writer_for_each_folder(history: History) -> Iterator[str]:
    """Checks that two gangs never write to one checkpoint folder at once.

    It uses the times at which the trainers really ran, because on a node that is cut off they outlive their pods.
    """
    trainers = _trainers(history)
    writers: dict[str, list[tuple[Gang, Note]]] = defaultdict(list)
    for gang in gangs_of(history):
        if folder := folder_of(gang):
            writers[folder] += [(gang, trainers[pod.uid]) for pod in gang.pods if pod.uid in trainers]
    for folder, found in writers.items():
        for (one, ran), (other, other_ran) in combinations(found, 2):
            if one is not other and max(ran.start, other_ran.start) < min(ran.end, other_ran.end):
                yield f"{one} and {other} both wrote to {folder}"


def jobs_keep_their_own_folders(history: History) -> Iterator[str]:
    by_job: dict[str, str] = {}
    commands: dict[str, list[str]] = {}
    for gang in gangs_of(history):
        job, folder = history.timeline(JOB, gang.job_uid), folder_of(gang)
        if not job or not folder:
            continue
        if by_job.setdefault(job.uid, folder) != folder:
            yield f"{gang} was given {folder}, but its checkpoints are in {by_job[job.uid]}"
        spec = job.first["spec"]
        if "subPath" not in spec["checkpoint"] and commands.setdefault(folder, spec["command"]) != spec["command"]:
            yield f"{job} was given {folder}, which holds the checkpoints of another command"


def _has_run(history: History, gang: Gang) -> bool:
    job = history.timeline(JOB, gang.job_uid)
    statuses = (status(version) for _, version in (job.versions if job else ()))
    return any((each.get("phase"), each.get("attempt")) == ("Running", gang.attempt) for each in statuses) or (
        history.uptime(gang.running, min(map(told_to_stop, gang.pods))) > _NOTICED_WITHIN_SECONDS
    )


def whole_grace_period(history: History) -> Iterator[str]:
    trainers = _trainers(history)
    for gang in gangs_of(history):
        for pod in gang.pods if _has_run(history, gang) else ():
            full = pod.first["spec"]["terminationGracePeriodSeconds"]
            cut = pod.when(lambda v, full=full: v["metadata"].get("deletionGracePeriodSeconds", full) < full)  # type: ignore[misc]
            faults = node_faults(history, {node_of(pod) or ""}, cut - _RECENT_SECONDS, cut)
            if pod.uid in trainers and cut < trainers[pod.uid].end and not faults & _STOPS_ITS_PODS:
                yield f"{pod} did not get its grace period of {full} s at {cut:.0f} s"


def only_preemptible_jobs_are_stopped(history: History) -> Iterator[str]:
    """Checks that a running gang that is not preemptible is never stopped for other work, whatever its status says.

    It may be stopped if a worker fails, a person deletes it or one of its pods, or one of its nodes is lost.
    """
    trainers, deleted = _trainers(history), {note["uid"] for note in history.notes("deletion")}
    for gang in gangs_of(history):
        job = history.timeline(JOB, gang.job_uid)
        if not job or job.first["spec"].get("preemptible", "checkpoint" in job.first["spec"]):
            continue
        stopped = min((told_to_stop(pod) for pod in gang.pods if told_to_stop(pod) < ended(pod)), default=NEVER)
        if any("preemption" in status(version) for _, version in job.versions):
            yield f"{job} is not preemptible, and was preempted"
        elif (
            stopped != NEVER
            and _has_run(history, gang)
            and not deleted & {job.uid, *(pod.uid for pod in gang.pods)}
            and not any(trainers[pod.uid]["outcome"] == "failed" for pod in gang.pods if pod.uid in trainers)
            and not node_faults(history, gang.nodes, gang.created, stopped) & _STOPS_ITS_PODS
        ):
            yield f"{gang} is not preemptible, and was stopped at {stopped:.0f} s for no cause of its own"


def outcomes_are_true(history: History) -> Iterator[str]:
    """Checks that only a job's own failures use up its retries, and that it succeeds only if a whole gang finished."""
    trainers, outcomes, finished = _trainers(history), defaultdict(list), set()
    for gang in gangs_of(history):
        found = [trainers[pod.uid]["outcome"] for pod in gang.pods if pod.uid in trainers]
        outcomes[gang.job_uid].append(found)
        if found == ["finished"] * gang.size:
            finished.add(gang.job_uid)
    for job in history.timelines(JOB):
        last, failures = status(job.last), sum("failed" in found for found in outcomes[job.uid])
        if last.get("failures", 0) > failures:
            yield f"{job} was charged with {last['failures']} failures, and had {failures} of its own"
        if last.get("phase") == "Succeeded" and job.uid not in finished:
            yield f"{job} is said to have succeeded, but no gang finished its work"

"""Holds queued jobs back for `spec.after` and `spec.concurrency`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sublet.api import GpuTrainingJob
from sublet.api.cycles import find_cycle
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.planner.model import Wait
from sublet.text import count, some

SUCCEEDED = "Succeeded"
# A job that waits for one of these could not start now, so it does not take a place in its group.
_STUCK = frozenset(
    {
        *(Reason.DOES_NOT_FIT, Reason.UNKNOWN_PRIORITY_CLASS, Reason.PRIORITY_NOT_ALLOWED, Reason.CREATION_REFUSED),
        *(Reason.WAITING_FOR_VOLUME, Reason.CODE_UNAVAILABLE, Reason.CONFIG_UNAVAILABLE, Reason.WAITING_FOR_CHECKPOINT),
        Reason.DEVICE_CLASS_UNUSABLE,
    }
)


@dataclass(frozen=True)
class Verdict:
    wait: Wait | None = None
    fatal: bool = False
    """The job can never start, and `wait` says why."""
    awaited: Mapping[str, str] = field(default_factory=dict)
    """The value for `status.awaited`."""


READY = Verdict()


class Prerequisites:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._verdicts: dict[str, Verdict] = {}
        self._beyond_limit: dict[str, Wait] = {}

    def next_cycle(self, jobs: Iterable[tuple[GpuTrainingJob, bool]], *, changed: bool) -> None:
        """`jobs` include all that have `after` or `concurrency`, each with whether it is being launched.

        `changed` says whether any job has been created, has ended or has been deleted.
        """
        jobs = list(jobs)
        if changed:
            waiting = [job for job, _ in jobs if job.spec.after and not (job.finished or job.status.attempt)]
            cycles = _cycles(waiting)
            self._verdicts = {job.uid: cycles.get((job.namespace, job.name)) or self._judge(job) for job in waiting}
        groups = defaultdict(list)
        for job, launching in jobs:
            if job.spec.concurrency:
                groups[job.namespace, job.spec.concurrency.group].append((job, launching))
        self._beyond_limit = {uid: wait for members in groups.values() for uid, wait in self._limit(members).items()}

    def verdict(self, job: GpuTrainingJob) -> Verdict:
        verdict = self._verdicts.get(job.uid, READY)
        if verdict.wait is None and (wait := self._beyond_limit.get(job.uid)):
            return Verdict(wait, awaited=verdict.awaited)
        return verdict

    def _judge(self, job: GpuTrainingJob) -> Verdict:
        # The last verdict can know of a success that is not yet in the status, and whose job has since been deleted.
        awaited = {**job.status.awaited, **self._verdicts.get(job.uid, READY).awaited}
        for name in job.spec.after or ():
            other, seen = self._cache.jobs.get(job.namespace, name), awaited.get(name)
            if seen == SUCCEEDED:
                continue
            if seen and (other is None or other.uid != seen):
                return _never(f"job {name}, which it was to run after, was deleted before it had succeeded", awaited)
            if other and other.status.phase == "Failed":
                ending = "was cancelled" if other.status.reason == Reason.CANCELLED else "failed"
                return _never(f"job {name}, which it was to run after, {ending}", awaited)
            if other:
                awaited[name] = SUCCEEDED if other.finished else other.uid
        left = [
            name if name in awaited else f"{name} (which does not exist yet)"
            for name in job.spec.after or ()
            if awaited.get(name) != SUCCEEDED
        ]
        wait = Wait(Reason.WAITING_FOR_JOBS, f"it runs after {some(left, 4, ', ')}") if left else None
        return Verdict(wait, awaited=awaited)

    def _limit(self, members: list[tuple[GpuTrainingJob, bool]]) -> dict[str, Wait]:
        """The group's oldest jobs that could start get the places that its running jobs leave."""
        queued, places = [], 0
        for job, launching in members:
            if launching or job.admitted or any(not pod.ended for pod in self._cache.pods_of(job)):
                places += 1
            elif not (job.finished or job.spec.suspend or self._verdicts.get(job.uid, READY).wait):
                queued.append(job)
        waits = {}
        for job in sorted(queued, key=lambda job: (not job.status.attempt, job.metadata.created, job.name)):
            assert job.spec.concurrency
            group, most = job.spec.concurrency.group, job.spec.concurrency.max
            if places >= most:
                waits[job.uid] = Wait(
                    Reason.WAITING_FOR_GROUP, f"its group {group} runs {count(most, 'job')} at a time"
                )
            elif job.status.reason not in _STUCK:
                places += 1
        return waits


def _never(message: str, awaited: Mapping[str, str]) -> Verdict:
    return Verdict(Wait(Reason.DEPENDENCY_FAILED, message), True, awaited)


def _cycles(jobs: Iterable[GpuTrainingJob]) -> dict[tuple[str, str], Verdict]:
    """Finds one cycle. Its jobs then fail, which makes the next call look for another."""
    graph = {(job.namespace, job.name): [(job.namespace, name) for name in job.spec.after or ()] for job in jobs}
    members = find_cycle(graph)
    cycle = some([name for _, name in members], 8, " after ")
    return dict.fromkeys(members, Verdict(Wait(Reason.INVALID_SPEC, f"spec.after: it is in a cycle: {cycle}"), True))

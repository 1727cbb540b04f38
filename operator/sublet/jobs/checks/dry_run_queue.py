"""Which queued jobs are due a dry run. Those that wait together, and differ only in their commands, share one."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from sublet import clock
from sublet.api import GpuTrainingJob, names
from sublet.api.base import EPOCH
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.low_priority_queue import LowPriorityQueue
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.jobs import actions
from sublet.jobs.builder import object_names
from sublet.jobs.builder.pods import Images
from sublet.jobs.builder.template import InvalidJob
from sublet.jobs.checks import victims
from sublet.jobs.checks.admission_changes import AdmissionRules
from sublet.jobs.checks.dry_run import Vetted, vet
from sublet.jobs.memo import JobMemo

_AGAIN = timedelta(seconds=10)
_HUNG_FOR = timedelta(seconds=30)
# The API server's admission plugins have caches of their own, which may hear of a change later than Sublet does.
_SETTLES_WITHIN = timedelta(seconds=3)
# Sublet cannot see what a webhook or a policy engine reads, so every dry run is repeated. A longer queue waits longer.
_SHORTEST_LIFE, _LIFE_FOR_EACH_JOB = timedelta(minutes=1), timedelta(seconds=5)


class DryRuns:
    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue, images: Images) -> None:
        self._cache, self._writer, self._images = cache, writer, images
        self._backlog = LowPriorityQueue(tasks)
        self._followers: dict[str, list[JobMemo]] = {}
        self._rules = AdmissionRules(cache)
        self._changes_seen = 0
        self._doubted: set[str] = set()
        self._unanswered: dict[str, datetime] = {}
        self.queue_length = 0

    def hung_namespaces(self, now: datetime) -> frozenset[Hashable]:
        """Those where a dry run is overdue, or where the last one was never answered. Nobody should wait for them."""
        self._unanswered = {namespace: until for namespace, until in self._unanswered.items() if now < until}
        return self._backlog.overdue.union(self._unanswered)

    def doubt(self, namespace: str) -> None:
        """For when a webhook has stopped answering. Each of the jobs there would otherwise hold GPUs to find out."""
        self._doubted.add(namespace)

    def discard_stale(self, jobs: Iterable[JobMemo], now: datetime) -> None:
        """Until it has had another, such a job keeps its place, but does not start and disturbs nobody."""
        if self._rules.changes == self._changes_seen and not self._doubted:
            return
        for notes in jobs:
            if notes.clearance and notes.clearance_rules != self._rules.version(notes.job):
                notes.clearance = None
            if notes.vetted and notes.worker:
                if notes.worker.rules != self._rules.version(notes.job):
                    notes.rules_changed_at, notes.vetted_alone = now, False
                    _discard(notes)
                elif notes.job.namespace in self._doubted and not notes.worker.refusal:
                    _discard(notes)
        self._changes_seen, self._doubted = self._rules.changes, set()

    def offer(self, notes: JobMemo, borrowing: bool, rank: int, now: datetime) -> None:
        """A job has one of its own before anybody is disturbed for it, and after any attempt or refusal."""
        job, followers = notes.job, list[JobMemo]()
        fresh = notes.vetted and notes.worker is not None and now < notes.worker.expires
        if fresh and not (borrowing and now > notes.cleared_at + _AGAIN):
            return
        if not (notes.vetted_alone or borrowing or job.status.attempt):
            notes.sweep = notes.sweep or _sweep_of(job)
            if notes.sweep in self._followers:
                self._followers[notes.sweep].append(notes)
                return
            self._followers[notes.sweep] = followers
        work = partial(self._run, notes, borrowing, followers)
        self._backlog.offer(job.namespace, rank, f"dry run of {job.uid}", work)

    def offer_victim(self, notes: JobMemo) -> None:
        """For a running job that is about to be preempted."""
        self._backlog.offer(notes.job.namespace, -1, f"dry run of {notes.job.uid}", partial(self._clear, notes))

    def start_some(self) -> None:
        self._backlog.start_some()
        self._followers = {}

    async def _run(self, notes: JobMemo, borrowing: bool, followers: list[JobMemo]) -> None:
        job, rules = notes.job, self._rules.version(notes.job)
        try:
            worker = await self._vet(notes, borrowing)
        except InvalidJob as error:
            worker, invalid = None, str(error)
        if rules != self._rules.version(job):  # they changed while it was under way
            notes.rules_changed_at = clock.now()
            _discard(notes)
            return
        if worker is None:
            notes.invalid, notes.settled = invalid, None
        else:
            worker = replace(worker, rules=rules, expires=self._expiry(notes, worker))
            was_ready = notes.vetted and notes.worker and not notes.worker.refusal
            if self._note_answer(job.namespace, failed=worker.outage) and was_ready:
                self.doubt(job.namespace)
            if borrowing and not worker.refusal:
                notes.cleared_at = worker.time
            _keep(notes, worker)
        # An outage is the same for all, but any other refusal could be of this job's command.
        for each in (notes, *followers):
            if worker is None or (worker.refusal and not worker.outage):
                each.vetted_alone = True
            elif each is not notes and not each.vetted_alone and not each.launching:
                _keep(each, _for(each.job, worker))

    async def _vet(self, notes: JobMemo, borrowing: bool) -> Vetted:
        job = notes.job
        was_valid = notes.was_accepted or bool(job.status.attempt)
        worker = await vet(self._writer.client, self._cache, job, self._images, clock.now(), was_valid=was_valid)
        if borrowing and not worker.refusal:
            try:
                await actions.create_companions(self._writer, job)
            except ApiError as error:
                return replace(worker, refusal=str(error), outage=error.transient)
        return worker

    async def _clear(self, notes: JobMemo) -> None:
        job, rules = notes.job, self._rules.version(notes.job)
        try:
            clearance = await victims.clear(self._writer.client, self._cache, job, self._images)
        except ApiError as error:
            clearance = victims.Clearance(clock.now(), f"its next pods could not be checked: {error}")
        self._note_answer(job.namespace, failed=clearance.obstacle is not None)
        notes.clearance = clearance if rules == self._rules.version(job) else None
        notes.clearance_rules, notes.settled = rules, None

    def _note_answer(self, namespace: str, *, failed: bool) -> bool:
        """Returns whether the namespace is now taken to hang."""
        if failed and namespace in self._backlog.overdue:
            self._unanswered[namespace] = clock.now() + _HUNG_FOR
        else:
            self._unanswered.pop(namespace, None)
        return namespace in self._unanswered

    def _expiry(self, notes: JobMemo, worker: Vetted) -> datetime:
        if worker.time < (settled := notes.rules_changed_at + _SETTLES_WITHIN):
            return settled
        if worker.refusal:
            return worker.time + _AGAIN
        return worker.time + max(_SHORTEST_LIFE, self.queue_length * _LIFE_FOR_EACH_JOB)


def _keep(notes: JobMemo, worker: Vetted) -> None:
    notes.worker, notes.vetted, notes.settled = worker, True, None
    if worker.refusal:
        notes.cleared_at = EPOCH
    else:
        notes.was_accepted = True


def _discard(notes: JobMemo) -> None:
    notes.vetted, notes.cleared_at, notes.settled = False, EPOCH, None


def _sweep_of(job: GpuTrainingJob) -> str:
    rest = job.spec.model_dump_json(exclude={"command", "args"})
    return object_names.digest(job.namespace, rest, bool(job.spec.command), length=32)


def _for(job: GpuTrainingJob, worker: Vetted) -> Vetted:
    metadata = worker.pod.metadata
    labels = {**metadata.labels, names.JOB_LABEL: job.name}
    return replace(worker, pod=worker.pod.but(metadata=metadata.but(labels=labels)))

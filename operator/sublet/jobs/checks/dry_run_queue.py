"""Schedules dry runs. Jobs that are due together, and differ only in `command` and `args`, share one."""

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
from sublet.jobs.checks.dry_run import DryRun, dry_run_job
from sublet.jobs.memo import JobMemo

_REPEAT_AFTER = timedelta(seconds=10)
_HUNG_FOR = timedelta(seconds=30)
# The API server's admission plugins have their own caches, which may see a change later than Sublet does. A dry run
# made this soon after a change is therefore repeated.
_SETTLES_WITHIN = timedelta(seconds=3)
# Sublet cannot see what a webhook or a policy engine reads, so every dry run expires. Its life grows with the length of
# the queue, which keeps the rate of dry runs constant.
_SHORTEST_LIFE, _LIFE_FOR_EACH_JOB = timedelta(minutes=1), timedelta(seconds=5)


class DryRunQueue:
    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue, images: Images) -> None:
        self._cache, self._writer, self._images = cache, writer, images
        self._queue = LowPriorityQueue(tasks)
        self._followers: dict[str, list[JobMemo]] = {}
        self._rules = AdmissionRules(cache)
        self._changes_seen = 0
        self._namespaces_to_discard: set[str] = set()
        self._unanswered: dict[str, datetime] = {}
        self.queue_length = 0

    def hung_namespaces(self, now: datetime) -> frozenset[Hashable]:
        """The namespaces in which a dry run is overdue, or the last one timed out. Nothing should wait for them."""
        self._unanswered = {namespace: until for namespace, until in self._unanswered.items() if now < until}
        return self._queue.overdue.union(self._unanswered)

    def discard_namespace(self, namespace: str) -> None:
        """Discards a namespace's dry runs after a webhook outage, or each job would hold GPUs to find out."""
        self._namespaces_to_discard.add(namespace)

    def discard_stale(self, jobs: Iterable[JobMemo], now: datetime) -> None:
        """Discards stale dry runs. Until its next, a job keeps its place but neither starts nor disturbs others."""
        if self._rules.changes == self._changes_seen and not self._namespaces_to_discard:
            return
        for memo in jobs:
            if memo.victim_check and memo.victim_check_rules != self._rules.version(memo.job):
                memo.victim_check = None
            if memo.dry_run_done and memo.dry_run:
                if memo.dry_run.rules != self._rules.version(memo.job):
                    memo.rules_changed_at, memo.needs_own_dry_run = now, False
                    _discard(memo)
                elif memo.job.namespace in self._namespaces_to_discard and not memo.dry_run.refusal:
                    _discard(memo)
        self._changes_seen, self._namespaces_to_discard = self._rules.changes, set()

    def offer(self, memo: JobMemo, borrowing: bool, rank: int, now: datetime) -> None:
        """Queues a dry run if one is due. `borrowing` means that others are about to be disturbed for the job.

        A job gets its own dry run when it is borrowing, after any attempt to run, and after a shared one was refused.
        """
        job, followers = memo.job, list[JobMemo]()
        fresh = memo.dry_run_done and memo.dry_run is not None and now < memo.dry_run.expires
        if fresh and not (borrowing and now > memo.confirmed_at + _REPEAT_AFTER):
            return
        if not (memo.needs_own_dry_run or borrowing or job.status.attempt):
            memo.template_hash = memo.template_hash or _template_hash(job)
            if memo.template_hash in self._followers:
                self._followers[memo.template_hash].append(memo)
                return
            self._followers[memo.template_hash] = followers
        work = partial(self._run, memo, borrowing, followers)
        self._queue.offer(job.namespace, rank, f"dry run of {job.uid}", work)

    def offer_victim(self, memo: JobMemo) -> None:
        """Queues a check that a running job, which the planner wants to preempt, could start again."""
        self._queue.offer(memo.job.namespace, -1, f"dry run of {memo.job.uid}", partial(self._check_victim, memo))

    def start_some(self) -> None:
        self._queue.start_some()
        self._followers = {}

    async def _run(self, memo: JobMemo, borrowing: bool, followers: list[JobMemo]) -> None:
        job, rules = memo.job, self._rules.version(memo.job)
        try:
            result = await self._dry_run(memo, borrowing)
        except InvalidJob as error:
            result, invalid = None, str(error)
        if rules != self._rules.version(job):  # The rules changed while the request was in flight.
            memo.rules_changed_at = clock.now()
            _discard(memo)
            return
        if result is None:
            memo.invalid = invalid
        else:
            result = replace(result, rules=rules, expires=self._expiry(memo, result))
            was_ready = memo.dry_run_done and memo.dry_run and not memo.dry_run.refusal
            if self._record_response(job.namespace, failed=result.outage) and was_ready:
                self.discard_namespace(job.namespace)
            if borrowing and not result.refusal:
                memo.confirmed_at = result.time
            _keep(memo, result)
        # An outage affects every job alike. Any other refusal could be caused by this job's command.
        for each in (memo, *followers):
            if result is None or (result.refusal and not result.outage):
                each.needs_own_dry_run = True
            elif each is not memo and not each.needs_own_dry_run and not each.launching:
                _keep(each, _copy_for(each.job, result))

    async def _dry_run(self, memo: JobMemo, borrowing: bool) -> DryRun:
        job = memo.job
        was_valid = memo.was_accepted or bool(job.status.attempt)
        result = await dry_run_job(
            self._writer.client, self._cache, job, self._images, clock.now(), was_valid=was_valid
        )
        if borrowing and not result.refusal:
            try:
                await actions.create_owned_resources(self._writer, job)
            except ApiError as error:
                return replace(result, refusal=str(error), outage=error.transient)
        return result

    async def _check_victim(self, memo: JobMemo) -> None:
        job, rules = memo.job, self._rules.version(memo.job)
        try:
            victim_check = await victims.check(self._writer.client, self._cache, job, self._images)
        except ApiError as error:
            victim_check = victims.VictimCheck(clock.now(), f"its next pods could not be checked: {error}")
        self._record_response(job.namespace, failed=victim_check.obstacle is not None)
        memo.victim_check = victim_check if rules == self._rules.version(job) else None
        memo.victim_check_rules = rules

    def _record_response(self, namespace: str, *, failed: bool) -> bool:
        """Records the outcome of a dry run, and returns whether the namespace now counts as hung."""
        if failed and namespace in self._queue.overdue:
            self._unanswered[namespace] = clock.now() + _HUNG_FOR
        else:
            self._unanswered.pop(namespace, None)
        return namespace in self._unanswered

    def _expiry(self, memo: JobMemo, result: DryRun) -> datetime:
        if result.time < (settled := memo.rules_changed_at + _SETTLES_WITHIN):
            return settled
        if result.refusal:
            return result.time + _REPEAT_AFTER
        return result.time + max(_SHORTEST_LIFE, self.queue_length * _LIFE_FOR_EACH_JOB)


def _keep(memo: JobMemo, result: DryRun) -> None:
    memo.dry_run, memo.dry_run_done = result, True
    if result.refusal:
        memo.confirmed_at = EPOCH
    else:
        memo.was_accepted = True


def _discard(memo: JobMemo) -> None:
    memo.dry_run_done, memo.confirmed_at = False, EPOCH


def _template_hash(job: GpuTrainingJob) -> str:
    rest = job.spec.model_dump_json(exclude={"command", "args"})
    return object_names.digest(job.namespace, rest, bool(job.spec.command), length=32)


def _copy_for(job: GpuTrainingJob, result: DryRun) -> DryRun:
    metadata = result.pod.metadata
    labels = {**metadata.labels, names.JOB_LABEL: job.name}
    return replace(result, pod=result.pod.replace(metadata=metadata.replace(labels=labels)))

"""Works out the next status of each job, and puts the jobs in the planner's terms. It writes nothing."""

import logging
import time
from collections.abc import Hashable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain

from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.api.names import JOB_LABEL
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.cluster.store import ChangeTracker
from sublet.cluster.workqueue import WorkQueue
from sublet.jobs.builder.pods import Images
from sublet.jobs.builder.template import InvalidJob
from sublet.jobs.checks import config_maps, victims
from sublet.jobs.checks.dry_run import unvetted
from sublet.jobs.checks.dry_run_queue import DryRunQueue
from sublet.jobs.launch_limiter import LaunchLimiter
from sublet.jobs.lifecycle import backups, checkpoint_folders
from sublet.jobs.lifecycle import transitions as change
from sublet.jobs.lifecycle.failed_writes import STALLED, FailedWrites
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.lifecycle.state_machine import advance
from sublet.jobs.memo import NEVER, JobMemo, JobView, Settled, only_counts_gpus, settled_until
from sublet.jobs.snapshot import pending
from sublet.jobs.snapshot.admitted import count_job
from sublet.jobs.snapshot.preemption_rights import Rights, rights_of
from sublet.planner.model import PendingWorkload, Wait
from sublet.snapshot.builder import SnapshotBuilder

log = logging.getLogger(__name__)

_PUT_OFF_FOR = timedelta(seconds=30)
# A cycle never yields, and the Lease lapses if it is not renewed for 9 s. New jobs beyond this join a later cycle.
_SECONDS_FOR_NEW_JOBS = 4


class JobCollector:
    def __init__(
        self, cache: Cache, tasks: WorkQueue, images: Images, dry_runs: DryRunQueue, launches: LaunchLimiter
    ) -> None:
        self._cache, self._tasks, self._images = cache, tasks, images
        self._dry_runs, self._launches = dry_runs, launches
        self.views: list[JobView] = []
        self.folders = checkpoint_folders.FolderLocks(cache)
        self.status_writes, self.teardowns = FailedWrites(), FailedWrites()
        self._memos: dict[str, JobMemo] = {}
        self._job_changes, self._pods_seen = ChangeTracker[GpuTrainingJob](), ChangeTracker[Pod]()
        self._hangs = [frozenset[Hashable]()] * 3
        """The namespaces in which dry runs hang, those in which status writes do, and those in which deletions do."""
        self._put_off: set[str] = set()
        self._find_node = partial(cache.nodes.get, "")
        self._rules: object = None
        self._usable: set[str] = set()
        self._takes_new_jobs_until = 0.0

    def run(self, builder: SnapshotBuilder) -> None:
        """Adds the jobs to the inventory, and leaves a view for each in `views`."""
        self._unsettle_what_changed(builder)
        self._dry_runs.discard_stale(self._memos.values(), builder.now)
        self._follow_hangs(builder.now)
        self.folders.next_cycle()
        self._takes_new_jobs_until = time.monotonic() + _SECONDS_FOR_NEW_JOBS
        self.views, now = [], builder.now
        for memo in self._memos.values():
            if (settled := memo.settled) and now < settled.until:
                self._as_before(settled, builder)
                continue
            try:
                self._reconcile(memo, builder)
            except Exception:
                log.exception("Cannot handle job %s/%s", memo.job.namespace, memo.job.name)
        self._dry_runs.queue_length = len(builder.jobs)

    def follow_jobs(self, now: datetime) -> list[JobMemo]:
        """Returns those that have come or changed."""
        known, (came, went) = self._memos, self._job_changes.news(self._cache.jobs)
        live = {job.uid: job for job in came if not job.metadata.deletion_timestamp}
        for job in went:
            if memo := (known.get if job.uid in live else known.pop)(job.uid, None):
                memo.settled = None  # it refers back to the memo, and the collector of cycles seldom runs
                memo.suspended_at = now if job.spec.suspend else memo.suspended_at
        for uid, job in live.items():
            known.setdefault(uid, JobMemo(job)).job = job
        return [known[uid] for uid in live]

    def _unsettle_what_changed(self, builder: SnapshotBuilder) -> None:
        cache, known = self._cache, self._memos
        self.follow_jobs(builder.now)
        for pod in chain(*self._pods_seen.news(cache.pods)):
            namesake = cache.jobs.get(pod.namespace, pod.metadata.labels.get(JOB_LABEL, ""))
            if memo := known.get(pod.job_uid or (namesake.uid if namesake else "")):
                memo.settled = None
        while self._put_off and not self._launches.backed_up:
            if memo := known.get(self._put_off.pop()):
                memo.settled = None

        budgets = {(budget.uid, budget.metadata.generation) for budget in cache.budgets}
        rules = builder.policy, cache.priority_classes.changes, budgets
        usable = {node.name for node in cache.nodes if not node.is_down}
        new_rules, lost = rules != self._rules, self._usable - usable
        self._rules, self._usable = rules, usable
        for memo in known.values() if new_rules or lost else ():
            if new_rules or (memo.settled and memo.settled.is_on(lost)):
                memo.settled = None

    def _follow_hangs(self, now: datetime) -> None:
        """Looks again at a namespace's jobs when its requests begin to hang, and when they stop."""
        hangs = [each.hung_namespaces(now) for each in (self._dry_runs, self.status_writes, self.teardowns)]
        changed = {namespace for old, new in zip(self._hangs, hangs, strict=True) for namespace in old ^ new}
        self._hangs = hangs
        for memo in self._memos.values() if changed else ():
            if memo.job.namespace in changed:
                memo.settled = None

    def _hung(self, namespace: str) -> bool:
        return any(namespace in each for each in self._hangs)

    def _as_before(self, settled: Settled, builder: SnapshotBuilder) -> None:
        self.views.append(view := settled.view)
        if view.queued and view.memo.request:
            builder.jobs.append(view.memo.request)
        elif view.workload:
            builder.admitted_workloads.append(view.workload)
            builder.stands_in_for(*settled.pod_uids)

    def _reconcile(self, memo: JobMemo, builder: SnapshotBuilder) -> None:
        memo.settled = memo.reported_wait = memo.request = None
        view, latest = self._view_of(memo, builder), NEVER
        if self._launches.backed_up and only_counts_gpus(view):
            due = (view.status.admission_time or EPOCH) + _PUT_OFF_FOR
            if builder.now < due:  # the status that says that it is running will say this too
                view, latest = replace(view, status=view.job.status), due
                self._put_off.add(view.job.uid)
        self.views.append(view)
        if (until := settled_until(view, builder.now)) and view.queued == (memo.request is not None):
            uids = tuple(pod.uid for pod in view.gang.pods)
            memo.settled = Settled(replace(view, status=view.job.status), min(until, latest), uids)

    def _view_of(self, memo: JobMemo, builder: SnapshotBuilder) -> JobView:
        now, job = builder.now, memo.job
        restored = backups.restored_workers(job, self._cache)
        gang = Gang.of(job, [*self._cache.pods_of(job), *restored], self._find_node).seen(memo.first_seen, now)
        memo.first_seen = gang.first_seen
        rights = rights_of(job, self._cache)
        no_return = self._obstacle_to_return(memo, gang, rights, now)
        can_return = None if memo.victim_check is None else not no_return
        unstoppable = self.teardowns.failing(job)
        if unstoppable or self.status_writes.failing(job) or (not memo.victim_check and self._hung(job.namespace)):
            can_return = False  # a job of another namespace must not wait for its preemption
        workload = count_job(
            job,
            gang,
            rights,
            builder,
            memo.launching,
            preempted=bool(memo.preempting),
            can_return=can_return,
            unstoppable=unstoppable,
        )
        if (preemption := memo.preempting or job.status.preemption) and preemption.for_job:
            builder.borrowers.add(preemption.for_job)
        if memo.launching or memo.preempting:
            return JobView(job, gang, memo, job.status, queued=False, workload=workload)
        if status := backups.restored_status(job):
            return JobView(job, gang, memo, status, queued=False)
        lookup = memo.lookup
        status = advance(job, gang, memo.reports, now, lookup.missing if lookup else None)
        if no_return and status.reason == "Running":
            status = change.unable_to_return(status, no_return)
        if not job.finished:
            folder = checkpoint_folders.folder_of(job, lookup.code if lookup else None, restored)
            status = status.but(priority=rights.record, checkpoint=folder)
        if job.admitted or job.finished or job.spec.suspend or status.phase == "Failed":
            if job.admitted and status.phase == "Queued":
                self._enqueue(job.but(status=status), gang, rights, memo, builder)  # it keeps its place meanwhile
            return JobView(job, gang, memo, status, queued=False, workload=workload)
        obstacle = self._enqueue(job.but(status=status), gang, rights, memo, builder)
        if memo.invalid:
            return JobView(job, gang, memo, change.ended(status, False, "InvalidSpec", memo.invalid, now), queued=False)
        return JobView(job, gang, memo, status, queued=True, obstacle=obstacle)

    def _obstacle_to_return(self, memo: JobMemo, gang: Gang, rights: Rights, now: datetime) -> str | None:
        """Also forgets a victim_check that is too old to preempt the job on."""
        if not (memo.victim_check and memo.job.admitted):
            memo.victim_check = None
            return None
        found = victims.obstacle(gang, rights, memo.victim_check, self._cache)
        if not (found or memo.victim_check.fresh(now)):
            memo.victim_check = None
        return found

    def _enqueue(
        self, job: GpuTrainingJob, gang: Gang, rights: Rights, memo: JobMemo, builder: SnapshotBuilder
    ) -> Wait | None:
        now = builder.now
        if memo.invalid or (memo.dry_run is None and time.monotonic() > self._takes_new_jobs_until):
            return None
        try:
            memo.dry_run = memo.dry_run or unvetted(job, self._images, now)
        except InvalidJob as error:
            memo.invalid = str(error)
            return None
        obstacle = pending.own_obstacle(job, gang, now)
        if any(gang.stuck(pod, now) for pod in gang.pods if not pod.ended):
            return obstacle  # it may wait for days, so it keeps no room meanwhile
        if self._stalled(memo, now):
            return obstacle or STALLED
        if missing := memo.missing(now):
            return obstacle or missing
        if folder := job.status.checkpoint:
            can_start = job.status.reason not in ("DoesNotFit", "UnknownPriorityClass", "PriorityNotAllowed")
            if turn := self.folders.wait_for(job, folder, can_start=can_start):
                return obstacle or turn
        ready, cleared = memo.checked(now) and obstacle is None, memo.dry_run_fresh(now)
        request = pending.request(job, memo.dry_run, rights, builder, ready=ready, cleared=ready and cleared)
        if isinstance(request, PendingWorkload):
            memo.request = request
            builder.jobs.append(request)
            return obstacle
        return obstacle or request

    def _stalled(self, memo: JobMemo, now: datetime) -> bool:
        """The planner would keep room for such a job in every cycle, although it cannot start."""
        job = memo.job
        if memo.checked(now):
            return self.status_writes.failing(job)
        return self._hung(job.namespace) or self._tasks.failing(config_maps.task_key(job))

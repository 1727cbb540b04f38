"""Builds a view of each job, with its next status, and adds the jobs to the planner's snapshot. It writes nothing."""

import time
from collections.abc import Hashable, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.cluster.error_log import ErrorLog
from sublet.cluster.store import ChangeTracker
from sublet.cluster.workqueue import WorkQueue
from sublet.jobs.builder.pods import Images
from sublet.jobs.builder.template import InvalidJob
from sublet.jobs.checks import config_maps, victims
from sublet.jobs.checks.dry_run import without_dry_run
from sublet.jobs.checks.dry_run_queue import DryRunQueue
from sublet.jobs.launch_limiter import LaunchLimiter
from sublet.jobs.lifecycle import backups, checkpoint_folders
from sublet.jobs.lifecycle import transitions as change
from sublet.jobs.lifecycle.checkpoint_folders import FolderRequest
from sublet.jobs.lifecycle.failed_writes import STALLED, FailedWrites
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.lifecycle.prerequisites import Prerequisites, Verdict
from sublet.jobs.lifecycle.state_machine import advance
from sublet.jobs.memo import NEVER, JobMemo, JobView, Settled, only_counts_gpus, settled_until
from sublet.jobs.output_servers import OutputServers
from sublet.jobs.reports import checkpoints
from sublet.jobs.snapshot import pending
from sublet.jobs.snapshot.admitted import count_job
from sublet.jobs.snapshot.inputs import Inputs, Reads
from sublet.jobs.snapshot.preemption_rights import JobPriority, priority_of
from sublet.planner.estimates import RunTimes
from sublet.planner.model import PendingWorkload, Wait
from sublet.snapshot.builder import SnapshotBuilder

_DEFERRED_FOR = timedelta(seconds=30)
# A cycle never yields, so it spends at most this long on building new jobs' first workers, and leaves the other new
# jobs to a later cycle.
_SECONDS_FOR_NEW_JOBS = 1


class JobCollector:
    def __init__(
        self,
        cache: Cache,
        tasks: WorkQueue,
        images: Images,
        dry_runs: DryRunQueue,
        launches: LaunchLimiter,
        servers: OutputServers,
    ) -> None:
        self._cache, self._tasks, self._images = cache, tasks, images
        self._dry_runs, self._launches = dry_runs, launches
        self.views: list[JobView] = []
        self.errors = ErrorLog()
        self.folders = checkpoint_folders.FolderLocks(cache)
        self.status_writes, self.teardowns = FailedWrites(), FailedWrites()
        self._memos: dict[str, JobMemo] = {}
        self._job_changes, self._inputs = ChangeTracker[GpuTrainingJob](), Inputs(cache)
        self._hung: list[frozenset[Hashable]] = []
        """The namespaces in which dry runs hang, those in which status writes do, and those in which deletions do."""
        self._find_node = partial(cache.nodes.get, "")
        self._takes_new_jobs_until = 0.0
        self._run_times = RunTimes()
        self._servers, self._prerequisites = servers, Prerequisites(cache)
        self.with_prerequisites: dict[str, JobMemo] = {}
        """The jobs that have `spec.output`, `spec.after` or `spec.concurrency`."""
        self._jobs_came_or_went = False

    def run(self, builder: SnapshotBuilder, only: Iterable[GpuTrainingJob] | None = None) -> None:
        """Adds the jobs to the snapshot, and leaves a view of each in `views`.

        With `only`, the snapshot is incomplete, and the call serves to cache the views of those jobs.
        """
        self.views, now = [], builder.now
        self.sync_memos(now)
        builder.run_times = self._run_times.sorted
        self._dry_runs.discard_stale(self._memos.values(), now)
        self._hung = [each.hung_namespaces(now) for each in (self._dry_runs, self.status_writes, self.teardowns)]
        failing = [*self._hung, self.status_writes.failing_jobs(), self.teardowns.failing_jobs()]
        compare_keys = self._inputs.refresh(failing, backed_up=self._launches.backed_up)
        self.folders.next_cycle()
        ordered = [(memo.job, memo.launching is not None) for memo in self.with_prerequisites.values()]
        self._prerequisites.next_cycle(ordered, changed=self._jobs_came_or_went)
        self._jobs_came_or_went = False
        self._takes_new_jobs_until = time.monotonic() + _SECONDS_FOR_NEW_JOBS
        memos = self._memos.values() if only is None else filter(None, (self._memos.get(job.uid) for job in only))
        for memo in memos:
            try:
                if (
                    (settled := memo.settled)
                    and now < settled.until
                    and not (compare_keys and settled.key != self._inputs.key(settled.reads))
                    and not (settled.folder and settled.folder_wait != self.folders.wait_for(settled.folder))
                    and not (settled.verdict and settled.verdict != self._verdict(memo.job, now))
                ):
                    self._reuse(settled, builder)
                else:
                    self._reconcile(memo, builder)
            except Exception:
                self.errors.record(memo.subject)
        self._dry_runs.queue_length = len(builder.jobs)

    def sync_memos(self, now: datetime) -> list[JobMemo]:
        """Keeps one memo for each job in the cache, and returns those whose jobs are new or have changed."""
        memos, (added, removed) = self._memos, self._job_changes.diff(self._cache.jobs)
        live = {job.uid: job for job in added if not job.metadata.deletion_timestamp}
        for job in removed:
            if job.uid not in live:
                # A job with a finalizer comes here twice: when its deletion begins, and when it leaves the cache.
                self._jobs_came_or_went = True
                self.with_prerequisites.pop(job.uid, None)
                if memo := memos.pop(job.uid, None):
                    memo.settled = None  # This breaks a reference cycle, because the garbage collector seldom runs.
            elif job.spec.suspend and (memo := memos.get(job.uid)):
                memo.suspended_at = now
        for uid, job in live.items():
            if job.finished and not (uid in memos and memos[uid].job.finished):
                self._note_run_time(job)
            self._jobs_came_or_went |= uid not in memos or job.finished != memos[uid].job.finished
            memos[uid] = memo = memos.get(uid) or JobMemo(job)
            memo.job = job
            if job.spec.output or job.spec.after or job.spec.concurrency:
                self.with_prerequisites[uid] = memo
        return [memos[uid] for uid in live]

    def _note_run_time(self, job: GpuTrainingJob) -> None:
        if job.spec.gpus_per_worker and job.status.admission_time and job.status.completion_time:
            self._run_times.add(job.namespace, change.active_seconds(job.status, job.status.completion_time))

    def _verdict(self, job: GpuTrainingJob, now: datetime) -> Verdict:
        verdict = self._prerequisites.verdict(job)
        if verdict.wait is None and job.spec.output and (wait := self._servers.wait_for(job, now)):
            return replace(verdict, wait=wait)
        return verdict

    def _hangs_in(self, namespace: str) -> bool:
        return any(namespace in each for each in self._hung)

    def _reuse(self, settled: Settled, builder: SnapshotBuilder) -> None:
        self.views.append(view := settled.view)
        if view.request:
            builder.jobs.append(view.request)
        elif view.workload:
            builder.admitted_workloads.append(view.workload)
            builder.mark_counted(*settled.pod_uids)

    def _reconcile(self, memo: JobMemo, builder: SnapshotBuilder) -> None:
        """Builds the job's view afresh, and caches it if it is likely to last."""
        memo.settled = memo.reported_wait = None
        added: list[list[Any]] = [builder.jobs, builder.admitted_workloads, builder.pod_usages]
        lengths = [len(each) for each in added]
        try:
            self.views.append(self._view_and_settle(memo, builder))
        except Exception:
            # Nothing will be done for this job, so the planner must neither start nor preempt it. Its pods still count.
            for each, length in zip(added, lengths, strict=True):
                del each[length:]
            for pod in self._cache.pods_of(memo.job):
                builder.count(pod, f"job {memo.job.name}")
            raise

    def _view_and_settle(self, memo: JobMemo, builder: SnapshotBuilder) -> JobView:
        view, latest = self._view_of(memo, builder), NEVER
        if self._launches.backed_up and only_counts_gpus(view):
            due = (view.status.admission_time or EPOCH) + _DEFERRED_FOR
            if builder.now < due:  # Skip this write, because the one that reports Running has the same count.
                view, latest = replace(view, status=view.job.status), due
        if until := settled_until(view, builder.now):
            memo.settled = self._settle(view, builder.now, min(until, latest), deferred=latest is not NEVER)
        return view

    def _settle(self, view: JobView, now: datetime, until: datetime, *, deferred: bool) -> Settled:
        job, dry_run = view.job, view.memo.dry_run if view.queued else None
        reads = Reads.of(job, view.gang.pods, dry_run.pod.spec if dry_run else None, deferred=deferred)
        if job.status.phase:
            view = replace(view, status=job.status)  # The two are equal, and sharing one saves memory.
        folder = FolderRequest.of(job.replace(status=view.status)) if view.queued else None
        return Settled(
            view,
            until,
            reads,
            self._inputs.key(reads),
            pod_uids=tuple(pod.uid for pod in view.gang.pods),
            checked=not view.queued or view.memo.checked(now),
            folder=folder,
            folder_wait=self.folders.wait_for(folder),
            verdict=self._verdict(job, now) if view.queued and job.uid in self.with_prerequisites else None,
        )

    def _view_of(self, memo: JobMemo, builder: SnapshotBuilder) -> JobView:
        now, job = builder.now, memo.job
        restored = backups.restored_workers(job, self._cache)
        gang = Gang.of(job, [*self._cache.pods_of(job), *restored], self._find_node).seen(memo.first_seen, now)
        memo.first_seen = gang.first_seen
        if job.status.preemption:
            memo.checkpoint = checkpoints.with_final_report(memo.checkpoint, gang, now)
        rights = priority_of(job, self._cache)
        no_return = self._obstacle_to_return(memo, gang, rights, now)
        can_return = not no_return if no_return or memo.victim_check else None
        unstoppable = self.teardowns.failing(job)
        if unstoppable or self.status_writes.failing(job) or (not memo.victim_check and self._hangs_in(job.namespace)):
            can_return = False  # Another namespace's job must not wait for a preemption that cannot be written.
        workload = count_job(
            job,
            gang,
            rights,
            builder,
            memo.launching,
            preempted=bool(memo.preempting),
            can_return=can_return,
            unstoppable=unstoppable,
            checkpoint=memo.checkpoint,
        )
        if (preemption := (memo.preempting or job.status).preemption) and preemption.for_job:
            builder.borrowers.add(preemption.for_job)
        if memo.preempting and preemption and preemption.nodes:
            # The room that was chosen for the job is kept for it while its status is being written.
            self._enqueue(job.replace(status=memo.preempting), gang, rights, memo, builder)
        if memo.launching or memo.preempting:
            return JobView(job, gang, memo, job.status, queued=False, workload=workload)
        if status := backups.restored_status(job):
            return JobView(job, gang, memo, status, queued=False)
        lookup = memo.lookup
        status = advance(job, gang, memo.reports, now, lookup.missing if lookup else None)
        if no_return and status.reason == Reason.RUNNING:
            status = change.unable_to_return(status, no_return)
        if not job.finished:
            folder = checkpoint_folders.folder_of(job, lookup.code if lookup else None, restored)
            status = status.replace(priority=rights.record, checkpoint=folder)
            status = checkpoints.with_checkpoints(gang, status, memo.checkpoint, now)
        if job.admitted or job.finished or job.spec.suspend or status.phase == "Failed":
            if job.admitted and status.phase == "Queued":
                # The job keeps its place in the queue while its new status is being written.
                self._enqueue(job.replace(status=status), gang, rights, memo, builder)
            return JobView(job, gang, memo, status, queued=False, workload=workload)
        if (verdict := self._prerequisites.verdict(job)).awaited:
            status = status.replace(awaited=dict(verdict.awaited))
        if verdict.fatal and verdict.wait:
            status = change.ended(status, False, Reason(verdict.wait.reason), verdict.wait.message, now)
            return JobView(job, gang, memo, status, queued=False)
        request, obstacle = self._enqueue(job.replace(status=status), gang, rights, memo, builder)
        if memo.invalid:
            status = change.ended(status, False, Reason.INVALID_SPEC, memo.invalid, now)
            return JobView(job, gang, memo, status, queued=False)
        return JobView(job, gang, memo, status, queued=True, obstacle=obstacle, request=request)

    def _obstacle_to_return(self, memo: JobMemo, gang: Gang, rights: JobPriority, now: datetime) -> str | None:
        """Why the job could not start again after a preemption. Also drops a check that is too old to act on."""
        if not (memo.job.admitted and memo.job.preemptible):
            memo.victim_check = None
            return None
        found = victims.obstacle(gang, rights, memo.victim_check, self._cache)
        if memo.victim_check and not (found or memo.victim_check.fresh(now)):
            memo.victim_check = None
        return found

    def _enqueue(
        self, job: GpuTrainingJob, gang: Gang, rights: JobPriority, memo: JobMemo, builder: SnapshotBuilder
    ) -> tuple[PendingWorkload | None, Wait | None]:
        """Adds a queued job to the snapshot if it can be planned. Returns what was added, and the job's obstacle."""
        now = builder.now
        if memo.invalid or (memo.dry_run is None and time.monotonic() > self._takes_new_jobs_until):
            return None, None
        try:
            memo.dry_run = memo.dry_run or without_dry_run(job, self._images, now)
        except InvalidJob as error:
            memo.invalid = str(error)
            return None, None
        obstacle = pending.own_obstacle(job, gang, now)
        if any(gang.stuck(pod, now) for pod in gang.pods if not pod.ended):
            return None, obstacle  # The job may wait for days, so no room is reserved for it.
        wait = STALLED if self._stalled(memo, now) else memo.missing(now)
        if wait := wait or self._verdict(job, now).wait or self.folders.wait_for(FolderRequest.of(job)):
            return None, obstacle or wait
        ready = memo.checked(now) and obstacle is None
        fresh = ready and memo.dry_run_fresh(now)
        request = pending.request(
            job, memo.dry_run, rights, builder, ready=ready, dry_run_fresh=fresh, dry_run_done=memo.dry_run_done
        )
        if not isinstance(request, PendingWorkload):
            return None, obstacle or request
        if pending.is_backing_off(job, now):
            builder.expected_jobs.append(request)
            return None, obstacle
        builder.jobs.append(request)
        return request, obstacle

    def _stalled(self, memo: JobMemo, now: datetime) -> bool:
        """Whether the job's requests keep failing. It is then left out, or the planner would reserve room for it."""
        job = memo.job
        if memo.checked(now):
            return self.status_writes.failing(job)
        return self._hangs_in(job.namespace) or self._tasks.failing(config_maps.task_key(job))

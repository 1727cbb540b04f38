"""Brings jobs to the planner, and acts on its answers."""

import asyncio
import logging
from datetime import datetime, timedelta
from functools import partial

import aiohttp

from sublet import clock
from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.api.job import MAX_NEEDED_NOTEBOOKS, JobStatus, Preemption
from sublet.api.names import RECORD_ANNOTATION, TRAINER_CONTAINER
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.low_priority_queue import LowPriorityQueue
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.jobs import actions, metrics
from sublet.jobs.builder import priority
from sublet.jobs.builder.pods import Images, has_launcher
from sublet.jobs.checks import config_maps
from sublet.jobs.checks.dry_run_queue import DryRuns
from sublet.jobs.launch_limiter import Launches
from sublet.jobs.lifecycle import backups
from sublet.jobs.lifecycle import transitions as change
from sublet.jobs.lifecycle.failed_writes import STALLED
from sublet.jobs.lifecycle.teardown import Teardown, teardown
from sublet.jobs.memo import NEVER, JobMemo, JobView
from sublet.jobs.reports.fetch import fetch_report
from sublet.jobs.snapshot.admitted import Launch
from sublet.jobs.snapshot.collect import Survey
from sublet.planner.model import Plan, PodUsage, Start, Wait
from sublet.planner.reasons import title
from sublet.snapshot.builder import SnapshotBuilder

log = logging.getLogger(__name__)


class JobController:
    def __init__(
        self, cache: Cache, writer: Writer, tasks: WorkQueue, http: aiohttp.ClientSession, images: Images
    ) -> None:
        self._cache, self._writer, self._tasks, self._http, self._images = cache, writer, tasks, http, images
        self._dry_runs, self._news = DryRuns(cache, writer, tasks, images), LowPriorityQueue(tasks)
        self.launches = Launches()
        self._survey = survey = Survey(cache, tasks, images, self._dry_runs, self.launches)
        self._status_writes, self._teardowns, self._folders = survey.status_writes, survey.teardowns, survey.folders

    def greet(self, now: datetime) -> bool:
        """Starts the dry runs of jobs that have just been submitted, and says whether there are any."""
        new = [
            notes for notes in self._survey.follow_jobs(now) if not (notes.job.status.phase or notes.job.spec.suspend)
        ]
        for notes in new:
            self._dry_runs.offer(notes, False, 0, now)
        self._dry_runs.start_some()
        return bool(new)

    def survey(self, builder: SnapshotBuilder) -> None:
        self._survey.run(builder)

    def act(self, plan: Plan, now: datetime) -> None:
        for case in self._survey.cases:
            try:
                if not self._content(case, plan, now):
                    self._act(case, plan, now)
            except Exception:
                log.exception("Cannot handle job %s/%s", case.job.namespace, case.job.name)
        self._dry_runs.start_some()
        self._news.start_some()

    def _content(self, case: JobView, plan: Plan, now: datetime) -> bool:
        """Whether a settled job needs nothing. This is all that a cycle spends on most jobs."""
        notes, status = case.notes, case.status
        if notes.settled is None:
            return False
        if not case.queued:
            uid = case.job.uid
            return not case.workload or (
                now < notes.poll_due and not (uid in plan.victims or uid in plan.victims_to_clear)
            )
        if not plan.explained:  # all that can have happened is that it has been given room
            return notes.request is not None and notes.request.key not in plan.jobs
        if notes.request is None or notes.told is None or notes.told != plan.jobs.get(ticket := notes.request.key):
            return False
        same_place = change.shown(status.position, plan.positions.get(ticket)) == status.position
        return same_place and bool(status.reserved) == (plan.reserved == ticket)

    def longest_wait(self, now: datetime) -> float:
        queued = (metrics.queued_since(case.job, case.notes.suspended_at) for case in self._survey.cases if case.queued)
        return max(0.0, (now - min(queued, default=now)).total_seconds())

    def _act(self, case: JobView, plan: Plan, now: datetime) -> None:
        job, notes, status = case.job, case.notes, case.status
        key, decision = f"job {job.namespace}/{job.name}", plan.jobs.get(job.ticket)
        if case.queued and isinstance(decision, Start) and notes.request:
            if self._start_launch(key, job.but(status=status), notes, decision):
                workers = (
                    PodUsage(job.namespace, notes.request.title, notes.request.requirements, n) for n in decision.nodes
                )
                notes.launching, notes.settled = Launch(decision, tuple(workers), now), None
            return
        if (claimant := plan.victims.get(job.uid)) and status.phase in ("Starting", "Running"):
            grace = max(1, int(self._cache.policy.max_grace_period.total_seconds()))
            preemption = Preemption(for_job=None if claimant.notebook else claimant.key, grace_seconds=grace)
            status = change.preempted(status, title(job.namespace, claimant.namespace, claimant.title), preemption, now)
            if self._tasks.start(key, partial(self._preempt, job, notes, change.current(job, status))):
                notes.preempting, notes.settled = preemption, None
            return
        if job.uid in plan.victims_to_clear or (notes.clearance and not notes.clearance.fresh(now)):
            self._dry_runs.offer_victim(notes)
        if case.queued:
            wait = case.obstacle or (decision if isinstance(decision, Wait) else None)
            rank = plan.positions.get(job.ticket, 0)
            self._dry_runs.offer(notes, bool(wait and wait.borrowing), rank, now)
            self._look_up_if_due(notes, bool(wait and wait.borrowing), rank, now)
            if not plan.explained:
                return
            if wait and (notes.checked(now) or wait is STALLED):
                message = wait.message
                if not case.obstacle and notes.request and not notes.request.may_disturb:
                    message += f"; its last gang failed to start: {status.start_problem}"
                status = change.waiting(status, "Queued", wait.reason, message, now)
                status = change.in_line(status, plan.positions.get(job.ticket), plan.reserved == job.ticket)
                status = status.but(needs_notebooks=list(wait.needs[:MAX_NEEDED_NOTEBOOKS]))
            elif status.phase != "Queued":
                return  # its first status follows the dry run, and may well be Starting
            if (status := change.current(job, status)) != job.status or self._status_writes.worth_trying(job, now):
                self._news.offer(job.namespace, rank, key, partial(self._write_status, job, status))
                return
            notes.told = wait if wait and notes.checked(now) and not wait.borrowing else None
        status = change.current(job, status)
        if notes.may_lack_companions:
            self._tasks.start(key, partial(self._complete, notes))
        elif status != job.status:
            self._tasks.start(key, partial(self._write_status, job, status))
        elif not notes.launching and (work := teardown(job, case.gang, now)):
            self._tasks.start(key, partial(self._tear_down, job, work))
        elif record := backups.record_to_write(job):
            self._news.offer(job.namespace, 0, key, partial(self._writer.annotate, job, RECORD_ANNOTATION, record))
        if job.status.phase == "Starting":
            self._look_up_if_due(notes, True, 0, now)
        self._poll_if_due(case, now)

    def _look_up_if_due(self, notes: JobMemo, urgent: bool, rank: int, now: datetime) -> None:
        job = notes.job
        if config_maps.due(job, notes.lookup, urgent=urgent, now=now):
            self._news.offer(job.namespace, rank, config_maps.task_key(job), partial(self._look_up, notes))

    async def _look_up(self, notes: JobMemo) -> None:
        notes.lookup, notes.settled = await config_maps.look_up(self._writer.client, notes.job), None

    def _start_launch(self, key: str, job: GpuTrainingJob, notes: JobMemo, start: Start) -> bool:
        folder = job.status.checkpoint
        if self._tasks.busy(key) or (folder and not self._folders.begin_launch(job, folder)):
            return False
        return self._tasks.start(key, partial(self._launch, job, notes, start))

    async def _launch(self, job: GpuTrainingJob, notes: JobMemo, start: Start) -> None:
        try:
            assert notes.worker
            async with self.launches.turn(job.namespace):
                if not notes.vetted or self._status_writes.failing(job):  # since it began to wait for its turn
                    return
                needs = notes.worker.restricted, priority.class_for(notes.worker.pod.spec, self._cache)
                with self._status_writes.attempt(job):
                    refusal = await actions.launch(self._writer, job, start, self._images, *needs)
                if refusal and refusal.from_webhook_outage:
                    self._dry_runs.doubt(job.namespace)
            notes.has_companions = True
            metrics.QUEUE_WAIT.observe((clock.now() - metrics.queued_since(job, notes.suspended_at)).total_seconds())
        finally:
            if job.status.checkpoint:
                self._folders.end_launch(job, job.status.checkpoint)
            notes.launching, notes.reports, notes.poll_due = None, {}, EPOCH
            notes.vetted = False  # a next attempt has a new dry run

    async def _complete(self, notes: JobMemo) -> None:
        try:
            await actions.create_companions(self._writer, notes.job)
        except ApiError as error:
            if error.transient:
                raise
            log.warning("Cannot create what job %s/%s needs: %s", notes.job.namespace, notes.job.name, error)
        notes.has_companions = True

    async def _write_status(self, job: GpuTrainingJob, status: JobStatus) -> None:
        with self._status_writes.attempt(job):
            await actions.write_status(self._writer, job, status)

    async def _tear_down(self, job: GpuTrainingJob, work: Teardown) -> None:
        with self._teardowns.attempt(job):
            await actions.tear_down(self._writer, job, work)

    async def _preempt(self, job: GpuTrainingJob, notes: JobMemo, status: JobStatus) -> None:
        """Only the status is written. The pods of a job that is not admitted are then torn down like any others."""
        try:
            await self._write_status(job, status)
            metrics.PREEMPTIONS.labels("job" if status.preemption and status.preemption.for_job else "notebook").inc()
        finally:
            notes.preempting = None

    def _poll_if_due(self, case: JobView, now: datetime) -> None:
        job, notes = case.job, case.notes
        if not (job.admitted and job.status.admission_time and job.spec.gpus_per_worker and has_launcher(job)):
            notes.poll_due = NEVER if job.admitted else EPOCH
            return
        # Often at first, while the frameworks load, and then only to notice GPUs coming into use.
        pause = min(timedelta(seconds=30), max(timedelta(seconds=2), (now - job.status.admission_time) / 10))
        if now >= notes.poll_due and self._tasks.start(f"reports of {job.uid}", partial(self._poll, case), wake=False):
            notes.poll_due = now + pause

    async def _poll(self, case: JobView) -> None:
        pods = [pod for pod in case.gang.workers.values() if pod.state_of(TRAINER_CONTAINER).running]
        reports = await asyncio.gather(*(fetch_report(self._http, pod) for pod in pods))
        notes, heard = case.notes, {pod.uid: report for pod, report in zip(pods, reports, strict=True) if report}
        if notes.reports | heard != notes.reports:
            notes.reports, notes.settled = notes.reports | heard, None

"""Brings jobs to the planner, and acts on its answers."""

import asyncio
import logging
import time
from collections.abc import Hashable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain

import aiohttp

from sublet import clock
from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.api.job import MAX_NEEDED_NOTEBOOKS, JobStatus, Preemption
from sublet.api.names import JOB_LABEL, RECORD_ANNOTATION, TRAINER_CONTAINER
from sublet.cluster.backlog import Backlog
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.inventory import Inventory
from sublet.cluster.pod import Pod
from sublet.cluster.store import Follower
from sublet.cluster.tasks import Tasks
from sublet.cluster.writer import Writer
from sublet.jobs import actions, backups, checkpoints, config_maps, metrics, priority, queueing, victims
from sublet.jobs import status as change
from sublet.jobs.cases import Case, Notes, Settled, only_counts_gpus, settled_until
from sublet.jobs.dry_runs import DryRuns
from sublet.jobs.gang import Gang
from sublet.jobs.holding import Launch, count_job
from sublet.jobs.launches import Launches
from sublet.jobs.lifecycle import advance
from sublet.jobs.pods import Images, has_launcher
from sublet.jobs.reports import fetch_report
from sublet.jobs.rights import Rights, rights_of
from sublet.jobs.stalls import STALLED, FailedWrites
from sublet.jobs.teardown import Teardown, teardown
from sublet.jobs.template import InvalidJob
from sublet.jobs.vetting import unvetted
from sublet.planner.model import Job, Occupant, Plan, Start, Wait
from sublet.planner.reasons import title

log = logging.getLogger(__name__)

_NEVER = datetime.max.replace(tzinfo=UTC)
_PUT_OFF_FOR = timedelta(seconds=30)
# A cycle never yields, and the Lease lapses if it is not renewed for 9 s. New jobs beyond this join a later cycle.
_SECONDS_FOR_NEW_JOBS = 4


class JobController:
    def __init__(self, cache: Cache, writer: Writer, tasks: Tasks, http: aiohttp.ClientSession, images: Images) -> None:
        self._cache, self._writer, self._tasks, self._http, self._images = cache, writer, tasks, http, images
        self._notes: dict[str, Notes] = {}
        self._jobs_seen, self._pods_seen = Follower[GpuTrainingJob](), Follower[Pod]()
        self._cases: list[Case] = []
        self._dry_runs, self._news = DryRuns(cache, writer, tasks, images), Backlog(tasks)
        self.launches = Launches()
        self._status_writes, self._teardowns = FailedWrites(), FailedWrites()
        self._hangs = [frozenset[Hashable]()] * 3
        """The namespaces in which dry runs hang, those in which status writes do, and those in which deletions do."""
        self._folders = checkpoints.Turns(cache)
        self._put_off: set[str] = set()
        self._find_node = partial(cache.nodes.get, "")
        self._rules: object = None
        self._usable: set[str] = set()
        self._takes_new_jobs_until = 0.0

    def greet(self, now: datetime) -> bool:
        """Starts the dry runs of jobs that have just been submitted, and says whether there are any."""
        new = [notes for notes in self._follow_jobs(now) if not (notes.job.status.phase or notes.job.spec.suspend)]
        for notes in new:
            self._dry_runs.offer(notes, False, 0, now)
        self._dry_runs.start_some()
        return bool(new)

    def survey(self, inventory: Inventory) -> None:
        self._unsettle_what_changed(inventory)
        self._dry_runs.discard_stale(self._notes.values(), inventory.now)
        self._follow_hangs(inventory.now)
        self._folders.next_cycle()
        self._takes_new_jobs_until = time.monotonic() + _SECONDS_FOR_NEW_JOBS
        self._cases, now = [], inventory.now
        for notes in self._notes.values():
            if (settled := notes.settled) and now < settled.until:
                self._as_before(settled, inventory)
                continue
            try:
                self._look_into(notes, inventory)
            except Exception:
                log.exception("Cannot handle job %s/%s", notes.job.namespace, notes.job.name)
        self._dry_runs.queue_length = len(inventory.jobs)

    def act(self, plan: Plan, now: datetime) -> None:
        for case in self._cases:
            try:
                if not self._content(case, plan, now):
                    self._act(case, plan, now)
            except Exception:
                log.exception("Cannot handle job %s/%s", case.job.namespace, case.job.name)
        self._dry_runs.start_some()
        self._news.start_some()

    def _follow_jobs(self, now: datetime) -> list[Notes]:
        """Returns those that have come or changed."""
        known, (came, went) = self._notes, self._jobs_seen.news(self._cache.jobs)
        live = {job.uid: job for job in came if not job.metadata.deletion_timestamp}
        for job in went:
            if notes := (known.get if job.uid in live else known.pop)(job.uid, None):
                notes.settled = None  # it refers back to the notes, and the collector of cycles seldom runs
                notes.suspended_at = now if job.spec.suspend else notes.suspended_at
        for uid, job in live.items():
            known.setdefault(uid, Notes(job)).job = job
        return [known[uid] for uid in live]

    def _unsettle_what_changed(self, inventory: Inventory) -> None:
        cache, known = self._cache, self._notes
        self._follow_jobs(inventory.now)
        for pod in chain(*self._pods_seen.news(cache.pods)):
            namesake = cache.jobs.get(pod.namespace, pod.metadata.labels.get(JOB_LABEL, ""))
            if notes := known.get(pod.job_uid or (namesake.uid if namesake else "")):
                notes.settled = None
        while self._put_off and not self.launches.backed_up:
            if notes := known.get(self._put_off.pop()):
                notes.settled = None

        budgets = {(budget.uid, budget.metadata.generation) for budget in cache.budgets}
        rules = inventory.policy, cache.priority_classes.changes, budgets
        usable = {node.name for node in cache.nodes if not node.down_since}
        new_rules, lost = rules != self._rules, self._usable - usable
        self._rules, self._usable = rules, usable
        for notes in known.values() if new_rules or lost else ():
            if new_rules or (notes.settled and notes.settled.is_on(lost)):
                notes.settled = None

    def _follow_hangs(self, now: datetime) -> None:
        """Looks again at a namespace's jobs when its requests begin to hang, and when they stop."""
        hangs = [each.hung_namespaces(now) for each in (self._dry_runs, self._status_writes, self._teardowns)]
        changed = {namespace for old, new in zip(self._hangs, hangs, strict=True) for namespace in old ^ new}
        self._hangs = hangs
        for notes in self._notes.values() if changed else ():
            if notes.job.namespace in changed:
                notes.settled = None

    def _hung(self, namespace: str) -> bool:
        return any(namespace in each for each in self._hangs)

    def _as_before(self, settled: Settled, inventory: Inventory) -> None:
        self._cases.append(case := settled.case)
        if case.queued and case.notes.request:
            inventory.jobs.append(case.notes.request)
        elif case.runner:
            inventory.runners.append(case.runner)
            inventory.stands_in_for(*settled.pod_uids)

    def _look_into(self, notes: Notes, inventory: Inventory) -> None:
        notes.settled = notes.told = notes.request = None
        case, latest = self._survey(notes, inventory), _NEVER
        if self.launches.backed_up and only_counts_gpus(case):
            due = (case.status.admission_time or EPOCH) + _PUT_OFF_FOR
            if inventory.now < due:  # the status that says that it is running will say this too
                case, latest = replace(case, status=case.job.status), due
                self._put_off.add(case.job.uid)
        self._cases.append(case)
        if (until := settled_until(case, inventory.now)) and case.queued == (notes.request is not None):
            uids = tuple(pod.uid for pod in case.gang.pods)
            notes.settled = Settled(replace(case, status=case.job.status), min(until, latest), uids)

    def _content(self, case: Case, plan: Plan, now: datetime) -> bool:
        """Whether a settled job needs nothing. This is all that a cycle spends on most jobs."""
        notes, status = case.notes, case.status
        if notes.settled is None:
            return False
        if not case.queued:
            uid = case.job.uid
            return not case.runner or (
                now < notes.poll_due and not (uid in plan.victims or uid in plan.victims_to_clear)
            )
        if not plan.explained:  # all that can have happened is that it has been given room
            return notes.request is not None and notes.request.key not in plan.jobs
        if notes.request is None or notes.told is None or notes.told != plan.jobs.get(ticket := notes.request.key):
            return False
        same_place = change.shown(status.position, plan.positions.get(ticket)) == status.position
        return same_place and bool(status.reserved) == (plan.reserved == ticket)

    def longest_wait(self, now: datetime) -> float:
        queued = (metrics.queued_since(case.job, case.notes.suspended_at) for case in self._cases if case.queued)
        return max(0.0, (now - min(queued, default=now)).total_seconds())

    def _survey(self, notes: Notes, inventory: Inventory) -> Case:
        now, job = inventory.now, notes.job
        restored = backups.restored_workers(job, self._cache)
        gang = Gang.of(job, [*self._cache.pods_of(job), *restored], self._find_node).seen(notes.sightings, now)
        notes.sightings = gang.sightings
        rights = rights_of(job, self._cache)
        no_return = self._obstacle_to_return(notes, gang, rights, now)
        can_return = None if notes.clearance is None else not no_return
        unstoppable = self._teardowns.failing(job)
        if unstoppable or self._status_writes.failing(job) or (not notes.clearance and self._hung(job.namespace)):
            can_return = False  # a job of another namespace must not wait for its preemption
        runner = count_job(
            job,
            gang,
            rights,
            inventory,
            notes.launching,
            preempted=bool(notes.preempting),
            can_return=can_return,
            unstoppable=unstoppable,
        )
        if (preemption := notes.preempting or job.status.preemption) and preemption.for_job:
            inventory.borrowers.add(preemption.for_job)
        if notes.launching or notes.preempting:
            return Case(job, gang, notes, job.status, queued=False, runner=runner)
        if status := backups.restored_status(job):
            return Case(job, gang, notes, status, queued=False)
        lookup = notes.lookup
        status = advance(job, gang, notes.reports, now, lookup.missing if lookup else None)
        if no_return and status.reason == "Running":
            status = change.unable_to_return(status, no_return)
        if not job.finished:
            folder = checkpoints.folder_of(job, lookup.code if lookup else None, restored)
            status = status.but(priority=rights.record, checkpoint=folder)
        if job.admitted or job.finished or job.spec.suspend or status.phase == "Failed":
            if job.admitted and status.phase == "Queued":
                self._enqueue(job.but(status=status), gang, rights, notes, inventory)  # it keeps its place meanwhile
            return Case(job, gang, notes, status, queued=False, runner=runner)
        obstacle = self._enqueue(job.but(status=status), gang, rights, notes, inventory)
        if notes.invalid:
            return Case(job, gang, notes, change.ended(status, False, "InvalidSpec", notes.invalid, now), queued=False)
        return Case(job, gang, notes, status, queued=True, obstacle=obstacle)

    def _obstacle_to_return(self, notes: Notes, gang: Gang, rights: Rights, now: datetime) -> str | None:
        """Also forgets a clearance that is too old to preempt the job on."""
        if not (notes.clearance and notes.job.admitted):
            notes.clearance = None
            return None
        found = victims.obstacle(gang, rights, notes.clearance, self._cache)
        if not (found or notes.clearance.fresh(now)):
            notes.clearance = None
        return found

    def _enqueue(
        self, job: GpuTrainingJob, gang: Gang, rights: Rights, notes: Notes, inventory: Inventory
    ) -> Wait | None:
        now = inventory.now
        if notes.invalid or (notes.worker is None and time.monotonic() > self._takes_new_jobs_until):
            return None
        try:
            notes.worker = notes.worker or unvetted(job, self._images, now)
        except InvalidJob as error:
            notes.invalid = str(error)
            return None
        obstacle = queueing.own_obstacle(job, gang, now)
        if any(gang.stuck(pod, now) for pod in gang.pods if not pod.ended):
            return obstacle  # it may wait for days, so it keeps no room meanwhile
        if self._stalled(notes, now):
            return obstacle or STALLED
        if missing := notes.missing(now):
            return obstacle or missing
        if folder := job.status.checkpoint:
            can_start = job.status.reason not in ("DoesNotFit", "UnknownPriorityClass", "PriorityNotAllowed")
            if turn := self._folders.wait_for(job, folder, can_start=can_start):
                return obstacle or turn
        ready, cleared = notes.checked(now) and obstacle is None, notes.cleared(now)
        request = queueing.request(job, notes.worker, rights, inventory, ready=ready, cleared=ready and cleared)
        if isinstance(request, Job):
            notes.request = request
            inventory.jobs.append(request)
            return obstacle
        return obstacle or request

    def _stalled(self, notes: Notes, now: datetime) -> bool:
        """The planner would keep room for such a job in every cycle, although it cannot start."""
        job = notes.job
        if notes.checked(now):
            return self._status_writes.failing(job)
        return self._hung(job.namespace) or self._tasks.failing(_lookup_key(job))

    def _act(self, case: Case, plan: Plan, now: datetime) -> None:
        job, notes, status = case.job, case.notes, case.status
        key, decision = f"job {job.namespace}/{job.name}", plan.jobs.get(job.ticket)
        if case.queued and isinstance(decision, Start) and notes.request:
            if self._start_launch(key, job.but(status=status), notes, decision):
                workers = (Occupant(job.namespace, notes.request.title, notes.request.shape, n) for n in decision.nodes)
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

    def _look_up_if_due(self, notes: Notes, urgent: bool, rank: int, now: datetime) -> None:
        job = notes.job
        if config_maps.due(job, notes.lookup, urgent=urgent, now=now):
            self._news.offer(job.namespace, rank, _lookup_key(job), partial(self._look_up, notes))

    async def _look_up(self, notes: Notes) -> None:
        notes.lookup, notes.settled = await config_maps.look_up(self._writer.client, notes.job), None

    def _start_launch(self, key: str, job: GpuTrainingJob, notes: Notes, start: Start) -> bool:
        folder = job.status.checkpoint
        if self._tasks.busy(key) or (folder and not self._folders.begin_launch(job, folder)):
            return False
        return self._tasks.start(key, partial(self._launch, job, notes, start))

    async def _launch(self, job: GpuTrainingJob, notes: Notes, start: Start) -> None:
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

    async def _complete(self, notes: Notes) -> None:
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

    async def _preempt(self, job: GpuTrainingJob, notes: Notes, status: JobStatus) -> None:
        """Only the status is written. The pods of a job that is not admitted are then torn down like any others."""
        try:
            await self._write_status(job, status)
            metrics.PREEMPTIONS.labels("job" if status.preemption and status.preemption.for_job else "notebook").inc()
        finally:
            notes.preempting = None

    def _poll_if_due(self, case: Case, now: datetime) -> None:
        job, notes = case.job, case.notes
        if not (job.admitted and job.status.admission_time and job.spec.gpus_per_worker and has_launcher(job)):
            notes.poll_due = _NEVER if job.admitted else EPOCH
            return
        # Often at first, while the frameworks load, and then only to notice GPUs coming into use.
        pause = min(timedelta(seconds=30), max(timedelta(seconds=2), (now - job.status.admission_time) / 10))
        if now >= notes.poll_due and self._tasks.start(f"reports of {job.uid}", partial(self._poll, case), wake=False):
            notes.poll_due = now + pause

    async def _poll(self, case: Case) -> None:
        pods = [pod for pod in case.gang.workers.values() if pod.state_of(TRAINER_CONTAINER).running]
        reports = await asyncio.gather(*(fetch_report(self._http, pod) for pod in pods))
        notes, heard = case.notes, {pod.uid: report for pod, report in zip(pods, reports, strict=True) if report}
        if notes.reports | heard != notes.reports:
            notes.reports, notes.settled = notes.reports | heard, None


def _lookup_key(job: GpuTrainingJob) -> str:
    return f"ConfigMaps of {job.uid}"

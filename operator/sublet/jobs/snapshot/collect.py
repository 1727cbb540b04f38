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
from sublet.jobs.checks.dry_run_queue import DryRuns
from sublet.jobs.launch_limiter import Launches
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


class Survey:
    def __init__(self, cache: Cache, tasks: WorkQueue, images: Images, dry_runs: DryRuns, launches: Launches) -> None:
        self._cache, self._tasks, self._images = cache, tasks, images
        self._dry_runs, self._launches = dry_runs, launches
        self.cases: list[JobView] = []
        self.folders = checkpoint_folders.Turns(cache)
        self.status_writes, self.teardowns = FailedWrites(), FailedWrites()
        self._notes: dict[str, JobMemo] = {}
        self._jobs_seen, self._pods_seen = ChangeTracker[GpuTrainingJob](), ChangeTracker[Pod]()
        self._hangs = [frozenset[Hashable]()] * 3
        """The namespaces in which dry runs hang, those in which status writes do, and those in which deletions do."""
        self._put_off: set[str] = set()
        self._find_node = partial(cache.nodes.get, "")
        self._rules: object = None
        self._usable: set[str] = set()
        self._takes_new_jobs_until = 0.0

    def run(self, builder: SnapshotBuilder) -> None:
        """Adds the jobs to the inventory, and leaves a case for each in `cases`."""
        self._unsettle_what_changed(builder)
        self._dry_runs.discard_stale(self._notes.values(), builder.now)
        self._follow_hangs(builder.now)
        self.folders.next_cycle()
        self._takes_new_jobs_until = time.monotonic() + _SECONDS_FOR_NEW_JOBS
        self.cases, now = [], builder.now
        for notes in self._notes.values():
            if (settled := notes.settled) and now < settled.until:
                self._as_before(settled, builder)
                continue
            try:
                self._look_into(notes, builder)
            except Exception:
                log.exception("Cannot handle job %s/%s", notes.job.namespace, notes.job.name)
        self._dry_runs.queue_length = len(builder.jobs)

    def follow_jobs(self, now: datetime) -> list[JobMemo]:
        """Returns those that have come or changed."""
        known, (came, went) = self._notes, self._jobs_seen.news(self._cache.jobs)
        live = {job.uid: job for job in came if not job.metadata.deletion_timestamp}
        for job in went:
            if notes := (known.get if job.uid in live else known.pop)(job.uid, None):
                notes.settled = None  # it refers back to the notes, and the collector of cycles seldom runs
                notes.suspended_at = now if job.spec.suspend else notes.suspended_at
        for uid, job in live.items():
            known.setdefault(uid, JobMemo(job)).job = job
        return [known[uid] for uid in live]

    def _unsettle_what_changed(self, builder: SnapshotBuilder) -> None:
        cache, known = self._cache, self._notes
        self.follow_jobs(builder.now)
        for pod in chain(*self._pods_seen.news(cache.pods)):
            namesake = cache.jobs.get(pod.namespace, pod.metadata.labels.get(JOB_LABEL, ""))
            if notes := known.get(pod.job_uid or (namesake.uid if namesake else "")):
                notes.settled = None
        while self._put_off and not self._launches.backed_up:
            if notes := known.get(self._put_off.pop()):
                notes.settled = None

        budgets = {(budget.uid, budget.metadata.generation) for budget in cache.budgets}
        rules = builder.policy, cache.priority_classes.changes, budgets
        usable = {node.name for node in cache.nodes if not node.is_down}
        new_rules, lost = rules != self._rules, self._usable - usable
        self._rules, self._usable = rules, usable
        for notes in known.values() if new_rules or lost else ():
            if new_rules or (notes.settled and notes.settled.is_on(lost)):
                notes.settled = None

    def _follow_hangs(self, now: datetime) -> None:
        """Looks again at a namespace's jobs when its requests begin to hang, and when they stop."""
        hangs = [each.hung_namespaces(now) for each in (self._dry_runs, self.status_writes, self.teardowns)]
        changed = {namespace for old, new in zip(self._hangs, hangs, strict=True) for namespace in old ^ new}
        self._hangs = hangs
        for notes in self._notes.values() if changed else ():
            if notes.job.namespace in changed:
                notes.settled = None

    def _hung(self, namespace: str) -> bool:
        return any(namespace in each for each in self._hangs)

    def _as_before(self, settled: Settled, builder: SnapshotBuilder) -> None:
        self.cases.append(case := settled.case)
        if case.queued and case.notes.request:
            builder.jobs.append(case.notes.request)
        elif case.workload:
            builder.admitted_workloads.append(case.workload)
            builder.stands_in_for(*settled.pod_uids)

    def _look_into(self, notes: JobMemo, builder: SnapshotBuilder) -> None:
        notes.settled = notes.told = notes.request = None
        case, latest = self._case_of(notes, builder), NEVER
        if self._launches.backed_up and only_counts_gpus(case):
            due = (case.status.admission_time or EPOCH) + _PUT_OFF_FOR
            if builder.now < due:  # the status that says that it is running will say this too
                case, latest = replace(case, status=case.job.status), due
                self._put_off.add(case.job.uid)
        self.cases.append(case)
        if (until := settled_until(case, builder.now)) and case.queued == (notes.request is not None):
            uids = tuple(pod.uid for pod in case.gang.pods)
            notes.settled = Settled(replace(case, status=case.job.status), min(until, latest), uids)

    def _case_of(self, notes: JobMemo, builder: SnapshotBuilder) -> JobView:
        now, job = builder.now, notes.job
        restored = backups.restored_workers(job, self._cache)
        gang = Gang.of(job, [*self._cache.pods_of(job), *restored], self._find_node).seen(notes.sightings, now)
        notes.sightings = gang.sightings
        rights = rights_of(job, self._cache)
        no_return = self._obstacle_to_return(notes, gang, rights, now)
        can_return = None if notes.clearance is None else not no_return
        unstoppable = self.teardowns.failing(job)
        if unstoppable or self.status_writes.failing(job) or (not notes.clearance and self._hung(job.namespace)):
            can_return = False  # a job of another namespace must not wait for its preemption
        workload = count_job(
            job,
            gang,
            rights,
            builder,
            notes.launching,
            preempted=bool(notes.preempting),
            can_return=can_return,
            unstoppable=unstoppable,
        )
        if (preemption := notes.preempting or job.status.preemption) and preemption.for_job:
            builder.borrowers.add(preemption.for_job)
        if notes.launching or notes.preempting:
            return JobView(job, gang, notes, job.status, queued=False, workload=workload)
        if status := backups.restored_status(job):
            return JobView(job, gang, notes, status, queued=False)
        lookup = notes.lookup
        status = advance(job, gang, notes.reports, now, lookup.missing if lookup else None)
        if no_return and status.reason == "Running":
            status = change.unable_to_return(status, no_return)
        if not job.finished:
            folder = checkpoint_folders.folder_of(job, lookup.code if lookup else None, restored)
            status = status.but(priority=rights.record, checkpoint=folder)
        if job.admitted or job.finished or job.spec.suspend or status.phase == "Failed":
            if job.admitted and status.phase == "Queued":
                self._enqueue(job.but(status=status), gang, rights, notes, builder)  # it keeps its place meanwhile
            return JobView(job, gang, notes, status, queued=False, workload=workload)
        obstacle = self._enqueue(job.but(status=status), gang, rights, notes, builder)
        if notes.invalid:
            return JobView(
                job, gang, notes, change.ended(status, False, "InvalidSpec", notes.invalid, now), queued=False
            )
        return JobView(job, gang, notes, status, queued=True, obstacle=obstacle)

    def _obstacle_to_return(self, notes: JobMemo, gang: Gang, rights: Rights, now: datetime) -> str | None:
        """Also forgets a clearance that is too old to preempt the job on."""
        if not (notes.clearance and notes.job.admitted):
            notes.clearance = None
            return None
        found = victims.obstacle(gang, rights, notes.clearance, self._cache)
        if not (found or notes.clearance.fresh(now)):
            notes.clearance = None
        return found

    def _enqueue(
        self, job: GpuTrainingJob, gang: Gang, rights: Rights, notes: JobMemo, builder: SnapshotBuilder
    ) -> Wait | None:
        now = builder.now
        if notes.invalid or (notes.worker is None and time.monotonic() > self._takes_new_jobs_until):
            return None
        try:
            notes.worker = notes.worker or unvetted(job, self._images, now)
        except InvalidJob as error:
            notes.invalid = str(error)
            return None
        obstacle = pending.own_obstacle(job, gang, now)
        if any(gang.stuck(pod, now) for pod in gang.pods if not pod.ended):
            return obstacle  # it may wait for days, so it keeps no room meanwhile
        if self._stalled(notes, now):
            return obstacle or STALLED
        if missing := notes.missing(now):
            return obstacle or missing
        if folder := job.status.checkpoint:
            can_start = job.status.reason not in ("DoesNotFit", "UnknownPriorityClass", "PriorityNotAllowed")
            if turn := self.folders.wait_for(job, folder, can_start=can_start):
                return obstacle or turn
        ready, cleared = notes.checked(now) and obstacle is None, notes.cleared(now)
        request = pending.request(job, notes.worker, rights, builder, ready=ready, cleared=ready and cleared)
        if isinstance(request, PendingWorkload):
            notes.request = request
            builder.jobs.append(request)
            return obstacle
        return obstacle or request

    def _stalled(self, notes: JobMemo, now: datetime) -> bool:
        """The planner would keep room for such a job in every cycle, although it cannot start."""
        job = notes.job
        if notes.checked(now):
            return self.status_writes.failing(job)
        return self._hung(job.namespace) or self._tasks.failing(config_maps.task_key(job))

"""What the controller knows of each job. Most jobs are the same from one cycle to the next, and are not looked into."""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.api.job import JobStatus, Preemption
from sublet.jobs.checks import config_maps
from sublet.jobs.checks.dry_run import Vetted
from sublet.jobs.checks.victims import Clearance
from sublet.jobs.lifecycle.backups import record_to_write
from sublet.jobs.lifecycle.gang_state import Gang, Sightings
from sublet.jobs.lifecycle.teardown import teardown
from sublet.jobs.lifecycle.worker_state import halted
from sublet.jobs.reports.fetch import Report
from sublet.jobs.snapshot.admitted import Launch
from sublet.planner.model import AdmittedWorkload, PendingWorkload, Wait

NEVER = datetime.max.replace(tzinfo=UTC)
CLEARED_FOR = timedelta(seconds=30)
_CODE_COMES_WITHIN = timedelta(seconds=5)
# A settled job is looked at again now and then all the same, each at its own time.
_SETTLED_FOR = timedelta(minutes=5)


@dataclass(slots=True)
class JobMemo:
    """All of it can be learned again after a restart."""

    job: GpuTrainingJob
    worker: Vetted | None = None
    vetted: bool = False
    sweep: str = ""
    """The same for the jobs that may share a dry run."""
    vetted_alone: bool = False
    was_accepted: bool = False
    """Some dry run of it has passed."""
    rules_changed_at: datetime = EPOCH
    invalid: str | None = None
    cleared_at: datetime = EPOCH
    request: PendingWorkload | None = None
    launching: Launch | None = None
    has_companions: bool = False
    clearance: Clearance | None = None
    """Only for a job that the planner has chosen to preempt. One with an obstacle is renewed until that has gone."""
    clearance_rules: int = 0
    """The version of the admission rules that the clearance was given under."""
    preempting: Preemption | None = None
    reports: dict[str, Report] = field(default_factory=dict)
    poll_due: datetime = EPOCH
    suspended_at: datetime = EPOCH
    """When it was last seen suspended."""
    sightings: Sightings = field(default_factory=dict)
    lookup: config_maps.Lookup | None = None
    settled: "Settled | None" = None
    """Whatever changes these notes must clear it."""
    told: Wait | None = None
    """What the status of a settled job is known to say."""

    def missing(self, now: datetime) -> Wait | None:
        """A ConfigMap that its workers mount and that does not exist. A new job's code may be on its way still."""
        return self.lookup.missing if self.lookup and now >= self.job.metadata.created + _CODE_COMES_WITHIN else None

    def checked(self, now: datetime) -> bool:
        """Whether enough is known to start the job, or to say why it waits."""
        if self.lookup is None:
            return self.vetted and not config_maps.due(self.job, None, urgent=False, now=now)
        return self.vetted and self.lookup.missing is self.missing(now)

    def cleared(self, now: datetime) -> bool:
        """Whether it has been checked so lately that others may be disturbed for it."""
        looked_at = self.lookup.time if self.lookup else EPOCH
        times = [self.cleared_at, looked_at] if config_maps.needs_any(self.job) else [self.cleared_at]
        return now < min(times) + CLEARED_FOR

    @property
    def may_lack_companions(self) -> bool:
        """The operator that created its pods may have died before it created the rest."""
        return not self.has_companions and self.job.status.phase == "Starting" and not self.launching


@dataclass(frozen=True, slots=True)
class JobView:
    """One job in one cycle."""

    job: GpuTrainingJob
    gang: Gang
    notes: JobMemo
    status: JobStatus
    queued: bool
    obstacle: Wait | None = None
    workload: AdmittedWorkload | None = None


@dataclass(frozen=True, slots=True)
class Settled:
    case: JobView
    until: datetime
    pod_uids: tuple[str, ...]

    def is_on(self, nodes: set[str]) -> bool:
        return self.case.workload is not None and not nodes.isdisjoint(self.case.workload.frees)


def only_counts_gpus(case: JobView) -> bool:
    """Whether all that its next status adds is that its pods are bound."""
    old, new = case.job.status, case.status
    return old.phase == "Starting" and old.gpus != new.gpus and new.but(gpus=old.gpus, conditions=old.conditions) == old


def settled_until(case: JobView, now: datetime) -> datetime | None:
    """None if the mere passing of time, or anything but its own objects, could soon change what it needs."""
    job, gang, notes, status = case.job, case.gang, case.notes, case.job.status
    if (
        notes.launching
        or notes.preempting
        or notes.clearance
        or notes.may_lack_companions
        or status.preemption
        or status.observed_generation != job.metadata.generation
    ):
        return None
    if case.status != status or teardown(job, gang, now) or record_to_write(job):
        return None
    until = now + _SETTLED_FOR * random.uniform(0.5, 1)
    if job.admitted:
        return _admitted_until(job, gang, until)
    if any(not pod.ended for pod in gang.pods):
        return None
    if job.finished:
        ttl = job.spec.ttl_seconds_after_finished
        return until if ttl is None else min(until, (status.completion_time or now) + timedelta(seconds=ttl))
    if not case.queued:
        return until if status.phase == "Suspended" else None
    worker = notes.worker
    if job.spec.checkpoint or not notes.checked(now):
        return None
    if case.obstacle or worker is None or worker.refusal or now < notes.cleared_at + CLEARED_FOR:
        return None
    return None if status.retry_time or worker.pod.spec.has_claims else min(until, worker.expires)


def _admitted_until(job: GpuTrainingJob, gang: Gang, until: datetime) -> datetime | None:
    status, workers = job.status, {pod.uid for pod in gang.workers.values()}
    if status.stopping_since or status.admission_time is None or gang.sightings:
        return None
    if status.phase == "Starting" and config_maps.needs_any(job):
        return None
    for pod in gang.pods:
        stray = not pod.ended and pod.uid not in workers
        if stray or not pod.spec.node_name or pod.terminating or halted(pod):
            return None
    seconds = [job.spec.startup_deadline_seconds] if status.phase == "Starting" else []
    if job.spec.active_deadline_seconds:
        seconds.append(job.spec.active_deadline_seconds - status.active_seconds)
    return min([until, *(status.admission_time + timedelta(seconds=each) for each in seconds)])

"""What the controller knows of each job. Most jobs are the same from one cycle to the next, and are not looked into."""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.api.job import JobStatus, Preemption
from sublet.jobs.checks import config_maps
from sublet.jobs.checks.dry_run import DryRun
from sublet.jobs.checks.victims import VictimCheck
from sublet.jobs.lifecycle.backups import record_to_write
from sublet.jobs.lifecycle.gang_state import FirstSeen, Gang
from sublet.jobs.lifecycle.teardown import teardown
from sublet.jobs.lifecycle.worker_state import halted
from sublet.jobs.reports.fetch import Report
from sublet.jobs.snapshot.admitted import Launch
from sublet.planner.model import AdmittedWorkload, PendingWorkload, Wait

NEVER = datetime.max.replace(tzinfo=UTC)
DRY_RUN_FRESH_FOR = timedelta(seconds=30)
_CODE_COMES_WITHIN = timedelta(seconds=5)
# A settled job is looked at again now and then all the same, each at its own time.
_SETTLED_FOR = timedelta(minutes=5)


@dataclass(slots=True)
class JobMemo:
    """All of it can be learned again after a restart."""

    job: GpuTrainingJob
    dry_run: DryRun | None = None
    dry_run_done: bool = False
    template_hash: str = ""
    """The same for the jobs that may share a dry run."""
    needs_own_dry_run: bool = False
    was_accepted: bool = False
    """Some dry run of it has passed."""
    rules_changed_at: datetime = EPOCH
    invalid: str | None = None
    confirmed_at: datetime = EPOCH
    request: PendingWorkload | None = None
    launching: Launch | None = None
    has_owned_resources: bool = False
    victim_check: VictimCheck | None = None
    """Only for a job that the planner has chosen to preempt. One with an obstacle is renewed until that has gone."""
    victim_check_rules: int = 0
    """The version of the admission rules that the victim_check was given under."""
    preempting: Preemption | None = None
    reports: dict[str, Report] = field(default_factory=dict)
    poll_due: datetime = EPOCH
    suspended_at: datetime = EPOCH
    """When it was last seen suspended."""
    first_seen: FirstSeen = field(default_factory=dict)
    lookup: config_maps.Lookup | None = None
    settled: "Settled | None" = None
    """Whatever changes these memo must clear it."""
    reported_wait: Wait | None = None
    """What the status of a settled job is known to say."""

    def missing(self, now: datetime) -> Wait | None:
        """A ConfigMap that its workers mount and that does not exist. A new job's code may be on its way still."""
        return self.lookup.missing if self.lookup and now >= self.job.metadata.created + _CODE_COMES_WITHIN else None

    def checked(self, now: datetime) -> bool:
        """Whether enough is known to start the job, or to say why it waits."""
        if self.lookup is None:
            return self.dry_run_done and not config_maps.due(self.job, None, urgent=False, now=now)
        return self.dry_run_done and self.lookup.missing is self.missing(now)

    def dry_run_fresh(self, now: datetime) -> bool:
        """Whether it has been checked so lately that others may be disturbed for it."""
        looked_at = self.lookup.time if self.lookup else EPOCH
        times = [self.confirmed_at, looked_at] if config_maps.needs_any(self.job) else [self.confirmed_at]
        return now < min(times) + DRY_RUN_FRESH_FOR

    @property
    def may_lack_owned_resources(self) -> bool:
        """The operator that created its pods may have died before it created the rest."""
        return not self.has_owned_resources and self.job.status.phase == "Starting" and not self.launching


@dataclass(frozen=True, slots=True)
class JobView:
    """One job in one cycle."""

    job: GpuTrainingJob
    gang: Gang
    memo: JobMemo
    status: JobStatus
    queued: bool
    obstacle: Wait | None = None
    workload: AdmittedWorkload | None = None


@dataclass(frozen=True, slots=True)
class Settled:
    view: JobView
    until: datetime
    pod_uids: tuple[str, ...]

    def is_on(self, nodes: set[str]) -> bool:
        return self.view.workload is not None and not nodes.isdisjoint(self.view.workload.frees)


def only_counts_gpus(view: JobView) -> bool:
    """Whether all that its next status adds is that its pods are bound."""
    old, new = view.job.status, view.status
    return old.phase == "Starting" and old.gpus != new.gpus and new.but(gpus=old.gpus, conditions=old.conditions) == old


def settled_until(view: JobView, now: datetime) -> datetime | None:
    """None if the mere passing of time, or anything but its own objects, could soon change what it needs."""
    job, gang, memo, status = view.job, view.gang, view.memo, view.job.status
    if (
        memo.launching
        or memo.preempting
        or memo.victim_check
        or memo.may_lack_owned_resources
        or status.preemption
        or status.observed_generation != job.metadata.generation
    ):
        return None
    if view.status != status or teardown(job, gang, now) or record_to_write(job):
        return None
    until = now + _SETTLED_FOR * random.uniform(0.5, 1)
    if job.admitted:
        return _admitted_until(job, gang, until)
    if any(not pod.ended for pod in gang.pods):
        return None
    if job.finished:
        ttl = job.spec.ttl_seconds_after_finished
        return until if ttl is None else min(until, (status.completion_time or now) + timedelta(seconds=ttl))
    if not view.queued:
        return until if status.phase == "Suspended" else None
    worker = memo.dry_run
    if job.spec.checkpoint or not memo.checked(now):
        return None
    if view.obstacle or worker is None or worker.refusal or now < memo.confirmed_at + DRY_RUN_FRESH_FOR:
        return None
    return None if status.retry_time or worker.pod.spec.has_claims else min(until, worker.expires)


def _admitted_until(job: GpuTrainingJob, gang: Gang, until: datetime) -> datetime | None:
    status, workers = job.status, {pod.uid for pod in gang.workers.values()}
    if status.stopping_since or status.admission_time is None or gang.first_seen:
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

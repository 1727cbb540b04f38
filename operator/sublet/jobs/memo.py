"""What the controller remembers about each job between cycles.

Most jobs are the same from one cycle to the next. Such a job is *settled*: the view that was built for it is cached and
reused until its memo changes, its deadline passes, or its key in `snapshot/inputs.py` changes.
"""

import random
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH
from sublet.api.job import JobStatus
from sublet.jobs.checks import config_maps
from sublet.jobs.checks.dry_run import DryRun
from sublet.jobs.checks.victims import VictimCheck
from sublet.jobs.lifecycle.backups import record_to_write
from sublet.jobs.lifecycle.checkpoint_folders import FolderRequest
from sublet.jobs.lifecycle.failed_writes import STALLED
from sublet.jobs.lifecycle.gang_state import FirstSeen, Gang
from sublet.jobs.lifecycle.prerequisites import Verdict
from sublet.jobs.lifecycle.teardown import teardown
from sublet.jobs.lifecycle.worker_state import halted
from sublet.jobs.reports.checkpoints import SeenCheckpoint
from sublet.jobs.reports.fetch import Report
from sublet.jobs.snapshot.admitted import Launch
from sublet.jobs.snapshot.inputs import Key, Reads
from sublet.jobs.snapshot.pending import may_disturb
from sublet.planner.model import AdmittedWorkload, PendingWorkload, Wait

NEVER = datetime.max.replace(tzinfo=UTC)
DRY_RUN_FRESH_FOR = timedelta(seconds=30)
_CODE_COMES_WITHIN = timedelta(seconds=5)
# Like an informer's resync, this is a safety net. Each job resyncs at a random time within it, to spread the load.
_RESYNC_WITHIN = timedelta(minutes=5)
# These fields of a memo play no part in building a view.
_NOT_INPUTS = frozenset({"settled", "reported_wait", "poll_due", "template_hash", "_needs_config_maps"})


@dataclass(slots=True)
class JobMemo:
    """The state of one job that is not stored in the cluster. All of it can be learned again after a restart.

    Assigning a new value to a field drops the cached view. So replace a field's value, and never mutate it.
    """

    job: GpuTrainingJob
    dry_run: DryRun | None = None
    """The result of the latest dry run or, before the first, the worker as Sublet builds it."""
    dry_run_done: bool = False
    """Whether `dry_run` comes from the API server, under the admission rules that apply now."""
    template_hash: str = ""
    """Jobs with the same hash may share a dry run."""
    needs_own_dry_run: bool = False
    was_accepted: bool = False
    """Whether any dry run of the job has passed."""
    rules_changed_at: datetime = EPOCH
    invalid: str | None = None
    """Why the job can never run."""
    confirmed_at: datetime = EPOCH
    """When the job last passed the dry run that it needs before others are disturbed for it."""
    launching: Launch | None = None
    has_owned_resources: bool = False
    victim_check: VictimCheck | None = None
    """Set once the planner wants to preempt the job. A check that finds an obstacle is repeated until it passes."""
    victim_check_rules: int = 0
    """The version of the admission rules at the time of `victim_check`."""
    preempting: JobStatus | None = None
    """The status that is being written to preempt the job."""
    reports: dict[str, Report] = field(default_factory=dict)
    """The latest report of each worker, by its pod's uid."""
    checkpoint: SeenCheckpoint | None = None
    poll_due: datetime = EPOCH
    suspended_at: datetime = EPOCH
    """When the job was last seen suspended."""
    first_seen: FirstSeen = field(default_factory=dict)
    lookup: config_maps.Lookup | None = None
    settled: "Settled | None" = None
    reported_wait: Wait | None = None
    """The reason and message that the status of a settled job is known to have."""
    _needs_config_maps: bool | None = None

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _NOT_INPUTS and getattr(self, name, value) is not value:
            object.__setattr__(self, "settled", None)
        object.__setattr__(self, name, value)

    @property
    def subject(self) -> str:
        """Names the job in the log. It is also the key of the job's writes, so that only one runs at a time."""
        return f"job {self.job.namespace}/{self.job.name}"

    @property
    def needs_config_maps(self) -> bool:
        """Whether the workers need any ConfigMap. The answer is cached, because the spec's fields are immutable."""
        if self._needs_config_maps is None:
            self._needs_config_maps = config_maps.needs_any(self.job)
        return self._needs_config_maps

    def lookup_due(self, urgent: bool, now: datetime) -> bool:
        return self.needs_config_maps and config_maps.due(self.job, self.lookup, urgent=urgent, now=now)

    def missing(self, now: datetime) -> Wait | None:
        """Describes a missing ConfigMap. A new job gets a few seconds first, because its code is created after it."""
        return self.lookup.missing if self.lookup and now >= self.job.metadata.created + _CODE_COMES_WITHIN else None

    def checked(self, now: datetime) -> bool:
        """Whether enough is known to start the job, or to say why it waits."""
        if self.lookup is None:
            return self.dry_run_done and not self.lookup_due(False, now)
        return self.dry_run_done and self.lookup.missing is self.missing(now)

    def dry_run_fresh(self, now: datetime) -> bool:
        """Whether the job was checked recently enough for others to be disturbed for it."""
        looked_at = self.lookup.time if self.lookup else EPOCH
        times = [self.confirmed_at, looked_at] if self.needs_config_maps else [self.confirmed_at]
        return now < min(times) + DRY_RUN_FRESH_FOR

    @property
    def may_lack_owned_resources(self) -> bool:
        """Whether the operator may have died after creating the job's pods, and before its Service and ConfigMap."""
        return not self.has_owned_resources and self.job.status.phase == "Starting" and not self.launching


@dataclass(frozen=True, slots=True)
class JobView:
    """One job as one cycle sees it."""

    job: GpuTrainingJob
    gang: Gang
    memo: JobMemo
    status: JobStatus
    """The status that the job should have next. A queued job's reason and position are added after planning."""
    queued: bool
    obstacle: Wait | None = None
    """Why a queued job cannot start, whatever the planner says."""
    request: PendingWorkload | None = None
    workload: AdmittedWorkload | None = None


@dataclass(frozen=True, slots=True)
class Settled:
    """A cached view, and the conditions under which it stays valid."""

    view: JobView
    until: datetime
    reads: Reads
    key: Key
    pod_uids: tuple[str, ...]
    checked: bool
    """False while a queued job waits for its dry run or its ConfigMaps to be looked up."""
    folder: FolderRequest | None
    folder_wait: Wait | None
    """What the folder's lock answered. That depends on the jobs ahead of this one, so each cycle asks again."""
    verdict: Verdict | None
    """Whether a queued job's prerequisites were met, if it has any. Each cycle checks them again too."""


def only_counts_gpus(view: JobView) -> bool:
    """Whether the job's next status adds nothing but the GPUs of pods that have been bound."""
    old, new = view.job.status, view.status
    return (
        old.phase == "Starting"
        and old.gpus != new.gpus
        and new.replace(gpus=old.gpus, conditions=old.conditions) == old
    )


def settled_until(view: JobView, now: datetime) -> datetime | None:
    """The time until which the view stays valid if its inputs do not change, or None if it must not be cached."""
    job, gang, memo, status = view.job, view.gang, view.memo, view.job.status
    # A new job gets its first status only after its dry run, and at the back of a long queue that can take minutes.
    new = view.queued and not status.phase
    if (
        memo.launching
        or memo.preempting
        or memo.victim_check
        or memo.may_lack_owned_resources
        or status.preemption
        or not (new or (status.observed_generation == job.metadata.generation and view.status == status))
    ):
        return None
    if teardown(job, gang, now) or record_to_write(job):
        return None
    until = now + _RESYNC_WITHIN * random.uniform(0.5, 1)
    if job.admitted:
        return _admitted_until(memo, gang, until)
    if any(not pod.ended for pod in gang.pods):
        return None
    if job.finished:
        ttl = job.spec.ttl_seconds_after_finished
        return until if ttl is None else min(until, (status.completion_time or now) + timedelta(seconds=ttl))
    if not view.queued:
        return until if status.phase == "Suspended" else None
    return _queued_until(view, now, until)


def _queued_until(view: JobView, now: datetime, until: datetime) -> datetime | None:
    memo, retry_time = view.memo, view.status.retry_time
    if not (memo.dry_run and (view.request or view.obstacle)):
        return None
    retrying = view.obstacle is STALLED or (memo.lookup and memo.lookup.missing)
    backing_off = retry_time and (now < retry_time or not may_disturb(view.job, now))
    if retrying or backing_off or now < memo.confirmed_at + DRY_RUN_FRESH_FOR:
        return None
    until = min(until, memo.dry_run.expires) if memo.dry_run_done else until
    return until if now < until else None


def _admitted_until(memo: JobMemo, gang: Gang, until: datetime) -> datetime | None:
    job = memo.job
    status, workers = job.status, {pod.uid for pod in gang.workers.values()}
    if status.stopping_since or status.admission_time is None or gang.first_seen:
        return None
    if status.phase == "Starting" and memo.needs_config_maps:
        return None
    for pod in gang.pods:
        stray = not pod.ended and pod.uid not in workers
        if stray or not pod.spec.node_name or pod.terminating or halted(pod):
            return None
    seconds = [job.spec.startup_deadline_seconds] if status.phase == "Starting" else []
    if job.spec.active_deadline_seconds:
        seconds.append(job.spec.active_deadline_seconds - status.active_seconds)
    return min([until, *(status.admission_time + timedelta(seconds=each) for each in seconds)])

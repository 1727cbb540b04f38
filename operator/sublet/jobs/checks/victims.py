"""Checks that a running job could start again before it is preempted. The planner checks that it could be placed."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sublet import clock
from sublet.api import GpuTrainingJob
from sublet.cluster import references
from sublet.cluster.cache import Cache
from sublet.cluster.client import Client
from sublet.jobs.builder.pods import Images
from sublet.jobs.builder.template import InvalidJob
from sublet.jobs.checks import config_maps
from sublet.jobs.checks.dry_run import dry_run_job
from sublet.jobs.lifecycle.gang_state import Gang
from sublet.jobs.snapshot.preemption_rights import JobPriority

_FRESH_FOR = timedelta(seconds=15)


@dataclass(frozen=True, slots=True)
class VictimCheck:
    """The outcome of a dry run of the job's next gang."""

    time: datetime
    obstacle: str | None = None

    def fresh(self, now: datetime) -> bool:
        return now < self.time + _FRESH_FOR


async def check(client: Client, cache: Cache, job: GpuTrainingJob, images: Images) -> VictimCheck:
    try:
        refusal = (await dry_run_job(client, cache, job, images, clock.now())).refusal
    except InvalidJob as error:
        return VictimCheck(clock.now(), str(error))
    if refusal and "exceeded quota" not in refusal:  # The running gang still counts against the quota.
        return VictimCheck(clock.now(), f"the API server refuses its pods: {refusal}")
    if missing := (await config_maps.look_up(client, job)).missing:
        return VictimCheck(clock.now(), missing.message)
    worker = next((pod for pod in cache.pods_of(job) if not pod.ended), None)
    return VictimCheck(clock.now(), await references.deleted_secret(client, worker) if worker else None)


def obstacle(gang: Gang, rights: JobPriority, victim_check: VictimCheck | None, cache: Cache) -> str | None:
    """Why the job could not start again after a preemption, if anything is known to prevent that.

    A claim that is being deleted is reported even without a `victim_check`. The planner already sees that such a job
    could not be placed again, so it never asks for one.
    """
    for name in sorted({name for pod in gang.workers.values() for name in pod.spec.claims}):
        claim = cache.claims.get(gang.job.namespace, name)
        if claim is None or claim.metadata.deletion_timestamp:
            return f"the PersistentVolumeClaim {name} is being deleted, and goes when these workers end"
    if victim_check is None:
        return None
    return rights.refusal.message if rights.refusal else victim_check.obstacle

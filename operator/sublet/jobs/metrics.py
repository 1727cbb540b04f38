"""Prometheus metrics about admissions and preemptions."""

from datetime import datetime

from prometheus_client import Counter, Histogram

from sublet.api import GpuTrainingJob
from sublet.planner.model import RestartCause

QUEUE_WAIT = Histogram(
    "sublet_queue_wait_seconds",
    "The time for which a gang was queued before its admission.",
    buckets=(1, 5, 15, 60, 300, 900, 1800, 3600, 3 * 3600, 8 * 3600, 24 * 3600, 72 * 3600),
)
PREEMPTIONS = Counter("sublet_preemptions", "Jobs stopped to make room, by who got it.", ["claimant"])
for _claimant in ("job", "notebook"):
    PREEMPTIONS.labels(_claimant)
REARRANGEMENTS = Counter("sublet_rearrangements", "Gangs restarted to move them or to change their size.", ["cause"])
for _cause in (RestartCause.MOVE, RestartCause.SHRINK, RestartCause.GROW):
    REARRANGEMENTS.labels(_cause)


def queued_since(job: GpuTrainingJob, suspended_at: datetime) -> datetime:
    """When the job last entered the queue, by being created, requeued or resumed."""
    since = max(job.metadata.created, suspended_at)
    for condition in job.status.conditions if job.status.attempt else ():
        if condition.type == "Admitted" and condition.last_transition_time:
            since = max(since, condition.last_transition_time)
    return since

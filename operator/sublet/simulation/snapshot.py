"""Converts simulated jobs and nodes to the planner's types."""

from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache

from sublet.planner.constraints import NON_PREEMPTIBLE_GPUS, TOTAL_GPUS, Node, PodRequirements
from sublet.planner.model import AdmittedWorkload, PendingWorkload, PodUsage, Resumption, Start, Stay
from sublet.simulation.training import Training

GPU = "nvidia.com/gpu"
_MINUTE_ZERO = datetime(2030, 1, 7, tzinfo=UTC)
_PODS_PER_NODE = 10**9


@lru_cache(maxsize=4096)
def time_of(minute: int) -> datetime:
    return _MINUTE_ZERO + timedelta(minutes=minute)


def minute_of(time: datetime) -> float:
    return (time - _MINUTE_ZERO) / timedelta(minutes=1)


@cache
def node_name(index: int) -> str:
    return f"node{index:06}"


def node_index(name: str) -> int:
    return int(name.removeprefix("node"))


def node(index: int, gpus: int) -> Node:
    """A node on which only GPUs are scarce, because a trace says nothing of other resources."""
    return Node(node_name(index), {GPU: gpus, "pods": _PODS_PER_NODE}, {})


@cache
def requirements(gpus: int, *, non_preemptible: bool = False) -> PodRequirements:
    pod = PodRequirements({GPU: gpus, "pods": 1}, {TOTAL_GPUS: gpus})
    return pod.charged(NON_PREEMPTIBLE_GPUS) if non_preemptible else pod


def queued(job: Training, now: datetime) -> PendingWorkload:
    spec = job.spec
    return PendingWorkload(
        job.key,
        spec.team,
        job.key,
        time_of(spec.submitted),
        job.workers,
        requirements(job.gpus_each, non_preemptible=not spec.preemptible),
        GPU,
        priority=spec.priority,
        preemptible=bool(spec.preemptible),
        time_limit=timedelta(minutes=job.time_limit) if job.time_limit else None,
        requeued=now if job.preemptions else None,
    )


def admitted(job: PendingWorkload, start: Start, moves: int, now: datetime) -> AdmittedWorkload:
    """A simulated job that is preemptible writes a checkpoint when it is told to stop."""
    pods = tuple(PodUsage(job.namespace, job.title, job.requirements, name) for name in start.nodes)
    ends_by = now + job.time_limit if job.time_limit else None
    return AdmittedWorkload(
        *(job.key, job.namespace, job.name, pods, now, job.priority, job.preemptible, ends_by, start.backfills),
        checkpoints_on_stop=True,
        resumption=Resumption(f"{job.key}/next", GPU, moves=moves) if job.preemptible else None,
    )


def leaving(workload: AdmittedWorkload) -> list[PodUsage]:
    return [PodUsage(pod.namespace, pod.title, pod.requirements, pod.node, Stay.LEAVING) for pod in workload.pods]

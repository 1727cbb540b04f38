"""Time the planner's hardest searches, with no cluster. Times are the CPU time of this process."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

from sublet.planner import plan
from sublet.planner.constraints import NODE_NAME, TOTAL_GPUS, Node, PodRequirements, Requirement
from sublet.planner.model import AdmittedWorkload, PendingWorkload, Plan, PodUsage, Quota, Snapshot
from sublet.planner.pod_rules import Affinity, AntiAffinity, PodIdentity, PodRule, TopologySpread
from sublet.planner.policy import Policy, Share

GPU = "nvidia.com/gpu"
_NOW = datetime(2030, 1, 1, tzinfo=UTC)
_MIB = 2**20
_TEAMS = 8
_GANG = (Requirement("app", "In", ("gang",)),)
_NOISY = (Requirement("app", "In", ("noisy",)),)
_ROUNDS = 5


def _nodes(number: int) -> tuple[Node, ...]:
    size = {GPU: 8, "cpu": 64_000, "memory": 512 * 1024 * _MIB, "pods": 110}
    return tuple(Node(f"n{index:04}", size, {"zone": f"z{index % 4}"}) for index in range(number))


def _pod(gpus: int, mebibytes: int = 1024, cpu: int = 1000) -> PodRequirements:
    requests = {GPU: gpus, "cpu": cpu, "memory": mebibytes * _MIB, "pods": 1}
    return PodRequirements(requests, {f"requests.{name}": n for name, n in requests.items()}).charged(TOTAL_GPUS)


def full_cluster(
    nodes: int, *, priorities: int = 1, budgets: int | None = None, spanning: int = 1, noisy: int = 0
) -> Snapshot:
    """Builds a cluster of 8-GPU nodes, full of preemptible jobs of different ages that use one GPU per worker.

    Each job has a worker on `spanning` nodes. With `budgets`, each team has a PodDisruptionBudget that can spare that
    many pods. About one job in `noisy` has the label app=noisy.
    """
    random, cluster, worker, jobs = Random(0), _nodes(nodes), _pod(1), list[AdmittedWorkload]()
    for number in range(nodes * 8 // spanning):
        name, team = f"job{number:05}", f"team{random.randrange(_TEAMS)}"
        pod = worker.known_as(PodIdentity(team, {"app": "noisy" if noisy and not random.randrange(noisy) else name}))
        on = (cluster[(number * spanning + index) % nodes].name for index in range(spanning))
        pods = tuple(PodUsage(team, f"job {name}", pod, node) for node in on)
        started, priority = _NOW - timedelta(seconds=random.randrange(60, 86_400)), -random.randrange(priorities)
        covering = () if budgets is None else (team,) * spanning
        jobs.append(AdmittedWorkload(name, team, name, pods, started, priority, preemptible=True, budgets=covering))
    spare = {f"team{number}": budgets or 0 for number in range(_TEAMS)}
    return Snapshot(_NOW, cluster, admitted_workloads=tuple(jobs), budgets=spare)


def with_gang(cluster: Snapshot, workers: int, gpus: int, *rules: PodRule, cpu: int = 1000) -> Snapshot:
    identity = PodIdentity("team0", {"app": "gang"})
    worker = replace(_pod(gpus, cpu=cpu), pod_rules=rules, identity=identity)
    return replace(cluster, jobs=(PendingWorkload("gang", "team0", "gang", _NOW, workers, worker, GPU, priority=1),))


def _at_quota(cluster: Snapshot) -> Snapshot:
    held = sum(job.gpus for job in cluster.admitted_workloads if job.namespace == "team0")
    return replace(cluster, quotas=(Quota("team0", "gpus", {f"requests.{GPU}": held}, {}),))


def _guaranteed(cluster: Snapshot) -> Snapshot:
    return replace(cluster, policy=Policy(Share(guarantee=len(cluster.admitted_workloads) // _TEAMS - 40)))


PREEMPTIONS: dict[str, Callable[[int, int, int], Snapshot]] = {
    "plain": lambda nodes, *gang: with_gang(full_cluster(nodes), *gang),
    "three priorities": lambda nodes, *gang: with_gang(full_cluster(nodes, priorities=3), *gang),
    "at its quota": lambda nodes, *gang: with_gang(_at_quota(full_cluster(nodes)), *gang),
    "guarantees": lambda nodes, *gang: with_gang(_guaranteed(full_cluster(nodes)), *gang),
    "disruption budgets": lambda nodes, *gang: with_gang(full_cluster(nodes, budgets=20), *gang),
    "victims on 4 nodes": lambda nodes, *gang: with_gang(full_cluster(nodes, spanning=4), *gang),
    "short of CPUs too": lambda nodes, workers, gpus: with_gang(full_cluster(nodes), workers, gpus, cpu=60_000),
    "in one zone": lambda nodes, *gang: with_gang(full_cluster(nodes), *gang, Affinity("", _GANG, "zone")),
    "spread over zones": lambda nodes, *gang: with_gang(full_cluster(nodes), *gang, TopologySpread("", _GANG, "zone")),
    "one to a node": lambda nodes, *gang: with_gang(full_cluster(nodes), *gang, AntiAffinity("", _GANG, NODE_NAME)),
    "a zone without some jobs": lambda nodes, *gang: with_gang(
        full_cluster(nodes, noisy=100), *gang, AntiAffinity("", _NOISY, "zone")
    ),
}
"""Each function takes the numbers of nodes, workers and GPUs per worker.

It returns a full cluster with one gang that must preempt other jobs to start.
"""


def blocked_queue(nodes: int, mebibytes: list[int]) -> Snapshot:
    """Builds full nodes, and one queued job for each memory request. Equal requests share one `PodRequirements`."""
    cluster, whole_node, pods = _nodes(nodes), _pod(8), {size: _pod(1, size) for size in mebibytes}
    holders = (
        AdmittedWorkload(node.name, "other", node.name, (PodUsage("other", "job", whole_node, node.name),), _NOW)
        for node in cluster
    )
    jobs = (
        PendingWorkload(f"j{number}", "team", f"j{number}", _NOW + timedelta(seconds=number), 2, pods[size], GPU)
        for number, size in enumerate(mebibytes)
    )
    return Snapshot(_NOW, cluster, jobs=tuple(jobs), admitted_workloads=tuple(holders))


def queues(jobs: int) -> Iterator[tuple[str, list[int]]]:
    rising = list(range(1024, 1024 + jobs))
    yield "alike", [1024] * jobs
    yield "distinct, rising", rising
    yield "distinct, falling", rising[::-1]
    yield "distinct, shuffled", Random(0).sample(rising, jobs)


def _timed(snapshot: Snapshot) -> tuple[float, Plan]:
    gc.collect()
    began = time.process_time()
    result = plan(snapshot)
    return time.process_time() - began, result


def report() -> None:
    print("\nMaking room for one gang of 128 GPUs on 1,000 full nodes, in a first cycle. The target is under 1 s.")
    print(f"{'':<26}{'gang':>6}{'CPU':>9}{'steps':>10}{'victims':>9}")
    for name, make in PREEMPTIONS.items():
        for workers, gpus in ((16, 8), (128, 1)):
            seconds, result = _timed(make(1000, workers, gpus))
            missed = "" if seconds < 1 and result.victims else "  MISSED"
            gang = f"{workers}x{gpus}"
            print(f"{name:<26}{gang:>6}{seconds:>7.2f} s{result.steps:>10,}{len(result.victims):>9}{missed}")
    print("\nA cycle with 2,000 blocked jobs on 200 full nodes, with explanations. The target is 2 times `alike`.")
    print(f"{'':<26}{'first cycle':>12}{'later':>10}{'ratio':>7}{'steps':>8}")
    alike = None
    for name, mebibytes in queues(2000):
        snapshot = blocked_queue(200, mebibytes)
        first, result = _timed(snapshot)
        # Later cycles reuse the snapshot, because the operator also keeps each waiting job's PendingWorkload, and the
        # keys cached on it, between cycles.
        later = min(_timed(snapshot)[0] for _ in range(_ROUNDS))
        alike = alike or later
        missed = "" if later <= 2 * alike else "  MISSED"
        print(
            f"{name:<26}{first * 1000:>9.0f} ms{later * 1000:>7.1f} ms{later / alike:>7.2f}{result.steps:>8,}{missed}"
        )

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from sublet.planner import plan
from sublet.planner.constraints import NON_PREEMPTIBLE_GPUS, TOTAL_GPUS, Node, PodRequirements
from sublet.planner.model import (
    AdmittedWorkload,
    GiveBackRequest,
    Lender,
    PendingWorkload,
    PodUsage,
    Resumption,
    Snapshot,
    Start,
)
from sublet.planner.policy import Policy

GPU = "nvidia.com/gpu"


def at(seconds):
    return datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def node(name, gpus=2, cpu=8000, **fields):
    return Node(name, {GPU: gpus, "cpu": cpu, "pods": 110}, fields.pop("labels", {}), **fields)


def requirements(gpus=0, cpu=0, **fields):
    quota_usage = {f"requests.{GPU}": gpus, "pods": 1, TOTAL_GPUS: gpus}
    return PodRequirements({GPU: gpus, "cpu": cpu, "pods": 1}, quota_usage, **fields)


def job(name="train", workers=1, gpus=1, cpu=0, created=0, namespace="team", **fields):
    worker = fields.pop("requirements", requirements(gpus, cpu))
    worker = worker if fields.get("preemptible") else worker.charged(NON_PREEMPTIBLE_GPUS)
    return PendingWorkload(name, namespace, name, at(created), workers, worker, GPU, **fields)


def running(name, *on, gpus=2, cpu=0, started=0, namespace="team", preemptible=True, **fields):
    worker = requirements(gpus, cpu) if preemptible else requirements(gpus, cpu).charged(NON_PREEMPTIBLE_GPUS)
    pods = tuple(PodUsage(namespace, f"job {name}", worker, each) for each in on)
    return AdmittedWorkload(name, namespace, name, pods, at(started), preemptible=preemptible, **fields)


def movable(name, *on, gpus=1, cpu=0, started=0, **resumption):
    return running(
        name, *on, gpus=gpus, cpu=cpu, started=started, resumption=Resumption(f"{name}/2", GPU, **resumption)
    )


def pod(name, on, gpus=0, cpu=0, namespace="team", **fields):
    return PodUsage(namespace, f"pod {name}", requirements(gpus, cpu), on, **fields)


def idle(name, on, gpus=2, cpu=0, since=0, keeps=0, namespace="team", **fields):
    return Lender(
        name, namespace, name, on, GPU, requirements(gpus, cpu), requirements(keeps, cpu), at(since), **fields
    )


def lent(name, on, gpus=2, cpu=0, since=0, namespace="team", **fields):
    return GiveBackRequest(
        name, namespace, name, on, GPU, requirements(0, cpu), requirements(gpus, cpu), at(since), **fields
    )


def policy(**namespaces):
    return Policy(namespaces=namespaces)


def settled(world):
    """The plan for a world that has stayed the same for a minute."""
    return plan(replace(world, now=world.now + timedelta(minutes=1), contention=plan(world).contention))


def started(result):
    return [name for name, decision in result.jobs.items() if isinstance(decision, Start)]


def snapshot(*jobs, nodes=None, pods=(), lenders=(), give_back_requests=(), borrowers=(), now=1000, **fields):
    """A snapshot with two nodes of two GPUs, unless `nodes` is given. The notebooks' pods are added to `pod_usages`."""
    notebooks = [
        PodUsage(each.namespace, f"notebook {each.name}", each.requirements, each.node, doing="is idle")
        for each in (*lenders, *give_back_requests)
    ]
    return Snapshot(
        now=at(now),
        nodes=tuple((node("node1"), node("node2")) if nodes is None else nodes),
        pod_usages=(*pods, *notebooks),
        jobs=jobs,
        lenders=tuple(lenders),
        give_back_requests=tuple(give_back_requests),
        borrowers=frozenset(borrowers),
        **{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()},
    )

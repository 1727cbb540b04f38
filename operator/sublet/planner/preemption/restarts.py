"""Checks that a lender's next pod, or a preempted job's next gang, could be placed."""

from dataclasses import dataclass

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import available, is_cap, plus
from sublet.planner.foreign_pods import displacing_pod
from sublet.planner.model import AdmittedWorkload, ForeignPendingPod, Horizon, Lender, Neighbor, PendingWorkload
from sublet.planner.placement import allowed_slots, free_slots, usable
from sublet.planner.topology import Topology


@dataclass(frozen=True, slots=True)
class RestartObstacle:
    """The reason why a notebook cannot be restarted safely."""

    problem: str = ""
    """What is wrong with the notebook's next pod, as a clause such as "would not fit on its node"."""
    foreign_pod: ForeignPendingPod | None = None
    """If nothing is wrong with that pod, the Pending pod that would take its place."""


def restart_obstacle(capacity: ClusterCapacity, lender: Lender) -> RestartObstacle | None:
    """Checks that a lender's next pod can return to its node, after a moment in which the notebook holds nothing."""
    node, old, new = capacity.nodes.get(lender.node), lender.requirements, lender.shrunk
    if node is None or new.barred_from(node):
        return RestartObstacle("would not be allowed on its node")
    if lender.stops:
        return None
    room = plus(capacity.room(node, Horizon.AFTER_TERMINATIONS), old.requests)
    if any(amount and amount > available(room, name) for name, amount in new.requests.items()):
        return RestartObstacle("would not fit on its node")
    if _exceeds_a_quota(capacity, lender):
        return RestartObstacle("would exceed a ResourceQuota")
    if new.pod_rules:
        where = lender.key, lender.namespace, lender.name, lender.idle_since
        job = PendingWorkload(*where, 1, new, lender.gpu_resource, home=node.name)
        itself = [Neighbor(old.identity, node.name)] if old.identity else []
        if not Topology(capacity, job, Horizon.AFTER_TERMINATIONS).narrow({node.name: 1}, itself):
            return RestartObstacle("would not be allowed on its node")
    foreign_pod = displacing_pod(capacity, node, room, [old], [new], lender.priority)
    return RestartObstacle(foreign_pod=foreign_pod) if foreign_pod else None


def _exceeds_a_quota(capacity: ClusterCapacity, lender: Lender) -> bool:
    """Whether a ResourceQuota would refuse the next pod.

    A lowered quota stops no running pod, but refuses a new one.
    """
    quotas = capacity.quotas
    if not quotas.is_limited(lender.namespace):
        return False
    refunds = quotas.refunds_of(lender)
    headroom = quotas.headroom(
        lender.namespace, quotas.quota_usage_of_pod(lender.namespace, lender.shrunk), Horizon.AFTER_TERMINATIONS
    )
    return any(left + refunds[key] < 0 for key, left in headroom.items() if not is_cap(key))


def can_return(capacity: ClusterCapacity, workload: AdmittedWorkload) -> bool:
    """Whether a gang would be admitted again in an empty cluster, under the current quotas, cordons and taints."""
    if capacity.quotas.shortfall(workload.namespace, capacity.quotas.refunds_of(workload), Horizon.EMPTY_CLUSTER):
        return False
    requirements = workload.pods[0].requirements
    nodes = ((capacity.nodes.get(name), amounts) for name, amounts in workload.frees.items())
    if all(
        node
        and not requirements.barred_from(node)
        and all(n <= available(node.allocatable, key) for key, n in took.items())
        for node, took in nodes
    ):
        return True
    where = workload.key, workload.namespace, workload.name, workload.started
    job, empty = PendingWorkload(*where, len(workload.pods), requirements, gpu_resource=""), Horizon.EMPTY_CLUSTER
    slots = allowed_slots(capacity, job, empty, free_slots(capacity, job, empty))
    return usable(job, slots) >= job.workers

"""Whether the next pods of a notebook that lends, or of a job that is preempted, can be placed."""

from dataclasses import dataclass

from sublet.planner.capacity import Ledger
from sublet.planner.constraints import available, is_cap, plus
from sublet.planner.foreign_pods import usurper
from sublet.planner.model import Job, Lender, Neighbor, Rival, Runner, When
from sublet.planner.placement import allowed_slots, free_slots, usable
from sublet.planner.topology import Topology


@dataclass(frozen=True, slots=True)
class Hindrance:
    problem: str = ""
    """What is wrong with its next pod, as a clause: "would not fit on its node"."""
    rival: Rival | None = None
    """Or else the Pending pod that would take its place."""


def hindrance(ledger: Ledger, lender: Lender) -> Hindrance | None:
    """A lender's next pod returns to the same node, after a moment in which the notebook holds nothing."""
    node, old, new = ledger.nodes.get(lender.node), lender.shape, lender.shrunk
    if node is None or new.barred_from(node):
        return Hindrance("would not be allowed on its node")
    if lender.stops:
        return None
    room = plus(ledger.room(node, When.SOON), old.requests)
    if any(amount and amount > available(room, name) for name, amount in new.requests.items()):
        return Hindrance("would not fit on its node")
    if _exceeds_a_quota(ledger, lender):
        return Hindrance("would exceed a ResourceQuota")
    if new.pod_rules:
        where = lender.key, lender.namespace, lender.name, lender.idle_since
        job = Job(*where, 1, new, lender.gpu_resource, home=node.name)
        itself = [Neighbor(old.identity, node.name)] if old.identity else []
        if not Topology(ledger, job, When.SOON).narrow({node.name: 1}, itself):
            return Hindrance("would not be allowed on its node")
    rival = usurper(ledger, node, room, [old], [new])
    return Hindrance(rival=rival) if rival else None


def _exceeds_a_quota(ledger: Ledger, lender: Lender) -> bool:
    """A quota that has been lowered stops no running pod, and refuses the pod that replaces it."""
    quotas = ledger.quotas
    if not quotas.is_limited(lender.namespace):
        return False
    refunds = quotas.refunds_of(lender)
    headroom = quotas.headroom(lender.namespace, quotas.charge_of_pod(lender.namespace, lender.shrunk), When.SOON)
    return any(left + refunds[key] < 0 for key, left in headroom.items() if not is_cap(key))


def can_return(ledger: Ledger, runner: Runner) -> bool:
    """Whether a gang would be admitted again if nothing else ran, under today's quotas, cordons and taints."""
    if ledger.quotas.shortfall(runner.namespace, ledger.quotas.refunds_of(runner), When.EVER):
        return False
    shape = runner.pods[0].shape
    nodes = ((ledger.nodes.get(name), amounts) for name, amounts in runner.frees.items())
    if all(
        node and not shape.barred_from(node) and all(n <= available(node.allocatable, key) for key, n in took.items())
        for node, took in nodes
    ):
        return True
    job = Job(runner.key, runner.namespace, runner.name, runner.started, len(runner.pods), shape, gpu_resource="")
    return usable(job, allowed_slots(ledger, job, When.EVER, free_slots(ledger, job, When.EVER))) >= job.workers

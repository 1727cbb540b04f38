"""Lists the Pending pods that want GPUs, and says of each whether it may borrow from idle notebooks."""

from dataclasses import dataclass

from sublet.api.borrowers import Borrowers, why_not_a_borrower
from sublet.gpus import is_gpu
from sublet.views.gpu_allocation import ClusterState
from sublet.views.summaries import Pending, PodSummary


@dataclass(frozen=True)
class PendingPod:
    namespace: str
    name: str
    gpus: int
    priority: int
    created: str
    borrows: bool
    """Whether a notebook may lend to it."""
    note: str
    refusal: str
    """What the scheduler has said."""


def pending_pods(cluster: ClusterState) -> list[PendingPod]:
    """The pods in the order in which kube-scheduler would serve them."""
    borrowing = {loan.status.borrower.uid for loan in cluster.loans if loan.status.borrower}
    notebooks = {(quota.namespace, row.name) for quota in cluster.quotas for row in quota.status.notebooks}
    found = []
    for pod in cluster.pods:
        gpus = sum(amount for name, amount in pod.resources.items() if is_gpu(name))
        if (pending := pod.pending) and gpus:
            if (pod.namespace, pod.name) in notebooks:
                borrows, note = True, "is a notebook, which borrows ahead of the queue"
            elif cluster.summary is None:
                borrows, note = False, "may or may not borrow: you cannot read the GpuCluster, which has the policy"
            elif obstacle := _obstacle(cluster.summary.borrowers, pod, pending):
                borrows, note = False, f"does not borrow: {obstacle}"
            else:
                borrows, note = True, "is borrowing from a notebook" if pod.uid in borrowing else "may borrow"
            found.append(
                PendingPod(
                    pod.namespace, pod.name, gpus, pending.priority, pending.created, borrows, note, pending.refusal
                )
            )
    return sorted(found, key=lambda pod: (-pod.priority, pod.created, pod.namespace, pod.name))


def _obstacle(borrowers: Borrowers, pod: PodSummary, pending: Pending) -> str | None:
    if pending.gates:
        return f"the scheduling gate {pending.gates[0]} holds it, so it is not waiting yet"
    return why_not_a_borrower(
        borrowers,
        has_controller=bool(pod.owner),
        restart_policy=pending.restart_policy,
        priority=pending.priority,
    ) or (None if pending.refusal else "no scheduler has refused it yet")

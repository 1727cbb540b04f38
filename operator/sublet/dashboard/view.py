"""Builds the JSON that the dashboard's page shows. This module does no I/O."""

from datetime import datetime

from sublet.api.base import Json
from sublet.api.usage import Uses, month_of
from sublet.client.notebook import with_loans
from sublet.client.usage import add_up
from sublet.views import gpu_allocation
from sublet.views.explain import format_position, format_start
from sublet.views.gpu_allocation import ClusterState

MAX_QUEUED = 1000


def view(cluster: ClusterState, now: datetime) -> Json:
    nodes, queue = gpu_allocation.nodes_in_use(cluster), gpu_allocation.queue(cluster)
    return {
        "namespace": cluster.namespace,
        "totals": gpu_allocation.totals(nodes),
        "held": sum(share.gpus for node in nodes for share in node.shares if share.holder),
        "nodes": [vars(node) | {"shares": [vars(share) for share in node.shares]} for node in nodes],
        "queued": {"jobs": len(queue), "gpus": sum(job.gpus for job in queue)},
        "queue": [
            {
                "position": format_position(job.position).replace("<=", "≤"),
                "namespace": job.namespace,
                "name": job.name,
                "gpus": job.gpus,
                "created": job.created,
                "starts": format_start(datetime.fromisoformat(job.estimated_start), now) if job.estimated_start else "",
                "reason": job.reason,
                "message": job.message,
            }
            for job in queue[:MAX_QUEUED]
        ],
        "notebooks": _notebooks(cluster),
        "hours": {"month": _hours(cluster, now, month_of(now)), "ever": _hours(cluster, now, None)},
    }


def _notebooks(cluster: ClusterState) -> list[Json]:
    jobs = {job.uid: f"{job.namespace}/{job.name}" for job in cluster.jobs}
    rows = []
    for quota, row, loan in with_loans(cluster.quotas, cluster.loans):
        lent = row.gpus_lent(quota.spec, loan.status) if loan else 0
        borrower = loan.status.borrower if loan and lent else None
        name = borrower and (jobs.get(borrower.uid) or borrower.name or "another namespace")
        rows.append(row.dump() | {"namespace": quota.namespace, "lent": lent, "borrower": name or ""})
    return rows


def _hours(cluster: ClusterState, now: datetime, month: str | None) -> Json:
    total = Uses()
    for row in add_up(cluster.usages, now, month):
        total = total.plus(row.hours)
    return {name: round(value, 2) for name, value in total.dump().items()}

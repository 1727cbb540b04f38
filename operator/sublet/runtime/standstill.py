"""The plan while the admin's policy has never been readable: what runs goes on, and nothing new gets GPUs."""

from sublet.planner.constraints import gpus_in
from sublet.planner.model import Plan, Snapshot, Wait

# The cause is left to the log, because it can name other namespaces and their users.
_WAIT = Wait(
    "PolicyUnreadable",
    "nothing new starts, because the admin's policy cannot be read; an admin can find the cause in the operator's log",
)


def standstill(snapshot: Snapshot) -> Plan:
    queue = sorted(snapshot.jobs, key=lambda job: (-job.priority, job.created, job.key))
    return Plan(
        jobs={job.key: _WAIT for job in queue},
        positions={job.key: position for position, job in enumerate(queue, 1)},
        explained=True,
        pending_notebooks={
            each.key: _WAIT if gpus_in(each.requirements.requests) else None
            for each in snapshot.pending_notebooks
            if each.gated
        },
        waiting={each.key: _WAIT for each in snapshot.give_back_requests if each.claimed},
    )

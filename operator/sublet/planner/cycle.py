"""One planning cycle: the order in which jobs and notebooks get their turn."""

from sublet.planner.admission import Admission
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.explainer import Explainer
from sublet.planner.feasibility import Feasibility
from sublet.planner.model import PendingWorkload, Plan, Snapshot, Start, Wait
from sublet.planner.neighbors import with_reverse_anti_affinity
from sublet.planner.notebooks import NotebookPlanner
from sublet.planner.ordering import QueueOrder, by_age

# A message that names the holders of GPUs changes whenever a job ends, and each change is a status write. So only the
# jobs at the head of the queue get such a message, and then the first job of each namespace, up to a limit.
DETAILED_HEAD, DETAILED_AT_MOST = 20, 50


def plan(snapshot: Snapshot, *, explain: bool = True, explain_queue: bool = True) -> Plan:
    """Hands out GPUs, starting with the workloads that have the best right to them.

    Without `explain_queue`, blocked jobs are left out of the plan. Without `explain`, waiting notebooks also get only a
    general reason.
    """
    snapshot, result = with_reverse_anti_affinity(snapshot), Plan()
    admission = Admission(snapshot, result)
    notebooks, order = NotebookPlanner(admission, result, explain), QueueOrder(snapshot, admission.capacity)
    give_back_requests = sorted(snapshot.give_back_requests, key=lambda request: (request.lent_since, request.key))

    def admit_or_reserve(job: PendingWorkload) -> bool:
        if not (admitted := admission.admit(job)):
            admission.reservations.offer(job)
        elif job.may_disturb and isinstance(result.jobs[job.key], Wait) and not admission.reservations.on_nodes:
            # Mark it as the holder, or a job behind it could reserve its room and rank first in the next cycle.
            result.reserved = result.reserved or job.key
        return admitted

    # GPUs that were lent or freed by a preemption go to the job that they were taken for.
    for job in sorted((job for job in snapshot.jobs if job.key in snapshot.borrowers), key=by_age):
        admission.admit(job)
    # Next come the notebooks whose users have claimed their GPUs back.
    for request in (request for request in give_back_requests if request.claimed):
        notebooks.claim(request)
    # New notebooks are admitted while their quota has room.
    for pending in sorted(
        snapshot.pending_notebooks,
        key=lambda pending: (not pending.guaranteed, pending.created, pending.key),
    ):
        notebooks.admit_pending(pending)
    # Next comes the queue. The first blocked job gets a reservation, and the jobs behind it may backfill.
    queue = [job for job in snapshot.jobs if job.key not in result.jobs]
    for job in order.passed_by_guarantees(queue):
        admission.reservations.offer(job, nodes=False)
    order.serve(queue, admit_or_reserve, admission.gains_nothing)
    # Idle notebooks give up the GPUs that exceed a cap, or that they were asked to give up.
    for lender in sorted(snapshot.lenders, key=lambda lender: (not lender.begun, lender.idle_since, lender.key)):
        notebooks.reclaim_excess(lender)
    # GPUs that are still free return to the notebooks that lent them.
    notebooks.give_back_what_is_left(request for request in give_back_requests if not request.claimed)

    # A job keeps the reservation while it waits for loans, preemptions or terminations.
    holders = (job for job in snapshot.jobs if job.reserved and job.may_disturb)
    clearing = (job.key for job in holders if isinstance(result.jobs.get(job.key), Wait))
    reservation = admission.reservations.on_nodes
    if reservation and (reservation.job.reserved or not result.reserved):
        result.reserved = reservation.job.key
    result.reserved = next(clearing, result.reserved)
    if explain and explain_queue:
        result.explained = True
        _explain(snapshot, admission, order, result)
    result.steps = admission.capacity.steps.spent
    return result


def _usual(snapshot: Snapshot) -> Feasibility | None:
    if snapshot.usual_nodes is None:
        return None
    empty = Snapshot(snapshot.now, snapshot.usual_nodes, quotas=snapshot.quotas, policy=snapshot.policy)
    return Feasibility(ClusterCapacity(empty))


def _explain(snapshot: Snapshot, admission: Admission, order: QueueOrder, result: Plan) -> None:
    explainer = Explainer(admission.capacity, admission.candidates, admission.reservations, _usual(snapshot))
    blocked = [job for job in snapshot.jobs if job.key not in result.jobs]
    # A job that lacks only a node that has just gone out of service keeps its place, because that node may be flapping.
    brief, never_fits = explainer.brief_reasons(blocked)
    # Jobs that have been given room, and only wait for it to be vacated, are at the front of the queue.
    clearing = [key for key, decision in result.jobs.items() if not isinstance(decision, Start)]
    result.positions = {key: position for position, key in enumerate(clearing, 1)}
    result.positions |= {key: len(clearing) + n for key, n in order.positions(blocked, never_fits).items()}
    namespaces: set[str] = set()
    detailed = 0
    for job in sorted(blocked, key=lambda job: result.positions[job.key]):
        if detailed < DETAILED_HEAD or (job.namespace not in namespaces and detailed < DETAILED_AT_MOST):
            result.jobs[job.key] = explainer.why_blocked(job)
            namespaces.add(job.namespace)
            detailed += 1
        else:
            result.jobs[job.key] = brief[job.key]

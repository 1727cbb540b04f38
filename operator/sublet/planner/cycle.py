"""One planning cycle: the order in which jobs and notebooks get their turn."""

from collections.abc import Callable
from functools import partial

from sublet.planner.admission import Admission
from sublet.planner.autoscaling import NodeRequests
from sublet.planner.borrowing_pods import BorrowingPods
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.deferral import Turns
from sublet.planner.defragmentation import Defragmentation
from sublet.planner.demand import Demand
from sublet.planner.elastic import Growth
from sublet.planner.estimates import estimate_starts
from sublet.planner.explainer import Explainer
from sublet.planner.feasibility import Feasibility
from sublet.planner.model import DEFERRED, Deferred, PendingWorkload, Plan, Round, Snapshot, Wait
from sublet.planner.neighbors import with_reverse_anti_affinity
from sublet.planner.notebooks import NotebookPlanner
from sublet.planner.ordering import QueueOrder, by_age
from sublet.planner.time_slices import TimeSlices
from sublet.planner.work_budget import Budget, Steps

# A message that names the holders of GPUs changes whenever a job ends, and each change is a status write. So only the
# jobs at the head of the queue get such a message, and then the first job of each namespace, up to a limit.
DETAILED_HEAD, DETAILED_AT_MOST = 20, 50
_NO_ROUND = Round()
# Moves and time slices each get this many steps in a cycle. The jobs that they do not reach just wait.
REARRANGING_STEPS = 50_000


def plan(
    snapshot: Snapshot,
    *,
    explain: bool = True,
    explain_queue: bool = True,
    budget: int | None = None,
    so_far: Round = _NO_ROUND,
) -> Plan:
    """Hands out GPUs, starting with the workloads that have the best right to them.

    Without `explain_queue`, blocked jobs are left out of the plan. Without `explain`, waiting notebooks also get only a
    general reason. After `budget` steps the remaining workloads are deferred, and `so_far` of the next cycle must be
    this plan's `round`.
    """
    cycle = _Cycle(with_reverse_anti_affinity(snapshot), explain, budget, so_far)
    cycle.serve_borrowers()
    cycle.serve_claims()
    cycle.serve_pending_notebooks()
    cycle.serve_queue()
    cycle.rearrange()
    cycle.reclaim_excess()
    cycle.hand_out_what_is_left()
    cycle.choose_holder()
    if explain and explain_queue:
        cycle.explain_queue()
    return cycle.finish()


class _Cycle:
    def __init__(self, snapshot: Snapshot, explain: bool, budget: int | None, so_far: Round) -> None:
        self._snapshot, self._plan = snapshot, Plan()
        self._admission = Admission(snapshot, self._plan, {key for key, found in so_far.served.items() if not found})
        self._capacity, self._reservations = self._admission.capacity, self._admission.reservations
        self._node_requests = NodeRequests(snapshot, self._admission, self._plan)
        self._notebooks = NotebookPlanner(self._admission, self._node_requests, self._plan, explain)
        self._borrowing_pods = BorrowingPods(snapshot, self._admission, self._plan)
        self._order = QueueOrder(snapshot, self._capacity)
        self._turns = Turns(self._capacity.steps, budget, so_far)
        self._give_backs = sorted(snapshot.give_back_requests, key=lambda each: (each.lent_since, each.key))
        self._deferred: list[str] = []
        """The keys of the jobs, claims and pending notebooks that got no turn."""

    def serve_borrowers(self) -> None:
        """GPUs that were lent or freed by a preemption go to the job that they were taken for. It is never deferred."""
        borrowers = self._snapshot.borrowers
        first = sorted((job for job in self._snapshot.jobs if job.destination or job.key in borrowers), key=by_age)
        # The nodes that were chosen for a moved or resized job are kept for it in the same way.
        displaced = [job for job in first if job.destination and not self._admission.resume(job)]
        for job in [job for job in first if not job.destination] + displaced:
            self._admission.admit(job)
        for pod in sorted((pod for pod in self._snapshot.borrowing_pods if pod.key in borrowers), key=by_age):
            self._borrowing_pods.admit(pod)

    def serve_claims(self) -> None:
        """Notebooks whose users have claimed their GPUs back come before all new work."""
        for request in self._give_backs:
            if request.claimed and self._turns.take(self._notebooks.claim, request) is None:
                self._plan.notebooks.setdefault(request.key, DEFERRED)
                self._deferred.append(request.key)

    def serve_pending_notebooks(self) -> None:
        """New notebooks are admitted while their quota has room."""
        for pod in sorted(self._snapshot.pending_notebooks, key=lambda pod: (not pod.guaranteed, pod.created, pod.key)):
            # A gated pod that cannot wait, or that asks for no GPUs, needs no search and is never deferred.
            if pod.gated and not (pod.can_wait_at_gate and pod.requirements.requests.get(pod.gpu_resource)):
                self._notebooks.admit_pending(pod)
            elif self._turns.take(self._notebooks.admit_pending, pod) is None:
                self._plan.pending_notebooks[pod.key] = DEFERRED
                self._deferred.append(pod.key)

    def serve_queue(self) -> None:
        """The first blocked job gets a reservation, and the jobs behind it may backfill.

        The pods that may borrow take their turns among the jobs.
        """
        queue = self._blocked()
        for job in self._order.passed_by_guarantees(queue):
            self._reservations.offer(job, nodes=False)
        # These jobs may use room that similar jobs may not: their own reservation, or that of their backfillers.
        singled_out = self._reservations.holders()
        singled_out.update(*[each.backfills for each in self._snapshot.admitted_workloads if each.backfills])
        singled_out.update(self._snapshot.node_requests)
        admit = partial(self._turns.take, self._admit_or_reserve)
        would_gain = partial(self._turns.take, self._admission.would_gain)
        for job in self._order.serve(queue + self._blocked_pods(), admit, would_gain, singled_out):
            self._plan.jobs[job.key] = DEFERRED
            self._deferred.append(job.key)

    def _admit_or_reserve(self, job: PendingWorkload) -> bool:
        if job.foreign:
            return self._borrowing_pods.admit(job)
        if not self._admission.admit(job):
            self._reservations.offer(job)
            # A job that has asked for nodes does not count as refused, so that similar jobs get to ask too.
            return self._node_requests.ask(job)
        if job.may_disturb and isinstance(self._plan.jobs[job.key], Wait) and not self._reservations.on_nodes:
            # Mark it as the holder, or a job behind it could reserve its room and rank first in the next cycle.
            self._plan.reserved = self._plan.reserved or job.key
        return True

    def rearrange(self) -> None:
        """Jobs that are still blocked get room by moves, and then from gangs that have used up their time slice."""
        for kind in () if self._turns.stopped else (Defragmentation, TimeSlices):
            method = kind(self._snapshot, self._admission)
            blocked = [job for job in self._blocked() if job.ready and job.may_disturb and job.preempts]
            admit = partial(_within, self._capacity.steps.budget(REARRANGING_STEPS), method.admit)
            self._order.serve(method.worth_trying(blocked), admit, lambda _: True, self._reservations.holders())
        # The jobs that have just been given room need no new nodes.
        for key in self._plan.node_requests.keys() & self._plan.jobs.keys():
            del self._plan.node_requests[key]

    def _blocked(self) -> list[PendingWorkload]:
        return [job for job in self._snapshot.jobs if job.key not in self._plan.jobs]

    def _blocked_pods(self) -> list[PendingWorkload]:
        answered = self._plan.jobs, self._plan.nominated_nodes
        return [pod for pod in self._snapshot.borrowing_pods if all(pod.key not in each for each in answered)]

    def reclaim_excess(self) -> None:
        """Idle notebooks give up the GPUs that exceed a cap, or that they were asked to give up."""
        for lender in sorted(self._snapshot.lenders, key=lambda each: (not each.save_begun, each.idle_since, each.key)):
            if self._turns.stopped and lender.save_begun:
                # Its save may be for a workload that has been deferred.
                self._plan.notebooks.setdefault(lender.key, DEFERRED)
            elif not isinstance(self._plan.notebooks.get(lender.key), Deferred):
                self._notebooks.reclaim_excess(lender)

    def hand_out_what_is_left(self) -> None:
        """Spare GPUs go to elastic gangs, and then to the notebooks that lent them, unless other work may need them."""
        unclaimed = [request for request in self._give_backs if not request.claimed]
        if self._turns.stopped:
            for request in (*unclaimed, *self._snapshot.movable_notebooks):
                self._plan.notebooks.setdefault(request.key, DEFERRED)
            self._plan.contention = self._snapshot.contention
            return
        demand = Demand(self._snapshot, self._admission, self._plan, self._blocked())
        Growth(self._snapshot, self._admission, self._plan, demand).run()
        self._notebooks.give_back_what_is_left(unclaimed, self._snapshot.movable_notebooks, demand)
        self._plan.contention = demand.remembered()

    def choose_holder(self) -> None:
        """A job keeps the reservation while it waits for loans, preemptions or terminations, or is deferred."""
        result, reservation = self._plan, self._reservations.on_nodes
        holders = (job for job in self._snapshot.jobs if job.reserved and job.may_disturb)
        keeping = (job.key for job in holders if isinstance(result.jobs.get(job.key), Wait | Deferred))
        if reservation and (reservation.job.reserved or not result.reserved):
            result.reserved = reservation.job.key
        result.reserved = next(keeping, result.reserved)

    def explain_queue(self) -> None:
        """Gives each blocked job its reason, and each job that does not start its position."""
        result, jobs = self._plan, self._snapshot.jobs
        usual = _usual(self._snapshot, self._capacity.steps)
        explainer = Explainer(self._capacity, self._admission.candidates, self._reservations, usual)
        queued = [job for job in jobs if isinstance(result.for_job(job.key), Deferred)]
        # A job that lacks only a node that has just gone out of service keeps its place, as the node may be flapping.
        brief = self._turns.explain(explainer.brief_reasons, queued)
        never_fits = {key for key, reason in brief.items() if reason.never_fits}
        # The autoscaler may bring nodes for a job that fits none of the present ones, so that job keeps its place.
        last = () if self._snapshot.policy.autoscaling.enabled else never_fits
        # Jobs that have been given room, and only wait for it to be vacated, are at the front of the queue.
        clearing = [key for key, decision in result.jobs.items() if isinstance(decision, Wait)]
        result.positions = {key: position for position, key in enumerate(clearing, 1)}
        result.positions |= {key: len(clearing) + n for key, n in self._order.positions(queued, last).items()}
        blocked = [job for job in queued if job.key not in result.jobs]
        namespaces: set[str] = set()
        detailed = 0
        for job in sorted(blocked, key=lambda job: result.positions[job.key]):
            if detailed < DETAILED_HEAD or (job.namespace not in namespaces and detailed < DETAILED_AT_MOST):
                result.jobs[job.key] = explainer.why_blocked(job)
                namespaces.add(job.namespace)
                detailed += 1
            else:
                result.jobs[job.key] = brief[job.key].wait if job.key in brief else DEFERRED
            if isinstance(wait := result.jobs[job.key], Wait):
                result.jobs[job.key] = self._node_requests.explain(job, wait)
        result.estimates = estimate_starts(self._snapshot, self._admission, result, never_fits)
        first_of_each = {pod.similarity_key: pod for pod in sorted(self._blocked_pods(), key=by_age, reverse=True)}
        for pod in sorted(first_of_each.values(), key=by_age)[:DETAILED_HEAD]:
            result.jobs[pod.key] = self._borrowing_pods.why_blocked(pod, explainer)
        result.explained = True

    def finish(self) -> Plan:
        result = self._plan
        asked = {each.key for each in self._snapshot.lenders} | {each.key for each in self._give_backs}
        asked |= {each.key for each in self._snapshot.movable_notebooks}
        result.not_resized = asked - result.notebooks.keys()
        result.overstayed = self._admission.candidates.bounds.overstayed()
        result.evictions = self._admission.holds.evictions()
        result.steps, result.round = self._capacity.steps.spent, self._turns.next_round(self._deferred)
        return result


def _within(budget: Budget, admit: Callable[[PendingWorkload], bool], job: PendingWorkload) -> bool | None:
    return None if budget.exhausted else admit(job)


def _usual(snapshot: Snapshot, steps: Steps) -> Feasibility | None:
    """What would fit if every node were in its best recent state, or None if they all are."""
    if snapshot.usual_nodes is None:
        return None
    empty = Snapshot(snapshot.now, snapshot.usual_nodes, quotas=snapshot.quotas, policy=snapshot.policy)
    return Feasibility(ClusterCapacity(empty, steps))

"""Finds the least disruptive room for one job or waiting notebook, and books it."""

from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sublet.planner import wait_messages
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import plus
from sublet.planner.holds import Holds
from sublet.planner.model import (
    AdmittedWorkload,
    Horizon,
    Lender,
    PendingWorkload,
    Plan,
    PodUsage,
    Resize,
    Restart,
    RestartCause,
    Snapshot,
    Start,
    Stay,
    Wait,
)
from sublet.planner.placement import Reservation, allowed_slots, free_slots, place
from sublet.planner.preemption.candidates import Candidate, Candidates
from sublet.planner.preemption.search import PreemptionTargets, find_targets
from sublet.planner.quotas import Shortfall
from sublet.planner.reservation import Reservations

_Choice = tuple[list[Reservation], tuple[str, ...]]
"""The reservations that a job stays out of, and the keys of the jobs in whose reserved room it would then run."""


@dataclass(frozen=True)
class Assignment:
    """The nodes on which a workload can start, and who must make room there first."""

    targets: PreemptionTargets
    free_now: bool
    respected: Sequence[Reservation]
    backfills: tuple[str, ...] = ()
    stale_quota: Shortfall | None = None
    """A ResourceQuota that has room, but whose recorded usage is too high until Kubernetes counts again."""

    @property
    def disturbs(self) -> bool:
        return bool(self.targets.lenders or self.targets.victims)


class Admission:
    """Admits workloads one after another during one cycle, and writes the answers into the plan.

    Inside a trial of `capacity.log`, all of that can be undone, including the answers.
    """

    def __init__(self, snapshot: Snapshot, plan: Plan, searched_in_vain: Container[str] = ()) -> None:
        """No lenders or victims are sought for the keys in `searched_in_vain`, except for the reservation's holder."""
        self._snapshot, self._plan, self._searched_in_vain = snapshot, plan, searched_in_vain
        self.capacity = ClusterCapacity(snapshot)
        self._log = self.capacity.log
        self.candidates = Candidates(snapshot, self.capacity)
        self.reservations = Reservations(snapshot, self.capacity, self.candidates)
        self.holds = Holds(snapshot, self.capacity, plan)

    def admit(self, job: PendingWorkload) -> bool:
        """Books room for a job and records its answer. Returns False if no room can be found or made."""
        assignment = self.find_assignment(job)
        if assignment:
            self.book(job, assignment)
            self.answer(job, assignment)
        return assignment is not None

    def resume(self, job: PendingWorkload) -> bool:
        """Books the nodes that were chosen for a moved or resized job, unless they have been taken meanwhile."""
        capacity, sized = self.capacity, replace(job, workers=len(job.destination))

        def is_free(when: Horizon) -> bool:
            slots = allowed_slots(capacity, sized, when, free_slots(capacity, sized, when))
            enough = all(slots.get(node, 0) >= workers for node, workers in Counter(job.destination).items())
            return enough and not capacity.quotas.shortfall_of(sized, when)

        with self.candidates.bounds.applied_to(job):
            if not is_free(Horizon.AFTER_TERMINATIONS):
                return False
            assignment = Assignment(PreemptionTargets(job.destination), job.ready and is_free(Horizon.NOW), ())
        self.book(sized, assignment)
        self.answer(sized, assignment)
        return True

    def book(self, job: PendingWorkload, assignment: Assignment) -> None:
        """Takes an assignment's room from its lenders and victims, and gives it to the job. The plan is unchanged."""
        self.reservations.release(job)
        self._take(job, assignment)
        now = self._snapshot.now
        pods = tuple(PodUsage(job.namespace, job.title, job.requirements, node) for node in assignment.targets.nodes)
        rights = job.priority, job.preemptible, now + job.time_limit if job.time_limit else None
        workload = AdmittedWorkload(job.key, job.namespace, job.name, pods, now, *rights, grace=job.grace)
        self.capacity.admit(workload, Stay.STAYING if assignment.free_now else Stay.ARRIVING)

    def answer(self, job: PendingWorkload, assignment: Assignment, restarts: Mapping[str, Restart] = {}) -> None:
        """Writes a booked assignment into the plan."""
        nodes = assignment.targets.nodes
        backfills = assignment.backfills + self.candidates.bounds.deadline_promises(job, nodes)
        self._log.put(self._plan.jobs, job.key, self.order(job, assignment, restarts) or Start(nodes, backfills))

    def would_gain(self, job: PendingWorkload) -> bool:
        """Whether a job would get room or a reservation. This changes nothing."""
        with self._log.trial():
            return self.find_assignment(job) is not None or any(self.reservations.propose(job))

    def find_assignment(self, job: PendingWorkload, *, spare_only: bool = False) -> Assignment | None:
        """Tries free GPUs, then those about to be free, those of idle notebooks, of elastic gangs, and of victims.

        Nodes on which the job has failed come after all others, and the node of the latest failure comes last. With
        `spare_only`, and for a foreign pod, no job is disturbed, and no reserved room is used.
        """
        with self.candidates.bounds.applied_to(job):
            return self._with_stale_quota(job, self._cheapest_assignment(job, spare_only or job.foreign))

    def find_among(
        self, job: PendingWorkload, victims: Callable[[PendingWorkload], list[Candidate]]
    ) -> Assignment | None:
        """Makes room for a blocked job by stopping some of the given victims, besides loans and shrinks."""
        candidates, every = self.candidates, self._others_reservations(job)
        with candidates.bounds.applied_to(job):
            if not (offered := victims(job)):
                return None
            offered += candidates.lenders_for(job) + candidates.extra_workers_for(job)
            targets = find_targets(self.capacity, candidates, job.on_other_nodes if job.avoid else job, offered, every)
            return self._with_stale_quota(job, Assignment(targets, False, every)) if targets else None

    def spare_gpus(self, job: PendingWorkload) -> Counter[str]:
        """The GPUs of the job's kind that each node has free or could borrow."""
        free = self.capacity.free(job.gpu_resource)
        spare = Counter({node: free[node] for node in sorted(self.capacity.with_room(job.gpu_resource, 1))})
        for lender in self.candidates.lenders_for(job):
            for node, amounts in lender.frees.items():
                spare[node] += amounts.get(job.gpu_resource, 0)
        self.capacity.steps.spend(1 + len(spare) // 8)
        return spare

    def _others_reservations(self, job: PendingWorkload) -> list[Reservation]:
        return [each for each in self.reservations.against(job.namespace) if each.job.key != job.key]

    def _with_stale_quota(self, job: PendingWorkload, assignment: Assignment | None) -> Assignment | None:
        if assignment is None or assignment.free_now:
            return assignment
        targets = assignment.targets
        short = self.capacity.quotas.recorded_shortfall(job, [*targets.lenders, *targets.victims])
        return replace(assignment, stale_quota=short) if short else assignment

    def _cheapest_assignment(self, job: PendingWorkload, spare_only: bool) -> Assignment | None:
        every = self._others_reservations(job)
        binding = [each for each in self.reservations.binding(job) if not self.reservations.can_backfill(job, each)]
        choices: list[_Choice] = [(every, ())]
        # A job backfills reserved room only if it can run nowhere else.
        if len(binding) < len(every) and not spare_only:
            yields_to = {each.job.key for each in every if each not in binding and not each.job.notebook}
            choices.append((binding, tuple(sorted(yields_to))))
        free, disturbing = self._in_free_room, partial(self._by_disturbing, stops_jobs=not spare_only)
        if not job.avoid:
            return free(job, choices) or disturbing(job, choices)
        elsewhere = job.on_other_nodes
        return (
            free(elsewhere, choices)
            or (disturbing(elsewhere, choices) if job.disturbs_to_avoid else None)
            or _on_avoided_nodes(job, choices, free)
            or (None if job.disturbs_to_avoid else disturbing(elsewhere, choices))
            or _on_avoided_nodes(job, choices, disturbing)
        )

    def _in_free_room(self, job: PendingWorkload, choices: Sequence[_Choice]) -> Assignment | None:
        capacity, binding = self.capacity, choices[-1][0]
        if soon := place(capacity, job, Horizon.AFTER_TERMINATIONS, binding):
            for when in (Horizon.NOW, Horizon.AFTER_TERMINATIONS) if job.ready else (Horizon.AFTER_TERMINATIONS,):
                for respected, backfills in choices:
                    if nodes := (
                        soon
                        if when is Horizon.AFTER_TERMINATIONS and respected is binding
                        else place(capacity, job, when, respected)
                    ):
                        return Assignment(PreemptionTargets(nodes), when is Horizon.NOW, respected, backfills)
        return None

    def _by_disturbing(self, job: PendingWorkload, choices: Sequence[_Choice], stops_jobs: bool) -> Assignment | None:
        capacity, candidates, every = self.capacity, self.candidates, choices[0][0]
        if not job.may_disturb or not (job.ready or job.destination or job.key in self._snapshot.borrowers):
            return None
        if job.key in self._searched_in_vain and not job.reserved:
            return None
        lenders = candidates.lenders_for(job)
        for respected, backfills in choices if lenders else ():
            if targets := find_targets(capacity, candidates, job, lenders, respected):
                return Assignment(targets, False, respected, backfills)
        # No job is stopped for one that would only backfill.
        for offered in candidates.jobs_to_stop_for(job) if stops_jobs else ():
            if targets := find_targets(capacity, candidates, job, lenders + offered, every):
                return Assignment(targets, False, every)
        return None

    def make_room(self, job: PendingWorkload, assignment: Assignment) -> Wait | None:
        """Takes an assignment's room from its lenders and victims, and returns what `order` does."""
        self._take(job, assignment)
        return self.order(job, assignment)

    def _take(self, job: PendingWorkload, assignment: Assignment) -> None:
        targets = assignment.targets
        for lender in targets.lenders:
            self.candidates.take(lender)
        for victim in targets.victims:
            self.candidates.take(victim)
        self.reservations.count(job, targets.nodes, assignment.respected)

    def order(self, job: PendingWorkload, assignment: Assignment, restarts: Mapping[str, Restart] = {}) -> Wait | None:
        """Orders the assignment's loans and preemptions. `restarts` has the victims that are not preempted outright.

        Returns what the job waits for, or None if its room is free now.
        """
        targets, short = assignment.targets, assignment.stale_quota
        # Nothing is restarted or preempted until every lender has saved, because any of the saves may still fail,
        # until a dry run has shown that every victim can start again, and until no Pending pod could take the room.
        uncleared = {victim.part_of or victim.key for victim in targets.victims if not victim.dry_run_fresh}
        if uncleared:
            self._log.assign(self._plan, "victims_to_check", self._plan.victims_to_check | uncleared)
        held = self._hold(job, assignment)
        go = held and job.dry_run_fresh and not (short or uncleared) and all(each.saved for each in targets.lenders)
        for lender in targets.lenders:
            self._log.put(self._plan.notebooks, lender.key, Resize(lender.shrunk, lender.node, go, borrower=job))
        restarts = {
            **restarts,
            **{gang: self._shrink(gang) for gang in {each.part_of for each in targets.victims} if gang},
        }
        for key in dict.fromkeys(victim.part_of or victim.key for victim in targets.victims) if go else ():
            self._log.put(self._plan.victims, key, self._plan.victims.get(key, job))
            if key in restarts:
                self._log.put(self._plan.restarts, key, restarts[key])
        if short:
            return replace(wait_messages.awaiting_recount(short), borrowing=assignment.disturbs)
        if assignment.disturbs:
            return wait_messages.awaiting_room(job, targets, restarts)
        return None if assignment.free_now else wait_messages.awaiting_exits()

    def _hold(self, job: PendingWorkload, assignment: Assignment) -> bool:
        """Protects the room of a job and of its lenders' next pods. Returns whether that protection is in force."""
        nodes = assignment.targets.nodes
        has_disturbed = assignment.disturbs or job.destination or job.key in self._snapshot.borrowers
        # Among foreign pods that only wait for others to stop, kube-scheduler is left to choose.
        if assignment.free_now or not (has_disturbed or (job.ready and not job.foreign)):
            # A pending notebook's pod exists, and takes over its hold once the room is free.
            self.holds.keep(job.key, () if job.notebook else nodes)
            return True
        protect, requests = self.holds.protect, job.requirements.requests
        claim = job.notebook and job.preempts
        held = [
            protect(job.key, node, plus({}, requests, workers), job.priority, claim=claim)
            for node, workers in Counter(nodes).items()
        ]
        return all(held + [self.hold_for(lender, job.key) for lender in assignment.targets.lenders])

    def hold_for(self, lender: Lender, borrower: str = "") -> bool:
        """Protects the room of a lender's next pod. Returns whether that protection is in force."""
        return self.holds.protect(lender.key, lender.node, lender.shrunk.requests, lender.priority, besides=borrower)

    def _shrink(self, gang: str) -> Restart:
        remaining = self.capacity.admitted_workloads[gang].pods
        return Restart(RestartCause.SHRINK, tuple(pod.node for pod in remaining if pod.node))


def _on_avoided_nodes(
    job: PendingWorkload,
    choices: Sequence[_Choice],
    find: Callable[[PendingWorkload, Sequence[_Choice]], Assignment | None],
) -> Assignment | None:
    """Finds an assignment that uses as few avoided nodes as it can. It first tries to leave out the latest to fail."""
    assignment, left_out = find(replace(job, avoid=()), choices), list[str]()
    for node in reversed(list(job.avoid)) if assignment else ():
        if assignment and node in assignment.targets.nodes:
            other = find(replace(job, avoid=(*left_out, node)).on_other_nodes, choices)
            if other is None:
                continue
            assignment = other
        left_out.append(node)
    return assignment

"""Finds the least disruptive room for one job or waiting notebook, and books it."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

from sublet.planner import wait_messages
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.model import (
    AdmittedWorkload,
    Horizon,
    PendingWorkload,
    Plan,
    PodUsage,
    Resize,
    Snapshot,
    Start,
    Stay,
    Wait,
)
from sublet.planner.placement import Reservation, place
from sublet.planner.preemption.candidates import Candidates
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

    def admit(self, job: PendingWorkload) -> bool:
        """Books room for a job and records its answer. Returns False if no room can be found or made."""
        assignment = self.find_assignment(job)
        if assignment is None:
            return False
        self.reservations.release(job)
        wait = self.make_room(job, assignment)
        now, nodes = self._snapshot.now, assignment.targets.nodes
        pods = tuple(PodUsage(job.namespace, job.title, job.requirements, node) for node in nodes)
        ends_by = now + job.time_limit if job.time_limit else None
        workload = AdmittedWorkload(job.key, job.namespace, job.name, pods, now, job.priority, job.preemptible, ends_by)
        self.capacity.admit(workload, Stay.STAYING if assignment.free_now else Stay.ARRIVING)
        self._log.put(self._plan.jobs, job.key, wait or Start(nodes, assignment.backfills))
        return True

    def would_gain(self, job: PendingWorkload) -> bool:
        """Whether a job would get room or a reservation. This changes nothing."""
        with self._log.trial():
            return self.find_assignment(job) is not None or any(self.reservations.propose(job))

    def find_assignment(self, job: PendingWorkload) -> Assignment | None:
        """Tries free GPUs, then those about to be free, then those of idle notebooks, then those of preemptible jobs.

        Nodes on which the job has failed come after all others, and the node of the latest failure comes last.
        """
        assignment = self._cheapest_assignment(job)
        if assignment is None or assignment.free_now:
            return assignment
        targets = assignment.targets
        short = self.capacity.quotas.recorded_shortfall(job, [*targets.lenders, *targets.victims])
        return replace(assignment, stale_quota=short) if short else assignment

    def _cheapest_assignment(self, job: PendingWorkload) -> Assignment | None:
        every = [each for each in self.reservations.against(job.namespace) if each.job.key != job.key]
        binding = [each for each in self.reservations.binding(job) if not self.reservations.can_backfill(job, each)]
        choices: list[_Choice] = [(every, ())]
        # A job backfills reserved room only if it can run nowhere else.
        if len(binding) < len(every):
            yields_to = {each.job.key for each in every if each not in binding and not each.job.notebook}
            choices.append((binding, tuple(sorted(yields_to))))
        if not job.avoid:
            return self._in_free_room(job, choices) or self._by_disturbing(job, choices)
        free, disturbing, elsewhere = self._in_free_room, self._by_disturbing, job.on_other_nodes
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

    def _by_disturbing(self, job: PendingWorkload, choices: Sequence[_Choice]) -> Assignment | None:
        capacity, candidates, every = self.capacity, self.candidates, choices[0][0]
        if not job.may_disturb or not (job.ready or job.key in self._snapshot.borrowers):
            return None
        if job.key in self._searched_in_vain and not job.reserved:
            return None
        lenders = candidates.lenders_for(job)
        for respected, backfills in choices if lenders else ():
            if targets := find_targets(capacity, candidates, job, lenders, respected):
                return Assignment(targets, False, respected, backfills)
        # No job is preempted for one that would only backfill.
        if (victims := candidates.victims_for(job)) and (
            targets := find_targets(capacity, candidates, job, lenders + victims, every)
        ):
            return Assignment(targets, False, every)
        return None

    def make_room(self, job: PendingWorkload, assignment: Assignment) -> Wait | None:
        """Orders the assignment's loans and preemptions.

        Returns what the job waits for, or None if its room is free now.
        """
        targets, short = assignment.targets, assignment.stale_quota
        # Nothing is restarted or preempted until every lender has saved, because any of the saves may still fail, and
        # until a dry run has shown that every victim can start again.
        uncleared = {victim.key for victim in targets.victims if not victim.dry_run_fresh}
        if uncleared:
            self._log.assign(self._plan, "victims_to_check", self._plan.victims_to_check | uncleared)
        go = job.dry_run_fresh and not (short or uncleared) and all(lender.saved for lender in targets.lenders)
        for lender in targets.lenders:
            self.candidates.take(lender)
            self._log.put(self._plan.notebooks, lender.key, Resize(lender.shrunk, lender.node, go, borrower=job))
        for victim in targets.victims:
            self.candidates.take(victim)
            if go:
                self._log.put(self._plan.victims, victim.key, job)
        self.reservations.count(job, targets.nodes, assignment.respected)
        if short:
            return replace(wait_messages.awaiting_recount(short), borrowing=assignment.disturbs)
        if assignment.disturbs:
            return wait_messages.awaiting_room(job, targets)
        return None if assignment.free_now else wait_messages.awaiting_exits()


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

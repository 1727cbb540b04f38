"""Finds room for one job or one waiting notebook, cheapest first, and books it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sublet.planner import reasons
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
from sublet.planner.preemption.search import PreemptionTargets, find_room
from sublet.planner.reservation import Reservations

_Choice = tuple[list[Reservation], tuple[str, ...]]
"""The holds that a job keeps clear of, and the jobs in whose reserved room it then runs."""


@dataclass(frozen=True)
class Assignment:
    """A way for a job to start."""

    room: PreemptionTargets
    free_now: bool
    respected: Sequence[Reservation]
    backfills: tuple[str, ...] = ()

    @property
    def disturbs(self) -> bool:
        return bool(self.room.lenders or self.room.victims)


class Admission:
    """Good for one cycle."""

    def __init__(self, snapshot: Snapshot, plan: Plan) -> None:
        self._snapshot, self._plan = snapshot, plan
        self.capacity = ClusterCapacity(snapshot)
        self.sources = Candidates(snapshot, self.capacity)
        self.reservations = Reservations(snapshot, self.capacity, self.sources)

    def admit(self, job: PendingWorkload) -> bool:
        """False if there is no way for it to start."""
        way = self.find_way(job)
        if way is None:
            return False
        self.reservations.release(job)
        wait = self.make_room(job, way)
        now, nodes = self._snapshot.now, way.room.nodes
        pods = tuple(PodUsage(job.namespace, job.title, job.requirements, node) for node in nodes)
        ends_by = now + job.time_limit if job.time_limit else None
        workload = AdmittedWorkload(job.key, job.namespace, job.name, pods, now, job.priority, job.preemptible, ends_by)
        self.capacity.admit(workload, Stay.STAYING if way.free_now else Stay.ARRIVING)
        self._plan.jobs[job.key] = wait or Start(nodes, way.backfills)
        return True

    def find_way(self, job: PendingWorkload) -> Assignment | None:
        """Free GPUs, then those about to be free, then those of idle notebooks, then those of preemptible jobs.

        Nodes on which the job has failed come after all others, and the latest of them last.
        """
        every = [hold for hold in self.reservations.against(job.namespace) if hold.job.key != job.key]
        firm = [hold for hold in self.reservations.binding(job) if not self.reservations.can_backfill(job, hold)]
        choices: list[_Choice] = [(every, ())]
        if len(firm) < len(every):  # it runs in the gap only if it can run nowhere else
            yields_to = {hold.job.key for hold in every if hold not in firm and not hold.job.notebook}
            choices.append((firm, tuple(sorted(yields_to))))
        if not job.avoid:
            return self._in_free_room(job, choices) or self._by_disturbing(job, choices)
        free, disturbing = self._in_free_room, self._by_disturbing
        return (
            free(job.elsewhere, choices)
            or (disturbing(job.elsewhere, choices) if job.disturbs_to_avoid else None)
            or _on_avoided_nodes(job, choices, free)
            or (None if job.disturbs_to_avoid else disturbing(job.elsewhere, choices))
            or _on_avoided_nodes(job, choices, disturbing)
        )

    def _in_free_room(self, job: PendingWorkload, choices: Sequence[_Choice]) -> Assignment | None:
        capacity, firm = self.capacity, choices[-1][0]
        if soon := place(capacity, job, Horizon.AFTER_TERMINATIONS, firm):
            for when in (Horizon.NOW, Horizon.AFTER_TERMINATIONS) if job.ready else (Horizon.AFTER_TERMINATIONS,):
                for respected, backfills in choices:
                    if nodes := (
                        soon
                        if when is Horizon.AFTER_TERMINATIONS and respected is firm
                        else place(capacity, job, when, respected)
                    ):
                        return Assignment(PreemptionTargets(nodes), when is Horizon.NOW, respected, backfills)
        return None

    def _by_disturbing(self, job: PendingWorkload, choices: Sequence[_Choice]) -> Assignment | None:
        capacity, sources, every = self.capacity, self.sources, choices[0][0]
        if not job.may_disturb or not (job.ready or job.key in self._snapshot.borrowers):
            return None
        lenders = sources.lenders_for(job)
        for respected, backfills in choices:
            if room := find_room(capacity, sources, job, lenders, respected):
                return Assignment(room, False, respected, backfills)
        # No job is preempted for one that would only run in a gap.
        if (victims := sources.victims_for(job)) and (
            room := find_room(capacity, sources, job, lenders + victims, every)
        ):
            return Assignment(room, False, every)
        return None

    def make_room(self, job: PendingWorkload, way: Assignment) -> Wait | None:
        """Returns what the job waits for, unless its room is free now."""
        room = way.room
        short = None if way.free_now else self.capacity.quotas.recorded_shortfall(job, [*room.lenders, *room.victims])
        # Nobody is disturbed until all the notebooks have saved, because any of them may yet turn out unable to.
        # Nor until it is known that every victim can come back.
        uncleared = {victim.key for victim in room.victims if not victim.cleared}
        self._plan.victims_to_clear |= uncleared
        go = job.cleared and not (short or uncleared) and all(lender.saved for lender in room.lenders)
        for lender in room.lenders:
            self.sources.take(lender)
            self._plan.notebooks[lender.key] = Resize(lender.shrunk, lender.node, go, borrower=job)
        for victim in room.victims:
            self.sources.take(victim)
            if go:
                self._plan.victims[victim.key] = job
        self.reservations.count(job, room.nodes, way.respected)
        if short:
            return replace(reasons.awaiting_recount(short), borrowing=way.disturbs)
        if way.disturbs:
            return reasons.awaiting_room(job, room)
        return None if way.free_now else reasons.awaiting_exits()


def _on_avoided_nodes(
    job: PendingWorkload,
    choices: Sequence[_Choice],
    find: Callable[[PendingWorkload, Sequence[_Choice]], Assignment | None],
) -> Assignment | None:
    """Leaves out as many of the nodes as it can, beginning with the latest to fail."""
    way, left_out = find(replace(job, avoid=()), choices), list[str]()
    for node in reversed(list(job.avoid)) if way else ():
        if way and node in way.room.nodes:
            other = find(replace(job, avoid=(*left_out, node)).elsewhere, choices)
            if other is None:
                continue
            way = other
        left_out.append(node)
    return way

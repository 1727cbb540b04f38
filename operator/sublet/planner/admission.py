"""Finds room for one job or one waiting notebook, cheapest first, and books it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sublet.planner import reasons
from sublet.planner.capacity import Ledger
from sublet.planner.model import Job, Occupant, Plan, Resize, Runner, Snapshot, Start, Stay, Wait, When
from sublet.planner.placement import Hold, place
from sublet.planner.preemption.candidates import Sources
from sublet.planner.preemption.search import Room, find_room
from sublet.planner.reservation import Reservations

_Choice = tuple[list[Hold], tuple[str, ...]]
"""The holds that a job keeps clear of, and the jobs in whose reserved room it then runs."""


@dataclass(frozen=True)
class Way:
    """A way for a job to start."""

    room: Room
    free_now: bool
    minding: Sequence[Hold]
    backfills: tuple[str, ...] = ()

    @property
    def disturbs(self) -> bool:
        return bool(self.room.lenders or self.room.victims)


class Admission:
    """Good for one cycle."""

    def __init__(self, snapshot: Snapshot, plan: Plan) -> None:
        self._snapshot, self._plan = snapshot, plan
        self.ledger = Ledger(snapshot)
        self.sources = Sources(snapshot, self.ledger)
        self.reservations = Reservations(snapshot, self.ledger, self.sources)

    def admit(self, job: Job) -> bool:
        """False if there is no way for it to start."""
        way = self.find_way(job)
        if way is None:
            return False
        self.reservations.release(job)
        wait = self.make_room(job, way)
        now, nodes = self._snapshot.now, way.room.nodes
        pods = tuple(Occupant(job.namespace, job.title, job.shape, node) for node in nodes)
        ends_by = now + job.time_limit if job.time_limit else None
        runner = Runner(job.key, job.namespace, job.name, pods, now, job.priority, job.preemptible, ends_by)
        self.ledger.admit(runner, Stay.STAYING if way.free_now else Stay.ARRIVING)
        self._plan.jobs[job.key] = wait or Start(nodes, way.backfills)
        return True

    def find_way(self, job: Job) -> Way | None:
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

    def _in_free_room(self, job: Job, choices: Sequence[_Choice]) -> Way | None:
        ledger, firm = self.ledger, choices[-1][0]
        if soon := place(ledger, job, When.SOON, firm):
            for when in (When.NOW, When.SOON) if job.ready else (When.SOON,):
                for minding, backfills in choices:
                    if nodes := (soon if when is When.SOON and minding is firm else place(ledger, job, when, minding)):
                        return Way(Room(nodes), when is When.NOW, minding, backfills)
        return None

    def _by_disturbing(self, job: Job, choices: Sequence[_Choice]) -> Way | None:
        ledger, sources, every = self.ledger, self.sources, choices[0][0]
        if not job.may_disturb or not (job.ready or job.key in self._snapshot.borrowers):
            return None
        lenders = sources.lenders_for(job)
        for minding, backfills in choices:
            if room := find_room(ledger, sources, job, lenders, minding):
                return Way(room, False, minding, backfills)
        # No job is preempted for one that would only run in a gap.
        if (victims := sources.victims_for(job)) and (
            room := find_room(ledger, sources, job, lenders + victims, every)
        ):
            return Way(room, False, every)
        return None

    def make_room(self, job: Job, way: Way) -> Wait | None:
        """Returns what the job waits for, unless its room is free now."""
        room = way.room
        short = None if way.free_now else self.ledger.quotas.recorded_shortfall(job, [*room.lenders, *room.victims])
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
        self.reservations.count(job, room.nodes, way.minding)
        if short:
            return replace(reasons.awaiting_recount(short), borrowing=way.disturbs)
        if way.disturbs:
            return reasons.awaiting_room(job, room)
        return None if way.free_now else reasons.awaiting_exits()


def _on_avoided_nodes(
    job: Job, choices: Sequence[_Choice], find: Callable[[Job, Sequence[_Choice]], Way | None]
) -> Way | None:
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

"""Finds the cheapest notebooks and jobs whose room would let a job start, disturbing none in vain."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import Resources, available, plus
from sublet.planner.foreign_pods import foreign_pods_for, usurper
from sublet.planner.model import AdmittedWorkload, Horizon, Lender, PendingWorkload
from sublet.planner.placement import Reservation, arrange, free_slots, slots_in, usable, within
from sublet.planner.preemption.candidates import Candidate, Candidates
from sublet.planner.topology import Slots, Topology

# Up to this many candidates, every combination that could be cheaper is tried.
EXACT_UP_TO = 10


@dataclass(frozen=True)
class PreemptionTargets:
    nodes: tuple[str, ...]
    lenders: tuple[Lender, ...] = ()
    victims: tuple[AdmittedWorkload, ...] = ()


def find_room(
    capacity: ClusterCapacity,
    sources: Candidates,
    job: PendingWorkload,
    candidates: Sequence[Candidate],
    holds: Sequence[Reservation],
) -> PreemptionTargets | None:
    if not candidates or not within(capacity, job, holds) or not _enough_gpus(capacity, job, candidates, holds):
        return None
    search = _Search(capacity, sources, job, holds)
    candidates = [source for source in candidates if search.could_help(source) and sources.can_return(source.target)]
    if not search.conceivable(candidates):
        return None
    candidates.sort(key=lambda source: (source.cost, source.target.key))
    chosen = search.greedy(candidates)
    if not chosen and job.requirements.pod_rules:  # it may gain nothing until several pods on different nodes have gone
        chosen = search.all_that_are_needed(candidates)
    if len(candidates) <= EXACT_UP_TO:
        chosen = search.exact(candidates, chosen)
    if not chosen:
        return None
    chosen = search.lend_no_more_than_needed(chosen)
    nodes = arrange(capacity, job, search.slots(chosen))
    assert nodes
    targets = [source.target for source in chosen]
    return PreemptionTargets(
        nodes,
        tuple(g for g in targets if isinstance(g, Lender)),
        tuple(g for g in targets if isinstance(g, AdmittedWorkload)),
    )


def _enough_gpus(
    capacity: ClusterCapacity, job: PendingWorkload, candidates: Sequence[Candidate], holds: Sequence[Reservation]
) -> bool:
    """Whether all the candidates together would do, if only GPUs counted. This quick look ends most searches."""
    resource = job.gpu_resource
    if (each := job.requirements.requests.get(resource, 0)) <= 0:
        return True
    free = capacity.free(resource)
    gpus = {name: free[name] for name in capacity.with_room(resource, each)}
    for source in candidates:
        for name, amounts in source.frees.items():
            if name in free:
                gpus[name] = gpus.get(name, free[name]) + amounts.get(resource, 0)
    for hold in holds:
        for name in hold.nodes.keys() & gpus.keys():
            gpus[name] = min(gpus[name], hold.nodes[name].get(resource, 0))
    return sum([number // each for number in gpus.values() if number >= each]) >= job.workers


def _cost(chosen: Iterable[Candidate]) -> int:
    return sum(source.cost for source in chosen)


class _Search:
    def __init__(
        self, capacity: ClusterCapacity, sources: Candidates, job: PendingWorkload, holds: Sequence[Reservation]
    ) -> None:
        self._capacity, self._sources, self._job, self._holds = capacity, sources, job, holds
        self._open = capacity.open_to(job.requirements)
        self._free = free_slots(capacity, job, Horizon.AFTER_TERMINATIONS, holds)
        self._topology = Topology(capacity, job, Horizon.AFTER_TERMINATIONS) if job.requirements.pod_rules else None
        self._owed = {
            key: -spare for key, spare in capacity.quotas.spare(job, Horizon.AFTER_TERMINATIONS).items() if spare < 0
        }

    def could_help(self, source: Candidate) -> bool:
        if self._topology and self._topology.depends_on(source.target.neighbors):
            return False
        if not self._open.keys().isdisjoint(source.frees) or self._refunds_us(source):
            return True
        return self._topology is not None and self._topology.selects_any(source.target.neighbors)

    def conceivable(self, candidates: Sequence[Candidate]) -> bool:
        return self._unpaid(candidates) == 0 and usable(self._job, self.slots(candidates, False)) >= self._job.workers

    def slots(self, chosen: Sequence[Candidate], mind_foreign_pods: bool = True) -> Slots:
        capacity, job = self._capacity, self._job
        rooms: dict[str, Resources] = {}
        for source in chosen:
            for name, amounts in source.frees.items():
                if name in self._open:
                    rooms[name] = plus(
                        rooms.get(name) or capacity.room(self._open[name], Horizon.AFTER_TERMINATIONS), amounts
                    )
        slots, growing = dict(self._free), [source for source in chosen if source.takes]
        for name, room in rooms.items():
            # A lender's next pod can need more of something than its last, and those of several must fit together.
            if growing and any(available(room, r) < 0 for each in growing if name in each.frees for r in each.takes):
                room = {}
            elif mind_foreign_pods and capacity.foreign_pods:
                room = self._left_by_foreign_pods(name, room, chosen)
            slots[name] = slots_in(job, name, room, self._holds)
        if self._topology:
            return self._topology.narrow(slots, [pod for source in chosen for pod in source.target.neighbors])
        return slots

    def _left_by_foreign_pods(self, name: str, room: Resources, chosen: Sequence[Candidate]) -> Resources:
        """A lender's own room is free too while it restarts, which can let in a pod that needs more."""
        capacity, node, widest = self._capacity, self._capacity.nodes[name], room
        lenders = [each.target for each in chosen if isinstance(each.target, Lender) and each.target.node == name]
        restarting = [lender for lender in lenders if not lender.stops]
        for lender in restarting:
            widest = plus(widest, lender.shrunk.requests)
        if restarting and usurper(capacity, node, widest, [], [lender.shrunk for lender in restarting]):
            return {}
        for foreign_pod in foreign_pods_for(capacity, node, widest):
            room = plus(room, foreign_pod.requirements.requests, -1)
        return room

    def greedy(self, candidates: Sequence[Candidate]) -> list[Candidate] | None:
        """Buys workers' places at the best price, then room in the quotas, then spares whoever is not needed."""
        chosen: list[Candidate] = []
        while (placed := self._placed(chosen)) < self._job.workers:
            step = self._best_step(chosen, placed, candidates)
            if not step:
                return None
            chosen += step
        for source in candidates if self._owed else ():
            more = [*chosen, source]
            helps = source not in chosen and self._unpaid(more) < self._unpaid(chosen)
            if helps and self._sources.allowed(more) and self._placed(more) == self._job.workers:
                chosen = more
        return None if self._unpaid(chosen) else self._without_the_needless(chosen)

    def all_that_are_needed(self, candidates: Sequence[Candidate]) -> list[Candidate] | None:
        chosen: list[Candidate] = []
        for source in candidates:
            chosen += [source] if self._sources.allowed([*chosen, source]) else []
            if self._enough(chosen):
                return self._without_the_needless(chosen)
        return None

    def _without_the_needless(self, chosen: list[Candidate]) -> list[Candidate]:
        for source in sorted(chosen, key=lambda source: -source.cost):
            if self._enough(others := [other for other in chosen if other is not source]):
                chosen = others
        return chosen

    def _best_step(
        self, chosen: list[Candidate], placed: int, candidates: Sequence[Candidate]
    ) -> list[Candidate] | None:
        """Tries each candidate together with the cheaper ones on its nodes."""
        cheaper: dict[str, list[Candidate]] = defaultdict(list)
        best, best_price, missing = None, 0, self._job.workers - placed
        for source in candidates:
            if best and source.cost // missing >= best_price:
                break
            if source in chosen:
                continue
            for name in source.frees:
                step = [source]
                for other in cheaper[name]:
                    step += [other] if self._sources.allowed([*chosen, *step, other]) else []
                cheaper[name].append(source)
                reached = self._placed(chosen + step)
                if reached <= placed or not self._sources.allowed(chosen + step):
                    continue
                for other in reversed(step[1:]):
                    if self._placed(chosen + (fewer := [each for each in step if each is not other])) >= reached:
                        step = fewer
                price = _cost(step) // (reached - placed)
                if best is None or price < best_price:
                    best, best_price = step, price
        return best

    def exact(self, candidates: Sequence[Candidate], best: list[Candidate] | None) -> list[Candidate] | None:
        def extend(chosen: list[Candidate], start: int) -> None:
            nonlocal best
            for index in range(start, len(candidates)):
                more = [*chosen, candidates[index]]
                if best and _cost(more) >= _cost(best):
                    return  # the rest cost more still
                if self._sources.allowed(more):
                    if self._enough(more):
                        best = more
                    else:
                        extend(more, index + 1)

        extend([], 0)
        return best

    def lend_no_more_than_needed(self, chosen: list[Candidate]) -> list[Candidate]:
        for index, source in enumerate(tuple(chosen)):
            if isinstance(lender := source.target, Lender):
                chosen[index] = self._least_loan(lender, chosen[:index] + chosen[index + 1 :])
        return chosen

    def _least_loan(self, lender: Lender, others: list[Candidate]) -> Candidate:
        def will_do(gpus: int) -> bool:
            less = lender.lending(gpus)
            return self._enough([*others, Candidate.of(less)]) and not self._sources.hindrance(less)

        least = max(1, lender.surrenders)
        return Candidate.of(lender.lending(least + bisect_left(range(least, lender.gpus), True, key=will_do)))

    def _enough(self, chosen: Sequence[Candidate]) -> bool:
        return not self._unpaid(chosen) and self._placed(chosen) == self._job.workers

    def _placed(self, chosen: Sequence[Candidate]) -> int:
        placed = min(usable(self._job, self.slots(chosen)), self._job.workers)
        return 0 if self._job.confined_by and placed < self._job.workers else placed

    def _refunds_us(self, source: Candidate) -> bool:
        return bool(self._owed) and source.target.namespace == self._job.namespace

    def _unpaid(self, chosen: Sequence[Candidate]) -> int:
        """By how much the job would still exceed its quotas."""
        if not self._owed:
            return 0
        refunds = [self._capacity.quotas.refunds_of(source.target) for source in chosen if self._refunds_us(source)]
        return sum(max(0, owed - sum(each.get(key, 0) for each in refunds)) for key, owed in self._owed.items())

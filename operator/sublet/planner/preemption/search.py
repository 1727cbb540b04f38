"""Finds the cheapest notebooks and jobs whose room would let a job start, disturbing none in vain."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import Resources, available, plus
from sublet.planner.foreign_pods import displacing_pod, foreign_pods_for
from sublet.planner.model import AdmittedWorkload, Horizon, Lender, PendingWorkload
from sublet.planner.placement import Reservation, arrange, free_slots, reserved_quota_allows, slots_in, usable
from sublet.planner.preemption.candidates import Candidate, Candidates
from sublet.planner.topology import Slots, Topology

# Up to this many candidates, every combination that could be cheaper is tried.
EXACT_UP_TO = 10


@dataclass(frozen=True)
class PreemptionTargets:
    nodes: tuple[str, ...]
    lenders: tuple[Lender, ...] = ()
    victims: tuple[AdmittedWorkload, ...] = ()


def find_targets(
    capacity: ClusterCapacity,
    candidates: Candidates,
    job: PendingWorkload,
    offered: Sequence[Candidate],
    respected: Sequence[Reservation],
) -> PreemptionTargets | None:
    if (
        not offered
        or not reserved_quota_allows(capacity, job, respected)
        or not _enough_gpus(capacity, job, offered, respected)
    ):
        return None
    search = _Search(capacity, candidates, job, respected)
    offered = [
        candidate for candidate in offered if search.could_help(candidate) and candidates.can_return(candidate.target)
    ]
    if not search.conceivable(offered):
        return None
    offered.sort(key=lambda candidate: (candidate.cost, candidate.target.key))
    chosen = search.greedy(offered)
    if not chosen and job.requirements.pod_rules:  # it may gain nothing until several pods on different nodes have gone
        chosen = search.all_that_are_needed(offered)
    if len(offered) <= EXACT_UP_TO:
        chosen = search.exact(offered, chosen)
    if not chosen:
        return None
    chosen = search.lend_no_more_than_needed(chosen)
    nodes = arrange(capacity, job, search.slots(chosen))
    assert nodes
    targets = [candidate.target for candidate in chosen]
    return PreemptionTargets(
        nodes,
        tuple(g for g in targets if isinstance(g, Lender)),
        tuple(g for g in targets if isinstance(g, AdmittedWorkload)),
    )


def _enough_gpus(
    capacity: ClusterCapacity, job: PendingWorkload, offered: Sequence[Candidate], respected: Sequence[Reservation]
) -> bool:
    """Whether all the candidates together would be enough if only GPUs counted. This quick check ends most searches."""
    resource = job.gpu_resource
    if (each := job.requirements.requests.get(resource, 0)) <= 0:
        return True
    free = capacity.free(resource)
    gpus = {name: free[name] for name in capacity.with_room(resource, each)}
    for candidate in offered:
        for name, amounts in candidate.frees.items():
            if name in free:
                gpus[name] = gpus.get(name, free[name]) + amounts.get(resource, 0)
    for reservation in respected:
        for name in reservation.nodes.keys() & gpus.keys():
            gpus[name] = min(gpus[name], reservation.nodes[name].get(resource, 0))
    return sum([number // each for number in gpus.values() if number >= each]) >= job.workers


def _cost(chosen: Iterable[Candidate]) -> int:
    return sum(candidate.cost for candidate in chosen)


class _Search:
    def __init__(
        self, capacity: ClusterCapacity, candidates: Candidates, job: PendingWorkload, respected: Sequence[Reservation]
    ) -> None:
        self._capacity, self._candidates, self._job, self._respected = capacity, candidates, job, respected
        self._eligible = capacity.eligible_nodes(job.requirements)
        self._free = free_slots(capacity, job, Horizon.AFTER_TERMINATIONS, respected)
        self._topology = Topology(capacity, job, Horizon.AFTER_TERMINATIONS) if job.requirements.pod_rules else None
        self._owed = {
            key: -spare for key, spare in capacity.quotas.spare(job, Horizon.AFTER_TERMINATIONS).items() if spare < 0
        }

    def could_help(self, candidate: Candidate) -> bool:
        if self._topology and self._topology.depends_on(candidate.target.neighbors):
            return False
        if not self._eligible.keys().isdisjoint(candidate.frees) or self._refunds_us(candidate):
            return True
        return self._topology is not None and self._topology.selects_any(candidate.target.neighbors)

    def conceivable(self, offered: Sequence[Candidate]) -> bool:
        return self._unpaid(offered) == 0 and usable(self._job, self.slots(offered, False)) >= self._job.workers

    def slots(self, chosen: Sequence[Candidate], mind_foreign_pods: bool = True) -> Slots:
        capacity, job = self._capacity, self._job
        rooms: dict[str, Resources] = {}
        for candidate in chosen:
            for name, amounts in candidate.frees.items():
                if name in self._eligible:
                    rooms[name] = plus(
                        rooms.get(name) or capacity.room(self._eligible[name], Horizon.AFTER_TERMINATIONS), amounts
                    )
        slots, growing = dict(self._free), [candidate for candidate in chosen if candidate.takes]
        for name, room in rooms.items():
            # A lender's next pod can need more of something than its last, and those of several must fit together.
            if growing and any(available(room, r) < 0 for each in growing if name in each.frees for r in each.takes):
                room = {}
            elif mind_foreign_pods and capacity.foreign_pods:
                room = self._left_by_foreign_pods(name, room, chosen)
            slots[name] = slots_in(job, name, room, self._respected)
        if self._topology:
            return self._topology.narrow(slots, [pod for candidate in chosen for pod in candidate.target.neighbors])
        return slots

    def _left_by_foreign_pods(self, name: str, room: Resources, chosen: Sequence[Candidate]) -> Resources:
        """A lender's own room is free too while it restarts, which can let in a pod that needs more."""
        capacity, node, widest = self._capacity, self._capacity.nodes[name], room
        lenders = [each.target for each in chosen if isinstance(each.target, Lender) and each.target.node == name]
        restarting = [lender for lender in lenders if not lender.stops]
        for lender in restarting:
            widest = plus(widest, lender.shrunk.requests)
        if restarting and displacing_pod(capacity, node, widest, [], [lender.shrunk for lender in restarting]):
            return {}
        for foreign_pod in foreign_pods_for(capacity, node, widest):
            room = plus(room, foreign_pod.requirements.requests, -1)
        return room

    def greedy(self, offered: Sequence[Candidate]) -> list[Candidate] | None:
        """Buys workers' places at the best price, then room in the quotas, then spares whoever is not needed."""
        chosen: list[Candidate] = []
        while (placed := self._placed(chosen)) < self._job.workers:
            step = self._best_step(chosen, placed, offered)
            if not step:
                return None
            chosen += step
        for candidate in offered if self._owed else ():
            more = [*chosen, candidate]
            helps = candidate not in chosen and self._unpaid(more) < self._unpaid(chosen)
            if helps and self._candidates.allowed(more) and self._placed(more) == self._job.workers:
                chosen = more
        return None if self._unpaid(chosen) else self._without_the_needless(chosen)

    def all_that_are_needed(self, offered: Sequence[Candidate]) -> list[Candidate] | None:
        chosen: list[Candidate] = []
        for candidate in offered:
            chosen += [candidate] if self._candidates.allowed([*chosen, candidate]) else []
            if self._enough(chosen):
                return self._without_the_needless(chosen)
        return None

    def _without_the_needless(self, chosen: list[Candidate]) -> list[Candidate]:
        for candidate in sorted(chosen, key=lambda candidate: -candidate.cost):
            if self._enough(others := [other for other in chosen if other is not candidate]):
                chosen = others
        return chosen

    def _best_step(self, chosen: list[Candidate], placed: int, offered: Sequence[Candidate]) -> list[Candidate] | None:
        """Tries each candidate together with the cheaper ones on its nodes."""
        cheaper: dict[str, list[Candidate]] = defaultdict(list)
        best, best_price, missing = None, 0, self._job.workers - placed
        for candidate in offered:
            if best and candidate.cost // missing >= best_price:
                break
            if candidate in chosen:
                continue
            for name in candidate.frees:
                step = [candidate]
                for other in cheaper[name]:
                    step += [other] if self._candidates.allowed([*chosen, *step, other]) else []
                cheaper[name].append(candidate)
                reached = self._placed(chosen + step)
                if reached <= placed or not self._candidates.allowed(chosen + step):
                    continue
                for other in reversed(step[1:]):
                    if self._placed(chosen + (fewer := [each for each in step if each is not other])) >= reached:
                        step = fewer
                price = _cost(step) // (reached - placed)
                if best is None or price < best_price:
                    best, best_price = step, price
        return best

    def exact(self, offered: Sequence[Candidate], best: list[Candidate] | None) -> list[Candidate] | None:
        def extend(chosen: list[Candidate], start: int) -> None:
            nonlocal best
            for index in range(start, len(offered)):
                more = [*chosen, offered[index]]
                if best and _cost(more) >= _cost(best):
                    return  # the rest cost more still
                if self._candidates.allowed(more):
                    if self._enough(more):
                        best = more
                    else:
                        extend(more, index + 1)

        extend([], 0)
        return best

    def lend_no_more_than_needed(self, chosen: list[Candidate]) -> list[Candidate]:
        for index, candidate in enumerate(tuple(chosen)):
            if isinstance(lender := candidate.target, Lender):
                chosen[index] = self._least_loan(lender, chosen[:index] + chosen[index + 1 :])
        return chosen

    def _least_loan(self, lender: Lender, others: list[Candidate]) -> Candidate:
        def will_do(gpus: int) -> bool:
            less = lender.lending(gpus)
            return self._enough([*others, Candidate.of(less)]) and not self._candidates.restart_obstacle(less)

        least = max(1, lender.surrenders)
        return Candidate.of(lender.lending(least + bisect_left(range(least, lender.gpus), True, key=will_do)))

    def _enough(self, chosen: Sequence[Candidate]) -> bool:
        return not self._unpaid(chosen) and self._placed(chosen) == self._job.workers

    def _placed(self, chosen: Sequence[Candidate]) -> int:
        placed = min(usable(self._job, self.slots(chosen)), self._job.workers)
        return 0 if self._job.confined_by and placed < self._job.workers else placed

    def _refunds_us(self, candidate: Candidate) -> bool:
        return bool(self._owed) and candidate.target.namespace == self._job.namespace

    def _unpaid(self, chosen: Sequence[Candidate]) -> int:
        """By how much the job would still exceed its quotas."""
        if not self._owed:
            return 0
        refunds = [
            self._capacity.quotas.refunds_of(candidate.target) for candidate in chosen if self._refunds_us(candidate)
        ]
        return sum(max(0, owed - sum(each.get(key, 0) for each in refunds)) for key, owed in self._owed.items())

"""Finds the cheapest notebooks and jobs whose room would let a workload start, and disturbs none of them in vain.

Like Kueue, the search removes candidates until the workload fits, and then fills back those that it does not need.
A gang needs its room in the right places, so candidates are removed a node at a time, cheapest slots first.
Each stage runs in a trial and has a budget of steps. The search leaves the cluster as it found it.
"""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import available, copies
from sublet.planner.model import AdmittedWorkload, Horizon, Lender, PendingWorkload
from sublet.planner.placement import Reservation, arrange, capped, reserved_quota_allows
from sublet.planner.preemption.candidates import Candidate, Candidates
from sublet.planner.preemption.selection import Selection
from sublet.planner.work_budget import Budget

# With up to this many candidates, every combination that could be cheaper is tried.
EXACT_UP_TO = 10
# After this many steps, the search stops comparing prices, and takes nodes in the order of their estimates.
COMPARING_STEPS = 30_000
# Each stage gives up after this many steps, and more for each GPU of the gang, because a larger gang has more victims.
STAGE_STEPS, STAGE_STEPS_PER_GPU = 100_000, 200


@dataclass(frozen=True)
class PreemptionTargets:
    nodes: tuple[str, ...]
    """The node of each worker."""
    lenders: tuple[Lender, ...] = ()
    victims: tuple[AdmittedWorkload, ...] = ()


def find_targets(
    capacity: ClusterCapacity,
    candidates: Candidates,
    job: PendingWorkload,
    offered: Sequence[Candidate],
    respected: Sequence[Reservation],
) -> PreemptionTargets | None:
    """Chooses among the offered candidates. Returns None if it finds no set that makes enough room."""
    if not offered or not reserved_quota_allows(capacity, job, respected):
        return None
    capacity.steps.spend(len(offered))
    if not _enough_gpus(capacity, job, offered, respected):
        return None
    capacity.steps.spend(3 * len(offered))
    selection = Selection(capacity, candidates, job, respected)
    offered = [each for each in offered if selection.could_help(each) and candidates.can_return(each.target)]
    if not selection.could_be_enough(offered):
        return None
    return _Search(capacity, candidates, job, selection, offered).run()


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
    return sum([candidate.cost for candidate in chosen])


class _Offer(NamedTuple):
    """Candidates on one node whose removal would place more workers."""

    price: int
    """Their cost, divided by the number of workers that it would place."""
    candidates: list[Candidate]


class _Search:
    def __init__(
        self,
        capacity: ClusterCapacity,
        candidates: Candidates,
        job: PendingWorkload,
        selection: Selection,
        offered: Iterable[Candidate],
    ) -> None:
        self._capacity, self._candidates, self._job, self._selection = capacity, candidates, job, selection
        self._trial = capacity.log.trial
        self._offered = sorted(offered, key=lambda candidate: (candidate.cost, candidate.target.key))
        self._on_node: dict[str, list[Candidate]] = defaultdict(list)
        """The candidates on each node, cheapest first. The nodes are in the order of their cheapest candidates."""
        for candidate in self._offered:
            for name in candidate.frees:
                self._on_node[name].append(candidate)

    def run(self) -> PreemptionTargets | None:
        budget = self._stage_budget()
        chosen = self._fill_back(self._remove_by_node(budget))
        # Under pod rules, a gang may gain nothing until pods on several nodes have gone.
        if not chosen and (self._job.requirements.pod_rules or budget.exhausted):
            chosen = next(filter(None, map(self._fill_back, self._remove_in_order())), [])
        if len(self._offered) <= EXACT_UP_TO:
            chosen = self._cheapest_combination(chosen)
        return self._targets(chosen) if chosen else None

    def _stage_budget(self) -> Budget:
        return self._capacity.steps.budget(STAGE_STEPS + STAGE_STEPS_PER_GPU * max(self._job.gpus, self._job.workers))

    def _remove_by_node(self, budget: Budget) -> list[Candidate]:
        """Removes candidates until the gang fits on nodes, and then until it fits in its quotas. Empty if it fails."""
        selection, workers = self._selection, self._job.workers
        with self._trial():
            if not self._place_workers(budget):
                return []
            deficit = selection.quota_deficit()
            for candidate in filter(selection.frees_quota, self._offered):
                if not deficit or budget.exhausted:
                    break
                with self._trial() as trial:
                    removed = candidate not in selection.removed and selection.remove(candidate)
                    if removed and selection.quota_deficit() < deficit and selection.placed() == workers:
                        deficit = selection.quota_deficit()
                        trial.commit()
            return [] if deficit else list(selection.removed)

    def _place_workers(self, budget: Budget) -> bool:
        """Keeps taking the offer with the lowest price for a slot.

        Finding a node's best offer is slow, so nodes wait in a heap under a quick estimate that errs on the low side.
        Only the node at the top is examined. If its true price is not the lowest, it goes back under that price.
        """
        selection, comparing = self._selection, self._capacity.steps.budget(COMPARING_STEPS)
        ties = {name: number for number, name in enumerate(self._on_node)}
        heap: list[tuple[int, int, str, int]] = []
        versions, placed = Counter[str](), selection.placed()
        offers: dict[str, _Offer | None] = {}
        # These nodes have had no offer. Pod rules may allow them again once other nodes have workers.
        set_aside: list[str] = []

        def estimate(names: Iterable[str]) -> None:
            for name in names if placed < self._job.workers else ():
                versions[name] += 1
                if (price := self._estimate(name, placed)) is not None:
                    heapq.heappush(heap, (price, ties[name], name, versions[name]))

        estimate(self._on_node)
        retried_at = placed
        while placed < self._job.workers and not budget.exhausted:
            if placed > retried_at and not (heap and comparing.exhausted):
                estimate(set_aside)
                set_aside, retried_at = [], placed
            if not heap:
                break
            least, tie, name, version = heapq.heappop(heap)
            if version != versions[name]:
                continue
            if name not in offers:
                offers[name] = self._best_offer(name, placed, least, budget)
            if (offer := offers[name]) is None:
                set_aside += [name] if self._job.requirements.pod_rules else []
            elif heap and (offer.price, tie) > heap[0][:2] and not comparing.exhausted:
                heapq.heappush(heap, (offer.price, tie, name, version))
            else:
                for candidate in offer.candidates:
                    selection.remove(candidate)
                placed, offers = selection.placed(), {}
                estimate(dict.fromkeys(node for candidate in offer.candidates for node in candidate.frees))
        return placed == self._job.workers

    def _remaining_on(self, name: str) -> list[Candidate]:
        return [candidate for candidate in self._on_node[name] if candidate not in self._selection.removed]

    def _estimate(self, name: str, placed: int) -> int | None:
        """The price of one more slot on a node if fractions of candidates could be removed. None if there is none."""
        job, remaining = self._job, self._remaining_on(name)
        if not remaining:
            return None
        self._capacity.steps.spend(1 + len(remaining) // 4)
        requests, missing = job.requirements.requests, job.workers - placed
        price = remaining[0].cost // missing
        # A candidate that a pod rule selects can open slots on other nodes, whatever it frees on its own.
        useless = price if any(map(self._selection.affects_pod_rules, remaining)) else None
        if (node := self._capacity.eligible_nodes(job.requirements).get(name)) is None:
            return useless
        room = self._capacity.room(node, Horizon.AFTER_TERMINATIONS)
        slots = copies(requests, room)
        wanted = job.workers if job.confined_by else slots + 1
        if capped(job, wanted) < wanted or (slots and useless is not None):
            return useless
        for resource, each in requests.items():
            if each <= 0 or (lacks := each * wanted - available(room, resource)) <= 0:
                continue
            # A gang's cost is spread over all its nodes, but over no more of the resource than the workload can use.
            rates = [
                (candidate.cost // min(amount * len(candidate.frees), each * missing), amount)
                for candidate in remaining
                if (amount := candidate.frees[name].get(resource, 0)) > 0
            ]
            cost = 0
            for rate, amount in sorted(rates):
                cost += rate * min(amount, lacks)
                if (lacks := lacks - amount) <= 0:
                    break
            if lacks > 0:
                return useless
            price = max(price, cost // job.workers if job.confined_by else cost)
        return price

    def _best_offer(self, name: str, placed: int, good_enough: int, budget: Budget) -> _Offer | None:
        """Tries each candidate on a node together with the cheaper ones there. It stops at a price of `good_enough`."""
        selection, remaining, missing = self._selection, self._remaining_on(name), self._job.workers - placed
        # Pod rules are slow to evaluate, so rule a node out with one evaluation before trying each candidate on it.
        if len(remaining) > 2 and not selection.rules_could_allow_more(name, remaining, placed):
            return None
        best: _Offer | None = None
        cheaper: list[Candidate] = []
        with self._trial():
            for candidate in remaining:
                if budget.exhausted or (best and best.price <= max(good_enough, candidate.cost // missing)):
                    break
                if selection.remove(candidate):
                    offer = self._offer(candidate, cheaper, placed)
                    cheaper.append(candidate)
                else:
                    offer = self._offer_with_fewer(candidate, cheaper, placed) if cheaper else None
                if offer and (best is None or offer.price < best.price):
                    best = offer
        return best

    def _offer(self, candidate: Candidate, cheaper: Sequence[Candidate], placed: int) -> _Offer | None:
        """The offer of a removed candidate, with those of the cheaper removed ones that add to its slots."""
        selection = self._selection
        if (reached := selection.placed()) <= placed:
            return None
        with self._trial():
            needed = [
                other
                for other in reversed(cheaper)
                if not selection.put_back_if(other, lambda: selection.placed() >= reached)
            ]
        return _Offer((candidate.cost + _cost(needed)) // (reached - placed), [candidate, *reversed(needed)])

    def _offer_with_fewer(self, candidate: Candidate, cheaper: Sequence[Candidate], placed: int) -> _Offer | None:
        """The offer of a candidate that a budget or a floor does not allow together with all the cheaper ones."""
        selection = self._selection
        with self._trial():
            for other in cheaper:
                selection.put_back(other)
            if not selection.remove(candidate):
                return None
            return self._offer(candidate, list(filter(selection.remove, cheaper)), placed)

    def _remove_in_order(self) -> list[list[Candidate]]:
        """Removes candidates, cheapest first and wherever they are, until the gang fits.

        Most of them are then far from the gang's nodes, and filling those back one by one would be slow. So it returns
        several sets to try in turn: those on the gang's nodes, then with those that pod rules select, and then all.
        """
        selection, budget, next_check = self._selection, self._stage_budget(), 1
        with self._trial():
            for number, candidate in enumerate(self._offered, 1):
                selection.remove(candidate)
                if number < min(next_check, len(self._offered)):
                    continue
                if selection.is_enough():
                    nodes = set(arrange(self._capacity, self._job, selection.slots()) or ())
                    removed = list(selection.removed)
                    near = {each for each in removed if selection.frees_quota(each) or not nodes.isdisjoint(each.frees)}
                    selected = [each for each in removed if each in near or selection.affects_pod_rules(each)]
                    return [[each for each in removed if each in near], selected, removed]
                if budget.exhausted:
                    break
                next_check = number + 1 + number // 8  # pod rules are too slow to check after each of thousands
        return []

    def _fill_back(self, chosen: list[Candidate]) -> list[Candidate]:
        """Spares every candidate that is not needed, most costly first.

        The result is empty if the chosen candidates are not enough. It is also empty if the budget runs out, because
        some of them might then be disturbed in vain.
        """
        selection, budget = self._selection, self._stage_budget()
        with self._trial():
            if not (chosen and all(map(selection.remove, chosen)) and selection.is_enough()):
                return []
            for candidate in sorted(chosen, key=lambda candidate: -candidate.cost):
                if budget.exhausted:
                    return []
                selection.put_back_if(candidate, selection.is_enough)
            return [candidate for candidate in chosen if candidate in selection.removed]

    def _cheapest_combination(self, best: list[Candidate]) -> list[Candidate]:
        """Improves on `best` by branch and bound."""
        selection, offered, budget = self._selection, self._offered, self._stage_budget()

        def extend(cost: int, start: int) -> None:
            nonlocal best
            for index in range(start, len(offered)):
                if budget.exhausted or (best and cost + offered[index].cost >= _cost(best)):
                    return  # the later candidates cost more still
                with self._trial():
                    if not selection.remove(offered[index]):
                        continue
                    if selection.is_enough():
                        best = list(selection.removed)
                    else:
                        extend(cost + offered[index].cost, index + 1)

        extend(0, 0)
        return best

    def _targets(self, chosen: Sequence[Candidate]) -> PreemptionTargets:
        """Cuts each loan down to the GPUs that the gang needs, and chooses the gang's nodes."""
        selection = self._selection
        loans = {each: self._partial_loans(each.target) for each in chosen if isinstance(each.target, Lender)}
        with self._trial():
            for candidate in chosen:
                selection.remove(candidate)
            for candidate in chosen:
                if isinstance(lender := candidate.target, Lender) and (sizes := loans[candidate]):
                    selection.put_back(candidate)
                    gpus = sizes.start + bisect_left(sizes, True, key=partial(self._loan_is_enough, lender))
                    selection.remove(Candidate.of(lender.lending(gpus)))
            nodes = arrange(self._capacity, self._job, selection.slots())
            targets = {candidate.target.key: candidate.target for candidate in selection.removed}
        assert nodes
        ordered = [targets[candidate.target.key] for candidate in chosen]
        return PreemptionTargets(
            nodes,
            tuple(target for target in ordered if isinstance(target, Lender)),
            tuple(target for target in ordered if isinstance(target, AdmittedWorkload)),
        )

    def _partial_loans(self, lender: Lender) -> range:
        """The numbers of GPUs, short of all, that a notebook could lend and still have its next pod placed."""
        return (
            range(0) if lender.stops else range(self._candidates.least_loan(lender, lender.must_give_up), lender.gpus)
        )

    def _loan_is_enough(self, lender: Lender, gpus: int) -> bool:
        with self._trial():
            return self._selection.remove(Candidate.of(lender.lending(gpus))) and self._selection.is_enough()

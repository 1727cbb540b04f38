"""Decides when a cycle has done enough work, and spreads the rest over the following cycles.

Workloads take their turns in order of rank. Once the cycle's budget is spent, the next workload is deferred, and so is
everything behind it. No work of lower rank can therefore take a deferred workload's room.

The cycles that follow form a `Round`. In them, a workload that has had its turn costs the budget nothing: if it found
no room, it takes free room but does not search for lenders and victims again. Each cycle thus gets further down the
queue, and no deferred workload starves. When all have had a turn, the round ends, and every search starts afresh.

A job that finds room while it waits for its dry run is charged again in each cycle. Otherwise each cycle of a large
burst would place more jobs than the last.

Explaining a long queue has a budget of its own. The jobs that it does not reach keep their last reasons, and come first
in the next cycle that explains.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from sublet.planner.model import BriefReason, GiveBackRequest, PendingNotebook, PendingWorkload, Round
from sublet.planner.work_budget import Budget, Steps

# About a second of CPU. A turn that has begun is finished, so a cycle can exceed this by one workload's searches.
CYCLE_STEPS = 200_000
EXPLAINING_STEPS = 50_000

_Workload = TypeVar("_Workload", PendingWorkload, GiveBackRequest, PendingNotebook)
_FindReasons = Callable[[Sequence[PendingWorkload], Budget | None], dict[str, BriefReason]]


class Turns:
    """Gives workloads their turns until the cycle's budget is spent. A budget of None never is."""

    def __init__(self, steps: Steps, budget: int | None, so_far: Round) -> None:
        self._steps, self._budget, self._so_far = steps, budget, so_far
        self._served: dict[str, bool] = {}
        self._charged, self._advanced = 0, False
        self._next = Round(reasons=so_far.reasons, explained=so_far.explained)
        self.stopped = False

    def take(self, find_room: Callable[[_Workload], bool], workload: _Workload) -> bool | None:
        """Calls `find_room` for a workload and returns its result, or returns None if the workload is deferred."""
        if self._budget is None:
            return find_room(workload)
        key = workload.key
        first_time, was_deferred = key not in self._so_far.served, key in self._so_far.deferred
        # Even if newer work of higher rank has spent the budget, the round advances by one workload.
        if first_time and self._charged >= self._budget:
            self.stopped |= self._advanced or not was_deferred
        if self.stopped:
            return None
        before = self._steps.spent
        found = find_room(workload)
        if not (found and isinstance(workload, PendingWorkload) and workload.awaits_dry_run):
            self._served[key] = found
        self._charged += self._steps.spent - before if first_time else 0
        self._advanced |= was_deferred
        return found

    def explain(self, find_reasons: _FindReasons, jobs: Sequence[PendingWorkload]) -> dict[str, BriefReason]:
        """The latest reason of each job that has one. `find_reasons` is called for the jobs whose turn it is."""
        before = self._so_far
        due = [job for job in jobs if job.key not in before.explained]
        found = find_reasons(due, None if self._budget is None else self._steps.budget(EXPLAINING_STEPS))
        if len(found) == len(jobs):
            self._next = Round()
            return found
        reasons = {job.key: each for job in jobs if (each := found.get(job.key) or before.reasons.get(job.key))}
        explained = before.explained.intersection(reasons).union(found) if len(found) < len(due) else frozenset()
        self._next = Round(reasons=reasons, explained=explained)
        return reasons

    def next_round(self, deferred: Iterable[str]) -> Round:
        """What the next cycle must know, given the keys of the workloads that got no turn in this one."""
        before, waiting = self._so_far, frozenset(deferred)
        if not before.deferred:
            return replace(self._next, deferred=waiting, served=self._served) if waiting else self._next
        # Workloads that were first deferred in mid-round wait for the next round, or this one might never end. It also
        # ends if newer work has kept it from advancing, so that failed searches are not left out for ever.
        waiting &= before.deferred
        if waiting and waiting != before.deferred:
            return replace(self._next, deferred=waiting, served={**before.served, **self._served})
        return self._next

"""Gives spare GPUs to elastic gangs. They queue at their minimum, and `preemption/candidates.py` shrinks them."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from sublet.planner.admission import Admission, Assignment
from sublet.planner.demand import Demand
from sublet.planner.model import AdmittedWorkload, PendingWorkload, Plan, Restart, RestartCause, Snapshot, Start

_GROWING_STEPS = 50_000
# Each time that a gang has had to shrink, it runs twice as long before it grows again, up to this many doublings.
_MOST_DOUBLINGS = 6
_RESTART_SECONDS = 15
# Many jobs checkpoint only when they are told to stop. Trying that on a young gang risks little.
_TRUSTED_FOR = timedelta(minutes=15)


class Growth:
    def __init__(self, snapshot: Snapshot, admission: Admission, plan: Plan, demand: Demand) -> None:
        self._snapshot, self._admission, self._plan, self._demand = snapshot, admission, plan, demand
        self._capacity = admission.capacity

    def run(self) -> None:
        """Gangs that start now come first, because their extra workers cost no restart."""
        snapshot, budget = self._snapshot, self._capacity.steps.budget(_GROWING_STEPS)
        elastic = [job for job in snapshot.jobs if job.max_workers > job.workers]
        for job in sorted(elastic, key=lambda job: (-job.priority, job.queue_time, job.key)):
            if isinstance(start := self._plan.jobs.get(job.key), Start) and not budget.exhausted:
                self._start_larger(job, len(start.nodes))
        small = [
            gang
            for gang in snapshot.admitted_workloads
            if (how := gang.resumption) and how.max_workers > len(gang.pods)
            if gang.preemptible and gang.key not in self._plan.victims and not snapshot.policy.paused
        ]
        for gang in sorted(small, key=lambda gang: (-gang.priority, gang.started, gang.key)):
            # A gang that this cycle has chosen to stop or shrink has been removed or replaced.
            if self._capacity.admitted_workloads.get(gang.key) is gang and not budget.exhausted:
                self._grow(gang)

    def _start_larger(self, job: PendingWorkload, workers: int) -> None:
        free_only = replace(job, may_disturb=False)
        with self._capacity.log.trial() as trial:
            self._capacity.withdraw(self._capacity.admitted_workloads[job.key])
            if found := self._largest(free_only, range(workers + 1, job.max_workers + 1), lambda each: each.free_now):
                self._admission.book(*found)
                self._admission.answer(*found)
                trial.commit()

    def _grow(self, gang: AdmittedWorkload) -> None:
        admission, policy, how = self._admission, self._snapshot.policy, gang.resumption
        assert how
        job = gang.restarted(self._snapshot.now)
        most = how.max_workers
        if job.gpus_per_worker:
            most = min(most, job.workers + admission.spare_gpus(job).total() // job.gpus_per_worker)
        if most == job.workers or not admission.candidates.affordable(gang.budgets):
            return
        with self._capacity.log.trial() as trial:
            admission.candidates.take(gang)
            found = self._largest(job, range(job.workers + 1, most + 1), lambda each: not each.stale_quota)
            if found is None:
                return
            larger, assignment = found
            if self._demand.has_settled(gang.key, policy.min_run_time) and self._pays(gang, larger.workers):
                admission.book(larger, assignment)
                targets = replace(assignment.targets, victims=(gang,))
                restart = Restart(RestartCause.GROW, targets.nodes)
                # The gang is its own victim, so the one dry run that a victim needs is enough.
                admission.order(
                    replace(larger, dry_run_fresh=True), replace(assignment, targets=targets), {gang.key: restart}
                )
                trial.commit()
            else:
                self._demand.expect(larger)

    def _pays(self, gang: AdmittedWorkload, workers: int) -> bool:
        """Whether the extra workers would make up for this restart, and for the one that ends them.

        Nobody knows how long they will stay. The best guess is as long as the gang has now run undisturbed.
        """
        now, how = self._snapshot.now, gang.resumption
        assert how
        ran = now - gang.started
        if ran < self._snapshot.policy.min_run_time * 2 ** min(how.shrinks, _MOST_DOUBLINGS):
            return False
        stay = min(ran, gang.ends_by - now) if gang.ends_by else ran
        trusted = gang.checkpointed is None and (ran < _TRUSTED_FOR or not how.watched)
        cost = 2 * workers * _RESTART_SECONDS + (0 if trusted else len(gang.pods) * gang.unsaved_seconds(now))
        return (workers - len(gang.pods)) * stay.total_seconds() > cost

    def _largest(
        self, job: PendingWorkload, sizes: range, is_good: Callable[[Assignment], bool]
    ) -> tuple[PendingWorkload, Assignment] | None:
        """The job at the largest of these sizes for which there are spare GPUs, with its assignment."""
        found: dict[int, tuple[PendingWorkload, Assignment]] = {}

        def is_too_large(workers: int) -> bool:
            sized = replace(job, workers=workers)
            if (assignment := self._admission.find_assignment(sized, spare_only=True)) and is_good(assignment):
                found[workers] = sized, assignment
            return workers not in found

        bisect_left(sizes, True, key=is_too_large)
        return found[max(found)] if found else None

"""Sublet as a simulated scheduler. It feeds the real planner as the operator does, and carries out its plans."""

import math
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta

from sublet.planner import plan
from sublet.planner.constraints import PodRequirements
from sublet.planner.contention import Contention
from sublet.planner.estimates import RunTimes
from sublet.planner.fair_share import Usage
from sublet.planner.model import (
    AdmittedWorkload,
    ForeignPendingPod,
    PendingNotebook,
    PendingWorkload,
    Plan,
    PodUsage,
    Resize,
    Restart,
    RestartCause,
    Snapshot,
    Start,
    Wait,
)
from sublet.simulation import snapshot
from sublet.simulation.loans import Loan
from sublet.simulation.notebook import Notebook
from sublet.simulation.outcome import Estimate
from sublet.simulation.scenario import Scenario
from sublet.simulation.scheduler import Scheduler
from sublet.simulation.training import Phase, Training

_MOST_MINUTES_BETWEEN_CYCLES = 10
# Explaining the queue is slow, so the estimates of its start times are only sampled.
_MINUTES_BETWEEN_ESTIMATES = 60


class SubletScheduler(Scheduler):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self._policy = self.settings.policy
        self._min_run = max(1, math.ceil(self._policy.min_run_time / timedelta(minutes=1)))
        self._nodes = tuple(snapshot.node(index, self.settings.gpus_per_node) for index in range(scenario.nodes))
        self._usage = Usage(snapshot.time_of(0))
        self._jobs: dict[str, Training] = {}
        self._queue: dict[str, PendingWorkload] = {}
        self._admitted_workloads: dict[str, AdmittedWorkload] = {}
        self._leaving: dict[str, list[PodUsage]] = {}
        self._borrowers: set[str] = set()
        self._reserved: str | None = None
        self._destinations: dict[str, tuple[str, ...]] = {}
        self._yielded: dict[str, datetime] = {}
        self._contention, self._run_times = Contention(), RunTimes()
        self._estimates_due = 0
        self._loans: dict[str, Loan] = {}
        self._moving: dict[str, Loan] = {}
        """The loans of the notebooks that the last plan resized."""
        self._pending: set[str] = set()
        """The notebooks that are past their gates, and have no node."""

    def job_changed(self, job: Training) -> None:
        self._admitted_workloads.pop(job.key, None)
        self._leaving.pop(job.key, None)
        if job.phase is Phase.QUEUED:
            self._jobs[job.key] = job
            self._enqueue(job, ready=True)
        else:
            del self._jobs[job.key]
            self._run_times.add(job.spec.team, 60 * min(job.spec.duration, job.spec.deadline or job.spec.duration))

    def _enqueue(self, job: Training, *, ready: bool) -> None:
        queued = snapshot.queued(job, snapshot.time_of(self.clock.now))
        if job.preemptions:
            destination, yielded = self._destinations.get(job.key, ()), self._yielded.get(job.key)
            queued = replace(queued, ready=ready, destination=destination, yielded=yielded)
        self._queue[job.key] = queued

    def notebook_changed(self, notebook: Notebook) -> None:
        super().notebook_changed(notebook)
        if not notebook.open or notebook.node is not None:
            self._pending.discard(notebook.key)
        if not notebook.open:
            self._loans.pop(notebook.key, None)
            self._moving.pop(notebook.key, None)
        elif notebook.key not in self._loans:
            self._loans[notebook.key] = Loan(self.site, notebook, self.settings.idle_after)
        else:
            self._loans[notebook.key].changed()

    def decide(self) -> None:
        now = snapshot.time_of(self.clock.now)
        self._bind_pending()
        if self.site.meter.total.wanted or any(each.held < each.gpus for each in self.notebooks.values()):
            self._carry_out(self._plan(now), now)
        else:
            self._carry_out(Plan(), now)
        self._usage = self._usage.changed(now, self.site.meter.held, self._policy.usage_half_life)

    def _plan(self, now: datetime) -> Plan:
        minute = self.clock.now
        explain = bool(self._queue) and minute >= self._estimates_due
        result = plan(self._snapshot(now), explain=explain)
        self._contention = result.contention
        if explain:
            self._estimates_due = minute + _MINUTES_BETWEEN_ESTIMATES
            self._note_estimates(result)
        # Some of the planner's rules depend on the time alone.
        if result.contention.spare_since:
            self.clock.wake(minute + 1)
        elif self._admitted_workloads or self.notebooks:
            self.clock.wake(minute + _MOST_MINUTES_BETWEEN_CYCLES - minute % _MOST_MINUTES_BETWEEN_CYCLES)
        return result

    def _note_estimates(self, result: Plan) -> None:
        for key, wait in result.jobs.items():
            if isinstance(wait, Wait) and self._jobs[key].first_started is None:
                start = result.estimates.get(key)
                minute = snapshot.minute_of(start) if start else None
                self.estimates.append(Estimate(self._jobs[key], self.clock.now, minute))

    def _snapshot(self, now: datetime) -> Snapshot:
        offers = [loan.offer for loan in self._loans.values()]
        pod_usages = [each for offer in offers for each in offer.pod_usages]
        pod_usages += [each for pods in self._leaving.values() for each in pods]
        pending_notebooks, foreign_pods = self._pending_notebooks(), []
        for each in pending_notebooks:
            if not each.gated:
                foreign_pods.append(ForeignPendingPod(each.namespace, each.name, each.requirements, refused=True))
                pod_usages.append(
                    PodUsage(
                        each.namespace,
                        f"notebook {each.name}",
                        PodRequirements({}, each.requirements.quota_usage),
                        None,
                    )
                )
        saving_for = {loan.borrower for loan in self._moving.values() if loan.borrower}
        return Snapshot(
            now,
            self._nodes,
            tuple(pod_usages),
            tuple(foreign_pods),
            jobs=tuple(self._queue.values()),
            lenders=tuple(offer.lender for offer in offers if offer.lender),
            give_back_requests=tuple(offer.give_back_request for offer in offers if offer.give_back_request),
            pending_notebooks=tuple(pending_notebooks),
            borrowers=frozenset(self._borrowers | saving_for),
            admitted_workloads=tuple(self._admitted_workloads.values()),
            policy=self._policy,
            usage=self._usage.at(now, self._policy.usage_half_life),
            contention=self._contention,
            run_times=self._run_times.sorted,
        )

    def _pending_notebooks(self) -> list[PendingNotebook]:
        held: Counter[str] = Counter()
        for each in self.notebooks.values() if self.settings.guaranteed_gpus else ():
            held[each.team] += each.held
        pending_notebooks = []
        for each in self._without_pods():
            held[each.team] += each.gpus
            ceiling = self._policy.of(each.team).max_guaranteed_gpus
            guaranteed = held[each.team] <= min(self.settings.guaranteed_gpus, math.inf if ceiling is None else ceiling)
            where = (
                each.key,
                each.team,
                snapshot.time_of(each.asked_at or 0),
                snapshot.GPU,
                snapshot.requirements(each.gpus),
            )
            pending_notebooks.append(
                PendingNotebook(*where, name=each.key, gated=each.key not in self._pending, guaranteed=guaranteed)
            )
        return pending_notebooks

    def _carry_out(self, result: Plan, now: datetime) -> None:
        self._reserve(result.reserved)
        for key, decision in result.jobs.items():
            if isinstance(decision, Start):
                self._start(key, decision, now)
        for key, borrower in result.victims.items():
            self._stop(self._jobs[key], result.restarts.get(key), now)
            self._borrowed_for(borrower)
        # A simulated minute stands for many cycles, so the planner has no budget here, and defers nothing.
        resizes = {key: resize for key, resize in result.notebooks.items() if isinstance(resize, Resize)}
        for loan in (loan for key, loan in self._moving.items() if key not in resizes):
            loan.cancel()
            loan.changed()
        self._moving = {key: self._loans[key] for key in resizes}
        for key, resize in resizes.items():
            if self._loans[key].follow(resize) and resize.borrower:
                self._borrowed_for(resize.borrower)
        for key, node in result.nominated_nodes.items():
            self.notebooks[key].start(snapshot.node_index(node), self.notebooks[key].gpus)
        if ungated := {
            key for key, wait in result.pending_notebooks.items() if wait is None and key not in result.nominated_nodes
        }:
            self._pending |= ungated
            self._bind_pending()
            self.clock.wake(self.clock.now + 1)

    def _start(self, key: str, start: Start, now: datetime) -> None:
        job = self._queue.pop(key)
        self._borrowers.discard(key)
        self._destinations.pop(key, None)
        self._admitted_workloads[key] = snapshot.admitted(job, start, self._jobs[key].moves, now)
        self._jobs[key].start([snapshot.node_index(name) for name in start.nodes])
        if job.preemptible:
            self.clock.wake(self.clock.now + self._min_run)

    def _stop(self, job: Training, restart: Restart | None, now: datetime) -> None:
        self._leaving[job.key] = snapshot.leaving(self._admitted_workloads.pop(job.key))
        job.preempt()
        if restart and restart.cause is RestartCause.TIME_SLICE:
            self._yielded[job.key] = now
        elif restart:
            job.moves += 1
            self._destinations[job.key] = restart.nodes
            self._enqueue(job, ready=False)

    def _borrowed_for(self, job: PendingWorkload) -> None:
        if not job.notebook:
            self._borrowers.add(job.key)
        self.clock.wake(self.clock.now + 1)

    def _reserve(self, key: str | None) -> None:
        if key != self._reserved:
            for each in (self._reserved, key):
                if each in self._queue:
                    self._queue[each] = replace(self._queue[each], reserved=each == key)
            self._reserved = key

    def _bind_pending(self) -> None:
        """Binds ungated notebook pods to any free room, as kube-scheduler would, even if it is meant for others."""
        for notebook in self._without_pods() if self._pending else ():
            if notebook.key in self._pending:
                self._bind(notebook)

"""Sublet itself: feeds the real planner as the operator does, and carries out its plans."""

import math
from collections import Counter
from dataclasses import replace
from datetime import datetime, timedelta

from sublet.planner import plan
from sublet.planner.constraints import Shape
from sublet.planner.model import Entrant, Job, Occupant, Plan, Rival, Runner, Snapshot, Start
from sublet.planner.usage import Usage
from sublet.simulation import snapshot
from sublet.simulation.loans import Loan
from sublet.simulation.notebook import Notebook
from sublet.simulation.scenario import Scenario
from sublet.simulation.scheduler import Scheduler
from sublet.simulation.training import Phase, Training


class Planned(Scheduler):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self._policy = self.settings.policy
        self._min_run = max(1, math.ceil(self._policy.min_run_time / timedelta(minutes=1)))
        self._nodes = tuple(snapshot.node(index, self.settings.gpus_per_node) for index in range(scenario.nodes))
        self._usage = Usage(snapshot.time_of(0))
        self._jobs: dict[str, Training] = {}
        self._queue: dict[str, Job] = {}
        self._runners: dict[str, Runner] = {}
        self._leaving: dict[str, list[Occupant]] = {}
        self._borrowers: set[str] = set()
        self._reserved: str | None = None
        self._loans: dict[str, Loan] = {}
        self._moving: dict[str, Loan] = {}
        """Those that the last plan resized."""
        self._pending: set[str] = set()
        """The notebooks that are past their gates, and have no node."""

    def job_changed(self, job: Training) -> None:
        self._runners.pop(job.key, None)
        self._leaving.pop(job.key, None)
        if job.phase is Phase.QUEUED:
            self._jobs[job.key], self._queue[job.key] = job, snapshot.queued(job)
        else:
            del self._jobs[job.key]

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
            self._carry_out(plan(self._snapshot(now), explain=False), now)
        else:
            self._carry_out(Plan(), now)
        self._usage = self._usage.changed(now, self.site.meter.held, self._policy.usage_half_life)

    def _snapshot(self, now: datetime) -> Snapshot:
        offers = [loan.offer for loan in self._loans.values()]
        occupants = [each for offer in offers for each in offer.occupants]
        occupants += [each for pods in self._leaving.values() for each in pods]
        entrants, rivals = self._entrants(), []
        for each in entrants:
            if not each.gated:
                rivals.append(Rival(each.namespace, each.name, each.shape, refused=True))
                occupants.append(Occupant(each.namespace, f"notebook {each.name}", Shape({}, each.shape.charge), None))
        saving_for = {loan.borrower for loan in self._moving.values() if loan.borrower}
        return Snapshot(
            now,
            self._nodes,
            tuple(occupants),
            tuple(rivals),
            jobs=tuple(self._queue.values()),
            lenders=tuple(offer.lender for offer in offers if offer.lender),
            creditors=tuple(offer.creditor for offer in offers if offer.creditor),
            entrants=tuple(entrants),
            borrowers=frozenset(self._borrowers | saving_for),
            runners=tuple(self._runners.values()),
            policy=self._policy,
            usage=self._usage.at(now, self._policy.usage_half_life),
        )

    def _entrants(self) -> list[Entrant]:
        held: Counter[str] = Counter()
        for each in self.notebooks.values() if self.settings.guaranteed_gpus else ():
            held[each.team] += each.held
        entrants = []
        for each in self._without_pods():
            held[each.team] += each.gpus
            ceiling = self._policy.of(each.team).max_guaranteed_gpus
            guaranteed = held[each.team] <= min(self.settings.guaranteed_gpus, math.inf if ceiling is None else ceiling)
            where = each.key, each.team, snapshot.time_of(each.asked_at or 0), snapshot.GPU, snapshot.shape(each.gpus)
            entrants.append(Entrant(*where, name=each.key, gated=each.key not in self._pending, guaranteed=guaranteed))
        return entrants

    def _carry_out(self, result: Plan, now: datetime) -> None:
        self._reserve(result.reserved)
        for key, decision in result.jobs.items():
            if isinstance(decision, Start):
                self._start(key, decision, now)
        for key, borrower in result.victims.items():
            self._leaving[key] = snapshot.leaving(self._runners.pop(key))
            self._jobs[key].preempt()
            self._borrowed_for(borrower)
        for loan in (loan for key, loan in self._moving.items() if key not in result.notebooks):
            loan.call_off()
            loan.changed()
        self._moving = {key: self._loans[key] for key in result.notebooks}
        for key, resize in result.notebooks.items():
            if self._loans[key].follow(resize) and resize.borrower:
                self._borrowed_for(resize.borrower)
        for key, node in result.seats.items():
            self.notebooks[key].start(snapshot.node_index(node), self.notebooks[key].gpus)
        if let_in := {key for key, wait in result.entrants.items() if wait is None and key not in result.seats}:
            self._pending |= let_in
            self._bind_pending()
            self.clock.wake(self.clock.now + 1)

    def _start(self, key: str, start: Start, now: datetime) -> None:
        job = self._queue.pop(key)
        self._borrowers.discard(key)
        self._runners[key] = snapshot.admitted(job, start, now)
        self._jobs[key].start([snapshot.node_index(name) for name in start.nodes])
        if job.preemptible:
            self.clock.wake(self.clock.now + self._min_run)

    def _borrowed_for(self, job: Job) -> None:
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
        """kube-scheduler gives them any room that is free, whoever it was meant for."""
        for notebook in self._without_pods() if self._pending else ():
            if notebook.key in self._pending:
                self._bind(notebook)

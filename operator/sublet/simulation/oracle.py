"""A scheduler that knows the future. No real scheduler can match it, so it serves as an upper bound."""

from sublet.simulation.clock import Clock
from sublet.simulation.meter import Meter
from sublet.simulation.nodes import Nodes
from sublet.simulation.notebook import Notebook
from sublet.simulation.scenario import Costs, Scenario
from sublet.simulation.scheduler import Scheduler
from sublet.simulation.training import Phase, Site, Training

_POOL = 0


class Oracle(Scheduler):
    """The oracle prepares every move in advance, so all GPUs form one pool, and stopping a job or notebook is free.

    Its only constraint is `idleAfter`. It runs the jobs that have the least work left, and borrows from the notebooks
    whose users return last.
    """

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self._jobs: dict[str, Training] = {}

    def _build_site(self) -> Site:
        return Site(Clock(), Nodes(1, self.scenario.gpus), Meter(self.scenario), Costs(0, 0, 0, 0))

    def job_changed(self, job: Training) -> None:
        if job.phase is Phase.DONE:
            del self._jobs[job.key]
        else:
            self._jobs[job.key] = job

    def decide(self) -> None:
        if not self.site.meter.total.wanted:
            return
        room = self.scenario.gpus - sum(each.held for each in self.notebooks.values() if each.in_use)
        asking, chosen = list[Notebook](), list[Training]()
        for notebook in self.notebooks.values():
            if notebook.asked_at is not None and notebook.gpus <= room:
                asking.append(notebook)
                room -= notebook.gpus
        for job in sorted(self._jobs.values(), key=lambda job: job.minutes_left * job.spec.gpus):
            if job.spec.gpus <= room:
                room -= job.spec.gpus
                chosen += [job] if job.phase is Phase.QUEUED else []
            elif job.phase is Phase.RUNNING:
                job.preempt()
        idle = [each for each in self.notebooks.values() if each.held and not each.in_use]
        idle.sort(key=lambda notebook: notebook.wanted_at)
        while self.nodes.free[_POOL] < sum(each.gpus for each in asking) + sum(job.spec.gpus for job in chosen):
            idle.pop().start(_POOL, 0)
        for notebook in asking:
            notebook.start(_POOL, notebook.gpus)
        for job in chosen:
            job.start([_POOL])

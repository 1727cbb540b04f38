"""The baselines: a strict queue beside static notebooks, the same with an idle culler, and both with backfill."""

from collections import defaultdict, deque

from sublet.simulation.notebook import Notebook
from sublet.simulation.scenario import Scenario
from sublet.simulation.scheduler import Scheduler
from sublet.simulation.training import Phase, Training


class Fifo(Scheduler):
    """Starts jobs strictly in order. Notebooks do not queue behind jobs, and take the first GPUs that come free."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self._queue: deque[Training] = deque()

    def job_changed(self, job: Training) -> None:
        if job.phase is Phase.QUEUED:
            self._queue.append(job)

    def decide(self) -> None:
        for notebook in self._without_pods():
            self._bind(notebook)
        self._start_jobs()

    def _start_jobs(self) -> None:
        while self._queue and (nodes := self.nodes.tightest(self._queue[0].gpus_each, self._queue[0].workers)):
            self._queue.popleft().start(nodes)


class Culler(Fifo):
    """FIFO with an idle culler. It stops every notebook that has been quiet for long enough, even if no job waits."""

    def notebook_changed(self, notebook: Notebook) -> None:
        super().notebook_changed(notebook)
        if (due := self._due(notebook)) is not None and due > self.clock.now:
            self.clock.wake(due)

    def decide(self) -> None:
        for notebook in list(self.notebooks.values()):
            if (due := self._due(notebook)) is not None and due <= self.clock.now:
                notebook.stop()
        super().decide()

    def _due(self, notebook: Notebook) -> int | None:
        return None if (since := notebook.quiet_since) is None else since + self.settings.cull_after


class Backfill(Culler):
    """Starts the oldest job that fits, as Kueue does by default, beside an idle culler."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self._by_size: dict[int, deque[Training]] = defaultdict(deque)

    def job_changed(self, job: Training) -> None:
        if job.phase is Phase.QUEUED:
            self._by_size[job.spec.gpus].append(job)

    def _start_jobs(self) -> None:
        sizes = {size for size, jobs in self._by_size.items() if jobs}
        while sizes:
            jobs = self._by_size[size := min(sizes, key=lambda size: self._by_size[size][0].key)]
            if nodes := self.nodes.tightest(jobs[0].gpus_each, jobs[0].workers):
                jobs.popleft().start(nodes)
            if not (nodes and jobs):
                sizes.remove(size)

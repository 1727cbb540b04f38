"""One training job, from the queue to its end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sublet.simulation.clock import Clock, Timer
from sublet.simulation.meter import Meter, Tally
from sublet.simulation.nodes import Nodes
from sublet.simulation.scenario import Costs, gpus_per_worker
from sublet.simulation.trace import Submission


@dataclass(frozen=True)
class Site:
    """The simulated cluster that all jobs and notebooks of one replay share."""

    clock: Clock
    nodes: Nodes
    meter: Meter
    costs: Costs


class Phase(Enum):
    QUEUED = auto()
    RESUMING = auto()
    RUNNING = auto()
    STOPPING = auto()
    DONE = auto()


class Training:
    def __init__(self, site: Site, key: str, spec: Submission, on_change: Callable[["Training"], None]) -> None:
        """`on_change` is called when the job joins the queue, and when it ends."""
        self._site, self._on_change, self._timer = site, on_change, Timer(site.clock)
        self.key, self.spec = key, spec
        self.gpus_each = gpus_per_worker(spec.gpus, site.nodes.gpus_each)
        self.workers = spec.gpus // self.gpus_each
        self.phase, self._since = Phase.QUEUED, spec.submitted
        self.nodes: Sequence[int] = ()
        self.preemptions = self.moves = 0
        """Moves also count as preemptions."""
        self.first_started: int | None = None
        self.waited = 0
        """The job's minutes without progress: in the queue, writing checkpoints and loading them."""
        self._progress = self._active = 0

    @property
    def time_limit(self) -> int | None:
        """The minutes that are left until the job's deadline, if it has one."""
        return None if self.spec.deadline is None else max(1, self.spec.deadline - self._active)

    @property
    def minutes_left(self) -> int:
        left = self.spec.duration - self._progress
        left = left if self.spec.deadline is None else min(left, self.spec.deadline - self._active)
        return left - (self._site.clock.now - self._since if self.phase is Phase.RUNNING else 0)

    def submit(self) -> None:
        self._leave(Phase.QUEUED)

    def start(self, nodes: Sequence[int]) -> None:
        assert self.phase is Phase.QUEUED
        assert len(nodes) == self.workers, "a gang starts whole"
        self.nodes = nodes
        self.first_started = self._site.clock.now if self.first_started is None else self.first_started
        for node in nodes:
            self._site.nodes.take(node, self.gpus_each)
        self._enter(Phase.RESUMING)
        loading = self._site.costs.resume if self.preemptions else 0  # a trace's durations include the first start
        self._timer.set(min(loading, self.time_limit or loading), self._run)

    def preempt(self) -> None:
        """Stops the job. It writes a checkpoint first, and so loses no progress."""
        assert self.phase in (Phase.RESUMING, Phase.RUNNING)
        self.preemptions += 1
        self._enter(Phase.STOPPING)
        self._timer.set(self._site.costs.checkpoint, self.submit)

    def _run(self) -> None:
        self._enter(Phase.RUNNING)
        self._timer.set(self.minutes_left, lambda: self._leave(Phase.DONE))

    def _leave(self, phase: Phase) -> None:
        for node in self.nodes:
            self._site.nodes.release(node, self.gpus_each)
        self.nodes = ()
        self._enter(phase)
        self._on_change(self)

    def _enter(self, phase: Phase) -> None:
        now, gpus = self._site.clock.now, self.spec.gpus
        minutes = now - self._since
        self._progress += minutes if self.phase is Phase.RUNNING else 0
        self._active += minutes if self.phase in (Phase.RESUMING, Phase.RUNNING) else 0
        self.waited += 0 if self.phase is Phase.RUNNING else minutes
        self.phase, self._since = phase, now
        working = gpus if phase is Phase.RUNNING else 0
        wanted = gpus if phase is Phase.QUEUED else 0
        whole = wanted if self.gpus_each == self._site.nodes.gpus_each else 0
        tally = Tally(gpus if self.nodes else 0, working, working, wanted, whole_nodes_wanted=whole)
        self._site.meter.note(self, self.spec.team, tally)

"""What every scheduler in a comparison is given: the same jobs, the same users and the same cluster."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random

from sublet.api.job import MAX_WORKERS
from sublet.planner.policy import Policy
from sublet.simulation.csv_reader import BadTrace
from sublet.simulation.sessions import DAY, Habits, User, model_users
from sublet.simulation.trace import MAX_GPUS, Submission

LOADS = {"light": 0.7, "full": 1.0, "over-full": 1.25}
_JOB_GPUS_PER_USER = 5
_MAX_USER_DAYS = 500_000


class TooLarge(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Costs:
    """How many minutes each step takes.

    The planner runs once a minute, so Sublet needs the first three to be at least 1.
    """

    save: int = 1
    """Saving a notebook's variables."""
    restart: int = 1
    """Starting or restarting a notebook, and loading any variables."""
    checkpoint: int = 1
    """Writing a preempted job's checkpoint, and stopping the job."""
    resume: int = 2
    """Starting a preempted job again, and loading its checkpoint."""


@dataclass(frozen=True)
class Settings:
    gpus_per_node: int = 8
    users: int | None = None
    """The number of notebook users. None scales it with the trace's demand."""
    habits: Habits = field(default_factory=Habits)
    idle_after: int = 30
    cull_after: int = 30
    guaranteed_gpus: int = 0
    """The GPUs that are guaranteed to each team's notebooks."""
    checkpointing: float = 0.5
    costs: Costs = field(default_factory=Costs)
    policy: Policy = field(default_factory=Policy)
    seed: int = 0


@dataclass(frozen=True)
class Scenario:
    settings: Settings
    jobs: Sequence[Submission]
    users: Sequence[User]
    nodes: int
    period: int
    """The length, in minutes, of the period in which work arrives."""
    load: float
    """The share of the GPUs that jobs and open notebooks would hold on average, if nothing waited and nothing lent."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many jobs and users are not replayed, by the reason."""

    @property
    def gpus(self) -> int:
        return self.nodes * self.settings.gpus_per_node


class Workload:
    """A trace's jobs before the cluster has a size."""

    def __init__(self, trace: Sequence[Submission], settings: Settings) -> None:
        """Raises BadTrace."""
        self._settings, random = settings, Random(f"checkpoints of seed {settings.seed}")
        draws = [(job, random.random() < settings.checkpointing) for job in trace if job.gpus]
        self._jobs = [replace(job, preemptible=draw) if job.preemptible is None else job for job, draw in draws]
        if not self._jobs:
            raise BadTrace("no job asks for a GPU")
        self._without_gpus = len(trace) - len(self._jobs)

    def at_load(self, load: float) -> Scenario:
        """The scenario on the number of nodes that comes nearest to this load, but on enough for the largest job."""
        size, ample = self._settings.gpus_per_node, self.on(MAX_GPUS)
        least = max((nodes_needed(gpus, size) for gpus in {job.gpus for job in ample.jobs}), default=1)
        return self.on(max(least, round(ample.load * ample.nodes / load)))

    def on(self, nodes: int) -> Scenario:
        """The scenario on this many nodes, with notebook users beside the jobs. Raises TooLarge.

        Work that could never start is left out, so that schedulers can be compared. It counts for nothing.
        """
        settings, left_out = self._settings, Counter({"jobs that ask for no GPU": self._without_gpus})
        jobs = []
        for job in self._jobs:
            if reason := self._why_never(job, nodes):
                left_out[reason] += 1
            else:
                jobs.append(job)
        period = max((max(job.submitted + 1, job.duration) for job in jobs), default=1)
        demand = sum(job.gpus * min(job.duration, job.deadline or job.duration) for job in jobs) / period
        number = round(demand / _JOB_GPUS_PER_USER) if settings.users is None else settings.users
        if number * (days := math.ceil(period / DAY)) > _MAX_USER_DAYS:
            raise TooLarge(f"{number:,} notebook users for {days:,} days are too many to model; give fewer --notebooks")
        teams = sorted({job.team for job in jobs or self._jobs})
        everybody = model_users(number, teams, period, settings.gpus_per_node, settings.habits, settings.seed)
        users = [user for user in everybody if not _over(user.gpus, settings.policy.of(user.team).cap)]
        left_out["notebooks over their team's cap"] = len(everybody) - len(users)
        demand += sum(user.gpus * user.minutes_open() for user in users) / period
        return Scenario(settings, jobs, users, nodes, period, demand / (nodes * settings.gpus_per_node), +left_out)

    def _why_never(self, job: Submission, nodes: int) -> str | None:
        size, share = self._settings.gpus_per_node, self._settings.policy.of(job.team)
        if job.gpus > MAX_WORKERS * gpus_per_worker(job.gpus, size):
            return f"jobs that need more than {MAX_WORKERS:,} workers"
        if nodes_needed(job.gpus, size) > nodes:
            return "jobs that do not fit the cluster"
        if _over(job.gpus, share.cap) or (not job.preemptible and _over(job.gpus, share.max_non_preemptible_gpus)):
            return "jobs over their team's cap"
        return None


def gpus_per_worker(gpus: int, gpus_per_node: int) -> int:
    """A job runs as the fewest equal workers that fit on nodes."""
    return next(each for each in range(min(gpus, gpus_per_node), 0, -1) if gpus % each == 0)


def nodes_needed(gpus: int, gpus_per_node: int) -> int:
    each = gpus_per_worker(gpus, gpus_per_node)
    return math.ceil(gpus // each / (gpus_per_node // each))


def _over(gpus: int, cap: int | None) -> bool:
    return cap is not None and gpus > cap

"""What one replay measured. docs/reference/simulation.md defines each measure."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from sublet.simulation.meter import Meter
from sublet.simulation.notebook import Notebook
from sublet.simulation.training import Training

_SIZES = ((1, "1 GPU"), (4, "2-4 GPUs"), (8, "5-8 GPUs"), (math.inf, "9+ GPUs"))


@dataclass(frozen=True)
class Waits:
    jobs: int
    mean_minutes: float
    p95_minutes: int
    max_minutes: int

    @classmethod
    def of(cls, jobs: Sequence[Training]) -> "Waits":
        minutes = sorted(job.waited for job in jobs) or [0]
        return cls(len(jobs), sum(minutes) / len(minutes), minutes[math.ceil(len(minutes) * 95 / 100) - 1], minutes[-1])


@dataclass(frozen=True)
class Outcome:
    """The figures of one replay. A share is None if there was no minute in which to measure it."""

    gpu_use: float | None
    gpus_computing: float | None
    use_while_work_waits: float | None
    use_of_wanted_gpus: float | None
    minutes_well_used: float | None
    free_while_work_waits: float | None
    minutes_only_whole_nodes_wanted: float | None
    wait: Waits
    wait_by_size: Mapping[str, Waits]
    wait_by_team: Mapping[str, Waits]
    fairness: float | None
    preemptions: int
    recovered_gpu_hours: float
    interruptions: int
    notebook_restarts: int
    variables_lost: int
    user_wait_minutes: int
    timeline_step_minutes: int
    gpu_use_timeline: Sequence[float]
    wall_seconds: float = field(compare=False)
    cpu_seconds: float = field(compare=False)


def summarize(
    meter: Meter, jobs: Sequence[Training], notebooks: Sequence[Notebook], wall: float, cpu: float
) -> Outcome:
    return Outcome(
        gpu_use=meter.use.value,
        gpus_computing=meter.computing.value,
        use_while_work_waits=meter.use_while_waiting.value,
        use_of_wanted_gpus=meter.use_of_wanted.value,
        minutes_well_used=meter.well_used.value,
        free_while_work_waits=meter.free_while_waiting.value,
        minutes_only_whole_nodes_wanted=meter.only_whole_nodes_wanted.value,
        wait=Waits.of(jobs),
        wait_by_size=_grouped(sorted(jobs, key=lambda job: job.spec.gpus), _size),
        wait_by_team=_grouped(sorted(jobs, key=lambda job: job.spec.team), lambda job: job.spec.team),
        fairness=meter.fairness.value,
        preemptions=sum(job.preemptions for job in jobs),
        recovered_gpu_hours=meter.recovered_minutes / 60,
        interruptions=sum(each.interruptions for each in notebooks),
        notebook_restarts=sum(each.restarts for each in notebooks),
        variables_lost=sum(each.losses for each in notebooks),
        user_wait_minutes=sum(each.minutes_waited for each in notebooks),
        timeline_step_minutes=meter.step,
        gpu_use_timeline=[round(each.value or 0, 4) for each in meter.timeline],
        wall_seconds=wall,
        cpu_seconds=cpu,
    )


def _size(job: Training) -> str:
    return next(name for most, name in _SIZES if job.spec.gpus <= most)


def _grouped(jobs: Sequence[Training], group: Callable[[Training], str]) -> dict[str, Waits]:
    groups = defaultdict(list)
    for job in jobs:
        groups[group(job)].append(job)
    return {name: Waits.of(members) for name, members in groups.items()}

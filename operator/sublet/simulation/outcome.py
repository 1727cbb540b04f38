"""What one replay measured. docs/reference/simulation.md defines each measure."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import NamedTuple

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


class Estimate(NamedTuple):
    """What a scheduler told a job that had not yet started."""

    job: Training
    minute: int
    start: float | None
    """The minute in which the job should start, or None if the scheduler could not say."""


@dataclass(frozen=True)
class EstimateErrors:
    samples: int
    estimated: float
    """The share of the samples that had an estimate. The other figures are about those."""
    median_wait_minutes: float
    """How long the jobs really had left to wait."""
    median_error_minutes: float
    p90_error_minutes: float
    within_factor_of_two: float
    too_early: float

    @classmethod
    def of(cls, samples: Sequence[Estimate]) -> "EstimateErrors | None":
        waits = [
            (max(1, start - minute), (job.first_started or 0) - minute)
            for job, minute, start in samples
            if start is not None
        ]
        if not waits:
            return None
        errors = sorted(abs(told - real) for told, real in waits)
        return cls(
            samples=len(samples),
            estimated=len(waits) / len(samples),
            median_wait_minutes=median(real for _, real in waits),
            median_error_minutes=median(errors),
            p90_error_minutes=errors[math.ceil(len(errors) * 0.9) - 1],
            within_factor_of_two=fmean(real / 2 <= told <= real * 2 for told, real in waits),
            too_early=fmean(told < real for told, real in waits),
        )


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
    """These include the moves."""
    moves: int
    start_estimates: EstimateErrors | None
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
    meter: Meter,
    jobs: Sequence[Training],
    notebooks: Sequence[Notebook],
    estimates: Sequence[Estimate],
    wall: float,
    cpu: float,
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
        moves=sum(job.moves for job in jobs),
        start_estimates=EstimateErrors.of(estimates),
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

"""Generates a seeded trace of jobs, for the scheduler benchmark to replay when it is given no real one."""

from random import Random

from sublet.simulation.sessions import DAY, Span
from sublet.simulation.trace import Submission

_SIZES = {1: 880, 2: 30, 4: 50, 8: 35, 16: 5}
_DURATION = Span(60, 600)


def synthetic_trace(jobs: int = 3000, days: int = 7, teams: int = 8, seed: int = 0) -> list[Submission]:
    """Returns mostly small jobs with a long tail of durations, submitted in sweeps by teams of unequal size."""
    random, trace = Random(seed), list[Submission]()
    while len(trace) < jobs:
        team = random.choices(range(1, teams + 1), [1 / rank for rank in range(1, teams + 1)])[0]
        gpus, minute = random.choices(list(_SIZES), list(_SIZES.values()))[0], random.randrange(days * DAY)
        sweep = min(jobs - len(trace), 50 // gpus, int(random.paretovariate(1.2)))
        trace += [Submission(f"team-{team}", gpus, minute, _DURATION.draw(random, 3 * DAY)) for _ in range(sweep)]
    return sorted(trace, key=lambda job: job.submitted)

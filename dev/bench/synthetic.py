"""Generates a seeded trace of jobs, for the scheduler benchmark to replay when it is given no real one."""

from random import Random

from sublet.simulation.sessions import DAY, Span
from sublet.simulation.trace import Submission

_SIZES = {1: 880, 2: 30, 4: 50, 8: 35, 16: 5}
_DURATION = Span(60, 600)
_DAYS, _TEAMS = 7, range(1, 9)


def synthetic_trace(jobs: int = 3000) -> list[Submission]:
    """Returns mostly small jobs with a long tail of durations, submitted in sweeps by teams of unequal size."""
    random, trace = Random(0), list[Submission]()
    while len(trace) < jobs:
        team = random.choices(_TEAMS, [1 / rank for rank in _TEAMS])[0]
        gpus, minute = random.choices(list(_SIZES), list(_SIZES.values()))[0], random.randrange(_DAYS * DAY)
        sweep = min(jobs - len(trace), 50 // gpus, int(random.paretovariate(1.2)))
        trace += [Submission(f"team-{team}", gpus, minute, _DURATION.draw(random, 3 * DAY)) for _ in range(sweep)]
    return sorted(trace, key=lambda job: job.submitted)

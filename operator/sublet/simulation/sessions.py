"""A seeded model of people who work in GPU notebooks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import NormalDist

DAY = 24 * 60
_Z90 = NormalDist().inv_cdf(0.9)
_ARRIVAL, _ARRIVAL_SPREAD = 10 * 60, 2 * 60
_LONGEST_VISIT, _LONGEST_CELL = 10 * 60, 4 * 60
_SIZES, _SIZE_WEIGHTS = (1, 2, 4), (85, 10, 5)
_WEEKDAY_ATTENDANCE, _WEEKEND_ATTENDANCE = 0.8, 0.15


@dataclass(frozen=True, slots=True)
class Span:
    """A log-normal number of minutes."""

    median: float
    p90: float

    def draw(self, random: Random, most: int) -> int:
        minutes = random.lognormvariate(math.log(self.median), math.log(self.p90 / self.median) / _Z90)
        return max(1, round(min(most, minutes)))


@dataclass(frozen=True, slots=True)
class Habits:
    cell: Span = Span(5, 32)
    pause: Span = Span(10, 60)
    visit: Span = Span(240, 480)
    left_open: float = 0.5
    """The share of visits after which the notebook is left running."""


@dataclass(frozen=True, slots=True)
class Visit:
    """One day's work. A wait for GPUs delays the cells that follow, but the user leaves on time."""

    start: int
    end: int
    cells: Sequence[tuple[int, int]]
    """The minutes of each burst of GPU work, and of the pause after it."""
    closes: bool


@dataclass(frozen=True, slots=True)
class User:
    team: str
    gpus: int
    visits: Sequence[Visit]
    """The user's visits in order. The last visit closes the notebook."""

    def minutes_open(self) -> int:
        following = (*(visit.start for visit in self.visits[1:]), 0)
        return sum((v.end if v.closes else then) - v.start for v, then in zip(self.visits, following, strict=True))


def model_users(
    number: int, teams: Sequence[str], minutes: int, most_gpus: int, habits: Habits, seed: int
) -> list[User]:
    """Generates users and their visits. Minute 0 is midnight on a Monday. Users who never visit are left out."""
    users = []
    for index in range(number):
        random = Random(f"user {index} of seed {seed}")
        gpus = min(most_gpus, random.choices(_SIZES, _SIZE_WEIGHTS)[0])
        if visits := list(_visits(random, minutes, habits)):
            if not visits[-1].closes:  # it stays open for as long as the trace lasts
                visits.append(Visit(minutes, minutes, (), closes=True))
            users.append(User(teams[index % len(teams)], gpus, visits))
    return users


def _visits(random: Random, minutes: int, habits: Habits) -> Iterator[Visit]:
    for day in range(math.ceil(minutes / DAY)):
        comes = random.random() < (_WEEKDAY_ATTENDANCE if day % 7 < 5 else _WEEKEND_ATTENDANCE)
        start = day * DAY + round(_ARRIVAL + _ARRIVAL_SPREAD * max(-3, min(3, random.gauss())))
        if not comes or start >= minutes:
            continue
        end = min(minutes, start + habits.visit.draw(random, _LONGEST_VISIT))
        cells, left = [], end - start
        while left > 0:
            cells.append((habits.cell.draw(random, _LONGEST_CELL), habits.pause.draw(random, _LONGEST_VISIT)))
            left -= sum(cells[-1])
        yield Visit(start, end, cells, closes=random.random() >= habits.left_open)

"""Adds up, minute by minute, where the GPUs are. docs/reference/simulation.md defines each measure."""

import math
from collections import Counter
from typing import NamedTuple

from sublet.planner.fair_share import fair_shares
from sublet.simulation.scenario import Scenario

WELL_USED = 0.95
_TIMELINE_POINTS = 200


class Tally(NamedTuple):
    """One job's or notebook's GPUs."""

    held: int = 0
    in_use: int = 0
    computing: int = 0
    wanted: int = 0
    """The GPUs that it waits for."""
    idle: int = 0
    """The GPUs that a notebook would hold unused if notebooks never lent, whether or not it has lent them."""
    whole_nodes_wanted: int = 0
    """The GPUs that a job waits for, if each of its workers needs a whole node."""


class Mean:
    def __init__(self) -> None:
        self._sum, self._weight = 0.0, 0

    def add(self, value: float, weight: int) -> None:
        self._sum += value * weight
        self._weight += weight

    @property
    def value(self) -> float | None:
        return self._sum / self._weight if self._weight else None


class Meter:
    def __init__(self, scenario: Scenario) -> None:
        self._gpus, self._period, self._policy = scenario.gpus, scenario.period, scenario.settings.policy
        self._tallies: dict[object, Tally] = {}
        self.total = Tally()
        self.held: Counter[str] = Counter()
        self._demand: Counter[str] = Counter()
        self.use, self.computing = Mean(), Mean()
        self.use_of_wanted, self.use_while_waiting, self.well_used, self.fairness = Mean(), Mean(), Mean(), Mean()
        self.free_while_waiting, self.only_whole_nodes_wanted = Mean(), Mean()
        self.recovered_minutes = 0
        self.step = math.ceil(self._period / _TIMELINE_POINTS)
        self.timeline = [Mean() for _ in range(0, self._period, self.step)]

    def note(self, holder: object, team: str, tally: Tally) -> None:
        last = self._tallies.get(holder, Tally())
        if tally != last:
            self._tallies[holder] = tally
            self.total = Tally(*(total + new - old for total, new, old in zip(self.total, tally, last, strict=True)))
            self.held[team] += tally.held - last.held
            self._demand[team] += tally.held + tally.wanted - last.held - last.wanted

    def run(self, start: int, end: int) -> None:
        """Adds the minutes from `start` to `end`, during which nothing changes."""
        total, minutes = self.total, end - start
        unused = self._gpus - total.in_use
        self.recovered_minutes += max(0, total.idle - unused) * minutes
        if total.wanted:
            share = total.in_use / (total.in_use + min(unused, total.wanted))
            self.use_of_wanted.add(share, minutes)
            self.well_used.add(share >= WELL_USED, minutes)
            self.use_while_waiting.add(total.in_use / self._gpus, minutes)
            self.free_while_waiting.add(1 - total.held / self._gpus, minutes)
            self.only_whole_nodes_wanted.add(total.wanted == total.whole_nodes_wanted, minutes)
            if total.held:
                shares = fair_shares(self._policy, total.held, self._demand)
                self.fairness.add(sum(min(self.held[team], shares[team]) for team in shares) / total.held, minutes)
        while start < min(end, self._period):
            minutes = min(end, self._period, (start // self.step + 1) * self.step) - start
            self.use.add(total.in_use / self._gpus, minutes)
            self.computing.add(total.computing / self._gpus, minutes)
            self.timeline[start // self.step].add(total.in_use / self._gpus, minutes)
            start += minutes

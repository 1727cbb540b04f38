"""What the planner remembers between cycles about how much work has had to wait for GPUs. See `demand.py`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sublet.planner.constraints import PodRequirements

_HALF_LIFE = timedelta(hours=24)
# Waits that add up to less than this are no sign of a busy cluster.
_HARMLESS = timedelta(hours=1)
_WAIT_FOR_A_LOAN = timedelta(seconds=30)
_LULL_FACTOR = 30
_LONGEST_LULL = timedelta(hours=48)


@dataclass(frozen=True, slots=True)
class Shortage:
    """The waits of the jobs that can use one set of nodes."""

    requirements: PodRequirements
    """The requirements of one such job. They say which nodes those are."""
    last_wait: datetime
    waited: timedelta = timedelta(0)
    """For how long some such job has waited, as of `last_wait`. Older waits count for less, and each loan
    counts as a short wait."""
    ongoing: bool = True

    def at(self, now: datetime, ongoing: bool, new_loans: int) -> "Shortage":
        """The shortage in a later cycle."""
        if not (ongoing or self.ongoing):
            return self
        elapsed = max(timedelta(0), now - self.last_wait)
        waited = self.waited * 0.5 ** (elapsed / _HALF_LIFE) + (elapsed if self.ongoing else timedelta(0))
        return Shortage(self.requirements, now, waited + new_loans * _WAIT_FOR_A_LOAN, ongoing)

    def is_over(self, now: datetime) -> bool:
        """Whether no work is likely to want the nodes soon. The longer work has waited, the longer a lull must be."""
        lull = min(_LONGEST_LULL, max(timedelta(0), self.waited - _HARMLESS) * _LULL_FACTOR)
        return not self.ongoing and now >= self.last_wait + lull

    def is_forgotten(self, now: datetime) -> bool:
        return now > self.last_wait + 4 * _HALF_LIFE


@dataclass(frozen=True, slots=True)
class Contention:
    """The recent demand for GPUs. A restart of the operator loses it, which changes only when spare GPUs go back."""

    shortages: Mapping[tuple[str, str], Shortage] = field(default_factory=dict)
    """By GPU resource and node filter."""
    spare_since: Mapping[str, datetime] = field(default_factory=dict)
    """Since when there have been spare GPUs for each notebook that has lent, and each gang that could grow."""
    lending: frozenset[str] = frozenset()
    """The notebooks that the plan restarts for a loan, so that the next cycle does not count them again."""

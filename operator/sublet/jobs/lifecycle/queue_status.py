"""A queued job's position and estimated start. They are kept vague enough that a long queue is seldom rewritten."""

import itertools
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from sublet.api.job import EXACT_POSITIONS, JobStatus
from sublet.planner.model import Plan

_NEAR_TOLERANCE, _FAR_TOLERANCE = timedelta(seconds=30), timedelta(minutes=10)


class Place(NamedTuple):
    """Where the planner has put a job in the queue."""

    position: int | None
    estimated_start: datetime | None
    reserved: bool

    @classmethod
    def of(cls, plan: Plan, key: str) -> "Place":
        return cls(plan.positions.get(key), plan.estimates.get(key), plan.reserved == key)

    def is_shown_by(self, status: JobStatus, now: datetime) -> bool:
        return (
            _shown_position(status.position, self.position) == status.position
            and bool(status.reserved) == self.reserved
            and not _is_outdated(status, self.estimated_start, now)
        )

    def added_to(self, status: JobStatus, written: JobStatus, now: datetime) -> JobStatus:
        """`written` is the status that the job has in the cluster. A write that is due anyway renews the estimate."""
        status = status.replace(
            position=_shown_position(status.position, self.position), reserved=self.reserved or None
        )
        if status == written and not _is_outdated(status, self.estimated_start, now):
            return status
        return status.replace(estimated_start=self.estimated_start and self.estimated_start.replace(microsecond=0))


def _shown_position(before: int | None, position: int | None) -> int | None:
    """The queue position to publish. Far from the head it is rounded up and seldom updated."""
    if position is None or position <= EXACT_POSITIONS:
        return position
    if before and position <= before < position * 4:
        return before
    bounds: Iterator[int] = (step * 10**power for power in itertools.count(1) for step in (1, 2, 5))
    return next(bound for bound in bounds if bound >= position)


def _is_outdated(status: JobStatus, estimate: datetime | None, now: datetime) -> bool:
    """Whether a new estimate is worth a write of its own."""
    shown = status.estimated_start
    if (status.position or 0) > EXACT_POSITIONS:
        if shown is None:
            return False
        far_too_late = estimate is not None and shown - now > 4 * (estimate - now) + _FAR_TOLERANCE
        return far_too_late or shown < now - _FAR_TOLERANCE
    if shown is None or estimate is None:
        return shown is not estimate
    return abs(estimate - shown) > max(_NEAR_TOLERANCE, (estimate - now) / 4)

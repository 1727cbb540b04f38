"""A queued job's position and estimated start. They are kept vague enough that a long queue is seldom rewritten."""

import itertools
from collections.abc import Iterator
from datetime import datetime, timedelta

from sublet.api.job import EXACT_POSITIONS, JobStatus

_NEAR_TOLERANCE, _FAR_TOLERANCE = timedelta(seconds=30), timedelta(minutes=10)


def shown_position(before: int | None, position: int | None) -> int | None:
    """The queue position to publish. Far from the head it is rounded up and seldom updated."""
    if position is None or position <= EXACT_POSITIONS:
        return position
    if before and position <= before < position * 4:
        return before
    bounds: Iterator[int] = (step * 10**power for power in itertools.count(1) for step in (1, 2, 5))
    return next(bound for bound in bounds if bound >= position)


def estimate_is_outdated(status: JobStatus, estimate: datetime | None, now: datetime) -> bool:
    """Whether a new estimate is worth a write of its own. Otherwise it waits until something else changes."""
    shown = status.estimated_start
    if (status.position or 0) > EXACT_POSITIONS:
        if shown is None:
            return False
        far_too_late = estimate is not None and shown - now > 4 * (estimate - now) + _FAR_TOLERANCE
        return far_too_late or shown < now - _FAR_TOLERANCE
    if shown is None or estimate is None:
        return shown is not estimate
    return abs(estimate - shown) > max(_NEAR_TOLERANCE, (estimate - now) / 4)

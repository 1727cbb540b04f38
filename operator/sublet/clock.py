"""The time of day, by the API server's clock.

The operator compares the present with times that the API server has stamped on objects, and with times that another
replica has recorded. The node that it runs on may have a wrong clock, so it takes the time from the API server instead.
Times that a kubelet or a notebook reports come from other clocks, and must never be compared with this one.
"""

from datetime import UTC, datetime, timedelta

# An HTTP Date has whole seconds, so smaller differences cannot be measured.
_PRECISION = timedelta(seconds=2)

_offset = timedelta(0)


def now() -> datetime:
    return datetime.now(UTC) + _offset


def adjust(server_time: datetime, asked_at: datetime) -> None:
    """Corrects the clock from the Date header of a response. `asked_at` is `now()` when the request was sent."""
    global _offset
    answered_at = now()
    if not asked_at - _PRECISION <= server_time <= answered_at + _PRECISION:
        _offset += server_time - answered_at

"""What the metrics say about one pod's GPUs."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class GpuUse:
    """Its times are by the operator's clock."""

    last_busy: datetime | None
    """The latest sample in the window that shows work on any of the pod's GPUs."""
    quiet_since: datetime | None
    """The start of the unbroken run, up to now, of trustworthy samples that show no work on every one of them."""
    error: str | None
    """Why the metrics cannot be relied on, and the cure. The words stay the same while the cause does."""
    doubt: str | None = None
    """Why metrics that are otherwise sound can never give a `quiet_since`, and the cure."""

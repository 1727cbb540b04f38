"""What the metrics say about one pod's GPUs."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class GpuUse:
    """All times are by the operator's clock."""

    last_busy: datetime | None
    """The time of the latest sample in the window that shows work on any of the pod's GPUs."""
    quiet_since: datetime | None
    """Since when reliable samples have shown, with no gap up to now, that all of the pod's GPUs are idle."""
    error: str | None
    """Why the metrics are unreliable, and the cure. The text stays the same for as long as the cause does."""
    doubt: str | None = None
    """Why metrics that are otherwise reliable can never give a `quiet_since`, and the cure."""

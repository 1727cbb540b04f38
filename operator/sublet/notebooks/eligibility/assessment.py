"""Where a notebook stands, and the tests that lending and returning share. Pure."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sublet.api.loan import Cause, Obstacle
from sublet.api.quota import NotebookPhase
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.model import Notebook

# Even a user who has asked for a restart gets a moment between one cell and the next.
PAUSE_WHEN_ASKED = timedelta(seconds=3)


@dataclass(frozen=True)
class Assessment:
    phase: NotebookPhase
    doing: str
    """A clause that follows the notebook's name. Other namespaces may see it, so it names nothing."""
    detail: str = ""
    """For the notebook's own namespace."""
    idle_since: datetime | None = None
    lends: Cause | None = None
    """It may be restarted with fewer GPUs: if a job needs them, or for one of the other causes at once."""
    lends_later: bool = False
    """It is in use, and nothing else keeps it from lending."""
    forced: bool = False
    may_take_back: bool = False
    """It may be restarted with more."""
    blocked: str | None = None
    """What keeps it from lending although it is idle, as one word."""
    lends_at: datetime | None = None
    """When it could first lend, if it stays quiet."""

    @property
    def message(self) -> str:
        return f"{self.doing}: {self.detail}" if self.detail else self.doing


def used_within(activity: Activity, period: timedelta, now: datetime) -> bool:
    return activity.last_used is not None and now < activity.last_used + period


def current_obstacle(notebook: Notebook, activity: Activity, now: datetime) -> Obstacle | None:
    """The last attempt's failure stands until it is time to retry, or the user has had a chance to cure it."""
    record = notebook.record
    used_since = activity.last_used and record.since and activity.last_used > record.since and not activity.busy
    if record.obstacle and record.pod_uid == activity.pod_uid and now < record.obstacle.retry_time and not used_since:
        return record.obstacle
    return None

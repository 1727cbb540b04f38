"""The result of assessing a notebook, and the helpers that lending and giving back share. Pure."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sublet.api.loan import Cause, Obstacle
from sublet.api.quota import NotebookPhase
from sublet.api.reasons import Reason
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.model import Notebook

# Even a user who has asked for a restart gets a moment between one cell and the next.
PAUSE_WHEN_ASKED = timedelta(seconds=3)


@dataclass(frozen=True)
class Refusal:
    """Why a notebook may not be restarted."""

    reason: Reason
    message: str


@dataclass(frozen=True)
class Assessment:
    phase: NotebookPhase
    doing: str
    """What the notebook is doing, as a clause that follows its name. Other namespaces may see it, so it has no names.
    """
    detail: str = ""
    """More about that, which only the notebook's own namespace sees."""
    idle_since: datetime | None = None
    lends: Cause | None = None
    """Set if the notebook may be restarted with fewer GPUs: for "Job" when work needs them, and otherwise at once."""
    lends_later: bool = False
    """The notebook is in use, and nothing else keeps it from lending."""
    forced: bool = False
    """The notebook looks busy, and lends only because its GPUs have been quiet for gpuQuietLimit."""
    may_take_back: bool = False
    """The notebook may be restarted with more GPUs."""
    may_move: bool = False
    """The notebook has lent all its GPUs and is idle, so it may be restarted on another node."""
    blocked: str | None = None
    """What keeps the notebook from lending although it is idle, if its idle GPU-hours count as blocked."""
    reason: str = ""
    """The Reason that goes with `detail`, if one says more than the phase. It may come from a stored obstacle."""
    lends_at: datetime | None = None
    """When the notebook could first lend, if it stays quiet."""

    @property
    def may_restart(self) -> bool:
        return bool(self.lends or self.may_take_back or self.may_move)

    @property
    def without_restarts(self) -> "Assessment":
        return replace(self, lends=None, may_take_back=False, may_move=False)

    @property
    def message(self) -> str:
        return f"{self.doing}: {self.detail}" if self.detail else self.doing


def join_clauses(*clauses: str) -> str:
    """Joins the clauses of an assessment's `detail`, leaving out the empty ones."""
    return "; ".join(filter(None, clauses))


def used_since_last_step(notebook: Notebook, activity: Activity) -> bool:
    """Whether the user has used the notebook since its loan last entered a step, and has finished."""
    since = notebook.record.since
    return bool(since and activity.last_used and activity.last_used > since and not activity.busy)


def used_within(activity: Activity, period: timedelta, now: datetime) -> bool:
    return activity.last_used is not None and now < activity.last_used + period


def current_obstacle(notebook: Notebook, activity: Activity, now: datetime) -> Obstacle | None:
    """Returns why the last attempt failed, until it is time to retry or the user has had a chance to cure it."""
    obstacle = notebook.record.obstacle
    if obstacle is None or notebook.record.pod_uid != activity.pod_uid:
        return None
    return obstacle if now < obstacle.retry_time and not used_since_last_step(notebook, activity) else None

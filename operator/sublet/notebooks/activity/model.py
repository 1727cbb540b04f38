"""What the probes have seen of a notebook's use, and how long that stays valid.

Times are by the operator's clock. The exceptions, `started` and `uses`, are only ever tested for a change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from sublet.api.reasons import Reason
from sublet.cluster.pod import Pod
from sublet.jupyter import Marks, Requests
from sublet.notebooks.activity.endpoint import running_since
from sublet.notebooks.model import Notebook

# A probe that has to start a kernel can take this long.
_GRACE = timedelta(seconds=60)


@dataclass(frozen=True)
class SaveCheck:
    """What a trial save at the idle warning found."""

    quiet_since: datetime
    """The start of the quiet time in which it was made. It says nothing about the notebook after any later use."""
    refusal: str = ""
    """Why a loan would be refused, with the cure."""
    differences: tuple[str, ...] = ()
    """What a loan would leave out or change."""


@dataclass(frozen=True)
class Activity:
    pod_uid: str
    """Empty for a notebook that has no pod."""
    time: datetime
    last_used: datetime | None = None
    """When the user last used this pod."""
    started: datetime | None = None
    """When the server that was probed had started, by its node's clock. None if none was running."""
    running_since: datetime | None = None
    """When the server started, or when Sublet first saw it running if its uptime is not known."""
    uses: frozenset[datetime] | None = None
    """The times that the notebook reported for its last uses. None until those of this server have been dated."""
    busy: str | None = None
    """What the notebook is doing now, as a clause such as "is running a cell"."""
    in_cell: bool = False
    error: str | None = None
    """Why the probe failed."""
    error_reason: Reason = Reason.PROBE_FAILED
    """The kind of failure that `error` describes, if it is set."""
    kernels: int = 0

    inspected_at: datetime | None = None
    """When Sublet last looked for work that Jupyter's API cannot see."""
    hidden_work: str | None = None
    """The work that the last such inspection found, as a clause."""
    crashing_since: datetime | None = None
    gpu_quiet_since: datetime | None = None
    gpu_error: str | None = None
    gpu_unprovable: str | None = None
    """Why the GPU metrics could never prove that the notebook's GPUs are quiet."""
    save_check: SaveCheck | None = None

    magic_requests: Requests | None = None
    """What the user has asked for with `%sublet`."""
    owner_annotations: Mapping[str, str] | None = None
    marks: Marks = field(default_factory=dict)
    """The activity that Sublet itself has caused in the notebook, which does not count as use."""
    recorded_marks: Marks = field(default_factory=dict)
    """The marks that the GpuLoan held at this probe. If the GpuLoan's have changed since, they replace `marks`."""
    monotonic: float | None = None
    """`time` by the monotonic clock, which shows whether the operator's own clock has been set since."""

    def quiet_since(self, pod: Pod) -> datetime:
        """Returns when the quiet time began. It begins anew when the server restarts, whatever Jupyter reports."""
        return max(filter(None, (self.last_used, self.running_since, self.crashing_since, pod.metadata.created)))


def interval(notebook: Notebook) -> timedelta:
    """Returns the time between two probes of the notebook."""
    if notebook.record.step == "Saved":
        return timedelta(seconds=1)
    return min(max(notebook.idle_after / 10, timedelta(seconds=1)), timedelta(seconds=10))


def usable(activity: Activity | None, notebook: Notebook, now: datetime) -> Activity | None:
    """Returns the activity, or None if it is stale or is about another pod or another run of the server."""
    pod = notebook.pod
    subject = (pod.uid, running_since(pod)) if pod else ("", None)
    if activity is None or (activity.pod_uid, activity.started) != subject:
        return None
    if abs(now - activity.time) < interval(notebook) + _GRACE:
        return activity
    # Hundreds of hung notebooks take minutes to probe. A stale error is kept meanwhile, or their statuses would flap.
    failure = Activity(
        activity.pod_uid,
        activity.time,
        started=activity.started,
        error=activity.error,
        error_reason=activity.error_reason,
    )
    return failure if failure.error else None

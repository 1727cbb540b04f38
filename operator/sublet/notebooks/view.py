"""Everything that is known about one notebook in one cycle."""

from dataclasses import dataclass
from datetime import datetime

from sublet.cluster.pod import Pod
from sublet.notebooks.activity.model import Activity
from sublet.notebooks.eligibility.assessment import Assessment
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.model import Notebook
from sublet.planner.model import Wait


@dataclass(frozen=True)
class NotebookView:
    notebook: Notebook
    activity: Activity | None
    """What the last probe saw. None if there has been none since the loan's last action, or it is out of date."""
    user_requests: UserRequests
    assessment: Assessment
    wait: Wait | None = None
    """Why the planner has no GPUs for the notebook's claim, or for its new pod."""
    refused_since: datetime | None = None
    """When the operator first saw kube-scheduler refuse the pod. The condition's own time comes from another clock."""
    saved: bool = False
    """The variables are saved, and the notebook has been probed and checked since, so it is ready to restart."""
    guaranteed: bool = False
    """The GPUs that the notebook lacks are within its quota's guaranteedGpus."""
    scheduler_refused: bool = False
    """kube-scheduler went on refusing the pod although there was room for it, so making more room would not help."""
    next_pod: Pod | None = None
    """The next pod as admission would make it. It can differ from the current pod, for example if defaults changed."""

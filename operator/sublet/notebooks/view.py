"""One notebook in one cycle: all that its next step depends on."""

from dataclasses import dataclass
from datetime import datetime

from sublet.notebooks.activity.model import Activity
from sublet.notebooks.eligibility.assessment import Assessment
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.model import Notebook
from sublet.planner.model import Wait


@dataclass(frozen=True)
class NotebookView:
    notebook: Notebook
    evidence: Activity | None
    user_requests: UserRequests
    assessment: Assessment
    wait: Wait | None = None
    """Why the planner has no GPUs for its claim, or for its new pod."""
    refused_since: datetime | None = None
    """When the operator first saw that kube-scheduler refuses its pod. The scheduler's own time is another clock's."""

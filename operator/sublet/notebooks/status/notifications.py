"""What a notebook's user is told without asking: that it waits, that it started short, that it may soon lend."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sublet.api import names
from sublet.cluster.writer import NewEvent
from sublet.notebooks.activity.model import interval
from sublet.notebooks.model import gated
from sublet.notebooks.view import NotebookView
from sublet.text import count, printable

# An operator that has just started does not repeat what was news longer ago than this.
_STILL_NEWS = timedelta(seconds=30)


@dataclass(frozen=True)
class Notice:
    occasion: object
    """Each is told once."""
    news: NewEvent
    pause: timedelta = timedelta(0)
    """The least time since the last one of its kind."""


def notice_for(case: NotebookView, now: datetime) -> Notice | None:
    notebook, assessment, pod = case.notebook, case.assessment, case.notebook.pod
    if pod is None or notebook.quota is None or notebook.record.move:
        return None
    who, gpus = _who(case), notebook.gpus(pod)
    if case.wait and now > pod.metadata.created + timedelta(seconds=2):
        message = f"{who} waits {'for its GPUs' if pod.spec.node_name else 'to start'}: {case.wait.message}"
        return Notice((pod.uid, "waits"), NewEvent("Waiting", message, warning=True))
    if assessment.lends_at and notebook.warn_before:
        window = assessment.lends_at - notebook.warn_before, assessment.lends_at + interval(notebook) + _STILL_NEWS
        if window[0] <= now < window[1]:
            then = "will be taken" if notebook.policy.reclaim == "WhenIdle" else "can be lent to waiting work"
            message = (
                f"{who} is going idle. From {assessment.lends_at:%H:%M:%S} UTC its {count(gpus, 'GPU')} {then}."
                " To keep them, run a cell, or `%sublet keep 2h`."
            )
            return Notice(
                (pod.uid, assessment.lends_at), NewEvent("IdleWarning", message, warning=True), notebook.warn_before
            )
    started_short = gpus < notebook.requested(pod) and notebook.record.gpus_granted is None and not gated(pod)
    if started_short and now < pod.metadata.created + _STILL_NEWS:
        policy = notebook.policy
        caps = [] if policy.max_gpus is None else [f"its quota has maxGpus: {policy.max_gpus}"]
        caps += [] if notebook.ceiling is None else [f"the admin caps its namespace or user at {notebook.ceiling}"]
        if gpus == policy.max_gpus_per_notebook:
            caps = [f"its quota has maxGpusPerNotebook: {gpus}"]
        message = f"{who} starts with {gpus} of its {count(notebook.requested(pod), 'GPU')}: {', and '.join(caps)}."
        return Notice((pod.uid, "short"), NewEvent("FewerGpus", message, warning=True))
    return None


def status_for(case: NotebookView) -> str:
    """What `%sublet status` shows. Each change is a write to the pod, so it leaves out what a cell changes."""
    notebook, assessment, pod = case.notebook, case.assessment, case.notebook.pod
    if pod is None:
        return ""
    has = f"This notebook has {notebook.gpus(pod)} of its {count(notebook.requested(pod), 'GPU')}."
    if notebook.short(pod):
        asked = "You have claimed the rest; they come once they are free and no cell is running."
        advice = asked if case.user_requests.claim else "To have the rest, run %sublet claim."
        return f"{has} {advice} {_obstacle(case)}".strip()
    if assessment.detail and (assessment.blocked or case.user_requests.pins or case.user_requests.lend):
        return f"{has} It is not lending them: {assessment.detail}."
    if notebook.policy.reclaim == "Never":
        return f"{has} They are never lent unless you ask."
    return f"{has} After {notebook.policy.idle_after} without use they can be lent."


def _obstacle(case: NotebookView) -> str:
    if case.wait:
        return f"It waits: {case.wait.message}."
    obstacle = case.notebook.record.obstacle
    return f"The last attempt failed: {obstacle.message}." if obstacle else ""


def _who(case: NotebookView) -> str:
    notebook, evidence = case.notebook, case.evidence
    owner = (evidence and evidence.owner_annotations) or {}
    on_pod = notebook.pod.metadata.annotations if notebook.pod else {}
    user = on_pod.get(names.HUB_USER_ANNOTATION) or owner.get(names.KUBEFLOW_CREATOR_ANNOTATION)
    name = f"notebook {notebook.namespace}/{notebook.name}"
    return f"{printable(' '.join(user.split()), 100)}'s {name}" if user else f"The {name}"

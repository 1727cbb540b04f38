"""The messages for a notebook's user: that it waits, that it started with fewer GPUs, or that it may soon lend."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sublet.api import names
from sublet.api.reasons import Reason
from sublet.cluster.writer import NewEvent
from sublet.notebooks.activity.model import SaveCheck, interval
from sublet.notebooks.model import gated
from sublet.notebooks.view import NotebookView
from sublet.text import count, printable, some

# An operator that has just started does not announce again what happened longer ago than this.
_STILL_RECENT = timedelta(seconds=30)


@dataclass(frozen=True)
class Notification:
    occasion: object
    """Identifies what the notification is about. Only one is sent for each occasion."""
    event: NewEvent
    pause: timedelta = timedelta(0)
    """The least time between two notifications with this reason."""


def notification_for(view: NotebookView, now: datetime) -> Notification | None:
    notebook, assessment, pod = view.notebook, view.assessment, view.notebook.pod
    if pod is None or notebook.quota is None or notebook.record.move:
        return None
    who, gpus = _who(view), notebook.gpus(pod)
    if view.wait and now > pod.metadata.created + timedelta(seconds=2):
        message = f"{who} waits {'for its GPUs' if pod.spec.node_name else 'to start'}: {view.wait.message}"
        return Notification((pod.uid, "waits"), NewEvent(Reason.WAITING, message, warning=True))
    check = view.activity and view.activity.save_check
    if check and view.activity and check.quiet_since == view.activity.quiet_since(pod) and (found := _found(check)):
        return Notification(
            (pod.uid, found), NewEvent(Reason.IDLE_WARNING, f"{who} is going idle. {found}", warning=True)
        )
    if assessment.lends_at and notebook.warn_before:
        window = assessment.lends_at - notebook.warn_before, assessment.lends_at + interval(notebook) + _STILL_RECENT
        if window[0] <= now < window[1]:
            then = "will be taken" if notebook.policy.reclaim == "WhenIdle" else "can be lent to waiting work"
            message = (
                f"{who} is going idle. From {assessment.lends_at:%H:%M:%S} UTC its {count(gpus, 'GPU')} {then}."
                " To keep them, run a cell, or `%sublet keep 2h`."
            )
            return Notification(
                (pod.uid, assessment.lends_at),
                NewEvent(Reason.IDLE_WARNING, message, warning=True),
                notebook.warn_before,
            )
    started_short = gpus < notebook.requested(pod) and notebook.record.gpus_granted is None and not gated(pod)
    if started_short and now < pod.metadata.created + _STILL_RECENT:
        policy = notebook.policy
        caps = [] if policy.max_gpus is None else [f"its quota has maxGpus: {policy.max_gpus}"]
        caps += [] if notebook.ceiling is None else [f"the admin caps its namespace or user at {notebook.ceiling}"]
        if gpus == policy.max_gpus_per_notebook:
            caps = [f"its quota has maxGpusPerNotebook: {gpus}"]
        message = f"{who} starts with {gpus} of its {count(notebook.requested(pod), 'GPU')}: {', and '.join(caps)}."
        return Notification((pod.uid, "short"), NewEvent(Reason.FEWER_GPUS, message, warning=True))
    return None


def _found(check: SaveCheck) -> str:
    if check.refusal:
        return f"It will keep its GPUs, because a loan would not bring everything back: {check.refusal}."
    if check.differences:
        return f"A loan would bring back everything except {some(check.differences, 5)}. `%sublet check` says more."
    return ""


def status_for(view: NotebookView) -> str:
    """Returns what `%sublet status` shows.

    Each change costs a write to the pod, so the text omits whatever changes when a cell runs.
    """
    notebook, assessment, pod = view.notebook, view.assessment, view.notebook.pod
    if pod is None:
        return ""
    requested = notebook.requested(pod) + notebook.own_devices
    has = f"This notebook has {notebook.held(pod)} of its {count(requested, 'GPU')}."
    if notebook.short(pod):
        asked = "You have claimed the rest; they come once they are free and no cell is running."
        advice = asked if view.user_requests.claim else "To have the rest, run %sublet claim."
        return f"{has} {advice} {_obstacle(view)}".strip()
    if notebook.own_devices:
        return f"{has} They are never lent, because it has a ResourceClaim of its own."
    if assessment.detail and (assessment.blocked or view.user_requests.pins or view.user_requests.lend):
        return f"{has} It is not lending them: {assessment.detail}."
    if notebook.policy.reclaim == "Never":
        return f"{has} They are never lent unless you ask."
    return f"{has} After {notebook.policy.idle_after} without use they can be lent."


def _obstacle(view: NotebookView) -> str:
    if view.wait:
        return f"It waits: {view.wait.message}."
    obstacle = view.notebook.record.obstacle
    return f"The last attempt failed: {obstacle.message}." if obstacle else ""


def _who(view: NotebookView) -> str:
    notebook, activity = view.notebook, view.activity
    owner = (activity and activity.owner_annotations) or {}
    on_pod = notebook.pod.metadata.annotations if notebook.pod else {}
    user = on_pod.get(names.HUB_USER_ANNOTATION) or names.kubeflow_creator(owner)
    name = f"notebook {notebook.namespace}/{notebook.name}"
    return f"{printable(' '.join(user.split()), 100)}'s {name}" if user else f"The {name}"

"""Keeps a resting notebook's record in step: it exists only while there is something to remember."""

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sublet.cluster.workqueue import Work
from sublet.notebooks.activity.endpoint import running_since
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.loan import retries
from sublet.notebooks.loan.status_writer import StatusWriter
from sublet.notebooks.owners import OWNERS
from sublet.notebooks.view import NotebookView

# Between two of its pods a notebook has nothing else to remember, and its count of failed restarts must survive that.
_FAILURES_KEPT_FOR = timedelta(minutes=10)


def tidy(deps: Dependencies, view: NotebookView, now: datetime) -> Work | None:
    notebook, record, pod = view.notebook, view.notebook.record, view.notebook.pod
    if notebook.identity is None:
        return None
    status_writer, untrusted = StatusWriter(deps.writer, notebook), OWNERS[notebook.identity.kind].UNTRUSTED_IDENTITY
    whole_again = pod is not None and pod.spec.node_name is not None and not notebook.short(pod)
    untraceable = not notebook.pods and (untrusted or record.last_pod is None)
    if record.step == "Lent" and (whole_again or notebook.twins or untraceable):
        # Its template or its caps changed, or the webhook was down; it was scaled up; or its user stopped it.
        return partial(status_writer.rest, gpus_granted=None)
    if record.step == "Lent" and pod and running_since(pod) and pod.uid != record.pod_uid:
        # Somebody else has replaced its pod, which is a fresh start.
        return partial(status_writer.rest, pod, gpus_granted=notebook.gpus(pod), **retries.SUCCESS)
    changes = _changes(view)
    if record.step == "Kept" and not _worth_keeping(view, now):
        return status_writer.close if notebook.loan else None
    if notebook.loan is None and untrusted and (view.evidence is None or view.evidence.error):
        return None  # only a pod that its owner has vouched for gets a record
    return partial(_write, deps, view, changes) if changes or notebook.loan is None else None


def _changes(view: NotebookView) -> dict[str, Any]:
    notebook, record, user_requests = view.notebook, view.notebook.record, view.user_requests
    handled = [request for request in user_requests.on_owner if request in record.handled]
    if notebook.pod and view.evidence and not user_requests.lend and not notebook.short(notebook.pod):
        handled = list(user_requests.on_owner)  # a claim by a notebook that has its GPUs must not undo its next loan
    wanted = {"pins": list(user_requests.pins), "handled": handled}
    return {field: value for field, value in wanted.items() if value != getattr(record, field)}


def _worth_keeping(view: NotebookView, now: datetime) -> bool:
    notebook, record, pod, activity = view.notebook, view.notebook.record, view.notebook.pod, view.evidence
    # A notebook that is owed GPUs must still be found once its quota is gone.
    if any(
        notebook.gpus(each) < notebook.requested(each) for each in (*notebook.pods, *notebook.twins) if not each.ended
    ):
        return True
    if notebook.quota is None:
        return False
    same_pod = pod is not None and pod.uid == record.pod_uid
    if record.failed_restarts and (same_pod or (record.since and now < record.since + _FAILURES_KEPT_FOR)):
        return True
    if view.user_requests.pins or view.user_requests.on_owner:
        return True
    if not same_pod or record.since is None:
        return False
    used_since = activity and activity.last_used and activity.last_used > record.since and not activity.busy
    return not used_since and bool(record.obstacle or record.problems or now < record.since + notebook.idle_after)


async def _write(deps: Dependencies, view: NotebookView, changes: dict[str, Any]) -> None:
    notebook = view.notebook
    status_writer = StatusWriter(deps.writer, notebook)
    if notebook.loan is not None and notebook.record.since is not None:
        await status_writer.note(**changes)
        return
    await status_writer.open(await notebook.owner(deps).fetch())
    await status_writer.enter("Kept", notebook.pod, gpus_requested=notebook.requested(notebook.pod), **changes)

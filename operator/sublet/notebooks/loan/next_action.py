"""Chooses what to do next about a notebook's loan, from its GpuLoan, its pods and the plan. Choosing does no I/O.

Nothing is remembered between actions, so an operator that has just started chooses as its predecessor would have.
"""

from datetime import datetime, timedelta
from functools import partial

from sublet.api.loan import Move
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import Work
from sublet.notebooks.activity.endpoint import crashing, running_since
from sublet.notebooks.admission.gates import lift_gate
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.eligibility.assessment import used_since_last_step
from sublet.notebooks.eligibility.eviction import CLOCK_TOLERANCE, Eviction, eviction_of
from sublet.notebooks.eligibility.restart_checks import why_given_up
from sublet.notebooks.loan import state_machine as events
from sublet.notebooks.loan.preflight import Preflight
from sublet.notebooks.loan.save_and_stop import SaveAndStop
from sublet.notebooks.loan.save_for_eviction import SaveForEviction
from sublet.notebooks.loan.start_and_restore import StartAndRestore
from sublet.notebooks.loan.status_writer import StatusWriter
from sublet.notebooks.model import Notebook, gated
from sublet.notebooks.owners import OWNERS
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Deferred, Resize

Answer = Resize | Deferred | None
"""The planner's answer for a notebook. None orders that it is not resized, and `Deferred` orders nothing."""

_SCHEDULER_TIMEOUT = timedelta(seconds=15)
_START_TIMEOUT = timedelta(minutes=5)
_MAX_REPLACED_PODS = 2  # in one move
# A GpuLoan that records only failed restarts is kept for this long, so that the count survives a gap between two pods.
_FAILURES_KEPT_FOR = timedelta(minutes=10)


def next_action(
    deps: Dependencies, preflight: Preflight, view: NotebookView, resize: Answer, now: datetime
) -> Work | None:
    """`resize` is the planner's answer for this notebook. Returns None if there is nothing to do but wait."""
    notebook, record = view.notebook, view.notebook.record
    move, save = record.move, record.save
    eviction = None if deps.releasing else eviction_of(notebook, now)
    if move is None and eviction and notebook.pod and now < eviction.due:
        # A good probe shows that the server answers, and that its owner knows the pod.
        answers = view.activity is not None and not view.activity.error
        return SaveForEviction(deps, view, notebook.pod, eviction).begin if answers else None
    if move is None:
        return _at_rest(deps, preflight, view, resize, now)
    assert save
    starting = StartAndRestore(deps, view, move, save)
    own = next((pod for pod in notebook.pods if pod.uid == record.pod_uid and not pod.ended), None)
    if record.step == "Stopped":
        return _stopped(deps, view, starting, move, resize)
    if record.step == "Restarting" and own is None:
        return _after_old_pod(deps, view, starting, move, now)
    if own is None or own.terminating:
        # Restarting waits until the old pod has gone, because two servers must never share the notebook's files.
        return None if record.step == "Restarting" else _report(deps, notebook, events.PodLost())
    if record.step == "Restoring":
        return partial(starting.restore, own) if running_since(own) or move.crashed else None
    if save.server_started and running_since(own) != save.server_started and not move.taken_down:
        return _report(deps, notebook, events.ServerLost(own))
    stopping = SaveAndStop(deps, preflight, view, own)
    if record.step == "Restarting":
        return stopping.end_pod
    if eviction:
        return _being_evicted(view, SaveForEviction(deps, view, own, eviction), eviction, now)
    return _saving_or_saved(view, stopping, None if move.evicted else resize)


def _report(deps: Dependencies, notebook: Notebook, event: events.Event) -> Work:
    """Returns the action for an event that needs no other effect than being recorded."""
    return partial(StatusWriter(deps.writer, notebook).report, event)


def _saving_or_saved(view: NotebookView, stopping: SaveAndStop, resize: Answer) -> Work | None:
    record, assessment = view.notebook.record, view.assessment
    if resize is None:
        if record.step == "Saved" and (view.activity is None or view.activity.error):
            return None  # The server may have died, and the save would then be all that is left.
        why = assessment.detail if assessment.phase == "Saving" else ""
        why = "nothing asks for its eviction any more" if record.move and record.move.evicted else why
        return partial(stopping.call_off, why or "it was used, or the GPUs are no longer to be moved")
    if record.step == "Saving":
        return stopping.save
    return partial(stopping.commit, resize) if isinstance(resize, Resize) and resize.restart else None


def _being_evicted(view: NotebookView, evicting: SaveForEviction, eviction: Eviction, now: datetime) -> Work | None:
    record, activity, move = view.notebook.record, view.activity, view.notebook.record.move
    assert move
    if not move.evicted:
        return evicting.begin
    if record.step == "Saving":
        return evicting.save
    if move.evictable_until and now < move.evictable_until:
        return None
    if now >= eviction.expected_until:  # The user is disturbed only while a client keeps asking.
        return evicting.unseal if move.evictable_until and now > move.evictable_until + CLOCK_TOLERANCE else None
    if activity is None:
        return None
    if activity.in_cell:
        return evicting.interrupt_cells if now > eviction.cells_due and not move.cells_interrupted else None
    return evicting.release


def _after_old_pod(
    deps: Dependencies, view: NotebookView, starting: StartAndRestore, move: Move, now: datetime
) -> Work | None:
    notebook, record, pod = view.notebook, view.notebook.record, view.notebook.pod
    began = (record.since or now).replace(microsecond=0)
    if move.stop:
        return starting.mark_stopped
    if pod is None:
        return _without_a_pod(notebook, starting, move, now)
    if running_since(pod) or (move.crashed and crashing(pod)):
        return _report(deps, notebook, events.NewPodRunning(pod))
    refused = (p for p in notebook.pods if p.ended and p.uid != record.pod_uid and p.metadata.created >= began)
    if move.node and (failed := next(refused, None)):
        return partial(starting.fall_back, pod, f"its node refused its pod: {failed.status.message}")
    if _missed_by_webhook(notebook, pod, now) or (gated(pod) and _over_its_grant(notebook, pod)):
        if deps.releasing:
            return None
        # A gated pod has been through the webhook. Unless the grant was lowered since, another would be the same.
        futile = move.replaced >= _MAX_REPLACED_PODS or (gated(pod) and not move.failed)
        return partial(starting.abandon_shrink if futile else starting.replace, pod)
    if gated(pod):
        return partial(lift_gate, deps.writer, pod, move.node)
    refusal = pod.unschedulable
    if deps.releasing:
        return None
    if refusal and now > (view.refused_since or now) + _SCHEDULER_TIMEOUT:
        if move.node:
            return partial(starting.fall_back, pod, f"kube-scheduler refused its pod: {refusal.message}")
        if notebook.can_run_with_fewer(pod) and notebook.lacks_gpus(pod) and move.replaced < _MAX_REPLACED_PODS:
            return partial(starting.retry_with_minimum, pod)
    if move.to_gpus > move.from_gpus and now > began + _START_TIMEOUT:
        return partial(starting.fall_back, pod, "its pod did not start")
    return None


def _without_a_pod(notebook: Notebook, starting: StartAndRestore, move: Move, now: datetime) -> Work | None:
    if any(pod.terminating for pod in notebook.pods):
        return None
    if move.due and now > move.due:
        obstacle = notebook.record.obstacle
        why = obstacle.message if obstacle else "its owner made no new pod; see its events"
        return partial(starting.fall_back, None, why) if move.node else starting.mark_stopped
    return starting.start_owner if move.owner_stopped else None


def _stopped(
    deps: Dependencies, view: NotebookView, starting: StartAndRestore, move: Move, resize: Answer
) -> Work | None:
    notebook = view.notebook
    if notebook.pod:
        return _report(deps, notebook, events.StartedByUser(notebook.pod))
    if view.assessment.may_take_back and isinstance(resize, Resize):
        return partial(starting.give_back, resize)
    if view.assessment.may_take_back and deps.releasing:
        return starting.start_owner  # Sublet is being removed, so the new pod waits for its GPUs like any other.
    return _grant_if_free(deps, notebook, resize, 0) if move.pod else None


def _at_rest(
    deps: Dependencies, preflight: Preflight, view: NotebookView, resize: Answer, now: datetime
) -> Work | None:
    notebook, record, pod = view.notebook, view.notebook.record, view.notebook.pod
    if isinstance(resize, Resize) and pod and view.activity:
        stopping = SaveAndStop(deps, preflight, view, pod)
        return partial(stopping.replace_replica if notebook.is_replica else stopping.begin, resize)
    if pod and _missed_by_webhook(notebook, pod, now) and not notebook.owner(deps).REPLACES_BY_STOPPING:
        if why_given_up(notebook):  # The pod is left to wait for its GPUs, like any new notebook.
            return _report(deps, notebook, events.LoanEnded(pod))
        return SaveAndStop(deps, preflight, view, pod).replace_missed_pod
    action = _update_record(deps, view, now)
    if action is None and record.step == "Lent" and pod is None and record.last_pod:
        return _grant_if_free(deps, notebook, resize, notebook.gpus(Pod.model_validate(record.last_pod)))
    return action


def _update_record(deps: Dependencies, view: NotebookView, now: datetime) -> Work | None:
    """Creates, updates or deletes the GpuLoan of a notebook at rest. It exists only while it records something."""
    notebook, record, pod = view.notebook, view.notebook.record, view.notebook.pod
    if notebook.identity is None:
        return None
    untrusted = OWNERS[notebook.identity.kind].UNTRUSTED_IDENTITY
    # A lender's pod has all its GPUs if its template or its caps changed, or if the webhook was down.
    has_its_gpus = pod is not None and pod.spec.node_name is not None and not notebook.short(pod)
    untraceable = not notebook.pods and (untrusted or record.last_pod is None)
    if record.step == "Lent" and (has_its_gpus or notebook.replicas or untraceable):
        return _report(deps, notebook, events.LoanEnded())
    if record.step == "Lent" and pod and running_since(pod) and pod.uid != record.pod_uid:
        return _report(deps, notebook, events.LenderRestarted(pod))
    if record.step == "Kept" and not _worth_keeping(view, now):
        return StatusWriter(deps.writer, notebook).delete if notebook.loan else None
    if notebook.loan is None and untrusted and (view.activity is None or view.activity.error):
        return None  # Only a pod that its owner has verified gets a GpuLoan.
    pins, handled = list(view.user_requests.pins), _handled(view)
    if notebook.loan and (pins, handled) == (record.pins, record.handled):
        return None
    if record.since is None:
        return partial(_open, deps, notebook, events.Opened(pins, handled))
    return _report(deps, notebook, events.RequestsChanged(pins, handled))


async def _open(deps: Dependencies, notebook: Notebook, event: events.Opened) -> None:
    loan = StatusWriter(deps.writer, notebook)
    await loan.create(await notebook.owner(deps).fetch())
    await loan.report(event)


def _handled(view: NotebookView) -> list[str]:
    """Returns the requests on the owner that have been answered."""
    notebook, user_requests = view.notebook, view.user_requests
    if notebook.pod and view.activity and not user_requests.lend and not notebook.short(notebook.pod):
        # A claim by a notebook that already has its GPUs counts as answered, or it would undo the next loan.
        return list(user_requests.on_owner)
    return [request for request in user_requests.on_owner if request in notebook.record.handled]


def _worth_keeping(view: NotebookView, now: datetime) -> bool:
    """Whether a notebook that has lent nothing needs a GpuLoan, to remember a cap, a failure or a request."""
    notebook, record, pod, activity = view.notebook, view.notebook.record, view.notebook.pod, view.activity
    live = (each for each in (*notebook.pods, *notebook.replicas) if not each.ended)
    if any(notebook.gpus(each) < notebook.requested(each) for each in live):
        return True  # A notebook that is owed GPUs must still be found once its quota is gone.
    if notebook.quota is None:
        return False
    same_pod = pod is not None and pod.uid == record.pod_uid
    if record.failed_restarts and (same_pod or (record.since and now < record.since + _FAILURES_KEPT_FOR)):
        return True
    if view.user_requests.pins or view.user_requests.on_owner:
        return True
    if not same_pod or record.since is None or (activity and used_since_last_step(notebook, activity)):
        return False
    return bool(record.obstacle or record.problems or now < record.since + notebook.idle_after)


def _grant_if_free(deps: Dependencies, notebook: Notebook, resize: Answer, otherwise: int) -> Work | None:
    """Keeps the grant of a lender with no pod current: all its GPUs while they are free, and else `otherwise`."""
    if isinstance(resize, Deferred):
        return None
    granted = None if resize else otherwise
    return _report(deps, notebook, events.GrantChanged(granted)) if granted != notebook.record.gpus_granted else None


def _over_its_grant(notebook: Notebook, pod: Pod) -> bool:
    granted = notebook.record.gpus_granted
    return granted is not None and notebook.gpus(pod) > granted


def _missed_by_webhook(notebook: Notebook, pod: Pod, now: datetime) -> bool:
    """Whether the pod asks for GPUs that are lent, and waits for them when it could be running without."""
    overdue = now > pod.metadata.created + _SCHEDULER_TIMEOUT
    return bool(pod.unschedulable) and overdue and _over_its_grant(notebook, pod)

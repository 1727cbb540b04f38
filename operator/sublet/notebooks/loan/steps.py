"""Chooses the next step of a notebook's loan, from its record, its pods and the plan.

Kept -> Saving -> Saved -> Restarting -> (Stopped -> Restarting ->) Restoring -> Lent, and the same way back.

If something else ends the pod or its server on the way, the move goes on to Restoring, so that no save is forgotten.
"""

from datetime import datetime, timedelta
from functools import partial

from sublet.api.loan import Move
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import Work
from sublet.notebooks.activity.endpoint import crashing, running_since
from sublet.notebooks.admission.gates import lift_gate
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.loan import retries
from sublet.notebooks.loan.at_rest import tidy
from sublet.notebooks.loan.preflight import Preflight
from sublet.notebooks.loan.restore import Restoration
from sublet.notebooks.loan.save_and_stop import Departure
from sublet.notebooks.loan.start import Arrival
from sublet.notebooks.loan.status_writer import StatusWriter
from sublet.notebooks.model import Notebook, gated
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Resize

_SCHEDULER_TIMEOUT = timedelta(seconds=15)
_START_TIMEOUT = timedelta(minutes=5)


def next_step(
    deps: Dependencies, preflight: Preflight, view: NotebookView, resize: Resize | None, now: datetime
) -> Work | None:
    notebook, record, move = view.notebook, view.notebook.record, view.notebook.record.move
    if move is None:
        return _at_rest(deps, preflight, view, resize, now)
    arrival = Arrival(deps, view, move)
    own = next((pod for pod in notebook.pods if pod.uid == record.pod_uid and not pod.ended), None)
    if record.step == "Stopped":
        return _stopped(deps, view, arrival, move, resize)
    if record.step == "Restarting" and own is None:
        return _arriving(deps, view, arrival, move, now)
    if own is None or own.terminating:  # two servers must never share the notebook's files, so Restarting waits
        return None if record.step == "Restarting" else arrival.pod_lost
    if record.step == "Restoring":
        ready = running_since(own) or move.crashed
        return partial(Restoration(deps, notebook, move).restore, own) if ready else None
    if move.server_started and running_since(own) != move.server_started and not move.taken_down:
        return partial(arrival.server_lost, own)
    departure = Departure(deps, preflight, view, own)
    return departure.take_down if record.step == "Restarting" else _saving(view, departure, resize)


def _at_rest(
    deps: Dependencies, preflight: Preflight, view: NotebookView, resize: Resize | None, now: datetime
) -> Work | None:
    notebook, record, pod = view.notebook, view.notebook.record, view.notebook.pod
    if resize and pod and view.evidence:
        departure = Departure(deps, preflight, view, pod)
        return partial(departure.renew_replica if notebook.twin else departure.begin, resize)
    if pod and _missed_by_webhook(notebook, pod, now) and not notebook.owner(deps).REPLACES_BY_STOPPING:
        if retries.exhausted(notebook):  # it waits for its GPUs like any new notebook
            return partial(StatusWriter(deps.writer, notebook).rest, pod, gpus_granted=None)
        return Departure(deps, preflight, view, pod).renew_missed_pod
    step = tidy(deps, view, now)
    if step is None and record.step == "Lent" and pod is None and record.last_pod:
        return _grant_if_free(deps, notebook, resize, notebook.gpus(Pod.model_validate(record.last_pod)))
    return step


def _saving(view: NotebookView, departure: Departure, resize: Resize | None) -> Work | None:
    record, assessment = view.notebook.record, view.assessment
    if resize is None:
        if record.step == "Saved" and (view.evidence is None or view.evidence.error):
            return None  # the server may have died, and the save would then be all that is left
        why = assessment.detail if assessment.phase == "Saving" else ""
        return partial(departure.call_off, why or "it was used, or the GPUs are no longer to be moved")
    if record.step == "Saving":
        return departure.save
    return partial(departure.commit, resize) if resize.restart else None


def _arriving(deps: Dependencies, view: NotebookView, arrival: Arrival, move: Move, now: datetime) -> Work | None:
    """The old pod has gone."""
    notebook, record, pod = view.notebook, view.notebook.record, view.notebook.pod
    began = (record.since or now).replace(microsecond=0)
    if move.stop:
        return arrival.stopped
    if pod is None:
        return _without_a_pod(notebook, arrival, move, now)
    if running_since(pod) or (move.crashed and crashing(pod)):
        return partial(arrival.settle, pod)
    refused = (p for p in notebook.pods if p.ended and p.uid != record.pod_uid and p.metadata.created >= began)
    if move.node and (failed := next(refused, None)):
        return partial(arrival.fall_back, pod, f"its node refused its pod: {failed.status.message}")
    if _missed_by_webhook(notebook, pod, now) or (gated(pod) and _over_its_grant(notebook, pod)):
        if deps.releasing:
            return None
        # The webhook has seen a gated pod. Unless the grant has been lowered since, another would come out the same.
        futile = move.replaced >= retries.MAX_REPLACED_PODS or (gated(pod) and not move.failed)
        return partial(arrival.accept if futile else arrival.replace, pod)
    if gated(pod):
        return partial(lift_gate, deps.writer, pod, move.node)
    refusal = pod.unschedulable
    if deps.releasing:
        return None
    if refusal and now > (view.refused_since or now) + _SCHEDULER_TIMEOUT:
        if move.node:
            return partial(arrival.fall_back, pod, f"kube-scheduler refused its pod: {refusal.message}")
        if notebook.can_run_with_fewer(pod) and notebook.lacks_gpus(pod) and move.replaced < retries.MAX_REPLACED_PODS:
            return partial(arrival.make_do, pod)
    if move.to_gpus > move.from_gpus and now > began + _START_TIMEOUT:
        return partial(arrival.fall_back, pod, "its pod did not start")
    return None


def _without_a_pod(notebook: Notebook, arrival: Arrival, move: Move, now: datetime) -> Work | None:
    if any(pod.terminating for pod in notebook.pods):
        return None
    if move.due and now > move.due:
        why = (
            notebook.record.obstacle.message
            if notebook.record.obstacle
            else "its owner made no new pod; see its events"
        )
        return partial(arrival.fall_back, None, why) if move.node else arrival.stopped
    return arrival.start if move.owner_stopped else None


def _stopped(
    deps: Dependencies, view: NotebookView, arrival: Arrival, move: Move, resize: Resize | None
) -> Work | None:
    notebook = view.notebook
    if notebook.pod:
        return partial(arrival.expect, None)
    if view.assessment.may_take_back and resize:
        return partial(arrival.expect, resize)
    if view.assessment.may_take_back and deps.releasing:  # it waits for its GPUs like any other pod
        return arrival.start
    return _grant_if_free(deps, notebook, resize, 0) if move.pod else None


def _grant_if_free(deps: Dependencies, notebook: Notebook, resize: Resize | None, otherwise: int) -> Work | None:
    """Its user may start it at any time. It then gets its GPUs if they are free, and otherwise runs without them."""
    granted = None if resize else otherwise
    if granted != notebook.record.gpus_granted:
        return partial(StatusWriter(deps.writer, notebook).note, gpus_granted=granted)
    return None


def _over_its_grant(notebook: Notebook, pod: Pod) -> bool:
    granted = notebook.record.gpus_granted
    return granted is not None and notebook.gpus(pod) > granted


def _missed_by_webhook(notebook: Notebook, pod: Pod, now: datetime) -> bool:
    """It asks for GPUs that are lent, and would wait for them when it could be running without."""
    return (
        bool(pod.unschedulable) and now > pod.metadata.created + _SCHEDULER_TIMEOUT and _over_its_grant(notebook, pod)
    )

"""The action that follows from each state in which a crash, or a race, can leave a loan."""

import pytest

from sublet.notebooks.activity.model import Activity
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.eligibility.assessment import Assessment
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.loan.next_action import next_action
from sublet.notebooks.view import NotebookView
from sublet.planner.model import Resize
from tests.pure.notebooks.build import loan, notebook, raw_pod, shrunk_pod
from tests.pure.planner.build import at, requirements

LEND = {"id": "m", "fromGpus": 2, "toGpus": 0, "node": "node1", "due": at(75), "serverStarted": at(0)}
RETURN = LEND | {"fromGpus": 0, "toGpus": 2}
GO, HOLD = (Resize(requirements(0), "node1", restart) for restart in (True, False))
SKETCH = {"spec": {"containers": [{"name": "jupyter"}]}}
NEW = {"uid": "new"}
DELETED = raw_pod(metadata={"deletionTimestamp": at(99)})
GATED = {"nodeName": None, "started": None, "schedulingGates": [{"name": "sublet.dev/loan"}], "metadata": NEW}


def refused(pod):
    pod["spec"]["nodeName"] = None
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": at(-9999)}
    refusal["message"] = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
    return pod | {"status": {"conditions": [refusal]}}


def lending(step, **move):
    return loan(step=step, move=LEND | move, gpusGranted=0 if step in ("Restarting", "Restoring") else None)


CASES = {
    "a save resumes": ([raw_pod()], lending("Saving"), HOLD, "save"),
    "a saved notebook waits for the others": ([raw_pod()], lending("Saved"), HOLD, None),
    "all have saved": ([raw_pod()], lending("Saved"), GO, "commit"),
    "the job was deleted": ([raw_pod()], lending("Saved"), None, "call_off"),
    "the pod was replaced during the save": ([raw_pod(metadata=NEW)], lending("Saved"), GO, "PodLost"),
    "the pod is being deleted after the save": ([DELETED], lending("Saved"), GO, "PodLost"),
    "it was scaled down after the save": ([], lending("Saved"), None, "PodLost"),
    "the server restarted after the save": ([raw_pod(started=50)], lending("Saved"), None, "ServerLost"),
    "the server died before the deletion": ([raw_pod(started=None)], lending("Restarting"), None, "ServerLost"),
    "the server does not answer after the save": ([raw_pod()], lending("Saved"), "unreachable", None),
    "the old pod was not deleted yet": ([raw_pod()], lending("Restarting"), None, "end_pod"),
    "the old pod is still stopping": (
        [raw_pod(metadata={"deletionTimestamp": at(99)}), shrunk_pod(name="lab-00", **GATED)],
        lending("Restarting"),
        None,
        None,
    ),
    "the old pod has gone": ([shrunk_pod(**GATED)], lending("Restarting"), None, "lift_gate"),
    "the webhook missed the new pod": ([refused(raw_pod(metadata=NEW))], lending("Restarting"), None, "replace"),
    "the webhook keeps missing it": (
        [refused(raw_pod(metadata=NEW))],
        lending("Restarting", replaced=2),
        None,
        "abandon_shrink",
    ),
    "admission put the GPUs back": ([raw_pod(**GATED)], lending("Restarting"), None, "abandon_shrink"),
    "the grant was lowered meanwhile": ([raw_pod(**GATED)], lending("Restarting", failed=True), None, "replace"),
    "the webhook missed a lender's pod": (
        [refused(raw_pod(metadata=NEW))],
        loan(step="Lent", gpusGranted=0),
        None,
        "replace_missed_pod",
    ),
    "the webhook keeps missing a lender's pods": (
        [refused(raw_pod(metadata=NEW))],
        loan(step="Lent", gpusGranted=0, failedRestarts=3),
        None,
        "LoanEnded",
    ),
    "the new pod got its GPUs all the same": ([raw_pod(metadata=NEW)], lending("Restarting"), None, "NewPodRunning"),
    "the room was taken": ([refused(raw_pod(metadata=NEW))], loan(step="Restarting", move=RETURN), None, "fall_back"),
    "its GPUs were taken after somebody deleted its pod": (
        [refused(raw_pod(metadata=NEW))],
        loan(step="Restarting", move=LEND | {"toGpus": 2, "node": None, "interrupted": True}),
        None,
        "retry_with_minimum",
    ),
    "the owner makes no pod": ([], loan(step="Restarting", move=RETURN), None, "fall_back"),
    "a restore resumes": ([shrunk_pod(started=50)], lending("Restoring"), None, "restore"),
    "the pod was replaced during the restore": ([shrunk_pod(metadata=NEW)], lending("Restoring"), None, "PodLost"),
    "a stopped notebook's pod has gone": (
        [],
        loan(step="Restarting", move=LEND | {"stop": True}),
        None,
        "mark_stopped",
    ),
    "its user starts it": (
        [shrunk_pod(**GATED)],
        loan(step="Stopped", move=LEND, gpusGranted=0),
        None,
        "StartedByUser",
    ),
    "a hub must be asked to start it": (
        [],
        loan(step="Restarting", move=LEND | {"ownerStopped": True, "due": at(999)}),
        None,
        "start_owner",
    ),
    "a lender is scaled to zero": ([], loan(step="Lent", gpusGranted=0, lastPod=SKETCH), None, None),
    "its GPUs come free": ([], loan(step="Lent", gpusGranted=0, lastPod=SKETCH), GO, "GrantChanged"),
    "they are taken again": ([], loan(step="Lent", lastPod=SKETCH), None, "GrantChanged"),
    "a lent notebook has its GPUs again": (
        [raw_pod(metadata=NEW)],
        loan(step="Lent", gpusGranted=0),
        None,
        "LoanEnded",
    ),
}


class Writer:
    async def delete(self, item):
        raise AssertionError("actions are chosen here, not taken")


def action_for(pods, record, resize=None, refused_since=0):
    """Returns the name of the action, or of its event if it only reports one."""
    activity = Activity("lab-0", at(90), error="it did not answer" if resize == "unreachable" else None)
    subject = notebook(*pods, record=record)
    view = NotebookView(subject, activity, UserRequests(), Assessment("Idle", ""), refused_since=at(refused_since))
    action = next_action(Dependencies(Writer()), None, view, None if activity.error else resize, at(90))
    name = action and getattr(action, "func", action).__name__
    return type(action.args[0]).__name__ if name == "report" else name


@pytest.mark.parametrize(("pods", "record", "resize", "expected"), CASES.values(), ids=CASES)
def test_next_action(pods, record, resize, expected):
    assert action_for(pods, record, resize) == expected


def test_the_schedulers_clock_does_not_shorten_the_wait_for_it():
    assert action_for([refused(raw_pod(metadata=NEW))], loan(step="Restarting", move=RETURN), refused_since=89) is None

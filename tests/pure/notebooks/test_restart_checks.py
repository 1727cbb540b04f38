"""What keeps a notebook from being offered, and what keeps its room while it restarts."""

import asyncio

import pytest

from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.cluster.references import deleted_secret, missing, needed
from sublet.notebooks.activity.endpoint import jupyter_container, unwatched_gpus
from sublet.notebooks.discovery import find_notebooks
from sublet.notebooks.eligibility.assessment import Assessment, Refusal
from sublet.notebooks.eligibility.restart_checks import CheckResult, restricted
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.planner.model import Stay
from sublet.snapshot.builder import SnapshotBuilder
from sublet.snapshot.requirements_cache import RequirementsCache
from tests.objects import GPU
from tests.pure.notebooks.build import add_to_snapshot, cache_of, loan, notebook, raw_pod, shrunk_pod
from tests.pure.notebooks.test_eligibility import assessment
from tests.pure.notebooks.test_next_action import GATED, LEND, NEW, refused
from tests.pure.notebooks.test_webhook import admitted
from tests.pure.planner.build import at

IDLE = Assessment("Idle", "is idle", lends="Job")
OWED = Assessment("Lent", "has lent 2 GPUs", may_take_back=True)
PASSED = CheckResult(None, at(0))
GPUS = {"resources": {"limits": {GPU: "2"}}}
TOKEN = {"env": [{"name": "JUPYTER_TOKEN", "value": "t"}]}
PORT = {"ports": [{"containerPort": 8888}]}


def test_a_notebook_is_offered_only_once_it_has_passed():
    subject, refusal = notebook(raw_pod()), CheckResult(None, at(0), cannot_lend=Refusal("WouldNotReturn", "why; cure"))
    unchecked, passed, failed = (restricted(subject, IDLE, UserRequests(), each) for each in (None, PASSED, refusal))
    assert (unchecked.lends, passed.lends, failed.lends) == (None, "Job", None)
    assert (failed.message, failed.blocked) == ("is idle, but cannot lend: why; cure", "WouldNotReturn")


def test_a_save_is_not_called_off_because_the_operator_has_forgotten_its_check():
    assert restricted(notebook(raw_pod(), record=loan(step="Saved", move=LEND)), IDLE, UserRequests(), None).lends


def test_after_three_failed_restarts_only_a_request_brings_another():
    failures = {"failedRestarts": 3, "lastFailure": "its pod did not start"}
    lender = notebook(raw_pod(), record=loan(**failures))
    give_back_request = notebook(shrunk_pod(), record=loan(step="Lent", gpusGranted=0, **failures))
    assert not restricted(lender, IDLE, UserRequests(), PASSED).lends
    assert restricted(lender, IDLE, UserRequests(lend=True), PASSED).lends
    waiting = restricted(give_back_request, OWED, UserRequests(), PASSED)
    assert not waiting.may_take_back
    assert "3 failed restarts (its pod did not start); once that is put right, run `%sublet claim`" in waiting.message
    assert restricted(give_back_request, OWED, UserRequests(claim=True), PASSED).may_take_back


def test_the_restarts_of_a_deployments_replicas_are_counted_together():
    record = loan(failedRestarts=5)
    record = record.replace(spec=record.spec.replace(owner_kind="Deployment", ordinal=None))
    replicas = [shrunk_pod(name=name, owner=("ReplicaSet", "lab-abc")) for name in ("lab-abc-1", "lab-abc-2")]
    is_replica = find_notebooks(cache_of(*replicas, record=record))[0]
    assert not restricted(is_replica, OWED, UserRequests(claim=True), PASSED).may_take_back


def test_a_request_in_the_template_does_not_follow_a_restart():
    pod = raw_pod(nodeName=None, metadata={"annotations": {"sublet.dev/claim": "true", "sublet.dev/lend": "true"}})
    assert admitted(pod, loan(step="Restarting"))["metadata"]["annotations"].keys() == {"jupyter.sublet.dev/config"}


@pytest.mark.parametrize(
    ("containers", "init", "says"),
    [
        ([TOKEN | GPUS, {}], [], None),
        ([{}, PORT | GPUS], [], None),
        ([GPUS], [GPUS], None),
        ([TOKEN, GPUS], [], "its container c1 holds GPUs"),
        ([TOKEN | GPUS, GPUS], [], "its container c1 holds GPUs"),
        ([TOKEN | GPUS], [GPUS | {"restartPolicy": "Always"}], "its container i0 holds GPUs"),
        ([GPUS, PORT], [], "its container c0 holds GPUs"),
        ([TOKEN | GPUS, TOKEN | PORT], [], "its container c0 holds GPUs"),
        ([GPUS, {}], [], "cannot tell which of its containers runs Jupyter"),
    ],
)
def test_gpus_count_as_watched_only_in_the_container_that_is_probed(containers, init, says):
    def named(prefix, items):
        return [{"name": f"{prefix}{index}"} | each for index, each in enumerate(items)]

    pod = Pod.model_validate(raw_pod(containers=named("c", containers), initContainers=named("i", init)))
    found = unwatched_gpus(pod, GPU)
    assert says in found if says else (found is None and jupyter_container(pod).resources.limits)


def test_another_containers_gpus_are_not_lent_even_on_request():
    pod = raw_pod(gpus=0, metadata={"annotations": {"sublet.dev/lend": "true"}})
    pod["spec"]["containers"].append({"name": "server"} | GPUS)
    result = assessment(notebook(pod))
    assert (result.lends, result.blocked) == (None, "UnwatchedContainer")


def offered(*pods, record):
    builder = SnapshotBuilder(cache_of(), RequirementsCache(), at(10))
    add_to_snapshot(builder, notebook(*pods, record=record), Assessment("Restoring", "is restarting"))
    return builder


@pytest.mark.parametrize(("pods", "held"), [([], 2), ([raw_pod(**GATED)], 2), ([shrunk_pod(**GATED)], 0)])
def test_the_borrower_waits_until_the_lenders_next_pod_exists_without_the_gpus(pods, held):
    record = loan(step="Restarting", gpusGranted=0, lentOn="node1", move=LEND | {"requests": {"pods": 1}})
    leaving = [each for each in offered(*pods, record=record).pod_usages if each.stay is Stay.LEAVING]
    assert sum(each.requirements.requests.get(GPU, 0) for each in leaving if each.node == "node1") == held


def test_a_lender_that_could_not_be_shrunk_may_take_its_gpus_back():
    pod = refused(raw_pod(metadata=NEW))
    record = loan(step="Restarting", cause="Job", move=LEND | {"node": None, "failed": True})
    assert [pending_notebook.guaranteed for pending_notebook in offered(pod, record=record).pending_notebooks] == [True]


class Objects:
    async def select(self, kind, namespace, fields):
        return [{"message": 'secret "keys" not found', "lastTimestamp": at(60).isoformat()}]

    async def get(self, kind, namespace, name):
        if name in ("gone", "private"):
            raise ApiError("refused", 404 if name == "gone" else 403)
        return {"metadata": {"deletionTimestamp": "soon"} if name == "going" else {}, "data": {"a": ""}}


@pytest.mark.parametrize(
    ("volume", "says"),
    [
        ({"secret": {"secretName": "gone"}}, "the Secret gone does not exist; create it"),
        ({"secret": {"secretName": "gone", "optional": True}}, None),
        ({"secret": {"secretName": "private"}}, None),
        ({"configMap": {"name": "here", "items": [{"key": "a"}]}}, None),
        ({"configMap": {"name": "here", "items": [{"key": "b"}]}}, "the ConfigMap here has no key b; add it"),
        (
            {"projected": {"sources": [{"configMap": {"name": "going"}}]}},
            "the ConfigMap going is being deleted; create it again once it has gone",
        ),
    ],
)
def test_what_a_pod_mounts_must_exist(volume, says):
    spec = {"containers": [], "volumes": [{"name": "v"} | volume]}
    assert asyncio.run(missing(Objects(), "team", needed(spec))) == says


@pytest.mark.parametrize(("started", "lost"), [(0, True), (90, False)])
def test_a_secret_that_was_only_late_does_not_count_as_lost(started, lost):
    assert bool(asyncio.run(deleted_secret(Objects(), Pod.model_validate(raw_pod(started=started))))) == lost

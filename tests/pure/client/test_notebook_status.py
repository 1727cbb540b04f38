"""The client and the commands read a notebook's status as the operator writes it, by its fields and not its wording."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from sublet.api import NotebookGpuQuota
from sublet.api.reasons import Reason
from sublet.client import BadInput, Client
from sublet.client._kube.http import path_of
from sublet.doctor.context import Context
from sublet.doctor.notebooks import each_notebook
from sublet.jupyter.api import HttpError
from sublet.notebooks.discovery import find_notebooks
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.notebooks.status.quota import row_of
from sublet.notebooks.view import NotebookView
from sublet.views.explain import explain_notebook
from sublet.views.gpu_allocation import ClusterState, nodes_in_use
from sublet.views.summaries import NodeSummary
from tests.objects import GPU
from tests.pure.notebooks.build import cache_of, loan, notebook, raw_pod, shrunk_pod
from tests.pure.notebooks.test_eligibility import assessment
from tests.pure.planner.build import at


class Cluster:
    """Stands in for the API server. It has one quota, with the given rows."""

    def __init__(self, *rows):
        self.quota = {"metadata": {"name": "q", "namespace": "team"}, "status": {"notebooks": list(rows)}}
        self.patched = []

    def items(self, where, params=None):
        return [self.quota] if where == path_of(NotebookGpuQuota, "team") else []

    def get(self, where, params=None):
        return {"spec": {"replicas": 1}}

    def merge(self, where, changes):
        self.patched.append(where)

    def client(self):
        client = Client("team")
        client.api = self
        return client


def written(subject, **activity):
    """Returns the row that the operator would store, with a message that gives nothing away."""
    view = NotebookView(subject, None, UserRequests(), assessment(subject, **activity))
    return row_of(view).dump() | {"message": "says something else"}


def findings(row):
    context = Context(SimpleNamespace(api=Cluster(row)), "team")
    return [(verdict, cure) for verdict, _, cure in each_notebook(context) if verdict != "ok"]


def cures(row):
    return " ".join(explain_notebook(Cluster(row).client().notebook("lab"), at(0)).cures)


REFUSED = {"error": "no", "error_reason": HttpError(403).reason}


@pytest.mark.parametrize(
    ("subject", "activity", "reason", "verdict"),
    [
        (notebook(raw_pod()), {}, Reason.IDLE, None),
        (notebook(raw_pod()), {"busy": "is running a cell"}, Reason.ACTIVE, None),
        (notebook(raw_pod()), REFUSED, Reason.TOKEN_REFUSED, "fault"),
        (notebook(raw_pod()), REFUSED | {"probed": 0}, Reason.TOKEN_REFUSED, "fault"),
        (notebook(raw_pod()), {"pod_uid": "an earlier pod"}, Reason.NOT_PROBED, "warning"),
        (notebook(raw_pod()), {"gpu_error": "no"}, Reason.NO_GPU_METRICS, "fault"),
        (notebook(raw_pod(), reclaim="Never"), {}, Reason.RECLAIM_NEVER, "warning"),
        (notebook(raw_pod(), minGpusPerNotebook=2), {}, Reason.AT_MINIMUM, "warning"),
        (notebook(raw_pod(volumes=[{"name": "home", "emptyDir": {}}])), {}, Reason.NO_VOLUME, "warning"),
        (notebook(shrunk_pod(), record=loan(step="Lent", gpusGranted=0, cause="Job")), {}, Reason.LENT, None),
    ],
)
def test_the_doctor_and_why_give_the_cure_of_the_reason(subject, activity, reason, verdict):
    row = written(subject, **activity)
    assert row["reason"] == reason
    assert findings(row) == ([(verdict, reason.cure)] if verdict else [])
    assert (f"To cure it, {reason.cure}." in cures(row)) == bool(verdict)


@pytest.mark.parametrize(("phase", "verdict"), [("Idle", "warning"), ("Unknown", "fault")])
def test_a_reason_of_a_later_release_is_still_a_problem(phase, verdict):
    row = written(notebook(raw_pod())) | {"phase": phase, "reason": "FromALaterRelease"}
    assert findings(row) == [(verdict, "see `sublet why lab-0 -n team`")]
    assert "Nothing is needed" not in cures(row)


def test_gpus_above_the_admins_cap_are_neither_lent_nor_claimed():
    record = loan(step="Lent", gpusGranted=0, cause="Job", lentOn="n")
    (lender,) = find_notebooks(cache_of(shrunk_pod(), record=record, admin="defaults: {cap: 1}"))
    cluster = Cluster(row := written(lender))
    quota = NotebookGpuQuota.model_validate(cluster.quota)
    (node,) = nodes_in_use(ClusterState(None, [NodeSummary("n", {GPU: 2}, "", "")], quotas=[quota], loans=[record]))
    assert [(each.state, each.gpus) for each in node.shares] == [("lent", 1), ("free", 1)]
    assert cluster.client().notebook("lab").claim()
    assert not Cluster(row | {"phase": "Active", "gpusHeld": 1}).client().notebook("lab").claim()


def test_a_notebook_is_found_and_kept_through_the_owner_in_its_status():
    row = written(notebook(raw_pod()))
    cluster = Cluster(row | {"name": "anything"})
    cluster.client().notebook("lab").keep(timedelta(hours=1))
    assert cluster.patched == [
        "/api/v1/namespaces/team/pods/anything",
        "/apis/apps/v1/namespaces/team/statefulsets/lab",
    ]
    with pytest.raises(BadInput, match="several notebooks"):
        Cluster(row, row | {"name": "lab-1"}).client().notebook("lab")

import pytest

from sublet.notebooks.activity.endpoint import running_since
from sublet.notebooks.activity.model import Activity, usable
from sublet.notebooks.discovery import find_notebooks
from sublet.notebooks.eligibility.assess import assess
from sublet.notebooks.eligibility.user_requests import UserRequests, user_requests_of
from sublet.notebooks.status.notifications import status_for
from sublet.notebooks.view import NotebookView
from tests.pure.notebooks.build import cache_of, loan, notebook, raw_pod, shrunk_pod
from tests.pure.planner.build import at

HOUR = 3600


def assessment(subject, now=HOUR, probed=None, used=None, **found):
    uid = found.pop("pod_uid", subject.pod.uid)
    found = {"inspected_at": at(now), "started": running_since(subject.pod)} | found
    activity = Activity(uid, at(now if probed is None else probed), None if used is None else at(used), **found)
    activity = usable(activity, subject, at(now))
    return assess(subject, activity, user_requests_of(subject, activity, at(now)), at(now))


def test_a_notebook_lends_only_after_a_whole_quiet_period():
    assert assessment(notebook(raw_pod()), used=1800).lends
    assert assessment(notebook(raw_pod()), used=1801).phase == "Active"
    assert assessment(notebook(raw_pod()), used=0, busy="is running a cell").phase == "Active"


def test_a_restarted_notebook_starts_its_clock_anew():
    assert assessment(notebook(raw_pod()), used=0, running_since=at(HOUR - 60)).phase == "Active"


@pytest.mark.parametrize(
    "doubt", [{"error": "it answered 403"}, {"probed": HOUR - 120}, {"pod_uid": "an earlier pod"}, {"started": None}]
)
def test_missing_stale_or_unreadable_evidence_is_never_idle(doubt):
    result = assessment(notebook(raw_pod()), **doubt)
    assert (result.phase, result.lends) == ("Unknown", None)


def test_a_failed_probe_stays_the_reason_while_the_next_one_is_late():
    fresh, stale = (assessment(notebook(raw_pod()), probed=when, error="it did not answer") for when in (HOUR, 0))
    assert stale == fresh
    assert "it did not answer" in stale.message


REPLICAS = [raw_pod(name, owner=("ReplicaSet", "lab-abc")) for name in ("lab-abc-1", "lab-abc-2")]


@pytest.mark.parametrize(
    ("subject", "why"),
    [
        (notebook(raw_pod(), reclaim="Never"), "reclaim: Never"),
        (notebook(raw_pod(), minGpusPerNotebook=2), "minGpusPerNotebook: 2"),
        (notebook(raw_pod(owner=None)), "nothing would recreate its pod"),
        (find_notebooks(cache_of(*REPLICAS))[0], "several replicas"),
        (notebook(raw_pod(volumes=[{"name": "home", "emptyDir": {}}])), "no persistent volume"),
    ],
)
def test_an_idle_notebook_that_does_not_lend_says_why(subject, why):
    result = assessment(subject)
    assert (result.phase, result.lends) == ("Idle", None)
    assert why in result.message


@pytest.mark.parametrize("state", ["BestEffort", "Discard"])
def test_a_lax_policy_needs_no_volume(state):
    assert assessment(notebook(raw_pod(volumes=[]), state=state)).lends


def test_a_failed_save_is_not_repeated_until_its_time_or_the_users_return():
    failed = loan(obstacle={"reason": "NoSpace", "message": "the volume is full", "retryTime": at(4 * HOUR)})
    assert "the volume is full" in assessment(notebook(raw_pod(), record=failed)).message
    assert assessment(notebook(raw_pod(), record=failed), now=4 * HOUR).lends
    assert assessment(notebook(raw_pod(), record=failed), used=60).lends


def test_gpus_go_back_to_a_quiet_notebook_or_on_a_claim_but_never_during_a_cell():
    def movable(claim=False, policy="WhenFree", **found):
        subject = notebook(shrunk_pod(claim), record=loan(step="Lent", gpusGranted=0), giveBack=policy)
        return assessment(subject, **found).may_take_back

    assert movable()
    assert not movable(used=HOUR - 60)
    assert not movable(policy="OnRequest")
    assert movable(claim=True, policy="OnRequest", used=HOUR - 60)
    assert not movable(claim=True, busy="is running a cell")


def test_which_pods_are_notebooks():
    def selected(labels, policies=({},), gpus=2):
        found = find_notebooks(cache_of(raw_pod(gpus=gpus, metadata={"labels": labels}), policies=policies))
        return [each.quota.name for each in found]

    for labels in ({"sublet.dev/notebook": "true"}, {"notebook-name": "lab"}, {"component": "singleuser-server"}):
        assert selected(labels) == ["q0"]
    assert selected({"app": "lab"}) == selected({"notebook-name": "lab"}, []) == []
    assert selected({"notebook-name": "lab"}, gpus=0) == []
    own = {"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}
    assert selected({"app": "lab"}, [{}, own, own]) == ["q1"]


def test_the_magics_status_counts_the_gpus_of_a_notebooks_own_claim():
    pod = raw_pod(gpus=0, resourceClaims=[{"name": "gpus", "resourceClaimTemplateName": "two"}])
    (subject,) = find_notebooks(cache_of(pod), own_devices={"lab-0": 2})
    view = NotebookView(subject, None, UserRequests(), assessment(subject, used=HOUR))
    assert status_for(view).startswith("This notebook has 2 of its 2 GPUs. They are never lent, because")


def test_a_notebook_is_not_idle_until_sublet_has_looked_for_hidden_work():
    assert assessment(notebook(raw_pod()), used=10, inspected_at=at(5)).phase == "Active"


def test_a_notebook_that_predates_its_quota_gets_its_warning_first():
    subject = notebook(raw_pod(metadata={"creationTimestamp": at(-10 * HOUR)}))
    assert (assessment(subject, now=299).phase, assessment(subject, now=300).phase) == ("Active", "Idle")


def test_a_kernel_stuck_on_busy_with_quiet_gpus_is_reported_and_lends_only_under_the_limit():
    def stuck(**policy):
        found = {"busy": "is running a cell", "in_cell": True, "gpu_quiet_since": at(0)}
        return assessment(notebook(raw_pod(), **policy), used=HOUR, **found)

    assert (stuck().lends, "GPUs have been quiet" in stuck().message) == (None, True)
    assert (stuck(gpuQuietLimit="45m").lends, stuck(gpuQuietLimit="45m").blocked) == (None, "BusyKernel")
    assert stuck(gpuQuietLimit="2h", state="BestEffort").lends is None
    assert stuck(gpuQuietLimit="45m", state="BestEffort").forced


def test_missing_gpu_metrics_are_not_idleness():
    assert assessment(notebook(raw_pod()), gpu_error="its metrics are frozen").phase == "Unknown"


def test_a_user_can_lend_early_but_not_during_a_cell():
    subject = notebook(raw_pod(metadata={"annotations": {"sublet.dev/lend": "true"}}))
    assert assessment(subject, used=HOUR - 10).lends == "Asked"
    assert assessment(subject, used=HOUR, busy="is running a cell").lends is None


def test_gpus_that_were_taken_with_no_job_waiting_do_not_bounce_back():
    taken = loan(step="Lent", gpusGranted=0, cause="Idle")
    assert not assessment(notebook(shrunk_pod(), record=taken, reclaim="WhenIdle")).may_take_back
    assert assessment(notebook(shrunk_pod(claim=True), record=taken, reclaim="WhenIdle")).may_take_back
    offered = notebook(shrunk_pod(), record=loan(step="Lent", gpusGranted=0, cause="Asked"))
    assert (assessment(offered, now=60).may_take_back, assessment(offered, now=HOUR).may_take_back) == (False, True)

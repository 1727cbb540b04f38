"""Sweeps, `after`, reruns, and what a user who is not an admin sees."""

import pytest

from sublet.client import BadInput, Client
from tests.api.gangs import running
from tests.command import Sublet
from tests.objects import job, until_job


def finish(kubectl, kubelet, name, **ending):
    kubelet.exit(*running(kubectl, kubelet, 1, name), **ending)


def test_the_operator_keeps_a_sweeps_limit_and_order(sublet, kubectl, kubelet):
    sublet("run", "--image=i", "--name=s", "--sweep=n=1,2,3", "--parallel=2", "--no-keep", "-d", "--", "train")
    sublet("run", "--image=i", "--name=report", "--after=s", "--no-keep", "-d", "--", "report")
    until_job(kubectl, "s-1", phase="Starting")
    until_job(kubectl, "s-2", reason="WaitingForGroup")
    assert "has not ended after 0 s" in sublet("wait", "s", "--timeout=0s", code=None).stderr
    for index, loss in enumerate((0.5, 0.25, 10)):
        until_job(kubectl, "report", reason="WaitingForJobs")
        finish(kubectl, kubelet, f"s-{index}", message=f'{{"loss": {loss}}}')
    finish(kubectl, kubelet, "report", code=7)
    sublet("wait", "-l", "sublet.dev/sweep=s")
    sublet("wait", "--all", code=7)
    rows = sublet.rows("results", "s", "--sort=loss")
    assert [[row[0], *row[3:]] for row in rows] == [
        ["NAME", "n", "loss"],
        ["s-1", "2", "0.25"],
        ["s-0", "1", "0.5"],
        ["s-2", "3", "10"],
    ]


def test_a_job_fails_with_the_one_before_it_and_a_cycle_never_waits(sublet, kubectl, kubelet):
    kubectl.apply(job("first", suspend=True), job("second", after=["first"]), job("early", after=["late"]))
    kubectl.apply(job("a", after=["b"]))
    until_job(kubectl, "a", reason="WaitingForJobs")
    kubectl.apply(job("b", after=["a"]))
    until_job(kubectl, "a", phase="Failed")
    until_job(kubectl, "b", reason="InvalidSpec", says="cycle")
    assert "cycle: " in sublet("run", "--image=i", "--name=late", "--after=early", "-d", code=2).stderr
    sublet("cancel", "first")
    until_job(kubectl, "second", reason="DependencyFailed", says="was cancelled")
    assert kubectl.status("gtj", "first")["reason"] == "Cancelled"


def test_a_rerun_has_its_own_code_and_secrets_and_changes_only_what_is_given(kubectl, tmp_path):
    (script := tmp_path / "train.py").write_text("print(1)")
    client, held = Client(kubectl.namespace, kubeconfig=kubectl.kubeconfig), {"suspend": True}
    first = client.submit(
        script,
        args=["$a"],
        env={"A": 1, "B": 1},
        secret_env={"T": "t"},
        cpu=2,
        mem="1G",
        time="90",
        labels={"k": "v"},
        keep=False,
        spec=held,
    )
    again = first.rerun(env={"B": 2}, mem=2048, keep=False, spec=held)
    first.delete()
    spec = again.manifest["spec"]
    assert (spec["args"], spec["activeDeadlineSeconds"], again.labels) == (["$$a"], 5400, {"k": "v"})
    assert spec["resources"] == {"requests": {"cpu": "2", "memory": "2048Mi"}, "limits": {"memory": "2048Mi"}}
    assert [(each["name"], each.get("value")) for each in spec["env"]] == [("A", "1"), ("B", "2"), ("T", None)]
    for kind, name in (
        ("configmap", spec["code"]["configMapName"]),
        ("secret", spec["env"][2]["valueFrom"]["secretKeyRef"]["name"]),
    ):
        assert [owner["name"] for owner in kubectl.get(kind, name)["metadata"]["ownerReferences"]] == [again.name]
    with pytest.raises(BadInput, match="has no checkpoint"):
        again.rerun(resume=True)


def test_a_viewer_sees_free_gpus_and_gets_no_advice_that_they_cannot_follow(kubectl, kubelet, as_account):
    kubectl("create", "rolebinding", "view", "--clusterrole=view", f"--serviceaccount={kubectl.namespace}:default")
    kubectl.apply(job("running"), job("paused", suspend=True))
    viewer = Sublet(as_account("default"))

    def free():
        return [(pool["nodes"], pool["gpusPerNode"], pool["freeGpus"]) for pool in viewer.json("top")["pools"]]

    running(kubectl, kubelet, 1, "running")
    kubectl.wait("the free GPUs", lambda: free() == [(2, 2, 3)])
    assert viewer.json("why", "paused")["cures"] == []
    assert "sublet resume" in Sublet(kubectl.kubeconfig, kubectl.namespace)("why", "paused").stdout


def test_run_says_first_when_nothing_can_be_kept(sublet):
    assert "will not be kept" in sublet("run", "--image=i", "-d", "--", "true").stderr

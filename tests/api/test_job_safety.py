"""Jobs keep their checkpoint folders, priorities and outcomes when the cluster changes under them."""

import base64
import json

import pytest

from tests.api.gangs import bound, nodes_of, running
from tests.objects import (
    claim,
    job,
    live,
    pod,
    priority_class,
    resource_quota,
    template,
    until_job,
    workers,
)

EVERY_GPU = {"workers": 2, "gpusPerWorker": 2}


def name(item):
    return item["metadata"]["name"]


def folder(worker):
    mounts = worker["spec"]["containers"][0]["volumeMounts"]
    return next(mount.get("subPath", ".") for mount in mounts if mount["mountPath"] == "/checkpoint")


def code(content):
    data = {"code.tar.gz": base64.b64encode(content).decode()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "binaryData": data}


@pytest.fixture
def runs(kubectl):
    """A bound claim that every node can mount."""
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/runs"}}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": kubectl.namespace}, "spec": spec}
    kubectl.apply(volume, claim("runs", volumeName=kubectl.namespace))
    kubectl.wait("the claim to be bound", lambda: kubectl.status("pvc", "runs")["phase"] == "Bound")
    return {"claimName": "runs"}


@pytest.fixture
def classes(kubectl):
    """Makes PriorityClasses, which belong to no namespace, and deletes them after the test."""
    made = []

    def make(name, value, **fields):
        made.append(name)
        kubectl.apply(priority_class(name, value, **fields))

    yield make
    kubectl("delete", "priorityclass", "--ignore-not-found", *made)


def test_jobs_on_one_claim_run_side_by_side_unless_they_name_one_folder(kubectl, kubelet, runs):
    kubectl.apply(job("a", checkpoint=runs), job("b", checkpoint=runs))
    kubectl.apply(*(job(each, checkpoint=runs | {"subPath": "shared/"}) for each in ("c", "d")))
    folders = [folder(running(kubectl, kubelet, 1, each)[0]) for each in "abc"]
    assert folders == [kubectl.status("gtj", each)["checkpoint"]["subPath"] for each in "abc"]
    assert [each[:2] for each in folders] == ["a-", "b-", "sh"]
    until_job(kubectl, "d", reason="WaitingForCheckpoint", says="job c")
    kubelet.exit(workers(kubectl, "c")[0])
    assert folder(bound(kubectl, 1, "d")[0]) == "shared"


@pytest.mark.slow
def test_a_job_that_is_made_again_waits_for_its_old_gang_and_resumes_unless_its_code_changed(kubectl, kubelet, runs):
    spec = {"checkpoint": runs, "code": {"configMapName": "code"}}
    kubectl.apply(code(b"one"), job(**spec))
    (old,) = running(kubectl, kubelet, 1)
    kubelet.dead_nodes.update(nodes_of([old]))  # This makes the old worker slow to stop.
    kubectl("delete", "gtj", "train")
    kubectl.apply(job(resources={"requests": {"memory": "1Gi"}}, **spec))
    until_job(kubectl, reason="WaitingForCheckpoint", says="an earlier job of this name")
    kubelet.dead_nodes.clear()
    assert until_job(kubectl, phase="Starting")["checkpoint"]["subPath"] == folder(old)
    kubectl("delete", "gtj", "train")
    kubectl.apply(code(b"two"), job(**spec))
    assert until_job(kubectl, phase="Starting")["checkpoint"]["subPath"] != folder(old)


def test_a_job_without_its_code_holds_no_gpus_and_starts_once_it_is_there(kubectl, kubelet):
    kubectl.apply(job(code={"configMapName": "code"}))
    assert until_job(kubectl, reason="CodeUnavailable", says="ConfigMap code does not exist")["attempt"] == 0
    kubectl.apply(code(b"one"))
    bound(kubectl, 1)


@pytest.mark.slow
def test_the_next_gang_waits_until_a_cut_off_node_is_out_of_service(kubectl, kubelet, runs):
    kubectl.apply(job(checkpoint=runs, gpusPerWorker=2))
    (node,) = nodes_of(running(kubectl, kubelet, 1))
    kubelet.lose_node(node)
    assert until_job(kubectl, reason="WaitingForLostNode", says=node)["attempt"] == 1
    kubectl.apply(job("other", gpusPerWorker=2))
    kubelet.exit(bound(kubectl, 1, "other")[0])
    kubectl("taint", "node", node, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute")
    assert nodes_of(bound(kubectl, 1, attempt=2)) != [node]


def test_a_job_whose_image_is_missing_preempts_only_once(kubectl, kubelet, classes, set_policy):
    set_policy({"minRunTime": "0s"})
    classes("pressing", 100)
    kubectl.apply(job(preemptible=True, **EVERY_GPU))
    running(kubectl, kubelet, 2)
    kubectl.apply(job("typo", priorityClassName="pressing", startupDeadlineSeconds=3, **EVERY_GPU))
    for worker in bound(kubectl, 2, "typo"):
        kubelet.report(worker, "Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "no image typo"}})
    running(kubectl, kubelet, 2, attempt=2)
    until_job(kubectl, "typo", reason="WaitingForGpus", says="no image typo")
    assert until_job(kubectl, phase="Running")["restarts"] == 1


def test_a_deleted_class_demotes_no_running_job_and_strands_no_queued_one(kubectl, kubelet, classes, set_policy):
    set_policy({"minRunTime": "0s"})
    classes("upper", 1000), classes("lower", 10)
    kubectl.apply(job(preemptible=True, priorityClassName="upper", **EVERY_GPU))
    pods = running(kubectl, kubelet, 2)
    kubectl.apply(job("filler", priorityClassName="lower"))
    until_job(kubectl, "filler", reason="WaitingForGpus")
    kubectl("delete", "priorityclass", "upper", "lower")
    classes("upper", 1), classes("middle", 500)
    kubectl.apply(job("later", priorityClassName="middle"))
    until_job(kubectl, "later", reason="WaitingForGpus")
    for worker in pods:
        kubelet.exit(worker)
    assert until_job(kubectl, phase="Succeeded")["restarts"] == 0
    bound(kubectl, 1, "filler")


def test_workers_keep_the_default_priority_but_can_evict_nothing(kubectl, kubelet, classes):
    kubectl.apply(pod("older"))
    classes("usual", 1000, globalDefault=True)
    kubectl.apply(job())
    spec = bound(kubectl, 1)[0]["spec"]
    assert (spec["priority"], spec["preemptionPolicy"]) == (1000, "Never")


def test_a_full_quota_for_pods_with_a_deadline_keeps_no_failed_gang_running(kubectl, kubelet):
    kubectl.apply(resource_quota("time-bound", {"pods": "0"}, scopes=["Terminating"]))
    kubectl.wait("the quota to be counted", lambda: kubectl.status("quota", "time-bound"))
    kubectl.apply(job(workers=2, backoffLimit=0))
    kubelet.exit(running(kubectl, kubelet, 2)[1], 3)
    assert until_job(kubectl, phase="Failed", reason="BackoffLimitExceeded")["failure"]["exitCode"] == 3
    assert live(workers(kubectl)) == []


def test_a_finished_workers_node_can_be_drained(kubectl, kubelet):
    kubectl.apply(job(**EVERY_GPU))
    first, second = running(kubectl, kubelet, 2)
    kubelet.exit(first, message=json.dumps({"accuracy": 0.9}))
    kubectl.wait("the operator to notice", lambda: kubectl.status("gtj", "train").get("finishedWorkers"))
    kubectl("drain", first["spec"]["nodeName"], "--delete-emptydir-data")
    kubelet.exit(second)
    until_job(kubectl, phase="Succeeded", restarts=0, result={"accuracy": 0.9})


def test_a_restored_backup_runs_nothing_twice(kubectl, kubelet, new_namespace):
    def as_backed_up(item):
        metadata = {key: item["metadata"].get(key) for key in ("name", "labels", "annotations")}
        spec = {key: value for key, value in item["spec"].items() if key not in ("nodeName", "priority")}
        return {"apiVersion": item["apiVersion"], "kind": item["kind"], "metadata": metadata, "spec": spec}

    kubectl.apply(job("done"), job(workers=2, backoffLimit=0, template=template(terminationGracePeriodSeconds=300)))
    kubelet.exit(bound(kubectl, 1, "done")[0], message=json.dumps({"accuracy": 0.9}))
    old = running(kubectl, kubelet, 2)
    kubectl.wait("the record", lambda: "sublet.dev/record" in kubectl.get("gtj", "done")["metadata"]["annotations"])
    jobs = kubectl.items("gtj")
    kubectl("delete", "gtj", "--all", "--cascade=foreground")

    restored = new_namespace()
    restored.apply(*map(as_backed_up, old))
    kubelet.run(*bound(restored, 2))
    kubelet.dead_nodes.update(("node1", "node2"))
    restored.apply(*map(as_backed_up, jobs))
    assert until_job(restored, "done", phase="Succeeded", attempt=0)["result"] == {"accuracy": 0.9}
    until_job(restored, reason="WaitingForPodsToStop", attempt=0)
    restored.wait(
        "the old workers to get their whole grace period",
        lambda: [each["metadata"].get("deletionGracePeriodSeconds") for each in workers(restored)] == [300, 300],
    )
    kubelet.dead_nodes.clear()
    until_job(restored, phase="Starting", failures=0)
    assert not set(map(name, bound(restored, 2))) & set(map(name, old))


@pytest.mark.parametrize(
    ("mishap", "cause"),
    [
        (("delete", "pvc", "runs", "--wait=false"), "PersistentVolumeClaim runs is being deleted"),
        (("delete", "configmap", "code"), "ConfigMap code does not exist"),
        (("delete", "serviceaccount", "trainer"), 'serviceaccount "trainer" not found'),
    ],
)
def test_a_job_that_could_not_come_back_is_passed_over_for_one_that_could(
    kubectl, kubelet, runs, classes, set_policy, mishap, cause
):
    set_policy({"minRunTime": "0s"})
    classes("middle", 10), classes("pressing", 100)
    kubectl("create", "serviceaccount", "trainer")
    needs = {"checkpoint": runs, "code": {"configMapName": "code"}, "template": template(serviceAccountName="trainer")}
    kubectl.apply(code(b"one"), job(gpusPerWorker=2, **needs))
    kubectl.apply(job("other", gpusPerWorker=2, preemptible=True, priorityClassName="middle"))
    running(kubectl, kubelet, 1), running(kubectl, kubelet, 1, "other")
    kubectl(*mishap)
    kubectl.apply(job("urgent", gpusPerWorker=2, priorityClassName="pressing"))
    bound(kubectl, 1, "urgent")
    assert until_job(kubectl, phase="Running", says=cause)["restarts"] == 0
    assert kubectl.status("gtj", "other")["restarts"] == 1

"""A notebook is restarted only if its next pod would start, and comes back whatever happens on the way."""

import asyncio
import json

import pytest

from tests.api.gangs import bound
from tests.api.kubelet import stamp
from tests.api.notebooks import READY, listed, owner, until_holding, until_listed
from tests.objects import GPU, claim, events, job, quota, resource_quota, workers

LOAN = "statefulset-lab-0"
EVERY_GPU = {"workers": 2, "gpusPerWorker": 2}


@pytest.fixture
def crashing(kubelet):
    """Notebooks in a crash loop lend with nothing to save, so these tests need no Jupyter server."""
    state = {"waiting": {"reason": "CrashLoopBackOff"}}

    def start(pod):
        if "sublet.dev/notebook" in pod["metadata"]["labels"]:
            kubelet.report(pod, "Running", state, restarts=5)

    kubelet.on_bound = start


def manifest(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields


def notebook(kind="StatefulSet", spec=None, pod=None, **container):
    made = owner(kind, resources={"limits": {GPU: 2, "memory": "2Gi"}}, **container)
    made["spec"] |= spec or {}
    made["spec"]["template"]["spec"] |= pod or {}
    return made


def uids(kubectl):
    return {pod["metadata"]["uid"] for pod in kubectl.items("pods", "app=lab")}


def applying(document):
    return lambda kubectl: kubectl.apply(document)


def running(*arguments):
    return lambda kubectl: kubectl(*arguments)


def limit_range(**most):
    return manifest("LimitRange", "limits", spec={"limits": [{"type": "Container", "max": most}]})


def cordon_its_node(kubectl):
    kubectl("cordon", kubectl.get("pod", "lab-0")["spec"]["nodeName"])


def report_a_lost_secret(kubectl):
    subject = {"kind": "Pod", "namespace": kubectl.namespace, "name": "lab-0", "uid": uids(kubectl).pop()}
    message = 'MountVolume.SetUp failed for volume "keys" : secret "keys" not found'
    kubectl.apply(manifest("Event", "lost", involvedObject=subject, reason="FailedMount", message=message))


def hazards():
    """Lists the changes that would stop a notebook's next pod from starting.

    Each key is what the notebook's status must say. Its value is the objects to create, and the change to make once the
    notebook runs.
    """
    storage = {"storageClassName": "", "accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Gi"}}
    volume = manifest("PersistentVolume", "coming-back", spec=storage | {"hostPath": {"path": "/home"}})
    home = {"volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}]}
    settings = manifest("ConfigMap", "settings", data={"a": "1"})
    from_key = [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "a"}}}]
    own_node = {"nodeSelector": {"pool": "own"}, "tolerations": [{"key": "own", "operator": "Exists"}]}
    not_terminating = {"scopes": ["NotTerminating"]}
    return {
        "maximum memory usage": ([notebook()], applying(limit_range(memory="1Gi"))),
        "with 2 GPUs, would be refused": ([notebook()], applying(limit_range(**{GPU: 1}))),
        "violates PodSecurity": (
            [notebook("Deployment")],
            lambda kubectl: kubectl(
                "label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted"
            ),
        ),
        'serviceaccount "user" not found': (
            [manifest("ServiceAccount", "user"), notebook(pod={"serviceAccountName": "user"})],
            running("delete", "serviceaccount", "user"),
        ),
        "no PriorityClass with name": (
            [
                manifest("PriorityClass", "coming-back", "scheduling.k8s.io/v1", value=0),
                notebook(pod={"priorityClassName": "coming-back"}),
            ],
            running("delete", "priorityclass", "coming-back"),
        ),
        'RuntimeClass "coming-back" not found': (
            [
                manifest("RuntimeClass", "coming-back", "node.k8s.io/v1", handler="runc"),
                notebook(pod={"runtimeClassName": "coming-back"}),
            ],
            running("delete", "runtimeclass", "coming-back"),
        ),
        "must specify limits.cpu": ([notebook()], applying(resource_quota("team", {"limits.cpu": "8"}))),
        "exceed limits.memory in the ResourceQuota team": (
            [notebook()],
            applying(resource_quota("team", {"limits.memory": "1Gi"}, **not_terminating)),
        ),
        "its Deployment is paused": ([notebook("Deployment")], running("rollout", "pause", "deployment/lab")),
        "its StatefulSet has changed": (
            [notebook(spec={"updateStrategy": {"type": "OnDelete"}})],
            running("set", "image", "statefulset/lab", "jupyter=another"),
        ),
        "the PersistentVolumeClaim home is being deleted": (
            [volume, claim("home", storageClassName="", volumeName="coming-back"), notebook(pod=home)],
            running("delete", "pvc", "home", "--wait=false"),
        ),
        "the ConfigMap settings does not exist": (
            [settings, notebook(envFrom=[{"configMapRef": {"name": "settings"}}])],
            running("delete", "configmap", "settings"),
        ),
        "the ConfigMap settings has no key a": (
            [settings, notebook(env=from_key)],
            applying(settings | {"data": {"b": "1"}}),
        ),
        "the Secret keys has gone": ([notebook()], report_a_lost_secret),
        "which is cordoned": ([notebook(pod=own_node)], cordon_its_node),
    }


def test_a_notebook_whose_next_pod_would_not_start_is_left_alone_and_says_why(kubelet, crashing, new_namespace):
    kubelet.add_node("large", gpus=64, memory="256Gi")
    kubelet.add_node("own", labels={"pool": "own"}, spec={"taints": [{"key": "own", "effect": "NoSchedule"}]})
    cases = [(new_namespace(), says, *hazard) for says, hazard in hazards().items()]
    for kubectl, _, documents, _ in cases:
        kubectl.apply(*documents)
    before = {}
    for kubectl, says, _, change in cases:
        before[says] = {pod["metadata"]["uid"] for pod in until_holding(kubectl, 2)}
        change(kubectl)
        kubectl.apply(quota(idleAfter="2s", reclaim="WhenIdle"))
    for kubectl, says, _, _ in cases:
        assert "is idle, but cannot lend" in until_listed(kubectl, "Idle", says=says, held=2)["message"]
    for kubectl, says, _, _ in cases:
        assert uids(kubectl) == before[says], says

    kubectl = cases[0][0]
    assert [each["reason"] for each in kubectl.status("nbq", "notebooks")["blocked"]] == ["WouldNotReturn"]
    kubectl("delete", "limitrange", "limits")
    until_listed(kubectl, "Lent", held=0)


def test_a_full_quota_and_a_default_number_of_gpus_do_not_stop_a_loan(kubectl, crashing):
    full = resource_quota("team", {"limits.memory": "2Gi", "pods": "1", f"requests.{GPU}": "2"})
    kubectl.apply(full, limit_range(**{GPU: 2}), quota(idleAfter="2s", reclaim="WhenIdle"), notebook())
    until_listed(kubectl, "Lent", held=0)
    assert kubectl.status("gpuloan", LOAN)["failedRestarts"] == 0


def test_a_change_after_the_first_check_is_found_before_anybody_is_disturbed(kubectl, new_namespace, crashing):
    other = new_namespace()
    for each in (kubectl, other):
        each.apply(manifest("ConfigMap", "settings"), quota(idleAfter="2s"))
        each.apply(notebook(envFrom=[{"configMapRef": {"name": "settings"}}]))
    for each in (kubectl, other):
        until_listed(each, "Idle")
    before = uids(kubectl), uids(other)
    kubectl("delete", "configmap", "settings")
    other.apply(job(**EVERY_GPU))
    until_listed(kubectl, "Idle", says="the ConfigMap settings does not exist")
    until_listed(other, "Idle", held=2)
    assert (uids(kubectl), uids(other)) == before


@pytest.fixture
def webhook_sees_only_dry_runs(kubectl):
    """Makes the webhook see only dry runs, which is a fault that Sublet cannot detect before a restart.

    Every dry run gives the intended pod, but every real pod gets all its GPUs.
    """
    patch = "patch", "mutatingwebhookconfiguration", "sublet", "--type=json", "-p"
    condition = {"name": "only-dry-runs", "expression": "request.dryRun"}
    kubectl(*patch, json.dumps([{"op": "add", "path": "/webhooks/0/matchConditions/0", "value": condition}]))
    yield
    kubectl(*patch, json.dumps([{"op": "remove", "path": "/webhooks/0/matchConditions/0"}]))


@pytest.mark.slow
def test_a_restart_that_is_undone_is_tried_three_times_even_if_the_operator_restarts(
    kubectl, crashing, operator, webhook_sees_only_dry_runs
):
    def until_failed(times):
        def probe():
            record = kubectl.status("gpuloan", LOAN)
            return record.get("failedRestarts") == times and record["step"] == "Kept"

        kubectl.wait(f"{times} failed restarts", probe, 60)

    kubectl.apply(quota(idleAfter="1s"), notebook())
    until_listed(kubectl, "Idle")
    kubectl.apply(job(**EVERY_GPU))
    pause_over = json.dumps({"status": {"obstacle": {"retryTime": stamp(-1)}}})
    for times in (1, 2, 3):
        until_failed(times)
        until_listed(kubectl, "Idle", says="its new pod got 2 GPUs in place of 0", held=2)
        if times == 2:
            operator.reconfigure()
        kubectl("patch", "gpuloan", LOAN, "--subresource=status", "--type=merge", "-p", pause_over)
    until_listed(kubectl, "Idle", says="given up after 3 failed restarts", held=2)
    assert sum(event["reason"] == "Lending" for event in events(kubectl, "lab")) == 3
    assert workers(kubectl) == []


@pytest.mark.parametrize("taken", [False, True])
def test_a_lender_that_is_stopped_and_started_gets_its_gpus_if_they_are_free(kubectl, crashing, taken):
    def until_granted(gpus):
        kubectl.wait(f"a grant of {gpus}", lambda: kubectl.status("gpuloan", LOAN).get("gpusGranted") == gpus, 60)

    kubectl.apply(quota(idleAfter="1s"), notebook())
    until_listed(kubectl, "Idle")
    kubectl.apply(job(**EVERY_GPU))
    bound(kubectl, 2)
    until_listed(kubectl, "Lent", held=0)
    kubectl.apply(quota(idleAfter="30m"))
    kubectl("scale", "statefulset", "lab", "--replicas=0")
    kubectl("delete", "gtj", "train")
    until_granted(None)
    if taken:
        kubectl.apply(job("next", **EVERY_GPU))
        until_granted(0)
    kubectl("scale", "statefulset", "lab", "--replicas=1")
    until_holding(kubectl, 0 if taken else 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "lost"),
    [("Saving", "pod"), ("Saved", "pod"), ("Saved", "container"), ("Restarting", "container"), ("Restoring", "pod")],
)
def test_a_finished_save_is_restored_if_something_else_ends_the_server(kubectl, kubelet, lab, operator, step, lost):
    name = f"{step}-{lost}"
    operator.stop()  # A probe that is left from the last test would close the helper kernel that this save uses.
    try:
        asyncio.run(lab.run("answer = 42"))
        saved = asyncio.run(lab.save(save_id=name))
        # Jupyter restarts before the notebook is created, because it comes back on another port.
        asyncio.run(lab.restart())
    finally:
        operator.start()
    home = {"volumes": [{"name": "home", "nfs": {"server": "127.0.0.1", "path": "/"}}]}
    mounts = [{"name": "home", "mountPath": str(lab.home)}]
    kubectl.apply(quota(), notebook(pod=home, server=lab.server, volumeMounts=mounts))
    until_listed(kubectl, "Active")
    operator.stop()
    try:
        pod = kubectl.get("pod", "lab-0")
        started = pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]
        move = {"id": name, "fromGpus": 2, "toGpus": 2 if step == "Restoring" else 0, "serverStarted": started}
        move |= {} if step == "Saving" else {"statePath": saved.path}
        record = {"step": step, "since": stamp(), "podName": "lab-0", "podUid": pod["metadata"]["uid"], "move": move}
        record |= {"gpusRequested": 2, "cause": "Job"} | ({"gpusGranted": 0} if step == "Restarting" else {})
        spec = {"ownerKind": "StatefulSet", "ownerName": "lab", "ordinal": 0, "gpuResource": GPU}
        kubectl.apply(manifest("GpuLoan", LOAN, "sublet.dev/v1alpha1", spec=spec))
        kubectl("patch", "gpuloan", LOAN, "--subresource=status", "--type=merge", "-p", json.dumps({"status": record}))
        if lost == "pod":
            kubectl("delete", "pod", "lab-0", "--wait=false")
        else:
            state = {"running": {"startedAt": stamp(60)}}
            kubelet.report(pod, "Running", state, restarts=1, podIP="127.0.0.1", conditions=READY)
    finally:
        operator.start()
    kubectl.wait("the restore", lambda: any(event["reason"] == "Restored" for event in events(kubectl, LOAN)), 60)
    assert asyncio.run(lab.run("print(answer)")).strip().endswith("42")
    assert [row["gpusHeld"] for row in listed(kubectl)] == [2]

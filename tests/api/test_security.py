"""What the operator's account and a tenant cannot do."""

import json
import subprocess

import pytest
import yaml

from dev.console import DevError
from dev.generate import INSTALL
from dev.paths import BIN, CHART
from sublet.cluster.device_claims import DeviceRequest
from sublet.cluster.inert_pods import inert_pod
from sublet.cluster.kinds import ConfigMap
from tests.api.gangs import bound, running
from tests.api.notebooks import owner, until_listed
from tests.objects import GPU, job, pod, quota, template, until_job

AS_OPERATOR = "--as=system:serviceaccount:sublet-system:sublet"


def owned(document, name="train", uid="1"):
    reference = {"apiVersion": "sublet.dev/v1alpha1", "kind": "GpuTrainingJob", "name": name, "uid": uid}
    return document | {"metadata": document["metadata"] | {"ownerReferences": [reference | {"controller": True}]}}


def test_no_role_has_a_wildcard_or_exec_and_secrets_can_only_be_created():
    roles = [each for each in yaml.safe_load_all(INSTALL.read_text()) if "rules" in each]
    (submit,) = (role for role in roles if role["metadata"]["name"] == "sublet-submit")
    submit["rules"].remove({"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["create"]})
    rules = [rule for role in roles for rule in role["rules"]]
    rules.remove({"apiGroups": [""], "resources": ["secrets"], "verbs": ["create"]})  # An output server's key.
    words = {word for rule in rules for field in ("apiGroups", "resources", "verbs") for word in rule[field]}
    assert "pods" in words
    assert not words & {
        "*",
        "secrets",
        "pods/exec",
        "pods/attach",
        "pods/portforward",
        "escalate",
        "bind",
        "impersonate",
    }


def test_the_operators_account_makes_only_job_owned_pods_outside_system_namespaces(kubectl):
    def create(document, *options):
        return kubectl("create", "--dry-run=server", "-f-", AS_OPERATOR, *options, stdin=json.dumps(document))

    assert "created" in create(owned(pod("worker")))
    with pytest.raises(DevError, match="only what a GpuTrainingJob owns"):
        create(pod("bare"))
    with pytest.raises(DevError, match="leaves binding to kube-scheduler"):
        create(owned(pod("worker", nodeName="node1")))
    for namespace in ("kube-system", "sublet-system"):
        with pytest.raises(DevError, match="nothing in a system namespace"):
            create(owned(pod("worker")), f"--namespace={namespace}")
    with pytest.raises(DevError, match="no Secret but the key of an output server"):
        create(owned({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "other"}}))
    kubectl.apply(pod("theirs"))
    with pytest.raises(DevError, match="does not change what a pod runs"):
        kubectl("set", "image", "pod/theirs", "main=other", AS_OPERATOR)


@pytest.mark.parametrize("role", ["view", "edit", "admin"])
def test_the_built_in_roles_only_read_quotas_loans_and_statuses(kubectl, role):
    def can(*request):
        try:
            return bool(kubectl("auth", "can-i", *request, "--as=ada"))
        except DevError:
            return False

    kubectl("create", "rolebinding", role, f"--clusterrole={role}", "--user=ada")
    kubectl.wait("the binding", lambda: can("list", "nbq"))
    assert can("list", "gpuloans")
    assert can("create", "gtj") == (role != "view")
    assert not any(
        can(verb, kind) for verb in ("create", "patch", "delete") for kind in ("nbq", "gpuloans", "gpuusages")
    )
    assert not can("patch", "gtj", "--subresource=status")


def test_a_job_is_held_to_its_namespaces_pod_security(kubectl, kubelet):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=baseline")
    kubectl.apply(job(template=template({"securityContext": {"privileged": True}})))
    until_job(kubectl, reason="CreationRefused", says="violates PodSecurity")
    assert kubectl.items("pods") == []


def test_forged_labels_owners_and_annotations_gain_nothing(kubectl, new_namespace, lab, kubelet):
    kubectl.apply(job())
    (worker,) = running(kubectl, kubelet, 1)
    other = new_namespace()
    twin = pod(worker["metadata"]["name"], labels=worker["metadata"]["labels"])
    other.apply(owned(twin, uid=worker["metadata"]["ownerReferences"][0]["uid"]))
    kubectl.apply(pod("impostor", labels=worker["metadata"]["labels"]))
    kubelet.exit(kubectl.get("pod", "impostor"), code=1)

    greedy = owner(server=lab.server)
    claims = {"sublet.dev/gpus-requested": "64", "sublet.dev/admission": "x", "sublet.dev/keep-until": "9999-01-01"}
    greedy["spec"]["template"]["metadata"]["annotations"] = claims
    other.apply(quota(maxGpus=1, maxKeep="0s", idleAfter="1s", state="Discard"))
    other.wait("the quota", lambda: other.status("nbq", "notebooks"))
    other.apply(greedy)
    assert until_listed(other, "Idle", held=1)["gpusRequested"] == 2
    status = until_job(kubectl, phase="Running")
    assert (status["restarts"], status["failures"]) == (0, 0)


def test_a_token_reaches_no_log_event_or_status(kubectl, lab, operator):
    wrong = owner(name="wrong", server=lab.server, env=[{"name": "JUPYTER_TOKEN", "value": "hunter2"}])
    kubectl.apply(quota(idleAfter="1s", state="Discard", action="Stop"), owner(server=lab.server), wrong)
    until_listed(kubectl, "Unknown", says="403")
    kubectl.apply(job(gpusPerWorker=2))
    until_listed(kubectl, "Stopped")
    shown = kubectl("get", "sublet,events", "-o", "json") + operator.log.read_text()
    own = yaml.safe_load(operator.kubeconfig.read_text())["users"][0]["user"]["token"]
    assert [token for token in ("hunter2", lab.token, own) if token in shown] == []


def test_limited_to_one_namespace_it_writes_nowhere_else_and_still_counts_every_pod(
    kubectl, new_namespace, kubelet, operator
):
    other = new_namespace()
    values = f"--set=namespaces={{{kubectl.namespace}}},networkPolicy.enabled=true"
    command = [
        BIN / "helm",
        "template",
        "sublet",
        CHART,
        "-nsublet-system",
        "--kube-version=1.34.0",
        "--no-hooks",
        values,
    ]
    chart = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert f"--only-namespace={kubectl.namespace}" in chart
    operator.stop()
    try:
        operator.kubectl("delete", "clusterrolebinding", "sublet-act")
        operator.install(chart)
        operator.flags = {"only-namespace": kubectl.namespace}
        operator.start()
        other.apply(job("ignored"), quota(), pod("holder", {GPU: 2}, nodeName="node1"))
        kubectl.apply(job(gpusPerWorker=2))
        assert bound(kubectl, 1)[0]["spec"]["nodeName"] == "node2"
        assert other.status("gtj", "ignored") == other.status("nbq", "notebooks") == {}
        with pytest.raises(DevError, match=r"failed\. no"):
            other("auth", "can-i", "delete", "pods", AS_OPERATOR)
    finally:
        operator.stop()
        operator.install(INSTALL.read_text())
        operator.flags = {}
        operator.start()


def test_in_its_own_namespace_the_operator_makes_only_pods_that_take_room(kubectl, kubelet):
    def create(document):
        options = "--namespace=sublet-system", "--dry-run=server", AS_OPERATOR
        return kubectl("create", "-f-", *options, stdin=json.dumps({"apiVersion": "v1", "kind": "Pod"} | document))

    def placeholder(container=None, **spec):
        made = inert_pod("sublet-placeholder-a-0", {GPU: 1}, "operator", "", ConfigMap())
        del made["metadata"]["ownerReferences"]
        made["spec"]["containers"][0] |= container or {}
        made["spec"] |= spec
        return made

    def claim_template(name):
        spec = DeviceRequest("gpu.nvidia.com", 1, name).template_spec()
        kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate"}
        return kind | {"metadata": {"name": name}, "spec": spec}

    assert "created" in create(placeholder())
    assert "created" in create(claim_template("sublet-placeholder-a-1"))
    assert "created" in create(pod("hold", schedulingGates=[{"name": "sublet.dev/hold"}]))
    for refused in (
        pod("hold"),
        claim_template("other"),
        placeholder({"command": ["sh"]}),
        placeholder(automountServiceAccountToken=True),
        placeholder(volumes=[{"name": "keys", "secret": {"secretName": "keys"}}]),
    ):
        with pytest.raises(DevError, match="Sublet does nothing in a system namespace"):
            create(refused)
    kubectl.apply(pod("bound", nodeName="node1"))
    status, user = f"namespaces/{kubectl.namespace}/pods/bound/status", AS_OPERATOR.removeprefix("--as=")
    refusal = kubelet.request("PATCH", status, {"status": {"phase": "Failed"}}, [403], user)
    assert "only of a pod that has no node" in refusal["message"]

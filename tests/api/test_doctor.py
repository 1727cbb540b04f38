"""Each fault is made for real, and `sublet doctor` must name it. The cluster tier has the healthy case."""

import base64
import json

import pytest
import yaml

from dev.generate import CRDS, INSTALL
from tests.api.notebooks import owner, until_holding, until_listed
from tests.command import Sublet
from tests.objects import example, pod, quota

INSTALLED = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(INSTALL.read_text())}


def findings(sublet, check):
    done = sublet("doctor", "-o", "json", code=None)
    found = json.loads(done.stdout)["findings"]
    assert done.returncode == any(each["verdict"] == "fault" for each in found)
    assert all(each["cure"] for each in found if each["verdict"] in ("fault", "warning"))
    return "\n".join(
        f"{each['verdict']}: {each['message']}: {each['cure']}" for each in found if check in each["check"]
    )


@pytest.fixture
def deployment(operator):
    """Creates the operator's Deployment with no replicas, because the operator runs as a local process here."""
    document = INSTALLED["Deployment", "sublet"]
    operator.kubectl.apply(document | {"spec": document["spec"] | {"replicas": 0}})
    yield
    operator.kubectl("delete", "deployment", "sublet")


def test_the_operator_and_its_permissions(sublet, operator, deployment):
    everything = findings(sublet, "")
    assert "fault: sublet-system/sublet has no ready replica" in everything
    assert "ok: sublet-system/sublet has those that it needs" in everything
    assert "warning: none is configured" in everything
    role = INSTALLED["ClusterRole", "sublet-act"]
    try:
        operator.kubectl.apply(role | {"rules": [rule for rule in role["rules"] if "events" not in rule["resources"]]})
        operator.kubectl.wait("the fault", lambda: "cannot create services" in findings(sublet, "Operator's"), 30)
    finally:
        operator.kubectl.apply(role)


def test_an_outdated_crd(sublet, operator):
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/server"
    crd = yaml.safe_load((CRDS / "gpuloans.yaml").read_text())
    patch = [{"op": "remove", "path": field}]
    try:
        operator.kubectl("patch", "crd", "gpuloans.sublet.dev", "--type=json", "-p", json.dumps(patch))
        assert "fault: they are older than this command, and lack GpuLoan.spec.server" in findings(sublet, "CRDs")
    finally:
        operator.kubectl.apply(crd)
    assert findings(sublet, "CRDs").startswith("ok")


def test_a_webhook_that_is_not_reached(sublet, operator):
    assert findings(sublet, "Webhook").startswith("ok")
    operator.stop()
    try:
        assert "fault: the API server does not reach it" in findings(sublet, "Webhook")
    finally:
        operator.start()


def test_nodes_whose_gpus_are_missing_or_unhealthy(sublet, kubelet):
    assert "ok: 4 GPUs on 2 nodes" in findings(sublet, "Device")
    kubelet.add_node("bare", gpus=0, labels={"nvidia.com/gpu.present": "true"})
    kubelet.request("PATCH", "nodes/node1/status", {"status": {"allocatable": {"nvidia.com/gpu": "1"}}})
    found = findings(sublet, "Device")
    assert "fault: bare has GPUs, and offers none" in found
    assert "fault: node1 has GPUs that are unhealthy" in found
    kubelet.request("DELETE", "nodes")
    assert "fault: no node offers a GPU" in findings(sublet, "Device")


def test_rival_cullers(sublet, kubectl):
    assert findings(sublet, "cullers").startswith("ok")
    values = base64.b64encode(b"cull: {enabled: true, timeout: 600}").decode()
    kubectl.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"}, "data": {"values.yaml": values}})
    kubectl("create", "configmap", "config", "--from-literal=ENABLE_CULLING=true")
    controller, jupyter = pod("controller"), pod("jupyter")
    source = {"configMapKeyRef": {"name": "config", "key": "ENABLE_CULLING"}}
    controller["spec"]["containers"][0]["env"] = [{"name": "ENABLE_CULLING", "valueFrom": source}]
    jupyter["spec"]["containers"][0]["args"] = ["--MappingKernelManager.cull_idle_timeout=600"]
    kubectl.apply(pod("hub", labels={"component": "hub"}), controller, jupyter)
    found = findings(sublet, "cullers")
    assert [cure for cure in ("cull.enabled", "ENABLE_CULLING", "remove cull_idle_timeout") if cure not in found] == []


def test_a_hub_whose_open_tabs_would_be_logged_out(sublet, kubectl):
    def server(name, **env):
        made = pod(name)
        made["metadata"]["annotations"] = {"hub.jupyter.org/username": name}
        made["spec"]["containers"][0]["env"] = [{"name": key, "value": value} for key, value in env.items()]
        return made

    subdomain = {"JUPYTERHUB_HOST": "https://hub.test", "JUPYTERHUB_PUBLIC_URL": "https://ada.hub.test/user/ada/"}
    kubectl.apply(server("plain"), server("kept", JUPYTERHUB_KEEPS_LOGINS="1", **subdomain))
    assert "ok: open tabs of 2 servers stay logged in" in findings(sublet, "JupyterHub")
    kubectl.apply(server("ada", **subdomain))
    found = findings(sublet, "JupyterHub")
    assert f"fault: in {kubectl.namespace}, a server with an open tab does not lend" in found
    assert "keep_logins.py" in found


def test_a_notebook_with_no_quota_and_one_that_cannot_be_probed(sublet, kubectl, lab):
    kubectl.apply(owner(server=lab.server, env=[{"name": "JUPYTER_TOKEN", "value": "wrong"}]))
    until_holding(kubectl, 2)
    assert f"warning: no quota in {kubectl.namespace} manages lab-0" in findings(sublet, "Notebooks")
    kubectl.apply(quota(idleAfter="5s"))
    until_listed(kubectl, "Unknown", says="403")
    found = findings(sublet, "Notebooks")
    assert f"fault: {kubectl.namespace}/lab-0 cannot be probed" in found
    assert "JUPYTER_TOKEN" in found


def test_a_researcher_is_told_what_was_skipped_and_what_they_lack(kubectl, as_account):
    assert "clusterrole=sublet-submit" in findings(Sublet(as_account("default")), "Your")
    kubectl.apply(*example("notebook-submit"))
    found = findings(Sublet(as_account("notebook")), "")
    assert "ok: you can run jobs" in found
    assert "skipped: it needs an admin's rights" in found
    assert "fault" not in found

"""The Python client, with no more rights than manifests/examples/notebook-submit.yaml gives."""

import base64
import pickle
import socket

import pytest

from dev.console import DevError
from sublet.client import ApiError, BadInput, Client, Forbidden, JobFailed, NotFound, WaitTimeout, WouldNeverStart
from tests.api.gangs import running
from tests.api.notebooks import owner, until_listed
from tests.objects import example, quota, resource_quota, until_job


@pytest.fixture
def client(kubectl, as_account):
    kubectl.apply(*example("notebook-submit"))
    return Client(kubeconfig=as_account("notebook"))


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "train.py").write_text("print('hello')")
    return path


def test_a_script_is_submitted_waited_for_and_goes_with_its_job(client, kubectl, kubelet, script):
    job = client.submit(script, name="train")
    (pod,) = running(kubectl, kubelet, 1)
    with pytest.raises(WaitTimeout, match="It is Running"):
        job.wait(timeout=0)
    kubelet.exit(pod, message='{"accuracy": 0.5}')
    assert pickle.loads(pickle.dumps(job)).result(timeout=60) == {"accuracy": 0.5}
    assert job.manifest["metadata"]["annotations"]["sublet.dev/user"].endswith(":notebook")

    name = job.read().spec.code.config_map_name
    assert base64.b64decode(kubectl.get("configmap", name)["binaryData"]["code.tar.gz"])[:2] == b"\x1f\x8b"
    with pytest.raises(ApiError, match="job train already exists"):
        client.submit(script, name="train")
    job.delete()
    kubectl.wait("its code to be deleted", lambda: not kubectl.get("configmap", name))
    client.submit(script, name="train")
    with pytest.raises(NotFound, match="has been deleted"):
        job.cancel()  # The old handle must not cancel the new job of the same name.


def test_a_failure_carries_the_exit_code_and_the_output(client, kubectl, kubelet):
    job = client.submit(image="mine", name="train")
    kubelet.exit(running(kubectl, kubelet, 1)[0], code=7, message="ZeroDivisionError")
    with pytest.raises(JobFailed, match="ZeroDivisionError") as failure:
        job.result(timeout=60)
    assert failure.value.exit_code == 7


def test_a_refused_submission_leaves_nothing_behind(client, kubectl, script):
    with pytest.raises(BadInput, match="there is no claim 'data'"):
        client.submit(script, mounts=["data:/data"])
    with pytest.raises(BadInput, match="there is no Secret 'keys'"):
        Client(kubectl.namespace, kubeconfig=kubectl.kubeconfig).submit(script, secrets=["keys"])
    with pytest.raises(BadInput, match="gpuCheck"):
        client.submit(script, spec={"gpuCheck": "Maybe"})
    with pytest.raises(BadInput, match="not a notebook that Sublet manages"):
        client.submit(script, lend=True)
    kubectl.apply(resource_quota("none", {"count/configmaps": "0"}))
    kubectl.wait("the quota to be counted", lambda: kubectl.status("resourcequota", "none"))
    with pytest.raises(Forbidden, match="exceeded quota"):
        client.submit(script)
    assert client.jobs() == []


def test_waiting_in_the_notebook_that_is_in_the_way_says_so(client, kubectl, lab, monkeypatch):
    kubectl.apply(quota(idleAfter="1h"), owner(server=lab.server))
    until_listed(kubectl, "Active", held=2)
    job = client.submit(workload="horovod-images", name="train", workers=2, gpus=2)
    until_job(kubectl, needsNotebooks=["lab-0"])
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "unused")
    monkeypatch.setattr(socket, "gethostname", lambda: "another-notebook")
    with pytest.raises(WaitTimeout):
        job.wait(timeout=0)
    monkeypatch.setattr(socket, "gethostname", lambda: "lab-0")
    for wait in (job.wait, job.result, lambda: list(job.logs(follow=True))):
        with pytest.raises(WouldNeverStart, match=r"needs the GPUs of this notebook.*%sublet lend.*lend=True"):
            wait()


@pytest.mark.parametrize(
    "request_", ["get secrets", "patch pods", "create pods", "get configmaps", "patch nbq", "create gtj -n default"]
)
def test_the_notebooks_role_cannot(client, kubectl, request_):
    with pytest.raises(DevError, match=r"failed\. no"):
        kubectl("auth", "can-i", *request_.split(), f"--as=system:serviceaccount:{kubectl.namespace}:notebook")

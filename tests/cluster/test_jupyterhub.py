"""Loans from a real JupyterHub with KubeSpawner."""

import json
import uuid

import pytest

from dev.demo.kubectl import Kubectl
from dev.demo.notebook import gpus_of
from tests.cluster.browser import jupyterlab
from tests.cluster.hub import JupyterHub, Server
from tests.cluster.notebooks import borrower
from tests.cluster.test_browser import DRAFT
from tests.objects import GPU, env_of, quota, until_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_hub(cluster):
    cluster.up(["hub", "singleuser"], chart=False)
    kubectl = Kubectl(f"hub-{uuid.uuid4().hex[:8]}")
    kubectl("create", "namespace", kubectl.namespace)
    try:
        kubectl.wait("its service account", lambda: kubectl.get("serviceaccount", "default"))
        hub = JupyterHub(kubectl)
        hub.install()
        with hub.known_to_sublet(Kubectl("sublet-system")):
            hub.wait()
            yield hub
    finally:
        kubectl("delete", "deployments,pods", "--all", "--grace-period=1")
        kubectl("delete", "namespace", kubectl.namespace, "--wait=false")


@pytest.fixture
def hub(shared_hub, system):
    kubectl = shared_hub.kubectl
    yield shared_hub
    log = system("logs", "deployment/sublet")
    print(log, kubectl("logs", "deployment/hub", "--tail=100"), sep="\n")
    kubectl("delete", "gtj,nbq,gpuloans", "--all", "--wait=false")
    kubectl("delete", "pods", "--selector=app!=hub", "--grace-period=1")
    shared_hub.stop_all()
    assert "\nTraceback" not in log
    assert shared_hub.tokens["sublet"] not in log


def uid(item):
    return item["metadata"]["uid"]


def until_listed(kubectl, phases, gpus, name=None):
    def probe():
        rows = kubectl.status("nbq", "notebooks").get("notebooks", ())
        return [
            row for row in rows if row["phase"] in phases and row["gpusHeld"] == gpus and name in (None, row["name"])
        ]

    return kubectl.wait(f"{name or 'a notebook'} to be one of {phases} with {gpus} GPUs", probe)[0]


def until_whole(server):
    kubectl = server.hub.kubectl
    until_listed(kubectl, ("Active", "Idle"), gpus=2)
    kubectl.wait("the loan to end", lambda: all(n["status"]["step"] == "Kept" for n in kubectl.items("gpuloans")))
    assert gpus_of(server.pod()) == 2


def test_a_named_server_shrinks_and_comes_back_with_its_variables_and_its_profile(hub):
    kubectl = hub.kubectl
    kubectl.apply(quota(idleAfter="3s"))
    server = Server(hub, "zoë a.b@example.com", "my-work")
    server.start(profile="gpu")
    server.run("answer = [42]; alias = answer")
    until_listed(kubectl, ["Idle"], gpus=2)
    token = env_of(server.pod()["spec"]["containers"][0])["JUPYTERHUB_API_TOKEN"]

    kubectl.apply(borrower())
    until_listed(kubectl, ["Lent"], gpus=0)
    until_job(kubectl, phase="Running")
    shrunk = server.pod()
    assert gpus_of(shrunk) == 0
    assert env_of(shrunk["spec"]["containers"][0])["PROFILE"] == "gpu"
    (loan,) = kubectl.items("gpuloans")
    assert loan["spec"].items() >= {"ownerKind": "JupyterHub", "ownerName": server.user, "server": "my-work"}.items()
    written = json.dumps(kubectl.items("sublet,events"))
    assert token not in written
    assert hub.tokens["sublet"] not in written
    output = server.run("alias.append(43); print(answer)")
    assert "lent 2 GPUs" in output
    assert output.endswith("[42, 43]")

    kubectl("delete", "gtj", "train")
    until_whole(server)
    assert server.run("print(answer, alias is answer)").endswith("[42, 43] True")
    assert server.record()["user_options"] == {"profile": "gpu"}


@pytest.mark.timeout(1800)
def test_an_open_tab_runs_its_next_cell_and_saves_its_edits_after_a_loan_and_the_give_back(hub, tmp_path):
    kubectl = hub.kubectl
    kubectl.apply(quota(idleAfter="25s"))
    server = Server(hub, "browser")
    server.start(profile="gpu")

    with (
        kubectl.forwarded("service/hub", 8000) as port,
        jupyterlab(f"http://127.0.0.1:{port}/user/browser", server.token, tmp_path) as jupyter,
    ):
        jupyter.create("open")
        with jupyter.tab("open", hub_user="browser") as tab:
            tab.turn_off_autosave()
            assert tab.run("numbers = [1]; print(numbers)") == "[1]"
            tab.write(DRAFT)
            until_listed(kubectl, ["Idle"], gpus=2)

            kubectl.apply(borrower())
            until_listed(kubectl, ["Lent"], gpus=0)
            until_job(kubectl, phase="Running")
            output = tab.run("numbers.append(2); print(numbers)")
            assert "lent 2 GPUs" in output
            assert output.endswith("[1, 2]")
            assert DRAFT not in jupyter.saved_cells("open")
            tab.save()
            assert DRAFT in jupyter.saved_cells("open")

            tab.write(second_draft := f"{DRAFT} * 2")
            kubectl("delete", "gtj", "train")
            until_whole(server)
            assert tab.run("print(numbers)").endswith("[1, 2]")
            assert second_draft not in jupyter.saved_cells("open")
            tab.save()
            assert second_draft in jupyter.saved_cells("open")


def test_a_server_keeps_what_its_form_chose_and_its_images_configuration(hub):
    """Without the form, this user's server would get an image that has no Jupyter, and no GPUs."""
    kubectl = hub.kubectl
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": -5}
    kubectl.apply(quota(idleAfter="3s"), priority | {"metadata": {"name": "from-the-form"}})
    server = Server(hub, "form")
    server.start_from_form(image="sublet/singleuser:dev", gpus="2", dataset="flights", priority="from-the-form")
    assert server.record()["user_options"] == {}
    server.run("answer = 42")

    def check_settings():
        spec = server.pod()["spec"]
        assert (spec["containers"][0]["image"], spec["priority"]) == ("sublet/singleuser:dev", -5)
        # A restore would bring back the kernel's own variables, so these are read from a new kernel.
        code = "import os; print(*map(os.environ.get, ['DATASET', 'JUPYTER_CONFIG_PATH', 'CONFIGURED_BY']))"
        assert server.run(code, f"{uuid.uuid4().hex}.ipynb").endswith("flights /opt/jupyter the image")
        assert server.run("print(answer)").endswith("42")

    kubectl.apply(borrower())
    until_listed(kubectl, ["Lent"], gpus=0)
    check_settings()
    kubectl("delete", "gtj", "train")
    until_whole(server)
    check_settings()
    assert "NVIDIA_VISIBLE_DEVICES" not in env_of(server.pod()["spec"]["containers"][0])
    kubectl("delete", "priorityclass", "from-the-form")


def test_a_stopped_server_keeps_its_volume_and_is_restored_when_its_user_starts_it(hub):
    kubectl = hub.kubectl
    kubectl.apply(quota(idleAfter="3s", action="Stop", giveBack="OnRequest"))
    server = Server(hub, "stopped")
    server.start(profile="gpu")
    server.run("answer = 42")
    volume = uid(kubectl.get("pvc", "claim-stopped"))

    kubectl.apply(borrower())
    until_listed(kubectl, ["Stopped"], gpus=0)
    until_job(kubectl, phase="Running")
    kubectl.wait("the Hub to have it stopped", lambda: server.record()["stopped"])
    assert not server.pod()

    kubectl("delete", "gtj", "train")
    kubectl.wait("the job's GPUs to be free", lambda: not kubectl.items("pods", "sublet.dev/job"))
    assert server.record()["stopped"]
    server.start(profile="gpu")
    until_whole(server)
    assert server.run("print(answer)").endswith("42")
    assert uid(kubectl.get("pvc", "claim-stopped")) == volume


def test_a_spawn_over_the_cap_starts_with_fewer_gpus(hub):
    hub.kubectl.apply(quota(maxGpus=1))
    hub.kubectl.wait("Sublet to see the quota", lambda: hub.kubectl.status("nbq", "notebooks"))
    server = Server(hub, "capped")
    server.start(profile="gpu")
    assert gpus_of(server.pod()) == 1


def test_a_forged_pod_is_unknown_and_harms_nobody(hub):
    kubectl = hub.kubectl
    kubectl.apply(quota(idleAfter="3s"))
    victim = Server(hub, "victim")
    victim.start(profile="gpu")
    victim.run("answer = 42")
    real = victim.pod()
    name = real["metadata"]["name"]

    kubectl.apply(forgery(real, token=Server(hub, "forger").token))
    kubectl.wait("the forged pod to listen", lambda: _listens(kubectl))
    kubectl.wait(
        "the Hub's verdict", lambda: "does not list" in until_listed(kubectl, ["Unknown"], 2, "forged")["message"]
    )
    until_listed(kubectl, ["Idle"], gpus=2, name=name)

    kubectl.apply(borrower())  # This job cannot start without the forged pod's GPUs.
    until_job(kubectl, phase="Queued")
    assert uid(victim.pod()) == uid(real)
    kubectl("delete", "gtj", "train")

    kubectl.apply(borrower("small", workers=1))
    until_listed(kubectl, ["Lent"], gpus=0, name=name)
    until_job(kubectl, "small", phase="Running")
    assert victim.run("print(answer)").endswith("42")
    until_listed(kubectl, ["Unknown"], gpus=2, name="forged")
    assert "HTTP/1" not in kubectl("logs", "forged")


def forgery(real, token):
    """Returns a pod that imitates `real`, holds another user's valid token, and logs every request that it gets."""
    container = {
        "name": "notebook",
        "image": "sublet/singleuser:dev",
        "command": ["python", "-u", "-m", "http.server", "8888"],
        "ports": [{"name": "notebook-port", "containerPort": 8888}],
        "env": [{"name": "JUPYTERHUB_API_TOKEN", "value": token}],
        "resources": {"limits": {GPU: 2}},
    }
    copied = {key: real["metadata"][key] for key in ("labels", "annotations")}
    metadata = {key: {k: v for k, v in found.items() if "sublet.dev/" not in k} for key, found in copied.items()}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"name": "forged"}, "spec": spec}


def _listens(kubectl):
    return kubectl.status("pod", "forged").get("phase") == "Running" and "Serving HTTP" in kubectl("logs", "forged")

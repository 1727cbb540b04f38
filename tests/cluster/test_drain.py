"""`kubectl drain` on a node with a stock JupyterLab."""

import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from dev.console import DevError
from dev.demo.notebook import Notebook, gpus_of
from tests.cluster.hub import SERVERS, Server
from tests.cluster.notebooks import borrower, lab, owned_by, until_notebook, until_whole
from tests.cluster.test_jupyterhub import hub, shared_hub  # noqa: F401 - these are fixtures
from tests.objects import events, quota, until_job

pytestmark = pytest.mark.slow


@contextmanager
def drained(kubectl, pod, selector="app=lab", timeout="200s"):
    """Drains the pod's node of the selected pods, and yields how many seconds that took."""
    node, began = pod["spec"]["nodeName"], time.monotonic()
    try:
        options = "--force", "--ignore-daemonsets", "--delete-emptydir-data", f"--timeout={timeout}"
        kubectl("drain", node, f"--pod-selector={selector}", *options)
        yield time.monotonic() - began
    finally:
        kubectl("uncordon", node)


def until_restored(kubectl, owner="lab", reason="Restored", times=1):
    kubectl.wait("the restore", lambda: [event["reason"] for event in events(kubectl, owner)].count(reason) >= times)


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment", "Notebook"])
def test_variables_and_files_survive_a_drain(kubectl, kind):
    controller, manifests, notebook = owned_by(kubectl, kind)
    with controller:
        kubectl.apply(quota(), *manifests)
        before = until_notebook(kubectl, "Active")
        notebook.run("answer = [42]; alias = answer; open('/tmp/note', 'w').write('kept')")
        with drained(kubectl, before) as seconds:
            until_restored(kubectl)
            assert until_whole(kubectl)["spec"]["nodeName"] != before["spec"]["nodeName"]
        print(f"The drain took {seconds:.0f} s")
        output = notebook.run("print(answer, alias is answer, open('/tmp/note').read())")
        assert "was evicted from its node, and now has 2 GPUs" in output
        assert output.endswith("[42] True kept")


def test_a_save_may_take_far_longer_than_the_grace_period_and_outlive_the_operator(kubectl, system):
    owner, volume = lab()
    owner["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 1
    kubectl.apply(quota(), owner, volume)
    slow = "class Slow:\n    def __reduce__(self): return time.sleep(10) or (Slow, ())"
    Notebook(kubectl).run(f"import time\n{slow}\nanswer, slow = 42, Slow()")
    before = until_notebook(kubectl, "Active")
    with pytest.raises(DevError, match="Sublet is saving this notebook"), drained(kubectl, before, timeout="2s"):
        pass
    system("rollout", "restart", "deployment/sublet")
    system("rollout", "status", "deployment/sublet")
    with drained(kubectl, before) as seconds:
        until_restored(kubectl)
    assert seconds > 10
    assert Notebook(kubectl).run("print(answer)").endswith("42")


def test_a_cell_that_outlasts_the_wait_is_interrupted_and_its_kernel_is_saved_with_the_others(kubectl):
    kubectl.apply(quota(evictionWait="75s"), *lab())
    idle = Notebook(kubectl)
    busy = replace(idle, path="training.ipynb")
    idle.run("answer = 42")
    busy.start("import time\nfor epoch in range(3600): time.sleep(1)")
    with drained(kubectl, until_notebook(kubectl, "Active")) as seconds:
        until_restored(kubectl)
    assert seconds > 60
    assert idle.run("print(answer)").endswith("42")
    output = busy.run("print(epoch > 55)")
    assert ("interrupted a running cell" in output, output.splitlines()[-1]) == (True, "True")


def test_a_drain_proceeds_at_the_bound_in_the_middle_of_a_cell_and_the_idle_kernel_survives(kubectl):
    kubectl.apply(quota(evictionWait="30s"), *lab())
    idle = Notebook(kubectl)
    idle.run("answer = 42")
    replace(idle, path="stuck.ipynb").start("import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(3600)")
    before = until_notebook(kubectl, "Active")
    with drained(kubectl, before) as seconds:
        until_restored(kubectl)
    assert 30 < seconds < 30 + 5 + before["spec"]["terminationGracePeriodSeconds"] + 10
    output = idle.run("print(answer)")
    assert ("stuck.ipynb: all variables" in output, output.splitlines()[-1]) == (True, "42")


def test_a_drain_that_is_abandoned_gives_the_notebook_back_and_the_next_saves_what_was_run_since(kubectl):
    kubectl.apply(quota(), *lab())
    notebook = Notebook(kubectl)
    notebook.run("answer = 42")
    before = until_notebook(kubectl, "Active")
    with pytest.raises(DevError, match="Sublet is saving this notebook"), drained(kubectl, before, timeout="2s"):
        pass

    def sealed():
        return "evictableUntil" in kubectl.status("gpuloan", "statefulset-lab-0").get("move", {})

    def runs():
        try:
            return notebook.run("answer += 1; print(answer)")
        except DevError as error:
            return "this cell was not run" not in str(error)

    kubectl.wait("the seal", sealed)
    assert runs() is False
    assert kubectl.wait("the seal to be lifted", runs, 45) == "43"
    with drained(kubectl, before):
        until_restored(kubectl)
    assert notebook.run("print(answer)").endswith("43")


def test_a_lender_moves_to_another_node_and_gets_its_gpus_back_afterwards(kubectl):
    kubectl.apply(quota(idleAfter="3s"), *lab())
    Notebook(kubectl).run("answer = 42")
    kubectl.apply(borrower())
    before = until_notebook(kubectl, "Lent", gpus=0)
    until_job(kubectl, phase="Running")
    with drained(kubectl, before):
        until_restored(kubectl, reason="Lent", times=2)
        assert until_notebook(kubectl, "Lent", gpus=0)["spec"]["nodeName"] != before["spec"]["nodeName"]
    kubectl("delete", "gtj", "train")
    until_whole(kubectl)
    assert Notebook(kubectl).run("print(answer)").endswith("42")


def test_variables_survive_a_drain_that_also_evicts_the_operators_leader(kubectl, system):
    system("scale", "deployment/sublet", "--replicas=2")
    try:
        system.wait("both replicas", lambda: system.status("deployment", "sublet").get("readyReplicas") == 2)
        holder = system.get("lease", "sublet")["spec"]["holderIdentity"]
        (leader,) = (pod for pod in system.items("pods") if holder.startswith(pod["metadata"]["name"]))
        (other,) = {"node1", "node2"} - {leader["spec"]["nodeName"]}
        kubectl("cordon", other)
        try:
            kubectl.apply(quota(), *lab())
            Notebook(kubectl).run("answer = 42")
        finally:
            kubectl("uncordon", other)
        with drained(kubectl, until_notebook(kubectl, "Active"), selector=""):
            until_restored(kubectl)
        assert not system.get("pod", leader["metadata"]["name"])
        assert Notebook(kubectl).run("print(answer)").endswith("42")
    finally:
        system("scale", "deployment/sublet", "--replicas=1")


def test_a_jupyterhub_server_gets_its_variables_when_its_user_next_starts_it(hub):  # noqa: F811
    kubectl = hub.kubectl
    kubectl.apply(quota())
    server = Server(hub, "drained")
    server.start(profile="gpu")
    server.run("answer = 42")
    before = server.pod()
    with drained(kubectl, before, SERVERS):
        kubectl.wait("the notebook to rest", lambda: kubectl.items("gpuloans")[0]["status"]["step"] == "Stopped")
        kubectl.wait("the Hub to notice", lambda: not server.record()["ready"])
        server.start(profile="gpu")
        until_restored(kubectl, kubectl.items("gpuloans")[0]["metadata"]["name"])
    assert (gpus_of(server.pod()), server.pod()["spec"]["nodeName"] != before["spec"]["nodeName"]) == (2, True)
    assert server.run("print(answer)").endswith("42")

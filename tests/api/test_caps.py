"""Caps on notebooks' GPUs are enforced, through the real webhook, controllers and scheduler."""

import subprocess
import sys

import pytest

from tests.api.notebooks import listed, owner, until_holding, until_listed
from tests.objects import GPU, events, pod, quota

NOTEBOOK = {"sublet.dev/notebook": "true"}


def capped(kubectl, **spec):
    kubectl.apply(quota(state="Discard", **spec))
    generation = kubectl.get("nbq", "notebooks")["metadata"]["generation"]
    kubectl.wait("the quota", lambda: kubectl.status("nbq", "notebooks").get("observedGeneration") == generation)


def told(kubectl, name, reason):
    return kubectl.wait(reason, lambda: [e["message"] for e in events(kubectl, name) if e["reason"] == reason], 60)


def test_a_cap_holds_when_ten_notebooks_start_at_once(kubectl, kubelet):
    kubelet.add_node("big", gpus=32)
    capped(kubectl, maxGpus=5)
    kubectl.apply(*(owner(name=f"lab{number}") for number in range(10)))
    pods = until_holding(kubectl, 2, 2, 1, *[0] * 7)
    assert kubelet.most_gpus <= 5
    short = next(each for each in pods if "sublet.dev/gpus-requested" in each["metadata"]["annotations"])
    assert "its quota has maxGpus: 5" in told(kubectl, short["metadata"]["name"], "FewerGpus")[0]
    kubectl.wait("the totals", lambda: kubectl.status("nbq", "notebooks")["gpus"]["held"] == 5)
    assert kubectl.status("nbq", "notebooks")["gpus"] == {"requested": 20, "held": 5, "idle": 0, "lent": 0}


def test_bare_pods_wait_their_turn_and_deleting_the_quota_lets_them_go(kubectl, kubelet):
    kubelet.add_node("big", gpus=32)
    capped(kubectl, maxGpus=4, maxGpusPerNotebook=2)
    kubectl.apply(*(pod(f"bare{number}", {GPU: 3}, NOTEBOOK) for number in range(10)))
    running = until_holding(kubectl, 2, 2)
    waiting = until_listed(kubectl, "Waiting", says="0 of its quota's maxGpus (4) are left")
    assert "waits to start" in told(kubectl, waiting["name"], "Waiting")[0]
    kubectl("delete", "pod", running[0]["metadata"]["name"])
    until_holding(kubectl, 2, 2)
    assert kubelet.most_gpus == 4
    kubectl("delete", "nbq", "notebooks")
    until_holding(kubectl, *[2] * 9)


@pytest.mark.parametrize("replicas", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_rolling_update_at_the_cap_ends_with_all_its_gpus(kubectl, kubelet, lab, replicas):
    kubelet.add_node("big", gpus=32)
    capped(kubectl, maxGpus=2 * replicas, minGpusPerNotebook=1)
    kubectl.apply(owner("Deployment", replicas=replicas, server=lab.server))
    until_holding(kubectl, *[2] * replicas)
    kubectl("set", "image", "deployment/lab", "jupyter=newer")
    kubectl("rollout", "status", "deployment/lab", "--timeout=90s")
    pods = until_holding(kubectl, *[2] * replicas)
    assert {each["spec"]["containers"][0]["image"] for each in pods} == {"newer"}
    assert kubelet.most_gpus == 2 * replicas


def test_a_notebook_that_started_short_gets_its_gpus_when_the_quota_is_deleted(kubectl, kubelet, lab):
    capped(kubectl, maxGpusPerNotebook=1)
    kubectl.apply(owner(server=lab.server))
    until_listed(kubectl, "Active", says="its quota allows it 1 of the 2 GPUs")
    kubectl("delete", "nbq", "notebooks")
    until_holding(kubectl, 2)
    kubectl.wait("its record to go", lambda: not kubectl.items("gpuloans"))


def test_the_oldest_of_overlapping_quotas_has_the_notebook(kubectl, kubelet):
    capped(kubectl, maxGpusPerNotebook=1)
    kubectl.apply(quota("second", maxGpus=0), owner())
    until_holding(kubectl, 1)
    overlaps = kubectl.wait("the overlap", lambda: kubectl.status("nbq", "second").get("overlaps"))
    assert (overlaps, listed(kubectl, "second")) == ([{"quota": "notebooks", "notebooks": 1}], [])


def test_release_all_lifts_gates_once_the_operator_is_gone(kubectl, kubelet, operator, plane):
    def release_all():
        command = [sys.executable, "-m", "sublet", "release-all", f"--kubeconfig={plane.kubeconfig}", "--timeout=60"]
        return subprocess.run(command, capture_output=True, text=True)

    capped(kubectl, maxGpus=2)
    kubectl.apply(pod("first", {GPU: 2}, NOTEBOOK), pod("second", {GPU: 2}, NOTEBOOK))
    until_listed(kubectl, "Waiting", says="maxGpus")
    refused = release_all()
    assert (refused.returncode, "the operator is running" in refused.stderr) == (1, True)
    operator.kill()
    try:
        released = release_all()
        assert released.returncode == 0, released.stderr
        until_holding(kubectl, 2, 2)
    finally:
        operator.start()

"""Evictions through a real API server. tests/pure/notebooks/test_evictions.py has the cases that take minutes."""

import asyncio
import json

import pytest

from dev.console import DevError
from tests.api.notebooks import owner, until_listed
from tests.api.test_security import AS_OPERATOR
from tests.objects import GPU, events, pod, quota


def notebook(lab, kind="StatefulSet"):
    made = owner(kind, server=lab.server, volumeMounts=[{"name": "home", "mountPath": str(lab.home)}])
    made["spec"]["template"]["spec"]["volumes"] = [{"name": "home", "nfs": {"server": "127.0.0.1", "path": "/"}}]
    return made


def start(kubectl, lab, kind="StatefulSet", **policy):
    kubectl.apply(quota(**policy), notebook(lab, kind))
    return kubectl.get("pod", until_listed(kubectl, "Active")["name"])


def eviction(name):
    return {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}


def refusal(kubelet, target):
    """Asks once to evict the pod, and returns the message of a 429, or None if it is evicted."""
    name = target["metadata"]["name"]
    path = f"namespaces/{target['metadata']['namespace']}/pods/{name}/eviction"
    status = kubelet.request("POST", path, eviction(name), tolerate=[429])
    return status["message"] if status["code"] == 429 else None


def test_only_a_real_eviction_of_a_notebook_waits_and_not_while_a_budget_holds_it_up(kubectl, kubelet, lab):
    target = start(kubectl, lab)
    kubectl.apply(pod("other", {GPU: 1}))
    kubectl.wait("the other pod to run", lambda: kubectl.status("pod", "other").get("phase") == "Running")
    assert refusal(kubelet, kubectl.get("pod", "other")) is None
    drained = kubectl("drain", target["spec"]["nodeName"], "--pod-selector=app=lab", "--dry-run=server", "--timeout=9s")
    assert "drained (server dry run)" in drained

    kubectl("create", "poddisruptionbudget", "lab", "--selector=app=lab", "--min-available=1")
    kubectl.wait("the budget's status", lambda: kubectl.status("pdb", "lab").get("currentHealthy"))
    assert "would violate the pod's disruption budget" in refusal(kubelet, target)
    assert "sublet.dev/eviction" not in kubectl.get("pod", "lab-0")["metadata"].get("annotations", {})

    kubectl("delete", "pdb", "lab")
    assert "Sublet is saving this notebook's variables" in refusal(kubelet, target)
    kubectl.wait("the eviction", lambda: refusal(kubelet, target) is None, 60)
    kubectl.wait("the next pod", lambda: "Restored" in [event["reason"] for event in events(kubectl, "lab")], 60)


def test_the_operators_account_may_only_try_an_eviction(kubectl):
    kubectl.apply(pod("theirs"))
    path = f"--raw=/api/v1/namespaces/{kubectl.namespace}/pods/theirs/eviction"
    body = json.dumps(eviction("theirs"))
    assert "Success" in kubectl("create", f"{path}?dryRun=All", "-f-", AS_OPERATOR, stdin=body)
    with pytest.raises(DevError, match="only what a GpuTrainingJob owns"):
        kubectl("create", path, "-f-", AS_OPERATOR, stdin=body)


@pytest.mark.slow
def test_all_that_can_be_saved_survives_and_the_rest_is_named(kubectl, kubelet, lab):
    asyncio.run(lab.run("import hashlib; answer, odd = 42, hashlib.sha256()"))
    target = start(kubectl, lab, "Deployment")
    with kubelet.paused:  # The next pod stays Pending until the lab has lost its kernels, as a new server has.
        kubectl.wait("the eviction", lambda: refusal(kubelet, target) is None, 60)
        lab.drop_seal()
        asyncio.run(lab.close_all())
    kubectl.wait("the restore", lambda: "Restored" in [event["reason"] for event in events(kubectl, "lab")], 60)
    output = asyncio.run(lab.run("print(answer, 'odd' in dir())"))
    assert ("was evicted" in output, "odd (" in output, output.splitlines()[-1]) == (True, True, "42 False")


@pytest.mark.slow
def test_an_eviction_that_is_waiting_goes_ahead_if_the_operator_dies(kubectl, kubelet, lab, operator):
    target = start(kubectl, lab)
    assert refusal(kubelet, target)
    operator.kill()
    try:
        assert refusal(kubelet, target) is None
    finally:
        operator.start()

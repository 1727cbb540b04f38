"""A GPU pool that scales from zero, with the real kube-scheduler and a stand-in for the autoscaler."""

import pytest

from dev.demo.kubectl import Kubectl
from tests.api.autoscaler import IN_THE_POOL, LABELS, Autoscaler
from tests.api.gangs import bound, nodes_of
from tests.api.notebooks import idle_notebook, until_holding, until_listed
from tests.devices import DRIVER, device_class
from tests.objects import GPU, events, job, template, until_job, workers

ON = {"autoscaling": {"mode": "Placeholders"}}


@pytest.fixture(autouse=True)
def no_gpus(kubectl, kubelet):
    kubelet.request("DELETE", "nodes")
    kubelet.add_node("cpu", gpus=0)
    yield
    kubectl("delete", "gtj,nbq,statefulsets,gpuloans", "--all", "--wait=false")
    kubectl.wait("the placeholders to go", lambda: not placeholders(kubectl))


def placeholders(kubectl):
    return Kubectl("sublet-system", kubectl.kubeconfig).items("pods", "sublet.dev/placeholder")


def gang(name="train", **spec):
    return job(name, **{"workers": 2, "gpusPerWorker": 2, "template": template(**IN_THE_POOL)} | spec)


def test_a_gang_starts_whole_once_all_the_nodes_that_it_asked_for_have_come(kubectl, kubelet, set_policy):
    set_policy(ON)
    with Autoscaler(kubelet, most=1) as autoscaler:
        kubectl.apply(gang(), gang("huge", workers=33))
        until_job(kubectl, reason="WaitingForNodes", says="1 of its 2 placeholders has a node")
        until_job(kubectl, "huge", reason="DoesNotFit", says="more than policy.autoscaling.maxGpus (64)")
        for each in placeholders(kubectl):
            assert (each["spec"]["nodeSelector"], each["spec"]["preemptionPolicy"]) == (LABELS, "Never")
            assert "busybox" not in each["spec"]["containers"][0]["image"]
        assert workers(kubectl) == []
        assert "evicting pod sublet-system/sublet-placeholder" in kubectl("drain", "pool1", "--dry-run=client")
        autoscaler.most = 10
        assert sorted(nodes_of(bound(kubectl, 2))) == autoscaler.nodes == ["pool1", "pool2"]


@pytest.mark.slow
def test_a_gang_with_a_device_class_asks_through_claims_and_leaves_none_behind(kubectl, kubelet, set_policy):
    set_policy(ON)
    system = Kubectl("sublet-system", kubectl.kubeconfig)
    try:
        with Autoscaler(kubelet, most=1, dra=system) as autoscaler:
            kubectl.apply(device_class(), gang(gpuDeviceClass=DRIVER))
            until_job(kubectl, reason="WaitingForNodes", says="1 of its 2 placeholders has a node")
            assert workers(kubectl) == []
            autoscaler.most = 10
            assert sorted(nodes_of(bound(kubectl, 2))) == autoscaler.nodes == ["pool1", "pool2"]
        kubectl.wait("the placeholders' claims to go", lambda: not system.items("resourceclaims"))
        assert kubectl.status("gtj", "train")["attempt"] == 1
    finally:
        kubectl("delete", "deviceclasses,resourceslices", "--all")


@pytest.mark.slow
def test_a_request_that_is_only_partly_met_is_given_up(kubectl, kubelet, set_policy):
    set_policy(ON)
    with Autoscaler(kubelet, most=1) as autoscaler:
        kubectl.apply(gang(workers=3, startupDeadlineSeconds=10))
        until_job(kubectl, reason="NodesUnavailable", says="only 1 of its 3 placeholders had a node")
        kubectl.wait("the node to be let go", lambda: not autoscaler.remove_empty_nodes())
        assert placeholders(kubectl) == []


@pytest.mark.slow
def test_a_long_queue_asks_for_no_more_than_the_limit_and_a_killed_operator_cleans_up(operator, kubectl, set_policy):
    set_policy({"autoscaling": {"mode": "Placeholders", "maxGpus": 8}})
    kubectl.apply(*(gang(f"job{number:02}") for number in range(40)))
    until_job(kubectl, "job02", reason="WaitingInQueue", says="it will ask for new nodes in its turn")
    until_job(kubectl, "job39", reason="WaitingInQueue")
    until_job(kubectl, "job01", reason="WaitingForNodes")
    kubectl.wait("four placeholders", lambda: len(placeholders(kubectl)) == 4)
    operator.kill()
    kubectl("delete", "gtj", "--all")
    assert len(placeholders(kubectl)) == 4
    operator.start()


@pytest.mark.slow
def test_why_and_doctor_name_the_setting_beside_an_autoscaler(kubectl, sublet):
    kubectl.apply(gang())
    until_job(kubectl, reason="DoesNotFit")
    assert "policy.autoscaling.mode" not in sublet("why", "train").stdout
    system = Kubectl("kube-system", kubectl.kubeconfig)
    system("create", "configmap", "cluster-autoscaler-status")
    try:
        kubectl.wait("the operator to see it", lambda: kubectl.status("gpucluster", "sublet").get("autoscaler"))
        assert "policy.autoscaling.mode" in sublet("why", "train").stdout
        assert "policy.autoscaling.mode" in sublet("doctor", code=None).stdout
        assert placeholders(kubectl) == []
    finally:
        system("delete", "configmap", "cluster-autoscaler-status")


@pytest.mark.slow
def test_a_lent_notebook_lets_its_node_go_and_a_claim_brings_one_back(kubectl, kubelet, lab, set_policy):
    set_policy(ON)
    with Autoscaler(kubelet, most=5) as autoscaler:
        idle_notebook(kubectl, lab, {GPU: 2}, tolerations=IN_THE_POOL["tolerations"])
        kubectl.apply(gang())
        assert sorted(nodes_of(bound(kubectl, 2))) == autoscaler.nodes == ["pool1", "pool2"]  # It borrowed one.
        until_listed(kubectl, "Lent", held=0)
        kubectl("delete", "gtj", "train")
        kubectl.wait("the pool to be at zero", lambda: not autoscaler.remove_empty_nodes(), 90)
        assert nodes_of(until_holding(kubectl, 0)) == ["cpu"]
        until_listed(kubectl, "Lent", held=0)
        assert "LeavingNode" in [each["reason"] for each in events(kubectl, "lab")]
        kubectl("annotate", "pod", "lab-0", "sublet.dev/claim=true")
        assert nodes_of(until_holding(kubectl, 2)) == autoscaler.nodes == ["pool3"]

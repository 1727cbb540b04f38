"""GPUs from Dynamic Resource Allocation, which the real kube-scheduler allocates."""

import pytest

from dev.control_plane import ControlPlane
from dev.generate import INSTALL
from dev.operator_process import Operator
from tests.api.gangs import bound, nodes_of, running
from tests.api.notebooks import idle_notebook, owner, until_holding, until_listed
from tests.devices import DRIVER, device_class, gpu, resource_claim, resource_slice, using
from tests.objects import GPU, job, pod, priority_class, quota, resource_quota, until_job

OF_THE_CLASS = {"gpuDeviceClass": DRIVER}


@pytest.fixture
def dra_nodes(kubectl, kubelet):
    """Two nodes with two devices each, beside node1 with its device plugin."""
    kubelet.request("DELETE", "nodes/node2")
    for name in ("dra1", "dra2"):
        kubelet.add_node(name, gpus=None)
    kubectl.apply(device_class(), resource_slice("dra1"), resource_slice("dra2"))
    yield
    kubectl("delete", "deviceclasses,resourceslices", "--all")


def states(sublet):
    return {state: gpus for state, gpus in sublet.json("top", "-A")["gpus"].items() if gpus}


def test_gangs_share_the_devices_with_other_claims_and_leave_none_behind(
    kubectl, kubelet, sublet, dra_nodes, set_policy
):
    set_policy({"minRunTime": "0s"})
    kubectl.apply(resource_claim("shared"), pod("a", **using("shared")), pod("b", **using("shared")))
    kubectl.wait(
        "both pods to share a device", lambda: all("nodeName" in each["spec"] for each in kubectl.items("pods"))
    )
    kubectl.apply(job("whole", workers=4, **OF_THE_CLASS), job("unknown", gpuDeviceClass="gpu.example.com"))
    until_job(kubectl, "whole", reason="WaitingForGpus", says="holds 1")
    until_job(kubectl, "unknown", reason="DeviceClassUnusable", says="there is no DeviceClass gpu.example.com")

    kubectl.apply(job(workers=3, preemptible=True, **OF_THE_CLASS))
    assert set(nodes_of(running(kubectl, kubelet, 3))) == {"dra1", "dra2"}
    assert states(sublet) == {"training": 3, "other": 1, "free": 2}
    kubectl.apply(
        priority_class("urgent", 10), job("urgent", gpusPerWorker=2, priorityClassName="urgent", **OF_THE_CLASS)
    )
    (worker,) = running(kubectl, kubelet, 1, "urgent")
    kubectl("delete", "gtj/train", "gtj/whole", "priorityclass/urgent")
    kubelet.exit(worker)
    assert until_job(kubectl, "urgent", phase="Succeeded")["attempt"] == 1
    kubectl.wait("the workers' claims to go", lambda: len(kubectl.items("resourceclaims")) == 1)
    rows = kubectl.wait("the GPU-hours to be saved", lambda: sublet.json("usage")["items"])
    assert [row["gpuResource"] for row in rows] == [f"deviceclass.resource.kubernetes.io/{DRIVER}"]


@pytest.mark.slow
def test_quotas_and_caps_count_the_devices(kubectl, dra_nodes, set_policy):
    kubectl.apply(resource_quota("devices", {f"{DRIVER}.deviceclass.resource.k8s.io/devices": "3"}))
    kubectl.apply(job("first", gpusPerWorker=2, **OF_THE_CLASS))
    bound(kubectl, 1, "first")
    kubectl.apply(job("second", gpusPerWorker=2, **OF_THE_CLASS))
    until_job(kubectl, "second", reason="QuotaExceeded", says="1 of 3 is left")
    set_policy({"defaults": {"cap": 3}})
    kubectl("delete", "resourcequota", "devices")
    until_job(kubectl, "second", reason="QuotaExceeded", says="the admin's cap")
    set_policy({})
    bound(kubectl, 1, "second")


@pytest.mark.slow
def test_a_pod_with_a_claim_is_shown_while_it_waits(kubectl, sublet, dra_nodes):
    kubectl.apply(resource_claim("three", 3), pod("large", **using("three")))
    kubectl("wait", "--for=jsonpath={.status.conditions[0].reason}=Unschedulable", "pod/large")
    assert [(each["name"], each["gpus"]) for each in sublet.json("top")["pendingPods"]] == [("large", 3)]
    assert "it wants 3 GPUs" in sublet("why", "pod/large").stdout


@pytest.mark.slow
def test_a_notebook_with_its_own_claim_is_counted_and_does_not_lend(kubectl, lab, sublet, dra_nodes):
    notebook = owner(server=lab.server, resources={"claims": [{"name": "gpus"}]})
    notebook["spec"]["template"]["spec"] |= using("mine")
    kubectl.apply(quota(idleAfter="2s", warnBefore="0s"), resource_claim("mine", 2), notebook)
    assert until_listed(kubectl, "Idle", says="cannot lend", held=2)["reason"] == "OwnClaims"
    assert states(sublet) == {"idle": 2, "free": 4}
    kubectl.apply(job(workers=2, gpusPerWorker=2, **OF_THE_CLASS))
    until_job(kubectl, reason="WaitingForGpus")


@pytest.mark.slow
def test_without_the_right_to_read_devices_other_jobs_run_as_before(operator, kubectl, dra_nodes):
    operator.stop()
    operator.install(INSTALL.read_text().replace("  - resourceclaims\n", ""))
    try:
        operator.start()
        kubectl.apply(job("plugin"), job(**OF_THE_CLASS))
        assert nodes_of(bound(kubectl, 1, "plugin")) == ["node1"]
        until_job(kubectl, reason="DeviceClassUnusable", says="resourceclaims may not be read")
    finally:
        operator.install(INSTALL.read_text())
    bound(kubectl, 1)


@pytest.mark.slow
class TestWithAlphaFeatures:
    @pytest.fixture(scope="class")
    @staticmethod
    def plane(tmp_path_factory):
        with ControlPlane(
            tmp_path_factory.mktemp("plane"), feature_gates=["DRAExtendedResource", "DRAPartitionableDevices"]
        ) as plane:
            yield plane

    @pytest.fixture(scope="class")
    @staticmethod
    def operator(plane, tmp_path_factory):
        operator = Operator(plane, tmp_path_factory.mktemp("operator"))
        operator.start()
        yield operator
        operator.stop()

    def test_a_notebook_on_such_a_node_lends_and_no_gpu_is_counted_twice(
        self, kubectl, kubelet, lab, sublet, dra_nodes
    ):
        kubectl.apply(device_class(extendedResourceName=GPU))
        idle_notebook(kubectl, lab, {GPU: 2}, nodeSelector={"kubernetes.io/hostname": "dra1"})
        assert states(sublet) == {"idle": 2, "free": 4}
        kubectl.apply(job("by-class", gpusPerWorker=2, **OF_THE_CLASS))
        assert nodes_of(running(kubectl, kubelet, 1, "by-class")) == ["dra2"]
        kubectl.apply(job(workers=2, gpusPerWorker=2))
        workers = running(kubectl, kubelet, 2)
        assert sorted(nodes_of(workers)) == ["dra1", "node1"]
        until_listed(kubectl, "Lent", held=0)
        assert states(sublet) == {"training": 4, "lent": 2}
        kubectl("delete", "gtj", "train")
        until_holding(kubectl, 2)

    def test_partitions_that_overlap_are_not_counted_and_say_so(self, kubectl, sublet, dra_nodes):
        shares = {"consumesCounters": [{"counterSet": "gpu-0", "counters": {"memory": {"value": "40Gi"}}}]}
        kubectl("delete", "resourceslice", "dra2")
        partitioned = resource_slice("dra2", [gpu(0, **shares), gpu(0, "mig", **shares)])
        partitioned["spec"]["sharedCounters"] = [{"name": "gpu-0", "counters": {"memory": {"value": "40Gi"}}}]
        kubectl.apply(partitioned)
        kubectl.apply(job(workers=3, **OF_THE_CLASS))
        until_job(
            kubectl, reason="DoesNotFit", says="dra2 has devices of the DeviceClass gpu.nvidia.com that are partitions"
        )
        assert states(sublet) == {"free": 4}
        assert "partitions that overlap" in sublet("doctor", code=None).stdout

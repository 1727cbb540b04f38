"""The local cluster gives the other tests, and the demo, what they count on."""

import json
import re
import subprocess
import urllib.request
import uuid
from pathlib import Path

import pytest

from dev.cluster.layout import VOLUMES
from dev.paths import BIN, KUBECONFIG
from dev.shell import run
from dev.waiting import wait_until

pytestmark = pytest.mark.usefixtures("cluster")

SERVE = "echo hello >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"


class Namespace:
    def __init__(self, name):
        self.name = name
        self.command = [BIN / "kubectl", f"--kubeconfig={KUBECONFIG}", f"--namespace={name}"]

    def kubectl(self, *arguments, stdin=""):
        return run(*self.command, *arguments, stdin=stdin)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def create(self, kind, name, spec):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, "spec": spec}
        self.kubectl("create", "--filename=-", stdin=json.dumps(manifest))

    def pod(self, name, *, node=None, script=None, gpus=0, claim=None, image="sublet/busybox:dev", **fields):
        container = {"name": "main", "image": image, "resources": {"limits": {"nvidia.com/gpu": gpus}}, **fields}
        spec = {"containers": [container], "terminationGracePeriodSeconds": 1, "securityContext": {"runAsUser": 1000}}
        if script:
            container["command"] = ["sh", "-c", script]
        if node:
            spec["nodeSelector"] = {"kubernetes.io/hostname": node}
        if claim:
            container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
        self.create("Pod", name, spec)

    def claim(self, name, mode, **spec):
        size = {"requests": {"storage": "1Gi"}}
        self.create("PersistentVolumeClaim", name, {"accessModes": [mode], "resources": size, **spec})

    def ready(self, *pods):
        self.kubectl("wait", "--for=condition=Ready", "--timeout=300s", *(f"pod/{pod}" for pod in pods))

    def refusal(self, pod):
        self.kubectl("wait", "--for=condition=PodScheduled=false", "--timeout=300s", f"pod/{pod}")
        return self.get("pod", pod)["status"]["conditions"][0]["message"]

    def shell(self, pod, script):
        return self.kubectl("exec", pod, "--", "sh", "-c", script).strip()


@pytest.fixture
def space():
    space = Namespace(f"local-cluster-{uuid.uuid4().hex[:8]}")
    space.kubectl("create", "namespace", space.name)
    space.kubectl("wait", "--for=create", "serviceaccount/default")
    yield space
    space.kubectl("delete", "pods", "--all")  # This waits for the pods to go, so that the next test has the GPUs.
    space.kubectl("delete", "namespace", space.name, "--wait=false")


def test_a_node_hands_out_two_gpus_and_no_more(space):
    space.pod("first", node="node1", gpus=1)
    space.pod("second", node="node1", gpus=1)
    space.pod("both", node="node2", gpus=2)
    space.ready("first", "second", "both")
    space.pod("one-too-many", gpus=1)

    visible = {pod: space.shell(pod, "echo $NVIDIA_VISIBLE_DEVICES") for pod in ("first", "second", "both")}

    assert {visible["first"], visible["second"]} == {"GPU-node1-0", "GPU-node1-1"}
    assert visible["both"] == "GPU-node2-0,GPU-node2-1"
    assert "2 Insufficient nvidia.com/gpu" in space.refusal("one-too-many")


def test_pods_and_the_api_server_reach_a_service(space):
    space.pod("web", node="node1", script=SERVE)
    space.pod("client", node="node2")
    space.create("Service", "web", {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]})
    space.ready("web", "client")

    wait_until(lambda: space.shell("client", "wget -qO- http://web || true") == "hello", "the Service", timeout=120)

    assert space.shell("web", f"wget -qO- http://web.{space.name}") == "hello"
    assert space.kubectl("get", f"--raw=/api/v1/namespaces/{space.name}/services/web:80/proxy/") == "hello\n"


def test_logs_and_port_forward_work_from_the_host(space):
    space.pod("web", script=f"echo serving; {SERVE}", readinessProbe={"tcpSocket": {"port": 8080}, "periodSeconds": 1})
    space.ready("web")

    assert space.kubectl("logs", "web") == "serving\n"
    with subprocess.Popen(
        [*space.command, "port-forward", "web", ":8080"], stdout=subprocess.PIPE, text=True
    ) as tunnel:
        try:
            address = re.search(r"127\.0\.0\.1:\d+", tunnel.stdout.readline())[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(f"http://{address}").read() == b"hello\n"
        finally:
            tunnel.terminate()


def test_a_memory_limit_is_enforced(space):
    space.pod("greedy", script="tail /dev/zero", resources={"limits": {"memory": "32Mi"}})

    killed = "jsonpath={.status.containerStatuses[0].lastState.terminated.exitCode}=137"
    assert "condition met" in space.kubectl("wait", f"--for={killed}", "--timeout=300s", "pod/greedy")


def test_the_notebook_image_is_stock_jupyter_behind_a_token(space):
    token = [{"name": "JUPYTER_TOKEN", "value": "secret"}]
    probe = {"httpGet": {"path": "/api", "port": 8888}, "periodSeconds": 1}
    space.pod("notebook", image="sublet/notebook:dev", env=token, readinessProbe=probe)
    space.pod("client")
    space.ready("notebook", "client")
    kernels = f"http://{space.get('pod', 'notebook')['status']['podIP']}:8888/api/kernels"

    assert space.shell("client", f"wget -qO- {kernels}?token=secret") == "[]"
    assert "403" in space.shell("client", f"wget -qO- {kernels} 2>&1 || true")
    assert space.shell("notebook", "pwd; id -un").split() == ["/home/jovyan", "jovyan"]
    packages = set(re.findall(r"(?m)^[\w-]+", space.shell("notebook", "pip freeze")))
    assert {"jupyterlab", "numpy", "pandas"} <= packages
    assert not {"cloudpickle", "sublet-operator"} & packages
    assert space.shell("notebook", "cat /etc/pip.conf /run/host-ca.crt 2>/dev/null || true") == ""


def test_a_pod_reaches_the_api_with_its_own_token(space):
    space.pod("client", image="sublet/notebook:dev", script="exec sleep infinity")
    space.ready("client")
    script = """
import requests
folder = "/var/run/secrets/kubernetes.io/serviceaccount"
token = {"Authorization": "Bearer " + open(folder + "/token").read()}
print(requests.get("https://kubernetes.default.svc/api/v1/pods", headers=token, verify=folder + "/ca.crt").text)
"""
    answer = json.loads(space.kubectl("exec", "client", "--", "python", "-c", script))

    assert answer["reason"] == "Forbidden"
    assert f"system:serviceaccount:{space.name}:default" in answer["message"]


def test_a_default_volume_is_shared_by_both_nodes_and_deleted_with_its_claim(space):
    space.claim("data", "ReadWriteMany")
    space.pod("writer", node="node1", claim="data")
    space.pod("reader", node="node2", claim="data")
    space.ready("writer", "reader")
    volume = space.get("pvc", "data")["spec"]["volumeName"]

    space.shell("writer", "echo hello >/data/greeting")
    assert space.shell("reader", "cat /data/greeting") == "hello"
    assert (VOLUMES / volume / "greeting").exists()

    space.kubectl("delete", "pods,pvc", "--all")
    space.kubectl("wait", "--for=delete", "--timeout=300s", f"pv/{volume}")
    assert not (VOLUMES / volume).exists()


def test_a_node_local_volume_stays_on_the_node_of_its_first_pod(space):
    space.claim("data", "ReadWriteOnce", storageClassName="node-local")
    space.pod("first", node="node2", claim="data")
    space.ready("first")
    space.pod("elsewhere", node="node1", claim="data")

    assert "PersistentVolume's node affinity" in space.refusal("elsewhere")


def test_the_host_sees_none_of_the_clusters_mounts_or_devices():
    assert str(VOLUMES.parent) not in Path("/proc/self/mounts").read_text()
    assert not Path("/sys/class/net/pods").exists()


@pytest.mark.slow
def test_a_node_that_was_down_takes_pods_again(cluster, space):
    def readiness():
        nodes = space.get("nodes")["items"]
        return [next(c["status"] for c in node["status"]["conditions"] if c["type"] == "Ready") for node in nodes]

    with cluster.node_down("node2"):
        assert readiness() == ["True", "Unknown"]

    space.pod("afterwards", node="node2", gpus=2)
    space.ready("afterwards")
    assert readiness() == ["True", "True"]

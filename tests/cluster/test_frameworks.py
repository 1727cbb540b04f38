"""Unmodified scripts, in two pods on two nodes, as non-root under the restricted Pod Security level."""

import re

import pytest

from tests.objects import condition, example, job, template, until_job, workers

slow = pytest.mark.slow
ONE_TO_A_NODE = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"apart": "yes"}}}
        ]
    }
}


@pytest.fixture
def restricted(kubectl):
    kubectl("label", "namespace", kubectl.namespace, "pod-security.kubernetes.io/enforce=restricted")
    return kubectl


def logs(kubectl, name):
    return kubectl("logs", "--tail=-1", "-l", f"sublet.dev/job={name}")


@pytest.mark.parametrize(
    ("name", "changes", "ranks"),
    [
        ("pytorch", {}, 4),
        ("pytorch", {"processes": "PerWorker"}, 2),
        ("pytorch", {"gpusPerWorker": 0}, 2),
        ("torchrun", {}, 4),
        pytest.param("tensorflow", {}, 2, marks=slow),
        pytest.param("tensorflow", {"gpusPerWorker": 0}, 2, marks=slow),
        pytest.param("horovod", {}, 4, marks=slow),
        pytest.param("horovod", {"gpusPerWorker": 0}, 2, marks=slow),
        pytest.param("horovod-tensorflow", {}, 4, marks=slow),
    ],
    ids=str,
)
def test_ranks_on_two_nodes_end_with_identical_weights(cluster, restricted, name, changes, ranks):
    script, training = example(name)
    spec = training["spec"]
    load_image(cluster, spec["image"])
    spec.update(changes, backoffLimit=0)
    if not spec["gpusPerWorker"]:
        spec["template"]["metadata"] = {"labels": {"apart": "yes"}}
        spec["template"]["spec"]["affinity"] = ONE_TO_A_NODE
    restricted.apply(script, training)

    status = until_job(restricted, name, phase="Succeeded", timeout=600)
    assert {pod["spec"]["nodeName"] for pod in workers(restricted, name)} == {"node1", "node2"}
    lines = re.findall(r"rank (\d+) of (\d+): weights (\w+)", logs(restricted, name))
    assert sorted((int(rank), int(size)) for rank, size, _ in lines) == [(rank, ranks) for rank in range(ranks)]
    assert len({weights for _, _, weights in lines}) == 1
    if spec["gpusPerWorker"]:
        assert status["gpus"] == {"requested": 4, "allocated": 4, "visible": 0}
        assert condition(status, "GpusUsable")["status"] == "False"


def load_image(cluster, image):
    name = image.removeprefix("sublet/").removesuffix(":dev")
    if name != "pytorch":
        cluster.up([name])


@slow
def test_every_horovod_rank_gets_the_users_variables_as_non_root(cluster, restricted):
    load_image(cluster, "horovod")
    script = (
        "import os, horovod.torch as hvd; hvd.init(); print(f'<{hvd.rank()} {os.getuid()} {os.environ[\"MOOD\"]}>')"
    )
    restricted.apply(
        job(
            framework="horovod",
            image="sublet/horovod:dev",
            command=["python", "-c", script],
            env=[{"name": "MOOD", "value": "it's; fine"}],
            template=template(securityContext={"runAsUser": 54321}),
            workers=2,
            gpusPerWorker=2,
            gpuCheck="Skip",
        )
    )
    until_job(restricted, phase="Succeeded", timeout=300)
    assert sorted(re.findall("<(.*)>", logs(restricted, "train"))) == [f"{rank} 54321 it's; fine" for rank in range(4)]


def test_the_plain_example_gives_each_worker_its_own_gpus(restricted):
    restricted.apply(*example("plain"))
    status = until_job(restricted, "plain", phase="Succeeded")
    assert status["runAsUser"] == 1000  # Sublet chooses this user, because the image would run as root.
    lines = re.findall(r"worker (\d) of 2 has (\S+),(\S+)", logs(restricted, "plain"))
    assert sorted(line[0] for line in lines) == ["0", "1"]
    assert len({gpu for line in lines for gpu in line[1:]}) == 4


def test_a_running_job_reports_its_gpus_without_credentials(kubectl):
    script = "import os, time; assert not os.path.exists('/var/run/secrets/kubernetes.io'); time.sleep(600)"
    kubectl.apply(job(framework="pytorch", image="sublet/pytorch:dev", command=["python", "-c", script]))
    kubectl("wait", "gtj/train", "--for=condition=GpusUsable=False", "--timeout=120s")
    status = until_job(kubectl, phase="Running")
    assert status["gpus"] == {"requested": 1, "allocated": 1, "visible": 0}


def test_a_failed_gpu_check_stops_the_job_before_its_command(kubectl):
    command = ["python", "-c", "print('training')"]
    kubectl.apply(job(framework="pytorch", image="sublet/pytorch:dev", command=command, gpuCheck="Fail"))
    status = until_job(kubectl, phase="Failed", reason="GpusUnusable")
    assert status["restarts"] == 0
    assert condition(status, "GpusUsable")["reason"] == "CpuOnlyBuild"
    assert "training" not in logs(kubectl, "train").splitlines()


@pytest.mark.slow
def test_workers_wait_for_a_rank_zero_that_comes_late(kubectl):
    script, training = example("pytorch")
    hold = {"name": "hold", "image": "sublet/busybox:dev", "env": [{"name": "WORKER", "valueFrom": _WORKER}]}
    hold["command"] = ["sh", "-c", 'if [ "$WORKER" = 0 ]; then sleep 30; fi']
    training["spec"].update(gpusPerWorker=0, backoffLimit=0)
    training["spec"]["template"]["spec"]["initContainers"] = [hold]
    kubectl.apply(script, training)
    assert until_job(kubectl, "pytorch", phase="Succeeded", timeout=240)["restarts"] == 0


_WORKER = {"fieldRef": {"fieldPath": "metadata.labels['sublet.dev/worker']"}}

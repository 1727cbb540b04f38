import re

import pytest

from sublet.api import GpuTrainingJob
from sublet.jobs.builder.pods import Images, owned_resources, worker_pod
from sublet.jobs.builder.template import InvalidJob
from tests.objects import GPU, env_of, job, template


def model(name="train", uid="1", **spec):
    raw = job(name, **spec)
    raw["metadata"]["uid"] = uid
    return GpuTrainingJob.model_validate(raw)


def build(attempt=1, worker=0, restricted=False, **spec):
    images = Images("example.com/sublet/", "1.2")
    return worker_pod(model(**spec), images, attempt=attempt, worker=worker, node="node1", restricted=restricted)


def trainer(**spec):
    return next(each for each in build(**spec)["spec"]["containers"] if each["name"] == "trainer")


def test_a_plain_worker_runs_its_command_as_it_is_and_assumes_no_cluster_domain():
    pod = build(workers=3, worker=2, command=["run"], args=["--fast"])
    container = pod["spec"]["containers"][0]
    assert (container["command"], container["args"]) == (["run"], ["--fast"])
    env = env_of(container)
    assert (env["RANK"], env["WORLD_SIZE"]) == ("2", "3")
    assert env["MASTER_ADDR"] == f"{build(workers=3)['spec']['hostname']}.{pod['spec']['subdomain']}"
    own = {"sublet.dev/job": "train", "sublet.dev/worker": "2", "sublet.dev/attempt": "1"}
    assert pod["metadata"]["labels"] == own | {"sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none"}


def test_a_workload_supplies_its_image_and_command():
    container = trainer(workload="pytorch-images", framework=None, image=None, command=None, args=["--epochs=1"])
    assert container["image"] == "example.com/sublet/pytorch:1.2"
    assert container["command"][-3:] == ["python", "-m", "sublet_workloads.pytorch_images"]
    assert container["args"] == ["--epochs=1"]


def test_an_entrypoint_gets_the_variables_of_one_process():
    container = trainer(framework="pytorch", command=None, workers=2, worker=1)
    assert "command" not in container
    assert (env_of(container)["RANK"], env_of(container)["PET_NODE_RANK"]) == ("1", "1")


def test_the_spec_wins_over_the_template_and_the_user_over_sublet():
    given = {"image": "old", "env": [{"name": "A", "value": "1"}], "resources": {"limits": {"cpu": 1, "memory": "1Gi"}}}
    env = [{"name": "A", "value": "2"}, {"name": "MASTER_PORT", "value": "1"}]
    container = trainer(template=template(given), image="new", env=env, resources={"limits": {"cpu": 2}})
    assert container["image"] == "new"
    assert [variable for variable in container["env"] if variable["name"] in ("A", "MASTER_PORT")] == env
    assert container["resources"]["limits"] == {"cpu": 2, "memory": "1Gi", GPU: "1"}


def test_a_users_own_shared_memory_and_claim_are_not_mounted_twice():
    volumes = [{"name": "shm", "emptyDir": {}}, {"name": "data", "persistentVolumeClaim": {"claimName": "c"}}]
    given = template({"volumeMounts": [{"name": "shm", "mountPath": "/dev/shm/"}]}, volumes=volumes)
    pod = build(template=given, checkpoint={"claimName": "c"})
    assert pod["spec"]["volumes"] == volumes
    assert [each["name"] for each in pod["spec"]["containers"][0]["volumeMounts"]] == ["shm", "data"]


def test_only_the_trainer_sees_gpus():
    pod = build(template=template(sidecars=[{"name": "proxy"}], initContainers=[{"name": "fetch"}]))["spec"]
    visible = [env_of(each).get("NVIDIA_VISIBLE_DEVICES") for each in pod["containers"] + pod["initContainers"]]
    assert visible == [None, "void", "void"]


def test_a_worker_has_credentials_only_if_its_user_names_an_account():
    assert build()["spec"]["automountServiceAccountToken"] is False
    assert "automountServiceAccountToken" not in build(template=template(serviceAccountName="reader"))["spec"]


def test_hardening_leaves_the_users_own_choices():
    spec = build(restricted=True, template=template(securityContext={"seccompProfile": {"type": "Localhost"}}))["spec"]
    assert spec["securityContext"] == {"seccompProfile": {"type": "Localhost"}, "runAsNonRoot": True}
    assert "securityContext" not in build()["spec"]


@pytest.mark.parametrize("name", ["x" * 63, "9.lives", "a" * 23 + ".b"])
def test_any_job_name_gives_valid_dns_labels(name):
    spec = build(name=name, workers=1024, worker=1023, attempt=10**6)["spec"]
    assert all(re.fullmatch("[a-z][-a-z0-9]{0,61}[a-z0-9]", spec[field]) for field in ("hostname", "subdomain"))
    assert owned_resources(model(name, workers=2))[0][1]["metadata"]["name"] == spec["subdomain"]


def test_another_attempt_or_a_namesake_has_other_pods():
    assert len({pod["metadata"]["name"] for pod in (build(), build(attempt=2), build(uid="2"), build(worker=1))}) == 4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (template(metadata={"labels": {"n": 1}}), "spec.template.metadata.labels.n: must be a string"),
        (template(initContainers=[{"name": "a", "resources": {"limits": {GPU: 1}}}]), "set spec.gpusPerWorker"),
        (template({"resources": {"limits": {"nvidia.com/mig-1g.5gb": 1}}}), "set spec.gpusPerWorker"),
        (template(priorityClassName="high"), "spec.template.spec.priorityClassName: is not allowed"),
        (template(nodeName="node1"), "use a nodeSelector"),
        (template(volumes="data"), "spec.template.spec.volumes"),
    ],
)
def test_a_bad_template_is_named_by_field(given, message):
    with pytest.raises(InvalidJob, match=message):
        build(template=given)


def test_shipped_code_runs_in_the_frameworks_image_and_is_unpacked_without_gpus():
    code = {"configMapName": "code", "requirements": "needs.txt"}
    env = [{"name": "PIP_INDEX_URL", "value": "https://example.com"}]
    spec = build(framework="tensorflow", image=None, code=code, env=env, resources={"limits": {"cpu": 2}})["spec"]
    (setup,), (worker,) = spec["initContainers"], spec["containers"]
    assert setup["image"] == worker["image"] == "example.com/sublet/tensorflow:1.2"
    assert setup["workingDir"] == worker["workingDir"] == "/workspace"
    assert (setup["resources"], setup["command"][-1]) == ({"limits": {"cpu": 2}}, "needs.txt")
    assert env_of(setup).items() >= {"PIP_INDEX_URL": "https://example.com", "NVIDIA_VISIBLE_DEVICES": "void"}.items()
    assert worker["resources"]["limits"][GPU] == "1"


@pytest.mark.parametrize("output", [None, {"claimName": "c"}])
def test_checkpoints_can_be_written_to_a_claim_that_the_template_lists_as_read_only(output):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "c", "readOnly": True}}]
    mounts = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    given = template(mounts, volumes=volumes, initContainers=[{"name": "fetch"} | mounts])
    spec = build(template=given, checkpoint={"claimName": "c"}, output=output)["spec"]
    claims = [each["persistentVolumeClaim"] for each in spec["volumes"] if "persistentVolumeClaim" in each]
    assert claims == [{"claimName": "c"}]
    for container in spec["containers"] + spec["initContainers"]:
        assert [each["mountPath"] for each in container["volumeMounts"] if each.get("readOnly")] == ["/data"]

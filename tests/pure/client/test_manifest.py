import json
import pickle
import re

import pytest

from sublet.client import BadInput, Client, Job
from sublet.client._submit import secret_env
from sublet.client._submit.manifest import build
from sublet.validation import check


@pytest.fixture
def script(tmp_path):
    (path := tmp_path / "My Model_v2.py").write_text("")
    return path


def test_every_option_together_makes_a_valid_job(script):
    request = build(
        script,
        framework="horovod",
        args=["--lr", 0.1, "$(HOME) $$"],
        env={"A": 1},
        mounts=["data:/data:ro", "data:/out/"],
        secrets=["wandb", "keys:/keys"],
        requirements=script,
        checkpoint="data",
        workers=2,
        gpus=0,
        cpu=0.5,
        memory="2Gi",
        spec={"activeDeadlineSeconds": 60},
    )
    assert check(json.dumps(request.job).encode()).problems == []
    spec = request.job["spec"]
    assert re.fullmatch("my-model-v2-[0-9a-f]{5}", request.job["metadata"]["name"])
    assert spec["command"] + spec["args"] == ["python3", "My Model_v2.py", "--lr", "0.1", "$$(HOME) $$$$"]
    assert (spec["gpusPerWorker"], spec["backoffLimit"], spec["activeDeadlineSeconds"]) == (0, 0, 60)
    assert spec["code"]["configMapName"] == request.code["metadata"]["name"]
    pod = spec["template"]["spec"]
    assert len(pod["volumes"]) == 2  # a claim that is listed twice hangs some drivers
    mounts = [(each["mountPath"], each.get("readOnly")) for each in pod["containers"][0]["volumeMounts"]]
    assert mounts == [("/data", True), ("/out", None), ("/keys", True)]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"workers": 0}, "workers: must be a whole number from 1 to 1024"),
        ({"gpus": "2"}, "gpus: must be a whole number"),
        ({"workers": 2}, "framework: several workers need one"),
        ({"framework": "jax"}, "framework: there is no 'jax'; choose from pytorch"),
        ({"workload": "mnist"}, "workload: there is no 'mnist'"),
        ({"args": "--lr 1"}, "args: must be a list"),
        ({"name": "Train"}, "name: 'Train' must be"),
        ({"mounts": ["/data"]}, "mount: '/data' is not CLAIM:PATH"),
        ({"mounts": ["a:/data", "b:/data/"]}, "mount: two volumes"),
        ({"secrets": ["TOKEN=hunter2"]}, "secret: must be the name of a Secret, or NAME:PATH with an absolute path$"),
        ({"memory": "16GB"}, "memory: '16GB' is not a quantity"),
        ({"memory": "16"}, "memory: '16' would be a few bytes"),
        ({"requirements": "absent.txt"}, "requirements: there is no file"),
        ({"checkpoint": "runs:/checkpoint"}, "checkpoint: '/checkpoint' must be a folder inside the claim"),
        ({"checkpoint": "runs:a/../.."}, "must be a folder inside the claim"),
        ({"checkpoint": "runs:"}, "is not CLAIM or CLAIM:FOLDER"),
        ({"secret_env": {"A": None}}, "env: A has no value"),
        ({"secret_env": {"A": "\udcff"}}, "env: the value of A is not text"),
        ({"secret_env": {"A": 1}, "env": {"A": 2}}, "A is also in secret_env"),
        ({"framework": "pytorch", "workers": 2, "command": ["torchrun", "--standalone", "a.py"]}, "--standalone"),
        ({"args": ["caf\udce9"]}, "spec.args: can hold only UTF-8 text"),
        ({"args": range(20_001)}, "spec.args: takes the spec past 20,000 values"),
        ({"gpus_per_worker": 2}, "gpus_per_worker: there is no such option"),
        ({"mounts": ["a:/a"], "spec": {"template": {}}}, "would replace the mounts"),
    ],
)
def test_a_wrong_option_is_named(script, options, says):
    with pytest.raises(BadInput, match=says):
        build(script, **options)


def test_an_image_or_a_workload_needs_no_code():
    request = build(image="registry:5000/team/bert:1@sha256:ab", command=["serve"])
    assert request.code is None
    assert request.job["metadata"]["name"].startswith("bert-")
    assert "framework" not in build(workload="gpu-check", workers=2).job["spec"]
    with pytest.raises(BadInput, match="nothing to run"):
        build()


def test_a_pickled_handle_keeps_its_cluster_and_no_credential(tmp_path):
    contexts = [{"name": name, "context": {"cluster": name, "user": "me"}} for name in "ab"]
    config = {
        "contexts": contexts,
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}} for name in "ab"],
        "users": [{"name": "me", "user": {"token": "hunter2"}}],
    }
    (file := tmp_path / "config").write_text(json.dumps(config | {"current-context": "a"}))
    client = Client(kubeconfig=file)
    assert client.api.server == "https://a.invalid"
    saved = pickle.dumps(Job(client, {"metadata": {"name": "train", "namespace": "team", "uid": "1"}}))
    file.write_text(json.dumps(config | {"current-context": "b"}))
    assert b"hunter2" not in saved
    assert pickle.loads(saved)._client.api.server == "https://a.invalid"


@pytest.mark.parametrize(
    ("given", "folder"), [("runs", {}), ("runs:.", {"subPath": "."}), ("runs:./a//b/", {"subPath": "a/b"})]
)
def test_a_checkpoint_can_name_its_folder(given, folder):
    job = build(image="a", checkpoint=given).job
    assert job["spec"]["checkpoint"] == {"claimName": "runs"} | folder
    assert check(json.dumps(job).encode()).problems == []


def test_secret_variables_are_the_same_in_the_spec_only_for_the_same_values_and_job():
    def variables(namespace="team", name="train", **values):
        request = build(image="a", name=name, secret_env=values)
        job, _ = secret_env.attach(request.job, request.secret_env, namespace)
        assert "hunter" not in f"{job} {request}"
        return job["spec"]["env"]

    first = variables(A="hunter2", B="")
    assert variables(B="", A="hunter2") == first
    assert first not in (variables(A="hunter3", B=""), variables("other", A="hunter2", B=""))

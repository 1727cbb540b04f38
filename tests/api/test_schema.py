"""What `kubectl apply` accepts and refuses."""

import json
import random
import re

import pytest

from dev.console import DevError
from dev.demo.story import EXAMPLES
from dev.generate import INSTALL
from sublet.api import GpuTrainingJob, NotebookGpuQuota
from sublet.api.job import JobSpec
from sublet.api.quota import QuotaSpec
from sublet.client import ApiError, Client
from sublet.client._kube.http import path_of
from sublet.validation import check
from tests.objects import GPU, job, quota, template

REFUSED = {
    "no image": (job(image=None), "spec.image: .*set spec.image, or spec.workload"),
    "no framework": (job(framework=None), "spec.framework: .*set spec.framework"),
    "unknown framework": (job(framework="jax"), 'spec.framework: Unsupported value: "jax"'),
    "unknown workload": (job(workload="nope"), 'spec.workload: Unsupported value: "nope"'),
    "workload on another framework": (job(workload="pytorch-images"), "spec.framework: .*runs on pytorch"),
    "horovod with no command": (job(framework="horovod", command=None), "spec.command: .*needs spec.command"),
    "no workers": (job(workers=0), "spec.workers: .*greater than or equal to 1"),
    "negative workers": (job(workers=-1), "spec.workers: .*greater than or equal to 1"),
    "too many workers": (job(workers=1025), "spec.workers: .*less than or equal to 1024"),
    "a minimum above the size": (job(minWorkers=2, preemptible=True), "spec.minWorkers: .*more than spec.workers"),
    "elastic but not preemptible": (job(workers=2, minWorkers=1), "spec.minWorkers: .*must be preemptible"),
    "a bound with no unit": (quota(claimWithin="5"), "spec.claimWithin: .*such as 90s"),
    "negative GPUs": (job(gpusPerWorker=-1), "spec.gpusPerWorker"),
    "not an extended resource": (job(gpuResource="cpu"), "spec.gpuResource: .*extended resource"),
    "GPUs in resources": (job(resources={"limits": {GPU: 1}}), "spec.resources: .*spec.gpusPerWorker"),
    "GPUs in the template": (
        job(gpuResource="amd.com/gpu", template=template({"resources": {"limits": {"amd.com/gpu": 1}}})),
        "spec.template: .*spec.gpusPerWorker",
    ),
    "an integer variable": (job(env=[{"name": "N", "value": 1}]), r"spec.env\[0\].value"),
    "a misspelt field": (job(gpusPerWoker=2), 'unknown field "spec.gpusPerWoker"'),
    "code with no command": (job(code={"configMapName": "a"}, command=None), "spec.command: .*with spec.code"),
    "a name in capitals": (job("Train"), "metadata.name"),
    "a long name": (job("x" * 64), "metadata.name must be at most 63"),
    "a duration with no unit": (quota(idleAfter="30"), "spec.idleAfter: .*such as 90s"),
    "a duration of nothing": (quota(idleAfter="0s"), "spec.idleAfter: .*at least one second"),
    "a minimum above the cap": (quota(maxGpus=1, minGpusPerNotebook=2), "spec.minGpusPerNotebook: .*than spec.maxGpus"),
    "a negative cap": (quota(maxGpusPerNotebook=-1), "spec.maxGpusPerNotebook"),
    "an unknown policy": (quota(state="Keep"), "spec.state: Unsupported value"),
    "a selector with no values": (
        quota(selector={"matchExpressions": [{"key": "a", "operator": "In"}]}),
        r"spec.selector.matchExpressions\[0\].values",
    ),
}


@pytest.fixture(scope="module")
def server(operator):
    def dry_run(document):
        return json.loads(operator.kubectl("apply", "--dry-run=server", "-ojson", "-f-", stdin=json.dumps(document)))

    return dry_run


@pytest.mark.parametrize(("document", "message"), REFUSED.values(), ids=REFUSED)
def test_bad_input_is_refused_by_field(server, document, message):
    with pytest.raises(DevError, match=message):
        server(document)


@pytest.mark.parametrize("document", [document for document, _ in REFUSED.values()], ids=REFUSED)
def test_validate_refuses_the_same_field_offline(server, document):
    (problem,) = check(json.dumps(document).encode()).problems
    with pytest.raises(DevError, match=re.escape(problem.field)):
        server(document)


def test_validate_and_the_server_agree_on_random_manifests(plane, operator):
    """Each manifest is a valid one in which one or two fields are set to a random value that may be invalid."""
    dice, api = random.Random(0), Client(kubeconfig=plane.kubeconfig).api
    values = [None, 0, 1, 65, -1, 2**31, 1.5, True, "", "30m", "0s", "plain", "horovod", "gpu-check", "Never", "a/b"]
    values += [[], ["a"], [1], {}, {"claimName": "a"}, {"configMapName": "a"}, {"matchLabels": {"a": "b"}}]
    verdicts = []
    for _ in range(250):
        document, kind, spec = dice.choice([(job(), GpuTrainingJob, JobSpec), (quota(), NotebookGpuQuota, QuotaSpec)])
        for field in dice.sample([each.alias for each in spec.model_fields.values()], dice.choice([1, 1, 2])):
            document["spec"][field] = dice.choice(values)
        try:
            accepted = bool(api.create(path_of(kind, "default"), document, dry_run=True))
        except ApiError:
            accepted = False
        problems = check(json.dumps(document).encode()).problems
        assert accepted == (not problems), (document, problems)
        verdicts.append(accepted)
    assert 20 < sum(verdicts) < 230


def test_defaults(server):
    spec = server(job(command=None))["spec"]
    assert (spec["workers"], spec["gpusPerWorker"], spec["gpuResource"], spec["backoffLimit"]) == (1, 1, GPU, 3)
    bare = quota()
    del bare["spec"]
    spec = server(bare)["spec"]
    assert (spec["idleAfter"], spec["reclaim"], spec["state"]) == ("30m", "OnDemand", "Preserve")


def test_the_image_can_come_from_the_template(server):
    assert "image" not in server(job(image=None, template=template({"image": "mine"})))["spec"]


def test_every_manifest_is_accepted(operator):
    applied = operator.kubectl("apply", "--dry-run=server", "-f", EXAMPLES, "-f", INSTALL, "-o", "name")
    assert "gputrainingjob.sublet.dev/pytorch-images" in applied
    assert "deployment.apps/sublet" in applied


def test_kubectl_explains_fields(operator):
    assert "0 runs the same job on CPUs" in " ".join(operator.kubectl("explain", "gtj.spec.gpusPerWorker").split())


def test_only_lifecycle_fields_can_change(kubectl):
    spec = {"suspend": True, "template": template({"env": [{"name": "A", "value": "1"}]}, nodeSelector={"a": "b"})}
    kubectl.apply(job(**spec))
    for field, value in {
        "workers": 2,
        "image": "other",
        "args": ["added"],
        "command": None,
        "template": template({"env": [{"name": "A", "value": "2"}]}, nodeSelector={"a": "b"}),
    }.items():
        with pytest.raises(DevError, match=f"spec.{field}: .*immutable"):
            kubectl.apply(job(**spec | {field: value}))
    with pytest.raises(DevError, match=r"spec.template: .*immutable"):
        kubectl(
            "patch", "gtj", "train", "--type=merge", "-p", '{"spec":{"template":{"spec":{"nodeSelector":{"a":"c"}}}}}'
        )
    kubectl.apply(job(**spec, backoffLimit=9, activeDeadlineSeconds=60, ttlSecondsAfterFinished=60))
    assert kubectl.get("gtj", "train")["spec"]["backoffLimit"] == 9


@pytest.mark.parametrize(
    ("verb", "resource"), [("get", "secrets"), ("create", "pods --subresource=exec"), ("patch", "statefulsets")]
)
def test_the_operator_cannot(operator, verb, resource):
    with pytest.raises(DevError, match=r"failed\. no"):
        operator.kubectl("auth", "can-i", verb, *resource.split(), "--as=system:serviceaccount:sublet-system:sublet")

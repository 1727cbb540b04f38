import pytest

from sublet.cluster.pinning import pinned, unpinned
from sublet.cluster.pod import PodSpec
from sublet.planner import plan
from sublet.planner.constraints import Node
from sublet.snapshot.requirements import gpus_of, requirements_of
from tests.pure.planner.build import job, snapshot


def container(restart=None, **requests):
    return {"name": "c", "resources": {"requests": requests}, "restartPolicy": restart}


def requirements(**spec):
    return requirements_of(PodSpec.model_validate(spec))


def test_a_pod_takes_its_largest_phase_and_its_overhead():
    requests = requirements(
        initContainers=[container("Always", cpu="250m", memory="1Mi"), container(cpu="2")],
        containers=[container(cpu="0.5", memory="1Gi"), container(cpu="1", memory="1e3")],
        overhead={"cpu": "10m"},
    ).requests
    assert requests == {"cpu": 2260, "memory": 2**30 + 2**20 + 1000, "pods": 1}


def test_rules_too_large_to_check_against_every_node_are_taken_to_allow_any():
    def barred(size):
        terms = [{"matchExpressions": [{"key": f"k{n}", "operator": "Exists"}]} for n in range(size)]
        own = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
        return requirements(affinity=pinned(own, "a")).barred_from(Node("a", {}, {}))

    assert (barred(256), barred(257)) == ("does not match its node affinity", None)


@pytest.mark.parametrize("setup", ["1", "5"])
def test_the_quick_count_of_gpus_agrees_with_the_requirements(setup):
    sidecar, init, main = container("Always", gpu="1"), container(gpu=setup), container(gpu="2")
    spec = PodSpec.model_validate({"initContainers": [sidecar, init], "containers": [main], "overhead": {"gpu": "1"}})
    assert gpus_of(spec, "gpu") == requirements_of(spec).requests["gpu"] == {"1": 4, "5": 7}[setup]


def test_pod_level_resources_replace_the_containers():
    assert requirements(containers=[container(cpu="1")], resources={"requests": {"cpu": "3"}}).requests["cpu"] == 3000


def test_a_limit_is_also_a_request_and_both_are_charged():
    quota_usage = requirements(
        containers=[{"name": "c", "resources": {"limits": {"cpu": 1, "amd.com/gpu": 2}}}]
    ).quota_usage
    assert quota_usage == {
        "pods": 1,
        "count/pods": 1,
        "cpu": 1000,
        "requests.cpu": 1000,
        "limits.cpu": 1000,
        "requests.amd.com/gpu": 2,
        "limits.amd.com/gpu": 2,
    }


def test_a_pin_narrows_every_term_and_can_be_taken_off():
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    own = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    nodes = [Node(zone, {}, {"zone": zone}) for zone in "abc"]

    def allowed(each):
        return [node.name for node in nodes if not each.barred_from(node)]

    assert allowed(requirements(affinity=pinned(own, "b"))) == ["b"]
    assert allowed(unpinned(requirements(affinity=pinned(own, "b")), "b")) == ["a", "b"]
    assert allowed(unpinned(requirements(affinity=pinned(None, "b")), "b")) == ["a", "b", "c"]


@pytest.mark.parametrize("quantity", ["1e400", "1e999999", "9e999999999"])
def test_an_absurd_request_fits_nowhere_and_breaks_nothing(quantity):
    world = snapshot(job(requirements=requirements(containers=[container(cpu=quantity, memory=quantity)])))
    assert plan(world).jobs["train"].reason == "DoesNotFit"

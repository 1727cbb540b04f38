"""Nobody is preempted for a gang that a ResourceQuota would refuse."""

import pytest

from sublet.cluster.pod import PodSpec
from sublet.jobs.checks import resource_quotas
from tests.objects import GPU, pod, priority_class, resource_quota
from tests.pure.snapshot.test_affinity import CACHE, away, term
from tests.pure.snapshot.test_volumes import scratch, storage_class
from tests.pure.snapshot.world import World, job, node

SIZE = {"resources": {"limits": {"cpu": "1", "memory": "1Gi", "hugepages-2Mi": "1Gi", "ephemeral-storage": "1Gi"}}}


def selecting(scope, operator, *values):
    return {"scopeSelector": {"matchExpressions": [{"scopeName": scope, "operator": operator, "values": values}]}}


def contest(*manifests, **worker):
    """A gang of two that must preempt another namespace's job."""
    world = World(node("n1"), storage_class("fast", "disk.example"), *manifests)
    return world.run(job("low", gpus=2, preemptible=True), "n1", namespace="other").queue(
        job(workers=2, **worker), priority=1
    )


@pytest.mark.parametrize(
    ("key", "unit"),
    [
        *((key, "") for key in ("pods", "count/pods", "cpu", "requests.cpu", "limits.cpu", f"requests.{GPU}")),
        *((key, "Gi") for key in ("memory", "limits.memory", "hugepages-2Mi", "requests.hugepages-2Mi")),
        *((key, "Gi") for key in ("ephemeral-storage", "requests.ephemeral-storage", "limits.ephemeral-storage")),
        *((key, "") for key in ("persistentvolumeclaims", "count/persistentvolumeclaims")),
        ("fast.storageclass.storage.k8s.io/persistentvolumeclaims", ""),
        ("fast.storageclass.storage.k8s.io/requests.storage", "Gi"),
        ("requests.storage", "Gi"),
    ],
)
def test_every_key_counts_the_whole_gang(key, unit):
    world = contest(resource_quota("q", {key: f"1{unit}"}), trainer=SIZE, volumes=scratch(storageClassName="fast"))
    assert world.plan().victims == []
    assert f"QuotaExceeded: exceeded quota: q: the gang needs 2{unit} of {key}" in world.answer()
    assert world.add(resource_quota("q", {key: f"2{unit}"})).plan().victims == ["low"]


@pytest.mark.parametrize(
    ("scopes", "outside"),
    [
        ({"scopes": ["NotTerminating"]}, {"activeDeadlineSeconds": 99}),
        ({"scopes": ["BestEffort"]}, {"limits": {"cpu": "1"}}),
        (selecting("PriorityClass", "DoesNotExist"), {"priorityClassName": "high"}),
        (selecting("PriorityClass", "NotIn", "high"), {"priorityClassName": "high"}),
    ],
)
def test_a_scoped_quota_counts_only_the_pods_in_its_scope(scopes, outside):
    quota = resource_quota("q", {"pods": "2"}, **scopes)
    assert contest(quota, pod("inside", nodeName="n1")).plan().victims == []
    assert contest(quota, pod("outside", nodeName="n1", **outside)).plan().victims == ["low"]


@pytest.mark.parametrize(
    ("key", "scopes", "inside"),
    [
        ("pods", selecting("NotBestEffort", "Exists"), {"trainer": SIZE}),
        ("pods", {"scopes": ["CrossNamespacePodAffinity"]}, {"affinity": away(term(CACHE, namespaceSelector={}))}),
        (
            "persistentvolumeclaims",
            selecting("VolumeAttributesClass", "In", "gold"),
            {"volumes": scratch(storageClassName="fast", volumeAttributesClassName="gold")},
        ),
    ],
)
def test_a_scoped_quota_holds_back_only_the_gangs_in_its_scope(key, scopes, inside):
    quota = resource_quota("q", {key: "1"}, **scopes)
    assert contest(quota, **inside).plan().victims == []
    assert contest(quota, volumes=scratch(storageClassName="fast")).plan().victims == ["low"]


def test_a_job_in_the_same_scope_is_preempted_to_make_room_in_the_quota():
    world = World(node("n1", 8), resource_quota("q", {"pods": "1"}, scopes=["NotBestEffort"]))
    world.run(job("outside", preemptible=True), "n1").run(job("inside", trainer=SIZE, preemptible=True), "n1")
    assert world.queue(job(trainer=SIZE), priority=1).plan().victims == ["inside"]


def test_a_worker_that_gets_a_copy_of_its_class_is_in_the_scopes_of_both():
    humble = pod("humble", nodeName="n1", priority=-1)
    for scopes in (selecting("PriorityClass", "Exists"), selecting("PriorityClass", "DoesNotExist")):
        world = contest(resource_quota("q", {"pods": "1"}, **scopes)).add(humble, namespace="other")
        assert world.answer().startswith("QuotaExceeded")
    assert contest(resource_quota("q", {"pods": "1"}, **selecting("PriorityClass", "Exists"))).plan().victims == ["low"]


def test_pods_that_have_ended_and_claims_that_exist_count_too():
    ended = pod("ended", nodeName="n1") | {"status": {"phase": "Succeeded"}}
    assert contest(resource_quota("q", {"pods": "2"}), ended).plan().victims == ["low"]
    assert contest(resource_quota("q", {"count/pods": "2"}), ended).plan().victims == []
    used = resource_quota("q", {"persistentvolumeclaims": "2"}) | {"status": {"used": {"persistentvolumeclaims": "1"}}}
    assert contest(used, volumes=scratch(storageClassName="fast")).answer().endswith("and 1 of 2 is left")


def test_nobody_is_preempted_while_the_api_server_counts_pods_that_are_not_there():
    world = contest(resource_quota("q", {"pods": "2"}) | {"status": {"used": {"pods": "1"}}})
    assert world.plan().victims == []
    assert world.answer().endswith("until Kubernetes has counted the namespace's pods again")


def test_a_refused_dry_run_is_planned_for_only_if_the_planner_sees_all_that_the_quota_did():
    limits = [{"type": "Container", "default": {"cpu": "2"}, "defaultRequest": {"cpu": "1500m"}}]
    limit_range = {"kind": "LimitRange", "metadata": {"name": "defaults"}, "spec": {"limits": limits}}
    quota = resource_quota("q", {"cpu": "1"}, **selecting("PriorityClass", "In", "usual"))
    refusal = 'pods "w" is forbidden: exceeded quota: q, requested: cpu=1500m,pods=1, used: cpu=0, limited: cpu=1'

    def planned_for(*manifests):
        cache = World(quota, *manifests).cache
        spec = PodSpec.model_validate(resource_quotas.with_defaults(pod("w"), "team", cache)["spec"])
        return resource_quotas.planned_for(refusal, spec, "team", cache)

    usual = priority_class("usual", 5, globalDefault=True)
    assert (planned_for(limit_range, usual), planned_for(limit_range), planned_for(usual)) == (True, False, False)

"""Claims, volumes and StorageClasses, from manifests to nodes."""

import pytest

from tests.objects import GPU, claim, pod
from tests.pure.planner.build import at
from tests.pure.snapshot.world import HOST, ZONE, World, job, node


def storage_class(name="local", provisioner="kubernetes.io/no-provisioner", zones=(), **metadata):
    topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": topologies}
    return {"kind": "StorageClass", "metadata": {"name": name} | metadata} | fields


def local(name, on, size="1Gi", phase="Available", **spec):
    terms = [{"matchExpressions": [{"key": HOST, "operator": "In", "values": [on]}]}]
    usual = {"storageClassName": "local", "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
    spec = usual | {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} | spec
    return {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec, "status": {"phase": phase}}


def mounting(name="data"):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def scratch(**spec):
    template = {"spec": claim("", "ReadWriteOnce", **spec)["spec"]}
    return [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]


def three_nodes(*manifests):
    return World(node("a1", zone="a"), node("b1", zone="b"), node("b2", zone="b"), *manifests)


def test_jobs_that_share_a_single_node_claim_go_to_one_node_or_wait():
    world = three_nodes(claim("data", "ReadWriteOnce", volumeName="disk"))
    result = world.queue(*(job(f"j{n}", volumes=mounting()) for n in range(3))).plan()
    assert (result.jobs["j0"].nodes, result.jobs["j1"].nodes) == (("a1",), ("a1",))
    assert result.jobs["j2"].reason == "WaitingForVolume"
    assert world.queue(job(workers=2, gpus=2)).answer() == ["b1", "b2"]  # neither is reserved for the one that waits


def test_only_one_job_at_a_time_gets_a_single_pod_claim_and_nobody_is_preempted_for_the_next():
    world = three_nodes(claim("data", "ReadWriteOncePod", volumeName="disk")).run(
        job("low", 2, 2, preemptible=True), "b1", "b2"
    )
    result = world.queue(*(job(f"j{n}", gpus=2, volumes=mounting()) for n in range(2)), priority=1).plan()
    assert (result.jobs["j0"].nodes, result.victims) == (("a1",), [])


def test_a_zone_label_on_a_bound_volume_counts():
    volume = {
        "kind": "PersistentVolume",
        "metadata": {"name": "disk", "labels": {"failure-domain.beta.kubernetes.io/zone": "b__c"}},
    }
    assert three_nodes(volume, claim("data", volumeName="disk")).queue(job(volumes=mounting())).answer() == ["b1"]


@pytest.mark.parametrize("phase", ["Pending", "Lost"])
def test_a_claim_that_names_a_volume_is_not_always_bound_to_it(phase):
    world = three_nodes(claim("data", volumeName="disk") | {"status": {"phase": phase}})
    assert world.queue(job(volumes=mounting())).answer().startswith("WaitingForVolume")


def test_an_unbound_claim_keeps_to_the_topologies_of_its_class():
    world = three_nodes(storage_class("zonal", "disk.example", zones="b"), claim("data", storageClassName="zonal"))
    assert world.queue(job(gpus=2, workers=2, volumes=mounting())).answer() == ["b1", "b2"]


def test_a_gang_that_shares_an_unbound_claim_keeps_to_one_zone():
    world = three_nodes(storage_class("zonal", "disk.example", zones="ab"), claim("data", storageClassName="zonal"))
    assert world.queue(job(gpus=2, workers=2, volumes=mounting())).answer() == ["b1", "b2"]


def test_a_claim_that_is_being_provisioned_keeps_to_the_node_that_it_is_for():
    unbound = claim("data", "ReadWriteOnce", storageClassName="disk")
    unbound["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "b2"}
    assert three_nodes(storage_class("disk", "disk.example"), unbound).queue(job(volumes=mounting())).answer() == ["b2"]


@pytest.mark.parametrize(
    "unsuitable",
    [
        {"size": "1Mi"},
        {"phase": "Released"},
        {"volumeMode": "Block"},
        {"accessModes": ["ReadOnlyMany"]},
        {"storageClassName": "other"},
        {"claimRef": {"namespace": "team", "name": "other"}},
    ],
)
def test_an_unbound_claim_goes_where_a_free_volume_suits_it(unsuitable):
    world = three_nodes(storage_class(), local("wrong", "a1", **unsuitable))
    world.add(claim("data", "ReadWriteOnce", storageClassName="local")).queue(job(workers=2, volumes=mounting()))
    assert world.answer().startswith("WaitingForVolume: no free volume of the StorageClass local suits")
    assert world.add(local("right", "b2")).answer() == ["b2", "b2"]


def test_a_volume_that_is_kept_for_the_claim_comes_before_free_ones():
    kept = local("kept", "b2", claimRef={"namespace": "team", "name": "data"})
    world = three_nodes(
        storage_class(), local("free", "a1"), kept, claim("data", "ReadWriteOnce", storageClassName="local")
    )
    assert world.queue(job(volumes=mounting())).answer() == ["b2"]


def test_two_claims_do_not_count_on_one_local_volume():
    world = three_nodes(storage_class(), local("one", "b1"), local("two", "b2"))
    for name in ("j0", "j1", "j2"):
        world.add(claim(name, "ReadWriteOnce", storageClassName="local")).queue(job(name, volumes=mounting(name)))
    assert (world.answer("j0"), world.answer("j1")) == (["b1"], ["b2"])
    assert "b1 has no free volume of the StorageClass local" in world.answer("j2")


def test_each_worker_needs_a_volume_of_its_own_for_an_ephemeral_one():
    default = storage_class(annotations={"storageclass.kubernetes.io/is-default-class": "true"})
    world = three_nodes(default, local("one", "b1")).queue(job(workers=2, volumes=scratch()))
    assert world.answer().startswith("DoesNotFit")
    assert world.add(local("two", "b2")).answer() == ["b1", "b2"]


def test_an_ephemeral_volume_of_a_missing_class_disturbs_nobody():
    world = World(node("n1")).run(job("low", gpus=2, preemptible=True), "n1")
    world.queue(job(volumes=scratch(storageClassName="gone")), priority=1)
    assert world.plan().victims == []
    assert world.answer().endswith("the StorageClass gone does not exist")


def test_a_job_is_not_preempted_if_its_volume_would_not_let_it_start_again():
    def victims(taints=(), **metadata):
        data = claim("data", "ReadWriteOnce", volumeName="disk")
        data["metadata"] |= metadata
        world = World(
            node("n1", taints=taints), node("n2"), local("disk", "n1"), data, pod("p", {GPU: 2}, nodeName="n2")
        )
        world.run(job("low", gpus=2, preemptible=True, volumes=mounting()), "n1")
        return world.queue(job(tolerations=[{"operator": "Exists"}]), priority=1).plan().victims

    assert victims() == ["low"]
    assert victims(taints=[{"key": "reserved", "effect": "NoSchedule"}]) == []
    assert victims(deletionTimestamp=at(0)) == []

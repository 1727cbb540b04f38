"""Spread constraints, pod affinity and host ports, from manifests to nodes."""

from collections import Counter

import pytest

from sublet.cluster.pinning import pin
from tests.objects import GPU, pod
from tests.pure.planner.build import at
from tests.pure.snapshot.world import HOST, ZONE, World, job, node

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
OWN, CACHE = {"sublet.dev/job": "train"}, {"app": "cache"}


def term(labels, key=HOST, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}} | fields


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def away(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(labels=OWN, **fields):
    return [term(labels, ZONE, maxSkew=1, whenUnsatisfiable="DoNotSchedule") | fields]


def two_zones(gpus=4):
    return World(*(node(f"{zone}{number}", gpus, zone) for zone in "ab" for number in (1, 2)))


def zones(nodes):
    return Counter(name[0] for name in nodes)


def test_a_hard_spread_counts_the_gang_and_the_pods_that_are_there():
    assert zones(two_zones().queue(job(workers=4, topologySpreadConstraints=spread())).answer()) == {"a": 2, "b": 2}
    world = two_zones().add(*(pod(f"p{n}", labels=CACHE, nodeName="a1") for n in range(2)))
    world.queue(job(workers=4, labels=CACHE, topologySpreadConstraints=spread(CACHE)))
    assert zones(world.answer()) == {"a": 1, "b": 3}


def test_a_hard_spread_counts_jobs_that_are_admitted_in_the_same_cycle():
    world = two_zones().queue(*(job(f"j{n}", labels=CACHE, topologySpreadConstraints=spread(CACHE)) for n in range(4)))
    assert zones(each.nodes[0] for each in world.plan().jobs.values()) == {"a": 2, "b": 2}


def test_a_gang_waits_for_the_zone_that_its_spread_needs_and_preempts_only_there():
    world = World(node("a1", 4, "a"), node("a2", 4, "a"), node("b1", 2, "b"))
    world.run(job("in-a", gpus=4, preemptible=True), "a1").run(job("in-b", gpus=2, preemptible=True), "b1")
    gang = job(workers=4, topologySpreadConstraints=spread())
    assert (
        world.queue(gang).answer().startswith("WaitingForPlacement: needs 1 GPU for each of 4 workers; there is room")
    )
    assert world.queue(
        job("urgent", 2, labels=CACHE, topologySpreadConstraints=spread(CACHE)), priority=1
    ).plan().victims == ["in-b"]


@pytest.mark.parametrize(
    ("fields", "fits"),
    [({}, False), ({"nodeTaintsPolicy": "Honor"}, True), ({"nodeTaintsPolicy": "Honor", "minDomains": 2}, False)],
)
def test_a_tainted_zone_is_a_domain_unless_the_constraint_says_otherwise(fields, fits):
    world = World(node("a1", 4, "a"), node("b1", 4, "b", taints=[{"key": "x", "effect": "NoSchedule"}]), node("bare"))
    answer = world.queue(job(workers=2, topologySpreadConstraints=spread(**fields))).answer()
    assert answer == ["a1", "a1"] if fits else answer.endswith("its topology spread constraint cannot be met")


def test_a_pinned_worker_leaves_min_domains_to_the_planner():
    spec = {"topologySpreadConstraints": spread(minDomains=2) + spread(minDomains=2, nodeAffinityPolicy="Ignore")}
    pin(spec, "a1")
    assert ["minDomains" in each for each in spec["topologySpreadConstraints"]] == [False, True]


def test_match_label_keys_take_the_jobs_own_values():
    merged = {"matchExpressions": [{"key": "sublet.dev/job", "operator": "In", "values": ["another"]}]}
    rule = spread(labelSelector=merged, matchLabelKeys=["sublet.dev/job"])
    assert zones(two_zones().queue(job(workers=2, topologySpreadConstraints=rule)).answer()) == {"a": 1, "b": 1}


def test_affinity_waits_for_its_pod_and_disturbs_nobody_meanwhile():
    world = (
        two_zones(1).run(job("low", preemptible=True), "a1").queue(job(affinity=near(term(CACHE, ZONE))), priority=1)
    )
    assert world.answer().endswith("but not where its pod affinity allows it")
    assert world.plan().victims == []
    assert world.add(pod("cache", labels=CACHE, nodeName="b2")).answer() == ["b1"]


def test_a_gang_with_affinity_to_itself_keeps_to_one_domain():
    world = two_zones(2).add(pod("busy", {GPU: 1}, nodeName="a1"))
    assert world.queue(job(workers=4, affinity=near(term(OWN, ZONE)))).answer() == ["b1", "b1", "b2", "b2"]


def test_the_job_that_it_must_be_near_is_not_preempted_for_it():
    world = World(node("n1")).run(job("cache", labels=CACHE, preemptible=True), "n1")
    world.run(job("other", preemptible=True), "n1").queue(job(affinity=near(term(CACHE))), priority=1)
    assert world.plan().victims == ["other"]


def test_anti_affinity_holds_in_both_directions():
    world = two_zones().add(pod("cache", labels=CACHE, nodeName="a2"))
    assert world.queue(job(affinity=away(term(CACHE, ZONE)))).answer() == ["b1"]
    world = two_zones().add(loner := pod("loner", nodeName="a2", affinity=away(term(OWN, ZONE)))).queue(job())
    assert world.answer() == ["b1"]
    world.remove(loner)
    assert world.answer() == ["a1"]


def test_anti_affinity_holds_between_jobs_that_are_admitted_together():
    result = two_zones().queue(job("loner", affinity=away(term(OWN, ZONE))), job()).plan()
    assert (result.jobs["loner"].nodes, result.jobs["train"].nodes) == (("a1",), ("b1",))


def test_a_gang_that_repels_itself_needs_a_domain_for_each_worker():
    assert two_zones().queue(job(workers=2, affinity=away(term(OWN, ZONE)))).answer() == ["a1", "b1"]
    assert two_zones().queue(job(workers=3, affinity=away(term(OWN, ZONE)))).answer().startswith("DoesNotFit")


def test_a_pod_that_is_stopping_repels_until_it_has_gone():
    leaving = pod("cache", labels=CACHE, nodeName="n1")
    leaving["metadata"]["deletionTimestamp"] = at(1000)
    world = World(node("n1"), leaving).queue(job(affinity=away(term(CACHE))))
    assert world.answer().startswith("WaitingForPodsToStop")


def test_a_namespace_selector_follows_the_namespaces_labels():
    def team(**labels):
        return {"kind": "Namespace", "metadata": {"name": "team", "labels": labels}}

    rule = away(term(OWN, namespaceSelector={"matchLabels": {"tier": "batch"}}))
    world = World(node("n1"), node("n2"), team()).add(pod("loner", nodeName="n1", affinity=rule), namespace="other")
    assert world.queue(job()).answer() == ["n1"]
    assert world.add(team(tier="batch")).answer() == ["n2"]


def test_gangs_on_the_hosts_network_never_share_a_node():
    world = two_zones(8).run(job("old", hostNetwork=True), "a1")
    world.queue(job("one", 2, hostNetwork=True), job("two", 2, hostNetwork=True))
    assert world.answer("one") == ["a2", "b1"]
    assert "a1 has the host port TCP/2222 in use" in world.answer("two")


@pytest.mark.parametrize(
    ("theirs", "ours", "clash"),
    [
        ({}, {}, True),
        ({"protocol": "UDP"}, {}, False),
        ({"hostIP": "10.0.0.1"}, {}, True),
        ({}, {"hostIP": "10.0.0.1"}, True),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.1"}, True),
        ({"hostIP": "10.0.0.1"}, {"hostIP": "10.0.0.2"}, False),
    ],
)
def test_nobody_is_preempted_where_a_host_port_is_taken(theirs, ours, clash):
    port = {"containerPort": 80, "hostPort": 8080}
    server = pod("server", nodeName="n1", containers=[{"name": "main", "ports": [port | theirs]}])
    world = World(node("n1"), server).run(job("low", gpus=2, preemptible=True), "n1")
    assert world.queue(job(trainer={"ports": [port | ours]}), priority=1).plan().victims == ([] if clash else ["low"])

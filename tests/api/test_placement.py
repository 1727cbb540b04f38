"""The planner's model of Kubernetes' rules agrees with the real scheduler and the real quota admission."""

import random
from collections import Counter

import pytest

from tests.api.gangs import bound, nodes_of, running
from tests.objects import GPU, claim, job, pod, priority_class, resource_quota, template, until_job, workers
from tests.pure.snapshot import world
from tests.pure.snapshot.test_affinity import away, near, spread, term
from tests.pure.snapshot.test_volumes import local, mounting, scratch, storage_class
from tests.pure.snapshot.world import HOST, ZONE

ZONES = {"a1": "a", "a2": "a", "b1": "b", "c1": "c", "nowhere": None}
TAINTS = {"c1": [{"key": "reserved", "effect": "NoSchedule"}]}


def random_labels(rng):
    return {"app": rng.choice("xy"), "tier": rng.choice("pq")}


def random_term(rng):
    labels = rng.choice([{"app": rng.choice("xy")}, {"tier": rng.choice("pq")}, random_labels(rng), {}])
    where = rng.choice([{}, {}, {"namespaceSelector": {}}, {"namespaceSelector": {"matchLabels": {"other": "yes"}}}])
    return term(labels, rng.choice([HOST, ZONE]), **where)


def random_ports(rng):
    address = rng.choice([{}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}, {"protocol": "UDP"}])
    return {"ports": [{"containerPort": 80, "hostPort": 8080} | address]} if rng.random() < 0.4 else {}


def random_rules(rng):
    rules = {"affinity": {}}
    if rng.random() < 0.35:
        rules["affinity"] |= near(*(random_term(rng) for _ in range(rng.randint(1, 2))))
    if rng.random() < 0.3:
        rules["affinity"] |= away(random_term(rng))
    if rng.random() < 0.6:
        options = [{"minDomains": 4}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}, {"maxSkew": 2}]
        labels = rng.choice([{"app": "x"}, {"app": "y"}, {}])
        rules["topologySpreadConstraints"] = spread(labels, topologyKey=rng.choice([HOST, ZONE]), **rng.choice(options))
    return rules | rng.choice([{}, {}, {}, {"nodeSelector": {ZONE: "a"}}])


@pytest.mark.slow
def test_the_planner_and_kube_scheduler_allow_the_same_nodes(kubectl, kubelet, new_namespace):
    """Each probe pod is limited to one node by requesting a resource that only that node has.

    Pinning it with a node selector would change what the spread constraints mean.
    """
    own, other = kubectl.namespace, new_namespace().namespace
    fixtures = [kubelet.request("PATCH", f"namespaces/{other}", {"metadata": {"labels": {"other": "yes"}}})]
    kubelet.request("DELETE", "nodes")
    for name, zone in ZONES.items():
        kubelet.add_node(name, 2, zone and {ZONE: zone}, {"taints": TAINTS.get(name, [])}, **{f"test.dev/{name}": "1"})
    kubectl.wait("the nodes", lambda: sum(bool(n["spec"].get("taints")) for n in kubectl.items("nodes")) == len(TAINTS))
    fixtures += [each | {"kind": "Node"} for each in kubelet.request("GET", "nodes")["items"]]

    def remove(created):
        path = "namespaces/{namespace}/pods/{name}".format(**created["metadata"])
        kubelet.request("DELETE", path, {"gracePeriodSeconds": 0})

    def scheduler_allows(probe):
        created = kubelet.request("POST", f"namespaces/{own}/pods", probe)
        path = f"namespaces/{own}/pods/{created['metadata']['name']}"
        (verdict,) = kubectl.wait("a verdict", lambda: kubelet.request("GET", path)["status"].get("conditions"))
        remove(created)
        return verdict["status"] == "True"

    verdicts = Counter()
    for seed in range(30):
        rng, present = random.Random(seed), []
        for number in range(rng.randrange(7)):
            spec = {"nodeName": rng.choice(list(ZONES)), "affinity": away(random_term(rng)) if number == 4 else {}}
            spec["containers"] = [{"name": "main", "image": "image"} | random_ports(rng)]
            manifest = pod(f"present-{number}", labels=random_labels(rng), **spec)
            present.append(kubelet.request("POST", f"namespaces/{rng.choice([own, own, other])}/pods", manifest))
        labels, rules, ports = random_labels(rng), random_rules(rng), random_ports(rng)
        for name in ZONES:
            trainer = ports | {"resources": {"limits": {f"test.dev/{name}": "1"}}}
            planned = world.World(*fixtures, *present).queue(
                world.job(trainer=trainer, labels=labels, **rules), namespace=own
            )
            containers = [{"name": "main", "image": "image"} | trainer]
            allowed = scheduler_allows(pod(f"probe-{seed}-{name}", labels=labels, containers=containers, **rules))
            assert (planned.answer() == [name]) == allowed, (seed, name, planned.answer())
            verdicts[allowed] += 1
        for each in present:
            remove(each)
    assert min(verdicts[True], verdicts[False]) > 30


def test_a_gang_is_spread_and_bound_under_min_domains(kubectl, kubelet):
    for name in ("a1", "a2", "b1"):
        kubelet.add_node(name, 4, {ZONE: name[0]})
    kubectl.apply(job(workers=4, template=template(topologySpreadConstraints=spread(minDomains=2))))
    assert sorted(nodes_of(bound(kubectl, 4))) == ["a1", "a1", "b1", "b1"]


def test_claims_that_are_not_bound_lead_to_the_free_local_volumes(kubectl, kubelet):
    kubelet.add_node("node3")
    name = kubectl.namespace
    kubectl.apply(storage_class(name) | {"apiVersion": "storage.k8s.io/v1"})
    for on in ("node2", "node3"):
        volume = local(f"{name}-{on}", on, storageClassName=name, local={"path": "/disk"})
        kubectl.apply(volume | {"apiVersion": "v1"})
    kubectl.apply(claim("data", "ReadWriteOnce", storageClassName=name))
    shared = job("shared", workers=2, template=template(volumes=mounting()))
    kubectl.apply(shared, job("own", template=template(volumes=scratch(storageClassName=name))))
    first, second = nodes_of(bound(kubectl, 2, "shared"))
    assert first == second
    assert {first, *nodes_of(bound(kubectl, 1, "own"))} == {"node2", "node3"}


@pytest.mark.parametrize(
    ("hard", "scopes"),
    [
        ({"pods": "1"}, {"scopes": ["NotTerminating"]}),
        ({"count/pods": "1"}, {}),
        ({"count/services": "0"}, {}),
        ({"limits.cpu": "500m"}, {}),
    ],
)
def test_nobody_is_preempted_until_the_quota_admits_the_whole_gang(
    kubectl, kubelet, new_namespace, set_policy, hard, scopes
):
    set_policy({"minRunTime": "0s"})
    other = new_namespace()
    other.apply(job("low", workers=2, gpusPerWorker=2, preemptible=True))
    running(other, kubelet, 2, "low")
    limits = [{"type": "Container", "default": {"cpu": "1"}}]
    kubectl.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "cpu"}, "spec": {"limits": limits}})
    kubectl.apply(priority_class("urgent-gang", 100), resource_quota("team", hard, **scopes))
    kubectl.wait("the quota to be counted", lambda: kubectl.status("quota", "team"))
    kubectl.apply(job(workers=2, priorityClassName="urgent-gang"))
    until_job(kubectl, phase="Queued", says="exceeded quota: team")
    assert (other.status("gtj", "low")["restarts"], workers(kubectl)) == (0, [])
    kubectl.apply(resource_quota("team", {key: "1" if key == "count/services" else "2" for key in hard}, **scopes))
    bound(kubectl, 2)


@pytest.mark.slow
def test_a_node_that_flaps_costs_few_writes_however_long_the_queue(kubectl, kubelet, operator):
    kubelet.add_node("big", gpus=8)
    kubectl.apply(pod("hog", {GPU: 8}, nodeName="big"), *(job(f"j{n:03}", gpusPerWorker=8) for n in range(190)))

    def until_told(reason):
        def told():
            reasons = Counter(each.get("status", {}).get("reason") for each in kubectl.items("gtj"))
            return reasons == {reason: 20, "WaitingInQueue": 170}

        kubectl.wait(f"the head of the queue to be {reason}", told)
        return sum(operator.metric(f'sublet_api_requests_total{{method="{verb}"}}') for verb in ("POST", "PATCH"))

    before = until_told("WaitingForGpus")
    for ready, reason in (("Unknown", "DoesNotFit"), ("True", "WaitingForGpus")):
        kubelet.request("PATCH", "nodes/big/status", {"status": {"conditions": [{"type": "Ready", "status": ready}]}})
        after = until_told(reason)
    print(f"{after - before} writes")
    assert after - before < 100

import random
from collections import Counter

from sublet.cluster.cache import Cache
from sublet.planner.model import Stay
from sublet.snapshot.builder import Inventory, Shapes
from sublet.snapshot.requirements import shape_of
from tests.objects import GPU
from tests.pure.planner.build import at


def random_pod(rng, version):
    name, requests = rng.choice("abcdefgh"), {"cpu": rng.choice([1, 2])} | rng.choice([{}, {}, {GPU: 1}])
    metadata = {"namespace": f"team{ord(name) % 2}", "name": name, "uid": f"{name}{version // 9}"}
    metadata |= {"resourceVersion": str(version)} | rng.choice([{}, {}, {}, {"deletionTimestamp": at(0)}])
    container = {"name": "main", "resources": {"requests": requests}}
    spec = {"nodeName": rng.choice([None, "node1", "node1", "node2"]), "containers": [container]}
    return {"metadata": metadata, "spec": spec, "status": {"phase": rng.choice(["Running"] * 4 + ["Failed"])}}


def totals(pods):
    total = Counter()
    for namespace, node, shape, stay in pods:
        total.update({(node, name, stay): amount for name, amount in shape.requests.items() if node})
        total.update({(namespace, key, stay): amount for key, amount in shape.charge.items() if ":" not in key})
    return +total


def test_every_pod_counts_once_however_pods_change_and_whichever_are_managed():
    rng, cache, shapes, summed = random.Random(0), Cache(), Shapes(), 0
    for version in range(1, 1500):
        cache.pods.observe(rng.choice(["MODIFIED"] * 4 + ["DELETED"]), random_pod(rng, version))
        if rng.random() < 0.5:
            continue
        inventory = Inventory(cache, shapes, at(0))
        for pod in cache.pods:
            if rng.random() < 0.1:
                inventory.count(pod, f"notebook {pod.name}")
        occupants = inventory.snapshot().occupants
        live = [pod for pod in cache.pods if not pod.ended]
        assert totals((each.namespace, each.node, each.shape, each.stay) for each in occupants) == totals(
            (pod.namespace, pod.spec.node_name, shape_of(pod.spec), Stay.LEAVING if pod.terminating else Stay.STAYING)
            for pod in live
        )
        named = {each.title.split()[-1] for each in occupants}
        assert {pod.name for pod in live if GPU in shape_of(pod.spec).requests} <= named
        summed += "pods" in named
    assert summed > 300

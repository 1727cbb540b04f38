"""What must hold for any cluster, checked on seeded random ones."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from sublet.planner import plan
from sublet.planner.model import ForeignPendingPod, Layout, Quota, Start, Stay
from tests.pure.planner.build import GPU, idle, job, lent, node, pod, requirements, snapshot


def random_snapshot(seed):
    rng = random.Random(seed)
    nodes = [node(f"n{i}", rng.choice([0, 2, 4, 8]), closed=rng.choice([None] * 7 + ["is cordoned"])) for i in range(4)]
    pods, lenders, give_back_requests = [], [], []
    for each in nodes:
        free = each.allocatable[GPU]
        for number in range(rng.randrange(5)):
            name, gpus = f"{each.name}-{number}", rng.randint(0, min(free, 4))
            fields = {"cpu": rng.choice([0, 1000, 2000]), "namespace": rng.choice(["team", "other"])}
            free -= gpus
            if gpus and rng.random() < 0.6:
                lenders.append(idle(name, each.name, gpus, since=rng.randrange(99), **fields))
            elif gpus:
                pods.append(pod(name, each.name, gpus, stay=rng.choice([Stay.STAYING, Stay.LEAVING]), **fields))
            else:
                give_back_requests.append(
                    lent(name, each.name, rng.randint(1, 2), claimed=rng.random() < 0.3, **fields)
                )
    jobs = [
        job(
            f"job{i}",
            rng.randint(1, 4),
            rng.randint(0, 3),
            rng.choice([0, 500, 3000]),
            created=rng.randrange(9),
            layout=rng.choice(list(Layout)),
            confined_by=rng.choice([None, None, "data"]),
        )
        for i in range(rng.randint(1, 5))
    ]
    quotas = [Quota("team", "cap", {f"requests.{GPU}": rng.randint(4, 24)}, {})]
    foreign_pods = [ForeignPendingPod("other", "pending", requirements(rng.randint(1, 4)), True)] * (rng.random() < 0.2)
    return snapshot(
        *jobs,
        nodes=nodes,
        pods=pods,
        lenders=lenders,
        give_back_requests=give_back_requests,
        quotas=quotas,
        foreign_pods=foreign_pods,
    )


@pytest.fixture(scope="module")
def cases():
    found = [(world, plan(world)) for world in map(random_snapshot, range(1500))]
    assert sum(any(move.borrower for move in result.notebooks.values()) for _, result in found) > 200
    return found


def test_gangs_are_whole_and_nothing_is_overcommitted(cases):
    for world, result in cases:
        used = {each.name: Counter() for each in world.nodes}
        for pod_usage in world.pod_usages:
            used[pod_usage.node].update(pod_usage.requirements.requests)
        started = [
            (each, result.jobs[each.key].nodes) for each in world.jobs if isinstance(result.jobs[each.key], Start)
        ]
        for each, nodes in started:
            assert len(nodes) == each.workers
            assert not each.confined_by or len(set(nodes)) == 1
            assert each.layout is not Layout.ONE_PER_NODE or len(set(nodes)) == len(nodes)
            for name in nodes:
                used[name].update(each.requirements.requests)
        for each in world.nodes:
            assert used[each.name] <= Counter(each.allocatable)
            assert not each.closed or all(each.name not in nodes for _, nodes in started)
        asked = sum(each.requirements.requests[GPU] * each.workers for each, _ in started)
        held = sum(
            pod_usage.requirements.requests[GPU] for pod_usage in world.pod_usages if pod_usage.namespace == "team"
        )
        assert not asked or held + asked <= world.quotas[0].hard[f"requests.{GPU}"]


def starts_after(world, borrower, lenders):
    """Whether a job starts once these notebooks have lent and the leaving pods have gone."""
    shapes = {f"notebook {name}": shrunk for name, shrunk in lenders.items()}
    pod_usages = [
        replace(each, requirements=shapes.get(each.title, each.requirements))
        for each in world.pod_usages
        if each.stay is not Stay.LEAVING
    ]
    later = replace(world, jobs=(borrower,), pod_usages=tuple(pod_usages), lenders=(), give_back_requests=())
    return isinstance(plan(later).jobs[borrower.key], Start)


def test_a_loan_is_enough_and_no_lender_is_needless(cases):
    checked = 0
    for world, _ in cases:
        alone = replace(world, jobs=world.jobs[:1], give_back_requests=(), foreign_pods=())
        lenders = {name: move.requirements for name, move in plan(alone).notebooks.items()}
        if lenders:
            checked += 1
            assert starts_after(alone, alone.jobs[0], lenders)
            held = sum(each.requirements.requests[GPU] for each in alone.pod_usages if each.namespace == "team")
            if held > alone.quotas[0].hard[f"requests.{GPU}"]:
                continue  # the quota would refuse a lender's next pod if that kept any GPUs
            for name, shrunk in lenders.items():  # nor is any one GPU that it lends
                one_more = shrunk.with_gpus(GPU, shrunk.requests[GPU] + 1)
                assert not starts_after(alone, alone.jobs[0], lenders | {name: one_more})
    assert checked > 100


def test_the_order_of_the_snapshot_does_not_matter(cases):
    for world, result in cases[:300]:
        fields = "nodes", "pod_usages", "jobs", "lenders", "give_back_requests"
        assert plan(replace(world, **{field: getattr(world, field)[::-1] for field in fields})) == result

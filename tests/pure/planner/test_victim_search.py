"""The choice of lenders and victims, beside a search of every combination that shares no code with the planner."""

import random
from collections import Counter
from dataclasses import replace
from itertools import combinations

import pytest

from sublet.planner import plan
from sublet.planner.model import Lender, Quota
from sublet.planner.preemption import search
from tests.pure.planner.build import GPU, at, idle, job, node, running, snapshot

NOW = 10_000


def random_case(seed):
    rng = random.Random(seed)
    nodes = [node(f"n{i}", rng.choice([2, 4, 4])) for i in range(3)]
    free, lenders, admitted_workloads = {each.name: each.allocatable[GPU] for each in nodes}, [], []
    for number in range(9):
        gpus, namespace = rng.choice([1, 1, 2]), rng.choice(["team", "other"])
        on = [name for name in rng.sample(sorted(free), rng.choice([1, 1, 2])) if free[name] >= gpus]
        if len(on) == 1 and rng.random() < 0.35:
            lenders.append(idle(f"lab{number}", on[0], gpus, since=rng.randrange(NOW), namespace=namespace))
        elif on:
            fields = {"preemptible": rng.random() < 0.85, "budgets": ("pdb",) * len(on) * (rng.random() < 0.3)}
            started, fields["priority"] = rng.randrange(NOW - 60), rng.choice([0, 0, 0, -1])
            admitted_workloads.append(
                running(f"job{number}", *on, gpus=gpus, started=started, namespace=namespace, **fields)
            )
        for name in on:
            free[name] -= gpus
    urgent = job("urgent", rng.randint(1, 3), rng.choice([1, 2, 2]), priority=1)
    quotas = [Quota("team", "cap", {f"requests.{GPU}": rng.choice([7, 99])}, {})]
    fields = {
        "lenders": lenders,
        "admitted_workloads": admitted_workloads,
        "quotas": quotas,
        "budgets": {"pdb": rng.randrange(3)},
    }
    return snapshot(urgent, nodes=nodes, now=NOW, **fields)


def holdings(each):
    return (
        [(each.node, each.gpus)]
        if isinstance(each, Lender)
        else [(p.node, p.requirements.requests[GPU]) for p in each.pods]
    )


def fits_without(world, gone):
    urgent, used, own = world.jobs[0], Counter(), 0
    for each in (*world.lenders, *world.admitted_workloads):
        for name, gpus in holdings(each) if each not in gone else ():
            used[name] += gpus
            own += gpus * (each.namespace == "team")
    each = urgent.requirements.requests[GPU]
    places = sum((n.allocatable[GPU] - used[n.name]) // each for n in world.nodes)
    return places >= urgent.workers and own + each * urgent.workers <= world.quotas[0].hard[f"requests.{GPU}"]


def harm(gone):
    """Work lost at the higher priority, then at the lower, then notebooks disturbed, then how lately they were used."""
    lenders = [each for each in gone if isinstance(each, Lender)]
    jobs = [each for each in gone if not isinstance(each, Lender)]
    work = Counter()
    for each in jobs:
        work[each.priority] += each.gpus * ((at(NOW) - each.started).total_seconds() + 60)
    return work[0], work[-1], len(lenders), sum(each.idle_since.timestamp() for each in lenders)


def least_harm(world):
    exposed = [*world.lenders, *(each for each in world.admitted_workloads if each.preemptible)]
    ways = (way for size in range(len(exposed) + 1) for way in combinations(exposed, size))
    lawful = (way for way in ways if sum(len(each.budgets) for each in way) <= world.budgets["pdb"])
    return min((harm(way) for way in lawful if fits_without(world, way)), default=None)


def disturbed(world):
    result = plan(replace(world, lenders=tuple(replace(each, saved=True) for each in world.lenders)))
    return [
        each for each in (*world.lenders, *world.admitted_workloads) if each.key in (*result.notebooks, *result.victims)
    ]


@pytest.fixture(scope="module")
def cases():
    return [(world, least_harm(world)) for world in map(random_case, range(500))]


def test_the_choice_does_the_least_harm(cases):
    assert sum(bool(least and least[0]) for _, least in cases) > 100
    for world, least in cases:
        assert harm(disturbed(world)) == (least or (0, 0, 0, 0))


def test_the_search_for_large_clusters_takes_nobody_needlessly_and_is_nearly_always_best(cases, monkeypatch):
    monkeypatch.setattr(search, "EXACT_UP_TO", 0)
    possible = [(world, least) for world, least in cases if least and any(least)]
    best = 0
    for world, least in possible:
        gone = disturbed(world)
        assert not gone or fits_without(world, gone)
        assert sum(len(each.budgets) for each in gone) <= world.budgets["pdb"]
        assert not any(fits_without(world, [other for other in gone if other is not each]) for each in gone)
        best += harm(gone) == least
    assert best >= 0.95 * len(possible)

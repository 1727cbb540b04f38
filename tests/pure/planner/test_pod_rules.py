"""Gangs under pod rules, beside a search of every order in which kube-scheduler could place their workers."""

import random
from collections import Counter
from dataclasses import replace

from sublet.planner import plan
from sublet.planner.constraints import NODE_NAME, Requirement
from sublet.planner.model import AdmittedWorkload, PodUsage, Start
from sublet.planner.pod_rules import Affinity, AntiAffinity, PodIdentity, TopologySpread
from tests.pure.planner.build import GPU, at, job, node, requirements, snapshot


def random_world(seed):
    rng = random.Random(seed)
    nodes = [node(f"n{i}", rng.choice([1, 2, 3]), labels={"zone": rng.choice("abc")}) for i in range(4)]

    def labelled(**fields):
        return requirements(1, identity=PodIdentity("team", {"app": rng.choice("xxy")}), **fields)

    def rule(kind):
        return kind("its rule", (Requirement("app", "In", (rng.choice("xxy"),)),), rng.choice(["zone", NODE_NAME]))

    pods = [PodUsage("team", "job", labelled(), each.name) for each in nodes if rng.random() < 0.6]
    admitted_workloads = [AdmittedWorkload(pod.node, "team", pod.node, (pod,), at(0), preemptible=True) for pod in pods]
    rules = tuple(map(rule, rng.sample([Affinity, AntiAffinity, TopologySpread], rng.choice([1, 1, 2]))))
    gang = job(workers=rng.randint(1, 4), requirements=labelled(pod_rules=rules), priority=1)
    return snapshot(gang, nodes=nodes, admitted_workloads=admitted_workloads)


def outcomes(world):
    """The nodes that the gang could end up on, if its workers were placed one at a time."""
    (gang,) = world.jobs
    worker, nodes = gang.requirements.identity, {each.name: each for each in world.nodes}

    def domain(rule, name):
        return nodes[name].labels.get(rule.key, name)

    def allows(rule, name, pods):
        counts = Counter(domain(rule, on) for identity, on in pods if identity.matches(rule.selector))
        here, itself = counts[domain(rule, name)], worker.matches(rule.selector)
        if isinstance(rule, TopologySpread):
            return here + itself - min(counts[domain(rule, other)] for other in nodes) <= rule.max_skew
        return not here if isinstance(rule, AntiAffinity) else here or (itself and not counts)

    def has_place(name, placed):
        pods = [(pod.identity, pod.node) for workload in world.admitted_workloads for pod in workload.neighbors]
        pods += [(worker, on) for on in placed]
        room = sum(on == name for _, on in pods) < nodes[name].allocatable[GPU]
        return room and all(allows(rule, name, pods) for rule in gang.requirements.pod_rules)

    found = {()}
    for _ in range(gang.workers):
        found = {tuple(sorted((*placed, name))) for placed in found for name in nodes if has_place(name, placed)}
    return found


def test_a_gang_starts_exactly_when_kube_scheduler_could_place_it_and_no_preemption_is_in_vain():
    seen = Counter()
    for seed in range(1500):
        world = random_world(seed)
        result, possible = plan(world), outcomes(world)
        decision = result.jobs["train"]
        assert tuple(sorted(decision.nodes)) in possible if isinstance(decision, Start) else not possible, seed
        if result.victims:
            after = replace(
                world,
                admitted_workloads=tuple(each for each in world.admitted_workloads if each.key not in result.victims),
            )
            assert isinstance(plan(after).jobs["train"], Start), seed
        seen[type(decision), bool(result.victims)] += 1
    assert len(seen) == 3
    assert min(seen.values()) > 100

"""The planner answers for every tenant at once, so no snapshot may trip it, however odd."""

import random
import re
from dataclasses import replace
from datetime import timedelta

from sublet.planner import plan
from sublet.planner.constraints import (
    NODE_NAME,
    PORT_PREFIX,
    VOLUME_PREFIX,
    WHOLE_PORT,
    Node,
    PodRequirements,
    Requirement,
)
from sublet.planner.model import (
    ForeignPendingPod,
    Layout,
    LentGpus,
    PendingNotebook,
    Quota,
    Resumption,
    Start,
    Stay,
    Wait,
)
from sublet.planner.pod_rules import CLAIM, CLUSTER, Affinity, AntiAffinity, PodIdentity, TopologySpread
from sublet.planner.policy import Policy, Share
from tests.pure.planner.build import GPU, at, idle, job, lent, node, pod, requirements, running, settled, snapshot


def odd_snapshot(seed):
    """Nodes are overcommitted, missing or without GPUs, and caps are already exceeded."""
    rng = random.Random(seed)
    pick = rng.choice

    def some(make, most=4):
        """Each thing's name shows its namespace."""
        namespaces = rng.choices(["red", "blue"], k=rng.randint(0, most))
        return [make(f"{ns}-{rng.randrange(10**6)}", ns) for ns in namespaces]

    def where():
        return pick(["n0", "n1", "n2", "n3", "gone"])

    def flags(*names):
        return {name: rng.random() < 0.6 for name in names}

    def queued(name, ns):
        fields = {"layout": pick(list(Layout)), "confined_by": pick([None, None, "data"]), "priority": pick([0, 0, 1])}
        fields |= {"avoid": frozenset(pick([(), (), ("n0",)])), "time_limit": pick([None, timedelta(minutes=5)])}
        fields |= flags("ready", "dry_run_fresh", "preempts", "preemptible") | {"reserved": rng.random() < 0.2}
        fields |= {"max_workers": pick([0, 0, 4]), "destination": pick([(), (), (), (where(), where(), where())])}
        return job(name, pick([1, 1, 2, 3]), pick([0, 1, 1, 2]), pick([0, 3000]), namespace=ns, **fields)

    def workload(name, ns):
        fields = {"backfills": tuple(each.key for each in jobs[: pick([0, 1])]), "budgets": pick([(), (), ("pdb",)])}
        fields |= {"ends_by": pick([None, at(0), at(2000)]), "started": pick([0, 990, 5000])} | flags("preemptible")
        fields["resumption"] = pick([None, Resumption(f"{name}/2", GPU, min_workers=pick([0, 1]), max_workers=3)])
        return running(name, *(where() for _ in range(pick([1, 2]))), gpus=pick([0, 1, 2]), namespace=ns, **fields)

    def give_back_request(name, ns):
        owed = lent(name, where(), pick([0, 1, 2]), namespace=ns, **flags("claimed", "saved", "preempts"))
        return pick([owed, replace(owed, node=None, requirements=PodRequirements({}, {}), **flags("passive"))])

    def pending_notebook(name, ns):
        return PendingNotebook(
            name, ns, at(0), GPU, requirements(pick([0, 1, 2])), name=name, **flags("gated", "guaranteed")
        )

    def bound():
        return pick([None, None, timedelta(minutes=2)])

    def share():
        return Share(pick([1, 3]), pick([0, 2]), pick([None, None, 2, 4]), max_non_preemptible_gpus=pick([None, 1]))

    nodes = [node(f"n{i}", pick([0, 2, 4, 4]), labels={"rack": pick("ab")}) for i in range(pick([0, 3, 3, 3, 3]))]
    jobs = some(queued, 6)
    return snapshot(
        *jobs,
        nodes=[*nodes, Node("n3", pick([{}, {"cpu": 8000, "pods": 1}]), {})],
        pods=some(lambda n, ns: pod(n, where(), 1, namespace=ns, stay=pick(list(Stay)), may_lend=pick([0, 1])), 3),
        admitted_workloads=some(workload, 5),
        lenders=some(
            lambda n, ns: idle(
                n, where(), namespace=ns, must_give_up=pick([0, 2]), claim_within=bound(), **flags("saved")
            ),
            2,
        ),
        give_back_requests=some(give_back_request, 2),
        pending_notebooks=some(pending_notebook, 2),
        foreign_pods=some(lambda n, ns: ForeignPendingPod(ns, n, requirements(1), pick([True, False])), 1),
        quotas=some(lambda n, ns: Quota(ns, n, {f"requests.{GPU}": pick([0, 3, 9])}, {}), 1),
        borrowers=[each.key for each in jobs if rng.random() < 0.1],
        policy=Policy(share(), {"red": share()}, rng.random() < 0.1, topology_label=pick(["", "rack"])),
        budgets={"pdb": pick([0, 1])},
        lent_gpus=some(lambda n, ns: LentGpus(n, ns, n, where(), GPU, pick([1, 2, 9]), bound()), 2),
        run_times=pick([{}, {"": [50.0 * n for n in range(40)]}]),
    )


def with_pod_rules(world, seed):
    """Every pod gets labels, and some get ports, volumes and rules about other pods."""
    rng = random.Random(seed)

    def ruled(plain, namespace):
        selector, key = (Requirement("app", "In", (rng.choice("xy"),)),), rng.choice(["rack", NODE_NAME])
        users = (Requirement(CLAIM, "In", ("data",)),)
        choices = [kind("its rule", selector, key) for kind in (Affinity, AntiAffinity, TopologySpread)]
        choices += [
            Affinity("its claim", users, NODE_NAME, claim="data"),
            AntiAffinity("its claim", users, CLUSTER, claim="data"),
        ]
        rules = tuple(rng.sample(choices, rng.choice([0, 1, 1, 2])))
        anti_affinity = tuple(rule for rule in rules if isinstance(rule, AntiAffinity) and not rule.claim)
        identity = PodIdentity(namespace, {"app": rng.choice("xy")}, {rule.claim for rule in rules}, anti_affinity)
        more = rng.choice([{}] * 6 + [{f"{PORT_PREFIX}TCP:80": WHOLE_PORT}, {f"{VOLUME_PREFIX}local": 1}])
        return replace(plain, requests=plain.requests | more, pod_rules=rules, identity=identity)

    def each(things, *fields):
        return tuple(replace(x, **{name: ruled(getattr(x, name), x.namespace) for name in fields}) for x in things)

    return replace(
        world,
        **{
            kind: each(getattr(world, kind), "requirements")
            for kind in ("jobs", "pod_usages", "pending_notebooks", "foreign_pods")
        },
        admitted_workloads=tuple(
            replace(workload, pods=each(workload.pods, "requirements")) for workload in world.admitted_workloads
        ),
        lenders=each(world.lenders, "requirements", "shrunk"),
        give_back_requests=each(world.give_back_requests, "requirements", "with_all_gpus"),
    )


def test_every_job_is_answered_and_hears_no_name_from_another_namespace():
    reasons = set()
    for seed in range(2000):
        world = with_pod_rules(odd_snapshot(seed), seed) if seed % 2 else odd_snapshot(seed)
        result = plan(world) if seed % 3 else settled(world)
        for each in world.jobs:
            assert isinstance(result.jobs[each.key], Start) != (each.key in result.positions)
        for key, wait in (result.jobs | result.pending_notebooks | result.waiting).items():
            if isinstance(wait, Wait):
                assert set(re.findall(r"\b(red|blue)-", wait.message)) <= {key.partition("-")[0]}, seed
                assert not wait.message.endswith("; "), seed
                reasons.add(wait.reason)
    assert {"WaitingForTurn", "WaitingForLoan", "WaitingForPreemption", "WaitingForQuota", "DoesNotFit"} <= reasons
    assert {"WaitingForPlacement", "WaitingForVolume"} <= reasons

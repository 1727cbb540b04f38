from datetime import timedelta

import pytest

from sublet.planner import plan
from sublet.planner.fair_share import Usage, fair_shares
from sublet.planner.model import Start
from sublet.planner.policy import Policy, Share
from tests.pure.planner.build import at, job, node, pod, policy, running, snapshot, started


def queue(namespace, number, **fields):
    return [job(f"{namespace}{n}", namespace=namespace, created=n, **fields) for n in range(number)]


def test_priority_comes_before_share_and_share_before_age():
    jobs = job("old", namespace="heavy"), job("new", namespace="light", created=5)
    fields = {"nodes": [node("n", 1)], "usage": {"heavy": 3}}
    assert started(plan(snapshot(*jobs, **fields))) == ["new"]
    assert started(plan(snapshot(*jobs, job("top", namespace="heavy", created=9, priority=1), **fields))) == ["top"]
    assert started(plan(snapshot(*jobs, nodes=[node("n", 1)]))) == ["old"]


def test_gpus_are_dealt_out_by_weight():
    world = snapshot(*queue("a", 9), *queue("b", 9), nodes=[node("n", 8)], policy=policy(a=Share(weight=3)))
    assert sorted(started(plan(world))) == ["a0", "a1", "a2", "a3", "a4", "a5", "b0", "b1"]


def test_a_job_within_its_guarantee_goes_first():
    jobs = *queue("a", 4, priority=9), *queue("b", 4)
    assert started(plan(snapshot(*jobs, policy=policy(b=Share(guarantee=1))))) == ["b0", "a0", "a1", "a2"]


def test_a_cap_counts_every_pod_of_the_namespace():
    result = plan(snapshot(*queue("team", 3), pods=[pod("a", "node1", 1)], policy=policy(team=Share(cap=2))))
    assert started(result) == ["team0"]
    assert result.jobs["team1"].message == (
        "it needs 1 GPU, and 0 of the admin's cap for its namespace (2) are left; job team0 holds 1"
    )


def test_jobs_that_cannot_be_preempted_have_a_cap_of_their_own():
    jobs = job("firm", 2), job("soft", 2, preemptible=True, created=1)
    result = plan(snapshot(*jobs, policy=policy(team=Share(max_non_preemptible_gpus=1))))
    assert started(result) == ["soft"]
    assert result.jobs["firm"].message.endswith("give it a checkpoint, or set spec.preemptible")


def test_positions_interleave_namespaces_and_put_jobs_that_never_fit_last():
    jobs = job("huge", 9, namespace="a", created=-1), *queue("a", 2), *queue("b", 2)
    result = plan(
        snapshot(*jobs, admitted_workloads=[running("x", "node1", "node2", namespace="c", preemptible=False)])
    )
    assert sorted(result.positions, key=result.positions.get) == ["a0", "b0", "a1", "b1", "huge"]


def test_use_fades_by_half_in_a_half_life():
    hour = timedelta(hours=1)
    usage = Usage(at(0)).changed(at(0), {"a": 8}, hour)
    assert usage.changed(at(99), {"a": 8, "b": 0}, hour) is usage
    assert usage.at(at(3600), hour) == {"a": 4}
    assert usage.changed(at(3600), {}, hour).at(at(7200), hour) == {"a": 2}
    assert usage.changed(at(3600), {}, hour).at(at(10**6), hour) == {}


@pytest.mark.parametrize(
    ("shares", "demand", "expected"),
    [
        ({}, (99, 99, 99), (4, 4, 4)),
        ({}, (2, 99, 99), (2, 5, 5)),
        ({}, (1, 2, 3), (1, 2, 3)),
        ({"a": Share(weight=4)}, (99, 99, 99), (8, 2, 2)),
        ({"a": Share(guarantee=10)}, (99, 99, 99), (10, 1, 1)),
        ({"a": Share(guarantee=10)}, (2, 99, 99), (2, 5, 5)),
        ({"a": Share(guarantee=20)}, (99, 99, 99), (20, 0, 0)),
        ({"a": Share(weight=9, cap=6)}, (99, 99, 99), (6, 3, 3)),
    ],
)
def test_fair_shares_of_12_gpus(shares, demand, expected):
    found = fair_shares(Policy(namespaces=shares), 12, dict(zip("abc", demand, strict=True)))
    assert tuple(found.values()) == expected


def test_a_gang_keeps_to_few_racks():
    racks = {"a1": 2, "b1": 1, "b2": 1, "b3": 1, "c1": 2, "c2": 1, "d1": 1}
    nodes = [node(name, gpus, labels={"rack": name[0]}) for name, gpus in racks.items()]

    def placed(workers, label):
        return plan(snapshot(job(workers=workers), nodes=nodes, policy=Policy(topology_label=label))).jobs["train"]

    assert placed(3, "") == Start(("a1", "a1", "b1"))
    assert placed(3, "rack") == Start(("c1", "c1", "c2"))
    assert len({name[0] for name in placed(6, "rack").nodes}) == 2


def test_a_gang_keeps_to_one_type_of_gpu_if_it_can():
    types = {"n1": "A100", "n2": "T4", "n3": "A100"}
    nodes = [node(name, labels={"nvidia.com/gpu.product": kind}) for name, kind in types.items()]
    assert plan(snapshot(job(workers=2, gpus=2), nodes=nodes)).jobs["train"] == Start(("n1", "n3"))
    assert plan(snapshot(job(workers=3, gpus=2), nodes=nodes)).jobs["train"].nodes == ("n1", "n2", "n3")

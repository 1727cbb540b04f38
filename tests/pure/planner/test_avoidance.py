"""Nodes on which a job has failed come last on every path, and never strand it."""

from sublet.planner import plan
from tests.pure.planner.build import idle, job, node, running, snapshot

WARY = job(gpus=2, priority=1, avoid=("node1",))


def test_free_room_is_taken_elsewhere_first_and_on_the_latest_to_fail_last():
    nodes = [node(f"node{n}") for n in (1, 2, 3)]
    assert plan(snapshot(WARY)).jobs["train"].nodes == ("node2",)
    gang = job(workers=2, gpus=2, avoid=("node2", "node1"))
    assert sorted(plan(snapshot(gang, nodes=nodes)).jobs["train"].nodes) == ["node2", "node3"]


def test_a_loan_is_asked_for_elsewhere_first():
    lenders = [idle("longest", "node1"), idle("other", "node2", since=500)]
    assert list(plan(snapshot(WARY, lenders=lenders)).notebooks) == ["other"]
    assert list(plan(snapshot(WARY, nodes=[node("node1")], lenders=lenders[:1])).notebooks) == ["longest"]


def test_a_victim_is_sought_elsewhere_first():
    admitted_workloads = [running("cheap", "node1", started=900), running("dear", "node2")]
    assert list(plan(snapshot(WARY, admitted_workloads=admitted_workloads)).victims) == ["dear"]
    assert list(plan(snapshot(WARY, nodes=[node("node1")], admitted_workloads=admitted_workloads[:1])).victims) == [
        "cheap"
    ]


def test_room_is_reserved_elsewhere_first():
    admitted_workloads = [running(name, name, gpus=1, preemptible=False) for name in ("node1", "node2")]
    for bad in ("node1", "node2"):
        result = plan(
            snapshot(job(gpus=2, avoid=(bad,)), job("small", created=1), admitted_workloads=admitted_workloads)
        )
        assert (result.reserved, result.jobs["small"].nodes) == ("train", (bad,))
    assert plan(snapshot(WARY, nodes=[node("node1")], admitted_workloads=admitted_workloads[:1])).reserved == "train"

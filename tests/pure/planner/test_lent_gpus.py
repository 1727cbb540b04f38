"""The planner tells the free GPUs that a notebook may claim back from those that nobody is owed."""

import pytest

from sublet.planner import plan
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.model import Horizon, LentGpus
from tests.pure.planner.build import GPU, idle, job, lent, node, pod, snapshot


def loan(name="lab", on="node1", gpus=2, namespace="team"):
    return LentGpus(name, namespace, name, on, GPU, gpus)


def nodes_of(gang, **fields):
    return plan(snapshot(gang, **{"lent_gpus": [loan()]} | fields)).jobs["train"].nodes


def test_only_the_lent_gpus_that_are_free_count():
    world = snapshot(nodes=[node("node1", 4)], pods=[pod("p", "node1", 1)], lent_gpus=[loan("b"), loan("a")])
    capacity = ClusterCapacity(world)
    assert capacity.free_on_loan("node1", GPU, Horizon.NOW) == [loan("a"), loan("b", gpus=1)]
    assert capacity.free_on_loan("node1", "amd.com/gpu", Horizon.NOW) == []


def test_a_loan_of_this_cycle_counts_once_the_lenders_pod_has_gone():
    lender = idle("lab", "node1")
    capacity = ClusterCapacity(snapshot(lenders=[lender]))
    capacity.shrink(lender)
    assert capacity.free_on_loan("node1", GPU, Horizon.NOW) == []
    assert capacity.free_on_loan("node1", GPU, Horizon.AFTER_TERMINATIONS) == [loan()]


def test_a_job_that_a_claim_could_not_preempt_takes_lent_gpus_last():
    assert nodes_of(job(gpus=2)) == ("node2",)
    assert nodes_of(job(gpus=2), pods=[pod("p", "node2", 1)]) == ("node1",)


def test_a_preemptible_job_and_a_borrower_take_lent_gpus_like_any_others():
    assert nodes_of(job(gpus=2, preemptible=True)) == ("node1",)
    assert nodes_of(job(gpus=2), borrowers=["train"]) == ("node1",)


def test_lent_gpus_are_not_spared_by_splitting_a_gang_or_breaking_up_an_empty_node():
    assert nodes_of(job(), pods=[pod("p", "node1", 1)]) == ("node1",)
    nodes = [node("node1"), node("node2", 1), node("node3", 1)]
    assert nodes_of(job(workers=2), nodes=nodes) == ("node1", "node1")


def test_gpus_are_no_longer_on_loan_once_their_notebook_is_given_others():
    fields = {"nodes": [node("node1"), node("node2"), node("node3")], "lent_gpus": [loan(on="node2")]}
    assert nodes_of(job(gpus=2), give_back_requests=[lent("lab", "node1", claimed=True)], **fields) == ("node2",)


@pytest.mark.parametrize(
    ("namespace", "who"), [("team", "notebook lab"), ("secret", "a notebook in another namespace")]
)
def test_a_waiting_job_is_told_whose_the_free_gpus_are(namespace, who):
    fields = {"nodes": [node("node1")], "pods": [pod("p", "node1", 1)], "lent_gpus": [loan(namespace=namespace)]}
    message = plan(snapshot(job(gpus=2), **fields)).jobs["train"].message
    assert f"node1 has 1 free (1 on loan from {who}): pod p holds 1" in message

"""The planner tells the free GPUs that a notebook may claim back from those that nobody is owed."""

from dataclasses import replace

import pytest

from sublet.planner import plan
from sublet.planner.capacity import ClusterCapacity
from sublet.planner.model import Horizon, LentGpus
from tests.pure.planner.build import GPU, at, idle, job, lent, node, pod, snapshot


def loan(name="lab", on="node1", gpus=2, namespace="team"):
    return LentGpus(name, namespace, name, on, GPU, gpus)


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
    assert capacity.free_on_loan("node1", GPU, Horizon.AFTER_TERMINATIONS) == [replace(loan(), since=at(1000))]


@pytest.mark.parametrize(("claimed", "told"), [(False, True), (True, False)])
def test_gpus_are_no_longer_on_loan_once_their_notebook_is_given_others(claimed, told):
    requests = [lent("lab", "node2", claimed=True)] * claimed
    world = snapshot(
        job(workers=2, gpus=2), pods=[pod("p", "node1", 1)], lent_gpus=[loan()], give_back_requests=requests
    )
    message = plan(world).jobs["train"].message
    assert "node1 has 1 free" in message
    assert ("on loan" in message) == told


@pytest.mark.parametrize(
    ("namespace", "who"), [("team", "notebook lab"), ("secret", "a notebook in another namespace")]
)
def test_a_waiting_job_is_told_whose_the_free_gpus_are(namespace, who):
    fields = {"nodes": [node("node1")], "pods": [pod("p", "node1", 1)], "lent_gpus": [loan(namespace=namespace)]}
    message = plan(snapshot(job(gpus=2), **fields)).jobs["train"].message
    assert f"node1 has 1 free (1 on loan from {who}): pod p holds 1" in message

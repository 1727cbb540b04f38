"""A notebook lends, and a job is preempted, only if its next pods can be placed."""

from dataclasses import replace

import pytest

from sublet.planner import plan
from sublet.planner.constraints import NODE_NAME, PORT_PREFIX, WHOLE_PORT, Requirement, Taint, Toleration, plus
from sublet.planner.model import ForeignPendingPod, PodUsage, Quota, Stay
from sublet.planner.pod_rules import CLAIM, CLUSTER, Affinity, AntiAffinity, PodIdentity, TopologySpread
from tests.pure.planner.build import GPU, idle, job, lent, node, pod, requirements, running, snapshot

ONE_NODE = [node("node1")]
USERS, LAB = (Requirement(CLAIM, "In", ("home",)),), PodIdentity("team", {"app": "lab"}, ("home",))


def with_more(pod_requirements, **requests):
    return replace(pod_requirements, requests=plus(pod_requirements.requests, requests))


def lends(lender, *, foreign_pod=None, nodes=ONE_NODE, **fields):
    foreign_pods = [ForeignPendingPod("team", "waiting", foreign_pod, refused=True)] if foreign_pod else []
    result = plan(snapshot(job(gpus=2), nodes=nodes, lenders=[lender], foreign_pods=foreign_pods, **fields))
    return lender.key in result.notebooks or result.jobs["train"].message


@pytest.mark.parametrize("held", [{"cpu": 5000}, {"pods": 109}, {f"{PORT_PREFIX}TCP:8888": WHOLE_PORT}])
def test_no_notebook_lends_while_a_pending_pod_would_take_what_its_restart_frees(held):
    lab = idle("lab", "node1")
    lab = replace(lab, requirements=with_more(lab.requirements, **held), shrunk=with_more(lab.shrunk, **held))
    assert "is idle, but pod waiting is Pending and would take its place" in lends(
        lab, foreign_pod=with_more(requirements(), **held)
    )


def test_a_pending_pod_that_could_not_use_the_room_stops_no_loan():
    assert lends(idle("lab", "node1", cpu=5000), foreign_pod=requirements(cpu=9000)) is True


def test_a_pending_pod_that_waits_for_the_notebooks_claim_stops_a_loan_and_a_give_back():
    foreign_pod = requirements(pod_rules=(AntiAffinity("the claim", USERS, CLUSTER, claim="home"),))
    lab = idle("lab", "node1")
    assert "would take its place" in lends(
        replace(lab, requirements=lab.requirements.known_as(LAB)), foreign_pod=foreign_pod
    )
    lab = lent("lab", "node1", claimed=True)
    lab = replace(lab, requirements=lab.requirements.known_as(LAB))
    result = plan(
        snapshot(
            give_back_requests=[lab], foreign_pods=[ForeignPendingPod("team", "waiting", foreign_pod, refused=True)]
        )
    )
    assert (result.notebooks, result.waiting["lab"].reason) == ({}, "WaitingForPlacement")


def test_a_notebook_gets_its_gpus_back_on_another_node_if_a_pending_pod_waits_for_its_own():
    foreign_pods, pods = (
        [ForeignPendingPod("team", "waiting", requirements(cpu=7000), refused=True)],
        [pod("p", "node2", cpu=2000)],
    )
    result = plan(snapshot(give_back_requests=[lent("lab", "node1", cpu=5000)], foreign_pods=foreign_pods, pods=pods))
    assert result.notebooks["lab"].node == "node2"


def test_no_notebook_lends_if_its_next_pod_would_not_fit_or_would_exceed_a_quota():
    lab = idle("lab", "node1", cpu=1000)
    assert "its next pod would not fit on its node" in lends(replace(lab, shrunk=requirements(0, 9000)))
    lowered = [Quota("other", "q", {"pods": 0}, {})]
    assert "would exceed a ResourceQuota" in lends(replace(lab, namespace="other"), quotas=lowered)


def test_lenders_whose_next_pods_have_grown_must_fit_together():
    lenders = [replace(idle(name, "node1", gpus=1, cpu=1000), shrunk=requirements(0, 5000)) for name in ("one", "two")]
    assert plan(snapshot(job(gpus=2), nodes=ONE_NODE, lenders=lenders)).notebooks == {}


def test_a_notebook_needs_its_pod_affinity_to_return_but_not_its_spread():
    labs, lab = (Requirement("app", "In", ("lab",)),), idle("lab", "node1")
    near = replace(lab.shrunk, pod_rules=(Affinity("its pod affinity", labs, NODE_NAME),))
    assert "would not be allowed on its node" in lends(replace(lab, shrunk=near))
    spread = replace(lab.shrunk, pod_rules=(TopologySpread("its spread", labs, NODE_NAME),), identity=LAB)
    crowd = [PodUsage("team", "pod twin", requirements().known_as(LAB), "node1")] * 3
    assert lends(replace(lab, shrunk=spread), pods=crowd, nodes=[*ONE_NODE, node("node2", gpus=0)]) is True


def test_a_notebook_that_is_restarting_still_has_its_single_node_claim():
    sharing = requirements(1, pod_rules=(Affinity("the claim", USERS, NODE_NAME, claim="home"),), identity=LAB)
    returning = PodUsage("team", "notebook lab", requirements().known_as(LAB), "node2", Stay.ARRIVING)
    assert plan(snapshot(job(requirements=sharing), pods=[returning])).jobs["train"].nodes == ("node2",)


def test_a_job_that_no_node_would_take_again_is_passed_over():
    tolerant = job(requirements=requirements(4, tolerations=(Toleration(),)), priority=1)
    admitted_workloads = [
        running("stranded", "big", gpus=4, started=900),
        running("one", "wide"),
        running("two", "wide"),
    ]
    taints = (Taint("reserved", "", "NoSchedule"),)
    nodes = [node("big", 4, taints=taints), node("wide", 4, taints=taints), node("small", 2)]
    assert sorted(plan(snapshot(tolerant, nodes=nodes, admitted_workloads=admitted_workloads)).victims) == [
        "one",
        "two",
    ]
    result = plan(snapshot(tolerant, nodes=nodes[:1], admitted_workloads=admitted_workloads[:1]))
    assert result.jobs["train"].message.count("could not start again if it were preempted") == 1


def test_a_job_whose_quota_has_shrunk_below_its_size_is_passed_over():
    admitted_workloads = [running("stranded", "node1", started=900, namespace="other"), running("dear", "node2")]
    quotas = [Quota("other", "q", {f"requests.{GPU}": 1}, {})]
    assert list(
        plan(snapshot(job(gpus=2, priority=1), admitted_workloads=admitted_workloads, quotas=quotas)).victims
    ) == ["dear"]

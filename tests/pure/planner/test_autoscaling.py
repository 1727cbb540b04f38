"""Which blocked workloads ask for nodes, and which lent notebooks leave theirs."""

from dataclasses import replace

import pytest

from sublet.planner import plan
from sublet.planner.constraints import HOSTNAME, NodeRule, Requirement
from sublet.planner.model import FailedRequest, ForeignPod, Layout, Quota, RequestProgress, Stay
from sublet.planner.policy import Autoscaling, Policy, Share
from tests.pure.planner.build import (
    GPU,
    at,
    idle,
    job,
    lent,
    node,
    pod,
    requirements,
    running,
    settled,
    snapshot,
    started,
)

ON = Policy(autoscaling=Autoscaling("Placeholders", max_gpus=8))


def asked(*jobs, **fields):
    result = plan(snapshot(*jobs, **{"nodes": [], "policy": ON} | fields))
    return {key: request.pods for key, request in result.node_requests.items()}


def gangs(number, **fields):
    return [job(f"job{index}", workers=2, gpus=2, created=index, **fields) for index in range(number)]


def test_only_the_head_of_the_queue_asks_and_no_small_job_overtakes_it():
    assert asked(*gangs(1000)) == {"job0": 2, "job1": 2}
    assert asked(*gangs(1), job("large", workers=3, gpus=2, created=5), job("small", created=9)) == {"job0": 2}
    assert asked(job("huge", workers=5, gpus=2), job("small", created=9)) == {"small": 1}


@pytest.mark.parametrize(
    "limit",
    [{"policy": replace(ON, defaults=Share(cap=6))}, {"quotas": [Quota("team", "gpus", {f"requests.{GPU}": 6}, {})]}],
)
def test_jobs_ask_only_for_what_their_quotas_would_admit_together(limit):
    assert asked(*gangs(5), **limit) == {"job0": 2}


@pytest.mark.parametrize(
    "fields",
    [
        {"ready": False},
        {"may_disturb": False},
        {"requirements": requirements(1, rules=(NodeRule("its volume", ((Requirement(HOSTNAME, "In", ("a",)),),)),))},
    ],
)
def test_a_job_that_new_nodes_would_not_start_asks_for_none(fields):
    assert asked(job(**fields)) == {}


def test_borrowing_comes_first():
    fields = {"nodes": [node("node1")], "lenders": [idle("lab", "node1")]}
    assert asked(job(gpus=2), **fields) == {}
    assert asked(job(workers=3, gpus=2), **fields) == {"train": 2}
    assert asked(job(workers=3, gpus=2), policy=Policy(), **fields) == {}


def test_after_a_failure_no_job_of_that_shape_asks():
    first, second = gangs(2)
    failed = {first.shape: FailedRequest("none came", at(2000), nothing_came=True)}
    result = plan(snapshot(first, second, job("other", created=9), nodes=[], policy=ON, failed_requests=failed))
    assert list(result.node_requests) == ["other"]
    assert [result.jobs[key].reason for key in ("job1", "other")] == ["DoesNotFit", "WaitingForNodes"]


@pytest.mark.parametrize("arranged", [{"confined_by": "data"}, {"layout": Layout.ONE_PER_NODE}])
def test_the_failure_of_a_gang_that_needs_other_nodes_does_not_pause_a_gang_of_its_size(arranged):
    (first,), second = gangs(1, **arranged), job("plain", workers=2, gpus=2, created=9)
    assert asked(first, second, failed_requests={first.shape: FailedRequest("none came", at(2000))}) == {"plain": 2}


@pytest.mark.parametrize(("priority", "takes_it"), [(0, False), (1, True)])
def test_only_a_job_ahead_takes_the_node_that_has_come_for_a_gang(priority, takes_it):
    placeholder = pod("placeholder", "new", 2, stay=Stay.LEAVING, foreign=ForeignPod("placeholder", placeholder=True))
    jobs = *gangs(1), job("small", gpus=2, created=9, priority=priority)
    progress = {"job0": RequestProgress(1, ("new",))}
    result = plan(snapshot(*jobs, nodes=[node("new")], pods=[placeholder], policy=ON, node_requests=progress))
    assert ((result.jobs["small"].reason == "WaitingForPodsToStop"), started(result)) == (takes_it, [])


@pytest.mark.parametrize(
    ("fields", "ends_up"),
    [
        ({}, ("cpu", 0)),
        ({"policy": Policy(), "movable_notebooks": []}, ("node1", 2)),
        ({"nodes": [node("node1", 4)]}, ("node1", 2)),
        ({"admitted_workloads": [running("other", "node1")]}, ("node1", 2)),
    ],
)
def test_a_lent_notebook_leaves_a_node_that_has_no_other_use(fields, ends_up):
    request = lent("lab", "node1")
    world = {
        "nodes": [node("node1", 4), node("cpu", 0)],
        "give_back_requests": [request],
        "movable_notebooks": [replace(request, with_all_gpus=request.requirements)],
        "policy": ON,
    }
    resize = settled(snapshot(**world | fields)).notebooks["lab"]
    assert (resize.node, resize.requirements.requests[GPU]) == ends_up

"""GPUs go back to an absent user only when no work wants them."""

from dataclasses import replace
from datetime import timedelta

import pytest

from sublet.planner import plan
from sublet.planner.constraints import NodeRule, Requirement
from sublet.planner.model import Quota
from tests.pure.planner.build import GPU, at, job, lent, node, requirements, running, settled, snapshot

FIRM = running("firm", "node2", preemptible=False)


def world(*jobs, claimed=False, **fields):
    owed = lent("lab", "node1", gpus=1, claimed=claimed, settling=timedelta(seconds=60))
    return snapshot(*jobs, admitted_workloads=[FIRM], give_back_requests=[owed], **fields)


def test_they_go_back_once_they_have_stayed_free():
    assert not plan(world()).notebooks
    assert "lab" in settled(world()).notebooks


def test_not_while_a_job_waits_or_backs_off_but_at_once_for_a_claim():
    nodes = [node("node1", 1), node("node2")]
    assert not settled(world(job(gpus=2), nodes=nodes)).notebooks
    assert not settled(world(expected_jobs=[job()], nodes=nodes)).notebooks
    assert "lab" in plan(world(job(gpus=2), nodes=nodes, claimed=True)).notebooks


def test_jobs_that_could_not_use_them_do_not_count():
    only_node2 = NodeRule("its nodeSelector", ((Requirement("metadata.name", "In", ("node2",)),),))
    for useless in (job(gpus=3), job(requirements=requirements(2, rules=(only_node2,))), job(namespace="full")):
        assert "lab" in settled(world(useless, quotas=[Quota("full", "q", {f"requests.{GPU}": 0}, {})])).notebooks


@pytest.mark.parametrize(("busy", "lull", "returns"), [(55, 0, True), (120, 600, False), (120, 1800, True)])
def test_the_longer_work_has_waited_the_longer_they_stay_out(busy, lull, returns):
    contention = plan(world(job(workers=4), now=0)).contention
    contention = plan(world(now=60 * busy, contention=contention)).contention
    assert bool(settled(replace(world(contention=contention), now=at(60 * (busy + lull)))).notebooks) == returns

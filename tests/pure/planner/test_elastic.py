from dataclasses import replace
from datetime import timedelta

import pytest

from sublet.planner import plan
from sublet.planner.model import Quota, Restart, RestartCause, Start
from tests.pure.planner.build import GPU, at, idle, job, lent, movable, node, pod, running, settled, snapshot

ALL_FOUR = "node1", "node1", "node2", "node2"


def elastic(*nodes, min_workers=1, **fields):
    return movable("gang", *nodes, min_workers=min_workers, max_workers=4, **fields)


def queued(**fields):
    return job("gang", max_workers=4, preemptible=True, **fields)


@pytest.mark.parametrize(("taken", "workers"), [(0, 4), (1, 3), (2, 2)])
def test_a_gang_starts_at_once_with_the_gpus_that_are_free(taken, workers):
    assert len(plan(snapshot(queued(), pods=[pod("other", "node1", taken)])).jobs["gang"].nodes) == workers


def test_its_extra_workers_come_after_other_jobs_and_stay_within_quotas():
    result = plan(snapshot(queued(), job("later", gpus=2, created=9)))
    assert (len(result.jobs["gang"].nodes), isinstance(result.jobs["later"], Start)) == (2, True)
    world = snapshot(queued(), quotas=[Quota("team", "q", {f"requests.{GPU}": 3}, {})])
    assert len(plan(world).jobs["gang"].nodes) == 3


@pytest.mark.parametrize("claimant", [job(), job(namespace="other", preempts=False), job(priority=5)])
def test_extra_workers_yield_to_equal_or_higher_priority(claimant):
    result = plan(snapshot(claimant, admitted_workloads=[elastic(*ALL_FOUR)]))
    assert (result.restarts["gang"].cause, len(result.restarts["gang"].nodes)) == (RestartCause.SHRINK, 3)


def test_they_do_not_yield_to_lower_priority_nor_below_the_minimum_nor_against_a_budget():
    assert not plan(snapshot(job(priority=-1), admitted_workloads=[elastic(*ALL_FOUR)])).victims
    assert not plan(snapshot(job(workers=2), admitted_workloads=[elastic(*ALL_FOUR, min_workers=3)])).victims
    guarded = replace(elastic(*ALL_FOUR), budgets=("pdb",) * 4)
    assert not plan(snapshot(job(), admitted_workloads=[guarded], budgets={"pdb": 3})).victims
    assert plan(snapshot(job(workers=2), admitted_workloads=[guarded], budgets={"pdb": 4})).victims


def test_one_restart_serves_several_waiting_jobs_and_a_claim():
    claim = lent("lab", "node1", gpus=1, claimed=True, saved=True)
    world = snapshot(job("a"), job("b"), job("c"), admitted_workloads=[elastic(*ALL_FOUR)], give_back_requests=[claim])
    result = plan(world)
    assert len(result.restarts["gang"].nodes) == 1
    assert [result.jobs[key].borrowing for key in "abc"] == [True, True, False]


def test_a_gang_shrinks_before_any_job_is_preempted_and_after_notebooks_have_lent():
    gangs = [elastic("node1", "node1"), running("cheap", "node2", gpus=1, started=930, priority=-1)]
    world = snapshot(job(), admitted_workloads=gangs, pods=[pod("other", "node2", 1)])
    assert set(plan(world).victims) == {"gang"}
    world = snapshot(job(), admitted_workloads=gangs, lenders=[idle("lab", "node2", gpus=1, saved=True)])
    assert (set(plan(world).notebooks), plan(world).victims) == ({"lab"}, {})


def test_a_higher_priority_that_needs_everything_preempts_the_gang_outright():
    result = plan(snapshot(job(workers=4, priority=1), admitted_workloads=[elastic(*ALL_FOUR)]))
    assert (set(result.victims), result.restarts) == ({"gang"}, {})


def test_a_gang_grows_once_gpus_have_stayed_spare():
    world = snapshot(admitted_workloads=[replace(elastic("node1"), checkpointed=at(990))])
    assert not plan(world).victims
    assert settled(world).restarts == {"gang": Restart(RestartCause.GROW, ALL_FOUR)}


@pytest.mark.parametrize(
    "gang",
    [
        elastic("node1", "node1", "node2", started=950),
        replace(elastic("node1", "node1", "node2"), checkpointed=at(500)),
        replace(elastic("node1"), checkpointed=at(990), ends_by=at(1080)),
        replace(elastic("node1", shrinks=5), checkpointed=at(990)),
        elastic("node1", "node1", started=-9000),
    ],
    ids=["young", "long since its checkpoint", "nearly over", "often shrunk", "never checkpointed"],
)
def test_a_gang_does_not_grow_unless_that_pays(gang):
    assert not settled(snapshot(admitted_workloads=[gang])).victims


@pytest.mark.parametrize("saved", [False, True])
def test_a_gang_borrows_to_grow_and_stops_only_after_the_save(saved):
    gang = replace(elastic("node1", "node1"), checkpoints_on_stop=True)
    result = settled(snapshot(admitted_workloads=[gang], lenders=[idle("lab", "node2", saved=saved)]))
    assert (result.notebooks["lab"].restart, bool(result.victims)) == (saved, saved)


def test_gpus_that_a_gang_will_grow_into_do_not_go_back_to_a_notebook():
    owed = lent("lab", "node2", settling=timedelta(0))
    world = snapshot(admitted_workloads=[elastic("node1", "node1", started=990)], give_back_requests=[owed])
    assert not plan(world).notebooks


def test_a_resized_gang_gets_the_nodes_that_were_kept_for_it():
    world = snapshot(
        queued(destination=ALL_FOUR[1:]), job("low", workers=2, priority=-1), nodes=[node("node1"), node("node2")]
    )
    assert len(plan(world).jobs["gang"].nodes) >= 3

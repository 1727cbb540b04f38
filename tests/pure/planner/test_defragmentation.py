from dataclasses import replace
from datetime import timedelta

import pytest

from sublet.planner import plan
from sublet.planner.constraints import NodeRule, Requirement
from sublet.planner.model import Restart, RestartCause, Start, Stay
from sublet.planner.policy import Policy
from tests.pure.planner.build import at, idle, job, movable, node, pod, requirements, running, snapshot, started

WHOLE_NODE = job("big", gpus=2)


def scattered(small=None, **fields):
    """Each node has one GPU free. Only the job on node1 could move."""
    firm = running("firm", "node2", gpus=1, preemptible=False)
    return snapshot(WHOLE_NODE, admitted_workloads=[small or movable("small", "node1"), firm], **fields)


def test_a_small_job_is_moved_to_empty_a_node():
    result = plan(scattered())
    assert result.restarts == {"small": Restart(RestartCause.MOVE, ("node2",))}
    assert result.victims == {"small": WHOLE_NODE}
    assert result.jobs["big"].message == "moving job small"


@pytest.mark.parametrize(
    "world",
    [
        scattered(policy=Policy(defragment=False)),
        scattered(policy=Policy(paused=True)),
        scattered(movable("small", "node1", checkpoints=False)),
        scattered(movable("small", "node1", moves=8)),
        scattered(replace(movable("small", "node1"), priority=1)),
        scattered(replace(movable("small", "node1"), started=at(990))),
        scattered(replace(movable("small", "node1"), preemptible=False)),
        scattered(replace(movable("small", "node1"), budgets=("pdb",)), budgets={"pdb": 0}),
        scattered(movable("small", "node1", cpu=5000), pods=[pod("hog", "node2", cpu=5000)]),
        scattered(nodes=[node("node1"), node("node2", closed="is cordoned")]),
        replace(scattered(), jobs=(job("big", gpus=2, preempts=False),)),
    ],
)
def test_nothing_is_moved(world):
    assert not plan(world).victims


def test_no_job_moves_unless_all_have_somewhere_to_go():
    def world(*free):
        nodes = [node("full", 4), *(node(f"n{i}", gpus) for i, gpus in enumerate(free))]
        gangs = [movable("a", "full", gpus=2), movable("b", "full", gpus=2)]
        return snapshot(job("big", gpus=4), nodes=nodes, admitted_workloads=gangs)

    assert not plan(world(3, 1)).victims
    assert {each.nodes for each in plan(world(3, 2)).restarts.values()} == {("n0",), ("n1",)}


def test_a_dearer_job_moves_if_the_cheapest_has_nowhere_to_go():
    tied = requirements(1, rules=(NodeRule("its nodeSelector", ((Requirement("metadata.name", "In", ("node1",)),),)),))
    cheap = movable("cheap", "node1", started=900)
    cheap = replace(cheap, pods=(replace(cheap.pods[0], requirements=tied),))
    result = plan(snapshot(WHOLE_NODE, admitted_workloads=[cheap, movable("dear", "node2")]))
    assert result.restarts == {"dear": Restart(RestartCause.MOVE, ("node1",))}


def test_the_job_that_loses_least_work_moves():
    old = replace(movable("old", "node1"), checkpointed=at(990))
    assert set(plan(snapshot(WHOLE_NODE, admitted_workloads=[old, movable("new", "node2", started=800)])).victims) == {
        "old"
    }


@pytest.mark.parametrize("saved", [False, True])
def test_a_move_onto_a_notebooks_gpus_waits_for_its_save(saved):
    result = plan(scattered(lenders=[idle("lab", "node2", gpus=1, saved=saved)]))
    assert (result.notebooks["lab"].restart, bool(result.victims)) == (saved, saved)


def test_both_rooms_are_kept_while_the_moved_job_stops():
    moved = job("small", created=5, ready=False, destination=("node2",), preemptible=True)
    pods = [pod("small", "node1", 1, stay=Stay.LEAVING), pod("firm", "node2", 1)]
    world = snapshot(job("thief", priority=9), WHOLE_NODE, moved, pods=pods, borrowers=["big"])
    assert not started(plan(world))
    result = plan(replace(world, pod_usages=pods[1:], jobs=(*world.jobs[:2], replace(moved, ready=True))))
    assert (result.jobs["small"], result.jobs["big"]) == (Start(("node2",)), Start(("node1",)))


def test_a_moved_job_whose_room_was_taken_goes_elsewhere():
    world = snapshot(job("small", destination=("node2",)), pods=[pod("thief", "node2", 2)])
    assert plan(world).jobs["small"] == Start(("node1",))


@pytest.mark.parametrize(("preemptible", "joins"), [(True, "soft"), (False, "firm")])
def test_what_can_move_is_packed_apart_from_what_cannot(preemptible, joins):
    gangs = [running("a", "soft", gpus=1 if preemptible else 3), running("b", "firm", gpus=2, preemptible=False)]
    world = snapshot(job(preemptible=preemptible), nodes=[node("firm", 4), node("soft", 4)], admitted_workloads=gangs)
    assert plan(world).jobs["train"].nodes == (joins,)
    assert plan(replace(world, policy=Policy(defragment=False))).jobs["train"].nodes != (joins,)


HOUR = 3600


def after_hours(waiting, gang=None, **fields):
    gang = gang or movable("long", "node1", gpus=2)
    return plan(snapshot(waiting, nodes=[node("node1")], admitted_workloads=[gang], now=11 * HOUR, **fields))


def test_a_long_gang_yields_to_a_job_that_has_waited_long():
    assert after_hours(job(created=8 * HOUR)).restarts == {"long": Restart(RestartCause.TIME_SLICE)}


def test_who_does_not_end_a_time_slice():
    assert not after_hours(job(created=10 * HOUR)).victims
    assert not after_hours(job(requeued=at(HOUR))).victims
    assert not after_hours(job(priority=-1)).victims
    assert not after_hours(job(), movable("long", "node1", gpus=2, started=2 * HOUR)).victims
    assert not after_hours(job(), movable("long", "node1", gpus=2, checkpoints=False)).victims
    assert not after_hours(job(), policy=Policy(time_slice=timedelta(0))).victims


@pytest.mark.parametrize(("created", "first"), [(23, "new"), (25, "long")])
def test_a_gang_that_has_yielded_lets_only_a_days_jobs_pass(created, first):
    jobs = job("long", gpus=2, yielded=at(0)), job("new", gpus=2, created=created * HOUR)
    assert started(plan(snapshot(*jobs, nodes=[node("node1")], now=30 * HOUR))) == [first]


@pytest.mark.parametrize(("own", "now", "preempts"), [(7, 1000, True), (8, 1000, False), (8, 2 * HOUR, True)])
def test_a_namespace_with_many_jobs_waits_a_while_before_it_preempts_for_its_share(own, now, preempts):
    gangs = [running(f"j{n}", "n", gpus=1, namespace="team" if n < own else "hog") for n in range(32)]
    assert bool(plan(snapshot(job(), nodes=[node("n", 32)], admitted_workloads=gangs, now=now)).victims) == preempts

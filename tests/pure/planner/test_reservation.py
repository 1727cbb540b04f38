from dataclasses import replace
from datetime import timedelta

from sublet.planner import plan
from sublet.planner.model import Quota, Start, Stay
from tests.pure.planner.build import GPU, at, job, lent, node, pod, running, snapshot, started

LARGE = job("large", 2, 2)


def decide(*jobs, ends_by=None, **fields):
    blocker = running("blocker", "node1", gpus=1, preemptible=False, ends_by=ends_by and at(ends_by))
    return plan(snapshot(*jobs, admitted_workloads=[blocker, *fields.pop("admitted_workloads", ())], **fields))


def small(name="small", minutes=None, **fields):
    return job(name, created=1, time_limit=minutes and timedelta(minutes=minutes), **fields)


def test_the_first_blocked_job_keeps_what_comes_free():
    result = decide(LARGE, small(), give_back_requests=[lent("lab", "node2")])
    assert (started(result), result.notebooks, result.reserved) == ([], {}, "large")
    assert result.jobs["small"].reason == "WaitingForTurn"
    assert "reserved for job large" in result.jobs["small"].message
    assert "large" not in decide(LARGE, small(namespace="other"), usage={"other": 9}).jobs["small"].message


def test_a_job_that_ends_in_time_runs_in_the_gap():
    assert started(decide(LARGE, small("quick", 10), small("slow", 11), ends_by=1600)) == ["quick"]
    assert started(decide(LARGE, small("quick", 10))) == []


def test_a_preemptible_job_runs_in_the_gap_and_gives_it_up():
    assert decide(LARGE, small(preemptible=True)).jobs["small"] == Start(("node2",), backfills=("large",))
    filler = running("filler", "node1", gpus=1, backfills=("large",))
    assert decide(LARGE, admitted_workloads=[filler]).victims == {}
    assert list(plan(snapshot(LARGE, admitted_workloads=[filler])).victims) == ["filler"]


def test_no_job_fills_a_gap_that_is_shorter_than_the_minimum_run_time():
    filler = running("filler", "node1", gpus=1, backfills=("large",), started=990)
    assert started(plan(snapshot(LARGE, small(preemptible=True), admitted_workloads=[filler]))) == []


def test_room_beyond_the_reservation_is_for_anyone():
    nodes = [node("node1"), node("node2"), node("node3", 1)]
    result = decide(LARGE, small("a", preemptible=True), small("b"), nodes=nodes)
    assert (started(result), result.jobs["a"]) == (["a"], Start(("node3",)))


def test_nothing_that_cannot_start_holds_a_reservation():
    assert started(decide(job("huge", 5), small())) == ["small"]
    assert started(plan(snapshot(LARGE, small(), pods=[pod("server", "node1", 1)]))) == ["small"]
    assert started(plan(snapshot(LARGE, small(), pods=[pod("notebook", "node1", 1, may_lend=1)]))) == []


def test_a_job_that_waits_for_its_quota_holds_back_only_its_own_namespace():
    quotas = [Quota("team", "cap", {f"requests.{GPU}": 4}, {})]
    result = decide(LARGE, small(), small("theirs", namespace="other"), quotas=quotas, usage={"other": 9})
    assert (started(result), result.reserved) == (["theirs"], None)


def test_the_holder_keeps_the_reservation_when_shares_shift_but_not_against_priority():
    holder, foreign_pod = replace(LARGE, reserved=True), job("rival", 2, 2, namespace="other")
    assert decide(holder, foreign_pod, usage={"team": 9}).reserved == "large"
    assert decide(holder, replace(foreign_pod, priority=1)).reserved == "rival"


def test_a_job_whose_room_is_being_cleared_is_not_overtaken_by_a_reservation_behind_it():
    world = snapshot(LARGE, job("behind", 2, 2, created=1), pods=[pod("a", "node1", 1, stay=Stay.LEAVING)])
    assert plan(world).reserved == "large"

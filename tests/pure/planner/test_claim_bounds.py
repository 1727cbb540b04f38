from dataclasses import replace
from datetime import timedelta

import pytest

from sublet.planner import plan
from sublet.planner.model import LentGpus, PendingNotebook, Start
from sublet.planner.policy import Share
from tests.pure.planner.build import GPU, at, idle, job, lent, node, pod, policy, requirements, running, snapshot

BOUND = timedelta(minutes=5)
ONE_NODE = [node("node1")]
JOBS = [
    (job(preemptible=True, grace=timedelta(minutes=4)), True),
    (job(time_limit=BOUND), True),
    (job(preemptible=True, grace=timedelta(minutes=4, seconds=1)), False),
    (job(time_limit=BOUND + timedelta(seconds=1)), False),
    (job(), False),
    (job(preemptible=True, namespace="entitled"), False),
]
POLICY = policy(entitled=Share(guarantee=2))


def loan(name="lab", gpus=2):
    return LentGpus(name, "team", name, "node1", GPU, gpus, BOUND, at(100))


@pytest.mark.parametrize(("work", "allowed"), JOBS)
def test_a_notebook_lends_only_for_work_that_can_be_gone_in_time(work, allowed):
    world = snapshot(work, nodes=ONE_NODE, lenders=[idle("lab", "node1", claim_within=BOUND)], policy=POLICY)
    assert bool(plan(world).notebooks) == allowed


@pytest.mark.parametrize(("work", "allowed"), JOBS)
def test_only_such_work_is_placed_on_the_lent_gpus(work, allowed):
    result = plan(snapshot(work, nodes=ONE_NODE, lent_gpus=[loan()], policy=POLICY))
    assert isinstance(answer := result.jobs["train"], Start) == allowed
    assert allowed or (answer.reason, result.reserved) == ("WaitingForUnlentGpus", None)
    assert not allowed or bool(answer.backfills) == bool(work.time_limit)


def test_other_work_does_not_ride_on_a_loan_of_the_same_cycle():
    lender = idle("lab", "node1", claim_within=BOUND, must_give_up=2)
    result = plan(snapshot(job("brief", preemptible=True), job("long", created=1), nodes=ONE_NODE, lenders=[lender]))
    assert (result.jobs["brief"].reason, result.jobs["long"].reason) == ("WaitingForLoan", "WaitingForUnlentGpus")


@pytest.mark.parametrize(("began", "starts"), [(200, True), (0, False)])
def test_the_nodes_own_gpus_stay_open_to_all(began, starts):
    gang = running("soft", "node1", started=began)
    world = snapshot(job(gpus=2), nodes=[node("node1", 4)], lent_gpus=[loan()], admitted_workloads=[gang])
    assert isinstance(plan(world).jobs["train"], Start) == starts


def test_a_higher_priority_does_not_get_them_by_preempting_the_borrower():
    world = snapshot(
        job(priority=9), nodes=ONE_NODE, lent_gpus=[loan()], admitted_workloads=[running("soft", "node1", started=200)]
    )
    assert not plan(world).victims
    assert plan(replace(world, lent_gpus=(loan(gpus=1),))).victims


def test_a_claim_preempts_a_gang_that_also_borrowed_from_another_notebook():
    gang = running("soft", "node1", started=200, grace=timedelta(seconds=40))
    claim = lent("lab", "node1", gpus=1, claimed=True, saved=True)
    loans = [loan(gpus=1), loan("other", 1)]
    result = plan(snapshot(nodes=ONE_NODE, lent_gpus=loans, admitted_workloads=[gang], give_back_requests=[claim]))
    assert (set(result.victims), result.waiting["lab"].until) == ({"soft"}, at(1040))


def test_another_notebook_gets_neither_the_loan_nor_the_lent_gpus():
    new = PendingNotebook("new", "team", at(0), GPU, requirements(2), name="new", gated=False)
    world = snapshot(nodes=ONE_NODE, lenders=[idle("lab", "node1", claim_within=BOUND)], pending_notebooks=[new])
    assert not plan(world).notebooks
    claim = lent("other", "node1", claimed=True)
    assert not plan(snapshot(nodes=ONE_NODE, lent_gpus=[loan()], give_back_requests=[claim])).notebooks


@pytest.mark.parametrize(
    ("gang", "until"),
    [
        (running("new", "node1", started=990, grace=timedelta(seconds=30)), at(1080)),
        (running("timed", "node1", preemptible=False, ends_by=at(1200), grace=timedelta(seconds=30)), at(1230)),
        (running("firm", "node1", preemptible=False), None),
    ],
)
def test_a_blocked_claim_says_when_it_will_have_room(gang, until):
    world = snapshot(nodes=ONE_NODE, admitted_workloads=[gang], give_back_requests=[lent("lab", "node1", claimed=True)])
    assert plan(world).waiting["lab"].until == until


def test_a_pod_that_takes_them_anyway_is_reported():
    world = snapshot(nodes=ONE_NODE, lent_gpus=[loan()], admitted_workloads=[running("soft", "node1", gpus=1)])
    assert not plan(world).overstayed
    assert plan(replace(world, pod_usages=(pod("thief", "node1", 1),))).overstayed == {"lab"}

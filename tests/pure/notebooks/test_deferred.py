"""The controllers do nothing on the strength of an answer that is deferred or missing."""

from dataclasses import replace

import pytest

from sublet.cluster.pod import Pod
from sublet.planner import plan
from sublet.planner.model import Plan
from tests.pure.notebooks.test_whole_loans import RESTART, begin_loan

PLANNER = "sublet.runtime.planning.plan"


@pytest.fixture(params=["deferred", "missing"])
def undecided(request, monkeypatch):
    """Calling it with True makes the planner answer nothing, not even for a borrower, and False restores it."""

    def deferring(snapshot, **_):
        return plan(replace(snapshot, borrowers=frozenset()), budget=0) if request.param == "deferred" else Plan()

    return lambda on: monkeypatch.setattr(PLANNER, deferring if on else plan)


async def ticks(cluster, seconds):
    for _ in range(seconds):
        await cluster.tick()


async def test_a_save_is_kept_and_the_loan_goes_on_afterwards(cluster, undecided):
    await begin_loan(cluster, "Saving")
    undecided(True)
    await ticks(cluster, 20)
    assert (cluster.loan()["step"], cluster.status().reason) == ("Saved", "WaitingForLoan")
    undecided(False)
    await cluster.reach("Lent")
    assert cluster.story() == [*RESTART, "Lent"]


async def test_a_notebook_that_is_used_calls_off_its_save_without_the_planner(cluster, undecided):
    await begin_loan(cluster, "Saving")
    undecided(True)
    await cluster.reach("Saved")
    cluster.run_cell()
    await cluster.wait(lambda: "discard" in cluster.story())
    assert cluster.held() == 2


async def test_a_new_notebook_stays_gated(cluster, undecided):
    await cluster.add_notebook(maxGpus=2)
    undecided(True)
    cluster.end_pod()
    await ticks(cluster, 10)
    assert cluster.objects[Pod, "team", "lab-0"]["spec"]["schedulingGates"]
    undecided(False)
    await cluster.wait(lambda: "lab-0" in cluster.jupyter.servers)


async def test_a_stopped_lender_is_neither_started_nor_given_another_grant(cluster, undecided):
    await begin_loan(cluster, "Stopped", action="Stop", giveBack="OnRequest")
    cluster.remove_job()
    await cluster.wait(lambda: cluster.loan().get("gpusGranted") is None)
    undecided(True)
    cluster.log.clear()
    await ticks(cluster, 20)
    assert cluster.story() == []


async def test_the_operator_carries_a_round_from_cycle_to_cycle(cluster, monkeypatch):
    monkeypatch.setattr("sublet.runtime.planning.CYCLE_STEPS", 1)
    for number in range(4):
        cluster.submit(f"large{number}", workers=10 + number, gpusPerWorker=2)
    await cluster.tick()
    cluster.add_job()
    await cluster.wait(cluster.job_runs, seconds=30)
    assert {cluster.status(f"large{number}").reason for number in range(4)} == {"DoesNotFit"}

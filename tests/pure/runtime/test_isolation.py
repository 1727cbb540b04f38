"""An unexpected exception for one job, in the planner or in accounting stops nothing else."""

import asyncio

import pytest

from sublet.accounting.fair_share_history import FairShareHistory
from sublet.accounting.writer import GpuHoursWriter
from sublet.api import NotebookGpuQuota, names
from sublet.cluster.pod import Pod
from sublet.jobs.lifecycle.state_machine import advance
from sublet.planner import plan
from tests.objects import quota
from tests.pure.notebooks.build import raw_pod
from tests.pure.runtime.world import POLICY, new_world, pass_time


@pytest.fixture
async def world():
    """Unlike the usual one, it lets the operator log exceptions."""
    async with new_world() as world:
        world.node(gpus=4)
        yield world


def bug(*_, **__):
    raise ZeroDivisionError


def break_planner(monkeypatch, fails):
    def broken(snapshot, **options):
        return bug() if fails(snapshot) else plan(snapshot, **options)

    monkeypatch.setattr("sublet.runtime.planning.plan", broken)


def add_gated_notebook(world):
    world.put(NotebookGpuQuota, "team", quota())
    gated = raw_pod(nodeName=None, schedulingGates=[{"name": names.SCHEDULING_GATE}])
    world.put(Pod, "team", gated | {"status": {}})


def logged(caplog):
    return [record.getMessage() for record in caplog.records if record.exc_info]


async def test_a_job_that_cannot_be_handled_keeps_its_gpus_and_is_logged_once(world, monkeypatch, caplog):
    world.submit("bad", gpusPerWorker=3)
    await world.start("bad")
    monkeypatch.setattr(
        "sublet.jobs.snapshot.collect.advance", lambda job, *rest: bug() if job.name == "bad" else advance(job, *rest)
    )
    pass_time(monkeypatch, 600)
    world.submit("small")
    await world.run()
    world.submit("large", gpusPerWorker=2)
    await world.run()
    assert [world.status(name).phase for name in ("bad", "small", "large")] == ["Running", "Starting", "Queued"]
    assert logged(caplog) == ["Cannot handle job team/bad"]


@pytest.mark.parametrize("place", range(4))
async def test_a_job_that_breaks_the_planner_waits_alone_and_is_tried_again(world, monkeypatch, place):
    jobs = [f"job{n}" for n in range(4)]
    break_planner(monkeypatch, lambda snapshot: any(job.name == jobs[place] for job in snapshot.jobs))
    for name in jobs:
        world.submit(name)
    await world.run()
    assert [world.status(name).reason for name in jobs] == [
        "PlanningFailed" if name == jobs[place] else "Admitted" for name in jobs
    ]
    break_planner(monkeypatch, lambda snapshot: False)
    pass_time(monkeypatch, 61)
    await world.run()
    assert world.status(jobs[place]).phase == "Starting"


async def test_many_jobs_that_break_the_planner_hold_up_only_their_namespace(world, monkeypatch):
    break_planner(monkeypatch, lambda snapshot: any(job.namespace == "bad" for job in snapshot.jobs))
    for index in range(50):
        world.submit(f"job{index}", "bad")
    world.submit()
    await world.run()
    assert world.status().phase == "Starting"


async def test_a_notebook_that_breaks_the_planner_stays_gated_while_jobs_start(world, monkeypatch):
    break_planner(monkeypatch, lambda snapshot: snapshot.pending_notebooks)
    add_gated_notebook(world)
    world.submit()
    await world.run()
    assert world.status().phase == "Starting"
    assert world.cache.gated_pods


async def test_a_planner_that_always_fails_opens_no_gate_and_lets_jobs_end(world, monkeypatch, caplog):
    world.submit("old", activeDeadlineSeconds=100)
    await world.start("old")
    break_planner(monkeypatch, lambda snapshot: True)
    add_gated_notebook(world)
    world.submit()
    pass_time(monkeypatch, 101)
    await world.run()
    assert (world.status("old").reason, world.status().reason) == ("DeadlineExceeded", "PlanningFailed")
    assert world.cache.gated_pods
    assert logged(caplog) == ["Cannot handle the plan"]


@pytest.mark.parametrize(
    "part",
    [
        "sublet.accounting.fair_share_history.FairShareHistory.observe",
        "sublet.accounting.writer.GpuHoursWriter.observe",
        "sublet.runtime.loop.current_allocations",
        "sublet.runtime.metrics.State.update",
    ],
)
async def test_a_bug_in_accounting_stops_neither_jobs_nor_notebooks(world, monkeypatch, caplog, part):
    monkeypatch.setattr(part, bug)
    add_gated_notebook(world)
    world.submit()
    await world.run()
    assert world.status().phase == "Starting"
    assert not world.cache.gated_pods
    assert len(logged(caplog)) == 1


async def test_a_bug_in_loading_the_accounts_ends_no_task(world, caplog):
    world.get = world.pages = bug
    history = FairShareHistory(world, world.cache)
    tasks = [asyncio.create_task(each) for each in (history.run(*POLICY), GpuHoursWriter(world, world.tasks).run())]
    await asyncio.sleep(0)
    assert history.loaded
    assert [task.cancel() for task in tasks] == [True, True]
    assert len(logged(caplog)) == 2

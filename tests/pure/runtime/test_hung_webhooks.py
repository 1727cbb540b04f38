"""A namespace whose writes hang takes neither request slots nor GPUs from other namespaces."""

import asyncio

import pytest

from sublet.api import GpuTrainingJob
from sublet.cluster import fair_limiter
from sublet.cluster.client import ApiError
from sublet.cluster.kinds import PriorityClass
from sublet.cluster.pod import Pod
from tests.objects import priority_class
from tests.pure.runtime.world import pass_time


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(fair_limiter, "SLOW_AFTER_SECONDS", 0.02)


def hang(world, verb, kind, *, times_out):
    """Makes a write hang in the namespaces whose names begin with `hung`. Returns a list of the writes that hung."""
    held = []

    async def admit(*write):
        if write[:2] == (verb, kind) and write[2].startswith("hung"):
            held.append(write)
            await (asyncio.sleep(0.05) if times_out else asyncio.Event().wait())
            raise ApiError('failed calling webhook "injector": context deadline exceeded', 500)

    world.admit = admit
    return held


async def test_dry_runs_that_never_end_in_many_namespaces(world):
    hang(world, "create", Pod, times_out=False)
    for index in range(400):
        world.submit(f"job{index}", f"hung{index % 20}", image=f"image{index}")
    await world.run(1)
    world.submit(gpusPerWorker=2)
    await world.until(lambda: world.status().phase == "Starting")
    await world.until(lambda: world.status("job0", "hung0").reason == "WaitingForApiServer")


async def test_jobs_that_passed_before_the_webhook_hung_do_not_each_hold_gpus_to_find_out(world, monkeypatch):
    monkeypatch.setattr("sublet.cluster.writer._RETRY_FOR_SECONDS", 0)
    world.node(gpus=0)
    names = [f"job{index}" for index in range(30)]
    for name in names:
        world.submit(name, "hung")
    await world.run()
    hang(world, "create", Pod, times_out=True)
    world.node(gpus=2)
    await world.until(lambda: all(world.status(name, "hung").reason == "CreationRefused" for name in names))
    assert sum(world.status(name, "hung").attempt for name in names) == 2


async def test_jobs_whose_statuses_cannot_be_written_keep_no_room(world):
    held = hang(world, "patch", GpuTrainingJob, times_out=True)
    world.put(PriorityClass, "", priority_class("high", 10))
    for index in range(30):
        world.submit(f"job{index}", "hung", priorityClassName="high")
    world.submit(gpusPerWorker=2)
    await world.until(lambda: world.status().phase == "Starting")
    assert sum(write[3][1]["value"]["phase"] == "Starting" for write in held) <= 2


@pytest.mark.parametrize(
    ("verb", "kind", "times_out"), [("create", Pod, False), ("patch", GpuTrainingJob, True), ("delete", Pod, True)]
)
async def test_another_victim_is_found_when_the_cheapest_cannot_be_preempted(world, verb, kind, times_out):
    for name, value in (("low", -10), ("high", 10)):
        world.put(PriorityClass, "", priority_class(name, value))
    world.submit("cheapest", "hung", preemptible=True, priorityClassName="low")
    world.submit("victim", "other", preemptible=True)
    await world.start("cheapest", "hung")
    await world.start("victim", "other")
    held = hang(world, verb, kind, times_out=times_out)
    world.submit(priorityClassName="high")
    await world.until(lambda: world.status().phase == "Starting")
    assert held
    assert world.status("victim", "other").restarts == 1


async def test_the_loop_does_not_wait_for_launches_that_hang(world):
    launches = world.jobs.launches

    async def launch():
        async with launches.turn("hung"):
            await asyncio.Event().wait()

    for index in range(40):
        world.tasks.start(f"launch {index}", launch)
    await world.until(lambda: launches.backed_up)
    await world.until(lambda: not launches.backed_up)
    with pytest.raises(StopIteration):
        launches.wait_for_launches().send(None)  # it returns without yielding
    async with launches.turn("team"):
        pass


async def test_a_stalled_job_soon_goes_on_although_the_answer_to_its_last_write_was_lost(world, monkeypatch):
    pass_time(monkeypatch, 0)  # This freezes the clock.
    write = world.patch

    async def fail(kind, namespace, name, operations, part=""):
        if operations[-1]["value"]["reason"] == "WaitingForApiServer":
            await write(kind, namespace, name, operations, part)
        raise ApiError("no answer", 504)

    world.patch = fail
    world.submit()
    await world.until(lambda: world.status().reason == "WaitingForApiServer")
    world.patch = write
    pass_time(monkeypatch, 6)
    await world.until(lambda: world.status().phase == "Starting")

"""A dry run is valid only while the objects that admission reads are unchanged."""

import asyncio

import pytest

from sublet.cluster.client import ApiError
from sublet.cluster.kinds import LimitRange, Namespace, PriorityClass, ResourceQuota, RuntimeClass, ServiceAccount
from sublet.cluster.pod import Pod
from tests.objects import priority_class, resource_quota
from tests.pure.runtime.world import pass_time

RULES = {
    "LimitRange": (LimitRange, "team", {"metadata": {"name": "a"}}),
    "RuntimeClass": (RuntimeClass, "", {"metadata": {"name": "a"}}),
    "PriorityClass": (PriorityClass, "", priority_class("a", 0, globalDefault=True)),
    "ResourceQuota": (ResourceQuota, "team", resource_quota("a", {"secrets": "1"})),
    "ServiceAccount": (ServiceAccount, "team", {"metadata": {"name": "default"}}),
    "Namespace": (Namespace, "", {"metadata": {"name": "team"}}),
}


async def accept(*_):
    pass


async def enlarge(verb, kind, namespace, body):
    if (verb, kind) == ("create", Pod):
        body["spec"]["overhead"] = {"cpu": "100"}


async def refuse(verb, kind, namespace, body):
    if (verb, kind) == ("create", Pod):
        raise ApiError("forbidden", 403)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("admit", "reason"), [(enlarge, "DoesNotFit"), (refuse, "CreationRefused")])
@pytest.mark.parametrize("change", ["edit", "delete"])
async def test_a_change_frees_a_job_at_once(world, monkeypatch, rule, admit, reason, change):
    pass_time(monkeypatch, 0)  # and then it stands still
    kind, namespace, body = RULES[rule]
    world.put(kind, namespace, body)
    world.admit = admit
    world.submit()
    await world.run()
    assert world.status().reason == reason
    world.admit = accept
    if change == "edit":
        world.put(kind, namespace, body | {"spec": {"hard": {"secrets": "2"}}})
    else:
        world.remove(kind, namespace, body["metadata"]["name"])
    await world.run()
    assert world.status().phase == "Starting"


async def test_a_change_that_cannot_be_watched_frees_it_later(world, monkeypatch):
    world.admit = enlarge
    world.submit()
    await world.run()
    world.admit = accept
    await world.run()
    assert world.status().reason == "DoesNotFit"
    pass_time(monkeypatch, 61)
    await world.run()
    assert world.status().phase == "Starting"


async def test_a_sweep_shares_its_dry_runs_and_other_changes_cost_none(world, monkeypatch):
    pass_time(monkeypatch, 0)
    quota = world.put(*RULES["ResourceQuota"])
    for index in range(20):
        world.submit(f"sweep{index}", gpusPerWorker=3, args=[str(index)])
    await world.run()
    world.put(ResourceQuota, "team", quota | {"status": {"used": {"secrets": "1"}}})
    world.put(LimitRange, "other", {"metadata": {"name": "a"}})
    world.put(ServiceAccount, "team", {"metadata": {"name": "unused"}})
    world.put(PriorityClass, "", priority_class("high", 10))
    await world.run()
    assert len(world.dry_runs) == 1
    world.put(*RULES["LimitRange"])
    await world.run()
    assert len(world.dry_runs) == 2


@pytest.mark.parametrize("namespace", ["team", "other"], ids=["the job's", "the victim's"])
async def test_nobody_is_preempted_on_a_dry_run_that_a_change_has_overtaken(world, namespace):
    world.put(PriorityClass, "", priority_class("high", 10))
    world.submit("victim", "other", gpusPerWorker=2, preemptible=True)
    await world.start("victim", "other")
    world.submit(gpusPerWorker=2, priorityClassName="high")
    await world.run(1)

    async def change_meanwhile(verb, kind, where, body):
        if (verb, kind, where) == ("create", Pod, namespace):
            world.admit = lambda *write: refuse(*write) if write[2] == namespace else accept()
            await asyncio.sleep(0)
            world.put(LimitRange, namespace, {"metadata": {"name": "a"}})

    world.admit = change_meanwhile
    await world.run(10)
    assert world.cache.limit_ranges.get(namespace, "a")
    assert world.status("victim", "other").phase == "Running"


@pytest.mark.parametrize(("limits", "phase"), [({}, "Queued"), ({"memory": "1Gi"}, "Failed")])
async def test_a_default_limit_below_its_request_makes_a_job_wait_and_its_own_fails_it(world, limits, phase):
    async def invalid(verb, kind, *_):
        if kind is Pod:
            problem = 'Invalid value: "4Gi": must be less than or equal to memory limit of 1Gi'
            raise ApiError(f'Pod "a" is invalid: spec.containers[0].resources.requests: {problem}', 422)

    world.admit = invalid
    world.submit(resources={"requests": {"memory": "4Gi"}, "limits": limits})
    await world.run()
    assert world.status().phase == phase
    assert "memory limit of 1Gi" in world.status().message

"""Runs the scale scenario with the operator's process on a real control plane."""

import asyncio
import time

from dev.bench.rig import Rig, cpu_seconds, fresh, mebibytes
from dev.bench.scale.scenario import POLICY, Figures, new_scenario
from dev.operator_process import Operator
from sublet.api import NotebookGpuQuota

_QUIET_SECONDS = 20
_SETTLES_WITHIN_SECONDS = 900


def measure(nodes: int, queued: int) -> Figures:
    return asyncio.run(_measure(nodes, queued))


async def _measure(nodes: int, queued: int) -> Figures:
    async with fresh(nodes) as rig, new_scenario(rig, nodes, rig.folder) as scenario:
        operator = await rig.operator()
        await asyncio.to_thread(operator.set_policy, POLICY)
        await scenario.fill()
        await asyncio.to_thread(operator.start)
        await rig.until_bound(20 * nodes)
        await asyncio.to_thread(operator.stop)
        await scenario.queue(queued)
        await asyncio.to_thread(operator.start)
        await _settle(rig, operator, scenario.answering)

        def cycles() -> list[float]:
            names = "cycle_seconds_sum", "plan_seconds_sum", "cycle_seconds_count"
            return [operator.metric(f"sublet_{name}") for name in names]

        figures, before = await _while_quiet(rig, operator.process.pid), await asyncio.to_thread(cycles)
        figures |= await scenario.disturb()
        whole, planning, count = (a - b for a, b in zip(await asyncio.to_thread(cycles), before, strict=True))
        figures |= {"a cycle, mean, s": whole / count, "  of which the planner, s": planning / count}
        figures["peak memory, MiB"] = mebibytes(operator.process.pid)

        operator.kill()
        began = time.perf_counter()
        await asyncio.gather(asyncio.to_thread(operator.start), scenario.reassign())
        return figures | {"from a restart to an admission, s": time.perf_counter() - began}


async def _while_quiet(rig: Rig, pid: int) -> Figures:
    # The operator writes GPU-hours at the top of each hour, which would spoil the count of writes.
    if (to_the_hour := -time.time() % 3600) < 2 * _QUIET_SECONDS:
        await asyncio.sleep(to_the_hour)
        await rig.until_quiet(15)
    writes, cpu = await rig.writes(), cpu_seconds(pid)
    await asyncio.sleep(_QUIET_SECONDS)
    return {
        "writes while nothing changes": await rig.writes() - writes,
        "CPU while nothing changes, cores": (cpu_seconds(pid) - cpu) / _QUIET_SECONDS,
    }


async def _all_probed(rig: Rig, answering: int) -> bool:
    quotas = [quota async for page in rig.client.pages(NotebookGpuQuota) for quota in page["items"]]
    rows = [row for quota in quotas for row in quota.get("status", {}).get("notebooks", [])]
    known = [row for row in rows if "cannot be probed" not in row["message"]]
    return [row["phase"] for row in known] == ["Active"] * answering


async def _settle(rig: Rig, operator: Operator, answering: int) -> None:
    """Waits until every job has a status, and the operator knows of every notebook whether it answers or hangs."""

    def some_are_unseen() -> bool:
        return not operator.metric("sublet_queued_jobs") or operator.metric('sublet_queued_jobs{reason="Unseen"}') > 0

    while await asyncio.to_thread(some_are_unseen):  # noqa: ASYNC110
        await asyncio.sleep(2)
    try:
        async with asyncio.timeout(_SETTLES_WITHIN_SECONDS):
            await rig.until_quiet(15)
            while not await _all_probed(rig, answering):
                await rig.until_quiet(15)
    except TimeoutError:
        print("The operator never stopped writing.")

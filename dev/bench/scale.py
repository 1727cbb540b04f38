"""Measures the operator on a full cluster with a long queue, at 100 and at 1,000 nodes."""

import asyncio
import random
import statistics
import time
from contextlib import AsyncExitStack

from dev.bench.notebook import serving
from dev.bench.rig import GPU, Rig, cpu_seconds, each_of, fresh, job, mebibytes
from dev.demo.kubectl import Json
from dev.operator_process import Operator
from sublet.api import NotebookGpuQuota
from sublet.cluster.pod import Pod

SIZES = (100, 1000)
SAMPLES, QUIET_SECONDS = 40, 20
_SETTLES_WITHIN_SECONDS = 600
_TEAMS = [f"team-{number}" for number in range(20)]

Figures = dict[str, float]
_TARGETS = {
    "peak memory, MiB": 400,
    "from a restart to an admission, s": 60,
    "a freed GPU reassigned, p95, s": 1,
    "writes while nothing changes": 0,
}


async def _fill(rig: Rig, nodes: int, stack: AsyncExitStack) -> None:
    """Creates 12 pods without GPUs for each node, and one notebook for every two nodes.

    One notebook in ten answers the operator's probes, and the others hang.
    """
    (home := rig.folder / "home").mkdir()
    jupyter = await stack.enter_async_context(serving(home))

    async def hang(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.read()
        writer.close()

    hung = await asyncio.start_server(hang, "127.0.0.1", backlog=512)
    stack.callback(hung.close)
    await rig.add_namespaces([*_TEAMS, "services"])
    # The notebooks that answer share one Jupyter server. With a shorter `idleAfter`, the operator would inspect the
    # server's processes for each notebook, and each inspection would see the others.
    quota = {"metadata": {"name": "notebooks"}, "spec": {"idleAfter": "24h"}}
    await rig.create_all((NotebookGpuQuota, team, quota) for team in _TEAMS)

    def service(number: int) -> Json:
        container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": f"{100 + number % 50}m"}}}
        spec = {"nodeName": f"node-{number % nodes}", "containers": [container]}
        return {"metadata": {"name": f"service-{number}", "labels": {"app": f"app-{number % 50}"}}, "spec": spec}

    def notebook(number: int) -> Json:
        port = hung.sockets[0].getsockname()[1] if number % 10 else jupyter.port
        container: Json = {"name": "main", "image": "none", "resources": {"limits": {GPU: 1}}}
        container |= {"ports": [{"containerPort": port}], "env": [{"name": "JUPYTER_TOKEN", "value": jupyter.token}]}
        metadata = {"name": f"notebook-{number}", "labels": {"sublet.dev/notebook": "true"}}
        return {"metadata": metadata, "spec": {"nodeName": f"node-{number // 4}", "containers": [container]}}

    async def start(number: int) -> None:
        await rig.report(await rig.client.create(Pod, _TEAMS[number % 19], notebook(number)), podIP="127.0.0.1")

    await rig.create_all((Pod, "services", service(number)) for number in range(12 * nodes))
    await each_of(range(nodes // 2), start)


async def _all_probed(rig: Rig, answering: int) -> bool:
    quotas = [quota async for page in rig.client.pages(NotebookGpuQuota) for quota in page["items"]]
    rows = [row for quota in quotas for row in quota.get("status", {}).get("notebooks", [])]
    known = [row for row in rows if "cannot be probed" not in row["message"]]
    return [row["phase"] for row in known] == ["Active"] * answering


async def _settle(rig: Rig, operator: Operator, nodes: int) -> None:
    """Waits until every job has a status, and the operator knows of every notebook whether it answers or hangs."""
    while await asyncio.to_thread(operator.metric, 'sublet_queued_jobs{reason="Unseen"}'):  # noqa: ASYNC110
        await asyncio.sleep(2)
    try:
        async with asyncio.timeout(_SETTLES_WITHIN_SECONDS):
            await rig.until_quiet(15)
            while not await _all_probed(rig, nodes // 20):
                await rig.until_quiet(15)
    except TimeoutError:
        print("The operator never stopped writing.")


async def _measure(nodes: int) -> Figures:
    dice, workers = random.Random(0), list[Json]()
    async with fresh(nodes) as rig, AsyncExitStack() as stack:
        operator = await rig.operator()
        await _fill(rig, nodes, stack)
        await rig.until_bound(12 * nodes + nodes // 2)

        def run(event: str, pod: Json) -> None:
            just_bound = event != "DELETED" and pod["status"]["phase"] == "Pending" and pod["spec"].get("nodeName")
            if just_bound and "sublet.dev/job" in pod["metadata"]["labels"]:
                workers.append(pod)
                rig.start(rig.report(pod))

        async def reassign() -> float:
            """Ends one worker of a gang to free one GPU, and returns the seconds until another pod is bound."""
            began, wanted = time.perf_counter(), len(rig.bound) + 1
            await rig.report(workers.pop(dice.randrange(nodes)), 0)
            await rig.until_bound(wanted)
            return time.perf_counter() - began

        rig.on_pod.append(run)
        await rig.create_all(job(f"gang-{n}", _TEAMS[n % 20], workers=5) for n in range(nodes * 3 // 2))
        await asyncio.to_thread(operator.start)
        await rig.until_bound(20 * nodes)
        await asyncio.to_thread(operator.stop)
        await rig.create_all(
            job(f"queued-{n}", _TEAMS[n % 20], resources={"requests": {"cpu": 1 + n % 3}}) for n in range(10 * nodes)
        )
        await asyncio.to_thread(operator.start)
        await _settle(rig, operator, nodes)
        peak = mebibytes(operator.process.pid)

        operator.kill()
        began = time.perf_counter()
        await asyncio.gather(asyncio.to_thread(operator.start), reassign())
        figures = {"from a restart to an admission, s": time.perf_counter() - began}
        await _settle(rig, operator, nodes)

        def cycles() -> list[float]:
            return [
                operator.metric(f"sublet_{name}")
                for name in ("cycle_seconds_sum", "plan_seconds_sum", "cycle_seconds_count")
            ]

        # The operator writes GPU-hours at the top of each hour, which would spoil the count of writes.
        if (to_the_hour := -time.time() % 3600) < 2 * QUIET_SECONDS:
            await asyncio.sleep(to_the_hour)
            await rig.until_quiet(15)
        pid = operator.process.pid
        writes, cpu, before = await rig.writes(), cpu_seconds(pid), await asyncio.to_thread(cycles)
        await asyncio.sleep(QUIET_SECONDS)
        figures["writes while nothing changes"] = await rig.writes() - writes
        figures["CPU while nothing changes, cores"] = (cpu_seconds(pid) - cpu) / QUIET_SECONDS
        times = []
        for _ in range(SAMPLES):
            times.append(await reassign())
            await asyncio.sleep(dice.uniform(0.5, 1.5))
        whole, planning, count = (a - b for a, b in zip(await asyncio.to_thread(cycles), before, strict=True))
        return figures | {
            "a freed GPU reassigned, median, s": statistics.median(times),
            "a freed GPU reassigned, p95, s": statistics.quantiles(times, n=20, method="inclusive")[-1],
            "a cycle, mean, s": whole / count,
            "  of which the planner, s": planning / count,
            "peak memory, MiB": max(peak, mebibytes(pid)),
        }


async def report(sizes: tuple[int, ...] = SIZES) -> None:
    results = [await _measure(nodes) for nodes in sizes]
    print("Each node has 20 pods, 10 queued jobs and half a notebook.")
    print(f"{'':<38}" + "".join(f"{f'{nodes:,} nodes':>13}" for nodes in sizes))
    for name in results[0]:
        verdict = "" if name not in _TARGETS else "met" if results[-1][name] <= _TARGETS[name] else "MISSED"
        target = f"  {verdict}: at most {_TARGETS[name]}" if verdict else ""
        print(f"{name:<38}" + "".join(f"{each[name]:>13.2f}" for each in results) + target)

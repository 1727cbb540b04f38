"""Times a 4-worker gang from submission until its pods are bound, as a Sublet job, an Indexed Job and bare pods."""

import asyncio
import statistics
import time
from collections.abc import Callable

from dev.bench.rig import GPU, cpu_seconds, fresh, job, mebibytes
from dev.demo.kubectl import Json
from sublet.api.base import Resource
from sublet.cluster.pod import Pod

NODES, WORKERS, SINGLES, BURST = 300, 4, 15, 500
_POD = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none", "resources": {"limits": {GPU: 1}}}]}

Objects = list[tuple[type[Resource], str, Json]]


class _Job(Resource):
    API_VERSION, KIND, PLURAL = "batch/v1", "Job", "jobs"


def _indexed_job(name: str) -> Objects:
    spec = {"completionMode": "Indexed", "completions": WORKERS, "parallelism": WORKERS, "template": {"spec": _POD}}
    return [(_Job, "default", {"metadata": {"name": name}, "spec": spec})]


CONTENDERS: dict[str, Callable[[str], Objects]] = {
    "pods created directly": lambda name: [
        (Pod, "default", {"metadata": {"name": f"{name}-{n}"}, "spec": _POD}) for n in range(WORKERS)
    ],
    "Indexed Job": _indexed_job,
    "Sublet": lambda name: [job(name, workers=WORKERS)],
}


async def _measure(contender: str) -> list[float]:
    gang = CONTENDERS[contender]
    async with fresh(NODES) as rig:
        pid = rig.plane.supervisor.pid("kube-controller-manager")
        if contender == "Sublet":
            await asyncio.to_thread((operator := await rig.operator()).start)
            pid = operator.process.pid
        await rig.until_quiet()

        async def timed(names: list[str]) -> float:
            began, wanted = time.perf_counter(), len(rig.bound) + WORKERS * len(names)
            await rig.create_all(each for name in names for each in gang(name))
            await rig.until_bound(wanted)
            return time.perf_counter() - began

        singles = []
        for number in range(SINGLES):
            singles.append(await timed([f"single-{number}"]))
            await asyncio.sleep(0.4)
        writes, cpu = await rig.until_quiet(), cpu_seconds(pid)
        burst = await timed([f"burst-{number}" for number in range(BURST)])
        each = (await rig.until_quiet() - writes) / BURST
        return [statistics.median(singles) * 1000, burst, cpu_seconds(pid) - cpu, mebibytes(pid), each]


async def report(rounds: int) -> None:
    runs: dict[str, list[list[float]]] = {name: [] for name in CONTENDERS}
    for _ in range(rounds):
        for name in CONTENDERS:
            runs[name].append(await _measure(name))
    medians = {name: [statistics.median(column) for column in zip(*each, strict=True)] for name, each in runs.items()}
    title = f"{NODES} nodes, medians of {rounds}"
    print(f"{title:<26}  one gang  burst of {BURST}  controller CPU  peak memory  writes a gang")
    for name, (single, burst, cpu, memory, writes) in medians.items():
        controller = f"{cpu:>14.1f} s {memory:>8.0f} MiB" if name != "pods created directly" else " " * 29
        print(f"{name:<26}{single:>7.0f} ms {burst:>11.1f} s{controller}{writes:>15.1f}")
    ours, theirs = medians["Sublet"], medians["Indexed Job"]
    for target, value, most in (
        ("one gang within 1.5x the Indexed Job's time", ours[0] / theirs[0], 1.5),
        ("the burst within 1.5x", ours[1] / theirs[1], 1.5),
        ("within 150 MiB", ours[3], 150),
    ):
        print(f"  {'met   ' if value <= most else 'MISSED'}  {target}: {value:.2f}")

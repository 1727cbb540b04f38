"""A researcher whose jobs make Sublet move, shrink and grow gangs. Random jobs seldom do all three in a short run."""

import itertools

from dev.bench.soak import cluster
from dev.bench.soak.researchers import training_job
from dev.bench.soak.run import Run, until
from dev.demo.kubectl import Json
from dev.faults.observer.objects import status
from sublet.api import GpuTrainingJob

_LONGER_THAN_A_ROUND = 3600


async def provoke(run: Run) -> None:
    """Runs jobs on two nodes of four GPUs each, which no other actor uses, to force a move, a growth and a shrink."""
    numbers = itertools.count()

    async def running(job: Json, workers: int | None = None) -> None:
        timeline = await run.timeline_of(job)
        await until(
            lambda: (now := status(timeline.last)).get("phase") == "Running" and workers in (None, now["workers"])
        )

    async def start(name: str, **spec: object) -> Json:
        body = training_job(
            f"{name}-{next(numbers)}", _LONGER_THAN_A_ROUND, cluster.REARRANGED, preemptible=True, **spec
        )
        await running(job := await run.create(GpuTrainingJob, cluster.OUTSIDERS, body))
        return job

    for _ in run.rounds(100):
        # Deleting the filler leaves one small job on each node, so one of them must move for a whole-node job.
        first, filler, second = [await start(name, gpusPerWorker=n) for name, n in (("a", 1), ("b", 3), ("c", 1))]
        await run.delete(GpuTrainingJob, filler)
        for job in (await start("whole-node", gpusPerWorker=4), first, second):
            await running(job)
            await run.delete(GpuTrainingJob, job)

        # The elastic job grows when the rigid one leaves, and shrinks when the next one comes.
        rigid = await start("rigid", workers=7)
        elastic = await start("elastic", workers=8, minWorkers=1)
        await run.delete(GpuTrainingJob, rigid)
        await running(elastic, workers=8)
        rigid = await start("rigid", workers=7)
        await running(elastic, workers=1)
        for job in (elastic, rigid):
            await run.delete(GpuTrainingJob, job)

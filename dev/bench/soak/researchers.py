"""Simulated researchers who submit jobs, wait for them and delete them, and others who run foreign pods.

A foreign pod is one that Sublet does not manage.
"""

import asyncio
import itertools
from collections.abc import Iterator
from functools import partial
from random import Random

from dev.bench.rig import GPU
from dev.bench.soak import cluster
from dev.bench.soak.containers import TRAINER_IMAGE
from dev.bench.soak.kubelets import Kubelets
from dev.bench.soak.run import Run, deck, until
from dev.demo.kubectl import Json
from dev.faults.history import EXPECTATION_LABEL, STARTS_AT_ONCE, Timeline
from dev.faults.observer.objects import status
from sublet.api import GpuTrainingJob
from sublet.cluster.pod import Pod

GRACE_SECONDS = 8
CHECKPOINT = {"claimName": cluster.SHARED_CLAIM}
_JOBS_IN_FLIGHT = 14  # for each team
_KINDS = ["plain"] * 7 + ["checkpoint"] * 7 + ["background", "fails once", "made again"]
_KINDS += ["shared folder"] * 2 + list(cluster.SINGLE_NODE_CLAIMS)


def training_job(name: str, seconds: float, pool: str | None = cluster.BATCH, **spec: object) -> Json:
    pod: Json = {"containers": [{"name": "trainer"}], "terminationGracePeriodSeconds": GRACE_SECONDS}
    pod |= {"nodeSelector": {"pool": pool}, "tolerations": [{"key": pool, "operator": "Exists"}]} if pool else {}
    defaults: Json = {"framework": "plain", "image": TRAINER_IMAGE, "command": ["train", name]}
    defaults |= {"env": [{"name": "WORK_SECONDS", "value": f"{seconds:.1f}"}], "startupDeadlineSeconds": 15}
    return {"metadata": {"name": name}, "spec": defaults | {"template": {"spec": pod}} | spec}


def foreign_pod(name: str, gpus: int, **spec: object) -> Json:
    container = {"name": "main", "image": "other", "resources": {"limits": {GPU: gpus}}}
    return {"metadata": {"name": name}, "spec": {"containers": [container]} | spec}


async def see_through(run: Run, namespace: str, body: Json) -> None:
    job = await run.create(GpuTrainingJob, namespace, body)
    await _reaches(run, job, "Succeeded", "Failed")
    await run.delete(GpuTrainingJob, job)


async def _reaches(run: Run, job: Json, *phases: str) -> None:
    timeline = await run.timeline_of(job)
    await until(lambda: status(timeline.last).get("phase") in phases)


async def submit_jobs(run: Run, team: str) -> None:
    """Keeps a fixed number of one team's jobs in flight. Together, the teams ask for more GPUs than there are."""

    async def one_after_another() -> None:
        while not run.closing:
            kind, body = next(jobs)
            if kind == "made again":
                first = await run.create(GpuTrainingJob, team, body)
                await _reaches(run, first, "Running", "Succeeded", "Failed")
                await run.delete(GpuTrainingJob, first)
            await see_through(run, team, body)

    jobs = _jobs_of(team, run.dice(team))
    await asyncio.gather(*(one_after_another() for _ in range(_JOBS_IN_FLIGHT)))


def _jobs_of(team: str, dice: Random) -> Iterator[tuple[str, Json]]:
    for number, kind in enumerate(deck(dice, _KINDS)):
        seconds = dice.uniform(10, 25) if dice.random() < 0.25 else dice.uniform(1, 4)
        seconds = dice.uniform(40, 60) if kind == "background" else seconds
        body = training_job(f"job-{team[-1]}{number}", seconds, None if dice.random() < 0.2 else cluster.BATCH)
        spec = body["spec"]
        spec |= {"workers": dice.choice([1, 1, 2, 4]), "gpusPerWorker": dice.choice([1, 1, 2, 4])}
        spec |= dice.choice([{}, {}, {}, {"priorityClassName": "low"}, {"priorityClassName": "high"}])
        if kind in ("checkpoint", "made again"):
            # The simulated trainers report no checkpoints, so only those that are declared preemptible can be moved.
            spec |= dice.choice([{}, {"preemptible": True}, {"preemptible": True, "minWorkers": 1}])
            spec["checkpoint"] = CHECKPOINT
        elif kind == "background":
            spec |= {"checkpoint": CHECKPOINT, "priorityClassName": "low", "workers": 2, "gpusPerWorker": 6}
        elif kind == "shared folder":
            spec["checkpoint"] = CHECKPOINT | {"subPath": "best-model"}
        elif kind == "fails once":
            spec["env"].append({"name": "FAILING_RANK", "value": str(dice.randrange(spec["workers"]))})
        elif kind in cluster.SINGLE_NODE_CLAIMS:
            spec |= {"checkpoint": {"claimName": kind}, "workers": dice.choice([1, 2]), "gpusPerWorker": 2}
        yield kind, body


async def borrow_from_notebooks(run: Run, team: str) -> None:
    """Submits jobs that need more GPUs on a lab node than a notebook leaves free, so that notebooks must lend."""
    dice = run.dice(f"{team} borrows")
    for number in itertools.count():
        await run.pause(dice.uniform(2, 12))
        if run.closing:
            return
        shape = {"workers": dice.choice([1, 1, 2]), "gpusPerWorker": dice.choice([2, 3, 4]), "checkpoint": CHECKPOINT}
        body = training_job(f"borrower-{team[-1]}{number}", dice.uniform(20, 40), cluster.LAB, **shape)
        job = await run.create(GpuTrainingJob, team, body)
        timeline = await run.timeline_of(job)
        # A job that is still queued when the run closes is cancelled, because a loan and its return would add a minute
        # to the run.
        await until(partial(_is_over, run, timeline))
        await run.delete(GpuTrainingJob, job)


def _is_over(run: Run, job: Timeline) -> bool:
    phase = status(job.last).get("phase")
    return phase in ("Succeeded", "Failed") or (run.closing and phase == "Queued")


async def submit_canaries(run: Run) -> None:
    """Submits canary jobs. Each has a node to itself, so it waits only if trouble elsewhere delays the operator."""
    for number in itertools.count():
        await run.pause(3)
        if run.closing:
            return
        body = training_job(f"canary-{number}", 1, cluster.CANARY)
        body["metadata"]["labels"] = {EXPECTATION_LABEL: STARTS_AT_ONCE}
        await see_through(run, cluster.CANARIES, body)


async def delete_workers(run: Run, kubelets: Kubelets) -> None:
    dice = run.dice("deletes workers")
    while not run.closing:
        await run.pause(dice.uniform(5, 15))
        if workers := [each for each in kubelets.running("sublet.dev/job") if each.machine.pool == cluster.BATCH]:
            await run.delete(Pod, dice.choice(workers).pod)


async def run_foreign_pods(run: Run) -> None:
    """Creates foreign pods, which kube-scheduler places wherever GPUs are free, regardless of Sublet's plans."""
    dice = run.dice("foreign pods")
    for number in itertools.count():
        await run.pause(dice.uniform(1, 8))
        if run.closing:
            return
        pod = await run.create(Pod, cluster.OUTSIDERS, foreign_pod(f"foreign-{number}", dice.choice([1, 1, 2, 4])))
        await run.pause(dice.uniform(4, 12))
        await run.delete(Pod, pod)

"""Makes the API server fail and kills the operator, one fault at a time."""

import asyncio
import itertools
import threading
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from dev.bench.soak import cluster
from dev.bench.soak.researchers import foreign_pod, see_through, training_job
from dev.bench.soak.run import Run, deck, until
from dev.demo.kubectl import Json
from dev.faults.history import NEVER
from dev.faults.observer.objects import bound, status
from dev.faults.proxy import Hook, Proxy, refusing
from dev.operator_process import Operator
from sublet.api import GpuTrainingJob
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod

KILLS_END = 0.4
"""The operator is killed only in this first fraction of a run, so that a memory leak has time to show afterwards."""


class Outages:
    def __init__(self, run: Run, operator: Operator, proxy: Proxy) -> None:
        self._run, self._operator, self._proxy = run, operator, proxy
        self._turn, self._numbers = asyncio.Lock(), itertools.count()

    async def act(self, jobs: asyncio.TaskGroup) -> None:
        await asyncio.gather(self._disturb_the_api(jobs), self._kill_the_operator())

    async def revive_after_crashes(self) -> None:
        while True:
            await until(lambda: self._operator.process.poll() is not None)
            async with self._turn:
                if (code := self._operator.process.poll()) is not None:
                    self._run.history.note("crash", message=f"exited by itself with code {code}")
                    with self._run.history.during("outage", kind="crash"):
                        await asyncio.to_thread(self._operator.start)

    async def _disturb_the_api(self, jobs: asyncio.TaskGroup) -> None:
        dice = self._run.dice("API faults")
        faults: list[Callable[[], Awaitable[None]]] = [partial(self._refuse, 429), partial(self._refuse, 409)]
        faults += [self._lose_answers, self._expire_watches, self._restart_the_api_server]
        faults += [partial(self._take_a_workers_gpus, jobs)]
        cards = deck(dice, faults)
        for _ in self._run.rounds(80):
            for fault in itertools.islice(cards, len(faults)):
                await asyncio.sleep(dice.uniform(3, 10))
                async with self._turn:
                    await fault()
                    self._proxy.before = self._proxy.after = None

    async def _refuse(self, code: int) -> None:
        self._proxy.before = self._noting(f"answer {code}", refusing(code, 0.3))
        await self._until_noted(f"answer {code}")

    async def _lose_answers(self) -> None:
        self._proxy.after = self._noting("lost answer", refusing(504, 0.2))
        await self._until_noted("lost answer")

    async def _expire_watches(self) -> None:
        self._proxy.before = self._noting("expired watch", lambda method, path, body: 410 if "watch=" in path else None)
        self._proxy.drop_watches()
        await self._until_noted("expired watch")

    def _noting(self, kind: str, hook: Hook) -> Hook:
        def noting(method: str, path: str, body: Any) -> int | None:
            if code := hook(method, path, body):
                self._run.history.note("API fault", kind=kind)
            return code

        return noting

    async def _until_noted(self, kind: str) -> None:
        """Waits until the fault has hit a request, and then lets it go on for two more seconds."""
        notes = partial(self._run.history.notes, "API fault", kind=kind)
        before = len(notes())
        await self._run.pause(15, unless=lambda: len(notes()) > before)
        await asyncio.sleep(2)

    async def _take_a_workers_gpus(self, jobs: asyncio.TaskGroup) -> None:
        """A foreign pod takes a worker's GPUs between its gang's admission and the creation of its pod."""
        run, taken, number = self._run, threading.Event(), next(self._numbers)
        job, thief = f"contested-{number}", f"foreign-thief-{number}"

        def take(method: str, path: str, pod: Any) -> None:
            if creates_second_worker(job, method, path, pod) and not taken.is_set():
                body = foreign_pod(thief, 2, nodeName=_pinned_node(pod))
                run.rig.plane.api.create(f"/api/v1/namespaces/{cluster.OUTSIDERS}/pods", body)
                taken.set()

        async def see_both_through() -> None:
            """Runs the job, and deletes the foreign pod only after the job has succeeded on other nodes."""
            body = training_job(job, 5, cluster.CONTESTED, workers=2, gpusPerWorker=2, startupDeadlineSeconds=900)
            await see_through(run, cluster.CANARIES, body)
            for pod in run.history.timelines("Pod"):
                if pod.name == thief:
                    await run.delete(Pod, pod.last)

        self._proxy.before = take
        jobs.create_task(see_both_through())
        await run.pause(15, unless=taken.is_set)

    async def _restart_the_api_server(self) -> None:
        """Restarts the API server.

        The outage is recorded until a new pod is bound, which shows that kube-scheduler has reconnected too.
        """
        run, plane = self._run, self._run.rig.plane
        with run.history.during("outage", kind="API server restart"):
            old = Path(f"/proc/{plane.supervisor.pid('kube-apiserver')}")
            restart = asyncio.create_task(asyncio.to_thread(plane.restart_api_server))
            await until(lambda: not old.exists())
            pod = await run.create(Pod, cluster.OUTSIDERS, foreign_pod(f"probe-{next(self._numbers)}", 0))
            timeline = await run.timeline_of(pod)
            await until(lambda: bound(timeline) != NEVER)
        await run.delete(Pod, pod)
        await restart

    async def _kill_the_operator(self) -> None:
        """Kills and restarts the operator repeatedly. Every second kill waits until a loan is at a chosen step."""
        run, dice = self._run, self._run.dice("kills")
        steps, end = deck(dice, ["Saving", "Saved", "Restarting", "Restoring"]), run.seconds * KILLS_END
        for number in itertools.count():
            await asyncio.sleep(dice.uniform(5, 15))
            if number and run.elapsed > end:
                return
            if number % 2:
                await run.pause(end - run.elapsed, unless=partial(self._a_loan_is_at, next(steps)))
            async with self._turn:
                with run.history.during("outage", kind="kill -9"):
                    self._operator.kill()
                    await self._use_the_cluster()
                    await asyncio.sleep(dice.uniform(0, 3))
                    await asyncio.to_thread(self._operator.start)

    def _a_loan_is_at(self, step: str) -> bool:
        return any(status(loan.last).get("step") == step for loan in self._run.history.timelines("GpuLoan"))

    async def _use_the_cluster(self) -> None:
        """Records whether a notebook's pod and a job can be created and deleted while the operator is down."""
        run, namespace, name = self._run, cluster.TEAM_WITH_CAPS, f"probe-{next(self._numbers)}"
        pod = foreign_pod(name, 1, nodeSelector={"pool": "none"})
        pod["metadata"]["labels"] = {"sublet.dev/notebook": "true"}
        for kind, body in ((Pod, pod), (GpuTrainingJob, training_job(name, 1))):
            try:
                made = await run.rig.client.create(kind, namespace, body)
                await run.delete(kind, made)
                blocked = bool(made["spec"].get("schedulingGates") or made["metadata"].get("finalizers"))
            except ApiError:
                blocked = True
            run.history.note("probe", action=f"create and delete a {kind.KIND}", blocked=blocked)


def creates_second_worker(job: str, method: str, path: str, body: Any) -> bool:
    """Whether a request creates worker 1 of the job. Some of the operator's pods, such as holds, belong to no job."""
    if method != "POST" or "/pods?" not in path or "dryRun" in path:
        return False
    labels = body["metadata"].get("labels", {})
    return (labels.get("sublet.dev/job"), labels.get("sublet.dev/worker")) == (job, "1")


def _pinned_node(pod: Json) -> str:
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return str(required["nodeSelectorTerms"][0]["matchFields"][-1]["values"][0])

"""What the scale benchmarks put in a cluster, and what they do to it while they measure."""

import asyncio
import itertools
import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

from dev.bench.notebook import serving
from dev.bench.rig import GPU, HOSTNAME, Cluster, each_of, insist, job, place_of
from dev.console import DevError
from dev.demo.kubectl import Json
from dev.demo.notebook import gpus_of
from sublet import jupyter
from sublet.api import NotebookGpuQuota, names
from sublet.api.base import Resource
from sublet.cluster.kinds import PersistentVolume, PersistentVolumeClaim, PriorityClass, StatefulSet
from sublet.cluster.pod import Pod

Figures = dict[str, float]

POLICY = "minRunTime: 0s"
_TEAMS = [f"team-{number}" for number in range(20)]
_SAMPLES, _SAMPLES_FOR_EACH_DISTURBANCE = 60, 6
_GANG = 5
_ANSWERING = range(0, 200, 10)
"""The numbers of the notebooks that each have a real Jupyter server. The others hang."""


class Scenario:
    """Each node gets 12 pods without GPUs, 7.5 workers and half a notebook, which together take all its GPUs."""

    def __init__(self, cluster: Cluster, nodes: int, servers: Mapping[int, jupyter.Server], hung_port: int) -> None:
        self._cluster, self._nodes, self._servers, self._hung_port = cluster, nodes, servers, hung_port
        self._dice, self._job_numbers, self._claims = random.Random(0), itertools.count(), max(1, nodes // 40)
        self._workers: dict[str, tuple[str, str, str]] = {}
        """The namespace, name and node of each running worker whose job cannot be preempted."""
        self._waiting: dict[str, list[asyncio.Future[None]]] = defaultdict(list)
        self._started: set[str] = set()
        self._stopped: set[str] = set()
        self._lenders: dict[str, Json] = {}
        self._seen = Counter[str]()
        self.answering = len(servers)
        cluster.on_pod.append(self._act_as_kubelet)

    async def fill(self) -> None:
        """Creates everything but the queue. The gangs take the remaining GPUs once the operator runs."""
        cluster, nodes = self._cluster, self._nodes
        await cluster.add_namespaces([*_TEAMS, "services"])
        # The notebooks have no volumes to save to. They lend only when `disturb` offers their GPUs.
        quota = {"metadata": {"name": "notebooks"}, "spec": {"idleAfter": "24h", "state": "Discard"}}
        await cluster.create_all((NotebookGpuQuota, team, quota) for team in _TEAMS)
        for name, value in (("low", -10), ("high", 100)):
            await cluster.client.create(PriorityClass, "", {"metadata": {"name": name}, "value": value})
        await each_of(itertools.product(_TEAMS, range(self._claims)), lambda each: self._add_claim(*each))
        await cluster.create_all((Pod, "services", self._service(number)) for number in range(12 * nodes))
        await cluster.create_all(map(self._notebook, range(nodes // 2)))
        await cluster.until_bound(12 * nodes + nodes // 2)
        await cluster.create_all(self._job("gang", workers=_GANG) for _ in range(nodes * 3 // 2))

    async def queue(self, jobs: int) -> None:
        """Queues single-GPU jobs, which can take any GPU that is freed, and a third as many gangs behind them."""

        def size(number: int) -> Json:
            gang = {"workers": self._dice.choice((2, 4, 8)), "gpusPerWorker": self._dice.choice((1, 2, 8))}
            return {} if number % 8 < 6 else gang | {"priorityClassName": "low"}

        await self._cluster.create_all(self._job("queued", **size(number)) for number in range(jobs))

    async def reassign(self) -> float:
        """Ends one worker of a gang to free one GPU, and returns the seconds until another pod is bound to its node."""
        namespace, name, node = self._workers.pop(self._dice.choice(list(self._workers)))
        worker = await self._cluster.client.get(Pod, namespace, name)
        self._waiting[node].append(bound := asyncio.get_running_loop().create_future())
        began = time.perf_counter()
        await self._cluster.report(worker, 0)
        async with asyncio.timeout(300):
            await bound
        return time.perf_counter() - began

    async def disturb(self) -> Figures:
        """Frees GPUs one by one, while urgent jobs preempt others, and notebooks lend their GPUs and claim them."""
        times, before = [], self._seen.copy()
        for number in range(_SAMPLES):
            if number % _SAMPLES_FOR_EACH_DISTURBANCE == 0:
                await self._cluster.create_all([self._job("urgent", workers=2, priorityClassName="high")])
                await self._lend_or_claim()
            await asyncio.sleep(self._dice.uniform(0.5, 1.5))
            times.append(await self.reassign())
        seen = self._seen - before
        if missing := {"workers preempted", "loans", "loans returned"} - seen.keys():
            raise DevError(f"The benchmark saw no {min(missing)}.")
        return {
            **dict(sorted(seen.items())),
            "a freed GPU reassigned, median, s": statistics.median(times),
            "a freed GPU reassigned, p95, s": statistics.quantiles(times, n=20, method="inclusive")[-1],
        }

    async def _lend_or_claim(self) -> None:
        """One user whose notebook has lent its GPU claims it, and one whose notebook has a GPU offers it."""
        for request, gpus in ((names.CLAIM_ANNOTATION, 0), (names.LEND_ANNOTATION, 1)):
            if pod := next((pod for pod in self._lenders.values() if gpus_of(pod) == gpus), None):
                del self._lenders[pod["metadata"]["name"]]
                await self._cluster.client.merge(Pod, *place_of(pod), {"metadata": {"annotations": {request: "true"}}})

    def _act_as_kubelet(self, event: str, pod: Json) -> None:
        metadata, cluster = pod["metadata"], self._cluster
        uid, node = metadata["uid"], pod["spec"].get("nodeName")
        if not node or metadata["namespace"] == "services":
            return
        if uid not in self._started:
            self._started.add(uid)
            self._note_start(pod)
            cluster.start(cluster.report(pod, podIP="127.0.0.1") if self._is_notebook(pod) else cluster.report(pod))
        halted = "activeDeadlineSeconds" in pod["spec"]
        if uid not in self._stopped and (halted or "deletionTimestamp" in metadata or event == "DELETED"):
            self._stopped.add(uid)
            self._workers.pop(uid, None)
            self._seen["workers preempted"] += not self._is_notebook(pod)
            if halted:
                cluster.start(cluster.report(pod, 143))
        if "deletionTimestamp" in metadata and event != "DELETED":
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            cluster.start(insist(lambda: cluster.client.delete(Pod, *place_of(pod), options)))

    def _note_start(self, pod: Json) -> None:
        metadata, spec = pod["metadata"], pod["spec"]
        if self._is_notebook(pod):
            if metadata.get("ownerReferences"):
                self._lenders[metadata["name"]] = pod
                self._seen["loans returned" if gpus_of(pod) else "loans"] += 1
        elif metadata["name"].startswith("gang") and not any("persistentVolumeClaim" in v for v in spec["volumes"]):
            self._workers[metadata["uid"]] = *place_of(pod), spec["nodeName"]
        for waiting in self._waiting.pop(spec["nodeName"], ()):
            waiting.set_result(None)

    @staticmethod
    def _is_notebook(pod: Json) -> bool:
        return names.NOTEBOOK_LABEL in pod["metadata"]["labels"]

    def _job(self, prefix: str, **spec: object) -> tuple[type[Resource], str, Json]:
        """No two jobs have the same pods, and every other one has a checkpoint, which makes it preemptible."""
        number = next(self._job_numbers)
        spec["resources"] = {"requests": {"cpu": self._dice.randint(1, 4), "memory": f"{1024 + number}Mi"}}
        spec["env"] = [{"name": "SEED", "value": str(number)}]
        if number % 2:
            spec["checkpoint"] = {"claimName": f"disk-{self._dice.randrange(self._claims)}"}
        return job(f"{prefix}-{number}", self._dice.choice(_TEAMS), **spec)

    async def _add_claim(self, team: str, number: int) -> None:
        volume, common = f"{team}-{number}", {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        spec: Json = common | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}}
        await self._cluster.client.create(PersistentVolume, "", {"metadata": {"name": volume}, "spec": spec})
        spec = common | {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume}
        claim = {"metadata": {"name": f"disk-{number}"}, "spec": spec}
        await self._cluster.client.create(PersistentVolumeClaim, team, claim)

    def _service(self, number: int) -> Json:
        container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": f"{100 + number % 50}m"}}}
        spec = {"nodeName": f"node-{number % self._nodes}", "containers": [container]}
        return {"metadata": {"name": f"service-{number}", "labels": {"app": f"app-{number % 50}"}}, "spec": spec}

    def _notebook(self, number: int) -> tuple[type[Resource], str, Json]:
        """A notebook that answers belongs to a StatefulSet, so that it can lend. One that hangs is a bare pod."""
        name, team, node = f"notebook-{number}", _TEAMS[number % 19], f"node-{number // 4}"
        server = self._servers.get(number, jupyter.Server("127.0.0.1", self._hung_port, token="unused"))
        container: Json = {"name": "main", "image": "none", "resources": {"limits": {GPU: 1}}}
        container["ports"] = [{"containerPort": server.port}]
        container["env"] = [{"name": "JUPYTER_TOKEN", "value": server.token}]
        labels, pod = {"app": name, names.NOTEBOOK_LABEL: "true"}, {"containers": [container]}
        if number not in self._servers:
            return Pod, team, {"metadata": {"name": name, "labels": labels}, "spec": pod | {"nodeName": node}}
        template = {"metadata": {"labels": labels}, "spec": pod | {"nodeSelector": {HOSTNAME: node}}}
        spec = {"replicas": 1, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}}
        return StatefulSet, team, {"metadata": {"name": name}, "spec": spec | {"template": template}}


@asynccontextmanager
async def new_scenario(cluster: Cluster, nodes: int, folder: Path) -> AsyncIterator[Scenario]:
    async def hang(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.CancelledError):  # Python 3.11 logs a handler that is cancelled.
            await reader.read()

    async with AsyncExitStack() as stack:
        servers = {}
        for number in (each for each in _ANSWERING if each < nodes // 2):
            (home := folder / f"home-{number}").mkdir()
            servers[number] = await stack.enter_async_context(serving(home))
        with closing(await asyncio.start_server(hang, "127.0.0.1", backlog=512)) as hung:
            yield Scenario(cluster, nodes, servers, hung.sockets[0].getsockname()[1])

"""A real control plane with Node objects and no kubelets, and helpers that create objects in it and measure it."""

import asyncio
import os
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import aiohttp

from dev.control_plane import ControlPlane
from dev.demo.kubectl import Json
from dev.operator_process import Operator
from dev.paths import LOCAL
from sublet.api import GpuTrainingJob
from sublet.api.base import Resource
from sublet.cluster.client import ApiError, Client
from sublet.cluster.connection import Connection
from sublet.cluster.kinds import Namespace, Node
from sublet.cluster.pod import Pod

T = TypeVar("T")

GPU, HOSTNAME = "nvidia.com/gpu", "kubernetes.io/hostname"
_AT_ONCE = 16
_WRITE = re.compile(r'^apiserver_request_total\{(.*verb="(?:POST|PUT|PATCH|DELETE|APPLY)".*)\} (\S+)$', re.MULTILINE)
# Writes with these metric labels come from kube-scheduler or the control plane itself, and are not counted.
_NOT_A_CONTROLLERS = ('subresource="binding"', 'group="events.k8s.io"', 'resource="leases"')
_HEARTBEATS = 'resource="gpuclusters"'


class Cluster:
    """Creates objects through an API client, and follows the pods that are passed to `see_pod`."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.on_pod: list[Callable[[str, Json], None]] = []
        self.bound: set[str] = set()
        """The uids of all the pods that have ever been bound to a node."""
        self._news = asyncio.Event()
        self._background: set[asyncio.Task[Any]] = set()

    async def add_nodes(self, number: int) -> None:
        room = {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: "8"}
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        named = ({"name": f"node-{n}", "labels": {HOSTNAME: f"node-{n}"}} for n in range(number))
        await self.create_all((Node, "", {"metadata": metadata, "status": status}) for metadata in named)

    async def add_namespaces(self, names: list[str]) -> None:
        await self.create_all((Namespace, "", {"metadata": {"name": name}}) for name in names)

    async def create_all(self, objects: Iterable[tuple[type[Resource], str, Json]]) -> None:
        await each_of(objects, lambda item: self.client.create(*item))

    async def report(self, pod: Json, code: int | None = None, **status: object) -> None:
        """Writes a pod's status as a kubelet would: the pod is running or, if `code` is given, has exited with it."""
        now, first = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}", pod["spec"]["containers"][0]
        state = (
            {"running": {"startedAt": now}} if code is None else {"terminated": {"exitCode": code, "finishedAt": now}}
        )
        container = {"name": first["name"], "image": first["image"], "imageID": "", "ready": False, "restartCount": 0}
        phase = "Running" if code is None else "Failed" if code else "Succeeded"
        changes = {"status": {"phase": phase, "containerStatuses": [container | {"state": state}]} | status}
        await insist(lambda: self.client.merge(Pod, *place_of(pod), changes, "status"))

    def start(self, work: Awaitable[object]) -> None:
        self._background.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._background.discard)

    async def until_bound(self, pods: int) -> None:
        async with asyncio.timeout(900):
            while len(self.bound) < pods:
                self._news.clear()
                await self._news.wait()

    def see_pod(self, event: str, pod: Json) -> None:
        if pod["spec"].get("nodeName"):
            self.bound.add(pod["metadata"]["uid"])
        for observer in self.on_pod:
            observer(event, pod)
        self._news.set()

    def close(self) -> None:
        for task in self._background.copy():
            task.cancel()


class Rig(Cluster):
    def __init__(self, plane: ControlPlane, folder: Path, session: aiohttp.ClientSession) -> None:
        super().__init__(Client(plane.server, session))
        self.plane, self.folder, self._session = plane, folder, session
        self._operator: Operator | None = None

    async def operator(self) -> Operator:
        self._operator = await asyncio.to_thread(Operator, self.plane, self.folder)
        return self._operator

    async def add_namespaces(self, names: list[str]) -> None:
        await super().add_namespaces(names)
        for name in names:
            account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
            await asyncio.to_thread(self.plane.supervisor.wait_until, partial(self.plane.api.answers, account), account)

    async def writes(self, *, heartbeats: bool = True) -> int:
        """Returns the API server's count of the writes by clients and controllers so far, including dry runs."""
        left_out = _NOT_A_CONTROLLERS if heartbeats else (*_NOT_A_CONTROLLERS, _HEARTBEATS)
        async with self._session.get(f"{self.plane.server}/metrics") as answer:
            found = _WRITE.findall(await answer.text())
        return sum(int(float(n)) for labels, n in found if not any(other in labels for other in left_out))

    async def until_quiet(self, seconds: float = 2) -> int:
        """Waits until there has been no write but heartbeats for `seconds`, and returns the number of all writes."""
        before = -1
        while before != (before := await self.writes(heartbeats=False)):  # noqa: ASYNC110
            await asyncio.sleep(seconds)
        return await self.writes()

    async def follow(self, kind: type[Resource], observer: Callable[[str, Json], None]) -> None:
        """Passes every event of a watch to `observer`, for ever.

        When the watch expires, this lists the objects again and derives the missed events from the list.
        """
        version, known = 0, dict[str, Json]()

        def see(event: str, item: Json) -> None:
            known[uid := item["metadata"]["uid"]] = item
            if event == "DELETED":
                del known[uid]
            observer(event, item)

        while True:
            try:
                # Deletions are reported first, so that an old object ends before its replacement appears.
                if not version:
                    pages = [page async for page in self.client.pages(kind)]
                    listed = {item["metadata"]["uid"]: item for page in pages for item in page["items"]}
                    for uid in known.keys() - listed.keys():
                        see("DELETED", known[uid])
                    for item in sorted(listed.values(), key=lambda item: int(item["metadata"]["resourceVersion"])):
                        see("MODIFIED", item)
                    version = int(pages[0]["metadata"]["resourceVersion"])
                async for event, item in self.client.watch(kind, version):
                    version = int(item["metadata"]["resourceVersion"])
                    if event != "BOOKMARK":
                        see(event, item)
            except ApiError as error:
                version = 0 if error.status == 410 else version
                await asyncio.sleep(0.2)

    def close(self) -> None:
        super().close()
        if self._operator and hasattr(self._operator, "process"):
            self._operator.kill()


@asynccontextmanager
async def fresh(nodes: int) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="bench-", dir=LOCAL) as folder, ControlPlane(Path(folder)) as plane:
        async with (await Connection.load(plane.kubeconfig)).session() as session:
            rig = Rig(plane, Path(folder), session)
            try:
                await rig.add_nodes(nodes)
                rig.start(rig.follow(Pod, rig.see_pod))
                yield rig
            finally:
                rig.close()


async def each_of(items: Iterable[T], work: Callable[[T], Awaitable[object]]) -> None:
    async def drain() -> None:
        for item in remaining:
            await work(item)

    remaining = iter(items)
    await asyncio.gather(*(drain() for _ in range(_AT_ONCE)))


async def insist(request: Callable[[], Awaitable[object]]) -> None:
    """Retries a request until an outage is over.

    A permanent error is ignored, because it means that the object has changed or been deleted.
    """
    while True:
        try:
            await request()
            return
        except ApiError as error:
            if not error.transient:
                return
        await asyncio.sleep(0.5)


def place_of(item: Json) -> tuple[str, str]:
    return item["metadata"]["namespace"], item["metadata"]["name"]


def job(name: str, namespace: str = "default", **spec: object) -> tuple[type[Resource], str, Json]:
    spec = {"framework": "plain", "image": "none", "command": ["train", name]} | spec
    return GpuTrainingJob, namespace, {"metadata": {"name": name}, "spec": spec}


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(pid: int, field: str = "VmHWM") -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024

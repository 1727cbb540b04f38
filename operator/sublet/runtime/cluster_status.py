"""Keeps the GpuCluster up to date."""

import re
from collections import Counter
from datetime import datetime
from functools import partial

from sublet.api import GpuCluster
from sublet.api.autoscalers import autoscaler_in
from sublet.api.base import EPOCH
from sublet.api.cluster import HEARTBEAT, MAX_POOLS, NAME, ClusterStatus, Pool
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError, Client
from sublet.cluster.workqueue import WorkQueue
from sublet.gpus import is_gpu
from sublet.jobs.builder.pods import Images
from sublet.planner.model import Snapshot, Stay

_SHARED_STORAGE = re.compile(r"nfs|cephfs|\befs|filestore|\bfile\.csi|azure-file|lustre|\bfsx|gluster|weka|shared")


class ClusterStatusWriter:
    def __init__(self, client: Client, cache: Cache, tasks: WorkQueue, images: Images) -> None:
        self._client, self._cache, self._tasks, self._images = client, cache, tasks, images
        self._status, self._written = ClusterStatus(), ClusterStatus()
        self._written_at = EPOCH

    def observe(self, snapshot: Snapshot) -> None:
        defaults = (each for each in self._cache.storage_classes if each.is_default and each.provisions)
        default = max(defaults, key=lambda each: each.metadata.created, default=None)
        self._status = ClusterStatus(
            pools=pools(snapshot),
            gpu_type_label=snapshot.policy.gpu_type_label,
            borrowers=snapshot.policy.borrowers,
            autoscaling=snapshot.policy.autoscaling.mode,
            autoscaler=self._autoscaler(snapshot),
            default_storage_class=default.name if default else None,
            shared_by_default=bool(default and _SHARED_STORAGE.search(f"{default.name} {default.provisioner}")),
            storage_image=self._images.storage,
            storage_defaults=self._images.defaults.for_storage,
        )

    def _autoscaler(self, snapshot: Snapshot) -> str | None:
        names = {each.name for each in self._cache.autoscaler_status}
        for node in snapshot.nodes:
            names.update(node.labels, (taint.key for taint in node.taints))
        for namespace in ("kube-system", "karpenter", "cluster-autoscaler"):
            names.update(pod.name for pod in self._cache.pods_in(namespace, workers=False))
        return autoscaler_in(names)

    def beat(self, now: datetime) -> None:
        """Writes the status if a heartbeat is due, or sooner if the status has changed. Call this in every cycle."""
        due = abs(now - self._written_at) >= HEARTBEAT / (1 if self._status == self._written else 4)
        if due and self._tasks.start("the GpuCluster", partial(self._write, self._status, now), wake=False):
            self._written, self._written_at = self._status, now

    async def _write(self, status: ClusterStatus, now: datetime) -> None:
        replacement = [{"op": "add", "path": "/status", "value": status.replace(heartbeat=now).dump()}]
        try:
            await self._client.patch(GpuCluster, "", NAME, replacement, "status")
        except ApiError as error:
            if error.status != 404:
                raise
            await self._client.create(GpuCluster, "", {"metadata": {"name": NAME}})
            await self._client.patch(GpuCluster, "", NAME, replacement, "status")


def pools(snapshot: Snapshot) -> list[Pool]:
    resources = set(filter(is_gpu, {name for node in snapshot.nodes for name in node.allocatable}))
    real = (each for each in snapshot.pod_usages if not (each.foreign and each.foreign.placeholder))
    taken = [(each.node, each.requirements.requests) for each in real if each.stay is not Stay.ARRIVING]
    taken += [each for workload in snapshot.admitted_workloads for each in workload.frees.items()]
    found: dict[tuple[str, str, int, int, int], list[int | None]] = {}
    for resource in resources:
        held = Counter[str | None]()
        for name, requests in taken:
            held[name] += requests.get(resource, 0)
        for node in snapshot.nodes:
            if gpus := node.allocatable.get(resource):
                size = gpus, node.allocatable.get("cpu", 0) // 1000, node.allocatable.get("memory", 0) // 2**30
                key = resource, node.labels.get(snapshot.policy.gpu_type_label, ""), *size
                found.setdefault(key, []).append(None if node.closed else max(0, gpus - held[node.name]))
    return [
        Pool(
            gpu_resource=resource,
            gpu_type=kind,
            gpus_per_node=gpus,
            cpus_per_node=cpus,
            memory_per_node=f"{memory}Gi",
            nodes=len(free),
            unavailable_nodes=free.count(None),
            free_gpus=sum(filter(None, free)),
            most_free_on_a_node=max(filter(None, free), default=0),
        )
        for (resource, kind, gpus, cpus, memory), free in sorted(found.items())[:MAX_POOLS]
    ]

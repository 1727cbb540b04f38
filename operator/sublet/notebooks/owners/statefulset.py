"""Notebooks under a StatefulSet."""

from collections.abc import Container

from sublet.api.base import Json
from sublet.cluster.kinds import StatefulSet
from sublet.cluster.pod import Pod
from sublet.notebooks.owners.base import Identity, WouldNotReturn
from sublet.notebooks.owners.scaled import ScaledOwner, from_template, require_current


class StatefulSetOwner(ScaledOwner):
    KIND, RESOURCE = StatefulSet.KIND, StatefulSet

    @classmethod
    def identify(cls, pod: Pod) -> Identity | None:
        owner = pod.metadata.controller
        if owner and (owner.api_version, owner.kind) == (StatefulSet.API_VERSION, StatefulSet.KIND):
            ordinal = pod.name.removeprefix(f"{owner.name}-")
            if ordinal.isdecimal():
                return Identity(cls.KIND, owner.name, int(ordinal))
        return None

    async def confirm(self, pod: Pod, *, stop: bool, restarting: Container[str]) -> None:
        workload = await self._existing(StatefulSet, self.identity.name)
        spec, ordinal = workload["spec"], self.identity.ordinal or 0
        first = spec.get("ordinals", {}).get("start", 0)
        if not first <= ordinal < first + spec["replicas"]:
            raise WouldNotReturn("its StatefulSet has been scaled down")
        revision = workload.get("status", {}).get("updateRevision")
        require_current(workload, pod.metadata.labels.get("controller-revision-hash") == revision)
        if stop and spec["replicas"] != 1:
            raise WouldNotReturn("one of a StatefulSet's several replicas cannot be stopped; use action: Shrink")
        if stop and spec.get("persistentVolumeClaimRetentionPolicy", {}).get("whenScaled") == "Delete":
            raise WouldNotReturn("its StatefulSet deletes its volumes when it is scaled down; use action: Shrink")
        if spec["podManagementPolicy"] == "OrderedReady" and ordinal > first:
            await self._require_ready(range(first, ordinal), restarting)

    async def _require_ready(self, ordinals: range, restarting: Container[str]) -> None:
        """Under OrderedReady, the StatefulSet controller makes no replica while an earlier one is not ready."""
        pods = await self.deps.client.select(Pod, self.namespace, "statefulset.kubernetes.io/pod-name")
        ready = {pod["metadata"]["name"] for pod in pods if _is_ready(pod)}
        for name in (f"{self.identity.name}-{ordinal}" for ordinal in ordinals):
            if name not in ready and name not in restarting:
                raise WouldNotReturn(
                    f"its StatefulSet would wait for {name}, which is not ready; repair that pod, or use"
                    " podManagementPolicy: Parallel"
                )

    async def next_pod(self, pod: Pod | None, resource: str) -> Json:
        workload = await self._existing(StatefulSet, self.identity.name)
        made, name = from_template(workload, pod), f"{self.identity.name}-{self.identity.ordinal}"
        claims = [each["metadata"]["name"] for each in workload["spec"].get("volumeClaimTemplates", ())]
        volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": f"{claim}-{name}"}} for claim in claims]
        volumes += [volume for volume in made["spec"].get("volumes", ()) if volume["name"] not in claims]
        made["spec"]["volumes"] = volumes
        made["metadata"]["labels"] |= {
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(self.identity.ordinal),
        }
        return made


def _is_ready(pod: Json) -> bool:
    conditions = {(each["type"], each["status"]) for each in pod["status"].get("conditions", ())}
    return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]

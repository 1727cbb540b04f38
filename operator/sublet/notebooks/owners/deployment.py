"""Notebooks under a Deployment."""

from collections.abc import Container

from sublet.api.base import Json
from sublet.cluster.kinds import Deployment
from sublet.cluster.pod import Pod
from sublet.notebooks.owners.base import Identity, WouldNotReturn
from sublet.notebooks.owners.scaled import ScaledOwner, from_template, require_current

SEVERAL_REPLICAS = "its Deployment has several replicas, which cannot be told apart; use one replica or a StatefulSet"


class DeploymentOwner(ScaledOwner):
    KIND, RESOURCE = Deployment.KIND, Deployment

    @classmethod
    def identify(cls, pod: Pod) -> Identity | None:
        replica_set, digest = pod.metadata.controller, pod.metadata.labels.get("pod-template-hash")
        if replica_set and replica_set.kind == "ReplicaSet" and digest and replica_set.name.endswith(f"-{digest}"):
            return Identity(cls.KIND, replica_set.name.removesuffix(f"-{digest}"))
        return None

    async def confirm(self, pod: Pod, *, stop: bool, restarting: Container[str]) -> None:
        deployment = await self._existing(Deployment, self.identity.name)
        spec, status = deployment["spec"], deployment.get("status", {})
        if spec["replicas"] != 1:
            raise WouldNotReturn(SEVERAL_REPLICAS if spec["replicas"] else "its Deployment is scaled to zero")
        if spec.get("paused"):
            raise WouldNotReturn("its Deployment is paused; resume it with `kubectl rollout resume`")
        require_current(deployment, status.get("updatedReplicas") == status.get("replicas") == 1)

    async def next_pod(self, pod: Pod | None, resource: str) -> Json:
        deployment = await self._existing(Deployment, self.identity.name)
        return from_template(deployment, pod)

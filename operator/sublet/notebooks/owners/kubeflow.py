"""Kubeflow's v1 Notebooks. Its controller reverts any scaling, and stops a notebook by an annotation."""

from sublet import clock
from sublet.api.base import Resource
from sublet.api.names import KUBEFLOW_STOP_ANNOTATION
from sublet.cluster.kinds import KubeflowNotebook, StatefulSet
from sublet.cluster.pod import Pod
from sublet.notebooks.owners.base import Identity, Owner, WouldNotReturn


class KubeflowOwner(Owner):
    KIND, RESOURCE = KubeflowNotebook.KIND, KubeflowNotebook

    @classmethod
    def identify(cls, pod: Pod) -> Identity | None:
        owner, labels = pod.metadata.controller, pod.metadata.labels
        name = labels.get("notebook-name")
        if name and labels.get("statefulset") == name and owner and owner.kind == StatefulSet.KIND:
            return Identity(cls.KIND, name)
        return None

    def confirm(self, owner: Resource | None, *, stop: bool) -> None:
        super().confirm(owner, stop=stop)
        if owner and KUBEFLOW_STOP_ANNOTATION in owner.metadata.annotations:
            raise WouldNotReturn("its Notebook is being stopped")

    async def stop(self, pod: Pod) -> None:
        await self._annotate(clock.now().strftime("%Y-%m-%dT%H:%M:%SZ"))

    async def start(self) -> None:
        await self._annotate(None)

    async def _annotate(self, value: str | None) -> None:
        changes = {"metadata": {"annotations": {KUBEFLOW_STOP_ANNOTATION: value}}}
        await self.context.client.merge(KubeflowNotebook, self.namespace, self.identity.name, changes)

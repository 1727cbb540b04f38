"""Kubeflow's v1 Notebooks. Kubeflow's controller reverts any scaling, so they are stopped with its annotation."""

from collections.abc import Container

from sublet import clock
from sublet.api.base import Json
from sublet.api.names import KUBEFLOW_STOP_ANNOTATION
from sublet.cluster.kinds import KubeflowNotebook, StatefulSet
from sublet.cluster.pod import Pod
from sublet.notebooks.owners.base import Identity, Owner, WouldNotReturn
from sublet.notebooks.owners.statefulset import StatefulSetOwner


class KubeflowOwner(Owner):
    KIND, RESOURCE = KubeflowNotebook.KIND, KubeflowNotebook

    @classmethod
    def identify(cls, pod: Pod) -> Identity | None:
        owner, labels = pod.metadata.controller, pod.metadata.labels
        name = labels.get("notebook-name")
        if name and labels.get("statefulset") == name and owner and owner.kind == StatefulSet.KIND:
            return Identity(cls.KIND, name)
        return None

    async def confirm(self, pod: Pod, *, stop: bool, restarting: Container[str]) -> None:
        notebook = await self._existing(KubeflowNotebook, self.identity.name)
        if KUBEFLOW_STOP_ANNOTATION in notebook["metadata"].get("annotations", {}):
            raise WouldNotReturn("its Notebook is being stopped")
        await (await self._stateful_set(pod)).confirm(pod, stop=stop, restarting=restarting)

    async def next_pod(self, pod: Pod | None, resource: str) -> Json:
        return await (await self._stateful_set(pod)).next_pod(pod, resource)

    async def _stateful_set(self, pod: Pod | None) -> StatefulSetOwner:
        """Kubeflow's controller keeps a StatefulSet with one replica, which makes the pods."""
        controller = pod.metadata.controller if pod else None
        name = controller.name if controller else await self._name_of_stateful_set()
        return StatefulSetOwner(self.deps, self.namespace, Identity(StatefulSet.KIND, name, 0))

    async def _name_of_stateful_set(self) -> str:
        """It is usually the Notebook's name, but OpenShift AI generates another for a Notebook with a long name."""
        for each in map(StatefulSet.model_validate, await self.deps.client.select(StatefulSet, self.namespace)):
            if (owner := each.metadata.controller) and (owner.kind, owner.name) == (self.KIND, self.identity.name):
                return each.name
        return self.identity.name

    async def stop(self, pod: Pod) -> None:
        await self._annotate(clock.now().strftime("%Y-%m-%dT%H:%M:%SZ"))

    async def start(self) -> None:
        await self._annotate(None)

    async def _annotate(self, value: str | None) -> None:
        changes = {"metadata": {"annotations": {KUBEFLOW_STOP_ANNOTATION: value}}}
        await self.deps.client.merge(KubeflowNotebook, self.namespace, self.identity.name, changes)

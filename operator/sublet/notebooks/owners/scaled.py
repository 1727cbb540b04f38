"""What Deployments and StatefulSets share: they make pods from a template, and stop by their replica count."""

from sublet.api.base import Json
from sublet.cluster.pod import Pod
from sublet.notebooks.owners.base import Owner, WouldNotReturn

_REVISION_LABELS = ("pod-template-hash", "controller-revision-hash")


def from_template(workload: Json, pod: Pod | None) -> Json:
    """Returns the pod that a workload's controller would send to the API server. `pod` is its current pod."""
    template = workload["spec"]["template"]
    given = template.get("metadata", {})
    controller = pod.metadata.controller if pod else None
    itself = {key: workload[key] for key in ("apiVersion", "kind")}
    itself |= {key: workload["metadata"][key] for key in ("name", "uid")} | {"controller": True}
    revision = {key: value for key, value in (pod.metadata.labels if pod else {}).items() if key in _REVISION_LABELS}
    metadata = {
        "labels": given.get("labels", {}) | revision,
        "annotations": given.get("annotations", {}),
        "ownerReferences": [controller.dump() if controller else itself],
    }
    return {"metadata": metadata, "spec": template["spec"]}


def require_current(workload: Json, up_to_date: bool) -> None:
    """Refuses a restart during a rollout. A pod from another template may not start, or not load this one's save."""
    observed = workload.get("status", {}).get("observedGeneration") == workload["metadata"]["generation"]
    if not (observed and up_to_date):
        raise WouldNotReturn(
            f"its {workload['kind']} has changed since this pod was made; finish or undo the rollout, or delete the pod"
        )


class ScaledOwner(Owner):
    async def stop(self, pod: Pod) -> None:
        await self._scale(1, 0)

    async def start(self) -> None:
        await self._scale(0, 1)

    async def _scale(self, expected: int, replicas: int) -> None:
        """Scales from `expected` to `replicas`. Any other count was set by somebody else, and is left alone."""
        assert self.RESOURCE
        client, where = self.deps.client, (self.RESOURCE, self.namespace, self.identity.name)
        current = await client.get(*where)
        if current["spec"].get("replicas", 1) == expected:
            unchanged = {"resourceVersion": current["metadata"]["resourceVersion"]}
            await client.merge(*where, {"metadata": unchanged, "spec": {"replicas": replicas}}, "scale")

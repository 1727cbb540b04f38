"""JupyterHub's servers: bare pods, which only the Hub can stop and start."""

from collections.abc import Container
from dataclasses import replace

from sublet.api import names
from sublet.api.base import Json
from sublet.api.reasons import Reason
from sublet.cluster.pinning import without_pin
from sublet.cluster.pod import HUB_TOKEN_VARIABLE, Pod
from sublet.hub import Hub, HubError, HubPod, HubServer
from sublet.hub.logins import CURE, why_tabs_are_logged_out
from sublet.hub.pod_settings import settings_of
from sublet.jupyter import JupyterError, Server, has_open_tab
from sublet.kernel.reopen_sessions import SAVE_VARIABLE
from sublet.notebooks.activity.endpoint import address_of, crashing, jupyter_container, requested_by
from sublet.notebooks.owners.base import Identity, Owner, OwnerError, WouldNotReturn
from sublet.snapshot.requirements import gpus_of

# The fields that admission and kube-scheduler fill in, and that a new pod may not bring along.
_FILLED_IN = ("nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers", "schedulingGates")


class JupyterHubOwner(Owner):
    KIND = "JupyterHub"
    # The Hub gives up on a spawn after a minute.
    CAN_WAIT_AT_GATE = False
    UNTRUSTED_IDENTITY = True
    CULLS = True
    REPLACES_BY_STOPPING = True

    @classmethod
    def identify(cls, pod: Pod) -> Identity | None:
        """Anyone can write these labels and annotations, so nothing is done to a pod until the Hub has verified it."""
        annotations = pod.metadata.annotations
        user = annotations.get(names.HUB_USER_ANNOTATION)
        if user and pod.metadata.labels.get("component") == "singleuser-server" and not pod.metadata.controller:
            return Identity(cls.KIND, user, server=annotations.get(names.HUB_SERVER_ANNOTATION, ""))
        return None

    async def server(self, pod: Pod) -> Server:
        try:
            verified = await self._verify(pod)
        except HubError as error:
            raise JupyterError(str(error), Reason.HUB_CHECK_FAILED) from error
        return replace(await address_of(self.deps, pod), base_url=verified.base_url, token=verified.token)

    async def confirm(self, pod: Pod, *, stop: bool, restarting: Container[str]) -> None:
        try:
            await self._verify(pod, fresh=True)
        except HubError as error:
            raise WouldNotReturn(str(error)) from error
        raw = await self.deps.client.get(Pod, pod.namespace, pod.name)
        if (why := why_tabs_are_logged_out(raw["spec"]["containers"])) and await self._may_have_open_tab(pod):
            raise WouldNotReturn(f"a restart would log its open tab out, because {why}; close the tab, or {CURE}")

    async def _may_have_open_tab(self, pod: Pod) -> bool:
        try:
            return await has_open_tab(await self.server(pod))
        except JupyterError:
            return not crashing(pod)

    async def next_pod(self, pod: Pod | None, resource: str) -> Json | None:
        """The Hub exposes no template, so this returns the running pod without admission's known changes."""
        if pod is None:
            return None
        raw = await self.deps.client.get(Pod, pod.namespace, pod.name)
        spec = {field: value for field, value in raw["spec"].items() if field not in _FILLED_IN}
        if node := pod.metadata.annotations.get(names.PINNED_ANNOTATION):
            spec["affinity"] = without_pin(spec.get("affinity") or {}, node)
        for container in spec["containers"]:
            container["env"] = [each for each in container.get("env") or () if not _added_by_webhook(each, pod)]
        if lacking := requested_by(pod, resource) - gpus_of(pod.spec, resource):
            main = jupyter_container(pod)
            gpus = str(lacking + gpus_of(pod.spec.replace(containers=(main,), init_containers=()), resource))
            resources = spec["containers"][pod.spec.containers.index(main)].setdefault("resources", {})
            for side in ("limits", "requests"):
                resources.setdefault(side, {})[resource] = gpus
        return {"metadata": {key: raw["metadata"].get(key, {}) for key in ("labels", "annotations")}, "spec": spec}

    async def settings(self, pod: Pod, resource: str) -> Json | None:
        template = await self.next_pod(pod, resource)
        return template and settings_of(template, jupyter_container(pod).name)

    async def replace(self, pod: Pod) -> None:
        await self.stop(pod)

    async def stop(self, pod: Pod) -> None:
        who = self.identity.name, self.identity.server or ""
        with OwnerError.instead_of(HubError):
            # The Hub stops whichever pod the server has by now, so check that it is still this one.
            if await self._hub.state(*who) == "running":
                await self._verify(pod, fresh=True)
            await self._hub.stop(*who)

    async def start(self) -> None:
        with OwnerError.instead_of(HubError):
            await self._hub.start(self.identity.name, self.identity.server or "")

    @property
    def _hub(self) -> Hub:
        if hub := self.deps.hubs.get(self.namespace):
            return hub
        raise HubError("Sublet knows no JupyterHub for this namespace; an admin adds it to the chart's `jupyterhub`")

    async def _verify(self, pod: Pod, fresh: bool = False) -> HubServer:
        token = jupyter_container(pod).variable(HUB_TOKEN_VARIABLE)
        who = self.identity.name, self.identity.server or "", token.value if token else ""
        return await self._hub.verify(
            HubPod(pod.namespace, pod.name, pod.uid, pod.status.pod_ip or "", *who), fresh=fresh
        )


def _added_by_webhook(variable: Json, pod: Pod) -> bool:
    shrunk = names.REQUESTED_ANNOTATION in pod.metadata.annotations
    hides_gpus = variable == {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
    return variable["name"] == SAVE_VARIABLE or (shrunk and hides_gpus)

"""Gives a pod that Sublet makes a ResourceClaim of its own. Kubernetes deletes the claim when the pod ends."""

from collections.abc import Mapping
from typing import NamedTuple

from sublet.api import names
from sublet.api.base import Json


class DeviceRequest(NamedTuple):
    device_class: str
    devices: int
    template: str
    """The name of the ResourceClaimTemplate, which must be in the pod's namespace."""

    def template_spec(self) -> Json:
        exactly = {"deviceClassName": self.device_class, "count": self.devices}
        return {"spec": {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}}

    def add_to(self, spec: Json, container: Json) -> None:
        claim = {"name": names.DEVICE_CLAIM, "resourceClaimTemplateName": self.template}
        spec.setdefault("resourceClaims", []).append(claim)
        container["resources"].setdefault("claims", []).append({"name": names.DEVICE_CLAIM})

    @property
    def annotations(self) -> dict[str, str]:
        """They tell the planner and the commands what the pod will hold, before its claim exists."""
        return {names.DEVICES_ANNOTATION: f"{self.device_class}={self.devices}"}


def declared_devices(annotations: Mapping[str, str]) -> dict[str, int]:
    """The devices that a pod's claim asks for, by class. They are known before the claim exists."""
    device_class, _, number = annotations.get(names.DEVICES_ANNOTATION, "").partition("=")
    return {device_class: int(number)} if len(number) <= 2 and number.isdecimal() else {}

"""Adds devices to pods' requirements, and finds the allocated devices that no pod's requests account for."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from sublet.api.base import OwnerReference
from sublet.cluster.cache import Cache
from sublet.cluster.device_claims import declared_devices
from sublet.cluster.device_kinds import Consumer, ResourceClaim
from sublet.cluster.pod import Pod
from sublet.gpus import DEVICE_CLASS_RESOURCE
from sublet.planner.constraints import DEVICE_CLASS_PREFIX, NodeRule, PodRequirements, Requirement, plus
from sublet.snapshot.devices.inventory import Inventory

_QUOTA_SUFFIX = ".deviceclass.resource.k8s.io/devices"
_CLAIMS_QUOTA = "count/resourceclaims.resource.k8s.io"


def with_devices(requirements: PodRequirements, pod: Pod, inventory: Inventory) -> PodRequirements:
    """Counts a worker's claim, and any request that names a class, under the resources that the nodes offer."""
    named = {name: number for name, number in requirements.requests.items() if name.startswith(DEVICE_CLASS_RESOURCE)}
    declared = declared_devices(pod.metadata.annotations) if pod.spec.resource_claims else {}
    if not (named or declared):
        return requirements
    rest = {name: number for name, number in requirements.requests.items() if name not in named}
    in_quotas = {name + _QUOTA_SUFFIX: number for name, number in declared.items()} | {_CLAIMS_QUOTA: 1}
    by_class = plus(declared, {name.removeprefix(DEVICE_CLASS_RESOURCE): number for name, number in named.items()})
    return _asking(
        replace(requirements, requests=rest, quota_usage=plus(requirements.quota_usage, in_quotas)), by_class, inventory
    )


def with_unallocated_claims(
    requirements: PodRequirements, pod: Pod, cache: Cache, inventory: Inventory
) -> tuple[PodRequirements, bool]:
    """Adds the devices that a Pending pod's own claims ask for.

    Also returns whether the result is exact. It is not if a claim is missing or already allocated, or asks for anything
    but a number of devices of one class.
    """
    if not pod.spec.resource_claims:
        return requirements, True
    claims = [cache.resource_claims.get(pod.namespace, name) for name in pod.resource_claim_names]
    wanted, exact = Counter[str](), len(claims) == len(pod.spec.resource_claims)
    for claim in claims:
        exact &= claim is not None and not (claim.status.allocation or claim.spec.devices.constraints)
        for request in claim.spec.devices.requests if claim and not claim.status.allocation else ():
            first = request.exactly or next(iter(request.first_available), None)
            exact &= bool(request.exactly and first and first.allocation_mode == "ExactCount" and not first.selectors)
            if first and not first.admin_access:
                wanted[first.device_class_name] += max(1, first.count)
    return _asking(requirements, wanted, inventory), exact


def _asking(requirements: PodRequirements, by_class: Mapping[str, int], inventory: Inventory) -> PodRequirements:
    """Adds requests for these devices, and keeps the pod to the nodes on which their classes are counted."""
    requests, rules = requirements.requests, requirements.rules
    for name, number in by_class.items():
        requests = plus(requests, {inventory.resource_for(DEVICE_CLASS_RESOURCE + name): number})
        rules += (NodeRule(f"the DeviceClass {name}", ((Requirement(DEVICE_CLASS_PREFIX + name, "Exists"),),)),)
    return replace(requirements, requests=requests, rules=rules)


class Holding(NamedTuple):
    """Allocated devices on one node."""

    namespace: str
    node: str
    devices: Counter[str]
    pod: str | None
    """The uid of the pod that they count for. Those of a claim that several pods share count for only the first."""
    claim: ResourceClaim


def users_of(claim: ResourceClaim) -> list[Consumer | OwnerReference]:
    """The pods that a claim is reserved for, or was made for."""
    return [*claim.status.reserved_for, *(each for each in claim.metadata.owner_references if each.kind == "Pod")]


def holdings(claims: Iterable[ResourceClaim], inventory: Inventory, live: Container[str]) -> list[Holding]:
    """The devices of each pod whose uid is in `live`, and of each claim that no such pod uses."""
    found: dict[tuple[str, str], Holding] = {}
    for claim in claims:
        user = next((each.uid for each in users_of(claim) if each.uid in live), None)
        for (node, resource), number in inventory.held_by(claim).items():
            empty = Holding(claim.namespace, node, Counter(), user, claim)
            found.setdefault((user or claim.uid, node), empty).devices[resource] += number
    return list(found.values())

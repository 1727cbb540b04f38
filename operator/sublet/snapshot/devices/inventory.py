"""Works out from the DeviceClasses and ResourceSlices how many devices each node offers, and under which name.

Classes can overlap, but the planner needs each device under one resource name. So the classes are taken in order of
preference, and each that shares no device with an earlier one becomes a resource. Any other class is another name for
that resource, on the nodes where it selects the very same devices.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sublet.cluster.device_kinds import Device, DeviceClass, ResourceClaim, ResourceSlice, SliceSpec
from sublet.gpus import DEVICE_CLASS_RESOURCE, is_gpu
from sublet.snapshot.devices.selectors import UnknownSelector, selects

_Id = tuple[str, str, str]
"""A device's driver, pool and name."""


class _Published(NamedTuple):
    device: Device
    driver: str
    node: str | None
    problem: str | None
    """Why it cannot be counted, as words that follow "devices that"."""


@dataclass
class Offer:
    """What one node offers through Dynamic Resource Allocation."""

    resources: dict[str, int] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)
    """The classes whose devices are counted here, each with its resource."""
    uncounted: dict[str, str] = field(default_factory=dict)
    """By class, and by the resource of such a class, why its devices here are not counted, as a clause."""


class Inventory:
    """The devices that the ResourceSlices publish, grouped by DeviceClass and node."""

    def __init__(self, classes: Iterable[DeviceClass] = (), slices: Iterable[ResourceSlice] = ()) -> None:
        self._devices = dict(_published(slices))
        self._offers: dict[str, Offer] = defaultdict(Offer)
        self._drivers: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._resource_of: dict[_Id, str] = {}
        self.resources: dict[str, str] = {}
        """The resource under which each class's devices are counted."""
        self.problems: dict[str, str] = {}
        """Why none of a class's devices can be counted, as a clause."""
        newest_first = sorted(classes, key=lambda each: (-each.metadata.created.timestamp(), each.name))
        names = _resource_names(newest_first)
        members = {each.name: self._members(each) for each in newest_first}

        def preference(name: str) -> tuple[bool, bool, int, str]:
            return not is_gpu(names[name]), names[name].startswith(DEVICE_CLASS_RESOURCE), -len(members[name]), name

        on_nodes: dict[str, dict[str, set[_Id]]] = {}  # By resource and node, the devices that are counted.
        for name in sorted(members, key=preference):
            shared = sorted({self._resource_of[each] for each in members[name] & self._resource_of.keys()})
            resource = self.resources[name] = shared[0] if shared else names[name]
            by_node = self._by_node(name, members[name])
            if not shared:
                on_nodes[resource] = by_node
                self._resource_of |= dict.fromkeys(members[name], resource)
            for node, devices in by_node.items():
                self._add(node, name, devices, on_nodes[resource].get(node), own_resource=names[name])

    def _members(self, device_class: DeviceClass) -> set[_Id]:
        expressions = [selector.cel.expression for selector in device_class.spec.selectors]
        try:
            return {
                key
                for key, each in self._devices.items()
                if all(selects(expression, each.driver, each.device) for expression in expressions)
            }
        except UnknownSelector:
            self.problems[device_class.name] = "Sublet cannot evaluate its selectors"
            return set()

    def _by_node(self, name: str, members: Iterable[_Id]) -> dict[str, set[_Id]]:
        by_node = defaultdict(set)
        for key in members:
            if node := self._devices[key].node:
                by_node[node].add(key)
            else:
                self.problems[name] = "it has devices that belong to no single node, which Sublet cannot count"
        return {} if name in self.problems else by_node

    def _add(self, node: str, name: str, devices: set[_Id], counted: set[_Id] | None, own_resource: str) -> None:
        """Adds a class's devices to a node's offer. `counted` has the devices that its resource stands for there."""
        offer, resource = self._offers[node], self.resources[name]
        problem = next(filter(None, (self._devices[key].problem for key in sorted(devices))), None)
        if devices != counted:
            problem = problem or "are only a part of those of another class"
        if problem:
            offer.uncounted[name] = f"has devices of the DeviceClass {name} that {problem}, which Sublet cannot count"
            offer.uncounted.setdefault(own_resource, offer.uncounted[name])
        else:
            offer.resources[resource], offer.classes[name] = len(devices), resource
            self._drivers[node, resource].update(driver for driver, _, _ in devices)

    @property
    def nodes(self) -> Container[str | None]:
        """The nodes that have devices of any class."""
        return self._offers.keys()

    def offer_of(self, node: str, allocatable: Mapping[str, int]) -> Offer | None:
        """What a node offers, less the GPUs that a device plugin offers too, going by the node's `allocatable`."""
        if (offer := self._offers.get(node)) is None:
            return None
        vendors = tuple(f".{name.partition('/')[0]}" for name, amount in allocatable.items() if amount and is_gpu(name))
        twice = {
            resource
            for resource in offer.resources
            if allocatable.get(resource)
            or (is_gpu(resource) and any(f".{driver}".endswith(vendors) for driver in self._drivers[node, resource]))
        }
        why = "offers its GPUs through a device plugin too, so Sublet counts only those"
        return Offer(
            {resource: number for resource, number in offer.resources.items() if resource not in twice},
            {name: resource for name, resource in offer.classes.items() if resource not in twice},
            offer.uncounted | {name: why for name, resource in offer.classes.items() if resource in twice},
        )

    def resource_for(self, name: str) -> str:
        """The resource under which a requested resource is counted. They differ only for the names of classes."""
        return self.resources.get(name.removeprefix(DEVICE_CLASS_RESOURCE), name) if "/" in name else name

    def held_by(self, claim: ResourceClaim) -> Counter[tuple[str, str]]:
        """The devices that a claim has been allocated, by node and resource."""
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        keys = {(each.driver, each.pool, each.device) for each in results if not each.admin_access}
        return Counter(
            (self._devices[key].node or "", self._resource_of[key]) for key in keys & self._resource_of.keys()
        )


def _resource_names(newest_first: Sequence[DeviceClass]) -> dict[str, str]:
    """The resource by which a pod asks for each class. An extendedResourceName belongs to its newest class."""
    owners: dict[str | None, str] = {}
    for each in newest_first:
        owners.setdefault(each.spec.extended_resource_name, each.name)
    implicit = {each.name: DEVICE_CLASS_RESOURCE + each.name for each in newest_first}
    return implicit | {name: resource for resource, name in owners.items() if resource}


def _published(slices: Iterable[ResourceSlice]) -> Iterator[tuple[_Id, _Published]]:
    """Yields the devices that kube-scheduler would allocate: the untainted ones of each pool's newest generation."""
    pools: dict[tuple[str, str], list[SliceSpec]] = defaultdict(list)
    for each in slices:
        pools[each.spec.driver, each.spec.pool.name].append(each.spec)
    for (driver, pool), parts in pools.items():
        generation = max(part.pool.generation for part in parts)
        newest = [part for part in parts if part.pool.generation == generation]
        devices = [(part, device) for part in newest for device in part.devices]
        users = Counter(use.counter_set for _, device in devices for use in device.consumes_counters)
        for part, device in devices:
            problem = None
            if any(users[use.counter_set] > 1 for use in device.consumes_counters):
                problem = "are partitions that overlap"
            elif device.allow_multiple_allocations:
                problem = "several claims can share"
            elif len(newest) < part.pool.resource_slice_count:
                problem = "its driver has not finished publishing"
            if not any(taint.effect in ("NoSchedule", "NoExecute") for taint in device.taints):
                yield (
                    (driver, pool, device.name),
                    _Published(device, driver, device.node_name or part.node_name, problem),
                )

"""Keeps what the snapshot needs of each pod and node between cycles."""

from collections.abc import Set
from datetime import datetime
from typing import NamedTuple

from sublet.api import names
from sublet.cluster.cache import Cache
from sublet.cluster.pinning import unpinned
from sublet.cluster.pod import Pod
from sublet.cluster.store import ChangeTracker, Store
from sublet.planner.constraints import TOTAL_GPUS, PodRequirements
from sublet.planner.model import ForeignPendingPod, PendingWorkload
from sublet.snapshot.affinity import Namespaces, with_pod_rules
from sublet.snapshot.devices import claims
from sublet.snapshot.devices.inventory import Inventory
from sublet.snapshot.nodes import Nodes
from sublet.snapshot.requirements import interned, requirements_of, with_launcher_ports
from sublet.snapshot.summed_pods import SummedPods


class PendingDescription(NamedTuple):
    """The planner's forms of a Pending pod that Sublet does not manage."""

    inputs: object
    """What the forms were built from. If it changes, they are built again."""
    pending: ForeignPendingPod
    borrower: PendingWorkload | None
    """None unless the pod may borrow."""


class RequirementsCache:
    """Keeps the planner's form of each pod and node between cycles, for as long as the object is unchanged."""

    def __init__(self) -> None:
        self.nodes, self._namespaces = Nodes(), Namespaces()
        self._by_uid: dict[str, tuple[Pod, PodRequirements]] = {}
        self._next: dict[int, tuple[Pod, PodRequirements]] = {}
        """The results of `of_next`, by `id(pod)`. An entry is dropped if a whole cycle does not ask for it."""
        self._last_next = self._next
        self._tracker, self.unmanaged_pods = ChangeTracker[Pod](), SummedPods(self._namespaces)
        self.pending: dict[str, PendingDescription] = {}
        """By key, the Pending foreign pods of the latest cycle. `OtherPods` fills it anew in each cycle."""
        self.inventory, self._device_changes = Inventory(), (0, 0, False)

    def follow(self, cache: Cache, now: datetime) -> None:
        """Catches up with the changes in the cache. Call it at the start of each cycle."""
        self._follow_devices(cache)
        self.nodes.follow(cache, self.inventory, now)
        self._last_next, self._next = self._next, {}
        if self._namespaces.follow(cache.namespace_objects):
            self._last_next = {}
            self._by_uid = {uid: known for uid, known in self._by_uid.items() if not known[1].pod_rules}
            self.unmanaged_pods.read_rules_again()

    def _follow_devices(self, cache: Cache) -> None:
        changes = cache.device_classes.changes, cache.resource_slices.changes, bool(cache.why_no_devices)
        if changes != self._device_changes:
            before, self._device_changes = self.inventory, changes
            # Without the claims, every device would seem to be free.
            self.inventory = (
                Inventory() if cache.why_no_devices else Inventory(cache.device_classes, cache.resource_slices)
            )
            if self.inventory.resources != before.resources:
                self._by_uid = {}

    def of(self, pod: Pod) -> PodRequirements:
        """The requirements of an existing pod.

        A pod that has a node counts against its namespace's fair share. A bound worker's node pin is left out, because
        its next gang can run elsewhere.
        """
        known = self._by_uid.get(pod.uid)
        if known is None or known[0] is not pod:
            requirements, node = requirements_of(pod.spec), pod.spec.node_name
            requirements = unpinned(requirements, node) if node and pod.job_uid else requirements
            requirements = claims.with_devices(requirements, pod, self.inventory)
            requirements = requirements.charged(TOTAL_GPUS) if node else requirements
            known = self._by_uid[pod.uid] = pod, self.complete(interned(requirements), pod, pod.namespace)
        return known[1]

    def of_next(self, pod: Pod) -> PodRequirements:
        """The requirements of a notebook's pod as its owner would create it again, without Sublet's node pin."""
        known = self._next.get(id(pod)) or self._last_next.get(id(pod))
        if known is None:
            requirements, node = requirements_of(pod.spec), pod.metadata.annotations.get(names.PINNED_ANNOTATION)
            known = (
                pod,
                self.complete(interned(unpinned(requirements, node) if node else requirements), pod, pod.namespace),
            )
        self._next[id(pod)] = known
        return known[1]

    def complete(self, requirements: PodRequirements, pod: Pod, namespace: str) -> PodRequirements:
        """Adds to the requirements of a pod's spec the parts that depend on its labels and its namespace."""
        if pod.spec.host_network and names.JOB_LABEL in pod.metadata.labels:
            requirements = interned(with_launcher_ports(requirements))
        return with_pod_rules(requirements, pod, namespace, self._namespaces)

    def read_some(self, cache: Cache, now: datetime, pods: int) -> bool:
        """Reads up to this many changed pods ahead of the next cycle. Returns whether at least as many remain."""
        self.follow(cache, now)
        self.unmanaged(cache.pods, set(), pods)
        return self._tracker.unreported >= pods

    def unmanaged(self, pods: Store[Pod], managed: Set[str], at_most: int | None = None) -> list[Pod]:
        """The pods whose uids are not in `managed` and that are not part of a sum. Call it once in each cycle."""
        added, removed = self._tracker.diff(pods, at_most)
        for pod in removed:
            if (known := self._by_uid.get(pod.uid)) and known[0] is pod:
                del self._by_uid[pod.uid]
        return self.unmanaged_pods.update(added, removed, managed)

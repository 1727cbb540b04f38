"""Finds the pods that a pod rule selects. Most cycles have no such rules, so indexes are built on first use."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain

from sublet.planner.constraints import PodRequirements
from sublet.planner.model import GiveBackRequest, Neighbor, PendingWorkload, Snapshot, Stay
from sublet.planner.pod_rules import AntiAffinity, PodIdentity, Selector, lookup_of, namespaces_of
from sublet.planner.undo import UndoLog


class Neighbors:
    """All the pods on nodes during one cycle, including those that the plan adds and removes."""

    def __init__(self, snapshot: Snapshot, log: UndoLog) -> None:
        self._snapshot, self._log = snapshot, log
        self._booked: dict[str, list[Neighbor]] = defaultdict(list)
        self._indexes: dict[str, dict[str, dict[str, list[Neighbor]]]] = defaultdict(dict)
        """The pods by namespace, label key and label value."""

    def book(self, identity: PodIdentity, node: str, stay: Stay, sign: int) -> None:
        """Adds a pod, or removes it if `sign` is negative. The snapshot's staying pods are already counted."""
        neighbor = Neighbor(identity, node, sign * (stay is not Stay.ARRIVING), sign * (stay is not Stay.LEAVING))
        self._booked[identity.namespace].append(neighbor)
        for key, index in self._indexes[identity.namespace].items():
            _add_to(index, key, [neighbor])
        self._log.record(self._drop_last, identity)

    def _drop_last(self, identity: PodIdentity) -> None:
        """Undoes the last booking. It is at the end of every list, even in an index that was built after it."""
        self._booked[identity.namespace].pop()
        for key, index in self._indexes[identity.namespace].items():
            for value in identity.values(key):
                index[value].pop()

    def selected_by(self, selector: Selector) -> Iterator[Neighbor]:
        namespaces: Iterable[str] | None = namespaces_of(selector)
        if namespaces is None:
            namespaces = {*self._staying, *self._booked, *self._snapshot.unmanaged_pods}
        lookup = lookup_of(selector)
        for namespace in set(namespaces):
            if lookup:
                index = self._index(namespace, lookup.key)
                found: Iterable[Neighbor] = {
                    id(each): each for value in lookup.values for each in index.get(value, ())
                }.values()
            else:
                found = self._in(namespace)
            yield from (each for each in found if each.identity.matches(selector))

    def _in(self, namespace: str) -> Iterable[Neighbor]:
        unmanaged_pods = self._snapshot.unmanaged_pods.get(namespace, ())
        return chain(self._staying.get(namespace, ()), unmanaged_pods, self._booked.get(namespace, ()))

    def _index(self, namespace: str, key: str) -> dict[str, list[Neighbor]]:
        indexes = self._indexes[namespace]
        if key not in indexes:
            indexes[key] = {}
            _add_to(indexes[key], key, self._in(namespace))
        return indexes[key]

    @cached_property
    def _staying(self) -> dict[str, list[Neighbor]]:
        by_namespace: dict[str, list[Neighbor]] = defaultdict(list)
        for workload in self._snapshot.admitted_workloads:
            by_namespace[workload.namespace] += workload.neighbors
        for each in self._snapshot.pod_usages:
            if each.stay is Stay.STAYING and each.node and each.requirements.identity:
                by_namespace[each.namespace].append(Neighbor(each.requirements.identity, each.node))
        return by_namespace


def _add_to(index: dict[str, list[Neighbor]], key: str, neighbors: Iterable[Neighbor]) -> None:
    for neighbor in neighbors:
        for value in neighbor.identity.values(key):
            index.setdefault(value, []).append(neighbor)


def with_reverse_anti_affinity(snapshot: Snapshot) -> Snapshot:
    """Adds to each pod that needs placing the rules that follow from other pods' anti-affinity.

    After this, a pod that has no pod rules can be placed without looking at any other pod.
    """
    all_requirements = chain(
        (each.requirements for each in snapshot.jobs),
        (each.requirements for each in snapshot.pod_usages),
        (each.requirements for each in snapshot.foreign_pods),
        (each.shrunk for each in snapshot.lenders),
        (each.with_all_gpus for each in snapshot.give_back_requests),
        (each.requirements for each in snapshot.pending_notebooks),
    )
    rules = {
        rule
        for requirements in all_requirements
        if requirements.identity
        for rule in requirements.identity.anti_affinity
    }
    rules.update(snapshot.unmanaged_pod_rules, *(workload.anti_affinity for workload in snapshot.admitted_workloads))
    if not rules:
        return snapshot
    with_reverse_rules = _AntiAffinities(rules).applied_to

    def of_workloads(jobs: Iterable[PendingWorkload]) -> tuple[PendingWorkload, ...]:
        return tuple(
            x if (new := with_reverse_rules(x.requirements)) is x.requirements else replace(x, requirements=new)
            for x in jobs
        )

    def of_requests(requests: Iterable[GiveBackRequest]) -> tuple[GiveBackRequest, ...]:
        return tuple(replace(each, with_all_gpus=with_reverse_rules(each.with_all_gpus)) for each in requests)

    return replace(
        snapshot,
        jobs=of_workloads(snapshot.jobs),
        borrowing_pods=of_workloads(snapshot.borrowing_pods),
        foreign_pods=tuple(
            replace(each, requirements=with_reverse_rules(each.requirements)) for each in snapshot.foreign_pods
        ),
        lenders=tuple(replace(each, shrunk=with_reverse_rules(each.shrunk)) for each in snapshot.lenders),
        give_back_requests=of_requests(snapshot.give_back_requests),
        movable_notebooks=of_requests(snapshot.movable_notebooks),
        pending_notebooks=tuple(
            replace(each, requirements=with_reverse_rules(each.requirements)) for each in snapshot.pending_notebooks
        ),
    )


class _AntiAffinities:
    """Anti-affinity rules, indexed by namespace, label key and value so that each pod is compared with few of them.

    A namespace or key of None matches any.
    """

    def __init__(self, rules: Iterable[AntiAffinity]) -> None:
        self._rules: dict[str | None, dict[str | None, dict[str, list[AntiAffinity]]]] = {}
        for rule in rules:
            lookup = lookup_of(rule.selector)
            for namespace in namespaces_of(rule.selector) or (None,):
                by_value = self._rules.setdefault(namespace, {}).setdefault(lookup.key if lookup else None, {})
                for value in lookup.values if lookup else ("",):
                    by_value.setdefault(value, []).append(rule)

    def applied_to(self, requirements: PodRequirements) -> PodRequirements:
        identity = requirements.identity
        if identity is None or not (identity.namespace in self._rules or None in self._rules):
            return requirements
        found = {
            rule.reverse
            for namespace in (identity.namespace, None)
            for key, by_value in self._rules.get(namespace, {}).items()
            for value in (identity.values(key) if key else ("",))
            for rule in by_value.get(value, ())
            if identity.matches(rule.selector)
        }.difference(requirements.pod_rules)
        return (
            replace(requirements, pod_rules=(*requirements.pod_rules, *sorted(found, key=repr)))
            if found
            else requirements
        )

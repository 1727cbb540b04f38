"""Works out how a pod's volumes limit its placement. A claim here is a PersistentVolumeClaim."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from sublet.cluster.cache import Cache
from sublet.cluster.interning import shared
from sublet.cluster.kinds import PersistentVolume, PersistentVolumeClaim, StorageClass
from sublet.cluster.pod import ClaimSpec, Pod, PodSpec
from sublet.planner.constraints import (
    NODE_NAME,
    VOLUME_PREFIX,
    WHOLE_VOLUME,
    NodeRule,
    PodRequirements,
    Requirement,
    plus,
)
from sublet.planner.pod_rules import CLAIM, CLUSTER, NAMESPACE, Affinity, AntiAffinity, PodRule
from sublet.snapshot.requirements import amounts, node_rule
from sublet.snapshot.resource_quotas import CLAIM_SCOPE, claim_quota_usage

_Terms = tuple[tuple[Requirement, ...], ...]
_ANYWHERE: _Terms = ((),)
# Older volumes give their zones in labels and not in node affinity. This maps each such label to its newer name, which
# may be the only one that a node has.
_ZONE_LABELS = {
    f"{domain}.kubernetes.io/{name}": f"topology.kubernetes.io/{name}"
    for domain in ("topology", "failure-domain.beta")
    for name in ("zone", "region")
}


@dataclass
class VolumeLimits:
    rules: list[NodeRule] = field(default_factory=list)
    pod_rules: list[PodRule] = field(default_factory=list)
    requests: Counter[str] = field(default_factory=Counter)
    """The free local volumes that each pod would be bound to."""
    quota_usage: Counter[str] = field(default_factory=Counter)
    """What the claims of each pod's ephemeral volumes would take from ResourceQuotas."""
    scopes: list[tuple[str, str | None]] = field(default_factory=list)
    single_node: str | None = None
    """A claim that only one node can mount."""
    problem: str | None = None
    """Why no pod could start with these volumes."""

    def narrow(self, requirements: PodRequirements) -> PodRequirements:
        if not (self.rules or self.pod_rules or self.quota_usage):
            return requirements
        return shared(
            (*requirements.equivalence_key, self._key), lambda: self._added_to(requirements.known_as(None))
        ).known_as(requirements.identity)

    @cached_property
    def _key(self) -> Hashable:
        sizes = frozenset(self.requests.items()), frozenset(self.quota_usage.items())
        return *sizes, tuple(self.rules), tuple(self.pod_rules), tuple(self.scopes)

    def _added_to(self, requirements: PodRequirements) -> PodRequirements:
        return replace(
            requirements,
            requests=plus(requirements.requests, self.requests),
            quota_usage=plus(requirements.quota_usage, self.quota_usage),
            rules=(*requirements.rules, *self.rules),
            scopes=(*requirements.scopes, *self.scopes),
            pod_rules=(*requirements.pod_rules, *self.pod_rules),
        )


class Volumes:
    """Computes the limits of pods' volumes, and caches them for one cycle."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._known: dict[Hashable, VolumeLimits] = {}

    def limits(self, namespace: str, spec: PodSpec, pods: int, replacing: str | None = None) -> VolumeLimits:
        """The limits for this many pods that have the same volumes. The result is shared, and must not be changed.

        `replacing` is the uid of a pod or a job that will have gone before these pods start. Its ephemeral volumes go
        with it, which leaves room for the new ones.
        """
        ephemeral = {} if replacing else {volume.name: volume.ephemeral for volume in spec.volumes if volume.ephemeral}
        key = namespace, tuple(spec.claims), repr(ephemeral), pods, replacing
        if key not in self._known:
            limits = self._known[key] = VolumeLimits()
            problems = [self._add_claim(limits, namespace, name, pods, replacing) for name in spec.claims]
            problems += [
                self._add_ephemeral(limits, name, v.volume_claim_template.spec) for name, v in ephemeral.items()
            ]
            limits.problem = next(filter(None, problems), None)
        return self._known[key]

    def _add_claim(
        self, limits: VolumeLimits, namespace: str, name: str, pods: int, replacing: str | None
    ) -> str | None:
        """Adds the limits of one claim. Returns what is wrong with the claim, if anything."""
        claim = self._cache.claims.get(namespace, name)
        if claim is None or claim.metadata.deletion_timestamp:
            return f"the PersistentVolumeClaim {name} does not exist; create it"
        problem = self._add_sharing(limits, claim, pods, replacing) if claim.spec.single_node else None
        if claim.status.phase == "Lost":
            return f"the PersistentVolumeClaim {name} has lost its volume"
        if claim.spec.volume_name and claim.status.phase != "Pending":
            if volume := self._cache.volumes.get("", claim.spec.volume_name):
                limits.rules += _rules_of(f"the volume of the claim {name}", volume)
            return problem
        return problem or self._add_unbound(limits, claim, pods)

    def _add_sharing(
        self, limits: VolumeLimits, claim: PersistentVolumeClaim, pods: int, replacing: str | None
    ) -> str | None:
        """Adds the limits of a claim that only one node can mount.

        The pod rules also cover pods that do not exist yet.
        """
        limits.single_node = name = claim.name
        users = [pod for pod in self._cache.pods_mounting(claim.namespace, name) if _stays(pod, replacing)]
        if "ReadWriteOncePod" not in claim.spec.access_modes:
            limits.pod_rules.append(
                Affinity(f"the ReadWriteOnce claim {name}", _users_of(claim), NODE_NAME, claim=name)
            )
            if nodes := {pod.spec.node_name for pod in users if pod.spec.node_name}:
                limits.rules.append(_only(f"the node that has the ReadWriteOnce claim {name} mounted", nodes))
            return None
        limits.pod_rules.append(
            AntiAffinity(f"the ReadWriteOncePod claim {name}", _users_of(claim), CLUSTER, claim=name)
        )
        if pods > 1:
            return f"the claim {name} is ReadWriteOncePod, so {pods} workers cannot share it"
        return f"the claim {name} is ReadWriteOncePod, and pod {users[0].name} is using it" if users else None

    def _add_unbound(self, limits: VolumeLimits, claim: PersistentVolumeClaim, pods: int) -> str | None:
        """Adds the limits of an unbound claim.

        It will be bound near its first pod, and the other pods must reach that volume.
        """
        name, storage_class = claim.name, self._cache.storage_classes.get("", claim.spec.storage_class_name or "")
        if claim.spec.volume_name or storage_class is None or not storage_class.waits_for_a_pod:
            return f"the PersistentVolumeClaim {name} is not bound to a volume yet"
        if claim.selected_node and not claim.spec.single_node:
            return f"the volume of the PersistentVolumeClaim {name} is being provisioned"
        source = f"the volumes that the claim {name} can be bound to"
        if claim.selected_node:
            limits.rules.append(_only(source, [claim.selected_node]))
            return None
        terms = self._add_binding(limits, source, claim.spec, storage_class, pods, claim)
        if not terms:
            return f"no free volume of the StorageClass {storage_class.name} suits the PersistentVolumeClaim {name}"
        if not claim.spec.single_node and () not in terms:
            # A volume may turn out to span several domains, so a gang that fits no single one still tries.
            optional = storage_class.provisions or any(len(each.values) != 1 for term in terms for each in term)
            for key in sorted({each.key for term in terms for each in term}):
                limits.pod_rules.append(Affinity(f"the claim {name}", _users_of(claim), key, optional, claim=name))
        return None

    def _add_ephemeral(self, limits: VolumeLimits, name: str, spec: ClaimSpec) -> str | None:
        """Adds the limits of an ephemeral volume, for which each pod gets a claim of its own."""
        if spec.storage_class_name is None:
            defaults = (each for each in self._cache.storage_classes if each.is_default)
            newest = max(defaults, key=lambda each: each.metadata.created, default=None)
            spec = spec.replace(storage_class_name=newest.name if newest else "")
        limits.quota_usage.update(claim_quota_usage(spec))
        limits.scopes.append((CLAIM_SCOPE, spec.volume_attributes_class_name or None))
        storage_class = self._cache.storage_classes.get("", spec.storage_class_name or "")
        if self._add_binding(limits, f"the volumes that its ephemeral volume {name} can get", spec, storage_class, 1):
            return None
        if storage_class:
            return f"no free volume of the StorageClass {storage_class.name} suits its ephemeral volume {name}"
        missing = f"the StorageClass {spec.storage_class_name} does not exist" if spec.storage_class_name else ""
        return f"its ephemeral volume {name} cannot be provisioned: {missing or 'it has no StorageClass'}"

    def _add_binding(
        self,
        limits: VolumeLimits,
        source: str,
        spec: ClaimSpec,
        storage_class: StorageClass | None,
        pods: int,
        claim: PersistentVolumeClaim | None = None,
    ) -> _Terms:
        """Keeps pods to the nodes on which a claim could be bound or provisioned, and returns the terms for those."""
        provisioned = _topologies(storage_class) if storage_class and storage_class.provisions else ()
        if provisioned == _ANYWHERE:
            return _ANYWHERE
        size = amounts(spec.resources.requests)["storage"]
        fitting = [each for each in self._by_class[spec.storage_class_name or ""] if _fits(each, spec, size)]
        kept = [each for each in fitting if claim and each.is_kept_for(claim)]
        volumes = kept or [each for each in fitting if each.free and _is_wanted(each, spec)]
        terms = tuple(dict.fromkeys(term for volume in volumes for term in _terms_of(volume)))
        terms += () if kept else provisioned
        limits.rules.append(NodeRule(source, terms))
        if storage_class and not (storage_class.provisions or kept) and all(each.hostname for each in volumes):
            limits.requests[VOLUME_PREFIX + storage_class.name] += WHOLE_VOLUME // pods
        return terms

    @cached_property
    def _by_class(self) -> dict[str, list[PersistentVolume]]:
        by_class = defaultdict(list)
        for volume in self._cache.volumes:
            if not volume.metadata.deletion_timestamp:
                by_class[volume.spec.storage_class_name].append(volume)
        return by_class


def _stays(pod: Pod, replacing: str | None) -> bool:
    replaced = replacing is not None and replacing in (pod.uid, pod.job_uid)
    return bool(pod.spec.node_name) and not pod.ended and not replaced


def _fits(volume: PersistentVolume, spec: ClaimSpec, size: int) -> bool:
    return volume.spec.volume_mode == spec.volume_mode and amounts(volume.spec.capacity)["storage"] >= size


def _is_wanted(volume: PersistentVolume, spec: ClaimSpec) -> bool:
    selected = spec.selector is None or spec.selector.matches(volume.metadata.labels)
    return selected and set(spec.access_modes) <= set(volume.spec.access_modes)


def _terms_of(volume: PersistentVolume) -> _Terms:
    required = volume.spec.node_affinity.required
    return node_rule("", required).terms if required else _ANYWHERE


def _topologies(storage_class: StorageClass) -> _Terms:
    terms = (term.match_label_expressions for term in storage_class.allowed_topologies)
    return tuple(tuple(Requirement(r.key, "In", r.values) for r in term) for term in terms if term) or _ANYWHERE


def _rules_of(source: str, volume: PersistentVolume) -> Sequence[NodeRule]:
    rules = [NodeRule(source, terms)] if (terms := _terms_of(volume)) != _ANYWHERE else []
    for label, newer in _ZONE_LABELS.items():
        if label in volume.metadata.labels:
            zones = tuple(volume.metadata.labels[label].split("__"))
            by_newer = Requirement(label, "DoesNotExist"), Requirement(newer, "In", zones)
            in_no_zone = tuple(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS)
            rules.append(NodeRule(source, ((Requirement(label, "In", zones),), by_newer, in_no_zone)))
    return rules


def _only(source: str, nodes: Iterable[str]) -> NodeRule:
    return NodeRule(source, ((Requirement(NODE_NAME, "In", tuple(sorted(nodes))),),))


def _users_of(claim: PersistentVolumeClaim) -> tuple[Requirement, ...]:
    return Requirement(NAMESPACE, "In", (claim.namespace,)), Requirement(CLAIM, "In", (claim.name,))

"""Converts a pod's affinity, anti-affinity and hard topology spread constraints to the planner's pod rules."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from sublet.api.selector import LabelSelector
from sublet.cluster.kinds import Namespace
from sublet.cluster.pod import Pod, PodTerm, SpreadConstraint
from sublet.cluster.store import Store
from sublet.planner.constraints import NodeRule, PodRequirements, Requirement
from sublet.planner.pod_rules import NAMESPACE, Affinity, AntiAffinity, PodIdentity, PodRule, Selector, TopologySpread

# The planner reads this many terms of each kind. Any beyond them are left to kube-scheduler.
MAX_TERMS = 64
_NOBODY: Selector = (Requirement(NAMESPACE, "In", ()),)


class Namespaces:
    """Finds the namespaces that a namespaceSelector selects."""

    def __init__(self) -> None:
        self._labels: dict[str, Mapping[str, str]] = {}
        self._changes = 0

    def follow(self, store: Store[Namespace]) -> bool:
        """Reads the namespaces' labels again.

        Returns True if they have changed, so that earlier answers may be wrong.
        """
        if store.changes == self._changes:
            return False
        before, self._changes = self._labels, store.changes
        self._labels = {each.name: each.metadata.labels for each in store}
        return before != self._labels

    def selected_by(self, selector: LabelSelector) -> list[str]:
        return [name for name, labels in self._labels.items() if selector.matches(labels)]


def identity_of(pod: Pod, namespace: str, namespaces: Namespaces) -> PodIdentity:
    terms = pod.spec.affinity.pod_anti_affinity.required[:MAX_TERMS]
    anti_affinity = (
        AntiAffinity("its pod anti-affinity", _selector(t, pod, namespace, namespaces), t.topology_key) for t in terms
    )
    return PodIdentity(namespace, pod.metadata.labels, frozenset(pod.spec.claims) or (), tuple(anti_affinity))


def with_pod_rules(requirements: PodRequirements, pod: Pod, namespace: str, namespaces: Namespaces) -> PodRequirements:
    """Adds a pod's identity and pod rules to its requirements.

    `requirements` must not yet have the node rules of the pod's volumes, because topology spread ignores those.
    """
    identity = identity_of(pod, namespace, namespaces)
    terms = pod.spec.affinity.pod_affinity.required[:MAX_TERMS]
    spreads = [c for c in pod.spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"][:MAX_TERMS]
    if not (terms or spreads or identity.anti_affinity):
        return requirements.known_as(identity)
    # kube-scheduler looks for pods that meet all the terms of an affinity at once.
    wanted = tuple(each for term in terms for each in _selector(term, pod, namespace, namespaces))
    keys = dict.fromkeys(term.topology_key for term in terms)
    pod_rules: list[PodRule] = [Affinity("its pod affinity", wanted, key) for key in keys]
    labelled = _labelled("its topology spread constraints", [each.topology_key for each in spreads])
    pod_rules += (_spread(each, requirements, labelled, pod, namespace) for each in spreads)
    rules = (*requirements.rules, *_labelled("its pod affinity", list(keys)), *labelled)
    return replace(requirements, rules=rules, pod_rules=(*pod_rules, *identity.anti_affinity), identity=identity)


def _labelled(source: str, keys: list[str]) -> tuple[NodeRule, ...]:
    term = tuple(Requirement(key, "Exists") for key in keys)
    return (NodeRule(f"the topology keys of {source}", (term,)),) if keys else ()


def _spread(
    given: SpreadConstraint, requirements: PodRequirements, labelled: tuple[NodeRule, ...], pod: Pod, namespace: str
) -> TopologySpread:
    labels = tuple(_label_requirements(given, pod.metadata.labels))
    honors_affinity = given.node_affinity_policy == "Honor"
    return TopologySpread(
        "its topology spread constraint",
        # In a spread constraint, an empty selector counts no pods.
        (Requirement(NAMESPACE, "In", (namespace,)), *labels) if labels else _NOBODY,
        given.topology_key,
        max_skew=given.max_skew,
        min_domains=given.min_domains,
        node_rules=(*requirements.rules, *labelled) if honors_affinity else labelled,
        tolerations=requirements.tolerations if given.node_taints_policy == "Honor" else None,
        binds_pinned=not honors_affinity,
    )


def _selector(term: PodTerm, pod: Pod, namespace: str, namespaces: Namespaces) -> Selector:
    if term.label_selector is None:
        return _NOBODY
    labels, others = tuple(_label_requirements(term, pod.metadata.labels)), term.namespace_selector
    if others is None:
        return Requirement(NAMESPACE, "In", term.namespaces or (namespace,)), *labels
    if not (others.match_labels or others.match_expressions):
        return labels
    return Requirement(NAMESPACE, "In", tuple(sorted({*term.namespaces, *namespaces.selected_by(others)}))), *labels


def _label_requirements(term: PodTerm, labels: Mapping[str, str]) -> Iterator[Requirement]:
    """Yields a term's label requirements, with matchLabelKeys and mismatchLabelKeys resolved from the pod's labels.

    The API server has already merged them into the selector, but jobs share dry runs, so those values may be another
    job's.
    """
    if term.label_selector is None:
        return
    own = dict.fromkeys(term.match_label_keys, "In") | dict.fromkeys(term.mismatch_label_keys, "NotIn")
    yield from (Requirement(key, operator, (labels[key],)) for key, operator in own.items() if key in labels)
    yield from (Requirement(key, "In", (value,)) for key, value in (term.label_selector.match_labels or {}).items())
    for each in term.label_selector.match_expressions or ():
        if own.get(each.key) != each.operator:
            yield Requirement(each.key, each.operator, tuple(each.values or ()))

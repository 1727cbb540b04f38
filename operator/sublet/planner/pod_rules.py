"""Rules that place a pod by where other pods are: affinity, anti-affinity, topology spread and shared claims."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sublet.planner.constraints import Node, NodeRule, Requirement, Toleration, untolerated

# A selector can use these keys as well as a pod's labels. They cannot clash, because no label's name has a colon.
NAMESPACE, CLAIM, ANTI_AFFINITY = "pod:namespace", "pod:claim", "pod:repels"

CLUSTER = ""
"""The topology key that puts all nodes in one domain. With NODE_NAME, each node is a domain of its own."""

Selector = tuple[Requirement, ...]
"""Selects the pods that meet all its requirements. Their operators are In, NotIn, Exists and DoesNotExist."""


@dataclass(frozen=True)
class PodRule:
    source: str = field(compare=False)
    """Where the rule comes from, for messages, such as "its pod affinity"."""
    selector: Selector
    key: str
    """The node label whose values are the domains."""
    claim: str = field(default="", kw_only=True)
    """If the rule comes from a PersistentVolumeClaim, the name of that claim. The rule selects the pods that use it."""


@dataclass(frozen=True)
class Affinity(PodRule):
    """The pod must share a domain with a selected pod.

    If no pod is selected and the pod matches its own selector, it may be the first, in any domain.
    """

    optional: bool = False
    """If True, the rule is ignored for a gang that is too large for every single domain."""


@dataclass(frozen=True)
class AntiAffinity(PodRule):
    """The pod must not share a domain with a selected pod."""

    @cached_property
    def name(self) -> str:
        return repr((self.selector, self.key))

    @cached_property
    def reverse(self) -> "AntiAffinity":
        """The rule for the pods that this one selects, because anti-affinity applies in both directions."""
        return AntiAffinity("another pod's anti-affinity", (Requirement(ANTI_AFFINITY, "In", (self.name,)),), self.key)


@dataclass(frozen=True)
class TopologySpread(PodRule):
    """No domain may get more than `max_skew` selected pods above the domain that has fewest."""

    max_skew: int = 1
    min_domains: int = 1
    """If there are fewer domains than this, the emptiest domain is taken to have no pods."""
    node_rules: tuple[NodeRule, ...] = ()
    """Only the nodes that meet these make up the domains."""
    tolerations: tuple[Toleration, ...] | None = None
    """If given, nodes with other taints are left out too."""
    binds_pinned: bool = False
    """True if kube-scheduler applies the rule even to a pod that is pinned to one node."""

    def includes(self, node: Node) -> bool:
        tainted = self.tolerations is not None and untolerated(node, self.tolerations)
        return not tainted and all(rule.matches(node) for rule in self.node_rules)


@dataclass(frozen=True, slots=True)
class PodIdentity:
    """What other pods' rules can see of a pod."""

    namespace: str
    labels: Mapping[str, str] = field(default_factory=dict)
    claims: Collection[str] = ()
    anti_affinity: tuple[AntiAffinity, ...] = ()
    """The pod's required anti-affinity."""

    def values(self, key: str) -> Collection[str]:
        if key in self.labels:
            return (self.labels[key],)
        if key == CLAIM:
            return self.claims
        if key == ANTI_AFFINITY:
            return [rule.name for rule in self.anti_affinity]
        return (self.namespace,) if key == NAMESPACE else ()

    def matches(self, selector: Selector) -> bool:
        for requirement in selector:
            values = self.values(requirement.key)
            listed = requirement.operator in ("In", "NotIn")
            found = any(value in values for value in requirement.values) if listed else bool(values)
            if found != (requirement.operator in ("In", "Exists")):
                return False
        return True


def namespaces_of(selector: Selector) -> tuple[str, ...] | None:
    """The namespaces to which a selector is limited, or None if it does not list any."""
    return next((each.values for each in selector if each.key == NAMESPACE and each.operator == "In"), None)


def lookup_of(selector: Selector) -> Requirement | None:
    """An `In` requirement of the selector, whose values can be used to look up pods in an index."""
    return next((each for each in selector if each.key != NAMESPACE and each.operator == "In"), None)

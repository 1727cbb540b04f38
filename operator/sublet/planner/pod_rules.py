"""Rules that place a pod by where other pods are: affinity, anti-affinity, topology spread and shared claims."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sublet.planner.constraints import Node, NodeRule, Requirement, Toleration, untolerated

# A selector can ask for these beside a pod's labels. No label's name holds a colon.
NAMESPACE, CLAIM, ANTI_AFFINITY = "pod:namespace", "pod:claim", "pod:repels"

CLUSTER = ""
"""As a topology key, it puts all nodes in one domain. NODE_NAME makes each node a domain."""

Selector = tuple[Requirement, ...]
"""It selects the pods that meet all its requirements. Their operators are In, NotIn, Exists and DoesNotExist."""


@dataclass(frozen=True)
class PodRule:
    source: str = field(compare=False)
    """Where it comes from, for messages: "its pod affinity"."""
    selector: Selector
    key: str
    """The node label whose values are the domains."""
    claim: str = field(default="", kw_only=True)
    """The claim whose users it selects, if it comes from one."""


@dataclass(frozen=True)
class Affinity(PodRule):
    """The pod must share a domain with a selected pod. If there is none and it selects itself, it can be the first."""

    optional: bool = False
    """It does not bind a gang that is too large for every domain."""


@dataclass(frozen=True)
class AntiAffinity(PodRule):
    """The pod must not share a domain with a selected pod."""

    @cached_property
    def name(self) -> str:
        return repr((self.selector, self.key))

    @cached_property
    def reverse(self) -> "AntiAffinity":
        """Anti-affinity works both ways. This is the rule that it lays on the pods that it selects."""
        return AntiAffinity("another pod's anti-affinity", (Requirement(ANTI_AFFINITY, "In", (self.name,)),), self.key)


@dataclass(frozen=True)
class TopologySpread(PodRule):
    """No domain may get more than `max_skew` selected pods above the domain that has fewest."""

    max_skew: int = 1
    min_domains: int = 1
    """With fewer domains than this, the fewest is taken as zero."""
    node_rules: tuple[NodeRule, ...] = ()
    """Only the nodes that meet these make up the domains."""
    tolerations: tuple[Toleration, ...] | None = None
    """If given, nodes with other taints are left out too."""
    binds_pinned: bool = False
    """kube-scheduler applies it even to a pod that is pinned to one node."""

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
    """Its required anti-affinity."""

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
    """The only namespaces in which it can select a pod. None if it has no such list."""
    return next((each.values for each in selector if each.key == NAMESPACE and each.operator == "In"), None)


def lookup_of(selector: Selector) -> Requirement | None:
    """A requirement by whose values the pods that it may select can be looked up."""
    return next((each for each in selector if each.key != NAMESPACE and each.operator == "In"), None)

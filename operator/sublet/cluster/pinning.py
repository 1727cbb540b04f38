"""Ties a pod to the node that the planner chose. kube-scheduler still checks it and binds it."""

import copy
from dataclasses import replace

from sublet.api.base import Json
from sublet.planner.constraints import NODE_NAME, PodRequirements, Requirement

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def pinned(affinity: Json | None, node: str) -> Json:
    """Returns a copy of a pod's affinity that allows only this node."""
    affinity = copy.deepcopy(affinity or {})
    required = _section(_section(affinity, "nodeAffinity"), _REQUIRED)
    required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{}]
    for term in required["nodeSelectorTerms"]:
        term["matchFields"] = [*(term.get("matchFields") or ()), {"key": NODE_NAME, "operator": "In", "values": [node]}]
    return affinity


def pin(spec: Json, node: str) -> None:
    """Narrows the spec of a pod that is yet to be created to one node.

    kube-scheduler then sees that node as the only domain of a spread constraint, and with `minDomains` it would refuse
    all but `maxSkew` pods there. The planner has applied `minDomains` to the real domains.
    """
    spec["affinity"] = pinned(spec.get("affinity"), node)
    for constraint in spec.get("topologySpreadConstraints") or ():
        if constraint.get("nodeAffinityPolicy") != "Ignore":
            constraint.pop("minDomains", None)


def unpinned(requirements: PodRequirements, node: str) -> PodRequirements:
    """Returns the requirements that a pinned pod had before it was pinned."""
    added = Requirement(NODE_NAME, "In", (node,))
    rules = (
        replace(rule, terms=tuple(term[:-1] if term[-1:] == (added,) else term for term in rule.terms))
        for rule in requirements.rules
    )
    return replace(requirements, rules=tuple(rules))


def without_pin(affinity: Json, node: str) -> Json:
    """Undoes `pinned`."""
    affinity = copy.deepcopy(affinity)
    node_affinity, added = _section(affinity, "nodeAffinity"), {"key": NODE_NAME, "operator": "In", "values": [node]}
    terms = node_affinity.get(_REQUIRED, {}).get("nodeSelectorTerms", [])
    for term in terms:
        if rest := [field for field in term.pop("matchFields", None) or () if field != added]:
            term["matchFields"] = rest
    if not any(terms):  # An empty term would match no node.
        node_affinity.pop(_REQUIRED, None)
    return affinity


def _section(parent: Json, key: str) -> Json:
    section: Json = parent.get(key) or {}
    parent[key] = section
    return section

"""The pods with which Sublet asks an autoscaler for nodes. Each has the shape of one worker."""

import hashlib
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import chain, islice, product

from sublet.api import names
from sublet.api.base import INT32_MAX, Json, Resource
from sublet.cluster.cache import Cache
from sublet.cluster.device_claims import DeviceRequest
from sublet.cluster.inert_pods import inert_pod
from sublet.cluster.pod import Pod
from sublet.planner.constraints import (
    DEVICE_CLASS_PREFIX,
    HOSTNAME,
    NODE_NAME,
    NODE_SELECTOR,
    PodRequirements,
    plus,
    requestable,
)
from sublet.planner.model import Layout, PendingWorkload, RequestProgress
from sublet.planner.pod_rules import CLUSTER, Affinity, AntiAffinity, TopologySpread

PRIORITY = -1
"""Below every ordinary pod, and above -10, under which the cluster autoscaler adds no nodes."""
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_MOST_TERMS = 64
# If the operator dies, its placeholders end by themselves this long after their request would have been given up.
_OUTLIVE_BY = timedelta(minutes=5)


def name_prefix(job: PendingWorkload) -> str:
    """What the names of a workload's placeholders begin with. It changes whenever their shape does."""
    return f"sublet-placeholder-{_digest_of(job)}-"


def name_of(job: PendingWorkload, index: int) -> str:
    return f"{name_prefix(job)}{index}"


def _digest_of(job: PendingWorkload) -> str:
    return _digest(repr((job.key, job.shape)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _workers_in_each(job: PendingWorkload) -> int:
    """A gang that is confined to one node has one placeholder, as large as all its workers."""
    return job.workers if job.confined_by else 1


def device_request(job: PendingWorkload) -> DeviceRequest | None:
    """What each placeholder claims. All that claim the same share a template, so there are few of them."""
    if not (job.device_class and job.gpus_per_worker):
        return None
    devices = job.gpus_per_worker * _workers_in_each(job)
    return DeviceRequest(job.device_class, devices, f"sublet-placeholder-{_digest(job.device_class)}-{devices}")


def placeholder_pod(
    job: PendingWorkload, index: int, since: datetime, image: str, priority_class: str, owner: Resource
) -> Json:
    requests, claim = plus({}, requestable(job.requirements.requests), _workers_in_each(job)), device_request(job)
    if claim:
        del requests[job.gpu_resource]
    pod, group = inert_pod(name_of(job, index), requests, image, priority_class, owner), _digest_of(job)
    # A worker's memory request may be less than Python needs, and a placeholder that is killed keeps no room.
    resources = pod["spec"]["containers"][0]["resources"]
    resources["limits"] = {name: limit for name, limit in resources["limits"].items() if name not in ("cpu", "memory")}
    pod["metadata"]["labels"][names.PLACEHOLDER_LABEL] = group
    pod["metadata"]["annotations"] = {
        names.ASKER_ANNOTATION: job.key,
        names.ASKED_ANNOTATION: since.isoformat(),
        **names.NO_CONSOLIDATION,
    }
    spec = pod["spec"]
    if claim:
        claim.add_to(spec, spec["containers"][0])
        pod["metadata"]["annotations"] |= claim.annotations
    spec["activeDeadlineSeconds"] = min(INT32_MAX, int((job.awaits_nodes_for + _OUTLIVE_BY).total_seconds()))
    spec["tolerations"] = [
        {"key": each.key, "effect": each.effect}
        | ({"operator": "Exists"} if each.value is None else {"value": each.value})
        for each in job.requirements.tolerations
    ]
    _add_node_rules(spec, job.requirements)
    _add_rules_among_workers(spec, job, {"matchLabels": {names.PLACEHOLDER_LABEL: group}})
    return pod


def _add_node_rules(spec: Json, requirements: PodRequirements) -> None:
    """Copies the worker's selectors, and those of its volumes. Karpenter refuses a pod that names any node."""
    others = [rule.terms for rule in requirements.rules if rule.source != NODE_SELECTOR]
    selectors = (rule.terms[0] for rule in requirements.rules if rule.source == NODE_SELECTOR)
    spec["nodeSelector"] = {each.key: each.values[0] for each in chain.from_iterable(selectors)}
    terms = []
    for combination in islice(product(*others), _MOST_TERMS):
        term = list(chain.from_iterable(combination))
        if not any(each.names_nodes for each in term):
            kept = (each for each in term if each.key not in (NODE_NAME, HOSTNAME))
            kept = (each for each in kept if not each.key.startswith(DEVICE_CLASS_PREFIX))  # The claim says that.
            terms.append([{"key": each.key, "operator": each.operator, "values": list(each.values)} for each in kept])
    if terms and all(terms):
        required = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
        spec["affinity"] = {"nodeAffinity": {_REQUIRED: required}}


def _add_rules_among_workers(spec: Json, job: PendingWorkload, siblings: Json) -> None:
    """Makes the placeholders keep apart, or together, as the workers would."""

    def require(kind: str, key: str) -> None:
        terms = spec.setdefault("affinity", {}).setdefault(kind, {}).setdefault(_REQUIRED, [])
        terms.append({"labelSelector": siblings, "topologyKey": HOSTNAME if key == NODE_NAME else key})

    if job.layout is Layout.ONE_PER_NODE:
        require("podAntiAffinity", HOSTNAME)
    identity, spread = job.requirements.identity, dict[str, int]()
    for rule in job.requirements.pod_rules:
        if rule.claim or rule.key == CLUSTER or not (identity and identity.matches(rule.selector)):
            continue
        if isinstance(rule, TopologySpread):
            spread[rule.key] = rule.max_skew
        elif isinstance(rule, AntiAffinity | Affinity):
            require("podAffinity" if isinstance(rule, Affinity) else "podAntiAffinity", rule.key)
    spec["topologySpreadConstraints"] = [
        {"labelSelector": siblings, "topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"}
        for key, skew in spread.items()
    ]


def by_asker(cache: Cache) -> dict[str, list[Pod]]:
    """The placeholders that are not being deleted, by the key of the workload that they ask for."""
    groups = defaultdict(list)
    for pod in cache.placeholders:
        if not pod.terminating:
            groups[pod.metadata.annotations.get(names.ASKER_ANNOTATION, "")].append(pod)
    return groups


def asked_since(pod: Pod) -> datetime:
    """When the request began. That can be before this pod was made, if it replaces one that was preempted."""
    try:
        return min(datetime.fromisoformat(pod.metadata.annotations[names.ASKED_ANNOTATION]), pod.metadata.created)
    except (KeyError, TypeError, ValueError):
        return pod.metadata.created


def progress(cache: Cache) -> dict[str, RequestProgress]:
    """The state of each workload's placeholders, by the workload's key."""
    found = {}
    for key, pods in by_asker(cache).items():
        since = min(map(asked_since, pods)).replace(microsecond=0)  # A node's creation time is in whole seconds.
        nodes = [node for pod in pods if not pod.ended and (node := cache.nodes.get("", pod.spec.node_name or ""))]
        found[key] = RequestProgress(len(nodes), tuple(n.name for n in nodes if n.metadata.created >= since))
    return found

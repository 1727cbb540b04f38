"""Decides which blocked jobs and claims ask a node autoscaler for room, and which nodes could be given up."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace
from functools import cached_property

from sublet.api.reasons import Reason
from sublet.planner import wait_messages
from sublet.planner.admission import Admission
from sublet.planner.constraints import (
    DEVICE_CLASS_PREFIX,
    HOSTNAME,
    NODE_NAME,
    VOLUME_PREFIX,
    Resources,
    gpus_in,
    plus,
)
from sublet.planner.model import Horizon, NodeRequest, PendingWorkload, Plan, RequestProgress, Snapshot, Stay, Wait
from sublet.planner.placement import slots_in
from sublet.planner.pod_rules import Affinity
from sublet.text import count

_SOON = Horizon.AFTER_TERMINATIONS


class NodeRequests:
    """Writes the requests for nodes into the plan during one cycle.

    Workloads ask in the order of the queue. Once one would exceed `maxGpus`, no workload behind it asks.
    """

    def __init__(self, snapshot: Snapshot, admission: Admission, plan: Plan) -> None:
        self._snapshot, self._admission, self._capacity, self._plan = snapshot, admission, admission.capacity, plan
        self._policy = snapshot.policy.autoscaling
        self._gpus_asked = 0
        """The GPUs of the requests so far, including the one that did not fit within `maxGpus`."""
        self._quota_usage: dict[str, Resources] = defaultdict(dict)
        """What the workloads that have asked will take from each namespace's quotas."""

    def ask(self, job: PendingWorkload) -> bool:
        """Asks for the room that a blocked workload lacks, if new nodes would let it start. Returns whether it did."""
        if not self._policy.enabled or self._gpus_asked > self._policy.max_gpus:
            return False
        if not (job.may_disturb and (job.ready or job.key in self._snapshot.node_requests)):
            return False
        usage = plus(self._quota_usage[job.namespace], self._capacity.quotas.quota_usage_of(job))
        if self._capacity.quotas.shortfall(job.namespace, usage, _SOON):
            return False
        if job.shape in self._snapshot.failed_requests or self._why_futile(job):
            return False
        pods = self._placeholders_for(job)
        gpus = _gpus_of(job, job.workers if job.confined_by else pods)
        if gpus > self._policy.max_gpus:
            return False  # This request could never be made, so it does not stop those behind it.
        self._gpus_asked += gpus
        if self._gpus_asked > self._policy.max_gpus:
            return False
        self._quota_usage[job.namespace] = usage
        self._plan.node_requests[job.key] = NodeRequest(job, pods)
        self._keep_new_nodes(job)
        return True

    def explain(self, job: PendingWorkload, wait: Wait) -> Wait:
        """Adds to a blocked workload's reason what has become of its request for nodes."""
        if not self._policy.enabled or wait.reason == Reason.QUOTA_EXCEEDED:
            return wait
        never_fits, needs = wait.reason == Reason.DOES_NOT_FIT, wait_messages.needs(job)
        if request := self._plan.node_requests.get(job.key):
            bound = min(request.pods, self._progress_of(job).bound)
            placed = f"{bound} of its {count(request.pods, 'placeholder')} {'has' if bound == 1 else 'have'} a node"
            return replace(
                wait, reason=Reason.WAITING_FOR_NODES, message=f"{needs}; it is waiting for new nodes: {placed}"
            )
        if failed := self._snapshot.failed_requests.get(job.shape):
            story = f"{failed.problem}, so the request was withdrawn until {failed.retry:%Y-%m-%dT%H:%M:%SZ}"
            if never_fits and failed.nothing_came:
                return replace(wait, message=f"{wait.message}; {story}")
            return replace(wait, reason=Reason.NODES_UNAVAILABLE, message=f"{needs}; {story}")
        if not never_fits:
            return wait
        if short := self._capacity.quotas.shortfall_of(job, _SOON):
            return Wait(Reason.QUOTA_EXCEEDED, wait_messages.over_quota(short), quota_key=short.key)
        if why := self._why_futile(job) or self._why_too_large(job):
            return replace(wait, message=f"{wait.message}; it asks for no new nodes, because {why}")
        message = f"{needs}; it will ask for new nodes in its turn, within its quotas and policy.autoscaling.maxGpus"
        return replace(wait, reason=Reason.WAITING_IN_QUEUE, message=message)

    @cached_property
    def unused_nodes(self) -> Set[str]:
        """The GPU nodes that an autoscaler could remove if the idle notebooks that have lent all their GPUs left."""
        if not self._policy.enabled:
            return set()
        capacity = self._capacity
        movable = {(each.namespace, f"notebook {each.name}") for each in self._snapshot.movable_notebooks}
        return {
            name
            for name, node in capacity.nodes.items()
            if gpus_in(node.allocatable) and gpus_in(capacity.room(node, _SOON)) == gpus_in(node.allocatable)
            if not capacity.gangs_on(name)
            if not any(
                (each.doing and (each.namespace, each.title) not in movable)
                or each.stay is Stay.ARRIVING
                or each.foreign
                for each in capacity.pod_usages.get(name, ())
            )
        }

    def _progress_of(self, job: PendingWorkload) -> RequestProgress:
        return self._snapshot.node_requests.get(job.key, RequestProgress())

    def _placeholders_for(self, job: PendingWorkload) -> int:
        """How many placeholders a workload needs. A gang that is confined to one node has a single large one."""
        if job.confined_by:
            return 1
        # Placeholders take free GPUs by themselves, but they cannot take those that would be borrowed.
        lacking = job.workers - self._borrowable(job)
        # If that many have a node and the workload is still blocked, something keeps it from borrowing the rest.
        return lacking if lacking > self._progress_of(job).bound else job.workers

    def _why_too_large(self, job: PendingWorkload) -> str | None:
        limit = self._policy.max_gpus
        over = _gpus_of(job, job.workers) > limit
        return f"it needs more than policy.autoscaling.maxGpus ({limit})" if over else None

    def _why_futile(self, job: PendingWorkload) -> str | None:
        """Why no new node could take the workload's pods, as a clause."""
        requirements = job.requirements
        for rule in requirements.rules:
            classes = {each.key for term in rule.terms for each in term if each.key.startswith(DEVICE_CLASS_PREFIX)}
            if classes - {f"{DEVICE_CLASS_PREFIX}{job.device_class}"}:
                return "a placeholder can ask for the devices of a DeviceClass only through spec.gpuDeviceClass"
            if all(any(each.names_nodes for each in term) for term in rule.terms):
                return f"{rule.source} ties it to existing nodes"
        for pod_rule in requirements.pod_rules:
            on_one_node = (
                isinstance(pod_rule, Affinity) and not pod_rule.optional and pod_rule.key in (NODE_NAME, HOSTNAME)
            )
            if on_one_node and sum(each.soon for each in self._capacity.neighbors.selected_by(pod_rule.selector)) > 0:
                return f"{pod_rule.source} ties it to existing nodes"
        if any(name.startswith(VOLUME_PREFIX) for name in requirements.requests):
            return "it needs a local volume"
        return None

    def _borrowable(self, job: PendingWorkload) -> int:
        """For how many more workers there would be room if every idle notebook lent."""
        capacity, nodes = self._capacity, self._capacity.eligible_nodes(job.requirements)
        freed: dict[str, Resources] = defaultdict(dict)
        for lender in self._admission.candidates.lenders_for(job):
            for name in lender.frees.keys() & nodes.keys():
                freed[name] = plus(freed[name], lender.frees[name])
        capacity.steps.spend(len(freed))
        rooms = {name: capacity.room(nodes[name], _SOON) for name in freed}
        gains = (
            slots_in(job, name, plus(room, freed[name])) - slots_in(job, name, room) for name, room in rooms.items()
        )
        return max(0, sum(gains))

    def _keep_new_nodes(self, job: PendingWorkload) -> None:
        """Keeps the workloads behind this one off the nodes that have come for it."""
        capacity = self._capacity
        for name in self._progress_of(job).new_nodes:
            if name in capacity.nodes and capacity.slots(capacity.nodes[name], job.requirements, _SOON):
                for resource, amount in job.requirements.requests.items():
                    capacity.withhold(name, resource, amount)


def _gpus_of(job: PendingWorkload, workers: int) -> int:
    """What these workers count for against `maxGpus`. A worker that has no GPU counts as one."""
    return max(1, job.gpus_per_worker) * workers

"""The planner's decisions about Pending pods that Sublet does not manage, and that may borrow from idle notebooks."""

from collections import Counter
from dataclasses import replace

from sublet.api.reasons import Reason
from sublet.planner import wait_messages
from sublet.planner.admission import Admission, Assignment
from sublet.planner.constraints import NON_PREEMPTIBLE_GPUS, gpus_in
from sublet.planner.explainer import Explainer
from sublet.planner.model import Horizon, PendingWorkload, Plan, Snapshot, Wait
from sublet.planner.placement import place
from sublet.planner.preemption.search import PreemptionTargets
from sublet.planner.quotas import Shortfall


class BorrowingPods:
    """Admits the pods that may borrow. Each takes its turn like a job, but preempts nothing and reserves nothing."""

    def __init__(self, snapshot: Snapshot, admission: Admission, plan: Plan) -> None:
        self._admission, self._capacity, self._plan = admission, admission.capacity, plan
        self._borrowers = snapshot.borrowers
        self._pending = {each.key: each for each in snapshot.foreign_pods}
        self._has_devices = bool(snapshot.borrowing_pods) and any(node.by_claims for node in snapshot.nodes)
        self._running = Counter[str]()
        """The GPUs that each namespace's foreign pods hold. Sublet cannot preempt them."""
        for each in snapshot.pod_usages if snapshot.borrowing_pods else ():
            if each.foreign and not each.foreign.placeholder:
                self._running[each.namespace] += gpus_in(each.requirements.requests)

    def admit(self, pod: PendingWorkload) -> bool:
        """Books room for a pod if idle notebooks can make it, or have made it. Returns whether it did."""
        admission, capacity = self._admission, self._capacity
        # kube-scheduler knows neither caps nor reservations. If the pod fits, then no loan could help it.
        if nodes := place(capacity, replace(pod, requirements=replace(pod.requirements, quota_usage={})), Horizon.NOW):
            capacity.log.put(self._plan.nominated_nodes, pod.key, nodes[0])
            if pod.key in self._borrowers:
                admission.book(pod, Assignment(PreemptionTargets(nodes), True, ()))
            return pod.key in self._borrowers
        if self._over_cap(pod):
            return False
        if awaited := admission.holds.awaited_nodes:
            pod = replace(pod, requirements=pod.requirements.barred("the nodes that no claim waits for", awaited))
        with capacity.log.trial():
            self._ignore_its_equals(pod)
            assignment = admission.find_assignment(pod)
        if assignment:
            admission.book(pod, assignment)
            admission.answer(pod, assignment)
        return assignment is not None

    def why_blocked(self, pod: PendingWorkload, explainer: Explainer) -> Wait:
        if short := self._over_cap(pod):
            return Wait(Reason.QUOTA_EXCEEDED, wait_messages.at_cap(short).message)
        return explainer.why_blocked(pod)

    def _over_cap(self, pod: PendingWorkload) -> Shortfall | None:
        running = self._running[pod.namespace]
        usage = {NON_PREEMPTIBLE_GPUS: running + pod.gpus}
        short = self._capacity.quotas.shortfall(pod.namespace, usage, Horizon.AFTER_TERMINATIONS)
        return short and replace(short, needed=pod.gpus, left=max(0, short.left - running))

    def _ignore_its_equals(self, pod: PendingWorkload) -> None:
        """Where no hold applies, kube-scheduler may give the room to another copy of the pod, which serves as well."""
        if (own := self._pending.get(pod.key)) and (not own.respects_holds or self._has_devices):
            kind = own.namespace, own.priority, own.requirements.equivalence_key
            pending = self._capacity.foreign_pods
            self._capacity.steps.spend(len(pending) // 8)
            self._capacity.set_foreign_pods(
                [each for each in pending if (each.namespace, each.priority, each.requirements.equivalence_key) != kind]
            )
            self._admission.candidates.reconsider()

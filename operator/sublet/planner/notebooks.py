"""The planner's decisions about notebooks: claims, new pods, caps and give-backs."""

from collections.abc import Container, Hashable, Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from math import inf

from sublet.planner import wait_messages
from sublet.planner.admission import Admission
from sublet.planner.autoscaling import NodeRequests
from sublet.planner.constraints import PodRequirements, gpus_in, is_cap, plus
from sublet.planner.demand import Demand
from sublet.planner.explainer import Explainer
from sublet.planner.foreign_pods import displacing_pod, wants_claim_of
from sublet.planner.model import (
    DEFERRED,
    AdmittedWorkload,
    ForeignPendingPod,
    GiveBackRequest,
    Horizon,
    Lender,
    PendingNotebook,
    PendingWorkload,
    Plan,
    PodUsage,
    Resize,
    Stay,
    Wait,
)
from sublet.planner.placement import allowed_slots, free_slots, reserved_quota_allows
from sublet.planner.reservation import Proposal


class NotebookPlanner:
    """Decides for notebooks during one cycle, and writes the answers into the plan."""

    def __init__(self, admission: Admission, node_requests: NodeRequests, plan: Plan, explain: bool) -> None:
        self._admission, self._capacity, self._plan, self._explain = admission, admission.capacity, plan, explain
        self._log, self._node_requests = admission.capacity.log, node_requests

    def claim(self, request: GiveBackRequest) -> bool:
        """Finds or makes room for a notebook whose user has claimed its GPUs back. Returns whether it did.

        The notebook saves its variables before anyone is disturbed for it, and restarts only once its room is free.
        """
        if (given := self._give_back(request)) or request.passive:
            return given and self._hold_return(request)
        admission, foreign_pod = self._admission, self._displacing_pod(request)
        workload = self._as_workload(request, foreign_pod)
        with self._log.trial():
            self._capacity.remove(request.namespace, request.node, request.requirements)
            assignment = admission.find_assignment(workload)
            if assignment is None:
                proposal = admission.reservations.propose(workload) if request.preempts else Proposal()
                admission.reservations.keep(proposal)  # the explanation mentions the reservation
                blocked = self._block_claim(workload, foreign_pod)
        if assignment is None:
            admission.reservations.keep(proposal)
            self._await_lent_gpus(request)
            self._log.put(self._plan.waiting, request.key, blocked)
            return False
        node = assignment.targets.nodes[0]
        until = self._vacated_by(node, assignment.targets.victims)
        wait = admission.make_room(workload, assignment) or wait_messages.awaiting_exits()
        self._book_restart(request, node)
        self._log.put(self._plan.waiting, request.key, replace(wait, until=until))
        # A stopped notebook has nothing to save.
        if request.node:
            self._log.put(self._plan.notebooks, request.key, Resize(request.with_all_gpus, node, restart=False))
        return True

    def _block_claim(self, claim: PendingWorkload, foreign_pod: ForeignPendingPod | None) -> Wait:
        """Returns why a claim has found no room, and asks for a node if one would help."""
        if foreign_pod:
            return wait_messages.would_lose_its_place(claim, foreign_pod)
        until = self._free_by(claim) if self._explain else None
        wait = self._why_blocked(claim)
        self._node_requests.ask(claim)
        return replace(self._node_requests.explain(claim, wait), until=until)

    def _await_lent_gpus(self, request: GiveBackRequest) -> None:
        for node, loans in self._capacity.loans.items():
            if gpus := sum(loan.gpus for loan in loans if loan.key == request.key):
                self._admission.holds.await_gpus(request.key, node, {request.gpu_resource: gpus}, request.priority)

    def _hold_return(self, request: GiveBackRequest) -> bool:
        """Protects the room that `_give_back` has found. The notebook does not restart until that is in force."""
        resize, priority = self._plan.notebooks[request.key], _hold_priority(request)
        if isinstance(resize, Resize) and not request.passive:
            requests = resize.requirements.requests
            if not self._admission.holds.protect(request.key, resize.node, requests, priority, claim=request.claimed):
                resize = replace(resize, restart=False)
            # A stopped notebook has nothing to save, and would start at once.
            self._log.put(self._plan.notebooks, request.key, resize if resize.restart or request.node else DEFERRED)
        return True

    def _free_by(self, claim: PendingWorkload) -> datetime | None:
        """The latest time at which a blocked claim will have room, going by deadlines and minimum run times."""
        if self._capacity.quotas.shortfall_of(claim, Horizon.EMPTY_CLUSTER):
            return None
        soonest = self._admission.reservations.soonest(claim)
        # If this estimate sees no obstacle, the claim is blocked by something that has no known end.
        if soonest is None or not self._capacity.now.timestamp() < soonest.until < inf:
            return None
        gangs = [each for each in self._capacity.admitted_workloads.values() if soonest.nodes.keys() & each.frees]
        grace = max((each.grace for each in gangs if each.preemptible or each.ends_by), default=timedelta(0))
        return datetime.fromtimestamp(soonest.until, UTC) + grace

    def _vacated_by(self, node: str, victims: Iterable[AdmittedWorkload]) -> datetime:
        now = self._capacity.now
        stopping = (each.gone_by for each in self._capacity.pod_usages.get(node, ()) if each.gone_by)
        return max([now, *stopping, *(now + victim.grace for victim in victims)])

    def give_back_what_is_left(
        self, requests: Iterable[GiveBackRequest], movable: Iterable[GiveBackRequest], demand: Demand
    ) -> None:
        """Returns free GPUs that no work wants to notebooks that have not claimed them.

        If one notebook finds no room, equivalent notebooks are skipped, unless their own node has the GPUs free.
        Under an autoscaler, no GPUs go back on a node that has no other use, unless the notebook cannot leave it. If
        it can, it is moved to a node without GPUs, so that the autoscaler can remove its node.
        """
        refused: set[Hashable] = set()
        unused = self._node_requests.unused_nodes
        with_gpus = {name for name, node in self._capacity.nodes.items() if unused and gpus_in(node.allocatable)}
        leaving = {each.key: each for each in movable if each.node in unused and self._could_move(each, with_gpus)}
        for request in requests:
            wanted = set[str]() if request.passive else demand.wanted_nodes(request.gpu_resource)
            if unused and not request.passive:
                wanted = wanted | (unused if request.key in leaving else unused - {request.node})
            if request.key in self._plan.notebooks or len(wanted) == len(self._capacity.nodes):
                continue
            quotas = self._capacity.quotas.is_limited(request.namespace) and request.namespace
            like = (
                quotas,
                request.passive,
                request.gpu_resource,
                request.requirements.equivalence_key,
                request.with_all_gpus.equivalence_key,
            )
            at_home = self._could_grow_in_place(request)
            if (at_home or like not in refused) and not self._give_back(request, wanted):
                refused.add(like)
            elif request.key in self._plan.notebooks:
                # The room that this notebook leaves may suit one that was refused.
                refused.clear()
                leaving.pop(request.key, None)
                self._keep_if_settled(request, demand.has_settled(request.key, request.settling))
        for request in leaving.values():
            if request.key not in self._plan.notebooks and self._give_back(request, with_gpus):
                self._keep_if_settled(request, demand.has_settled(f"{request.key} leaves", request.settling))

    def _keep_if_settled(self, request: GiveBackRequest, settled: bool) -> None:
        """Keeps a notebook's resize in the plan only if its room has been spare for long enough."""
        if settled:
            self._hold_return(request)
        else:
            self._log.delete(self._plan.notebooks, request.key)

    def _could_move(self, request: GiveBackRequest, barred: Container[str]) -> bool:
        """Whether a notebook could restart on a node that is not in `barred`. This changes nothing."""
        if self._capacity.policy.paused or request.key in self._plan.waiting:
            return False
        with self._log.trial():
            return request.key not in self._plan.notebooks and self._give_back(request, barred)

    def _could_grow_in_place(self, request: GiveBackRequest) -> bool:
        resource = request.gpu_resource
        lacks = request.with_all_gpus.requests.get(resource, 0) - request.requirements.requests.get(resource, 0)
        return lacks <= 0 or request.node in self._capacity.with_room(resource, lacks)

    def _displacing_pod(self, request: GiveBackRequest) -> ForeignPendingPod | None:
        """Finds a Pending pod that would take the notebook's place if it were restarted on its current node."""
        capacity = self._capacity
        if not capacity.foreign_pods or (node := capacity.nodes.get(request.node or "")) is None:
            return None
        room = plus(capacity.room(node, Horizon.AFTER_TERMINATIONS), request.requirements.requests)
        return displacing_pod(
            capacity, node, room, [request.requirements], [request.with_all_gpus], _hold_priority(request)
        )

    def _give_back(self, request: GiveBackRequest, wanted: Container[str] = ()) -> bool:
        """Gives a notebook its GPUs back if they are free now, on its own node if possible. Returns whether it did.

        The nodes in `wanted` are left to other work. For a notebook that has not claimed, the room of placeholders is
        the last resort, and it restarts once they have gone. A claim gets that room in the way that a job does.
        """
        if request.key in self._plan.notebooks:
            return True
        capacity, workload = self._capacity, self._as_workload(request, self._displacing_pod(request))
        respected = self._admission.reservations.against(request.namespace)
        with self._log.trial(), self._admission.candidates.bounds.applied_to(workload):
            capacity.remove(request.namespace, request.node, request.requirements)
            if capacity.quotas.shortfall_of(workload, Horizon.NOW) or not reserved_quota_allows(
                capacity, workload, respected
            ):
                return False

            def homes_at(when: Horizon) -> list[str]:
                slots = allowed_slots(capacity, workload, when, free_slots(capacity, workload, when, respected))
                return [name for name in slots if name not in wanted]

            homes, placeholders = homes_at(Horizon.NOW), self._admission.holds.placeholders
            restart = request.saved and bool(homes)
            if placeholders and not homes and (request.passive or not request.claimed):
                homes = [name for name in homes_at(Horizon.AFTER_TERMINATIONS) if name in placeholders]
        if not homes:
            return False
        free = {name: capacity.room(capacity.nodes[name], Horizon.NOW).get(request.gpu_resource, 0) for name in homes}
        home = min(homes, key=lambda name: (name != request.node, free[name], name))
        if not request.passive:
            self._book_restart(request, home)
            capacity.protect_arrival(
                home, request.with_all_gpus, request.requirements if home == request.node else None
            )
            self._admission.reservations.count(workload, (home,), respected)
        self._log.put(self._plan.notebooks, request.key, Resize(request.with_all_gpus, home, restart))
        return True

    def _book_restart(self, request: GiveBackRequest, node: str) -> None:
        arrival = PodUsage(request.namespace, f"notebook {request.name}", request.with_all_gpus, node, Stay.ARRIVING)
        self._capacity.replace(request.namespace, request.node, request.requirements, arrival)
        self._capacity.end_loans_of(request.key)
        self._admission.candidates.withdraw(request.key)

    def reclaim_excess(self, lender: Lender) -> None:
        """Takes from an idle notebook the GPUs that exceed a cap, or that it must give up even if no job waits."""
        headroom = self._capacity.quotas.headroom(
            lender.namespace, lender.requirements.quota_usage, Horizon.AFTER_TERMINATIONS
        )
        gpus = max([lender.must_give_up, *(-room for key, room in headroom.items() if is_cap(key))])
        candidates = self._admission.candidates
        if gpus > 0 and candidates.can_lend(lender):
            trimmed = lender.lending(candidates.least_loan(lender, gpus))
            candidates.take(trimmed)
            restart = self._admission.hold_for(trimmed) and lender.saved
            self._log.put(self._plan.notebooks, lender.key, Resize(trimmed.shrunk, lender.node, restart))

    def admit_pending(self, pending: PendingNotebook) -> bool:
        """Decides whether a new notebook pod may pass its scheduling gate, and makes room for it if it needs that.

        A pod for which there is no room is still handed to kube-scheduler, so that an autoscaler can see it.
        Returns False if room was sought for the pod and none was found.
        """
        caps = PodRequirements({}, {key: gpus for key, gpus in pending.requirements.quota_usage.items() if is_cap(key)})
        found, wait = True, None
        if not pending.gated:
            found, wait = self._nominate(pending, PodRequirements({}, {}))
            if wait:
                self._log.put(self._plan.waiting, pending.key, wait)
            return found
        if short := self._capacity.quotas.shortfall(pending.namespace, caps.quota_usage, Horizon.NOW):
            wait = wait_messages.at_cap(short)
        elif pending.can_wait_at_gate and self._could_take_promised_gpus(pending):
            found, wait = self._nominate(pending, caps)
        else:
            self._capacity.add(PodUsage(pending.namespace, "notebook", caps, None))
        self._log.put(self._plan.pending_notebooks, pending.key, wait)
        return found

    def _nominate(self, pending: PendingNotebook, caps: PodRequirements) -> tuple[bool, Wait | None]:
        """Finds or makes room for a pending pod. Returns whether it did, and what the pod waits for, if anything.

        The pod exists, so its ResourceQuotas already count it, and only `caps` are charged.
        """
        admission, capacity = self._admission, self._capacity
        requirements = replace(pending.requirements, quota_usage=caps.quota_usage)
        where = pending.key, pending.namespace, pending.name, pending.created
        workload = PendingWorkload(
            *where,
            1,
            requirements,
            pending.gpu_resource,
            priority=pending.priority,
            preempts=pending.guaranteed,
            notebook=True,
        )
        with self._log.trial() as trial:
            self._stop_competing(pending)
            if (assignment := admission.find_assignment(workload)) is None:
                return False, self._why_blocked(workload)
            trial.commit()
        node, wait = assignment.targets.nodes[0], admission.make_room(workload, assignment)
        capacity.add(PodUsage(pending.namespace, workload.title, requirements, node, Stay.ARRIVING))
        if wait is None:
            capacity.protect_arrival(node, requirements)
            self._log.put(self._plan.nominated_nodes, pending.key, node)
        return True, wait

    def _stop_competing(self, pending: PendingNotebook) -> None:
        """Takes a notebook's pod out of the Pending pods that could take the room that is being made for it."""
        foreign_pods = self._capacity.foreign_pods
        others = [pod for pod in foreign_pods if (pod.namespace, pod.name) != (pending.namespace, pending.name)]
        if len(others) < len(foreign_pods):
            self._capacity.set_foreign_pods(others)
            self._admission.candidates.reconsider()

    def _could_take_promised_gpus(self, pending: PendingNotebook) -> bool:
        """Whether kube-scheduler, which knows nothing of Sublet's promises, could give the pod promised GPUs."""
        resource, capacity = pending.gpu_resource, self._capacity
        promised = {
            node
            for key in self._plan.jobs
            if key in capacity.admitted_workloads
            for node in capacity.admitted_workloads[key].frees
        }
        return pending.requirements.requests.get(resource, 0) > 0 and any(
            name in promised
            or any(
                o.stay is Stay.ARRIVING and o.requirements.requests.get(resource)
                for o in capacity.pod_usages.get(name, ())
            )
            for name in capacity.eligible_nodes(pending.requirements)
        )

    def _why_blocked(self, workload: PendingWorkload) -> Wait:
        admission = self._admission
        if not self._explain:
            return wait_messages.behind_others(workload)
        return Explainer(self._capacity, admission.candidates, admission.reservations).why_blocked(workload)

    def _as_workload(self, request: GiveBackRequest, foreign_pod: ForeignPendingPod | None) -> PendingWorkload:
        """Describes the notebook's next pod as a workload to place.

        If `foreign_pod` would take its place during a restart, the notebook must move to another node. If that pod
        waits for the notebook's ReadWriteOncePod claim, no node is safe.
        """
        requirements = request.with_all_gpus
        if foreign_pod and request.node:
            unsafe = self._capacity.nodes if wants_claim_of(foreign_pod, request.requirements) else [request.node]
            requirements = requirements.barred("the nodes that are safe from Pending pods", unsafe)
        where = request.key, request.namespace, request.name, request.lent_since
        return PendingWorkload(
            *where,
            1,
            requirements,
            request.gpu_resource,
            dry_run_fresh=request.saved,
            priority=request.priority,
            preempts=request.preempts,
            notebook=True,
            home=request.node,
        )


def _hold_priority(request: GiveBackRequest) -> int | None:
    """GPUs that nobody has claimed are not held against Pending pods, which have more use for them."""
    return request.priority if request.claimed else None

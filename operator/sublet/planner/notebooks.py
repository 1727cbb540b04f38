"""The planner's decisions about notebooks: claims, new pods, caps and give-backs."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable
from dataclasses import replace

from sublet.planner import reasons
from sublet.planner.admission import Admission
from sublet.planner.constraints import PodRequirements, is_cap, plus
from sublet.planner.explainer import Explainer
from sublet.planner.foreign_pods import usurper, wants_claim_of
from sublet.planner.model import (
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
from sublet.planner.placement import allowed_slots, free_slots, within


class Notebooks:
    """Good for one cycle."""

    def __init__(self, admission: Admission, plan: Plan, explain: bool) -> None:
        self._admission, self._capacity, self._plan, self._explain = admission, admission.capacity, plan, explain

    def claim(self, give_back_request: GiveBackRequest) -> None:
        """Its variables are saved before anybody is disturbed for it, and it restarts only once its room is free."""
        if self.give_back(give_back_request) or give_back_request.passive:
            return
        admission, foreign_pod = self._admission, self._usurper(give_back_request)
        job = self._as_job(give_back_request, foreign_pod)
        with self._capacity.without(
            give_back_request.namespace, give_back_request.node, give_back_request.requirements
        ):
            way = admission.find_way(job)
            if way is None:
                if give_back_request.preempts:
                    admission.reservations.offer(job)
                wait = reasons.would_lose_its_place(job, foreign_pod) if foreign_pod else self._why_blocked(job)
                self._plan.waiting[give_back_request.key] = wait
                return
            wait = admission.make_room(job, way) or reasons.awaiting_exits()
        self._expect(give_back_request, way.room.nodes[0])
        self._plan.waiting[give_back_request.key] = wait
        if give_back_request.node:  # a stopped one has nothing to save
            self._plan.notebooks[give_back_request.key] = Resize(
                give_back_request.whole, way.room.nodes[0], restart=False
            )

    def give_back_what_is_left(self, give_back_requests: Iterable[GiveBackRequest]) -> None:
        """One that finds no room answers for all those like it, but for the room on their own nodes."""
        refused: set[Hashable] = set()
        for give_back_request in give_back_requests:
            quotas = self._capacity.quotas.is_limited(give_back_request.namespace) and give_back_request.namespace
            like = (
                quotas,
                give_back_request.gpu_resource,
                give_back_request.requirements.equivalence_key,
                give_back_request.whole.equivalence_key,
            )
            at_home = self._could_grow_in_place(give_back_request)
            if (at_home or like not in refused) and not self.give_back(give_back_request):
                refused.add(like)
            elif give_back_request.key in self._plan.notebooks:
                refused.clear()  # the room that it leaves may suit another

    def _could_grow_in_place(self, give_back_request: GiveBackRequest) -> bool:
        resource = give_back_request.gpu_resource
        lacks = give_back_request.whole.requests.get(resource, 0) - give_back_request.requirements.requests.get(
            resource, 0
        )
        return lacks <= 0 or give_back_request.node in self._capacity.with_room(resource, lacks)

    def _usurper(self, give_back_request: GiveBackRequest) -> ForeignPendingPod | None:
        """A Pending pod that would take its place, if it were restarted on the node where it is."""
        capacity = self._capacity
        if not capacity.foreign_pods or (node := capacity.nodes.get(give_back_request.node or "")) is None:
            return None
        room = plus(capacity.room(node, Horizon.AFTER_TERMINATIONS), give_back_request.requirements.requests)
        return usurper(capacity, node, room, [give_back_request.requirements], [give_back_request.whole])

    def give_back(self, give_back_request: GiveBackRequest) -> bool:
        if give_back_request.key in self._plan.notebooks:
            return True
        capacity, job = self._capacity, self._as_job(give_back_request, self._usurper(give_back_request))
        holds = self._admission.reservations.against(give_back_request.namespace)
        with capacity.without(give_back_request.namespace, give_back_request.node, give_back_request.requirements):
            if capacity.quotas.shortfall_of(job, Horizon.NOW) or not within(capacity, job, holds):
                return False
            homes = allowed_slots(capacity, job, Horizon.NOW, free_slots(capacity, job, Horizon.NOW, holds))
        if not homes:
            return False
        free = {
            name: capacity.room(capacity.nodes[name], Horizon.NOW).get(give_back_request.gpu_resource, 0)
            for name in homes
        }
        home = min(homes, key=lambda name: (name != give_back_request.node, free[name], name))
        if not give_back_request.passive:
            self._expect(give_back_request, home)
            capacity.secure(
                home,
                give_back_request.whole,
                give_back_request.requirements if home == give_back_request.node else None,
            )
            self._admission.reservations.count(job, (home,), holds)
        self._plan.notebooks[give_back_request.key] = Resize(
            give_back_request.whole, home, restart=give_back_request.saved
        )
        return True

    def _expect(self, give_back_request: GiveBackRequest, node: str) -> None:
        arrival = PodUsage(
            give_back_request.namespace,
            f"notebook {give_back_request.name}",
            give_back_request.whole,
            node,
            Stay.ARRIVING,
        )
        self._capacity.replace(
            give_back_request.namespace, give_back_request.node, give_back_request.requirements, arrival
        )
        self._admission.sources.withdraw(give_back_request.key)

    def trim(self, lender: Lender) -> None:
        headroom = self._capacity.quotas.headroom(
            lender.namespace, lender.requirements.quota_usage, Horizon.AFTER_TERMINATIONS
        )
        gpus = max([lender.surrenders, *(-room for key, room in headroom.items() if is_cap(key))])
        sources = self._admission.sources
        if gpus > 0 and sources.can_lend(lender):
            # It gives up more than that if a pod that kept the rest would not be placed.
            gpus += bisect_left(range(gpus, lender.gpus), True, key=lambda n: not sources.hindrance(lender.lending(n)))
            trimmed = lender.lending(gpus)
            sources.take(trimmed)
            self._plan.notebooks[lender.key] = Resize(trimmed.shrunk, lender.node, restart=lender.saved)

    def let_in(self, pending_notebook: PendingNotebook) -> None:
        """A pod that has no room goes to kube-scheduler all the same, so that an autoscaler can see it."""
        caps = PodRequirements(
            {}, {key: gpus for key, gpus in pending_notebook.requirements.quota_usage.items() if is_cap(key)}
        )
        if not pending_notebook.gated:
            self._seat(pending_notebook, PodRequirements({}, {}))
        elif short := self._capacity.quotas.shortfall(pending_notebook.namespace, caps.quota_usage, Horizon.NOW):
            self._plan.pending_notebooks[pending_notebook.key] = reasons.at_cap(short)
        elif pending_notebook.patient and self._could_take_promised_gpus(pending_notebook):
            self._seat(pending_notebook, caps)
            self._plan.pending_notebooks[pending_notebook.key] = self._plan.waiting.pop(pending_notebook.key, None)
        else:
            self._capacity.add(PodUsage(pending_notebook.namespace, "notebook", caps, None))
            self._plan.pending_notebooks[pending_notebook.key] = None

    def _seat(self, pending_notebook: PendingNotebook, caps: PodRequirements) -> None:
        """Makes room for a pod that exists, and so has been charged to its ResourceQuotas."""
        admission, capacity = self._admission, self._capacity
        requirements = replace(pending_notebook.requirements, quota_usage=caps.quota_usage)
        where = pending_notebook.key, pending_notebook.namespace, pending_notebook.name, pending_notebook.created
        job = PendingWorkload(
            *where, 1, requirements, pending_notebook.gpu_resource, preempts=pending_notebook.guaranteed, notebook=True
        )
        foreign_pods = capacity.foreign_pods
        self._set_foreign_pods(
            [
                foreign_pod
                for foreign_pod in foreign_pods
                if (foreign_pod.namespace, foreign_pod.name) != (job.namespace, job.name)
            ]
        )
        if (way := admission.find_way(job)) is None:
            self._plan.waiting[pending_notebook.key] = self._why_blocked(job)
            self._set_foreign_pods(foreign_pods)
            return
        wait = admission.make_room(job, way)
        capacity.add(PodUsage(pending_notebook.namespace, job.title, requirements, way.room.nodes[0], Stay.ARRIVING))
        if wait:
            self._plan.waiting[pending_notebook.key] = wait
        else:
            capacity.secure(way.room.nodes[0], requirements)
            self._plan.nominated_nodes[pending_notebook.key] = way.room.nodes[0]

    def _set_foreign_pods(self, foreign_pods: list[ForeignPendingPod]) -> None:
        if len(foreign_pods) != len(self._capacity.foreign_pods):
            self._capacity.set_foreign_pods(foreign_pods)
            self._admission.sources.reconsider()

    def _could_take_promised_gpus(self, pending_notebook: PendingNotebook) -> bool:
        """kube-scheduler knows nothing of promises, and could put it anywhere."""
        resource, capacity = pending_notebook.gpu_resource, self._capacity
        promised = {
            node
            for key in self._plan.jobs
            if key in capacity.admitted_workloads
            for node in capacity.admitted_workloads[key].frees
        }
        return pending_notebook.requirements.requests.get(resource, 0) > 0 and any(
            name in promised
            or any(
                o.stay is Stay.ARRIVING and o.requirements.requests.get(resource)
                for o in capacity.pod_usages.get(name, ())
            )
            for name in capacity.open_to(pending_notebook.requirements)
        )

    def _why_blocked(self, job: PendingWorkload) -> Wait:
        admission = self._admission
        if not self._explain:
            return reasons.behind_others(job)
        return Explainer(self._capacity, admission.sources, admission.reservations).why_blocked(job)

    def _as_job(self, give_back_request: GiveBackRequest, foreign_pod: ForeignPendingPod | None) -> PendingWorkload:
        """`rival` would take its place during a restart, so it must move. If that pod wants its claim, it cannot."""
        requirements = give_back_request.whole
        if foreign_pod and give_back_request.node:
            unsafe = (
                self._capacity.nodes
                if wants_claim_of(foreign_pod, give_back_request.requirements)
                else [give_back_request.node]
            )
            requirements = requirements.barred("the nodes that are safe from Pending pods", unsafe)
        where = give_back_request.key, give_back_request.namespace, give_back_request.name, give_back_request.lent_since
        return PendingWorkload(
            *where,
            1,
            requirements,
            give_back_request.gpu_resource,
            cleared=give_back_request.saved,
            preempts=give_back_request.preempts,
            notebook=True,
            home=give_back_request.node,
        )

"""The planner's decisions about notebooks: claims, new pods, caps and give-backs."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable
from dataclasses import replace

from sublet.planner import reasons
from sublet.planner.admission import Admission
from sublet.planner.constraints import Shape, is_cap, plus
from sublet.planner.explainer import Explainer
from sublet.planner.foreign_pods import usurper, wants_claim_of
from sublet.planner.model import Creditor, Entrant, Job, Lender, Occupant, Plan, Resize, Rival, Stay, Wait, When
from sublet.planner.placement import allowed_slots, free_slots, within


class Notebooks:
    """Good for one cycle."""

    def __init__(self, admission: Admission, plan: Plan, explain: bool) -> None:
        self._admission, self._ledger, self._plan, self._explain = admission, admission.ledger, plan, explain

    def claim(self, creditor: Creditor) -> None:
        """Its variables are saved before anybody is disturbed for it, and it restarts only once its room is free."""
        if self.give_back(creditor) or creditor.passive:
            return
        admission, rival = self._admission, self._usurper(creditor)
        job = self._as_job(creditor, rival)
        with self._ledger.without(creditor.namespace, creditor.node, creditor.shape):
            way = admission.find_way(job)
            if way is None:
                if creditor.preempts:
                    admission.reservations.offer(job)
                wait = reasons.would_lose_its_place(job, rival) if rival else self._why_blocked(job)
                self._plan.waiting[creditor.key] = wait
                return
            wait = admission.make_room(job, way) or reasons.awaiting_exits()
        self._expect(creditor, way.room.nodes[0])
        self._plan.waiting[creditor.key] = wait
        if creditor.node:  # a stopped one has nothing to save
            self._plan.notebooks[creditor.key] = Resize(creditor.whole, way.room.nodes[0], restart=False)

    def give_back_what_is_left(self, creditors: Iterable[Creditor]) -> None:
        """One that finds no room answers for all those like it, but for the room on their own nodes."""
        refused: set[Hashable] = set()
        for creditor in creditors:
            quotas = self._ledger.quotas.is_limited(creditor.namespace) and creditor.namespace
            like = quotas, creditor.gpu_resource, creditor.shape.likeness, creditor.whole.likeness
            at_home = self._could_grow_in_place(creditor)
            if (at_home or like not in refused) and not self.give_back(creditor):
                refused.add(like)
            elif creditor.key in self._plan.notebooks:
                refused.clear()  # the room that it leaves may suit another

    def _could_grow_in_place(self, creditor: Creditor) -> bool:
        resource = creditor.gpu_resource
        lacks = creditor.whole.requests.get(resource, 0) - creditor.shape.requests.get(resource, 0)
        return lacks <= 0 or creditor.node in self._ledger.with_room(resource, lacks)

    def _usurper(self, creditor: Creditor) -> Rival | None:
        """A Pending pod that would take its place, if it were restarted on the node where it is."""
        ledger = self._ledger
        if not ledger.rivals or (node := ledger.nodes.get(creditor.node or "")) is None:
            return None
        room = plus(ledger.room(node, When.SOON), creditor.shape.requests)
        return usurper(ledger, node, room, [creditor.shape], [creditor.whole])

    def give_back(self, creditor: Creditor) -> bool:
        if creditor.key in self._plan.notebooks:
            return True
        ledger, job = self._ledger, self._as_job(creditor, self._usurper(creditor))
        holds = self._admission.reservations.against(creditor.namespace)
        with ledger.without(creditor.namespace, creditor.node, creditor.shape):
            if ledger.quotas.shortfall_of(job, When.NOW) or not within(ledger, job, holds):
                return False
            homes = allowed_slots(ledger, job, When.NOW, free_slots(ledger, job, When.NOW, holds))
        if not homes:
            return False
        free = {name: ledger.room(ledger.nodes[name], When.NOW).get(creditor.gpu_resource, 0) for name in homes}
        home = min(homes, key=lambda name: (name != creditor.node, free[name], name))
        if not creditor.passive:
            self._expect(creditor, home)
            ledger.secure(home, creditor.whole, creditor.shape if home == creditor.node else None)
            self._admission.reservations.count(job, (home,), holds)
        self._plan.notebooks[creditor.key] = Resize(creditor.whole, home, restart=creditor.saved)
        return True

    def _expect(self, creditor: Creditor, node: str) -> None:
        arrival = Occupant(creditor.namespace, f"notebook {creditor.name}", creditor.whole, node, Stay.ARRIVING)
        self._ledger.replace(creditor.namespace, creditor.node, creditor.shape, arrival)
        self._admission.sources.withdraw(creditor.key)

    def trim(self, lender: Lender) -> None:
        headroom = self._ledger.quotas.headroom(lender.namespace, lender.shape.charge, When.SOON)
        gpus = max([lender.surrenders, *(-room for key, room in headroom.items() if is_cap(key))])
        sources = self._admission.sources
        if gpus > 0 and sources.can_lend(lender):
            # It gives up more than that if a pod that kept the rest would not be placed.
            gpus += bisect_left(range(gpus, lender.gpus), True, key=lambda n: not sources.hindrance(lender.lending(n)))
            trimmed = lender.lending(gpus)
            sources.take(trimmed)
            self._plan.notebooks[lender.key] = Resize(trimmed.shrunk, lender.node, restart=lender.saved)

    def let_in(self, entrant: Entrant) -> None:
        """A pod that has no room goes to kube-scheduler all the same, so that an autoscaler can see it."""
        caps = Shape({}, {key: gpus for key, gpus in entrant.shape.charge.items() if is_cap(key)})
        if not entrant.gated:
            self._seat(entrant, Shape({}, {}))
        elif short := self._ledger.quotas.shortfall(entrant.namespace, caps.charge, When.NOW):
            self._plan.entrants[entrant.key] = reasons.at_cap(short)
        elif entrant.patient and self._could_take_promised_gpus(entrant):
            self._seat(entrant, caps)
            self._plan.entrants[entrant.key] = self._plan.waiting.pop(entrant.key, None)
        else:
            self._ledger.add(Occupant(entrant.namespace, "notebook", caps, None))
            self._plan.entrants[entrant.key] = None

    def _seat(self, entrant: Entrant, caps: Shape) -> None:
        """Makes room for a pod that exists, and so has been charged to its ResourceQuotas."""
        admission, ledger = self._admission, self._ledger
        shape = replace(entrant.shape, charge=caps.charge)
        where = entrant.key, entrant.namespace, entrant.name, entrant.created
        job = Job(*where, 1, shape, entrant.gpu_resource, preempts=entrant.guaranteed, notebook=True)
        rivals = ledger.rivals
        self._set_rivals([rival for rival in rivals if (rival.namespace, rival.name) != (job.namespace, job.name)])
        if (way := admission.find_way(job)) is None:
            self._plan.waiting[entrant.key] = self._why_blocked(job)
            self._set_rivals(rivals)
            return
        wait = admission.make_room(job, way)
        ledger.add(Occupant(entrant.namespace, job.title, shape, way.room.nodes[0], Stay.ARRIVING))
        if wait:
            self._plan.waiting[entrant.key] = wait
        else:
            ledger.secure(way.room.nodes[0], shape)
            self._plan.seats[entrant.key] = way.room.nodes[0]

    def _set_rivals(self, rivals: list[Rival]) -> None:
        if len(rivals) != len(self._ledger.rivals):
            self._ledger.set_rivals(rivals)
            self._admission.sources.reconsider()

    def _could_take_promised_gpus(self, entrant: Entrant) -> bool:
        """kube-scheduler knows nothing of promises, and could put it anywhere."""
        resource, ledger = entrant.gpu_resource, self._ledger
        promised = {node for key in self._plan.jobs if key in ledger.runners for node in ledger.runners[key].frees}
        return entrant.shape.requests.get(resource, 0) > 0 and any(
            name in promised
            or any(o.stay is Stay.ARRIVING and o.shape.requests.get(resource) for o in ledger.occupants.get(name, ()))
            for name in ledger.open_to(entrant.shape)
        )

    def _why_blocked(self, job: Job) -> Wait:
        admission = self._admission
        if not self._explain:
            return reasons.behind_others(job)
        return Explainer(self._ledger, admission.sources, admission.reservations).why_blocked(job)

    def _as_job(self, creditor: Creditor, rival: Rival | None) -> Job:
        """`rival` would take its place during a restart, so it must move. If that pod wants its claim, it cannot."""
        shape = creditor.whole
        if rival and creditor.node:
            unsafe = self._ledger.nodes if wants_claim_of(rival, creditor.shape) else [creditor.node]
            shape = shape.barred("the nodes that are safe from Pending pods", unsafe)
        where = creditor.key, creditor.namespace, creditor.name, creditor.lent_since
        return Job(
            *where,
            1,
            shape,
            creditor.gpu_resource,
            cleared=creditor.saved,
            preempts=creditor.preempts,
            notebook=True,
            home=creditor.node,
        )

"""Decides which promised room must be held against Pending pods, and which placeholders must make way.

kube-scheduler knows nothing of Sublet's promises, and gives room that comes free to any Pending pod that fits. But it
does keep room for a pod that is nominated to a node, against pods of no higher priority. A hold is such a pod.
"""

from collections import defaultdict
from collections.abc import Iterable

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import Resources, available, plus, requestable
from sublet.planner.foreign_pods import waiting_for
from sublet.planner.model import DEFAULT_SCHEDULER, ForeignPod, Hold, Horizon, Plan, PodUsage, Snapshot, Wait

# A hold of this priority keeps out every placeholder, and no ordinary pod.
_ABOVE_PLACEHOLDERS = -1


class Holds:
    """Writes holds into the plan during one cycle. Room that no other pod wants gets none."""

    def __init__(self, snapshot: Snapshot, capacity: ClusterCapacity, plan: Plan) -> None:
        self._capacity, self._plan = capacity, plan
        self._possible, self._in_force = snapshot.can_hold, snapshot.holds
        self._existing: dict[tuple[str, str], list[Hold]] = defaultdict(list)
        for hold in snapshot.holds:
            self._existing[hold.owner, hold.node].append(hold)
        self.placeholders: dict[str, list[tuple[PodUsage, ForeignPod]]] = defaultdict(list)
        """The placeholders on each node."""
        self._with_foreign_gpus: set[str] = set()
        for each in snapshot.pod_usages:
            if each.foreign and each.node and each.foreign.placeholder:
                self.placeholders[each.node].append((each, each.foreign))
            elif each.foreign and each.node:
                self._with_foreign_gpus.add(each.node)
        self.awaited_nodes: set[str] = set()
        """The nodes on which a blocked claim holds whatever GPUs come free."""

    def protect(
        self,
        owner: str,
        node: str,
        requests: Resources,
        priority: int | None,
        *,
        claim: bool = False,
        besides: str = "",
    ) -> bool:
        """Asks for the holds that promised room needs, and returns whether they are all in force.

        Without a `priority`, only placeholders are kept out. A `claim` is also protected from the successors of the
        foreign pods on the node, such as a batch Job's next pod, which does not exist until its last one has ended.
        `besides` is the key of a Pending pod that has room of its own in the plan.
        """
        # kube-scheduler keeps no devices of Dynamic Resource Allocation for a nominated pod, so a hold asks for none.
        by_claims = known.by_claims if (known := self._capacity.nodes.get(node)) else ()
        amounts = tuple(sorted(each for each in requestable(requests).items() if each[0] not in by_claims))
        if not (self._possible and amounts):
            return True
        # Each scheduler sees only its own pods' nominations, so each that must be kept out gets a hold.
        priorities = {pod.scheduler: _ABOVE_PLACEHOLDERS for _, pod in self.placeholders.get(node, ())}
        # The pods that made a hold necessary may have gone, and their successors may be about to come.
        for old in self._existing.get((owner, node), ()):
            priorities[old.scheduler] = max(old.priority, priorities.get(old.scheduler, old.priority))
        if priority is not None and (
            (claim and node in self._with_foreign_gpus) or self._is_wanted(besides or owner, node, priority)
        ):
            priorities[DEFAULT_SCHEDULER] = max(priority, _ABOVE_PLACEHOLDERS)
        holds = [Hold(owner, node, amounts, level, scheduler) for scheduler, level in priorities.items()]
        self._ask_for(holds)
        return self._in_force.issuperset(holds)

    def keep(self, owner: str, nodes: Iterable[str]) -> None:
        """Leaves an owner's holds on these nodes as they are, and adds none."""
        if self._existing:
            self._ask_for(hold for node in dict.fromkeys(nodes) for hold in self._existing.get((owner, node), ()))

    def await_gpus(self, owner: str, node: str, gpus: Resources, priority: int) -> None:
        """Holds the GPUs that a blocked claim lacks, so that they stay free when the pods that have them end."""
        asked = len(self._plan.holds)
        if node in self._with_foreign_gpus or (owner, node) in self._existing:
            self.protect(owner, node, gpus, priority, claim=True)
        if len(self._plan.holds) > asked:
            self.awaited_nodes.add(node)

    def evictions(self) -> list[tuple[str, str]]:
        """The placeholders that are in the way of promised room, once holds will keep their replacements out of it."""
        held = {hold.node for hold in self._plan.holds}
        held -= {hold.node for hold in self._plan.holds if not self._is_ready_for_evictions(hold)}
        found = []
        for node in sorted(held & self.placeholders.keys() & self._capacity.nodes.keys()):
            room = self._capacity.room(self._capacity.nodes[node], Horizon.AFTER_TERMINATIONS)
            for usage, pod in sorted(self.placeholders[node], key=lambda each: (each[0].namespace, each[1].name)):
                requests = usage.requirements.requests
                if all(amount <= available(room, name) for name, amount in requests.items() if amount):
                    room = plus(room, requests, -1)
                else:
                    found.append((usage.namespace, pod.name))
        return found

    def _is_ready_for_evictions(self, hold: Hold) -> bool:
        # While others save or stop for a job, its placeholders stay, or an autoscaler would take its nodes for empty.
        answer = self._plan.jobs.get(hold.owner)
        return hold in self._in_force and not (isinstance(answer, Wait) and answer.borrowing)

    def _is_wanted(self, besides: str, node: str, priority: int) -> bool:
        """Whether a Pending pod other than `besides` waits for room on a node, and a hold would keep it out."""
        capacity = self._capacity
        return node in capacity.nodes and any(
            alike[0].is_held_off_at(priority) and (len(alike) > 1 or alike[0].key != besides)
            for alike in waiting_for(capacity, capacity.nodes[node])
        )

    def _ask_for(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            self._capacity.log.put(self._plan.holds, hold, None)

"""Pending pods that Sublet does not manage, and the room that kube-scheduler would give them if it came free."""

from collections.abc import Iterator, Sequence

from sublet.planner.capacity import Ledger
from sublet.planner.constraints import Node, Resources, Shape, copies, plus
from sublet.planner.model import Neighbor, Rival, When
from sublet.planner.pod_rules import Apart
from sublet.planner.topology import keeps_out


def rivals_for(ledger: Ledger, node: Node, room: Resources) -> list[Rival]:
    """The Pending pods that kube-scheduler would put on a node if it had this much room."""
    winners: list[Rival] = []
    for alike in _waiting_for(ledger, node):
        if placed := alike[: copies(alike[0].shape.requests, room)]:
            room = plus(room, alike[0].shape.requests, -len(placed))
            winners += placed
    return winners


def usurper(ledger: Ledger, node: Node, room: Resources, old: Sequence[Shape], new: Sequence[Shape]) -> Rival | None:
    """A Pending pod that could take what the `new` pods need, in the moment after the `old` ones have left a node.

    `room` is what the node has free soon with neither. kube-scheduler also sees as free what Sublet has promised.
    """
    if not ledger.rivals:
        return None
    needs: Resources = {}
    for shape in new:
        needs = plus(needs, shape.requests)
    unpromised, left = plus(room, ledger.promised(node.name)), room
    for alike in _waiting_for(ledger, node):  # they may come in any order, so each that could get in is counted
        if placed := min(len(alike), copies((rival := alike[0]).shape.requests, unpromised)):
            left = plus(left, rival.shape.requests, -placed)
            if not copies({name: needs.get(name, 0) for name in rival.shape.requests}, left):
                return rival
    # The old pods may also be all that keeps one out: by its anti-affinity, by theirs, or by a claim that they hold.
    leaving = [Neighbor(shape.identity, node.name) for shape in old if shape.identity]
    for rival in (alike[0] for alike in ledger.rivals_alike):
        rules = [rule for rule in rival.shape.pod_rules if any(pod.identity.matches(rule.selector) for pod in leaving)]
        for name, other in ledger.open_to(rival.shape).items() if rules else ():
            if any(keeps_out(ledger, rules, pod, name) for pod in leaving) and copies(
                rival.shape.requests, unpromised if other is node else ledger.room(other, When.SOON)
            ):
                return rival
    return None


def wants_claim_of(rival: Rival, holder: Shape) -> bool:
    """Whether it waits for a ReadWriteOncePod claim that the holder has."""
    claims = holder.identity.claims if holder.identity and holder.identity.namespace == rival.namespace else ()
    return any(isinstance(rule, Apart) and rule.claim in claims for rule in rival.shape.pod_rules)


def _waiting_for(ledger: Ledger, node: Node) -> Iterator[list[Rival]]:
    """One that fits already, and is still Pending, is held back by something that more room would not change."""
    for alike in ledger.rivals_alike:
        if node.name in ledger.open_to(alike[0].shape) and not ledger.slots(node, alike[0].shape, When.NOW):
            yield alike

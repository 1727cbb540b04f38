"""Keeps the hold pods in step with the plan, and hands their room over. `planner/holds.py` says what a hold is for.

Workers get past a hold by their priority. A notebook's pod or a foreign pod cannot, so that pod, the hold's successor,
is nominated to the node itself before the hold is deleted. The room is thus never unprotected.
"""

import logging
from collections.abc import Callable, Iterable, Set
from datetime import datetime, timedelta
from functools import partial

from sublet import clock
from sublet.api import names
from sublet.api.base import EPOCH
from sublet.cluster import holds, priority_classes
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.planner.model import Hold, Plan
from sublet.snapshot.builder import SnapshotBuilder

log = logging.getLogger(__name__)

_UNAVAILABLE_FOR = timedelta(minutes=1)
# Whenever kube-scheduler tries a pod in vain, it clears the pod's nomination. A loan causes several such tries, so a
# hold stays until its successor's nomination has lasted this long.
_SETTLED_AFTER, _SETTLES_WITHIN = timedelta(seconds=1.5), timedelta(seconds=15)
_NOMINATED_FOR = timedelta(seconds=30)


class HoldKeeper:
    """Creates and deletes holds. Each is described on its pod, so a new leader can keep it or delete it."""

    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue, image: str) -> None:
        self._cache, self._writer, self._tasks, self._image = cache, writer, tasks, image
        self._refused_at = EPOCH
        self._nominated: dict[str, tuple[Pod, datetime]] = {}
        """By uid, each successor that has been nominated, and when that last happened."""
        self._first_nominated: dict[str, datetime] = {}
        """By the uid of a hold, when its hand-over began."""

    def can_hold(self, now: datetime) -> bool:
        """False for a while after the API server has refused a hold.

        The planner then makes no loan or preemption whose room a Pending pod could take.
        """
        return any(self._cache.policy_source or ()) and now > self._refused_at + _UNAVAILABLE_FOR

    def act(self, plan: Plan, builder: SnapshotBuilder, starting_jobs: Callable[[], Set[str]]) -> None:
        """`starting_jobs` gives the uids of the jobs whose workers are yet to be bound."""
        self._tend_nominations(builder.arrivals.values(), builder.now)
        existing = {pod.name: pod for pod in self._cache.holds}
        self._first_nominated = {
            pod.uid: since for pod in existing.values() if (since := self._first_nominated.get(pod.uid))
        }
        if not (existing or plan.holds):
            return
        in_force = holds.in_force(self._cache)
        for hold in plan.holds.keys() - in_force:
            name = holds.name_of(hold)
            self._tasks.start(name, partial(self._place, hold, existing.get(name)))
        # A hold that is being replaced stays until its replacement is in force.
        replaced, starting = {hold.owner for hold in plan.holds if hold not in in_force}, starting_jobs()
        free = {key: (node, builder.others.unbound.get(key)) for key, node in plan.nominated_nodes.items()}
        arrivals = free | builder.arrivals
        for pod in existing.values():
            if (found := holds.hold_of(pod)) is None:
                self._delete(pod)
            elif found in plan.holds or found.owner in replaced or plan.is_deferred(found.owner):
                continue
            elif found.owner.partition("/")[0] not in starting:  # A job's key begins with its uid.
                node, successor = arrivals.get(found.owner, ("", None))
                self._release(pod, found, node, successor, builder.now)

    def _release(self, pod: Pod, hold: Hold, node: str, successor: Pod | None, now: datetime) -> None:
        """Takes the next step towards deleting a hold that the plan no longer asks for.

        `node` is where its owner's next pod is going, or is empty if none is on its way. `successor` is that pod, if it
        exists yet.
        """
        if successor and holds.obstructs(hold, successor):
            if successor.status.nominated_node_name != node or successor.uid not in self._nominated:
                self._tasks.start(pod.name, partial(self._nominate_successor, pod, successor, node))
            elif successor.spec.scheduling_gates or now > self._nominated[successor.uid][1] + _SETTLED_AFTER:
                self._tasks.start(pod.name, partial(self._hand_over, pod, successor))
        elif node != hold.node:
            self._delete(pod)

    def _delete(self, pod: Pod) -> None:
        self._tasks.start(pod.name, partial(self._writer.delete, pod))

    async def _place(self, hold: Hold, pod: Pod | None) -> None:
        policy = next(iter(self._cache.policy_source or ()), None)
        try:
            if pod is None and policy:
                name = await priority_classes.ensure(self._writer, self._cache, hold.priority)
                await self._writer.ensure(Pod, policy.namespace, holds.hold_pod(hold, self._image, name, policy))
                pod = self._cache.pods.get(policy.namespace, holds.name_of(hold))
            if pod:
                await self._nominate(pod, hold.node)
        except ApiError as error:
            if error.status not in (404, 409):
                self._refused_at = clock.now()
                log.warning("Cannot hold room against Pending pods, so they may stop loans: %s", error.loggable)
            raise

    async def _nominate_successor(self, hold: Pod, successor: Pod, node: str) -> None:
        """Hands the room over regardless if the pod cannot be nominated, or if its nomination never lasts."""
        first = self._first_nominated.setdefault(hold.uid, clock.now())
        try:
            await self._nominate(successor, node)
        except ApiError as error:
            if error.transient:
                raise
            give_up = True
        else:
            self._nominated[successor.uid] = successor, clock.now()
            give_up = clock.now() > first + _SETTLES_WITHIN
        if give_up:
            await self._hand_over(hold, successor)

    async def _hand_over(self, hold: Pod, successor: Pod) -> None:
        await self._writer.delete(hold)
        if not successor.spec.scheduling_gates:
            # Older releases of kube-scheduler try the pod again only if it changes, and not because the hold has gone.
            await self._writer.annotate(successor, {names.HANDED_OVER_ANNOTATION: hold.name})

    def _tend_nominations(self, arrivals: Iterable[tuple[str, Pod | None]], now: datetime) -> None:
        """Renews a notebook's nomination if kube-scheduler has cleared it, and withdraws any that is too old."""
        nodes = {pod.uid: node for node, pod in arrivals if pod}
        for uid, (was, since) in list(self._nominated.items()):
            pod, expired = self._cache.pods.get(was.namespace, was.name), now > since + _NOMINATED_FOR
            if pod is None or pod.uid != uid or pod.spec.node_name or (expired and not pod.status.nominated_node_name):
                del self._nominated[uid]
            elif expired or (uid in nodes and not pod.status.nominated_node_name):
                self._tasks.start(
                    f"the nomination of {uid}", partial(self._nominate, pod, None if expired else nodes[uid])
                )

    async def _nominate(self, pod: Pod, node: str | None) -> None:
        await self._writer.merge(pod, {"status": {"nominatedNodeName": node}}, "status")

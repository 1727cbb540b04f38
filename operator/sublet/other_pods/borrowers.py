"""Follows the Pending pods that may borrow: tells them why they wait, and notices those that are never bound."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import partial

from sublet.api.base import EPOCH
from sublet.api.reasons import Reason
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import NewEvent, Writer
from sublet.planner.model import PendingWorkload, Plan, Snapshot, Wait
from sublet.snapshot.other_pods import batch_job_of

_BOUND_WITHIN = timedelta(seconds=45)
_REPEAT_EVENTS_AFTER = timedelta(minutes=30)  # Kubernetes keeps an Event for an hour.
_BETWEEN_EVENTS = timedelta(seconds=2)
_STUCK = (
    "it stays Pending although there is room for it, so no notebook lends to it any more; see kube-scheduler's message"
)


class BorrowerTracker:
    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue) -> None:
        self._cache, self._writer, self._tasks = cache, writer, tasks
        self.stuck: dict[str, Pod] = {}
        """By key, the pods that stayed Pending although they had room. Another loan for one would be in vain."""
        self._has_room_since: dict[str, datetime] = {}
        self._told: dict[str, tuple[str, datetime]] = {}
        """By key, the reason and the time of each pod's last Event."""
        self._borrowed: dict[str, tuple[Pod, PendingWorkload]] = {}
        """By the uid of a batch Job, its last pod that has borrowed."""

    def expected(self) -> list[PendingWorkload]:
        """The next pods of the batch Jobs that have borrowed, and have no pod at the moment.

        A Job backs off after a pod fails. If its GPUs went back meanwhile, each retry would cost two restarts.
        """
        jobs = {uid: batch_job_of(pod, self._cache) for uid, (pod, _) in self._borrowed.items()}
        under_way = {uid: job for uid, job in jobs.items() if job and job.is_under_way}
        self._borrowed = {uid: self._borrowed[uid] for uid in under_way}
        return [self._borrowed[uid][1] for uid, job in under_way.items() if not job.status.active]

    def act(self, plan: Plan, snapshot: Snapshot, unbound: Mapping[str, Pod]) -> None:
        """`unbound` has the pod of each of `snapshot.borrowing_pods`, by key."""
        pods = {each.key: unbound[each.key] for each in snapshot.borrowing_pods}
        self._find_stuck(pods, plan, snapshot)
        for each in snapshot.borrowing_pods:
            if each.key in snapshot.borrowers and (job := batch_job_of(pods[each.key], self._cache)):
                self._borrowed[job.uid] = pods[each.key], each
        self._told = {key: told for key, told in self._told.items() if key in pods}
        for key in pods.keys() & plan.jobs.keys():
            if isinstance(wait := plan.jobs[key], Wait):
                self._tell(key, pods[key], wait, snapshot.now)

    def _find_stuck(self, pods: Mapping[str, Pod], plan: Plan, snapshot: Snapshot) -> None:
        now, held = snapshot.now, {hold.node for hold in snapshot.holds}
        with_room = (key for key, node in plan.nominated_nodes.items() if key in pods and node not in held)
        self._has_room_since = {key: self._has_room_since.get(key, now) for key in with_room}
        self.stuck = {key: pod for key, pod in self.stuck.items() if self._is_pending(pod)}
        for key, since in self._has_room_since.items():
            if now > since + _BOUND_WITHIN:
                self.stuck[key] = pod = pods[key]
                self._record(pod, NewEvent(Reason.UNSCHEDULABLE, _STUCK, warning=True))

    def _is_pending(self, was: Pod) -> bool:
        pod = self._cache.pods.get(was.namespace, was.name)
        return pod is not None and pod.uid == was.uid and not pod.spec.node_name

    def _tell(self, key: str, pod: Pod, wait: Wait, now: datetime) -> None:
        # Pods come and go all the time, and kube-scheduler needs no help with the room that they leave.
        if wait.reason == Reason.WAITING_FOR_PODS_TO_STOP:
            return
        reason, when = self._told.get(key, ("", EPOCH))
        due = now > when + (_REPEAT_EVENTS_AFTER if reason == wait.reason else _BETWEEN_EVENTS)
        if due and self._record(pod, NewEvent(wait.reason, wait.message)):
            self._told[key] = wait.reason, now

    def _record(self, pod: Pod, event: NewEvent) -> bool:
        record = partial(self._writer.record, pod.namespace, pod.reference(), event)
        return self._tasks.start(f"notice to pod {pod.uid}", record, wake=False)

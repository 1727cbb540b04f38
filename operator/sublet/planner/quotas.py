"""Tracks the room in each ResourceQuota and cap, both now and once terminating and promised pods are counted."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sublet.planner.constraints import NON_PREEMPTIBLE_GPUS, TOTAL_GPUS, PodRequirements, Resources, plus
from sublet.planner.model import AdmittedWorkload, Horizon, Lender, PendingWorkload, Quota, Snapshot, Stay
from sublet.planner.undo import UndoLog

SCOPED = "@"
"""Joins a key to the name of a scoped quota. A pod in that quota's scope counts under the plain and the joined key."""


@dataclass(slots=True)
class _Limit:
    """One key of one quota."""

    quota: Quota
    key: str
    """The key as it is written in the quota, without the SCOPED suffix."""
    now: int
    soon: int
    unexplained: int = 0
    """How much more the API server has recorded than the pods account for."""

    def room(self, when: Horizon) -> int:
        if when is Horizon.EMPTY_CLUSTER:
            return self.quota.hard[self.key]
        return min(self.now, self.soon) if when is Horizon.NOW else self.soon


@dataclass(frozen=True)
class Shortfall:
    """A quota key that has too little room for a workload."""

    quota: Quota
    key: str
    needed: int
    left: int


class Quotas:
    """The usage of every namespace's quotas during one cycle."""

    def __init__(self, snapshot: Snapshot, log: UndoLog) -> None:
        self._policy, self._log = snapshot.policy, log
        self.held: dict[str, int] = defaultdict(int)
        """The GPUs that each namespace holds after terminations."""
        self._limits: dict[str, dict[str, list[_Limit]]] = {}
        self._scoped: dict[str, list[Quota]] = {}
        for quota in snapshot.quotas:
            self._add(quota)
        self._count(snapshot)

    def _add(self, quota: Quota) -> None:
        limits = self._limits_of(quota.namespace)
        if quota.scopes:
            self._scoped.setdefault(quota.namespace, []).append(quota)
        for key, hard in quota.hard.items():
            room = hard - quota.others.get(key, 0)
            limits.setdefault(_scoped(key, quota), []).append(_Limit(quota, key, room, room))

    def _limits_of(self, namespace: str) -> dict[str, list[_Limit]]:
        if namespace not in self._limits:
            self._limits[namespace] = {}
            share = self._policy.of(namespace)
            caps = {TOTAL_GPUS: share.cap, NON_PREEMPTIBLE_GPUS: share.max_non_preemptible_gpus}
            self._add(Quota(namespace, "", {key: cap for key, cap in caps.items() if cap is not None}, {}))
        return self._limits[namespace]

    def _count(self, snapshot: Snapshot) -> None:
        """Books the snapshot's pods.

        Staying pods are added up first, because one by one they would take most of a cycle.
        """
        staying: dict[str, list[Resources]] = defaultdict(list)
        for workload in snapshot.admitted_workloads:
            staying[workload.namespace].append(self.refunds_of(workload))
        for each in snapshot.pod_usages:
            if each.stay is Stay.STAYING:
                staying[each.namespace].append(self.quota_usage_of_pod(each.namespace, each.requirements))
            else:
                self.book(each.namespace, self.quota_usage_of_pod(each.namespace, each.requirements), each.stay, 1)
        for namespace, charges in staying.items():
            keys = {TOTAL_GPUS, *self._limits_of(namespace)}
            self.book(namespace, {key: sum([each.get(key, 0) for each in charges]) for key in keys}, Stay.STAYING, 1)
        for limit in (limit for by_key in self._limits.values() for limits in by_key.values() for limit in limits):
            # The API server admits pods by its own record, even where that is too high.
            if (used := limit.quota.used.get(limit.key)) is not None:
                limit.unexplained = max(0, limit.now - (limit.room(Horizon.EMPTY_CLUSTER) - used))
                limit.now -= limit.unexplained

    def quota_usage_of_pod(self, namespace: str, requirements: PodRequirements) -> Resources:
        """A pod's quota usage, repeated under the keys of each scoped quota that covers the pod."""
        if namespace not in self._scoped:
            return requirements.quota_usage
        quota_usage = dict(requirements.quota_usage)
        for quota in self._scoped[namespace]:
            if quota.covers(requirements.scopes):
                quota_usage |= {
                    _scoped(key, quota): requirements.quota_usage[key]
                    for key in quota.hard
                    if key in requirements.quota_usage
                }
        return quota_usage

    def quota_usage_of(self, job: PendingWorkload) -> Resources:
        """The quota usage of the whole gang."""
        return plus({}, self.quota_usage_of_pod(job.namespace, job.requirements), job.workers)

    def refunds_of(self, target: Lender | AdmittedWorkload) -> Resources:
        """The quota that a loan, or the end of a gang, would free."""
        namespace = target.namespace
        if namespace not in self._scoped:
            return target.refunds
        if isinstance(target, Lender):
            return plus(
                self.quota_usage_of_pod(namespace, target.requirements),
                self.quota_usage_of_pod(namespace, target.shrunk),
                -1,
            )
        total: Resources = {}
        for pod in target.pods:
            total = plus(total, self.quota_usage_of_pod(namespace, pod.requirements))
        return total

    def book(self, namespace: str, quota_usage: Resources, stay: Stay, sign: int) -> None:
        self._change(namespace, quota_usage, stay, sign)
        self._log.record(self._change, namespace, quota_usage, stay, -sign)

    def _change(self, namespace: str, quota_usage: Resources, stay: Stay, sign: int) -> None:
        if stay is not Stay.LEAVING:
            self.held[namespace] += sign * quota_usage.get(TOTAL_GPUS, 0)
        if limits := self._limits_of(namespace):
            for key, amount in quota_usage.items():
                for limit in limits.get(key, ()):
                    limit.now -= 0 if stay is Stay.ARRIVING else sign * amount
                    limit.soon -= 0 if stay is Stay.LEAVING else sign * amount

    def is_limited(self, namespace: str) -> bool:
        return bool(self._limits_of(namespace))

    def headroom(self, namespace: str, quota_usage: Resources, when: Horizon) -> dict[str, int]:
        """For each limited key in `quota_usage`, the room in the tightest quota."""
        limits = self._limits_of(namespace)
        return {
            key: min(limit.room(when) for limit in limits[key])
            for key, amount in quota_usage.items()
            if amount and key in limits
        }

    def spare(self, job: PendingWorkload, when: Horizon) -> dict[str, int]:
        """For each limited key that the job uses, the room that would be left if it started. It can be negative."""
        if not self.is_limited(job.namespace):
            return {}
        quota_usage = self.quota_usage_of(job)
        return {key: room - quota_usage[key] for key, room in self.headroom(job.namespace, quota_usage, when).items()}

    def shortfall(self, namespace: str, quota_usage: Resources, when: Horizon) -> Shortfall | None:
        """The first quota that has no room for `quota_usage`."""
        if limits := self._limits_of(namespace):
            for key, amount in quota_usage.items():
                for limit in limits.get(key, ()):
                    if amount and amount > limit.room(when):
                        return Shortfall(limit.quota, limit.key, amount, max(0, limit.room(when)))
        return None

    def shortfall_of(self, job: PendingWorkload, when: Horizon) -> Shortfall | None:
        return self.shortfall(job.namespace, self.quota_usage_of(job), when) if self.is_limited(job.namespace) else None

    def recorded_shortfall(
        self, job: PendingWorkload, targets: Iterable[Lender | AdmittedWorkload]
    ) -> Shortfall | None:
        """The first quota that would refuse the job after the targets have gone, going by the API server's record.

        That record can count pods that were never created, for minutes, and the API server admits pods by it.
        """
        quota_usage = self.quota_usage_of(job)
        refunds = [self.refunds_of(target) for target in targets if target.namespace == job.namespace]
        for key, limits in self._limits_of(job.namespace).items():
            for limit in limits:
                left = limit.soon - limit.unexplained + sum(each.get(key, 0) for each in refunds)
                if limit.unexplained and quota_usage.get(key, 0) > max(0, left):
                    return Shortfall(limit.quota, limit.key, quota_usage[key], max(0, left))
        return None


def _scoped(key: str, quota: Quota) -> str:
    return f"{key}{SCOPED}{quota.name}" if quota.scopes else key

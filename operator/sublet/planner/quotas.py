"""The room left in each ResourceQuota and cap, now and once the moves under way have ended."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sublet.planner.constraints import FIRM, HELD, Resources, Shape, plus
from sublet.planner.model import Job, Lender, Quota, Runner, Snapshot, Stay, When

SCOPED = "@"
"""Joins a key to the name of a quota that counts only some pods. Those pods are charged under both keys."""


@dataclass(slots=True)
class _Limit:
    """One key of one quota."""

    quota: Quota
    key: str
    """As the quota spells it."""
    now: int
    soon: int
    unexplained: int = 0
    """How much more the API server has recorded than the pods account for."""

    def room(self, when: When) -> int:
        if when is When.EVER:
            return self.quota.hard[self.key]
        return min(self.now, self.soon) if when is When.NOW else self.soon


@dataclass(frozen=True)
class Shortfall:
    quota: Quota
    key: str
    needed: int
    left: int


class Quotas:
    """Good for one cycle."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._policy = snapshot.policy
        self.held: dict[str, int] = defaultdict(int)
        """Each namespace's GPUs, once the moves under way have ended."""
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
            caps = {HELD: share.cap, FIRM: share.max_non_preemptible_gpus}
            self._add(Quota(namespace, "", {key: cap for key, cap in caps.items() if cap is not None}, {}))
        return self._limits[namespace]

    def _count(self, snapshot: Snapshot) -> None:
        """Nearly every pod stays, and booking those one by one would take most of a cycle."""
        staying: dict[str, list[Resources]] = defaultdict(list)
        for runner in snapshot.runners:
            staying[runner.namespace].append(self.refunds_of(runner))
        for each in snapshot.occupants:
            if each.stay is Stay.STAYING:
                staying[each.namespace].append(self.charge_of_pod(each.namespace, each.shape))
            else:
                self.book(each.namespace, self.charge_of_pod(each.namespace, each.shape), each.stay, 1)
        for namespace, charges in staying.items():
            keys = {HELD, *self._limits_of(namespace)}
            self.book(namespace, {key: sum([each.get(key, 0) for each in charges]) for key in keys}, Stay.STAYING, 1)
        for limit in (limit for by_key in self._limits.values() for limits in by_key.values() for limit in limits):
            if (used := limit.quota.used.get(limit.key)) is not None:  # the API server admits pods by its own record
                limit.unexplained = max(0, limit.now - (limit.room(When.EVER) - used))
                limit.now -= limit.unexplained

    def charge_of_pod(self, namespace: str, shape: Shape) -> Resources:
        """The shape's charge, and the same again for each scoped quota that covers the pod."""
        if namespace not in self._scoped:
            return shape.charge
        charge = dict(shape.charge)
        for quota in self._scoped[namespace]:
            if quota.covers(shape.scopes):
                charge |= {_scoped(key, quota): shape.charge[key] for key in quota.hard if key in shape.charge}
        return charge

    def charge_of(self, job: Job) -> Resources:
        """What the whole gang takes."""
        if job.namespace not in self._scoped:
            return job.charge
        return plus({}, self.charge_of_pod(job.namespace, job.shape), job.workers)

    def refunds_of(self, giver: Lender | Runner) -> Resources:
        """What a loan, or the end of a gang, would free."""
        namespace = giver.namespace
        if namespace not in self._scoped:
            return giver.refunds
        if isinstance(giver, Lender):
            return plus(self.charge_of_pod(namespace, giver.shape), self.charge_of_pod(namespace, giver.shrunk), -1)
        total: Resources = {}
        for pod in giver.pods:
            total = plus(total, self.charge_of_pod(namespace, pod.shape))
        return total

    def book(self, namespace: str, charge: Resources, stay: Stay, sign: int) -> None:
        if stay is not Stay.LEAVING:
            self.held[namespace] += sign * charge.get(HELD, 0)
        if limits := self._limits_of(namespace):
            for key, amount in charge.items():
                for limit in limits.get(key, ()):
                    limit.now -= 0 if stay is Stay.ARRIVING else sign * amount
                    limit.soon -= 0 if stay is Stay.LEAVING else sign * amount

    def is_limited(self, namespace: str) -> bool:
        return bool(self._limits_of(namespace))

    def headroom(self, namespace: str, charge: Resources, when: When) -> dict[str, int]:
        """What the tightest quota leaves, under each limited key of a charge."""
        limits = self._limits_of(namespace)
        return {
            key: min(limit.room(when) for limit in limits[key])
            for key, amount in charge.items()
            if amount and key in limits
        }

    def spare(self, job: Job, when: When) -> dict[str, int]:
        """What would be left with the gang in, under each limited key that it is charged to. It can be negative."""
        if not self.is_limited(job.namespace):
            return {}
        charge = self.charge_of(job)
        return {key: room - charge[key] for key, room in self.headroom(job.namespace, charge, when).items()}

    def shortfall(self, namespace: str, charge: Resources, when: When) -> Shortfall | None:
        """The first quota that has no room for a charge."""
        if limits := self._limits_of(namespace):
            for key, amount in charge.items():
                for limit in limits.get(key, ()):
                    if amount and amount > limit.room(when):
                        return Shortfall(limit.quota, limit.key, amount, max(0, limit.room(when)))
        return None

    def shortfall_of(self, job: Job, when: When) -> Shortfall | None:
        return self.shortfall(job.namespace, self.charge_of(job), when) if self.is_limited(job.namespace) else None

    def recorded_shortfall(self, job: Job, givers: Iterable[Lender | Runner]) -> Shortfall | None:
        """The first quota that would still lack room after these refunds, if the API server kept its own record.

        That record can count pods that were never made, for minutes, and the API server admits pods by it.
        """
        charge = self.charge_of(job)
        refunds = [self.refunds_of(giver) for giver in givers if giver.namespace == job.namespace]
        for key, limits in self._limits_of(job.namespace).items():
            for limit in limits:
                left = limit.soon - limit.unexplained + sum(each.get(key, 0) for each in refunds)
                if limit.unexplained and charge.get(key, 0) > max(0, left):
                    return Shortfall(limit.quota, limit.key, charge[key], max(0, left))
        return None


def _scoped(key: str, quota: Quota) -> str:
    return f"{key}{SCOPED}{quota.name}" if quota.scopes else key

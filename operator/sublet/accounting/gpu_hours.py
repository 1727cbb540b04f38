"""Adds up GPU-hours for each namespace and month. It does no I/O."""

from datetime import datetime

from sublet.accounting.allocations import Allocations, UserAllocations
from sublet.api.usage import (
    MAX_ACCOUNTS,
    MAX_EXTRAPOLATION,
    Account,
    UsageStatus,
    Uses,
    month_end,
    month_of,
    month_start,
)

OTHERS = "(others)"
_ROOM_FOR_OTHERS = 50  # These accounts are kept for OTHERS, which needs one for each GPU resource.

NamespaceMonth = tuple[str, str]
"""The key of a GpuUsage object."""


class GpuHours:
    def __init__(self, stored: dict[NamespaceMonth, UsageStatus]) -> None:
        self.statuses = {key: status for key, status in stored.items() if status.as_of}
        self.unsaved: set[NamespaceMonth] = set()
        self._held: Allocations | None = None
        self._hour: datetime | None = None

    def observe(self, held: Allocations, now: datetime) -> None:
        """Updates a namespace's status when its allocations change, and every hour while it holds GPUs."""
        before, hour = self._held, now.replace(minute=0, second=0, microsecond=0)
        if before is None or hour != self._hour:
            self._start_month(month_of(now))
            due = {namespace for (namespace, _), status in self.statuses.items() if _open(status)} | held.keys()
        else:
            due = {namespace for namespace in {*held, *before} if held.get(namespace) != before.get(namespace)}
        for namespace in due:
            key = namespace, month_of(now)
            self._put(
                key, _with_allocations(self.statuses.get(key, UsageStatus(as_of=now)).at(now), held.get(namespace, {}))
            )
        self._held, self._hour = held, hour

    def forget(self, key: NamespaceMonth) -> None:
        self.statuses.pop(key, None)
        self.unsaved.discard(key)

    def _start_month(self, month: str) -> None:
        """Closes earlier months. The GPUs that were held at midnight are carried into the new month."""
        for key, status in list(self.statuses.items()):
            if key[1] >= month:
                continue
            if _open(status) and status.as_of:
                self._put(key, _with_allocations(status.at(month_end(key[1])), {}))
                if (key[0], month) not in self.statuses and month_start(month) <= status.as_of + MAX_EXTRAPOLATION:
                    carried = [each.replace(hours=Uses()) for each in status.accounts if each.gpus]
                    self._put((key[0], month), UsageStatus(as_of=month_start(month), accounts=carried))
            elif key not in self.unsaved:
                del self.statuses[key]

    def _put(self, key: NamespaceMonth, status: UsageStatus) -> None:
        self.statuses[key] = status
        self.unsaved.add(key)


def _open(status: UsageStatus) -> bool:
    return any(account.gpus for account in status.accounts)


def _with_allocations(status: UsageStatus, allocations: UserAllocations) -> UsageStatus:
    accounts = {(each.user, each.gpu_resource): each.replace(gpus=Uses()) for each in status.accounts}
    for (user, resource), gpus in allocations.items():
        if (user, resource) not in accounts and len(accounts) >= MAX_ACCOUNTS - _ROOM_FOR_OTHERS:
            user = OTHERS
        if (user, resource) in accounts or len(accounts) < MAX_ACCOUNTS:
            account = accounts.get((user, resource)) or Account(user=user, gpu_resource=resource)
            accounts[user, resource] = account.replace(gpus=account.gpus.plus(gpus))
    return status.replace(accounts=[accounts[key] for key in sorted(accounts)])

"""Adds up GPU-hours, for each namespace and month. Pure."""

from datetime import datetime

from sublet.accounting.allocations import Holders, Holdings
from sublet.api.usage import MAX_ACCOUNTS, VOUCHED_FOR, Account, UsageStatus, Uses, month_end, month_of, month_start

OTHERS = "(others)"
_ROOM_FOR_OTHERS = 50  # one account for each resource

Page = tuple[str, str]
"""A namespace and a month."""


class GpuHours:
    def __init__(self, stored: dict[Page, UsageStatus]) -> None:
        self.pages = {page: status for page, status in stored.items() if status.as_of}
        self.unsaved: set[Page] = set()
        self._held: Holdings | None = None
        self._hour: datetime | None = None

    def observe(self, held: Holdings, now: datetime) -> None:
        """A page changes when its namespace's holdings do, and on the hour while it has any."""
        before, hour = self._held, now.replace(minute=0, second=0, microsecond=0)
        if before is None or hour != self._hour:
            self._turn_to(month_of(now))
            due = {namespace for (namespace, _), status in self.pages.items() if _open(status)} | held.keys()
        else:
            due = {namespace for namespace in {*held, *before} if held.get(namespace) != before.get(namespace)}
        for namespace in due:
            page = namespace, month_of(now)
            self._put(page, _holding(self.pages.get(page, UsageStatus(as_of=now)).at(now), held.get(namespace, {})))
        self._held, self._hour = held, hour

    def forget(self, page: Page) -> None:
        self.pages.pop(page, None)
        self.unsaved.discard(page)

    def _turn_to(self, month: str) -> None:
        """Closes earlier months. What was held at midnight opens the new one."""
        for page, status in list(self.pages.items()):
            if page[1] >= month:
                continue
            if _open(status) and status.as_of:
                self._put(page, _holding(status.at(month_end(page[1])), {}))
                if (page[0], month) not in self.pages and month_start(month) <= status.as_of + VOUCHED_FOR:
                    carried = [each.but(hours=Uses()) for each in status.accounts if each.gpus]
                    self._put((page[0], month), UsageStatus(as_of=month_start(month), accounts=carried))
            elif page not in self.unsaved:
                del self.pages[page]

    def _put(self, page: Page, status: UsageStatus) -> None:
        self.pages[page] = status
        self.unsaved.add(page)


def _open(status: UsageStatus) -> bool:
    return any(account.gpus for account in status.accounts)


def _holding(status: UsageStatus, holders: Holders) -> UsageStatus:
    accounts = {(each.user, each.gpu_resource): each.but(gpus=Uses()) for each in status.accounts}
    for (user, resource), gpus in holders.items():
        if (user, resource) not in accounts and len(accounts) >= MAX_ACCOUNTS - _ROOM_FOR_OTHERS:
            user = OTHERS
        if (user, resource) in accounts or len(accounts) < MAX_ACCOUNTS:
            account = accounts.get((user, resource)) or Account(user=user, gpu_resource=resource)
            accounts[user, resource] = account.but(gpus=account.gpus.plus(gpus))
    return status.but(accounts=[accounts[key] for key in sorted(accounts)])

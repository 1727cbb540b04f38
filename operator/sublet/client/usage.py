"""Adds up GPU-hours from the GpuUsage objects that the operator writes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from sublet.api import GpuUsage
from sublet.api.usage import Uses


@dataclass(frozen=True)
class UsageRow:
    namespace: str
    user: str
    gpu_resource: str
    hours: Uses


def add_up(pages: Iterable[GpuUsage], now: datetime, month: str | None = None) -> list[UsageRow]:
    totals: dict[tuple[str, str, str], Uses] = defaultdict(Uses)
    for page in pages:
        for account in page.accounts(now) if month in (None, page.spec.month) else ():
            key = page.namespace, account.user, account.gpu_resource
            totals[key] = totals[key].plus(account.hours)
    return [UsageRow(*key, totals[key]) for key in sorted(totals)]
